//! Turns empty namespaces into a small machine, with a network, a home and a project.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::dns::Resolver;
use super::origins::Hits;
use super::{origins, sh, write};

/// A tmpfs in the lab's mount namespace.
pub const ROOT: &str = "/srv";
/// The user's home.
pub const HOME: &str = "/srv/home";
/// The folder that each test starts in.
pub const PROJECT: &str = "/srv/project";
/// The address that most names resolve to.
pub const PUBLIC: &str = "192.175.48.10";

/// A test's view of the lab's servers.
pub struct Lab {
    resolver: Arc<Resolver>,
    hits: Hits,
}

impl Lab {
    /// Sets up the current namespaces, which must be those that [`again`](super::again) made.
    pub fn start() -> Self {
        set_up_network();
        set_up_files();
        raise_descriptor_limit();
        Self {
            resolver: Resolver::start(),
            hits: origins::start(),
        }
    }

    /// Whether the DNS server was asked about a name that holds `part`.
    pub fn looked_up(&self, part: &str) -> bool {
        let names = self.resolver.names_asked.lock().unwrap();
        names.iter().any(|name| name.contains(part))
    }

    /// Makes the DNS server leave queries unanswered.
    pub fn stop_dns(&self) {
        self.resolver.is_down.store(true, Ordering::Relaxed);
    }

    /// Makes the DNS server answer again.
    pub fn resume_dns(&self) {
        self.resolver.is_down.store(false, Ordering::Relaxed);
    }

    /// One line for each HTTP request that reached the origin.
    pub fn hits(&self) -> Vec<String> {
        self.hits.lock().unwrap().clone()
    }

    /// The `Authorization` field of each request that reached the origin, or "" where it had none.
    pub fn authorizations(&self) -> Vec<String> {
        let mut fields = Vec::new();
        for hit in self.hits() {
            let (_, field) = hit.split_once("auth=").unwrap();
            fields.push(field.to_owned());
        }
        fields
    }
}

/// Every range is routed to loopback. Only 192.175.48.2 is on an interface, and so the machine's own.
fn set_up_network() {
    let script = "set -e
        ip link set lo up
        ip route add local 192.175.48.0/24 dev lo
        ip route add local 10.9.0.0/24 dev lo
        ip route add local 198.18.0.0/15 dev lo
        ip -6 route add local 2620:4f:8000::/64 dev lo
        ip addr add 192.175.48.2/32 dev lo
        echo reno >/proc/sys/net/ipv4/tcp_congestion_control";
    sh(script).ok();
}

fn set_up_files() {
    mount("lab", ROOT, "tmpfs", MountFlags::empty(), None).unwrap();

    let resolver_settings = "nameserver 127.0.0.53\nsearch corp.example.com\noptions timeout:1\n";
    write("/srv/resolv.conf", resolver_settings);
    mount_bind("/srv/resolv.conf", "/etc/resolv.conf").unwrap();

    let hosts = format!("127.0.0.1 localhost\n{PUBLIC} hostsfile.test\n");
    write("/srv/hosts", hosts);
    mount_bind("/srv/hosts", "/etc/hosts").unwrap();

    let git_settings = "[user]\nname = lab\nemail = lab@example.com\n";
    write("/srv/home/.gitconfig", git_settings);

    std::fs::create_dir(PROJECT).unwrap();
    std::env::set_current_dir(PROJECT).unwrap();
}

/// This process holds both the client's and the origin's end of every connection.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
}
