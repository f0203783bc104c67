//! Deny lists and allow lists, in the forms in which people keep them.

use std::sync::Arc;

use outgate_matcher::{
    Action, AllowList, DenyList, ListError, MAX_LISTED_NAMES, Options, Policy, Reason, Verdict,
};

use crate::{judge, policy_with, target};

/// Each case says which of these a list covers, by their first letters.
const HOSTS: [&str; 4] = [
    "example.com",
    "ads.example.com",
    "x.ads.example.com",
    "other.org",
];

fn denying(text: &str, rules: &str) -> Policy {
    let mut options = Options::default();
    let list = DenyList::read("list", text).unwrap();
    options.deny_lists.push(Arc::new(list));
    policy_with(rules, options)
}

fn allowing(text: &str, rules: &str) -> Policy {
    with_allow_list(AllowList::read("list", text).unwrap(), rules)
}

fn with_allow_list(list: AllowList, rules: &str) -> Policy {
    let mut options = Options::default();
    options.allow_lists.push(Arc::new(list));
    policy_with(rules, options)
}

fn refusal(policy: &Policy, host: &str) -> Option<Reason> {
    judge(policy, &target(host)).err()
}

fn initials(policy: &Policy, wanted: Option<Reason>) -> String {
    let hosts = HOSTS.iter().filter(|host| refusal(policy, host) == wanted);
    hosts.map(|host| &host[..1]).collect()
}

fn denied(text: &str) -> String {
    initials(&denying(text, "*"), Some(Reason::Denied))
}

fn allowed(text: &str) -> String {
    initials(&allowing(text, ""), None)
}

#[test]
fn both_kinds_of_list_read_each_form() {
    for (text, covered) in [
        ("ads.example.com", "a"),
        (
            "\u{feff} ADS.example.com. \r\n\r\n\u{feff}other.org\r\n",
            "ao",
        ),
        ("ads.example.com#why", "a"),
        ("ads.example.com ; why", "a"),
        ("ads.example.com\u{a0}# caf\u{fffd}", "a"),
        ("*.ads.example.com", "x"),
        ("**.ads.example.com", "ax"),
        ("a?s.example.com", "a"),
        (".ads.example.com", "ax"),
        (".ads.example.com:443", "ax"),
        (".ads.example.com:22", ""),
        ("0.0.0.0\tads.example.com other.org ##why", "ao"),
        ("[Adblock Plus 2.0]\n! Title: x\n||ads.example.com^", "ax"),
        ("||ads.example.com^|", "ax"),
        ("||ads.example.com", "ax"),
        ("||ads.example.com^$important", "ax"),
        ("|ads.example.com^", "a"),
        ("||*.org^", "o"),
        ("||a*s.example.com^", "ax"),
        ("ads.example.com\n.ads.example.com", "ax"),
    ] {
        assert_eq!(denied(text), covered, "{text}");
        assert_eq!(allowed(text), covered, "{text}");
        let list = DenyList::read("list", text).unwrap();
        assert_eq!(list.unused().count(), 0, "{text}");
    }
}

#[test]
fn only_a_deny_list_takes_forms_that_would_widen_an_allow_list() {
    for (line, covered) in [
        ("||ads.example.com^$third-party,popup", "ax"),
        ("||ads.example.com^$all", "ax"),
        ("address=/ads.example.com/other.org/0.0.0.0", "axo"),
        ("address=/.ads.example.com/#", "ax"),
        ("local=/ads.example.com/", "ax"),
        ("server=/ads.example.com/", "ax"),
        ("0.0.0.0 other.org and/or more", "o"),
        ("*", "eaxo"),
        ("*.*", "eaxo"),
        ("[Adblock Plus]\n.org", "o"),
    ] {
        let text = format!("valid.example\n{line}");
        assert_eq!(denied(&text), covered, "{line}");
        assert_eq!(allowed(&text), "", "{line}");
        let list = AllowList::read("list", &text).unwrap();
        assert_eq!(list.hosts().unused().count(), 1, "{line}");
    }
}

#[test]
fn a_line_that_is_not_about_a_whole_host_is_counted_and_covers_nothing() {
    for line in [
        "example.com##.ad",
        "example.com,other.org##div > .ad",
        "example.com#@#.ad",
        "example.com#?#div:has(.ad)",
        "example.com#%#//scriptlet('x')",
        "example.com$$script[data-ad]",
        "##.ad",
        "||example.com/ads/*",
        "||example.com^*/ads",
        "||example.com/^$all",
        "||example.com#ads",
        "||example.com^$script",
        "||example.com^$domain=other.org",
        "||example.com^$badfilter",
        "||*.com^$denyallow=example.com",
        "||example.",
        "||*^",
        "@@||example.com^$elemhide",
        "|https://example.com/",
        "https://example.com/payload.exe",
        r"/^ads\.example\.com$/",
        ".*.example.com",
        "[Adblock Plus]\n.com.",
        "server=/example.com/192.0.2.1",
        "10.0.0.0 255.0.0.0",
        "example.com other.org",
        "caf\u{fffd}.example.com",
        ".",
    ] {
        let text = format!("valid.example\n{line}");
        assert_eq!(denied(&text), "", "{line}");
        assert_eq!(allowed(&text), "", "{line}");
        let list = DenyList::read("list", &text).unwrap();
        assert_eq!(list.entries(), 1, "{line}");
        assert_eq!(list.unused().count(), 1, "{line}");
    }
}

#[test]
fn unused_lines_are_reported_by_cause_with_their_first_numbers() {
    let text = format!("a.example\nnot a name\n{}", "a.example##.ad\n".repeat(5));
    assert_eq!(
        DenyList::read("list", &text).unwrap().unused().to_string(),
        "6 lines cannot be used: not a name, an address or a rule (line 2); \
         a rule about how a page looks (lines 3, 4, 5 and 2 more)"
    );
}

#[test]
fn an_exception_takes_hosts_off_its_list_unless_their_entry_is_important() {
    for (text, covered) in [
        ("||example.com^\n@@||ads.example.com^", "e"),
        ("@@|ads.example.com^|\n||example.com^", "ex"),
        ("||example.com^$important\n@@||ads.example.com^", "eax"),
        (
            "||example.com^$important\n@@||ads.example.com^$important",
            "e",
        ),
        ("||example.com^\n@@||ads.example.com^$third-party", "eax"),
        ("||example.com^\n@@||a*.example.com^", "eax"),
    ] {
        assert_eq!(denied(text), covered, "{text}");
    }
}

#[test]
fn an_exception_allows_nothing_and_lifts_no_other_denial() {
    let policy = denying("@@||example.com^", "!ads.example.com");
    assert_eq!(refusal(&policy, "example.com"), Some(Reason::Unlisted));
    assert_eq!(refusal(&policy, "ads.example.com"), Some(Reason::Denied));
}

#[test]
fn an_allow_list_may_be_made_of_exceptions_but_may_not_mix_them_with_filters() {
    assert_eq!(allowed("@@||ads.example.com^"), "ax");
    let mixed = AllowList::read("list", "||example.com^\n@@||ads.example.com^");
    assert!(matches!(mixed, Err(ListError::Ambiguous(_))));
}

#[test]
fn a_heading_in_an_allow_list_is_no_host() {
    let policy = allowing("Domains\ndb:443", "");
    assert_eq!(refusal(&policy, "domains"), Some(Reason::Unlisted));
    assert_eq!(refusal(&policy, "db"), None);
}

#[test]
fn only_the_machines_own_names_are_skipped_in_a_hosts_file() {
    let text = "127.0.0.1 localhost\nfe80::1%lo0 localhost\nff02::1 ip6-allnodes\n\
                0.0.0.0 0.0.0.0\n0.0.0.0 ip6-ads.example.com\n0.0.0.0 192.175.48.1";
    let policy = denying(text, "* localhost");
    assert_eq!(refusal(&policy, "localhost"), None);
    for host in ["ip6-ads.example.com", "192.175.48.1"] {
        assert_eq!(refusal(&policy, host), Some(Reason::Denied), "{host}");
    }
}

#[test]
fn a_file_that_is_no_list_is_refused_with_the_cause() {
    for (text, cause) in [
        (
            "\n<!DOCTYPE html>\nexample.com\n</html>",
            "list:2: this is HTML",
        ),
        ("404: Not Found", "list:1: bad entry"),
        ("{\"error\": \"denied\"}", "list:1: bad entry"),
        ("a\0.\0c\0o\0m\0", "NUL bytes"),
    ] {
        let message = DenyList::read("list", text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_list_past_the_limit_is_refused() {
    let text = format!("0.0.0.0{}", " a".repeat(MAX_LISTED_NAMES + 1));
    let read = DenyList::read("list", &text);
    assert!(matches!(read, Err(ListError::TooLong(_))));
}

#[test]
fn entries_for_subdomains_need_no_rule_each() {
    let list = DenyList::read("list", "||a.example^\n.b.example\n*.c.example").unwrap();
    assert_eq!(list.entries(), 3);
    assert!(list.rules().is_empty());
}

#[test]
fn a_verdict_names_the_entry_and_its_line() {
    let policy = allowing("# ours\n.example.com", "");
    let target = target("a.b.example.com");
    let Verdict::Allow(permit) = policy.judge(&target) else {
        panic!("the list allows the target");
    };
    let rule = permit.by().rule().unwrap();
    assert_eq!(rule.action, Action::Allow);
    assert_eq!(rule.pattern.to_string(), "**.example.com");
    assert_eq!(rule.origin.to_string(), "list:2");
}

#[test]
fn of_several_entries_on_a_line_a_verdict_names_the_one_that_matches() {
    for (names, host, expected) in [
        (
            "example.com *.example.com",
            "a.example.com",
            "*.example.com",
        ),
        ("*.example.com example.com", "example.com", "example.com"),
        (
            "b.example.com .example.com",
            "a.b.example.com",
            "**.example.com",
        ),
    ] {
        let policy = denying(&format!("0.0.0.0 {names}"), "");
        let target = target(host);
        let denial = policy.check_denied(&target).unwrap_err();
        assert_eq!(denial.by.rule().unwrap().pattern.to_string(), expected);
    }
}

#[test]
fn a_deny_rule_beats_an_allow_list() {
    assert_eq!(
        initials(&allowing(".example.com", "!ads.example.com"), None),
        "ex"
    );
}

#[test]
fn the_guard_applies_to_an_allow_list_as_it_does_to_rules() {
    let policy = allowing(".example.com\nlocalhost\n.dev.localhost", "");
    let name = target("example.com");
    let permit = judge(&policy, &name).unwrap();
    assert!(permit.screen([192, 175, 48, 1].into(), false).is_ok());
    assert!(permit.screen([10, 0, 0, 1].into(), false).is_err());
    assert_eq!(refusal(&policy, "a.dev.localhost"), Some(Reason::Internal));
}

#[test]
fn an_allow_list_opens_nothing_internal_and_no_range_of_most_addresses() {
    for (entry, host) in [
        ("localhost", "localhost"),
        ("127.0.0.1", "127.0.0.1"),
        ("10.0.0.0/8", "10.0.0.1"),
        ("0.0.0.0/0", "192.175.48.1"),
    ] {
        let list = format!("example.com\n{entry}");
        assert_eq!(refusal(&allowing(&list, ""), host), Some(Reason::Unlisted));
        assert_eq!(refusal(&allowing(&list, entry), host), None);
    }
}

#[test]
fn a_name_on_an_allow_list_may_be_looked_up() {
    let policy = allowing(".example.com", "");
    assert!(policy.check_host(&target("a.example.com").host).is_ok());
    assert!(policy.check_host(&target("other.org").host).is_err());
}

#[test]
fn a_narrowed_allow_list_has_only_what_both_versions_have() {
    let older = AllowList::read("list", ".ads.example.com\nexample.com:443").unwrap();
    let newer = AllowList::read("list", "ads.example.com\nother.org\n*.org:443").unwrap();
    let policy = with_allow_list(older.narrowed_by(&newer), "");
    assert_eq!(initials(&policy, None), "a");
}

#[test]
fn a_rule_that_a_deny_list_covers_gets_a_warning() {
    let rules = "*.ads.example.com **.example.com";
    assert_eq!(denying("||ads.example.com^", rules).warnings().count(), 1);
}

#[test]
fn an_allow_list_notes_its_wildcards_under_a_top_level_domain() {
    for (line, count) in [
        (".com", 1),
        ("||org^", 1),
        ("*.net", 1),
        ("**.net:443", 1),
        ("*example.com", 1),
        ("0.0.0.0 *.com *.org", 1),
        (".example.com", 0),
        ("api-*.example.com", 0),
        ("example.com", 0),
    ] {
        let list = AllowList::read("list", line).unwrap();
        assert_eq!(list.top_level_wildcards().count(), count, "{line}");
    }
}
