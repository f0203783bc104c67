//! An accepted path has no dot segments, and a glob matches only paths under its prefix.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use outgate_matcher::{PathGlob, RequestPath};

static UNDER_V1: LazyLock<PathGlob> = LazyLock::new(|| "/v1/**".parse().expect("a valid glob"));

// The input is a path, with an optional glob on a second line.
fuzz_target!(|text: &str| {
    let (raw, glob) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(path) = RequestPath::parse(raw) else {
        return;
    };
    check_decoded(path.as_str());

    assert_eq!(UNDER_V1.matches(&path), path.as_str().starts_with("/v1/"));
    let prefixed = RequestPath::parse(&format!("/v1{raw}")).expect("a prefix keeps a path valid");
    assert!(UNDER_V1.matches(&prefixed));

    if let Ok(glob) = glob.parse() {
        check_glob(&glob, &path);
    }
});

fn check_decoded(decoded: &str) {
    assert!(decoded.starts_with('/'));
    assert!(!decoded.contains("//"));
    assert!(!decoded.contains(char::is_control));
    assert!(!decoded.contains(['\\', ';', '%', '?', '#']));
    for segment in decoded.split('/') {
        assert!(!matches!(segment.trim(), "." | ".."));
    }
    let again = RequestPath::parse(decoded).expect("decoding twice is harmless");
    assert_eq!(again.as_str(), decoded);
}

fn check_glob(glob: &PathGlob, path: &RequestPath) {
    let text = glob.to_string();
    assert_eq!(text.parse().as_ref(), Ok(glob));

    let spelled = RequestPath::parse(&text).expect("a glob is spelled as a path");
    let Some((prefix, _)) = spelled.as_str().split_once('*') else {
        assert_eq!(glob.matches(path), path.as_str() == spelled.as_str());
        return;
    };
    if glob.matches(path) {
        assert!(path.as_str().starts_with(prefix));
    }
}
