//! The network as the command sees it: proxy variables, name resolution and forwarded ports.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use outgate_matcher::{Action, Ports, Target};
use outgate_proxy::NAMESERVER;
use outgate_sandbox::{Effect, PathRules, Rules};

use crate::engine;
use crate::settings::Settings;

/// This is above the ephemeral range and the ports that servers like, so those stay the command's.
const FIRST_OWN_PORT: u16 = 61_128;
/// Each forwarded port takes two listeners.
const MAX_FORWARDS: usize = 1024;

/// The ports that `localhost:PORT` rules make appear inside, and where each leads.
pub(super) fn forwards(settings: &Settings) -> Result<BTreeMap<u16, Target>> {
    let mut forwards = BTreeMap::new();
    for rule in settings
        .rules
        .iter()
        .filter(|rule| rule.action == Action::Allow)
    {
        let Some(host) = rule.pattern.hosts.single().filter(engine::is_localhost) else {
            continue;
        };
        let origin = &rule.origin;
        let ports = rule.pattern.ports;
        if ports == Ports::ALL {
            tracing::warn!(
                "{origin}: `{host}` forwards no port into the sandbox; name one, like {host}:5432"
            );
            continue;
        }
        for port in ports.first..=ports.last {
            let host = host.clone();
            forwards.insert(port, Target { host, port });
        }
        ensure!(
            forwards.len() <= MAX_FORWARDS,
            "{origin}: at most {MAX_FORWARDS} ports can be forwarded"
        );
    }
    Ok(forwards)
}

pub(super) fn add(settings: &Settings, forwards: &BTreeMap<u16, Target>, rules: &mut Rules) {
    let ports = &mut rules.ports;
    let mut free_ports = (FIRST_OWN_PORT..=u16::MAX).filter(|port| !forwards.contains_key(port));
    ports.proxy_port = free_ports.next().unwrap_or(FIRST_OWN_PORT);
    if !settings.no_capture {
        ports.capture_port = free_ports.next();
    }
    ports.capture_loopback_dns = !Path::new("/etc/resolv.conf").exists();
    ports.forwards = forwards.keys().copied().collect();

    // Any other proxy is out of reach, and its URL may hold a password.
    rules.variables.retain(|name, _| !names_a_proxy(name));
    for (name, value) in engine::proxy_variables((Ipv4Addr::LOCALHOST, ports.proxy_port).into()) {
        rules.variables.insert(name.into(), value.into());
    }
    send_names_to_the_stub(&mut rules.paths);
}

fn names_a_proxy(variable: &OsStr) -> bool {
    let name = variable.to_string_lossy().to_ascii_lowercase();
    name.ends_with("_proxy") || name.ends_with("-proxy") || name == "npm_config_noproxy"
}

/// Every name but the sandbox's own goes to the DNS stub, which keeps the name for the rules. The
/// proxy reads the machine's real files.
fn send_names_to_the_stub(paths: &mut PathRules) {
    let system = rustix::system::uname();
    let hosts = format!(
        "127.0.0.1 localhost\n\
         ::1 localhost ip6-localhost ip6-loopback\n\
         127.0.1.1 {}\n",
        system.nodename().to_string_lossy()
    );
    paths.add("/etc/hosts", Effect::Replace(hosts.into()));
    let resolvers = format!("nameserver {NAMESERVER}\n");
    paths.add("/etc/resolv.conf", Effect::Replace(resolvers.into()));
    if let Ok(services) = std::fs::read_to_string("/etc/nsswitch.conf") {
        let is_about_hosts = |line: &str| line.trim_start().starts_with("hosts");
        let mut lines: Vec<_> = services
            .lines()
            .filter(|line| !is_about_hosts(line))
            .collect();
        lines.push("hosts: files dns\n");
        paths.add(
            "/etc/nsswitch.conf",
            Effect::Replace(lines.join("\n").into()),
        );
    }
}
