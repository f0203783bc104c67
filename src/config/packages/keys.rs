//! Reads `[packages]`, its flags, and the `packages` of a rule.

use std::time::Duration;

use anyhow::{Context as _, Error, Result, ensure};
use outgate_packages::{Ecosystem, Index};

use crate::config::node::{Node, Value};
use crate::config::options::Whereabouts;
use crate::settings::{Packages, Sources};

pub(in crate::config) const KEYS: &[&str] = &[
    "min_age",
    "exempt",
    "deny",
    "advisories",
    "locked",
    "indexes",
];
/// The keys under `[packages.indexes]`.
pub(in crate::config) const INDEX_KINDS: &[(&str, Option<Ecosystem>)] = &[
    ("npm", Some(Ecosystem::Npm)),
    ("pypi", Some(Ecosystem::PyPi)),
    ("cargo", Some(Ecosystem::Cargo)),
    ("other", None),
];

pub(in crate::config) fn read(
    entry: &Node,
    at: Whereabouts<'_>,
    packages: &mut Packages,
) -> Result<()> {
    match entry.key.as_str() {
        "min_age" => packages.min_age = Some(read_age(entry)?),
        "exempt" => packages.exempt.extend(entry.parse_items(str::parse)?),
        "deny" => packages.deny.extend(entry.parse_items(str::parse)?),
        "advisories" => packages.advisories.extend(at.paths(entry)?),
        "locked" => read_locks(entry, at, packages)?,
        "indexes" => read_indexes(entry, &mut packages.indexes)?,
        _ => return Err(entry.unknown(KEYS)),
    }
    Ok(())
}

fn read_age(entry: &Node) -> Result<Duration> {
    match entry.value {
        Value::Integer(0) => Ok(Duration::ZERO),
        Value::Integer(_) => Err(entry.error("`min_age` needs a unit and quotes, like \"7d\"")),
        _ => entry.parse(parse_age),
    }
}

fn parse_age(text: &str) -> Result<Duration, String> {
    // In capitals, `M` would be months to the parser, and may well be meant as minutes.
    if text.ends_with(['m', 'M']) {
        return Err("write `min` for minutes, or `months`".to_owned());
    }
    if text.parse::<u64>().is_ok_and(|number| number > 0) {
        return Err(format!("the time needs a unit, as in {text}d or {text}h"));
    }
    humantime::parse_duration(&text.to_ascii_lowercase())
        .map_err(|error| format!("write a time like 7d or 12h: {error}"))
}

/// A list of lists stands for several layers. That is how `outgate policy` prints them.
fn read_locks(entry: &Node, at: Whereabouts<'_>, packages: &mut Packages) -> Result<()> {
    let items = entry.items()?;
    let is_a_list = |item: &Node| matches!(item.value, Value::List(_));
    if !items.iter().any(is_a_list) {
        packages.add_lock(at.paths(entry)?);
        return Ok(());
    }
    for layer in items {
        packages.add_lock(at.paths(layer)?);
    }
    Ok(())
}

fn read_indexes(table: &Node, indexes: &mut Vec<Index>) -> Result<()> {
    for list in table.entries()? {
        let Some(&(_, kind)) = INDEX_KINDS.iter().find(|(key, _)| *key == list.key) else {
            let known: Vec<_> = INDEX_KINDS.iter().map(|(key, _)| *key).collect();
            return Err(list.unknown(&known));
        };
        for item in list.one_or_many() {
            // The text is not repeated in the message, because it may hold a login.
            let index = Index::parse(kind, item.text()?);
            indexes.push(index.map_err(|error| item.error(error))?);
        }
    }
    Ok(())
}

/// Reads the kinds of package that a rule's hosts serve.
pub(in crate::config) fn read_marks(option: &Node) -> Result<Box<[Ecosystem]>> {
    let words = Ecosystem::ALL.map(|kind| (kind.as_str(), kind));
    let mut kinds = Vec::new();
    for item in option.one_or_many() {
        kinds.push(item.one_of(&words)?);
    }
    kinds.sort_unstable();
    kinds.dedup();
    Ok(kinds.into())
}

pub(in crate::config) fn read_flags(sources: &Sources, packages: &mut Packages) -> Result<()> {
    if let Some(text) = &sources.min_age {
        let age = parse_age(text.trim()).map_err(Error::msg);
        packages.min_age = Some(age.context("--min-age")?);
    }
    for text in &sources.deny_package {
        let selector = text.parse();
        let selector = selector.with_context(|| format!("--deny-package: bad entry {text:?}"))?;
        packages.deny.push(selector);
    }
    let mut files = Vec::new();
    for path in &sources.locked {
        let is_empty = path.as_os_str().is_empty();
        ensure!(!is_empty, "--locked: a path cannot be empty");
        files.push(std::path::absolute(path).context("--locked")?);
    }
    packages.add_lock(files);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::reprint;

    const EVERY_KEY: &str = r#"[network.domains]
"a.example.com" = { action = "allow", packages = "npm" }
"b.example.com" = { action = "allow", packages = ["pypi", "cargo"] }

[packages]
min_age = "7days"
exempt = ["npm:@corp/*"]
deny = ["npm:tainted@1.1.0", "pypi:lookalike"]
advisories = ["/osv"]
locked = [["/a.lock", "/b.lock"], ["/c.lock"]]

[packages.indexes]
pypi = ["https://b.example.com/simple/"]
other = ["https://b.example.com/go/"]
"#;

    #[test]
    fn every_key_reads_back() {
        assert_eq!(reprint("toml", EVERY_KEY).unwrap(), EVERY_KEY);
    }

    #[test]
    fn an_age_may_have_capitals_and_spaces() {
        let printed = reprint("toml", "packages.min_age = ' 7 Days '").unwrap();
        assert!(printed.contains(r#"min_age = "7days""#), "{printed}");
    }

    #[test]
    fn a_bad_value_is_refused() {
        for line in [
            "packages.min_age = 7",
            "packages.min_age = '7'",
            "packages.min_age = '3M'",
            "packages.deny = ['tainted']",
            "packages.locked = ['a', ['b']]",
            "packages.indexes.go = ['https://example.com']",
            "packages.indexes.npm = ['example.com']",
            "network.domains.a = { action = 'allow', packages = 'go' }",
            "network.domains.a = { action = 'deny', packages = 'npm' }",
            "network.domains.a = { action = 'allow', packages = 'npm', inspect = false }",
        ] {
            assert_eq!(reprint("toml", line), None, "{line}");
        }
    }
}
