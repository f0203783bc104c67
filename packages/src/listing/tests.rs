use std::io::Cursor;

use serde_json::{Value, json};

use super::*;

fn listing(ecosystem: Ecosystem) -> Listing {
    Listing {
        name: Name::parse(ecosystem, "demo").unwrap(),
        url: Url::parse("https://registry.example.com/index/demo/").unwrap(),
        downloads: None,
        client_reads_json: true,
    }
}

/// The listing without the `unwanted` versions.
fn without(listing: &Listing, text: &str, unwanted: &[&str]) -> Result<String, ListingError> {
    let mut out = Vec::new();
    let keep = |entry: &Entry| !unwanted.contains(&entry.release.version.as_str());
    listing.filter(Cursor::new(text), &mut out, keep)?;
    Ok(String::from_utf8(out).unwrap())
}

fn json_without(ecosystem: Ecosystem, text: &str, unwanted: &[&str]) -> Value {
    serde_json::from_str(&without(&listing(ecosystem), text, unwanted).unwrap()).unwrap()
}

/// One line for each entry: its version, its file and its date.
fn entries(listing: &Listing, text: &str) -> Vec<String> {
    let mut seen = Vec::new();
    let note = |entry: &Entry| {
        let file = entry.file.as_ref().map_or("-", Url::path);
        let date = entry.published.map_or("-".into(), |date| date.to_string());
        seen.push(format!("{} {file} {date}", entry.release.version));
        true
    };
    listing.filter(Cursor::new(text), io::sink(), note).unwrap();
    seen
}

fn npm_listing(versions: &[&str], tags: Value) -> Value {
    let mut listing = json!({
        "name": "demo",
        "dist-tags": tags,
        "readme": "a \"quoted\" } word",
        "stars": 12.5e3,
        "versions": {},
        "time": {"created": "2020-01-01T00:00:00Z"},
    });
    for version in versions {
        let tarball = format!("/demo/-/demo-{version}.tgz");
        listing["versions"][version] = json!({"size": 7, "dist": {"tarball": tarball}});
        listing["time"][version] = json!("2021-02-03T04:05:06.789Z");
    }
    listing
}

#[test]
fn npm_loses_a_release_with_its_date_and_its_tags() {
    let tags = json!({"latest": "1.0.0", "next": "2.0.0"});
    let whole = npm_listing(&["1.0.0", "2.0.0"], tags);
    let expected = npm_listing(&["1.0.0"], json!({"latest": "1.0.0"}));
    for text in [format!("{whole}"), format!("\u{feff}{whole:#}\r\n")] {
        assert_eq!(json_without(Ecosystem::Npm, &text, &["2.0.0"]), expected);
    }
}

#[test]
fn npms_latest_moves_to_the_highest_stable_release_not_above_it() {
    let versions = ["1.9.0", "1.10.0", "2.0.0-rc.1", "2.0.0", "3.0.0"];
    let text = npm_listing(&versions, json!({"latest": "2.0.0"})).to_string();
    let tags = |unwanted| json_without(Ecosystem::Npm, &text, unwanted)["dist-tags"].take();
    assert_eq!(tags(&["2.0.0"]), json!({"latest": "1.10.0"}));
    assert_eq!(tags(&["2.0.0", "1.10.0", "1.9.0"]), json!({}));
}

#[test]
fn npms_latest_stays_on_a_pre_release_that_passes() {
    let whole = npm_listing(&["1.0.0", "2.0.0-rc.1"], json!({"latest": "2.0.0-rc.1"}));
    assert_eq!(json_without(Ecosystem::Npm, &whole.to_string(), &[]), whole);
}

#[test]
fn npms_entries_have_their_files_and_dates() {
    let text = r#"{"name": "demo", "time": {"1.0.0": "2021-02-03T04:05:06", "2.0.0": 5},
        "versions": {"1.0.0": {"dist": {"tarball": "a.tgz"}}, "2.0.0": null, "banana": {}}}"#;
    assert_eq!(
        entries(&listing(Ecosystem::Npm), text),
        ["1.0.0 /index/demo/a.tgz 2021-02-03T04:05:06Z", "2.0.0 - -"]
    );
}

#[test]
fn a_placeholder_is_no_date() {
    assert_eq!(parse_date("0001-01-01T00:00:00Z"), None);
    assert_eq!(parse_date("1970-01-01T00:00:00Z"), None);
}

#[test]
fn the_manifest_of_a_tag_does_not_pass_for_a_listing() {
    let mut listing = listing(Ecosystem::Npm);
    listing.url.set_path("/demo/demo");
    let mut whole = npm_listing(&["1.0.0"], json!({}));
    assert!(without(&listing, &whole.to_string(), &[]).is_ok());
    whole["dist"] = json!({});
    assert!(without(&listing, &whole.to_string(), &[]).is_err());
}

#[test]
fn a_version_that_cannot_be_judged_is_left_out() {
    let text = npm_listing(&["1.0.0", "1.0.0beta"], json!({})).to_string();
    let expected = npm_listing(&["1.0.0"], json!({}));
    assert_eq!(json_without(Ecosystem::Npm, &text, &[]), expected);
}

#[test]
fn an_escaped_key_hides_no_release() {
    let text = r#"{"name": "demo", "v\u0065rsions": {"1\u002e0.0": {}}}"#;
    let filtered = json_without(Ecosystem::Npm, text, &["1.0.0"]);
    assert_eq!(filtered["versions"], json!({}));
}

#[test]
fn values_longer_than_the_buffer_are_copied_whole() {
    let mut whole = npm_listing(&["1.0.0", "2.0.0", "3.0.0"], json!({}));
    whole["readme"] = json!("é".repeat(1 << 20));
    for version in ["1.0.0", "2.0.0", "3.0.0"] {
        whole["versions"][version]["files"] = json!(vec![123_456; 20_000]);
    }
    let filtered = json_without(Ecosystem::Npm, &whole.to_string(), &["2.0.0"]);
    whole["versions"].as_object_mut().unwrap().remove("2.0.0");
    whole["time"].as_object_mut().unwrap().remove("2.0.0");
    assert!(filtered == whole);
}

#[test]
fn half_a_surrogate_pair_in_a_readme_is_passed_on() {
    let text = r#"{"name":"demo","readme":"cut \ud83d","versions":{}}"#;
    let filtered = without(&listing(Ecosystem::Npm), text, &[]).unwrap();
    assert!(filtered.contains(r#""cut \ud83d""#), "{filtered}");
}

#[test]
fn what_is_not_this_packages_listing_is_an_error() {
    let long_key = format!(r#"{{"name": "demo", "{}": 1}}"#, "k".repeat(2 << 20));
    let deep = format!(r#"{{"name": "demo", "x": {}"#, "[".repeat(1 << 20));
    let long_link = format!(r#"<a href="{}">"#, "x".repeat(2 << 20));
    let cases = [
        (Ecosystem::Npm, deep.as_str(), "too deep"),
        (Ecosystem::PyPi, &long_link, "too long"),
        (
            Ecosystem::PyPi,
            "<a href=other-1.0.zip>",
            "not this package",
        ),
        (Ecosystem::Npm, "\x1f\u{8b}", "not the JSON"),
        (
            Ecosystem::Npm,
            r#"{"name": "demo", "versions": {"#,
            "not the JSON",
        ),
        (Ecosystem::Npm, r#"{"name": "demo"} {}"#, "not the JSON"),
        (Ecosystem::Npm, r#"{"name": "other"}"#, "not this package"),
        (Ecosystem::Npm, "{}", "not this package"),
        (
            Ecosystem::Npm,
            r#"{"time": {}, "time": {}}"#,
            "`time` twice",
        ),
        (Ecosystem::Npm, &long_key, "too long"),
        (
            Ecosystem::PyPi,
            r#"{"files": [], "files": []}"#,
            "`files` twice",
        ),
        (Ecosystem::PyPi, r#"{"urls": []}"#, "not this package"),
        (Ecosystem::Cargo, "<html>", "not this package"),
    ];
    for (ecosystem, text, expected) in cases {
        let error = without(&listing(ecosystem), text, &[]).unwrap_err();
        assert!(error.to_string().contains(expected), "{text:.50}: {error}");
    }
}

fn pypi_listing(versions: &[&str]) -> Value {
    let file = |version| {
        json!({
            "filename": format!("Demo-{version}-py3-none-any.whl"),
            "url": format!("../../f/Demo-{version}-py3-none-any.whl"),
            "hashes": {"md5": "00", "sha256": "11"},
            "requires-python": ">=3.8",
            "core-metadata": {"sha256": "22"},
            "yanked": "\"broken\"",
            "upload-time": "2021-02-03T04:05:06.000007Z",
        })
    };
    let files: Vec<_> = versions.iter().map(file).collect();
    json!({"versions": versions, "files": files, "meta": {"api-version": "1.1"}})
}

#[test]
fn pypis_json_loses_a_release_with_its_files() {
    let text = format!("{:#}", pypi_listing(&["1.0", "2.0", "3.0"]));
    let filtered = json_without(Ecosystem::PyPi, &text, &["1.0", "3.0"]);
    assert_eq!(filtered, pypi_listing(&["2.0"]));
}

#[test]
fn pypis_json_becomes_html_for_a_client_that_reads_only_that() {
    let mut listing = listing(Ecosystem::PyPi);
    listing.client_reads_json = false;
    let page = without(
        &listing,
        &pypi_listing(&["1.0", "2.0"]).to_string(),
        &["2.0"],
    )
    .unwrap();
    let link = concat!(
        r#"<a href="../../f/Demo-1.0-py3-none-any.whl#sha256=11" data-core-metadata="sha256=22""#,
        r#" data-requires-python="&gt;=3.8" data-upload-time="2021-02-03T04:05:06.000007Z""#,
        r#" data-yanked="&quot;broken&quot;">Demo-1.0-py3-none-any.whl</a><br>"#,
    );
    assert_eq!(page, format!("{}{link}\n{}", html::START, html::END));
}

const PAGE: &str = r#"<HTML><base href="/files/"><script>alert(1)</script>
    <A HREF='demo-1.0.tar.gz#sha256=11' data-yanked onclick=x>demo-1.0.tar.gz</A>
    <a href="demo-2.0%2Bcpu.zip?a=1&amp;b=2" data-upload-time="2021-02-03T04:05:06Z">demo-1.0.zip</a>
    <a href="other-1.0.tar.gz">other</a> <!-- <a href="demo-3.0.tar.gz"> --> <a href="../">up</a>"#;

#[test]
fn pypis_html_is_judged_by_the_urls_of_its_links() {
    assert_eq!(
        entries(&listing(Ecosystem::PyPi), PAGE),
        [
            "1.0 /files/demo-1.0.tar.gz -",
            "2.0+cpu /files/demo-2.0%2Bcpu.zip 2021-02-03T04:05:06Z"
        ]
    );
}

#[test]
fn pypis_html_keeps_only_the_links_that_pass() {
    let page = without(&listing(Ecosystem::PyPi), PAGE, &["2.0+cpu"]).unwrap();
    let links = concat!(
        "<base href=\"/files/\">\n",
        "<a href=\"demo-1.0.tar.gz#sha256=11\" data-yanked=\"\">demo-1.0.tar.gz</a><br>\n",
    );
    assert_eq!(page, format!("{}{links}{}", html::START, html::END));
}

const OLD_CRATE: &str = r#"{"name":"Demo","vers":"1.0.0","pubtime":"2021-02-03T04:05:06Z"}"#;
const UNDATED_CRATE: &str = r#"{"name":"Demo","vers":"2.0.0+x","cksum":"11"}"#;

#[test]
fn cargo_loses_the_line_of_a_release() {
    let text = format!("{OLD_CRATE}\r\n\r\n{{\"v\":9}}\n{UNDATED_CRATE}");
    let filtered = without(&listing(Ecosystem::Cargo), &text, &["2.0.0+x"]);
    assert_eq!(filtered.unwrap(), format!("{OLD_CRATE}\n"));
}

#[test]
fn cargos_entries_have_their_files_and_dates() {
    let mut listing = listing(Ecosystem::Cargo);
    let config = br#"{"dl": "https://files.example.com/c"}"#;
    listing.downloads = DownloadTemplate::from_config(&config[..]).ok();
    assert_eq!(
        entries(&listing, &format!("{OLD_CRATE}\n{UNDATED_CRATE}\n")),
        [
            "1.0.0 /c/Demo/1.0.0/download 2021-02-03T04:05:06Z",
            "2.0.0+x /c/Demo/2.0.0+x/download -"
        ]
    );
}

#[test]
fn only_json_or_nothing_passes_for_json() {
    let passes = |text: &str| check_json(Cursor::new(text)).is_ok();
    assert!(passes("") && passes(" {\"a\": [1]}\n"));
    assert!(!passes("PK\x03\x04") && !passes("{} trailing"));
}
