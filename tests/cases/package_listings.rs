//! A listing loses the releases that the package rules refuse.

use serde_json::{Value, json};

use crate::lab::registry::{Ages, FILE_HOST, INDEX_HOST, Registry};
use crate::lab::shopper::{HOSTS, INDEXES, Shopper};
use crate::lab::*;

const OLD_AND_NEW: Ages<'_> = &[("1.0.0", 400), ("1.1.0", 1)];
const ABBREVIATED: &str = "-H 'Accept: application/vnd.npm.install-v1+json'";
const PYPI_JSON: &str = "-H 'Accept: application/vnd.pypi.simple.v1+json'";

fn versions(listing: &Value) -> Vec<&str> {
    let versions = listing["versions"].as_object().unwrap();
    versions.keys().map(String::as_str).collect()
}

#[test]
fn npm_is_shown_only_old_releases_although_it_asks_for_no_dates() {
    test(|_| {
        Registry::start().npm("@corp/fresh", OLD_AND_NEW);
        let url = format!("{INDEX_HOST}/js/@corp%2ffresh");
        for protocol in ["--http1.1", "--http2"] {
            let options = format!("{protocol} {ABBREVIATED}");
            let listing = Shopper::with("--min-age 7d").curl(&options, &url).json();
            assert_eq!(versions(&listing), ["1.0.0"]);
            assert_eq!(listing["dist-tags"], json!({"latest": "1.0.0"}));
        }
        let control = Shopper::with("").curl(ABBREVIATED, &url).json();
        assert_eq!(versions(&control), ["1.0.0", "1.1.0"]);
    });
}

#[test]
fn pip_is_shown_only_old_releases_in_the_form_that_it_asks_for() {
    test(|_| {
        Registry::start().pypi("fresh", OLD_AND_NEW);
        let shopper = Shopper::with("--min-age 7d");
        let url = format!("{INDEX_HOST}/py/fresh/");
        assert_eq!(
            shopper.curl(PYPI_JSON, &url).json()["versions"],
            json!(["1.0.0"])
        );

        let page = shopper.index("/py/fresh/").passes();
        assert_contains(&page.heads, "text/html");
        assert_contains(&page.body, "fresh-1.0.0-py3-none-any.whl#sha256=");
        assert_lacks(&page.body, "1.1.0");
        assert_contains(&Shopper::with("").index("/py/fresh/").body, "1.1.0");
    });
}

#[test]
fn cargo_is_shown_only_old_releases() {
    test(|_| {
        Registry::start().cargo("fresh", OLD_AND_NEW);
        let listing = Shopper::with("--min-age 7d").index("/rs/fr/es/fresh");
        assert_eq!(listing.json()["vers"], "1.0.0");
        assert_contains(&Shopper::with("").index("/rs/fr/es/fresh").body, "1.1.0");
    });
}

#[test]
fn a_listing_is_judged_where_no_index_is_known() {
    test(|_| {
        let registry = Registry::start();
        registry.npm("fresh", OLD_AND_NEW);
        registry.pypi("fresh", OLD_AND_NEW);
        registry.cargo("fresh", OLD_AND_NEW);
        let shopper = Shopper::under(HOSTS, "--min-age 7d");
        for path in ["/js/fresh", "/py/fresh/", "/rs/fr/es/fresh"] {
            let listing = shopper.index(path).passes().body;
            assert_contains(&listing, "1.0.0");
            assert_lacks(&listing, "1.1.0");
        }
    });
}

#[test]
fn an_exempt_package_keeps_its_young_releases_but_not_its_denied_ones() {
    test(|_| {
        let ages = [("1.0.0", 400), ("1.1.0", 1), ("1.2.0", 1)];
        Registry::start().npm("@corp/fresh", &ages);
        let rules = r#"[packages]
            min_age = "7d"
            exempt = ["npm:@corp/*"]
            deny = ["npm:@corp/fresh@1.2.0"]
        "#;
        let shopper = Shopper::under(&format!("{HOSTS}{rules}{INDEXES}"), "");
        let listing = shopper.index("/js/@corp/fresh").json();
        assert_eq!(versions(&listing), ["1.0.0", "1.1.0"]);
    });
}

#[test]
fn a_denied_package_is_not_asked_for_under_any_spelling() {
    test(|_| {
        let registry = Registry::start();
        let shopper =
            Shopper::with("--deny-package pypi:look-alike --deny-package cargo:look_alike");
        for path in [
            "/py/look-alike/",
            "/py/Look_.Alike/",
            "/rs/lo/ok/look-alike",
        ] {
            shopper.index(path).is_refused("denied by the rule");
        }
        assert_eq!(registry.requests(), "");
        assert_eq!(shopper.index("/py/lookalike/").status, 404);
    });
}

#[test]
fn a_listing_without_dates_keeps_nothing_under_a_minimum_age() {
    test(|_| {
        let page = r#"<a href="/wheels/bare-1.0.tar.gz">bare-1.0.tar.gz</a>"#;
        Registry::start().put("/py/bare/", page);
        let filtered = Shopper::with("--min-age 7d").index("/py/bare/").passes();
        assert_lacks(&filtered.body, "bare-1.0");
        let control = Shopper::with("--deny-package pypi:other").index("/py/bare/");
        assert_contains(&control.body, "bare-1.0");
    });
}

#[test]
fn a_clients_own_copy_is_never_confirmed() {
    test(|_| {
        Registry::start().npm("tainted", OLD_AND_NEW);
        let url = format!("{INDEX_HOST}/js/tainted");
        let control = Shopper::with("");
        control.curl("--etag-save /srv/tag", &url).passes();
        assert_eq!(control.curl("--etag-compare /srv/tag", &url).status, 304);

        let shopper = Shopper::with("--deny-package npm:tainted@1.1.0");
        let fetched = shopper.curl("--etag-compare /srv/tag", &url);
        assert_contains(&fetched.heads, "cache-control: private, no-cache");
        assert_lacks(&fetched.heads, "etag");
        assert_eq!(versions(&fetched.json()), ["1.0.0"]);
    });
}

#[test]
fn a_listing_is_judged_where_a_redirect_leads() {
    test(|_| {
        let registry = Registry::start();
        let listing = json!({"name": "moved", "versions": {"1.0.0": {}, "1.1.0": {}}});
        registry.put("/blobs/17/", listing.to_string());
        registry.redirect("/js/moved", &format!("{FILE_HOST}/blobs/17/"));
        let shopper = Shopper::with("--deny-package npm:moved@1.1.0");
        assert_eq!(versions(&shopper.index("/js/moved").json()), ["1.0.0"]);
    });
}

#[test]
fn a_file_does_not_pass_for_a_document() {
    test(|_| {
        let registry = Registry::start();
        let paths = [
            "/js/blob",
            "/js/blob/1.0.0",
            "/rs/bl/ob/blob",
            "/rs/config.json",
            "/-/ping",
        ];
        for path in paths {
            registry.put(path, "PK contents");
        }
        registry.put("/py/blob/", "PK contents");
        let shopper = Shopper::with("--deny-package npm:other");
        for path in paths {
            shopper.index(path).is_refused("cannot be judged");
        }
        assert_lacks(&shopper.index("/py/blob/").body, "contents");
        assert_contains(&Shopper::with("").index("/js/blob").body, "contents");
    });
}

#[test]
fn a_listing_too_large_for_memory_passes_whole() {
    test(|_| {
        let padding = "x".repeat(100_000);
        let mut listing = json!({"name": "large", "dist-tags": {}, "versions": {}});
        for minor in 0..50 {
            listing["versions"][format!("1.{minor}.0")] = json!({"readme": padding});
        }
        Registry::start().put("/js/large", listing.to_string());
        let filtered = Shopper::with("--deny-package npm:large@1.7.0").index("/js/large");
        listing["versions"].as_object_mut().unwrap().remove("1.7.0");
        assert!(filtered.json() == listing);
    });
}

#[test]
fn what_is_no_package_is_refused() {
    test(|_| {
        let registry = Registry::start();
        let shopper = Shopper::with("--min-age 7d");
        shopper.index("/").is_refused("cannot be tied to a package");
        let url = format!("{INDEX_HOST}/js/fresh");
        shopper
            .curl("-X PUT -d x", &url)
            .is_refused("can only be read");
        shopper
            .curl("-X GET -d x", &url)
            .is_refused("can only be read");
        let overridden = shopper.curl("-H 'X-Original-URL: /other'", &url);
        overridden.is_refused("cannot be tied to a package");
        assert_eq!(registry.requests(), "");
        assert_eq!(Shopper::with("").curl("-X PUT -d x", &url).status, 404);
    });
}

#[test]
fn npms_audit_and_another_managers_registry_still_work() {
    test(|_| {
        let registry = Registry::start();
        let audit = "/js/-/npm/v1/security/advisories/bulk";
        registry.put(audit, "{}");
        registry.put("/go/example.com/tool/@v/v1.0.0.zip", "module");
        let policy = format!("{HOSTS}{INDEXES}other = ['{INDEX_HOST}/go']");
        let shopper = Shopper::under(&policy, "--min-age 7d");
        shopper
            .curl("-d {}", &format!("{INDEX_HOST}{audit}"))
            .passes();
        shopper.index("/go/example.com/tool/@v/v1.0.0.zip").passes();
    });
}
