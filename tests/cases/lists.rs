//! Deny lists and allow lists. The matcher's own tests cover each form of line.

use super::check::{check, verdicts};
use crate::lab::*;

const DENYING: &str = "--allow *.example.com --config policy";
const ALLOWING: &str = "--config policy";

fn write_list(key: &str, content: impl AsRef<[u8]>) {
    write("list", content);
    write("policy", format!("[network]\n{key} = ['list']\n"));
}

#[test]
fn a_list_is_read_whatever_its_encoding() {
    let text = "\u{feff}# café\r\n||ads.example.com^\r\n";
    let encodings: [Vec<u8>; 3] = [
        b"# caf\xe9\n||ads.example.com^\n".to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    test(|_| {
        for bytes in encodings {
            write_list("deny_lists", bytes);
            let targets = "a.ads.example.com www.example.com";
            assert_eq!(verdicts(DENYING, targets), "deny allow");
            check(&format!("{DENYING} a")).never_says("warning");
        }
    });
}

#[test]
fn lines_that_cannot_be_used_get_one_warning() {
    test(|_| {
        write_list(
            "deny_lists",
            "ads.example.com\nwww.example.com##.ad\n/ads/\n",
        );
        let ran = check(&format!("{DENYING} www.example.com"));
        ran.says(0, &["list: 2 lines cannot be used", "(line 2)", "(line 3)"]);
    });
}

#[test]
fn an_empty_list_gets_a_warning() {
    test(|_| {
        for key in ["deny_lists", "allow_lists"] {
            write_list(key, "# nothing yet\n");
            check("--config policy a").says(1, &["list: the list is empty"]);
        }
    });
}

#[test]
fn an_error_page_in_place_of_a_list_stops_the_start() {
    test(|_| {
        write_list("deny_lists", "<!DOCTYPE html>\n<title>Not found</title>\n");
        check("--config policy a").says(2, &["list:1: this is HTML"]);
    });
}

#[test]
fn check_names_the_line_of_an_allow_list() {
    test(|_| {
        write_list("allow_lists", "# ours\n.example.com\n");
        check("--config policy a.example.com").says(0, &["[**.example.com at ", "list:2]"]);
    });
}

#[test]
fn a_command_can_look_up_and_reach_only_the_public_hosts_of_an_allow_list() {
    test(|_| {
        write_list("allow_lists", ".example.com\n");
        let fetch = |host| run(ALLOWING, &format!("curl -s --noproxy '*' {host}"));
        fetch("www.example.com").says(0, &["reached"]);
        fetch("private.example.com").never_says("reached");
        fetch("www.example.org").never_says("reached");
    });
}

#[test]
fn a_command_cannot_change_an_allow_list() {
    test(|_| {
        write_list("allow_lists", "example.com\n");
        let script = "echo example.org >>list";
        run(ALLOWING, script).says(2, &["Read-only"]);
        run("", script).ok();
    });
}

#[test]
fn a_local_port_on_an_allow_list_says_that_it_is_not_used() {
    test(|_| {
        write_list("allow_lists", "example.com\nlocalhost:5432\n");
        run(ALLOWING, "true").says(0, &["only a rule can allow"]);
    });
}

#[test]
fn the_printed_policy_keeps_its_allow_lists() {
    test(|_| {
        write_list("allow_lists", "example.com\n");
        sh("outgate policy --config policy >/srv/printed").ok();
        assert_eq!(verdicts("--config /srv/printed", "example.com"), "allow");
    });
}

#[test]
fn a_top_level_domain_gets_a_warning_only_on_an_allow_list() {
    test(|_| {
        let list = "example.org\n.com\n";
        write_list("allow_lists", list);
        check("--config policy a.example.com").says(0, &["top-level domain", "(line 2)"]);
        write_list("deny_lists", list);
        check("--config policy a.example.com").never_says("warning");
    });
}

#[test]
fn a_linked_policys_lists_start_beside_the_link() {
    test(|_| {
        write("/srv/dotfiles/policy", "[network]\ndeny_lists = ['list']\n");
        write("/srv/dotfiles/list", "a.example.com\n");
        sh("ln -s /srv/dotfiles/policy").ok();
        check(&format!("{DENYING} a.example.com")).says(2, &["/srv/project/list"]);
        write("list", "b.example.com\n");
        let targets = "a.example.com b.example.com";
        assert_eq!(verdicts(DENYING, targets), "allow deny");
    });
}
