//! Reads the machine's settings for names, and looks names up by them.

use std::fs::{self, Metadata};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use hickory_proto::rr::{RData, RecordType};
use outgate_matcher::Domain;

use super::hosts::HostsFile;
use super::nameservers::Nameservers;
use super::question::RecordSet;
use super::resolv_conf::{ResolvConf, Surroundings};
use super::search::Search;
use super::{CheckExpansion, Found};
use crate::{Fault, Refusal};

const RESOLV_CONF: &str = "/etc/resolv.conf";
const HOSTS: &str = "/etc/hosts";
/// What was read from the files is trusted for this long before they are checked for changes.
pub(super) const FILES_TTL: Duration = Duration::from_secs(1);
/// The most addresses of one family that are used.
const MAX_ADDRESSES: usize = 16;

/// The machine's way of resolving names, as its files described it at one time.
///
/// A file that cannot be read fails each lookup that needs it. It could block a name, or say that
/// only certain servers may see names.
pub(super) struct SystemResolver {
    stamps: [Option<Stamp>; 2],
    hosts: Result<HostsFile, Refusal>,
    nameservers: Result<Nameservers, Refusal>,
}

/// This changes when a file is edited or replaced, even by a tool that keeps its modification time.
#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl SystemResolver {
    pub(super) fn read() -> Self {
        // The stamps are taken first, so that a change during the reading is noticed later.
        let stamps = stamp_files();
        let hosts = read_settings(HOSTS).map(|text| HostsFile::parse(&text));
        let resolv_conf =
            read_settings(RESOLV_CONF).map(|text| ResolvConf::parse(&text, &read_surroundings()));
        Self {
            stamps,
            hosts,
            nameservers: resolv_conf.map(Nameservers::new),
        }
    }

    /// A failure to read may pass with no change to the file, as when descriptors have run out.
    pub(super) fn is_up_to_date(&self) -> bool {
        self.hosts.is_ok() && self.nameservers.is_ok() && self.stamps == stamp_files()
    }

    /// As in the C library, search domains play no part in the hosts file.
    pub(super) fn find_in_hosts_file(&self, name: &Domain) -> Result<Option<Found>, Refusal> {
        let hosts = self.hosts.as_ref().map_err(Refusal::clone)?;
        let Some(addresses) = hosts.addresses_of(name) else {
            return Ok(None);
        };
        Ok(Some(Found::as_written(limit_each_family(addresses))))
    }

    pub(super) fn plan_search<'a>(
        &self,
        name: &'a Domain,
        check: impl CheckExpansion,
    ) -> Result<Search<'a>, Refusal> {
        Ok(Search::plan(name, self.nameservers()?.settings(), check))
    }

    /// Also returns how long the addresses may be cached.
    pub(super) async fn find_addresses(
        &self,
        search: &Search<'_>,
    ) -> Result<(Found, Duration), Refusal> {
        let nameservers = self.nameservers()?;
        let kinds: &[RecordType] = if nameservers.settings().no_aaaa {
            &[RecordType::A]
        } else {
            &[RecordType::A, RecordType::AAAA]
        };
        let (owner, records) = search.run(|name| nameservers.ask(name, kinds)).await?;
        let addresses: Vec<_> = records.data.iter().filter_map(RData::ip_addr).collect();
        let mut found = Found::as_written(limit_each_family(&addresses));
        if owner != search.name() {
            found.expansion = Some(Arc::new(owner.clone()));
        }
        Ok((found, records.ttl))
    }

    pub(super) async fn find_records(
        &self,
        search: &Search<'_>,
        kind: RecordType,
    ) -> Result<RecordSet, Refusal> {
        let nameservers = self.nameservers()?;
        let kinds = [kind];
        let (_owner, records) = search.run(|name| nameservers.ask(name, &kinds)).await?;
        Ok(records)
    }

    fn nameservers(&self) -> Result<&Nameservers, Refusal> {
        self.nameservers.as_ref().map_err(Refusal::clone)
    }
}

/// A file that does not exist is an empty one. Bytes that are not UTF-8 spoil only their own word.
fn read_settings(path: &str) -> Result<String, Refusal> {
    match fs::read(path) {
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes);
            Ok(text.trim_start_matches('\u{feff}').to_owned())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Fault::Lookup.because(format_args!("cannot read {path}: {error}"))),
    }
}

fn read_surroundings() -> Surroundings {
    let variable = |name| Some(env::var_os(name)?.to_string_lossy().into_owned());
    let system = rustix::system::uname();
    Surroundings {
        local_domain: variable("LOCALDOMAIN"),
        res_options: variable("RES_OPTIONS"),
        host_name: system.nodename().to_string_lossy().into_owned(),
    }
}

fn stamp_files() -> [Option<Stamp>; 2] {
    [RESOLV_CONF, HOSTS].map(|path| fs::metadata(path).ok().map(Stamp::from))
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        }
    }
}

/// The IPv4 addresses come first.
fn limit_each_family(addresses: &[IpAddr]) -> Arc<[IpAddr]> {
    let v4 = addresses.iter().filter(|address| address.is_ipv4());
    let v6 = addresses.iter().filter(|address| address.is_ipv6());
    v4.take(MAX_ADDRESSES)
        .chain(v6.take(MAX_ADDRESSES))
        .copied()
        .collect()
}
