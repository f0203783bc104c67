//! Lists what the JSON Schema says about each place in a policy.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::place::{Place, Step};
use crate::config::SCHEMA;

pub(super) static ROOT: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(SCHEMA).unwrap());

pub(super) struct Entry {
    pub(super) place: Place,
    pub(super) schema: &'static Value,
}

/// Every place in a policy. A table or a list comes before what it holds.
pub(super) fn entries() -> Vec<Entry> {
    let mut entries = Vec::new();
    add_inner_entries(&Place::default(), &ROOT, &mut entries);
    entries
}

fn add_inner_entries(place: &Place, schema: &'static Value, entries: &mut Vec<Entry>) {
    for form in forms(schema) {
        for (step, schema) in steps_into(form) {
            let place = place.then(step);
            entries.push(Entry {
                place: place.clone(),
                schema,
            });
            add_inner_entries(&place, schema, entries);
        }
    }
}

fn steps_into(form: &'static Value) -> Vec<(Step, &'static Value)> {
    let mut steps = Vec::new();
    for (key, schema) in form["properties"].as_object().into_iter().flatten() {
        let step = Step::Key {
            key: key.clone(),
            table: good_value(form),
        };
        steps.push((step, schema));
    }
    if form["additionalProperties"].is_object() {
        steps.push((Step::Name, &form["additionalProperties"]));
    }
    if let Some(schema) = form.get("items") {
        steps.push((Step::Item, schema));
    }
    steps
}

/// The alternatives that `schema` offers. Each has one type.
fn forms(schema: &'static Value) -> Vec<&'static Value> {
    if let Some(reference) = schema.get("$ref") {
        return forms(follow(reference));
    }
    match schema["anyOf"].as_array() {
        Some(alternatives) => alternatives.iter().flat_map(forms).collect(),
        None => vec![schema],
    }
}

pub(super) fn follow(reference: &Value) -> &'static Value {
    let pointer = reference.as_str().unwrap().strip_prefix('#').unwrap();
    ROOT.pointer(pointer).unwrap()
}

fn good_value(form: &'static Value) -> Value {
    if let Some(value) = form["examples"].get(0).or(form["enum"].get(0)) {
        return value.clone();
    }
    match form["type"].as_str() {
        Some("boolean") => json!(true),
        Some("object") => json!({}),
        Some("array") => json!([good_value(forms(&form["items"])[0])]),
        _ => panic!("this part of the schema needs `examples`: {form}"),
    }
}

impl Entry {
    /// One value of each form that may stand here.
    pub(super) fn good_values(&self) -> Vec<Value> {
        forms(self.schema).into_iter().map(good_value).collect()
    }

    /// The fixed words that may stand here.
    pub(super) fn words(&self) -> BTreeSet<String> {
        let mut words = BTreeSet::new();
        for form in forms(self.schema) {
            for word in form["enum"].as_array().into_iter().flatten() {
                words.insert(word.as_str().unwrap().to_owned());
            }
        }
        words
    }
}
