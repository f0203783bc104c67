//! A filtered listing has exactly the entries that were kept, and is still a listing.
#![no_main]

use std::io::Cursor;

use libfuzzer_sys::fuzz_target;
use outgate_packages::{Ecosystem, Entry, Listing, ListingError, Name, Release};

fuzz_target!(|text: &[u8]| {
    for ecosystem in Ecosystem::ALL {
        check(ecosystem, text);
    }
});

fn check(ecosystem: Ecosystem, text: &[u8]) {
    let listing = Listing {
        name: Name::parse(ecosystem, "demo").expect("a valid name"),
        url: "https://registry.example.com/demo/".parse().expect("a URL"),
        downloads: None,
        client_reads_json: true,
    };
    let is_wanted = |entry: &Entry| !entry.release.version.as_str().starts_with('2');
    let Ok((filtered, kept)) = filter(&listing, text, is_wanted) else {
        return;
    };
    match filter(&listing, &filtered, |_| true) {
        Ok((_, again)) => assert_eq!(again, kept),
        // npm's listing is known by its name, or else by having a release.
        Err(ListingError::OtherPackage) => assert!(kept.is_empty()),
        Err(error) => panic!("the result is no listing: {error}"),
    }
}

/// Returns the new listing, and the releases that stayed.
fn filter(
    listing: &Listing,
    text: &[u8],
    is_wanted: impl Fn(&Entry) -> bool,
) -> Result<(Vec<u8>, Vec<Release>), ListingError> {
    let mut out = Vec::new();
    let mut kept = Vec::new();
    listing.filter(Cursor::new(text), &mut out, |entry| {
        let stays = is_wanted(entry);
        if stays {
            kept.push(entry.release.clone());
        }
        stays
    })?;
    Ok((out, kept))
}
