//! An accepted path has no dot segments, and a glob matches only paths under its prefix.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use outgate_matcher::{PathGlob, RequestPath};

static UNDER_V1: LazyLock<PathGlob> = LazyLock::new(|| "/v1/**".parse().expect("a valid glob"));

// A path, and optionally a glob on a second line.
fuzz_target!(|text: &str| {
    let (raw, glob) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(path) = RequestPath::parse(raw) else {
        return;
    };
    let decoded = path.as_str();
    assert!(decoded.starts_with('/') && !decoded.contains("//"));
    assert!(
        decoded
            .split('/')
            .all(|segment| !matches!(segment.trim(), "." | ".."))
    );
    assert!(!decoded.contains(|c: char| c.is_control() || "\\;%?#".contains(c)));
    assert_eq!(
        RequestPath::parse(decoded)
            .expect("decoding twice is harmless")
            .as_str(),
        decoded
    );
    assert_eq!(UNDER_V1.matches(&path), decoded.starts_with("/v1/"));
    assert!(
        UNDER_V1.matches(
            &RequestPath::parse(&format!("/v1{raw}")).expect("a prefix keeps a path valid")
        )
    );

    let Ok(glob) = glob.parse::<PathGlob>() else {
        return;
    };
    assert_eq!(glob.to_string().parse().as_ref(), Ok(&glob));
    let spelled = RequestPath::parse(&glob.to_string()).expect("a glob is spelled as a path");
    match spelled.as_str().split_once('*') {
        Some((prefix, _)) => assert!(!glob.matches(&path) || decoded.starts_with(prefix)),
        None => assert_eq!(glob.matches(&path), decoded == spelled.as_str()),
    }
});
