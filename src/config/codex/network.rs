//! Codex's network settings, which are spread over a feature, a profile, the sandbox mode and the
//! administrator's requirements.

use anyhow::Result;
use outgate_matcher::{Action, Hosts, Origin, Ports, Rule};

use crate::config::import::{Import, is_set};
use crate::config::node::{Node, Value};
use crate::settings::Choice;

/// Codex's own listeners, and how it reaches the network.
const KEYS_WITHOUT_EFFECT: &[&str] = &[
    "proxy_url",
    "socks_url",
    "admin_url",
    "http_port",
    "socks_port",
    "enable_socks5",
    "enable_socks5_udp",
    "transparent_tcp",
    "allow_upstream_proxy",
    "dangerously_allow_non_loopback_proxy",
    "dangerously_allow_non_loopback_admin",
];
pub(super) const ONLY_MANAGED_HOSTS: &str = "managed_allowed_domains_only";

/// What the files say about the network.
#[derive(Default)]
pub(super) struct NetworkSettings {
    /// Whether the command has a network at all.
    pub(super) access: Switch,
    /// Whether Codex's proxy filters it.
    proxy: Switch,
    rules: Vec<Rule>,
    /// Each socket's path, with the last word on it.
    sockets: Vec<(String, Action, Node)>,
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
    pub(super) fn read_feature(&mut self, feature: &Node, import: &mut Import<'_>) -> Result<()> {
        if !matches!(feature.value, Value::Table(_)) {
            self.proxy = Switch::read(feature)?;
            return Ok(());
        }
        self.read_table(feature, import)?;
        self.proxy = feature
            .entry("enabled")
            .map_or(Ok(Switch::On), Switch::read)?;
        Ok(())
    }

    /// Reads the `network` table of a permission profile.
    pub(super) fn read_profile(&mut self, table: &Node, import: &mut Import<'_>) -> Result<()> {
        self.read_table(table, import)?;
        if let Some(enabled) = table.entry("enabled") {
            self.access = Switch::read(enabled)?;
        }
        Ok(())
    }

    /// Reads `experimental_network`, which has the last word.
    pub(super) fn read_requirements(
        &mut self,
        table: &Node,
        import: &mut Import<'_>,
    ) -> Result<()> {
        let only_managed = is_set(table, ONLY_MANAGED_HOSTS)?;
        if only_managed {
            for rule in self
                .rules
                .extract_if(.., |rule| rule.action == Action::Allow)
            {
                let message = format!(
                    "`{}` is ignored, because `{ONLY_MANAGED_HOSTS}` is set",
                    rule.pattern
                );
                import.warn(&rule.origin, message);
            }
        }
        if only_managed || is_set(table, "enabled")? {
            self.proxy = Switch::On;
        }
        self.read_table(table, import)
    }

    /// Adds the rules that the switches leave in force. `origin` is the place that warnings name.
    pub(super) fn add_rules(mut self, origin: &Origin, import: &mut Import<'_>) -> Result<()> {
        let lists_hosts = self.rules.iter().any(|rule| rule.action == Action::Allow);
        let is_filtered =
            self.proxy == Switch::On || (self.proxy == Switch::Unstated && lists_hosts);
        let mut warn = |message: &str| import.warn(origin, message);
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
        import.settings.rules.extend(self.rules);
        for (path, action, node) in &self.sockets {
            if *action == Action::Allow && self.access != Switch::Off {
                import.open_socket(node, path)?;
            }
        }
        Ok(())
    }

    fn read_table(&mut self, table: &Node, import: &mut Import<'_>) -> Result<()> {
        for entry in table.entries()? {
            match entry.key.as_str() {
                "domains" => {
                    for domain in entry.entries()? {
                        // Older versions of Codex write this for a domain with no rule.
                        if domain.one_of(&[("none", ())]).is_err() {
                            self.add_rule(domain, domain.choice()?, &domain.key, import)?;
                        }
                    }
                }
                "allowed_domains" => self.read_list(entry, Action::Allow, import)?,
                "denied_domains" => self.read_list(entry, Action::Deny, import)?,
                "mode" => read_mode(entry, import)?,
                "allow_local_binding" => import.settings.allow_local_binding = entry.flag()?,
                "unix_sockets" => {
                    let words = [Action::WORDS, &[("none", Action::Deny)]].concat();
                    for socket in entry.entries()? {
                        self.set_socket(&socket.key, socket.one_of(&words)?, socket);
                    }
                }
                "allow_unix_sockets" => {
                    for socket in entry.items()? {
                        self.set_socket(socket.text()?, Action::Allow, socket);
                    }
                }
                "credential_broker" if entry.flag()? => import.warn(
                    &entry.origin,
                    "secrets are dropped, not brokered; to broker one, use --credential",
                ),
                "credentials" => drop_credentials(entry, import)?,
                // Without hooks, looking into TLS restricts nothing.
                "mitm" if entry.entry("hooks").is_none_or(Node::is_blank) => {}
                "enabled" | ONLY_MANAGED_HOSTS => {}
                key if KEYS_WITHOUT_EFFECT.contains(&key) => {}
                _ => import.unknown_key(entry)?,
            }
        }
        Ok(())
    }

    fn read_list(&mut self, list: &Node, action: Action, import: &mut Import<'_>) -> Result<()> {
        for item in list.items()? {
            self.add_rule(item, action, item.text()?, import)?;
        }
        Ok(())
    }

    /// Codex drops a rule's port. An allow rule keeps its port here, which only allows less.
    fn add_rule(
        &mut self,
        node: &Node,
        action: Action,
        text: &str,
        import: &mut Import<'_>,
    ) -> Result<()> {
        if action == Action::Deny {
            let mut rule = node.rule(action, text)?;
            rule.pattern.ports = Ports::ALL;
            self.rules.push(rule);
            return Ok(());
        }
        let Some(rule) = import.allow_rule(node, text) else {
            return Ok(());
        };
        let hosts = &rule.pattern.hosts;
        if matches!(hosts, Hosts::Range(_)) && hosts.single().is_none() {
            let message = format!("{text:?} is ignored: in Codex a range matches no address");
            import.warn(&node.origin, message);
            return Ok(());
        }
        self.rules.push(rule);
        Ok(())
    }

    fn set_socket(&mut self, path: &str, action: Action, node: &Node) {
        self.sockets.retain(|(known, _, _)| known != path);
        self.sockets.push((path.to_owned(), action, node.clone()));
    }
}

fn read_mode(entry: &Node, import: &mut Import<'_>) -> Result<()> {
    if entry.one_of(&[("limited", true), ("full", false)])? {
        import.settings.download_only = true;
        let message = "`limited` becomes download-only, which also admits git's fetch \
            and anything to a forwarded localhost port";
        import.warn(&entry.origin, message);
    }
    Ok(())
}

/// Codex keeps the real values of these variables from the command.
fn drop_credentials(providers: &Node, import: &mut Import<'_>) -> Result<()> {
    for provider in providers.entries()? {
        for variable in provider.items_at("env")? {
            let name = variable.text()?.trim();
            import.drop_variable(name);
            let message = format!("{name:?} is dropped; to broker it, use --credential");
            import.warn(&variable.origin, message);
        }
    }
    Ok(())
}
