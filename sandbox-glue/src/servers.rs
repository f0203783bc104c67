//! Tells which ports the command's servers listen on, without disturbing them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use rustix::process::Pid;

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
        let table = |name| File::open(format!("/proc/{}/net/{name}", self.init.as_raw_pid()));
        let mut ports = listening_in(table("tcp")?)?;
        match table("tcp6") {
            // The machine has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => ports.extend(listening_in(opened?)?),
        }
        Ok(ports)
    }
}

fn listening_in(table: File) -> io::Result<BTreeSet<u16>> {
    const LISTENING: &str = "0A";
    let mut ports = BTreeSet::new();
    for line in BufReader::new(table).lines().skip(1).take(MAX_LISTENERS) {
        let line = line?;
        let fields: Vec<_> = line.split_whitespace().collect();
        // The listeners come first.
        let [_, local, _, LISTENING, ..] = fields[..] else {
            break;
        };
        let port = local.rsplit(':').next().unwrap_or_default();
        ports.insert(u16::from_str_radix(port, 16).map_err(io::Error::other)?);
    }
    Ok(ports)
}
