//! The places in a policy file where a value can stand.

use serde_json::{Value, json};

/// It is valid as a rule, and as the name of a variable, an agent or a client.
const ANY_NAME: &str = "a.example.com";

/// The way from the top of a file to one value.
#[derive(Clone, Default)]
pub(super) struct Place(Vec<Step>);

#[derive(Clone)]
pub(super) enum Step {
    /// A fixed key. `table` has the other keys that its table needs.
    Key { key: String, table: Value },
    /// A key that the user chooses.
    Name,
    /// An item of a list.
    Item,
}

impl Step {
    /// A key that is alone in its table.
    pub(super) fn key(key: &str) -> Self {
        Self::Key {
            key: key.to_owned(),
            table: json!({}),
        }
    }
}

impl Place {
    pub(super) fn then(&self, step: Step) -> Self {
        let mut steps = self.0.clone();
        steps.push(step);
        Self(steps)
    }

    pub(super) fn is_a_key(&self) -> bool {
        matches!(self.0.last(), Some(Step::Key { .. }))
    }

    /// Its dotted name, such as `credentials.NAME.hosts`. An item has the name of its list.
    pub(super) fn name(&self) -> String {
        let mut words = Vec::new();
        for step in &self.0 {
            match step {
                Step::Key { key, .. } => words.push(key.as_str()),
                Step::Name => words.push("NAME"),
                Step::Item => {}
            }
        }
        words.join(".")
    }

    /// The smallest policy that has `value` in this place.
    pub(super) fn policy_with(&self, mut value: Value) -> Value {
        for step in self.0.iter().rev() {
            value = match step {
                Step::Key { key, table } => {
                    let mut table = table.clone();
                    table[key] = value;
                    table
                }
                Step::Name => json!({ ANY_NAME: value }),
                Step::Item => json!([value]),
            };
        }
        value
    }
}
