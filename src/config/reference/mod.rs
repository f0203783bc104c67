//! Tests that the reference, the JSON Schema and the manual's examples agree with the parser.
//!
//! There is no list of keys here. The parser names the keys of a table when it refuses an unknown
//! one, and the schema has an example of each value.

mod manual;
mod parser;
mod place;
mod schema;
mod validator;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::parser::{Kind, Machine};

#[test]
fn the_reference_lists_exactly_the_keys_of_the_parser() {
    let rows = manual::reference_rows();
    assert_are_the_parsers_keys(rows.into_iter().map(|row| row.key).collect());
}

#[test]
fn the_schema_has_exactly_the_keys_of_the_parser() {
    let mut keys = BTreeSet::new();
    for entry in schema::entries() {
        if entry.place.is_a_key() {
            keys.insert(entry.place.name());
        }
    }
    assert_are_the_parsers_keys(keys);
}

#[track_caller]
fn assert_are_the_parsers_keys(listed: BTreeSet<String>) {
    let taken = Machine::new().keys();
    let missing: Vec<_> = taken.difference(&listed).collect();
    assert!(missing.is_empty(), "these are not listed: {missing:?}");
    let extra: Vec<_> = listed.difference(&taken).collect();
    assert!(extra.is_empty(), "the parser does not take: {extra:?}");
}

#[test]
fn the_schema_describes_every_key() {
    for entry in schema::entries() {
        if entry.place.is_a_key() {
            let description = entry.schema["description"].as_str();
            let is_described = description.is_some_and(|text| text.ends_with('.'));
            assert!(is_described, "{} needs a sentence", entry.place.name());
        }
    }
}

#[test]
fn the_schema_and_the_reference_give_the_same_defaults() {
    let entries = schema::entries();
    for row in manual::reference_rows() {
        let entry = entries.iter().find(|entry| entry.place.name() == row.key);
        let default = entry.unwrap().schema.get("default");
        assert_eq!(default, row.default.as_ref(), "{}", row.key);
    }
}

#[test]
fn each_key_loads_in_just_the_kinds_of_file_that_the_reference_says() {
    let machine = Machine::new();
    let rows = manual::reference_rows();
    for entry in schema::entries() {
        let key = entry.place.name();
        for value in entry.good_values() {
            // A table is judged by its keys, and those have entries of their own.
            if value.is_object() {
                continue;
            }
            let policy = entry.place.policy_with(value);
            for kind in Kind::ALL {
                let is_forbidden = rows.iter().any(|row| row.forbids(&key, kind));
                let loaded = machine.load(kind, &policy);
                assert_eq!(
                    loaded.is_err(),
                    is_forbidden,
                    "{kind:?}: {policy}: {loaded:?}"
                );
            }
        }
    }
}

#[test]
fn the_schema_and_the_parser_take_the_same_types() {
    let machine = Machine::new();
    for entry in schema::entries() {
        for value in values_of_every_type(entry.good_values()) {
            let policy = entry.place.policy_with(value);
            let loaded = machine.load(Kind::for_policy(&policy), &policy);
            let is_valid = validator::is_valid(&policy);
            assert_eq!(is_valid, loaded.is_ok(), "{policy}: {loaded:?}");
        }
    }
}

/// The only strings here are `good` ones, because the schema does not judge what a string says.
fn values_of_every_type(good: Vec<Value>) -> Vec<Value> {
    let mut single = vec![json!(true), json!(1.5), json!([]), json!({})];
    single.extend([-1, 0, 7, 70_000].map(Value::from));
    single.push(json!({ parser::UNKNOWN: true }));
    for value in good {
        single.extend(value.get(0).cloned());
        single.push(value);
    }
    let lists: Vec<_> = single.iter().map(|value| json!([value])).collect();
    [single, lists].concat()
}

#[test]
fn the_parser_refuses_a_string_wherever_the_schema_does() {
    let machine = Machine::new();
    for entry in schema::entries() {
        let policy = entry.place.policy_with(json!(parser::UNKNOWN));
        if !validator::is_valid(&policy) {
            let loaded = machine.load(Kind::for_policy(&policy), &policy);
            assert!(loaded.is_err(), "{policy}");
        }
    }
}

#[test]
fn the_schema_offers_the_words_that_the_parser_expects() {
    let machine = Machine::new();
    for entry in schema::entries() {
        let policy = entry.place.policy_with(json!(parser::UNKNOWN));
        let expected = machine.expected_in(&policy);
        assert_eq!(entry.words(), expected, "{}", entry.place.name());
    }
}

#[test]
fn every_example_of_a_policy_loads_and_is_valid() {
    let examples = manual::examples();
    assert!(!examples.is_empty());
    for example in examples {
        let loaded = Machine::new().load_text(example.kind(), &example.text);
        assert!(loaded.is_ok(), "{}: {loaded:?}", example.source);
        let policy = parser::to_json(&example.text);
        assert!(validator::is_valid(&policy), "{}: {policy}", example.source);
    }
}
