//! Under a lockfile, no URL of a registry has room for data.

use serde_json::json;

use crate::lab::registry::{FILE_HOST, INDEX_HOST, Registry};
use crate::lab::shopper::{HOSTS, INDEXES, Shopper};
use crate::lab::*;

const LOCKED: &str = "--locked /srv/package-lock.json";
const TARBALL: &str = "/tarballs/nosy/-/nosy-1.0.0.tgz";

/// Locks version 1.0.0 of `name`. npm leaves the URL out if it is told to.
fn lock_npm(name: &str, path: Option<&str>) {
    let mut entry = json!({"version": "1.0.0"});
    if let Some(path) = path {
        entry["resolved"] = json!(format!("{FILE_HOST}{path}"));
    }
    let packages = json!({"": {}, format!("node_modules/{name}"): entry});
    let lockfile = json!({"lockfileVersion": 3, "packages": packages});
    write("/srv/package-lock.json", lockfile.to_string());
}

fn start_with_nosy() -> Registry {
    let registry = Registry::start();
    registry.npm("nosy", &[("1.0.0", 400), ("1.1.0", 300)]);
    lock_npm("nosy", Some(TARBALL));
    registry
}

#[test]
fn only_the_locked_release_is_listed_and_fetched() {
    test(|_| {
        let registry = start_with_nosy();
        let shopper = Shopper::with(LOCKED);
        shopper.file(TARBALL).passes();
        assert_eq!(registry.requests(), format!("GET {TARBALL}"));

        assert_lacks(&shopper.index("/js/nosy").passes().body, "1.1.0");
        let newer = "/tarballs/nosy/-/nosy-1.1.0.tgz";
        shopper.file(newer).is_refused("not in the lockfile");
        Shopper::with("").file(newer).passes();
    });
}

#[test]
fn no_part_of_a_url_carries_data() {
    test(|_| {
        let registry = start_with_nosy();
        let paths = [
            "/js/stolen",
            "/js/@stolen/nosy",
            "/stolen/nosy",
            "/js/stolen/nosy",
            "/js/nosy?stolen",
            "/js/nosy/stolen",
            "/js/nosy/1.0.0+stolen",
            "/js/-/ping?stolen",
            "/js/-/v1/search/stolen",
            "/stolen/config.json",
            "/rs/config.json?stolen",
            "/py/stolen/",
            "/stolen/nosy/-/nosy-1.0.0.tgz",
            "/tarballs/nosy/-/nosy-1.0.0.tgz?stolen",
            "/tarballs/nosy/-/nosy-1.0.0+stolen.tgz",
            "/tarballs/stolen.tgz",
            "/stolen/nosy.tgz",
            "/stolen/../js/nosy",
        ];
        for flags in [LOCKED, &format!("{LOCKED} --min-age 7d")] {
            let shopper = Shopper::with(flags);
            for path in paths {
                shopper.index(path).is_refused("");
                shopper.file(path).is_refused("");
            }
        }
        assert_lacks(&registry.requests(), "stolen");

        let control = Shopper::with("");
        for path in paths {
            control.index(path);
        }
        assert_eq!(registry.requests().matches("stolen").count(), paths.len());
    });
}

#[test]
fn no_spelling_of_a_name_carries_data() {
    test(|_| {
        let registry = Registry::start();
        registry.pypi("nosy", &[("1.0.0", 400)]);
        let lockfile = format!(
            "version = 1\n[[package]]\nname = \"nosy\"\nversion = \"1.0.0\"\n\
             source = {{ registry = \"{INDEX_HOST}/py\" }}\n"
        );
        write("/srv/uv.lock", lockfile);
        let shopper = Shopper::with("--locked /srv/uv.lock");
        for path in ["/py/NoSy/", "/py/n%6fsy/"] {
            shopper.index(path).is_refused("there is a lockfile");
        }
        for file in [
            "NoSy-1.0.0-py3-none-any.whl",
            "nosy-1.0.0-stolen-none-any.whl",
        ] {
            shopper
                .file(&format!("/wheels/{file}"))
                .is_refused("gives this URL");
        }
        shopper.file("/wheels/nosy-1.0.0-py3-none-any.whl").passes();
        // outgate's own lookups use the lockfile's spelling, under indexes that no client chose.
        let mut requests = registry.requests();
        for index in ["/py/", "/simple/", "/pypi/simple/"] {
            requests = requests.replace(&format!("GET {index}nosy/\n"), "");
        }
        assert_eq!(requests, "GET /wheels/nosy-1.0.0-py3-none-any.whl");
    });
}

#[test]
fn npms_audit_has_no_room_for_data_either() {
    test(|_| {
        let registry = start_with_nosy();
        let url = format!("{INDEX_HOST}/js/-/npm/v1/security/advisories/bulk");
        let audit = Shopper::with(LOCKED).curl("-d stolen", &url);
        audit.is_refused("there is a lockfile");
        assert_eq!(registry.requests(), "");
        assert_eq!(
            Shopper::with("--min-age 7d").curl("-d stolen", &url).status,
            404
        );
    });
}

#[test]
fn a_lockfile_without_urls_leads_to_the_usual_place_and_to_the_listed_one() {
    test(|_| {
        let registry = start_with_nosy();
        registry.put("/js/nosy/-/nosy-1.0.0.tgz", "contents");
        lock_npm("nosy", None);
        let shopper = Shopper::with(LOCKED);
        shopper.index("/js/nosy/-/nosy-1.0.0.tgz").passes();
        shopper.file(TARBALL).passes();
    });
}

#[test]
fn a_locked_crate_is_fetched_without_its_listing() {
    test(|_| {
        let registry = Registry::start();
        registry.cargo("nosy", &[("1.0.0", 400)]);
        let lockfile = format!(
            "version = 4\n[[package]]\nname = \"nosy\"\nversion = \"1.0.0\"\n\
             source = \"sparse+{INDEX_HOST}/rs/\"\n"
        );
        write("/srv/Cargo.lock", lockfile);
        let shopper = Shopper::with("--locked /srv/Cargo.lock");
        shopper.file("/crates/nosy/1.0.0/download").passes();
        shopper
            .file("/stolen/nosy/1.0.0/download")
            .is_refused("gives this URL");
        assert_lacks(&registry.requests(), "stolen");
    });
}

#[test]
fn a_lockfile_lifts_no_other_rule() {
    test(|_| {
        start_with_nosy();
        let denied = Shopper::with(&format!("{LOCKED} --deny-package npm:nosy"));
        denied.file(TARBALL).is_refused("denied by the rule");
        let young = Shopper::with(&format!("{LOCKED} --min-age 500d"));
        young
            .file(TARBALL)
            .is_refused("the minimum age is 500 days");
    });
}

#[test]
fn a_lockfile_cannot_give_a_denied_file_a_harmless_name() {
    test(|_| {
        let registry = start_with_nosy();
        registry.npm("harmless", &[("1.0.0", 400)]);
        registry.put("/blobs/17", "nosy");
        let flags = format!("{LOCKED} --deny-package npm:nosy");
        for path in [TARBALL, "/blobs/17"] {
            lock_npm("harmless", Some(path));
            Shopper::with(&flags).file(path).is_refused("");
            assert_lacks(&registry.requests(), path);
        }
        Shopper::with(LOCKED).file("/blobs/17").passes();
    });
}

#[test]
fn a_second_lockfile_cannot_add_a_url_to_the_first() {
    test(|_| {
        start_with_nosy().put("/blobs/17", "another package");
        sh("mv /srv/package-lock.json /srv/first.json").ok();
        lock_npm("nosy", Some("/blobs/17"));
        let policy = format!("{HOSTS}[packages]\nlocked = ['/srv/first.json']\n{INDEXES}");
        Shopper::under(&policy, LOCKED)
            .file("/blobs/17")
            .is_refused("");
        Shopper::with(LOCKED).file("/blobs/17").passes();
    });
}

#[test]
fn no_spelling_of_a_redirects_url_carries_data() {
    test(|_| {
        let registry = start_with_nosy();
        registry.put("/blobs/abc", "contents");
        registry.redirect(TARBALL, &format!("{FILE_HOST}/blobs/abc"));
        let shopper = Shopper::with(LOCKED);
        shopper.file(TARBALL).passes();
        shopper.file("/blobs/%61b%63").is_refused("escapes");
    });
}
