//! What `run` says at the end about the connections that it blocked.

use crate::lab::*;

const THREE_BLOCKED: &str = "
    curl -s https://stats.example.org
    curl -s https://stats.example.org
    curl -s https://private.example.com
    exit 3";

#[test]
fn the_summary_names_the_host_and_the_flag() {
    test(|_| {
        let summary = [
            "outgate: blocked 3 connections",
            "2x  not in the allowlist          --allow stats.example.org:443",
            "1x  resolves to a private address --allow-private private.example.com:443",
        ];
        run("--allow *.example.com", THREE_BLOCKED).says(3, &summary);
    });
}

#[test]
fn quiet_leaves_the_summary_out() {
    test(|_| {
        assert_eq!(run("--quiet", THREE_BLOCKED).err, "");
    });
}

#[test]
fn there_is_no_summary_when_nothing_was_blocked() {
    test(|_| {
        assert_eq!(run("", "true").err, "");
    });
}
