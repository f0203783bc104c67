//! Validates a policy against the JSON Schema. It knows only the keywords that the schema uses.
//!
//! The crates for this turn on Unicode in `regex-automata`, which `globset` shares, so the binary
//! under test would differ from the one that is shipped. `.ci/packaging` runs a complete validator.

use serde_json::Value;

use super::schema::{ROOT, follow};

pub(super) fn is_valid(policy: &Value) -> bool {
    fits(policy, &ROOT)
}

fn fits(value: &Value, schema: &Value) -> bool {
    if let Some(verdict) = schema.as_bool() {
        return verdict;
    }
    let mut keywords = schema.as_object().unwrap().keys();
    keywords.all(|keyword| meets(value, schema, keyword))
}

/// A keyword that is about one type of value says nothing of the other types.
fn meets(value: &Value, schema: &Value, keyword: &str) -> bool {
    let argument = &schema[keyword];
    let listed = || argument.as_array().unwrap().iter();
    let bound = || argument.as_i64().unwrap();
    let number = value.as_i64();
    let list = value.as_array();
    let table = value.as_object();
    let mut entries = table.into_iter().flatten();
    match keyword {
        "$ref" => fits(value, follow(argument)),
        "anyOf" => listed().any(|alternative| fits(value, alternative)),
        "type" => argument == type_of(value),
        "enum" => listed().any(|word| word == value),
        "minimum" => number.is_none_or(|number| number >= bound()),
        "maximum" => number.is_none_or(|number| number <= bound()),
        "items" => list.into_iter().flatten().all(|item| fits(item, argument)),
        "minItems" => list.is_none_or(|list| list.len() as i64 >= bound()),
        "minProperties" => table.is_none_or(|table| table.len() as i64 >= bound()),
        "required" => {
            table.is_none_or(|table| listed().all(|key| table.contains_key(key.as_str().unwrap())))
        }
        "properties" => {
            entries.all(|(key, inner)| argument.get(key).is_none_or(|own| fits(inner, own)))
        }
        "additionalProperties" => entries
            .all(|(key, inner)| schema["properties"].get(key).is_some() || fits(inner, argument)),
        "$schema" | "title" | "description" | "default" | "examples" | "definitions" => true,
        _ => panic!("this validator does not know `{keyword}`"),
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
