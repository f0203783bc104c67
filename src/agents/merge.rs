//! Applies the user's changes to a JSON file that the agent has changed too.
//!
//! Claude Code rewrites one such file at each start, and keeps a project's approvals in it.

use serde_json::{Map, Value};

type Object = Map<String, Value>;

/// `own` with what has changed from `base` to `users`. Gives `None` unless all three are objects.
pub(super) fn json(base: &[u8], users: &[u8], own: &[u8]) -> Option<Vec<u8>> {
    let parse = |bytes| serde_json::from_slice::<Object>(bytes).ok();
    let mut own = parse(own)?;
    apply(&parse(base)?, &parse(users)?, &mut own);
    serde_json::to_vec_pretty(&own).ok()
}

/// The parser has bounded the depth.
fn apply(base: &Object, users: &Object, own: &mut Object) {
    own.retain(|key, _| users.contains_key(key) || !base.contains_key(key));
    let nothing = Object::new();
    for (key, value) in users {
        let before = base.get(key);
        if before == Some(value) {
            continue;
        }
        if let (Value::Object(value), Some(Value::Object(inner))) = (value, own.get_mut(key)) {
            let before = before.and_then(Value::as_object).unwrap_or(&nothing);
            apply(before, value, inner);
        } else {
            own.insert(key.clone(), value.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(base: &Value, users: &Value, own: &Value) -> Value {
        let [base, users, own] = [base, users, own].map(Value::to_string);
        let bytes = json(base.as_bytes(), users.as_bytes(), own.as_bytes());
        serde_json::from_slice(&bytes.unwrap()).unwrap()
    }

    #[test]
    fn changes_to_different_keys_both_last() {
        let base = json!({"a": {"x": 1, "y": 1}});
        let users = json!({"a": {"x": 2, "y": 1}});
        let own = json!({"a": {"x": 1, "y": 3}, "b": 1});
        let both = json!({"a": {"x": 2, "y": 3}, "b": 1});
        assert_eq!(merged(&base, &users, &own), both);
    }

    #[test]
    fn the_users_change_or_removal_wins() {
        let base = json!({"a": 1, "b": 1});
        let own = json!({"a": 3, "b": 3});
        assert_eq!(merged(&base, &json!({"a": 2}), &own), json!({"a": 2}));
    }

    #[test]
    fn other_text_is_not_merged() {
        assert_eq!(json(b"a = 1", b"a = 2", b"{}"), None);
    }
}
