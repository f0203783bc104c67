//! Codex's network settings, which are spread over a feature, a profile and the sandbox mode.

use anyhow::Result;
use outgate_matcher::{Action, Origin, Rule};

use crate::config::node::{Node, Value};
use crate::settings::{PathAction, Settings};

/// Codex's own listeners, and widenings that are safe to leave out.
const HARMLESS_KEYS: &[&str] = &[
    "proxy_url",
    "socks_url",
    "admin_url",
    "enable_socks5",
    "enable_socks5_udp",
    "allow_upstream_proxy",
    "dangerously_allow_non_loopback_proxy",
    "dangerously_allow_non_loopback_admin",
    "dangerously_allow_all_unix_sockets",
];

/// What one file says about the network.
#[derive(Default)]
pub(super) struct NetworkSettings {
    /// Whether the command has a network at all.
    pub(super) access: Switch,
    /// Whether Codex's proxy filters it.
    proxy: Switch,
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Switch {
    #[default]
    Unstated,
    On,
    Off,
}

impl Switch {
    pub(super) fn read(node: &Node) -> Result<Self> {
        Ok(if node.flag()? { Self::On } else { Self::Off })
    }
}

impl NetworkSettings {
    /// `features.network_proxy` is either a table or just a switch.
    pub(super) fn read_feature(&mut self, feature: &Node, settings: &mut Settings) -> Result<()> {
        if !matches!(feature.value, Value::Table(_)) {
            self.proxy = Switch::read(feature)?;
            return Ok(());
        }
        self.read_table(feature, settings)?;
        self.proxy = feature
            .entry("enabled")
            .map_or(Ok(Switch::On), Switch::read)?;
        Ok(())
    }

    /// Reads the `network` table of a permission profile.
    pub(super) fn read_profile(&mut self, table: &Node, settings: &mut Settings) -> Result<()> {
        self.read_table(table, settings)?;
        if let Some(enabled) = table.entry("enabled") {
            self.access = Switch::read(enabled)?;
        }
        Ok(())
    }

    /// Adds the rules that the switches leave in force. `origin` is the place that warnings name.
    pub(super) fn add_rules(mut self, origin: &Origin, settings: &mut Settings) -> Result<()> {
        let lists_hosts = self.rules.iter().any(|rule| rule.action == Action::Allow);
        let is_filtered =
            self.proxy == Switch::On || (self.proxy == Switch::Unstated && lists_hosts);
        let mut warn = |message: &str| settings.warnings.push(format!("{origin}: {message}"));
        match self.access {
            Switch::Off if lists_hosts => {
                self.rules.retain(|rule| rule.action == Action::Deny);
                warn("network access is off in this file, so it allows no host");
            }
            Switch::On if !is_filtered => {
                self.rules
                    .push(Rule::allow("*")?.written_at(origin.clone()));
                warn(
                    "network access is on with no proxy, so Codex opens everything; \
                     outgate allows every public host and keeps the address guard",
                );
            }
            Switch::Unstated if lists_hosts && self.proxy == Switch::Off => {
                self.rules.retain(|rule| rule.action == Action::Deny);
                warn("the network proxy is off in this file, so it allows no host");
            }
            Switch::Unstated if lists_hosts => {
                warn("Codex would keep the network off; outgate allows the hosts listed");
            }
            _ => {}
        }
        settings.rules.extend(self.rules);
        Ok(())
    }

    fn read_table(&mut self, table: &Node, settings: &mut Settings) -> Result<()> {
        for entry in table.entries()? {
            match entry.key.as_str() {
                "domains" => {
                    for domain in entry.entries()? {
                        self.rules.push(domain.rule(domain.choice()?, &domain.key)?);
                    }
                }
                "allowed_domains" => self.read_list(entry, Action::Allow)?,
                "denied_domains" => self.read_list(entry, Action::Deny)?,
                "mode" => {
                    settings.download_only |=
                        entry.one_of(&[("limited", true), ("full", false)])?;
                }
                "allow_local_binding" => settings.allow_local_binding = entry.flag()?,
                "unix_sockets" => read_sockets(entry, settings)?,
                "enabled" => {}
                "mitm" if matches!(entry.value, Value::Flag(_)) => {}
                key if HARMLESS_KEYS.contains(&key) || entry.is_blank() => {}
                _ => return Err(entry.cannot_honour()),
            }
        }
        Ok(())
    }

    fn read_list(&mut self, list: &Node, action: Action) -> Result<()> {
        for item in list.items()? {
            self.rules.push(item.rule(action, item.text()?)?);
        }
        Ok(())
    }
}

fn read_sockets(table: &Node, settings: &mut Settings) -> Result<()> {
    let words = [
        ("allow", Action::Allow),
        ("deny", Action::Deny),
        ("none", Action::Deny),
    ];
    for socket in table.entries()? {
        if socket.one_of(&words)? == Action::Allow {
            settings
                .paths
                .push(socket.path_rule(PathAction::Socket, &socket.key)?);
        }
    }
    Ok(())
}
