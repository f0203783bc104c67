//! What a listing of 100 MB costs the proxy when it must take releases out of it.

use std::time::Instant;

use serde_json::json;

use crate::lab;
use crate::lab::registry::{FILE_HOST, INDEX_HOST, Registry, days_ago};
use crate::lab::shopper::Shopper;
use crate::table::Table;

const SIZE: usize = 100_000_000;
/// The text in each entry, for the usual kind and for the kind that gives the most entries.
const PADDINGS: [usize; 2] = [3000, 150];

/// Takes the padding of each entry.
type MakeListing = fn(&str) -> String;

pub(crate) fn measure() {
    let registry = Registry::start();
    let formats: [(&str, &str, MakeListing); 3] = [
        ("npm", "/js/large", npm),
        ("PyPI", "/py/large/", pypi),
        ("cargo", "/rs/la/rg/large", cargo),
    ];
    for (name, path, make) in formats {
        for padding in PADDINGS {
            registry.put(path, make(&"x".repeat(padding)));
            let title = format!("a listing of 100 MB for {name}, each entry padded by {padding}");
            compare(&title, path);
        }
    }
}

fn compare(title: &str, path: &str) {
    let Shopper { server } = Shopper::with("--min-age 7d");
    let ways = [
        ("filtered", format!("-x 127.0.0.1:{}", server.port)),
        ("direct", String::new()),
    ];
    Table::new(title, &ways).row("seconds", |way| {
        let curl = "curl -sSf --compressed -H 'Accept: application/vnd.pypi.simple.v1+json'";
        let began = Instant::now();
        let ran = lab::sh(&format!("{curl} {way} {INDEX_HOST}{path} | wc -c")).ok();
        assert!(ran.out.trim().parse::<usize>().unwrap() > SIZE / 2);
        began.elapsed().as_secs_f64()
    });
    println!("  the proxy's peak memory: {}", server.peak_memory());
}

/// Joins entries until they are long enough. Every tenth release is young.
fn entries(separator: &str, mut entry: impl FnMut(&str, &str) -> String) -> String {
    let dates = [days_ago(1), days_ago(400)];
    let mut text = entry("0.0.1", &dates[1]);
    for minor in 0..SIZE {
        if text.len() >= SIZE {
            break;
        }
        text += separator;
        text += &entry(&format!("1.{minor}.0"), &dates[(minor % 10).min(1)]);
    }
    text
}

fn npm(padding: &str) -> String {
    let mut times = serde_json::Map::new();
    let versions = entries(",", |version, date| {
        times.insert(version.into(), date.into());
        let tarball = format!("{FILE_HOST}/large/-/large-{version}.tgz");
        let manifest = json!({"description": padding, "dist": {"tarball": tarball}});
        format!(r#""{version}":{manifest}"#)
    });
    let times = json!(times);
    format!(r#"{{"name":"large","versions":{{{versions}}},"time":{times}}}"#)
}

fn pypi(padding: &str) -> String {
    let files = entries(",", |version, date| {
        let name = format!("large-{version}.tar.gz");
        let url = format!("{FILE_HOST}/{name}");
        json!({"filename": name, "url": url, "upload-time": date, "note": padding}).to_string()
    });
    format!(r#"{{"files":[{files}]}}"#)
}

fn cargo(padding: &str) -> String {
    entries("\n", |version, date| {
        json!({"name": "large", "vers": version, "pubtime": date, "links": padding}).to_string()
    })
}
