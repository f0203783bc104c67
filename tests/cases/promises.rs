//! The table of promises in the docs names tests that exist.

use std::process::Command;

use crate::lab::Ran;

/// It is compiled in, so that this program still works when it is copied away from the source.
const SECURITY_PAGE: &str = include_str!("../../docs/security.md");

#[test]
fn every_promise_names_tests_that_exist() {
    let mut this_program = Command::new(std::env::current_exe().unwrap());
    let listing = Ran::of(this_program.arg("--list")).ok().out;

    let rows = rows_of_the_table();
    assert!(!rows.is_empty(), "the table of promises is missing");
    for row in rows {
        let names = names_in_last_cell(row);
        assert!(!names.is_empty(), "this promise names no test: {row}");
        for name in names {
            assert!(is_listed(name, &listing), "`{name}` is no test or module");
        }
    }
}

fn rows_of_the_table() -> Vec<&'static str> {
    const HEADER_ROWS: usize = 2;
    let (_, section) = SECURITY_PAGE.split_once("\n## Promises\n").unwrap();
    section
        .lines()
        .take_while(|line| !line.starts_with("## "))
        .filter(|line| line.starts_with('|'))
        .skip(HEADER_ROWS)
        .collect()
}

fn names_in_last_cell(row: &str) -> Vec<&str> {
    let cell = row.trim_end_matches('|').rsplit('|').next().unwrap();
    // Every second piece lies between two backticks.
    cell.split('`').skip(1).step_by(2).collect()
}

/// `name` is either `module` or `module::test`.
fn is_listed(name: &str, listing: &str) -> bool {
    let as_test = format!("cases::{name}: test");
    let as_module = format!("cases::{name}::");
    listing
        .lines()
        .any(|line| line == as_test || line.starts_with(&as_module))
}
