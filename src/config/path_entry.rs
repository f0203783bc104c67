//! An entry of a list under `[filesystem]`. It is a path, or for a denial a table with options.

use std::path::Path;

use anyhow::Result;
use toml_edit::{Array, InlineTable};

use super::node::{Node, Value};
use crate::settings::{PathAction, PathRule, Reach};

const KEYS: &[&str] = &["path", "always", "except", "follow_links"];

pub(super) fn read(item: &Node, action: PathAction) -> Result<PathRule> {
    let Value::Table(options) = &item.value else {
        return item.path_rule(action, item.text()?);
    };
    if !action.denies() {
        return Err(item.error("only a denial takes options; write the path in quotes"));
    }
    let mut reach = Reach::default();
    for option in options {
        match option.key.as_str() {
            "path" => {}
            "always" => reach.always = option.flag()?,
            "follow_links" => reach.follow_links = option.flag()?,
            "except" => {
                for exception in option.items()? {
                    let exception = exception.path_rule(action, exception.text()?)?;
                    reach.except.push(exception.path);
                }
            }
            _ => return Err(option.unknown(KEYS)),
        }
    }
    let Some(path) = item.entry("path") else {
        return Err(item.error("the denial needs a `path`"));
    };
    let mut rule = path.path_rule(action, path.text()?)?;
    rule.reach = reach;
    Ok(rule)
}

pub(super) fn print<'a>(
    rules: impl Iterator<Item = &'a PathRule>,
    project: Option<&Path>,
) -> Array {
    let mut entries: Array = rules.map(|rule| entry(rule, project)).collect();
    let has_tables = entries.iter().any(toml_edit::Value::is_inline_table);
    if has_tables {
        for entry in entries.iter_mut() {
            entry.decor_mut().set_prefix("\n    ");
        }
        entries.set_trailing_comma(true);
        entries.set_trailing("\n");
    }
    entries
}

fn entry(rule: &PathRule, project: Option<&Path>) -> toml_edit::Value {
    // In a file, a relative path starts at the project.
    let spell = |path: &String| match &rule.start {
        Some(start) if Some(start.as_path()) != project && !path.starts_with('~') => {
            start.join(path).display().to_string()
        }
        _ => path.clone(),
    };
    let reach = &rule.reach;
    if *reach == Reach::default() {
        return spell(&rule.path).into();
    }
    let mut table = InlineTable::new();
    table.insert("path", spell(&rule.path).into());
    if reach.always {
        table.insert("always", true.into());
    }
    if !reach.except.is_empty() {
        table.insert("except", reach.except.iter().map(spell).collect());
    }
    if reach.follow_links {
        table.insert("follow_links", true.into());
    }
    table.into()
}

#[cfg(test)]
mod tests {
    use crate::reprint;

    #[test]
    fn a_denials_options_read_back() {
        let entry = r#"{ path = "**/a", always = true, except = ["b/a"], follow_links = true }"#;
        let printed = reprint("toml", &format!("filesystem.deny_read = [{entry}]")).unwrap();
        assert!(printed.contains(entry), "{printed}");
    }

    #[test]
    fn a_table_needs_a_denial_a_path_and_known_options() {
        for list in [
            r#"write = [{ path = "a" }]"#,
            r#"deny_read = [{ always = true }]"#,
            r#"deny_read = [{ path = "a", allways = true }]"#,
        ] {
            assert_eq!(reprint("toml", &format!("filesystem.{list}")), None);
        }
    }
}
