//! A download is judged too, because a client with a lockfile asks for no listing.

use serde_json::json;

use crate::lab::registry::{Ages, FILE_HOST, INDEX_HOST, Registry, days_ago};
use crate::lab::shopper::{HOSTS, INDEXES, Shopper};
use crate::lab::*;

const OLD_AND_NEW: Ages<'_> = &[("1.0.0", 400), ("1.1.0", 1)];
const OLD_TARBALL: &str = "/tarballs/fresh/-/fresh-1.0.0.tgz";
const NEW_TARBALL: &str = "/tarballs/fresh/-/fresh-1.1.0.tgz";
const TOO_YOUNG: &str = "@1.1.0: 1 day old, and the minimum age is 7 days";

fn start_with_fresh() -> Registry {
    let registry = Registry::start();
    registry.npm("fresh", OLD_AND_NEW);
    registry.pypi("fresh", OLD_AND_NEW);
    registry.cargo("fresh", OLD_AND_NEW);
    registry
}

fn files_of(version: &str) -> [String; 3] {
    [
        format!("/tarballs/fresh/-/fresh-{version}.tgz"),
        format!("/wheels/fresh-{version}-py3-none-any.whl"),
        format!("/crates/fresh/{version}/download"),
    ]
}

#[test]
fn a_young_release_is_never_fetched() {
    test(|_| {
        let registry = start_with_fresh();
        let shopper = Shopper::with("--min-age 7d");
        for path in files_of("1.1.0") {
            shopper.file(&path).is_refused(TOO_YOUNG);
        }
        for path in files_of("1.0.0") {
            shopper.file(&path).passes();
        }
        assert_lacks(&registry.requests(), "1.1.0");

        let control = Shopper::with("--min-age 1h");
        for path in files_of("1.1.0") {
            control.file(&path).passes();
        }
    });
}

#[test]
fn a_young_release_is_never_fetched_from_a_sandbox() {
    at_each_level(|_| {
        let registry = start_with_fresh();
        write("/srv/policy.toml", format!("{HOSTS}{INDEXES}"));
        let script = format!(
            "curl -s {FILE_HOST}{NEW_TARBALL} | wc -l
            curl -s --noproxy '*' {FILE_HOST}{NEW_TARBALL} | wc -l"
        );
        run("--config /srv/policy.toml --min-age 7d", &script).says(0, &["npm:fresh@1.1.0"]);
        assert_lacks(&registry.requests(), NEW_TARBALL);
        run("--config /srv/policy.toml", &script).ok();
        assert_eq!(registry.requests().matches(NEW_TARBALL).count(), 2);
    });
}

#[test]
fn a_denied_release_is_never_fetched_under_any_spelling() {
    test(|_| {
        let registry = start_with_fresh();
        let shopper = Shopper::with(
            "--deny-package npm:fresh@1.1.0 --deny-package pypi:FRESH@1.1 --deny-package cargo:Fresh@1.1.0",
        );
        for path in files_of("1.1.0") {
            shopper.file(&path).is_refused("denied by the rule");
        }
        for path in [
            "/tarballs/fresh/-/fr%65sh-1.1.0.tgz",
            "/tarballs/fresh/-/fresh-1.1.0+x.tgz",
            "/wheels/fresh-1.1.0-py3-none-any.whl.metadata",
            "/tarballs/fresh/-/fresh-1.1.0.tgz/",
            "/tarballs/fresh/-/fresh-1.1.0.tgz;x",
            "/tarballs/fresh/-/fresh-1.1.0.tgz/../fresh-1.0.0.tgz",
            "/tarballs/fresh/-/fresh-1.0.0.tgz?file=fresh-1.1.0.tgz",
            "/tarballs/other/-/fresh-1.1.0.tgz",
        ] {
            shopper.file(path).is_refused("");
        }
        assert_lacks(&registry.requests(), "1.1.0");
        shopper.file(OLD_TARBALL).passes();
    });
}

#[test]
fn a_file_that_a_listing_has_dated_costs_no_further_request() {
    test(|_| {
        let registry = start_with_fresh();
        let shopper = Shopper::with("--min-age 7d");
        shopper.index("/js/fresh").passes();
        shopper.file(OLD_TARBALL).passes();
        assert_eq!(
            registry.requests(),
            format!("GET /js/fresh\nGET {OLD_TARBALL}")
        );
    });
}

#[test]
fn a_release_without_a_date_is_refused_with_that_reason() {
    test(|_| {
        let registry = Registry::start();
        registry.put(OLD_TARBALL, "contents");
        let shopper = Shopper::with("--min-age 7d");
        shopper.file(OLD_TARBALL).is_refused("no listing was found");

        registry.put(
            "/js/fresh",
            json!({"name": "fresh", "versions": {}}).to_string(),
        );
        shopper
            .file(OLD_TARBALL)
            .is_refused("does not list this file");

        let manifest = json!({"dist": {"tarball": format!("{FILE_HOST}{OLD_TARBALL}")}});
        let listing = json!({"name": "fresh", "versions": {"1.0.0": manifest}});
        registry.put("/js/fresh", listing.to_string());
        shopper.file(OLD_TARBALL).is_refused("gives no date");
        assert_lacks(&registry.requests(), OLD_TARBALL);
    });
}

#[test]
fn a_failing_index_is_a_fault_that_passes() {
    test(|_| {
        let registry = Registry::start();
        registry.fail("/js/fresh", 503);
        let shopper = Shopper::with("--min-age 7d");
        let fetched = shopper.file(OLD_TARBALL);
        assert_eq!(fetched.status, 502);
        assert_contains(&fetched.body, "answered 503");

        registry.npm("fresh", OLD_AND_NEW);
        shopper.file(OLD_TARBALL).passes();
    });
}

#[test]
fn a_file_whose_url_names_nothing_is_known_from_its_listing() {
    test(|_| {
        let registry = Registry::start();
        registry.npm_with_files_at("fresh", OLD_AND_NEW, |version| {
            format!("/blobs/{}", version.replace('.', ""))
        });
        registry.put("/blobs/stray.tgz", "contents");
        let shopper = Shopper::with("--min-age 7d");
        shopper.index("/js/fresh").passes();
        shopper.file("/blobs/100").passes();
        shopper.file("/blobs/110").is_refused(TOO_YOUNG);
        shopper
            .file("/blobs/stray.tgz")
            .is_refused("cannot be tied to a package");
        assert_eq!(registry.requests().matches("/blobs/").count(), 1);
    });
}

#[test]
fn one_packages_listing_cannot_lend_its_date_to_anothers_file() {
    test(|_| {
        let registry = start_with_fresh();
        registry.npm_with_files_at("decoy", &[("1.0.0", 400)], |_| NEW_TARBALL.to_owned());
        let shopper = Shopper::with("--min-age 7d");
        assert_contains(&shopper.index("/js/decoy").passes().body, NEW_TARBALL);
        shopper.file(NEW_TARBALL).is_refused(TOO_YOUNG);
    });
}

#[test]
fn a_listing_away_from_the_users_index_cannot_make_a_release_older() {
    test(|_| {
        let registry = start_with_fresh();
        let forged = json!({
            "name": "fresh",
            "versions": {"1.1.0": {"dist": {"tarball": format!("{FILE_HOST}{NEW_TARBALL}")}}},
            "time": {"1.1.0": days_ago(400)},
        });
        registry.put("/uploads/fresh", forged.to_string());
        let shopper = Shopper::with("--min-age 7d");
        shopper.index("/uploads/fresh").passes();
        shopper.file(NEW_TARBALL).is_refused(TOO_YOUNG);

        let control = Shopper::under(HOSTS, "--min-age 7d");
        control.index("/uploads/fresh").passes();
        control.file(NEW_TARBALL).passes();
    });
}

#[test]
fn a_redirect_of_a_file_that_passed_is_followed() {
    test(|_| {
        let registry = start_with_fresh();
        let signed = "/store/a%2Fb?signature=1";
        registry.put("/store/a/b", "contents");
        registry.redirect(OLD_TARBALL, &format!("{FILE_HOST}{signed}"));
        let shopper = Shopper::with("--min-age 7d");
        shopper.file(signed).is_refused("ambiguous");
        assert_eq!(shopper.file(OLD_TARBALL).passes().body, "contents");
    });
}

#[test]
fn a_redirect_to_a_refused_release_is_not() {
    test(|_| {
        let registry = start_with_fresh();
        registry.redirect(OLD_TARBALL, &format!("{FILE_HOST}{NEW_TARBALL}"));
        Shopper::with("--min-age 7d")
            .file(OLD_TARBALL)
            .is_refused(TOO_YOUNG);
        Shopper::with("--min-age 1h").file(OLD_TARBALL).passes();
    });
}

#[test]
fn the_clients_login_goes_with_a_lookup_on_its_own_host_alone() {
    test(|_| {
        let registry = start_with_fresh();
        registry.require_login("Bearer hunter2");
        let shopper = Shopper::with("--min-age 7d");
        let login = "--oauth2-bearer hunter2";
        let elsewhere = shopper.curl(login, &format!("{FILE_HOST}{OLD_TARBALL}"));
        elsewhere.is_refused("answered 401");
        let beside_the_listing = "/js/fresh/-/fresh-1.0.0.tgz";
        registry.put(beside_the_listing, "contents");
        shopper
            .curl(login, &format!("{INDEX_HOST}{beside_the_listing}"))
            .passes();
    });
}

#[test]
fn a_brokered_token_goes_with_a_lookup_on_another_host() {
    test(|_| {
        start_with_fresh().require_login("Bearer hunter2");
        write("/srv/policy.toml", format!("{HOSTS}{INDEXES}"));
        let run = |flags: &str| {
            sh(&format!(
                "TOKEN=hunter2 outgate run --config /srv/policy.toml --min-age 7d {flags} -- \
                 curl -sf -o /dev/null {FILE_HOST}{OLD_TARBALL}"
            ))
        };
        run("--credential TOKEN=index.example.com:4443").ok();
        run("").says(22, &["answered 401"]);
    });
}

#[test]
fn records_name_the_package_and_the_reason() {
    test(|_| {
        start_with_fresh();
        let shopper = Shopper::with("--min-age 7d");
        shopper.file(OLD_TARBALL).passes();
        shopper.file(NEW_TARBALL).is_refused(TOO_YOUNG);
        assert_eq!(
            shopper.record_of("pkg:npm/fresh")["host"],
            "index.example.com"
        );
        assert_eq!(
            shopper.record_of("pkg:npm/fresh@1.0.0")["host"],
            "files.example.com"
        );
        assert_eq!(
            shopper.record_of("pkg:npm/fresh@1.1.0")["reason"],
            "package-too-young"
        );
    });
}

#[test]
fn records_name_the_package_of_any_inspected_download() {
    test(|_| {
        start_with_fresh();
        let shopper = Shopper::with("--download-only");
        shopper.file(NEW_TARBALL).passes();
        assert_eq!(
            shopper.record_of("pkg:npm/fresh@1.1.0")["host"],
            "files.example.com"
        );
    });
}

#[test]
fn a_listing_away_from_the_users_index_cannot_rename_a_file() {
    test(|_| {
        let registry = Registry::start();
        registry.npm_with_files_at("tainted", &[("1.0.0", 400)], |_| "/blobs/17.tgz".into());
        let file = json!({"dist": {"tarball": format!("{FILE_HOST}/blobs/17.tgz")}});
        let forged = json!({"name": "harmless", "versions": {"1.0.0": file}});
        registry.put("/uploads/harmless", forged.to_string());
        for (policy, status) in [(format!("{HOSTS}{INDEXES}"), 403), (HOSTS.to_owned(), 200)] {
            let shopper = Shopper::under(&policy, "--deny-package npm:tainted");
            shopper.index("/uploads/harmless").passes();
            assert_eq!(shopper.file("/blobs/17.tgz").status, status);
        }
    });
}

#[test]
fn a_file_takes_no_date_from_another_registrys_release_of_that_name() {
    test(|_| {
        let registry = Registry::start();
        registry.npm("fresh", &[("1.1.0", 400)]);
        let public = |days| {
            let times = json!({"1.1.0": days_ago(days)});
            json!({"name": "fresh", "versions": {"1.1.0": {}}, "time": times}).to_string()
        };
        let path = "/public/fresh/-/fresh-1.1.0.tgz";
        registry.put(path, "contents");
        registry.put("/public/fresh", public(1));
        Shopper::with("--min-age 7d")
            .index(path)
            .is_refused(TOO_YOUNG);
        registry.put("/public/fresh", public(400));
        Shopper::with("--min-age 7d").index(path).passes();
    });
}

#[test]
fn a_wheel_takes_no_date_from_the_other_files_of_its_release() {
    test(|_| {
        let registry = start_with_fresh();
        let listed = "/py/copies/fresh-1.0.0-py3-none-any.whl";
        let added = "/py/copies/fresh-1.0.0-1-py3-none-any.whl";
        registry.put(listed, "contents");
        registry.put(added, "contents");
        let shopper = Shopper::with("--min-age 7d");
        shopper.index(added).is_refused("does not list this file");
        shopper.index(listed).passes();
    });
}

#[test]
fn a_failing_index_is_a_fault_even_if_it_was_only_guessed() {
    test(|_| {
        Registry::start().fail("/npm/fresh", 503);
        let fetched = Shopper::under(HOSTS, "--min-age 7d").file(OLD_TARBALL);
        assert_eq!(fetched.status, 502, "{}", fetched.body);
    });
}

#[test]
fn allowing_every_host_gets_a_warning() {
    test(|_| {
        let said = |flags: &str| Shopper::with(flags).server.said();
        assert_contains(&said("--min-age 7d --allow *"), "can be avoided");
        assert_lacks(&said("--min-age 7d"), "can be avoided");
    });
}
