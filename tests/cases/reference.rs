//! The commands agree with the reference and the JSON Schema. Unit tests compare those with the parser.

use crate::lab::*;

/// These are compiled in, so that this program still works when it is copied away from the source.
const REFERENCE: &str = include_str!("../../docs/reference.md");
const SCHEMA: &str = include_str!("../../outgate.schema.json");

#[test]
fn the_schema_command_prints_the_file_in_the_repository() {
    assert_eq!(Ran::of(&mut outgate("schema")).ok().out, SCHEMA);
}

#[test]
fn the_reference_names_every_flag_of_run() {
    let help = Ran::of(&mut outgate("run --help")).ok().out;
    let flags = flags_in(&help);
    assert!(flags.contains(&"--allow"), "{help}");
    for flag in flags {
        if flag != "--help" {
            assert_contains(REFERENCE, &format!("`{flag}`"));
        }
    }
}

#[test]
fn every_flag_that_the_reference_names_exists() {
    let helps = ["run --help", "serve --help"].map(|words| Ran::of(&mut outgate(words)).ok().out);
    let known: Vec<_> = helps.iter().flat_map(|help| flags_in(help)).collect();
    for flag in flags_in(REFERENCE) {
        assert!(known.contains(&flag), "{flag} does not exist");
    }
}

#[test]
fn limits_in_a_users_policy_are_sent_to_the_managed_one() {
    test(|_| {
        write("policy.toml", "[limits]\nonly_managed_allows = true\n");
        let message = "policy.toml:1: [limits] belongs in the managed policy";
        sh("outgate policy --config policy.toml").says(2, &[message]);
    });
}

fn flags_in(text: &str) -> Vec<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
    words
        .filter(|word| word.starts_with("--") && !word.ends_with('-'))
        .collect()
}
