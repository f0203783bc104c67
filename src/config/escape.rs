//! Escapes what a terminal would act on in the keys and values of a policy that is printed.
//!
//! TOML lets most control and direction characters stand raw, and the text may come from a
//! repository's settings for another tool.

use std::fmt::Write as _;

use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{DocumentMut, Key, TableLike, Value};

use crate::output::is_printable;

struct Escaper;

pub(super) fn text_in(document: &mut DocumentMut) {
    Escaper.visit_document_mut(document);
}

impl VisitMut for Escaper {
    fn visit_table_like_mut(&mut self, table: &mut dyn TableLike) {
        let names: Vec<_> = table.iter().map(|(name, _)| name.to_owned()).collect();
        for name in names {
            if name.contains(needs_escape)
                && let Ok(escaped) = quoted(&name).parse::<Key>()
                && let Some(item) = table.remove(&name)
            {
                table.entry_format(&escaped).or_insert(item);
            }
        }
        visit_mut::visit_table_like_mut(self, table);
    }

    fn visit_value_mut(&mut self, value: &mut Value) {
        if let Some(text) = value.as_str()
            && text.contains(needs_escape)
            && let Ok(mut escaped) = quoted(text).parse::<Value>()
        {
            *escaped.decor_mut() = value.decor().clone();
            *value = escaped;
        }
        visit_mut::visit_value_mut(self, value);
    }
}

/// The writer deals with ASCII itself.
fn needs_escape(character: char) -> bool {
    !character.is_ascii() && !is_printable(character)
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\') {
            quoted.extend(['\\', character]);
        } else if is_printable(character) {
            quoted.push(character);
        } else {
            let _ = write!(quoted, "\\U{:08x}", u32::from(character));
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use crate::config::reprint;

    #[test]
    fn a_printed_value_has_no_raw_control_character_and_reads_back_the_same() {
        let policy = r#"filesystem.deny_read = ["é\"\\\u009b\n\u202e"]"#;
        let printed = reprint("toml", policy).unwrap();
        let expected = r#"deny_read = ["é\"\\\U0000009b\U0000000a\U0000202e"]"#;
        assert!(printed.contains(expected), "{printed}");
        assert_eq!(reprint("toml", &printed).unwrap(), printed);
    }

    #[test]
    fn a_printed_key_has_no_raw_direction_character() {
        let printed = reprint("toml", r#"environment.set."a\u202eb" = "x""#).unwrap();
        assert!(printed.contains(r#""a\U0000202eb" = "x""#), "{printed}");
        assert_eq!(reprint("toml", &printed).unwrap(), printed);
    }
}
