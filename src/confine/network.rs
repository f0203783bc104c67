//! The network as the command sees it: proxy variables, name resolution and forwarded ports.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use outgate_matcher::{Action, Ports, Target};
use outgate_proxy::NAMESERVER;
use outgate_sandbox::{Effect, PathRules, Rules};

use crate::context::Variables;
use crate::settings::Settings;
use crate::{engine, registry};

/// This is above the ephemeral range and the ports that servers like, so those stay the command's.
const FIRST_OWN_PORT: u16 = 61_128;
/// Each forwarded port takes two listeners.
const MAX_FORWARDS: usize = 1024;

/// The words that come before `_proxy` in the variables by which programs find a proxy.
const PROXIED_PROTOCOLS: &[&str] = &[
    "http", "https", "all", "no", "ftp", "ws", "wss", "grpc", "rsync", "socks", "socks5",
];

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
    let ports = &mut rules.network;
    let mut free_ports = (FIRST_OWN_PORT..=u16::MAX).filter(|port| !forwards.contains_key(port));
    ports.proxy_port = free_ports.next().unwrap_or(FIRST_OWN_PORT);
    if settings.capture != Some(false) {
        ports.capture_port = free_ports.next();
    }
    ports.capture_loopback_dns = !Path::new("/etc/resolv.conf").exists();
    ports.forwards = forwards.keys().copied().collect();

    set_proxy_variables(settings, ports.proxy_port, &mut rules.variables);
    if settings.has_no_namespaces() {
        ask_names_over_tcp(&mut rules.variables);
    } else {
        send_names_to_the_stub(&mut rules.paths);
    }
}

/// Without a namespace UDP stays closed, and only a query over TCP can be led to the DNS stub. glibc
/// takes these from the environment. The proxy applies the machine's search domains itself.
fn ask_names_over_tcp(variables: &mut Variables) {
    variables.insert("RES_OPTIONS".into(), "use-vc ndots:0".into());
    variables.insert("LOCALDOMAIN".into(), ".".into());
}

fn set_proxy_variables(settings: &Settings, port: u16, variables: &mut Variables) {
    let wishes = &settings.environment;
    let is_wished = |name: &OsStr| {
        wishes.keep.iter().any(|kept| name == kept.as_str())
            || wishes.set.iter().any(|(set, _)| name == set.as_str())
    };
    variables.retain(|name, value| is_wished(name) || !is_about_another_proxy(name, value));
    for (name, value) in engine::proxy_variables((Ipv4Addr::LOCALHOST, port).into()) {
        if wishes.set.iter().any(|(set, _)| *set == name) {
            tracing::warn!(
                "the value given for {name} is ignored, because outgate sets that variable itself"
            );
        }
        variables.insert(name.into(), value.into());
    }
}

/// Any other proxy is out of reach, and its URL may hold a password. An application's own variable,
/// such as `TRUST_PROXY`, is neither.
fn is_about_another_proxy(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let mut words = name.rsplit(['_', '-']);
    match words.next() {
        Some("noproxy") => registry::is_setting(&name),
        Some("proxy") => {
            words
                .next()
                .is_some_and(|word| PROXIED_PROTOCOLS.contains(&word))
                || registry::is_setting(&name)
                || value.as_encoded_bytes().contains(&b'@')
        }
        _ => false,
    }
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
    // Without this file, the C library asks the stub anyway.
    if let Ok(services) = std::fs::read("/etc/nsswitch.conf") {
        let services = String::from_utf8_lossy(&services);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_dropped(variable: &str) -> bool {
        let (name, value) = variable.split_once('=').unwrap();
        is_about_another_proxy(name.as_ref(), value.as_ref())
    }

    #[test]
    fn variables_that_lead_to_another_proxy_are_dropped() {
        for variable in [
            "ALL_PROXY=socks5://proxy.example.com",
            "GLOBAL_AGENT_HTTP_PROXY=http://proxy.example.com",
            "npm_config_https-proxy=http://proxy.example.com",
            "npm_config_noproxy=example.com",
            "PIP_PROXY=proxy.example.com:3128",
            "CORP_PROXY=http://me:dummy@proxy.example.com",
        ] {
            assert!(is_dropped(variable), "{variable}");
        }
    }

    #[test]
    fn an_applications_own_variables_are_kept() {
        for variable in [
            "TRUST_PROXY=1",
            "VITE_API_PROXY=http://localhost:3000",
            "GOPROXY=direct",
            "NODE_USE_ENV_PROXY=1",
        ] {
            assert!(!is_dropped(variable), "{variable}");
        }
    }
}
