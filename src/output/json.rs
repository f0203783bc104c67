//! JSON that is safe to show.
//!
//! JSON lets most control and direction characters stand raw, and a terminal or an editor would act
//! on them. Here they are escaped, which changes no value.

use std::fmt::Write as _;

use serde::Serialize;

use super::is_printable;

const DELETE: u8 = 0x7f;

/// `value` on one line, without a line break.
pub(crate) fn compact(value: &impl Serialize) -> String {
    // This fails only for a map whose keys are not text, and outgate has none.
    escaped(serde_json::to_string(value).unwrap_or_default())
}

/// `value` on indented lines.
pub(crate) fn indented(value: &serde_json::Value) -> String {
    escaped(format!("{value:#}"))
}

/// The serialiser has escaped the control characters below the space. The others can stand only
/// inside a string, where an escape means the same.
fn escaped(json: String) -> String {
    if json.bytes().all(|byte| byte < DELETE) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character == '\n' || is_printable(character) {
            safe.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(safe, "\\u{unit:04x}");
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn indented_json_keeps_its_lines_and_its_values() {
        let value = json!({ "path": "a\n\u{9b}\u{202e}" });
        let text = indented(&value);
        assert_eq!(text, "{\n  \"path\": \"a\\n\\u009b\\u202e\"\n}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
