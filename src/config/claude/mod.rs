//! Reads Claude Code's `settings.json`, and sandbox-runtime's file, which has the same keys at its top.

mod credentials;
mod filesystem;
mod network;
mod permissions;
mod protected;
mod scope;

use anyhow::Result;

use self::scope::Scope;
use super::document::Document;
use super::import::{Import, asks_for_nothing, is_set};
use super::node::Node;
use crate::context::Context;
use crate::settings::Settings;

/// Keys that change nothing here, in whichever of the sandbox's tables they stand.
const KEYS_WITHOUT_EFFECT: &[&str] = &[
    // These say whether the tool uses its sandbox, and how it runs it.
    "enabled",
    "enabledPlatforms",
    "failIfUnavailable",
    "autoAllowBashIfSandboxed",
    "allowUnsandboxedCommands",
    "excludedCommands",
    "ignoreViolations",
    "enableWeakerNestedSandbox",
    "allowNestedUserNamespaces",
    "ripgrep",
    "seccomp",
    "bwrapPath",
    "socatPath",
    "javaAgentJarPath",
    "git",
    // These are for macOS or Windows.
    "enableWeakerNetworkIsolation",
    "allowAppleEvents",
    "allowPty",
    "allowLocalBinding",
    "allowLocalPorts",
    "allowMachLookup",
    "windows",
    // These are about the tool's own proxy, or ask for a check that is always on here.
    "strictAllowlist",
    "tlsTerminate",
    "allowPlaintextHeaderSet",
    "ambiguousRequestTarget",
    "allowPlaintextInject",
    "awsPairs",
    "sigv4",
];

/// Reads one file.
struct Reader<'a> {
    import: Import<'a>,
    scope: Scope,
}

pub(super) fn read(files: &[Document], context: &Context, settings: &mut Settings) -> Result<()> {
    for file in files {
        let mut reader = Reader {
            import: Import::new(context, settings),
            scope: Scope::of(file, files, context)?,
        };
        reader.read_file(&file.root)?;
    }
    let mut import = Import::new(context, settings);
    credentials::read_variables(files, &mut import)
}

impl Reader<'_> {
    fn read_file(&mut self, root: &Node) -> Result<()> {
        for section in root.entries()? {
            self.read_section(section)?;
        }
        for section in root.entries_at("sandbox")? {
            self.read_section(section)?;
            self.warn_if_unknown(section);
        }
        self.read_permissions(root)?;
        if is_set(root, scope::BLOCK_READS)? {
            self.hide_user_files(root)?;
        }
        self.settle_overlaps(root)?;
        self.protect_settings(root)
    }

    fn read_section(&mut self, section: &Node) -> Result<()> {
        match section.key.as_str() {
            "network" => self.read_network(section),
            "filesystem" => self.read_filesystem(section),
            "credentials" => self.read_credential_files(section),
            _ => Ok(()),
        }
    }

    /// Claude Code ignores such a key too, but its author may have meant to restrict something.
    fn warn_if_unknown(&mut self, section: &Node) {
        let key = section.key.as_str();
        let read_here = [
            "network",
            "filesystem",
            "credentials",
            protected::SEARCH_DEPTH,
        ];
        let is_known = read_here.contains(&key) || KEYS_WITHOUT_EFFECT.contains(&key);
        if !is_known && !asks_for_nothing(section) {
            let message = format!("{key:?} is not a setting of the sandbox, so it is ignored");
            self.import.warn(&section.origin, message);
        }
    }
}

/// Handles a key that one of the sandbox's tables does not read.
fn other_key(entry: &Node, import: &mut Import<'_>) -> Result<()> {
    if KEYS_WITHOUT_EFFECT.contains(&entry.key.as_str()) {
        return Ok(());
    }
    import.unknown_key(entry)
}

#[cfg(test)]
mod tests;
