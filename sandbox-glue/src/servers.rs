//! Tells which ports the command's servers listen on, without disturbing them.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use rustix::process::Pid;

use crate::tcp_table::tcp_servers;

/// The command can listen on tens of thousands.
const MAX_LISTENERS: usize = 4000;

/// A view of the TCP listeners in a sandbox's network. Without namespaces, that is the machine's.
#[derive(Clone, Copy, Debug)]
pub struct Servers {
    pub(crate) init: Pid,
}

impl Servers {
    /// The ports that are listened on just now, the sandbox's own included.
    pub fn ports(self) -> io::Result<BTreeSet<u16>> {
        let tables = PathBuf::from(format!("/proc/{}/net", self.init.as_raw_pid()));
        let mut ports = BTreeSet::new();
        for table in ["tcp", "tcp6"] {
            let servers = tcp_servers(&tables.join(table), MAX_LISTENERS)?;
            ports.extend(servers.iter().map(|server| server.address.port()));
        }
        Ok(ports)
    }
}
