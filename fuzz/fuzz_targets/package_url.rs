//! What a registry's URL is read as leads to a URL that is read as the same.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate_packages::request::{self, Subject};
use outgate_packages::{Ecosystem, Index};

const ROOT: &str = "https://registry.example.com/";

fuzz_target!(|path: &str| {
    let Ok(url) = format!("{ROOT}{path}").parse() else {
        return;
    };
    let _ = request::has_needless_escapes(&url);
    let _ = Subject::of(&url, &Ecosystem::ALL, &[]);
    for kind in Ecosystem::ALL {
        let indexes = [Index::parse(Some(kind), ROOT).expect("a valid index")];
        let root = indexes[0].url();
        let read = |url| Subject::of(&url, &[kind], &indexes);
        match read(url.clone()) {
            Subject::File(release) if kind == Ecosystem::Npm => {
                let usual = request::tarball_url(root, &release);
                assert_eq!(read(usual), Subject::File(release));
            }
            Subject::Listing { name, .. } => {
                let usual = request::listing_url(root, &name);
                let index = root.clone();
                assert_eq!(read(usual), Subject::Listing { name, index });
            }
            _ => {}
        }
    }
});
