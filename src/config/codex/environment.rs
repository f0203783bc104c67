//! Codex's `shell_environment_policy`.

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};

use crate::config::import::{Import, globs};
use crate::config::native;
use crate::config::node::Node;
use crate::registry::looks_secret;
use crate::settings::{Environment, Inherit};

/// Codex's default excludes drop each variable with one of these in its name.
const SECRET_PARTS: &[&str] = &["KEY", "SECRET", "TOKEN"];

#[derive(Clone, Copy)]
enum Filter {
    Include,
    Exclude,
}

pub(super) fn read(root: &Node, import: &mut Import<'_>) -> Result<()> {
    let mut own = Environment::default();
    for entry in root.entries_at("shell_environment_policy")? {
        match entry.key.as_str() {
            "inherit" => read_inherit(entry, &mut own, import)?,
            "set" => native::read_environment(entry, &mut own)?,
            "exclude" => read_list(entry, Filter::Exclude, &mut own)?,
            "include_only" => read_list(entry, Filter::Include, &mut own)?,
            "filters" => {
                let words = [("include", Filter::Include), ("exclude", Filter::Exclude)];
                for filter in entry.entries()? {
                    add_filter(&filter.key, filter.one_of(&words)?, &mut own);
                }
            }
            "ignore_default_excludes" if entry.flag()? => import.warn(
                &entry.origin,
                "variables that look like secrets are still dropped; keep one with --env NAME",
            ),
            "ignore_default_excludes" => drop_what_codex_takes_for_secrets(import),
            "experimental_use_profile" => {}
            _ => import.unknown_key(entry)?,
        }
    }
    keep_only_included_values(&mut own)?;

    let environment = &mut import.settings.environment;
    environment.inherit = own.inherit.or(environment.inherit);
    environment.set.extend(own.set);
    environment.exclude.extend(own.exclude);
    environment.include_only.extend(own.include_only);
    Ok(())
}

fn read_inherit(entry: &Node, own: &mut Environment, import: &mut Import<'_>) -> Result<()> {
    own.inherit = Some(entry.choice()?);
    if own.inherit == Some(Inherit::Core) {
        let message = "outgate's `core` is wider than Codex's: it also keeps the variables for \
            the terminal, the time zone, XDG folders, CAs and package managers";
        import.warn(&entry.origin, message);
    }
    Ok(())
}

fn read_list(list: &Node, filter: Filter, own: &mut Environment) -> Result<()> {
    for item in list.items()? {
        add_filter(item.text()?, filter, own);
    }
    Ok(())
}

fn add_filter(pattern: &str, filter: Filter, own: &mut Environment) {
    let glob = globs::from_simple(pattern.trim());
    match filter {
        Filter::Include => own.include_only.push(glob),
        Filter::Exclude => own.exclude.push(glob),
    }
}

/// outgate's own test for secrets spares names such as `KEYBOARD`. Only those are added, because
/// a glob would also drop the tokens that outgate brokers.
fn drop_what_codex_takes_for_secrets(import: &mut Import<'_>) {
    for name in import.context.variables().keys() {
        let name = name.to_string_lossy();
        let capitals = name.to_uppercase();
        if SECRET_PARTS.iter().any(|part| capitals.contains(part)) && !looks_secret(&name) {
            import.drop_variable(&name);
        }
    }
}

/// Codex applies its list of names to include last, so that list also removes what `set` gives.
fn keep_only_included_values(own: &mut Environment) -> Result<()> {
    if own.include_only.is_empty() {
        return Ok(());
    }
    let mut globs = Vec::new();
    for glob in &own.include_only {
        globs.push(GlobBuilder::new(glob).case_insensitive(true).build()?);
    }
    let included = GlobSet::new(globs)?;
    own.set.retain(|(name, _)| included.is_match(name));
    Ok(())
}
