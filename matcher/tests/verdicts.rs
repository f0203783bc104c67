//! The policy's verdicts, through its public interface.
#![allow(clippy::unwrap_used)]

mod twin;

use std::sync::Arc;

use outgate_matcher::*;

/// Words are allow rules; `!` marks a deny rule and `+` a private one.
fn policy(rules: &str, change: impl FnOnce(&mut Options)) -> Policy {
    let mut options = Options::default();
    change(&mut options);
    let rules = rules.split_whitespace().map(|rule| match rule.split_at(1) {
        ("!", rest) => Rule::deny(rest).unwrap(),
        ("+", rest) => Rule::allow(rest).unwrap().private(),
        _ => Rule::allow(rule).unwrap(),
    });
    Policy::new(rules, options).unwrap()
}

fn with_permit<T>(
    policy: &Policy,
    target: &str,
    then: impl FnOnce(Permit<'_>) -> T,
) -> Result<T, Reason> {
    match policy.judge(&Target::parse(target, Some(443)).unwrap()) {
        Verdict::Allow(permit) => Ok(then(permit)),
        Verdict::Ask(question) => Ok(then(question.approve())),
        Verdict::Deny(denial) => Err(denial.reason),
    }
}

fn screen(policy: &Policy, address: &str, own: bool) -> Option<Reason> {
    with_permit(policy, "a.example", |permit| {
        permit
            .screen(address.parse().unwrap(), own)
            .err()
            .map(|d| d.reason)
    })
    .unwrap()
}

#[test]
fn the_matcher_agrees_with_its_slow_twin() {
    let allowed: usize = (0..3000)
        .map(|seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            twin::compare(&mut |below| rng.usize(..below))
        })
        .sum();
    assert!(
        (2000..40_000).contains(&allowed),
        "the cases must have both outcomes: {allowed}"
    );
}

#[test]
fn a_lookup_allocates_nothing() {
    let list = Arc::new(DenyList::parse("list", "bad.example").unwrap());
    let policy = policy(
        "**.example.com api-*.example.net 10.0.0.0/8 !ads.example.com",
        |o| o.deny_lists.push(list),
    );
    let targets = [
        "a.example.com:1",
        "api-1.example.net:1",
        "10.0.0.1:1",
        "ads.example.com:1",
        "bad.example:1",
        "x:1",
    ];
    let targets = targets.map(|target| target.parse::<Target>().unwrap());
    let judge_all = || targets.iter().for_each(|target| drop(policy.judge(target)));
    judge_all(); // Glob matching keeps a scratch buffer per thread.
    assert_eq!(allocation_counter::measure(judge_all).count_total, 0);
}

#[test]
fn literals_and_localhost_are_screened_without_a_lookup() {
    for (rules, target, reason) in [
        ("*", "192.175.48.10", None),
        ("*", "app.localhost", Some(Reason::Internal)),
        ("*", "[64:ff9b::a00:1]", Some(Reason::Internal)),
        (
            "* !192.175.48.0/24",
            "[2002:c0af:300a::1]",
            Some(Reason::Denied),
        ),
        (
            "192.175.48.10",
            "[2002:c0af:300a::1]",
            Some(Reason::Unlisted),
        ),
        ("localhost:5432", "localhost:5432", None),
        ("* localhost:5432", "localhost:22", Some(Reason::Internal)),
        ("* localhost:5432", "127.0.0.1:5432", Some(Reason::Internal)),
        ("::/0", "[fd00::1]", Some(Reason::Internal)),
        ("fd00::/8", "[fd00:ec2::254]", Some(Reason::Restricted)),
        ("", "example.com", Some(Reason::Unlisted)),
    ] {
        assert_eq!(
            with_permit(&policy(rules, |_| ()), target, |_| ()).err(),
            reason,
            "{rules}: {target}"
        );
    }
}

#[test]
fn resolved_addresses_are_screened() {
    for (rules, address, own, reason) in [
        ("a.example", "192.175.48.10", false, None),
        ("a.example", "192.175.48.10", true, Some(Reason::Internal)),
        (
            "a.example 192.175.48.0/24",
            "192.175.48.10",
            true,
            Some(Reason::Internal),
        ),
        ("a.example 192.175.48.10", "192.175.48.10", true, None),
        (
            "a.example !192.175.48.0/24",
            "::ffff:192.175.48.10",
            false,
            Some(Reason::Denied),
        ),
        ("a.example", "10.0.0.1", false, Some(Reason::Internal)),
        ("*.example +a.example", "10.0.0.1", false, None),
        (
            "a.example +b.example",
            "10.0.0.1",
            false,
            Some(Reason::Internal),
        ),
        (
            "a.example +a.example:80",
            "10.0.0.1",
            false,
            Some(Reason::Internal),
        ),
        ("a.example 10.0.0.0/8", "10.0.0.1", false, None),
        (
            "a.example 10.0.0.0/8:80",
            "10.0.0.1",
            false,
            Some(Reason::Internal),
        ),
        (
            "a.example localhost",
            "127.0.0.1",
            false,
            Some(Reason::Internal),
        ),
        ("a.example", "198.18.0.9", false, Some(Reason::VpnRange)),
        ("+a.example", "169.254.7.7", false, Some(Reason::Restricted)),
        ("a.example 169.254.7.7", "169.254.7.7", false, None),
        ("+a.example 0.0.0.0", "0.0.0.0", false, Some(Reason::Never)),
    ] {
        assert_eq!(
            screen(&policy(rules, |_| ()), address, own),
            reason,
            "{rules}: {address}"
        );
    }
}

#[test]
fn a_vpn_range_opens_names_but_not_literals() {
    let policy = policy("*", |options| {
        options.vpn_ranges.push("198.18.0.0/15".parse().unwrap())
    });
    assert_eq!(screen(&policy, "198.18.0.9", false), None);
    assert_eq!(screen(&policy, "10.0.0.1", false), Some(Reason::Internal));
    assert_eq!(
        with_permit(&policy, "198.18.0.9", |_| ()),
        Err(Reason::Internal)
    );
}

#[test]
fn unlisted_modes_override_neither_denies_nor_the_guard() {
    for unlisted in [Unlisted::Report, Unlisted::Ask] {
        let policy = policy("!b.example", |options| {
            (options.unlisted, options.allow_local_binding) = (unlisted, true)
        });
        assert_eq!(screen(&policy, "192.175.48.10", false), None);
        assert_eq!(screen(&policy, "10.0.0.1", false), Some(Reason::Internal));
        assert_eq!(
            with_permit(&policy, "b.example", |_| ()),
            Err(Reason::Denied)
        );
    }
    assert_eq!(
        screen(
            &policy("a.example", |options| options.allow_local_binding = true),
            "10.0.0.1",
            false
        ),
        None
    );
}

fn limited(pattern: &str, method: &str, path: &str) -> Rule {
    let mut rule = Rule::allow(pattern).unwrap();
    rule.requests = Requests::Limited {
        methods: Some([method.into()].into()),
        paths: Some([path.parse().unwrap()].into()),
    };
    rule
}

#[test]
fn the_closest_limits_decide_and_a_plain_allow_lifts_none() {
    let policy = Policy::from_rules([
        limited("*.example", "GET", "/**"),
        Rule::allow("plain.example").unwrap(),
        limited("api.example", "POST", "/in"),
        limited("api.example:443", "GET", "/out"),
    ])
    .unwrap();
    let admits = |host, method, path| {
        with_permit(&policy, host, |p| {
            p.admit(&Request::new(method, path)).is_ok()
        })
        .unwrap()
    };
    assert!(admits("plain.example", "GET", "/a") && !admits("plain.example", "POST", "/a"));
    assert!(admits("api.example", "POST", "/in") && admits("api.example", "GET", "/out"));
    assert!(!admits("api.example", "GET", "/in") && !admits("api.example", "GET", "/a"));
}

#[test]
fn download_only_admits_reads_alone() {
    let policy = policy("a.example", |options| options.download_only = true);
    let admits = |method, path, change: fn(&mut Request<'_>)| {
        let mut request = Request::new(method, path);
        change(&mut request);
        with_permit(&policy, "a.example", |permit| {
            permit.admit(&request).is_ok()
        })
        .unwrap()
    };
    let as_git: fn(&mut Request<'_>) =
        |request| request.content_type = Some(b"application/x-git-upload-pack-request");
    assert!(admits("GET", "/a/../b", |_| ()) && admits("POST", "/a.git/git-upload-pack", as_git));
    assert!(!admits("PUT", "/", |_| ()) && !admits("get", "/", |_| ()));
    assert!(!admits("GET", "/", |request| request.has_body = true));
    assert!(!admits("GET", "/", |request| request.upgrade = true));
    assert!(!admits("GET", "/", |request| request.overridden = true));
    assert!(!admits("GET", "/a.git/info/refs", |request| request
        .query =
        Some("service=git-receive-pack")));
    assert!(!admits("POST", "/a.git/git-upload-pack", |_| ()));
    assert!(!admits("POST", "/upload;/git-upload-pack", as_git));
}

#[test]
fn address_rules_open_nothing_for_unlisted_names_or_past_their_limits() {
    let unlisted = policy("10.0.0.0/8 169.254.7.7", |options| {
        options.unlisted = Unlisted::Report
    });
    assert_eq!(screen(&unlisted, "10.0.0.1", false), Some(Reason::Internal));
    assert_eq!(
        screen(&unlisted, "169.254.7.7", false),
        Some(Reason::Restricted)
    );
    assert_eq!(with_permit(&unlisted, "10.0.0.1", |_| ()), Ok(()));

    let plain = ["*", "10.0.0.0/8"].map(|rule| Rule::allow(rule).unwrap());
    let policy =
        Policy::from_rules(plain.into_iter().chain([limited("10.0.0.1", "GET", "/**")])).unwrap();
    assert_eq!(
        ["10.0.0.1", "10.0.0.2"].map(|address| screen(&policy, address, false)),
        [Some(Reason::Internal), None]
    );
    assert_eq!(
        with_permit(&policy, "10.0.0.1", |permit| permit.limits_requests()),
        Ok(true)
    );
    assert_eq!(
        with_permit(&policy, "[64:ff9b::a00:1]", |_| ()),
        Err(Reason::Internal)
    );
}
