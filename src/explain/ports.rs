//! What has no path: the machine's localhost ports and abstract sockets, and the command's servers.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use outgate_matcher::{Action, Policy, Target};
use outgate_sandbox::tcp_servers;

use super::{Refusal, RefusalKind, Scene};

const TABLES: &str = "/proc/thread-self/net";
const MAX_ABSTRACT_SOCKETS: usize = 1000;
/// Only root can listen below this port.
const FIRST_FREE_PORT: u16 = 1024;
/// It turns 80 into 8080.
const PORT_SHIFT: u16 = 8000;

#[derive(Default)]
pub(super) struct Ports {
    wanted: BTreeSet<u16>,
    served: BTreeSet<u16>,
    abstract_sockets: BTreeSet<String>,
}

impl Ports {
    pub(super) fn add_connection(&mut self, port: u16) {
        self.wanted.insert(port);
    }

    pub(super) fn add_server(&mut self, port: u16) {
        self.served.insert(port);
    }

    pub(super) fn add_abstract_socket(&mut self, name: &[u8]) {
        if self.abstract_sockets.len() < MAX_ABSTRACT_SOCKETS {
            // The kernel's table spells a zero like this.
            let name = String::from_utf8_lossy(name).replace('\0', "@");
            self.abstract_sockets.insert(format!("@{name}"));
        }
    }

    /// The command has ended, so whatever still listens is the machine's.
    pub(super) fn refusals(&self, scene: &Scene) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        for row in unix_sockets() {
            let name = row.rsplit(' ').next().unwrap_or_default();
            let reason = "it is abstract, so no flag opens it";
            if self.abstract_sockets.contains(name) {
                let refusal = Refusal::new(RefusalKind::Socket, name, reason);
                // Each of its connections has a row too.
                if !refusals.contains(&refusal) {
                    refusals.push(refusal);
                }
            }
        }
        let taken = ports_on_localhost();
        for port in self.wanted.difference(&self.served) {
            if taken.contains(port) {
                refusals.push(closed_port(*port, scene));
            }
        }
        // Without a network of its own, the command's servers are on the machine's loopback already.
        if scene.has_mounts() {
            let published = &scene.settings.publish;
            for &port in &self.served {
                if !published.iter().any(|known| known.inner == port) {
                    refusals.push(unpublished_server(port, &taken, scene));
                }
            }
        }
        refusals
    }
}

fn closed_port(port: u16, scene: &Scene) -> Refusal {
    let target = format!("localhost:{port}");
    let refusal = |reason: &str| Refusal::new(RefusalKind::Port, &target, reason);
    if let Some(origin) = denial_of(port, scene) {
        return refusal(&format!("denied by the rule at {origin}"));
    }
    if let Some(origin) = &scene.settings.locks.hosts {
        return refusal(&format!(
            "the administrator lets no flag open a port ({origin})"
        ));
    }
    let is_dockers = matches!(port, 2375 | 2376);
    Refusal {
        fix: Some(format!("--allow {target}")),
        warning: is_dockers.then(|| super::warnings::ENGINE.to_owned()),
        ..refusal("the sandbox has its own localhost")
    }
}

fn denial_of(port: u16, scene: &Scene) -> Option<String> {
    let rules = scene.settings.rules.iter();
    let denials = rules.filter(|rule| rule.action == Action::Deny);
    let policy = Policy::from_rules(denials.cloned()).ok()?;
    for host in ["localhost", "127.0.0.1"] {
        let target = Target::parse(host, Some(port)).ok()?;
        if let Err(denial) = policy.check_denied(&target) {
            return Some(denial.by.rule()?.origin.to_string());
        }
    }
    None
}

fn unpublished_server(port: u16, taken: &BTreeSet<u16>, scene: &Scene) -> Refusal {
    let refusal = |reason: &str| Refusal::new(RefusalKind::Server, &format!("port {port}"), reason);
    if let Some(origin) = &scene.settings.locks.publish {
        return refusal(&format!(
            "the administrator chooses what is published ({origin})"
        ));
    }
    let is_free = |outer: &u16| *outer >= FIRST_FREE_PORT && !taken.contains(outer);
    let first_other = if port < FIRST_FREE_PORT {
        port + PORT_SHIFT
    } else {
        port
    };
    let mut others = (first_other..=u16::MAX).chain(FIRST_FREE_PORT..port);
    let fix = match others.find(is_free) {
        Some(outer) if outer != port => format!("--publish {outer}:{port}"),
        _ => format!("--publish {port}"),
    };
    Refusal {
        fix: Some(fix),
        ..refusal("it listened inside only")
    }
}

/// The rows of the kernel's table of Unix sockets. They only explain, so an error just ends them.
fn unix_sockets() -> impl Iterator<Item = String> {
    let file = File::open(Path::new(TABLES).join("unix"));
    let rows = file
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n'));
    rows.map_while(Result::ok)
        .map(|row| String::from_utf8_lossy(&row).into_owned())
}

/// The ports of the listeners that localhost leads to.
fn ports_on_localhost() -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for table in ["tcp", "tcp6"] {
        let servers = tcp_servers(&Path::new(TABLES).join(table), usize::MAX);
        for server in servers.unwrap_or_default() {
            if localhost_leads_to(server.address.ip()) {
                ports.insert(server.address.port());
            }
        }
    }
    ports
}

fn localhost_leads_to(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::localhost_leads_to;

    #[test]
    fn only_a_listener_that_localhost_leads_to_counts() {
        let counts = |address: &str| localhost_leads_to(address.parse().unwrap());
        assert!(counts("127.0.0.1") && counts("::1") && counts("0.0.0.0"));
        assert!(!counts("10.9.0.10") && !counts("127.0.0.2"));
    }
}
