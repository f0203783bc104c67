//! The address guard: which rules and options open which addresses.

use outgate_matcher::Reason::{Denied, Internal, Never, Restricted, VpnRange};
use outgate_matcher::{Options, Policy, Reason, Rule, Unlisted};

use crate::{judge, limited, policy, policy_with, target};

const PUBLIC: &str = "192.175.48.10";
const PRIVATE: &str = "10.0.0.1";
const LINK_LOCAL: &str = "169.254.7.7";

/// Whose address it is.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    ThisMachine,
    Another,
}

/// The verdict on a target, with no lookup.
fn verdict(policy: &Policy, text: &str) -> Result<(), Reason> {
    judge(policy, &target(text))?;
    Ok(())
}

/// The verdict on another machine's `address`, when `a.example` resolves to it.
fn screen(policy: &Policy, address: &str) -> Result<(), Reason> {
    screen_owned_by(Owner::Another, policy, address)
}

fn screen_owned_by(owner: Owner, policy: &Policy, address: &str) -> Result<(), Reason> {
    let target = target("a.example");
    let permit = judge(policy, &target).unwrap();
    match permit.screen(address.parse().unwrap(), owner == Owner::ThisMachine) {
        Ok(_) => Ok(()),
        Err(denial) => Err(denial.reason),
    }
}

#[test]
fn an_empty_policy_denies_everything() {
    assert_eq!(verdict(&policy(""), "example.com"), Err(Reason::Unlisted));
}

#[test]
fn a_wildcard_opens_only_public_literals() {
    assert_eq!(verdict(&policy("*"), PUBLIC), Ok(()));
    assert_eq!(verdict(&policy("*"), "[64:ff9b::a00:1]"), Err(Internal));
    assert_eq!(verdict(&policy("::/0"), "[fd00::1]"), Err(Internal));
}

#[test]
fn localhost_opens_only_by_its_exact_name_and_port() {
    assert_eq!(verdict(&policy("localhost:5432"), "localhost:5432"), Ok(()));
    assert_eq!(verdict(&policy("*"), "app.localhost"), Err(Internal));
    let policy = policy("* localhost:5432");
    assert_eq!(verdict(&policy, "localhost:22"), Err(Internal));
    assert_eq!(verdict(&policy, "127.0.0.1:5432"), Err(Internal));
}

#[test]
fn a_carried_address_can_deny_its_carrier_but_not_allow_it() {
    let carrier = "[2002:c0af:300a::1]";
    assert_eq!(verdict(&policy("* !192.175.48.0/24"), carrier), Err(Denied));
    assert_eq!(verdict(&policy(PUBLIC), carrier), Err(Reason::Unlisted));
}

#[test]
fn a_plain_allow_opens_only_public_addresses() {
    let policy = policy("a.example");
    assert_eq!(screen(&policy, PUBLIC), Ok(()));
    assert_eq!(screen(&policy, PRIVATE), Err(Internal));
    assert_eq!(screen(&policy, "198.18.0.9"), Err(VpnRange));
}

#[test]
fn this_machines_public_address_opens_only_when_it_is_named() {
    for (rules, expected) in [
        ("a.example", Err(Internal)),
        ("a.example 192.175.48.0/24", Err(Internal)),
        ("a.example 192.175.48.10", Ok(())),
    ] {
        let screened = screen_owned_by(Owner::ThisMachine, &policy(rules), PUBLIC);
        assert_eq!(screened, expected, "{rules}");
    }
}

#[test]
fn a_denied_range_holds_for_a_resolved_address_in_its_mapped_form() {
    let policy = policy("a.example !192.175.48.0/24");
    assert_eq!(screen(&policy, "::ffff:192.175.48.10"), Err(Denied));
}

#[test]
fn an_internal_address_opens_only_by_a_rule_for_that_target_or_range() {
    for (rules, expected) in [
        ("*.example +a.example", Ok(())),
        ("a.example +b.example", Err(Internal)),
        ("a.example +a.example:80", Err(Internal)),
        ("a.example 10.0.0.0/8", Ok(())),
        ("a.example 10.0.0.0/8:80", Err(Internal)),
    ] {
        assert_eq!(screen(&policy(rules), PRIVATE), expected, "{rules}");
    }
}

#[test]
fn a_rule_for_localhost_does_not_open_loopback_for_other_names() {
    let policy = policy("a.example localhost");
    assert_eq!(screen(&policy, "127.0.0.1"), Err(Internal));
}

#[test]
fn a_restricted_address_opens_only_by_a_rule_for_that_address() {
    assert_eq!(screen(&policy("a.example 169.254.7.7"), LINK_LOCAL), Ok(()));
    assert_eq!(screen(&policy("+a.example"), LINK_LOCAL), Err(Restricted));
    let range = policy("fd00::/8");
    assert_eq!(verdict(&range, "[fd00:ec2::254]"), Err(Restricted));
}

#[test]
fn nothing_opens_the_unspecified_address() {
    assert_eq!(screen(&policy("+a.example 0.0.0.0"), "0.0.0.0"), Err(Never));
}

#[test]
fn a_vpn_range_opens_names_but_not_literals() {
    let mut options = Options::default();
    options.vpn_ranges.push("198.18.0.0/15".parse().unwrap());
    let policy = policy_with("*", options);
    assert_eq!(screen(&policy, "198.18.0.9"), Ok(()));
    assert_eq!(screen(&policy, PRIVATE), Err(Internal));
    assert_eq!(verdict(&policy, "198.18.0.9"), Err(Internal));
}

#[test]
fn local_binding_opens_internal_addresses_for_allowed_names() {
    let mut options = Options::default();
    options.allow_local_binding = true;
    assert_eq!(screen(&policy_with("a.example", options), PRIVATE), Ok(()));
}

#[test]
fn unlisted_modes_override_neither_denies_nor_the_guard() {
    for unlisted in [Unlisted::Report, Unlisted::Ask] {
        let mut options = Options::default();
        options.unlisted = unlisted;
        options.allow_local_binding = true;
        let policy = policy_with("!b.example", options);
        assert_eq!(screen(&policy, PUBLIC), Ok(()));
        assert_eq!(screen(&policy, PRIVATE), Err(Internal));
        assert_eq!(verdict(&policy, "b.example"), Err(Denied));
    }
}

#[test]
fn address_rules_open_nothing_for_an_unlisted_name() {
    let mut options = Options::default();
    options.unlisted = Unlisted::Report;
    let policy = policy_with("10.0.0.0/8 169.254.7.7", options);
    assert_eq!(screen(&policy, PRIVATE), Err(Internal));
    assert_eq!(screen(&policy, LINK_LOCAL), Err(Restricted));
    assert_eq!(verdict(&policy, PRIVATE), Ok(()));
}

#[test]
fn an_address_with_limits_is_reached_only_as_itself_and_under_those_limits() {
    let rules = [
        Rule::allow("*").unwrap(),
        Rule::allow("10.0.0.0/8").unwrap(),
        limited(PRIVATE, "GET", "/**"),
    ];
    let policy = Policy::from_rules(rules).unwrap();
    assert!(judge(&policy, &target(PRIVATE)).unwrap().limits_requests());
    assert_eq!(screen(&policy, PRIVATE), Err(Internal));
    assert_eq!(verdict(&policy, "[64:ff9b::a00:1]"), Err(Internal));
    assert_eq!(screen(&policy, "10.0.0.2"), Ok(()));
}
