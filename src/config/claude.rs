//! Reads Claude Code's `settings.json`, and sandbox-runtime's file, which has the same keys at its top.

use anyhow::Result;
use outgate_matcher::{Action, PathGlob, Requests, Rule};

use super::codex::cannot_honour;
use super::document::{Document, Node, Value};
use super::{Access, CredentialRule, Settings, native};

/// Settings for other systems, checks that are always on here, and widenings that are safe to leave out.
const HARMLESS_NETWORK: &[&str] = &[
    "default",
    "deniedDomainReasons",
    "strictAllowlist",
    "allowManagedDomainsOnly",
    "allowAllUnixSockets",
    "allowLocalBinding",
    "allowLocalPorts",
    "allowMachLookup",
    "allowPlaintextHeaderSet",
    "tlsTerminate",
];
const HARMLESS_FILESYSTEM: &[&str] = &[
    "default",
    "disabled",
    "allowGitConfig",
    "allowManagedReadPathsOnly",
];

pub(super) fn read(file: &Document, settings: &mut Settings) -> Result<()> {
    file.root.entries()?;
    for sandbox in [Some(&file.root), file.root.get("sandbox")]
        .into_iter()
        .flatten()
    {
        for section in sandbox.entries()? {
            match section.key.as_str() {
                "network" => section
                    .entries()?
                    .iter()
                    .try_for_each(|entry| network(section, entry, settings))?,
                "filesystem" => section
                    .entries()?
                    .iter()
                    .try_for_each(|entry| filesystem(entry, settings))?,
                "credentials" => section
                    .entries()?
                    .iter()
                    .try_for_each(|entry| credentials(entry, settings))?,
                _ => {}
            }
        }
    }
    for (list, action) in [
        ("permissions.allow", Action::Allow),
        ("permissions.deny", Action::Deny),
    ] {
        for item in file
            .root
            .get(list)
            .map(Node::items)
            .transpose()?
            .unwrap_or_default()
        {
            permission(item, action, settings)?;
        }
    }
    // This table often holds the tool's own API key, which is not for the command.
    let variables = file
        .root
        .get("env")
        .and_then(|table| table.entries().ok())
        .unwrap_or_default();
    for variable in variables
        .iter()
        .filter(|variable| !crate::registry::looks_secret(&variable.key))
    {
        if let (Ok(name), Ok(value)) = (native::variable_name(&variable.key), variable.text()) {
            settings.environment.set.push((name, value.to_owned()));
        }
    }
    Ok(())
}

fn rule(action: Action, item: &Node, text: &str) -> Result<Rule> {
    Ok(Rule::new(action, item.pattern(text)?, item.origin.clone()))
}

fn network(section: &Node, entry: &Node, settings: &mut Settings) -> Result<()> {
    let reason_for = |text: &str| {
        let reasons = section.get("deniedDomainReasons")?.entries().ok()?;
        reasons
            .iter()
            .find(|reason| reason.key == text)?
            .text()
            .ok()
            .map(Box::from)
    };
    let key = entry.key.as_str();
    if HARMLESS_NETWORK.contains(&key) || entry.is_blank() {
        return Ok(());
    }
    for item in entry.items().map_err(|error| {
        if key.ends_with("Domains") {
            error
        } else {
            cannot_honour(entry)
        }
    })? {
        let text = item.text().map_err(|_| cannot_honour(entry))?.trim();
        match key {
            "allowedDomains" if text == "*" || text.starts_with("*:") => {
                return Err(item.error(
                    "`*` is valid only in deniedDomains; to allow every host, pass --allow '*'",
                ));
            }
            "allowedDomains" => settings.rules.push(rule(Action::Allow, item, text)?),
            "deniedDomains" | "deniedResolvedAddresses" => {
                let mut rule = rule(Action::Deny, item, text)?;
                rule.reason = reason_for(text);
                settings.rules.push(rule);
            }
            "denyRead" if !text.contains('/') => {
                settings.rules.push(rule(Action::Deny, item, text)?)
            }
            "allowRead" | "allowWrite" => {
                settings
                    .rules
                    .push(request_rule(item, text, key == "allowRead")?)
            }
            "allowUnixSockets" => native::path(item, text, Access::Socket, settings)?,
            _ => return Err(cannot_honour(entry)),
        }
    }
    Ok(())
}

/// `HOST` or `HOST/PATH`, which covers the path and everything under it.
fn request_rule(item: &Node, text: &str, reads_only: bool) -> Result<Rule> {
    let (host, path) = text.split_once('/').unwrap_or((text, ""));
    let path = path.trim_end_matches('/');
    let globs = [format!("/{path}"), format!("/{path}/**")].map(|glob| glob.parse::<PathGlob>());
    let paths = (!path.is_empty())
        .then(|| globs.into_iter().collect())
        .transpose()
        .map_err(|error| item.error(error))?;
    let mut rule = rule(Action::Allow, item, host)?;
    rule.requests = Requests::Limited {
        methods: reads_only.then(|| ["GET".into(), "HEAD".into()].into()),
        paths,
    };
    Ok(rule)
}

fn filesystem(entry: &Node, settings: &mut Settings) -> Result<()> {
    let access = match entry.key.as_str() {
        "allowWrite" => Access::Write,
        "denyWrite" => Access::DenyWrite,
        "allowRead" => Access::Read,
        "denyRead" => Access::DenyRead,
        key if HARMLESS_FILESYSTEM.contains(&key) || entry.is_blank() => return Ok(()),
        _ => return Err(cannot_honour(entry)),
    };
    for item in entry.items()? {
        let path = item.get("path").unwrap_or(item).text()?;
        // A folder's rule already covers what is in it.
        let path = path
            .strip_suffix("/**")
            .filter(|folder| !folder.is_empty())
            .unwrap_or(path);
        native::path(
            item,
            path.strip_prefix('/')
                .filter(|rest| rest.starts_with('/'))
                .unwrap_or(path),
            access,
            settings,
        )?;
    }
    Ok(())
}

/// What cannot be masked here is hidden, which is never wider.
fn credentials(entry: &Node, settings: &mut Settings) -> Result<()> {
    let field = |item: &Node, key: &str| match item.get(key) {
        Some(field) => field.text().map(str::to_owned),
        None => Err(item.error(format_args!("each entry of `{}` needs a `{key}`", item.key))),
    };
    match entry.key.as_str() {
        "files" => entry
            .items()?
            .iter()
            .try_for_each(|item| native::path(item, &field(item, "path")?, Access::DenyRead, settings)),
        "envVars" => entry.items()?.iter().try_for_each(|item| {
            let variable = native::variable_name(&field(item, "name")?).map_err(|error| item.error(error))?;
            let whole_value = item.get("extract").is_none() && item.get("decode").is_none();
            match item.get("injectHosts").filter(|hosts| whole_value && !hosts.is_blank()) {
                Some(hosts) if field(item, "mode")? == "mask" => {
                    settings.add_credential(CredentialRule {
                        variable,
                        hosts: hosts.each(str::parse)?,
                        placeholder: None,
                    });
                }
                _ => {
                    if field(item, "mode")? == "mask" {
                        settings.warnings.push(format!(
                            "{}: {variable} is dropped: only a whole value with injectHosts can be masked",
                            item.origin
                        ));
                    }
                    settings.environment.exclude.push(globset::escape(&variable).replace('\\', r"\\"));
                }
            }
            Ok(())
        }),
        "allowPlaintextInject" | "awsPairs" | "sigv4" => Ok(()),
        _ => Err(cannot_honour(entry)),
    }
}

/// `WebFetch(domain:HOST)`, and a denied `Read(PATH)` or `Edit(PATH)`. Other tools' rules are not about the sandbox.
fn permission(item: &Node, action: Action, settings: &mut Settings) -> Result<()> {
    let Value::Text(text) = &item.value else {
        return Ok(());
    };
    let Some((tool, argument)) = text
        .trim()
        .strip_suffix(')')
        .and_then(|rule| rule.split_once('('))
    else {
        return Ok(());
    };
    let access = match (tool, argument.trim().strip_prefix("domain:")) {
        ("WebFetch", Some(host)) => {
            return rule(action, item, host).map(|rule| settings.rules.push(rule));
        }
        ("Read", _) if action == Action::Deny => Access::DenyRead,
        ("Edit" | "Write", _) if action == Action::Deny => Access::DenyWrite,
        _ => return Ok(()),
    };
    // These follow gitignore: `//` is the machine's root, `/` the project's, and a bare name is at any depth.
    let path = argument.strip_suffix("/**").unwrap_or(argument);
    let path = match path.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => rest.to_owned(),
        Some(rest) => format!("./{rest}"),
        None if !argument.contains('/') && path != "~" => format!("**/{path}"),
        None => path.to_owned(),
    };
    native::path(item, &path, access, settings)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_denied_variable_with_a_backslash_prints_as_a_glob_that_reads_back() {
        let printed = crate::reprint(
            "claude",
            r#"{"credentials":{"envVars":[{"name":"U\\","mode":"deny"}]}}"#,
        )
        .unwrap();
        assert_eq!(crate::reprint("toml", &printed), Some(printed));
    }
}
