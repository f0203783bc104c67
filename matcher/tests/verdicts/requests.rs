//! Limits on requests, and download-only.

use std::sync::Arc;

use outgate_matcher::{Options, Policy, Request, Rule};

use crate::{judge, limited, policy_with, target};

fn is_admitted(policy: &Policy, host: &str, request: Request<'_>) -> bool {
    let target = target(host);
    let permit = judge(policy, &target).unwrap();
    permit.admit(&request).is_ok()
}

/// Judges a request under limits that overlap.
fn fits_the_limits(host: &str, method: &str, path: &str) -> bool {
    let rules = [
        limited("*.example", "GET", "/**"),
        Rule::allow("plain.example").unwrap(),
        limited("api.example", "POST", "/in"),
        limited("api.example:443", "GET", "/out"),
    ];
    let policy = Policy::from_rules(rules).unwrap();
    is_admitted(&policy, host, Request::new(method, path))
}

fn is_download(request: Request<'_>) -> bool {
    let mut options = Options::default();
    options.download_only = true;
    is_admitted(&policy_with("a.example", options), "a.example", request)
}

fn git_fetch(path: &str) -> Request<'_> {
    let mut request = Request::new("POST", path);
    request.content_type = Some(b"application/x-git-upload-pack-request");
    request
}

#[test]
fn a_plain_allow_lifts_no_limit() {
    assert!(fits_the_limits("plain.example", "GET", "/a"));
    assert!(!fits_the_limits("plain.example", "POST", "/a"));
}

#[test]
fn a_more_specific_limit_replaces_a_wider_one() {
    assert!(!fits_the_limits("api.example", "GET", "/a"));
}

#[test]
fn a_request_must_fit_one_of_the_equally_specific_limits_as_a_whole() {
    assert!(fits_the_limits("api.example", "POST", "/in"));
    assert!(fits_the_limits("api.example", "GET", "/out"));
    assert!(!fits_the_limits("api.example", "GET", "/in"));
}

#[test]
fn a_get_is_a_download_whatever_its_path() {
    assert!(is_download(Request::new("GET", "/a/../b")));
}

#[test]
fn other_methods_and_other_spellings_are_not_downloads() {
    assert!(!is_download(Request::new("PUT", "/")));
    assert!(!is_download(Request::new("get", "/")));
}

#[test]
fn a_get_with_a_body_is_not_a_download() {
    let mut request = Request::new("GET", "/");
    request.has_body = true;
    assert!(!is_download(request));
}

#[test]
fn an_upgrade_is_not_a_download() {
    let mut request = Request::new("GET", "/");
    request.upgrade = true;
    assert!(!is_download(request));
}

#[test]
fn a_get_with_an_override_is_not_a_download() {
    let mut request = Request::new("GET", "/");
    request.overridden = true;
    assert!(!is_download(request));
}

#[test]
fn the_get_that_starts_a_git_push_is_not_a_download() {
    let mut request = Request::new("GET", "/a.git/info/refs");
    request.query = Some("service=git-receive-pack");
    assert!(!is_download(request));
}

#[test]
fn a_git_fetch_is_a_download_only_with_its_content_type_and_a_plain_path() {
    assert!(is_download(git_fetch("/a.git/git-upload-pack")));
    assert!(!is_download(Request::new("POST", "/a.git/git-upload-pack")));
    assert!(!is_download(git_fetch("/upload;/git-upload-pack")));
}

/// A policy of these rules, under a further one that admits only GET below `/v1` on `limited_host`.
fn with_further_limit(rules: &str, limited_host: &str) -> Policy {
    let further = Policy::from_rules([limited(limited_host, "GET", "/v1/**")]).unwrap();
    let mut options = Options::default();
    options.further_limits.push(Arc::new(further));
    policy_with(rules, options)
}

#[test]
fn a_further_limit_applies_to_its_own_hosts_only() {
    let policy = with_further_limit("*.example", "a.example");
    assert!(is_admitted(
        &policy,
        "a.example",
        Request::new("GET", "/v1/a")
    ));
    assert!(!is_admitted(
        &policy,
        "a.example",
        Request::new("PUT", "/v1/a")
    ));
    assert!(is_admitted(
        &policy,
        "b.example",
        Request::new("PUT", "/v1/a")
    ));
}

#[test]
fn a_further_limit_allows_no_host() {
    let policy = with_further_limit("b.example", "a.example");
    assert!(judge(&policy, &target("a.example")).is_err());
}

#[test]
fn another_name_does_not_sidestep_a_further_limit() {
    let policy = with_further_limit("*.example", "a.example");
    let free = target("b.example");
    let permit = judge(&policy, &free).unwrap();
    assert!(permit.sidesteps_limits_of(&target("a.example")));
    assert!(!permit.sidesteps_limits_of(&target("c.example")));
}

#[test]
fn a_name_does_not_reach_an_internal_address_that_has_a_further_limit() {
    let policy = with_further_limit("a.example 10.0.0.0/8", "10.0.0.1");
    let name = target("a.example");
    let permit = judge(&policy, &name).unwrap();
    assert!(permit.screen([10, 0, 0, 2].into(), false).is_ok());
    assert!(permit.screen([10, 0, 0, 1].into(), false).is_err());
}

#[test]
fn a_short_name_does_not_sidestep_the_further_limit_of_an_unlisted_name() {
    let policy = with_further_limit("a", "a.example");
    let short = target("a");
    let permit = judge(&policy, &short).unwrap();
    assert!(permit.sidesteps_limits_of(&target("a.example")));
    assert!(!permit.sidesteps_limits_of(&target("a.other")));
}
