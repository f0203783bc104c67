//! Binds the sockets that `serve` listens on.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use ipnet::IpNet;
use outgate_proxy::Listener;

use crate::cli::flags::{Listen, Serve};

#[derive(Default)]
pub(super) struct Sockets {
    pub(super) listeners: Vec<NamedListener>,
    /// The addresses that the TCP listeners got.
    pub(super) proxy_addresses: Vec<SocketAddr>,
    pub(super) admin: Option<TcpListener>,
}

pub(super) struct NamedListener {
    pub(super) name: String,
    pub(super) listener: Listener,
}

impl Sockets {
    pub(super) fn bind(arguments: &Serve) -> Result<Self> {
        let mut sockets = Self::default();
        if let Some(address) = arguments.admin {
            sockets.admin = Some(bind_tcp(address, admin_clients(arguments))?);
        }
        for address in &arguments.listen {
            match address {
                Listen::Unix(path) => sockets.add_unix(path)?,
                Listen::Tcp(address) => sockets.add_tcp(*address, &arguments.allow_client)?,
            }
        }
        Ok(sockets)
    }

    fn add_tcp(&mut self, address: SocketAddr, clients: &[IpNet]) -> Result<()> {
        let listener = bind_tcp(address, clients)?;
        let bound = listener.local_addr()?;
        self.proxy_addresses.push(bound);
        self.listeners.push(NamedListener {
            name: bound.to_string(),
            listener: Listener::tcp(listener).only_from(clients.to_vec()),
        });
        Ok(())
    }

    fn add_unix(&mut self, path: &Path) -> Result<()> {
        let name = format!("unix:{}", path.display());
        remove_if_stale(path);
        let listener =
            UnixListener::bind(path).with_context(|| format!("cannot listen on {name}"))?;
        self.listeners.push(NamedListener {
            name,
            listener: Listener::unix(listener),
        });
        Ok(())
    }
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
