//! What 200,000 advisories add to a repeat `outgate run -- true`, as a folder and as a zip file.
//!
//! The records are made under `TMPDIR`, so that chooses the file system. A number as an argument
//! replaces their count.
#![allow(clippy::unwrap_used)]

mod timing;

use std::fs;
use std::path::Path;

use serde_json::json;

use self::timing::{OUTGATE, median, milliseconds, output_of, peak_megabytes};

const ROUNDS: usize = 21;
const LOOKUPS: usize = 5;
const HOST: &str = r#"network.domains."npm.example.com" = { action = "allow", packages = "npm" }"#;
/// Each row's name, and the key that its policy has besides the host.
const ROWS: [(&str, &str); 3] = [
    ("none", ""),
    ("folder", "packages.advisories = ['osv']"),
    ("zip", "packages.advisories = ['osv.zip']"),
];

fn main() {
    // Cargo adds `--bench`, and gives the same words to every benchmark.
    let word = std::env::args().skip(1).find(|word| word != "--bench");
    let Ok(count) = word.as_deref().unwrap_or("200000").parse::<usize>() else {
        eprintln!("skipping the benchmark of advisories: {word:?} is no number of records");
        return;
    };
    let top = tempfile::tempdir().unwrap();
    let top = top.path();
    make_records(top, count);
    let policies = ROWS.map(|(name, key)| {
        fs::write(top.join(format!("{name}.toml")), format!("{HOST}\n{key}\n")).unwrap();
        format!("../{name}.toml")
    });
    let runs = policies
        .each_ref()
        .map(|policy| [OUTGATE, "run", "--config", policy, "--", "true"]);
    let first = runs.map(|run| milliseconds(top, &run));

    // The policies take turns, so that a busy moment costs each alike.
    let mut times = [const { Vec::new() }; ROWS.len()];
    for _ in 0..ROUNDS {
        for (run, times) in runs.iter().zip(&mut times) {
            times.push(milliseconds(top, run));
        }
    }
    let repeat = times.map(median);

    println!("| Advisories | First | Repeat | Added | Ratio | First verdict | Memory |");
    println!("|---|---|---|---|---|---|---|");
    for (row, (name, key)) in ROWS.into_iter().enumerate() {
        let expected = if key.is_empty() { "allow" } else { "deny" };
        println!(
            "| {name} | {:.0} ms | {:.1} ms | {:.1} ms | {:.2} | {:.0} ms | {:.0} MB |",
            first[row],
            repeat[row],
            repeat[row] - repeat[0],
            repeat[row] / repeat[0],
            first_verdict(top, &policies[row], expected),
            peak_megabytes(top, &runs[row]),
        );
    }
}

/// A verdict waits until each file has been compared with the index.
fn first_verdict(top: &Path, policy: &str, expected: &str) -> f64 {
    let script = format!("\"$0\" check --config {policy} npm:package-0@1.0.0 | grep ^{expected}");
    let times = (0..LOOKUPS).map(|_| milliseconds(top, &["sh", "-c", &script, OUTGATE]));
    median(times.collect())
}

fn make_records(top: &Path, count: usize) {
    for folder in ["home", "project", "osv"] {
        fs::create_dir(top.join(folder)).unwrap();
    }
    for number in 0..count {
        let id = format!("MAL-2026-{number}");
        let name = format!("package-{number}");
        let mut affected = json!({"package": {"ecosystem": "npm", "name": name}});
        if number % 2 == 0 {
            affected["ranges"] = json!([{"type": "SEMVER", "events": [{"introduced": "0"}]}]);
        } else {
            affected["versions"] = json!(["1.0.0", "1.0.1", "99.0.0"]);
        }
        let record = json!({
            "schema_version": "1.7.0",
            "id": id,
            "modified": "2026-01-01T00:00:00Z",
            "summary": format!("Malicious code in {name}"),
            "details": format!("The install script of {name} sends the environment away. ").repeat(12),
            "affected": [affected],
        });
        fs::write(top.join(format!("osv/{id}.json")), format!("{record:#}")).unwrap();
    }
    output_of(
        top,
        &["python3", "-m", "zipfile", "-c", "../osv.zip", "../osv"],
    );
}
