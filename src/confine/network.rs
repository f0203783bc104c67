//! The network as the command sees it: proxy variables, name resolution and forwarded ports.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use outgate_matcher::{Action, Ports, Target};
use outgate_proxy::NAMESERVER;
use outgate_sandbox::{Layout, Network};

use super::environment::Variables;
use crate::config::Settings;
use crate::engine;

/// Above the ephemeral range and the ports that servers like, so that all of those stay the command's.
const FIRST_OWN_PORT: u16 = 61_128;
/// Each takes two listeners.
const MAX_FORWARDS: usize = 1024;

/// The ports that `localhost:PORT` rules make appear inside, and where each leads.
pub(super) fn forwards(settings: &Settings) -> Result<BTreeMap<u16, Target>> {
    let mut forwards = BTreeMap::new();
    for rule in settings
        .rules
        .iter()
        .filter(|rule| rule.action == Action::Allow)
    {
        match (
            rule.pattern.hosts.single().filter(engine::is_localhost),
            rule.pattern.ports,
        ) {
            (None, _) => {}
            (Some(host), Ports::ALL) => {
                tracing::warn!(
                    "{}: `{host}` forwards no port into the sandbox; name one, like {host}:5432",
                    rule.origin
                );
            }
            (Some(host), Ports { first, last }) => {
                forwards.extend((first..=last).map(|port| {
                    (
                        port,
                        Target {
                            host: host.clone(),
                            port,
                        },
                    )
                }));
                ensure!(
                    forwards.len() <= MAX_FORWARDS,
                    "{}: at most {MAX_FORWARDS} ports can be forwarded",
                    rule.origin
                );
            }
        }
    }
    Ok(forwards)
}

pub(super) fn set_up(
    layout: &mut Layout,
    variables: &mut Variables,
    forwards: &BTreeMap<u16, Target>,
    capture: bool,
) -> Network {
    let mut network = Network::default();
    let mut free_ports = (FIRST_OWN_PORT..=u16::MAX).filter(|port| !forwards.contains_key(port));
    network.proxy_port = free_ports.next().unwrap_or(FIRST_OWN_PORT);
    network.capture_port = free_ports.next().filter(|_| capture);
    network.capture_loopback_dns = !Path::new("/etc/resolv.conf").exists();
    network.forwards = forwards.keys().copied().collect();

    // Any other proxy is out of reach, and its URL may hold a password.
    variables.retain(|name, _| {
        let name = name.to_string_lossy().to_ascii_lowercase();
        !(name.ends_with("_proxy") || name.ends_with("-proxy") || name == "npm_config_noproxy")
    });
    let proxy = engine::proxy_variables((Ipv4Addr::LOCALHOST, network.proxy_port).into());
    variables.extend(
        proxy
            .into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );

    // Every other name goes to the stub, which keeps the name for the rules; the proxy reads the real files.
    let machine = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let hosts = format!(
        "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {machine}\n"
    );
    layout.file("/etc/hosts".as_ref(), hosts.into());
    layout.file(
        "/etc/resolv.conf".as_ref(),
        format!("nameserver {NAMESERVER}\n").into(),
    );
    if let Ok(services) = std::fs::read_to_string("/etc/nsswitch.conf") {
        let others = services
            .lines()
            .filter(|line| !line.trim_start().starts_with("hosts"));
        layout.file(
            "/etc/nsswitch.conf".as_ref(),
            others
                .chain(["hosts: files dns\n"])
                .collect::<Vec<_>>()
                .join("\n")
                .into(),
        );
    }
    network
}
