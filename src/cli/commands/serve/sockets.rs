//! Binds the sockets that `serve` listens on.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use ipnet::IpNet;
use outgate_proxy::{Listener, ListenerTls};

use super::tls;
use crate::cli::flags::Serve;
use crate::settings::Listen;

#[derive(Default)]
pub(super) struct Sockets {
    pub(super) listeners: Vec<BoundListener>,
    /// What a client's entry calls each listener.
    pub(super) names: Vec<String>,
    /// The addresses that the TCP listeners got.
    pub(super) proxy_addresses: Vec<SocketAddr>,
    pub(super) admin: Option<TcpListener>,
}

pub(super) struct BoundListener {
    /// What the line that announces the listener calls it.
    pub(super) shown: String,
    pub(super) listener: Listener,
}

impl Sockets {
    pub(super) fn bind(arguments: &Serve) -> Result<Self> {
        let tls = tls::for_listeners(arguments)?;
        warn_of_balancers_everywhere(&arguments.proxy_protocol);
        let mut sockets = Self::default();
        if let Some(address) = arguments.admin {
            sockets.admin = Some(bind_tcp(address, admin_clients(arguments))?);
        }
        for address in &arguments.listen {
            match address {
                Listen::Unix(path) => sockets.add_unix(path)?,
                Listen::Tcp(address) => sockets.add_tcp(*address, arguments, None)?,
                Listen::Tls(address) => sockets.add_tcp(*address, arguments, tls.clone())?,
            }
        }
        Ok(sockets)
    }

    fn add_tcp(
        &mut self,
        address: SocketAddr,
        arguments: &Serve,
        tls: Option<ListenerTls>,
    ) -> Result<()> {
        let socket = bind_tcp(address, &arguments.allow_client)?;
        let bound = socket.local_addr()?;
        self.proxy_addresses.push(bound);
        let balancers = arguments.proxy_protocol.clone();
        let mut listener = Listener::tcp(socket).behind_balancers(balancers);
        if let Some(ranges) = client_ranges(arguments) {
            listener = listener.only_from(ranges);
        }
        match tls {
            Some(tls) => self.add(
                &Listen::Tls(bound),
                format!("tls:{bound}"),
                listener.with_tls(tls),
            ),
            None => self.add(&Listen::Tcp(bound), bound.to_string(), listener),
        }
    }

    fn add_unix(&mut self, path: &Path) -> Result<()> {
        let name = format!("unix:{}", path.display());
        remove_if_stale(path);
        let listener =
            UnixListener::bind(path).with_context(|| format!("cannot listen on {name}"))?;
        self.add(
            &Listen::Unix(path.to_owned()),
            name,
            Listener::unix(listener),
        )
    }

    fn add(&mut self, address: &Listen, shown: String, listener: Listener) -> Result<()> {
        let name = address.name()?;
        self.listeners.push(BoundListener {
            shown,
            listener: listener.named(&name),
        });
        self.names.push(name);
        Ok(())
    }
}

/// Where clients may come from, besides loopback. `None` allows all.
pub(super) fn client_ranges(arguments: &Serve) -> Option<Vec<IpNet>> {
    // Only a listener on loopback can have no ranges. It leaves the choice to any balancer.
    if arguments.allow_client.is_empty() && !arguments.proxy_protocol.is_empty() {
        return None;
    }
    Some(arguments.allow_client.clone())
}

pub(super) fn admin_clients(arguments: &Serve) -> &[IpNet] {
    if arguments.allow_admin.is_empty() {
        &arguments.allow_client
    } else {
        &arguments.allow_admin
    }
}

/// Call it once the listeners are closed.
pub(super) fn remove_unix_sockets(arguments: &Serve) {
    for address in &arguments.listen {
        if let Listen::Unix(path) = address {
            remove_if_stale(path);
        }
    }
}

fn warn_of_balancers_everywhere(balancers: &[IpNet]) {
    for range in balancers {
        if range.prefix_len() == 0 {
            tracing::warn!(
                "--proxy-protocol {range} lets whoever can connect claim any address, \
                 and so pass --allow-client and every `from`; name only the balancers"
            );
        }
    }
}

fn bind_tcp(address: SocketAddr, clients: &[IpNet]) -> Result<TcpListener> {
    ensure!(
        address.ip().is_loopback() || !clients.is_empty(),
        "{address} is not on loopback, so others could use it: say who may with --allow-client CIDR"
    );
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

/// Removes a socket that nobody listens on, and nothing else.
fn remove_if_stale(path: &Path) {
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && let Err(error) = UnixStream::connect(path)
        && error.kind() == io::ErrorKind::ConnectionRefused
    {
        let _ = std::fs::remove_file(path);
    }
}
