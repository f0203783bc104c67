//! Counts a session's records, in groups, for its report.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;
use outgate_matcher::Host;
use outgate_proxy::{Fault, Grant, Protocol, Record, Refusal};
use parking_lot::Mutex;

use super::package_tally::PackageTally;
use super::report::{ConnectionGroup, Connections, Report};
use crate::output::printable;
use crate::settings::Settings;

/// The command chooses its targets, so the number of groups needs a bound.
const MAX_GROUPS: usize = 1000;
const MAX_METHOD_SHOWN: usize = 20;
const MAX_PATH_SHOWN: usize = 100;

#[derive(Default)]
pub(super) struct Tally {
    reached: Mutex<Counts>,
    blocked: Mutex<Counts>,
    unlisted: Mutex<Counts>,
    failed: Mutex<Counts>,
    unreachable: Mutex<Counts>,
    packages: Mutex<PackageTally>,
    /// git and other programs look up the machine's own name, and do without an answer. Only with
    /// mounts can a hosts file keep that question from the proxy.
    machines_name: Option<Host>,
}

#[derive(Default)]
struct Counts {
    total: u64,
    groups: HashMap<GroupKey, Sums>,
}

#[derive(Default)]
struct Sums {
    count: u64,
    sent: u64,
    received: u64,
}

/// What the connections of one group have in common.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    host: Option<Host>,
    port: Option<u16>,
    code: &'static str,
    reason: Cow<'static, str>,
    fix: Option<String>,
    note: Option<String>,
}

impl Tally {
    pub(super) fn new(settings: &Settings) -> Self {
        let mut machines_name = None;
        if settings.has_no_namespaces() {
            let system = rustix::system::uname();
            machines_name = system.nodename().to_string_lossy().parse().ok();
        }
        Self {
            packages: Mutex::new(PackageTally::new(settings)),
            machines_name,
            ..Self::default()
        }
    }

    pub(super) fn record(&self, record: &Record) {
        if let Some(package) = &record.package {
            self.packages.lock().record(record, package);
        }
        let refusal = match &record.outcome {
            Ok(grant) => return self.record_grant(record, *grant),
            Err(refusal) => refusal,
        };
        if self.is_lookup_of_machine(record) {
            return;
        }
        let counts = match refusal {
            _ if refusal.is_denial() => &self.blocked,
            Refusal::Failed(Fault::Tls | Fault::Parent | Fault::Loop | Fault::Busy, _) => {
                &self.failed
            }
            _ => &self.unreachable,
        };
        let key = GroupKey::refused(record, refusal);
        counts.lock().add(key, record);
    }

    fn is_lookup_of_machine(&self, record: &Record) -> bool {
        record.protocol == Protocol::Dns
            && record.host.is_some()
            && record.host == self.machines_name
    }

    fn record_grant(&self, record: &Record, grant: Grant) {
        let key = GroupKey::new(record, "allowed".into());
        self.reached.lock().add(key, record);
        if grant == Grant::Unlisted {
            let mut key = GroupKey::refused(record, &Refusal::Declined);
            key.reason = "not in the allowlist".into();
            self.unlisted.lock().add(key, record);
        }
    }

    /// A report with the command's `status`, the connections and the packages filled in.
    pub(super) fn report(&self, status: u8) -> Report {
        Report {
            status,
            reached: self.reached.lock().connections(),
            blocked: self.blocked.lock().connections(),
            unlisted: self.unlisted.lock().connections(),
            failed: self.failed.lock().connections(),
            unreachable: self.unreachable.lock().connections(),
            packages: self.packages.lock().report(status),
            ..Report::default()
        }
    }
}

impl Counts {
    fn add(&mut self, key: GroupKey, record: &Record) {
        self.total += 1;
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key) {
            return;
        }
        let sums = self.groups.entry(key).or_default();
        sums.count += 1;
        sums.sent += record.sent;
        sums.received += record.received;
    }

    fn connections(&self) -> Connections {
        let mut groups = Vec::new();
        for (key, sums) in &self.groups {
            groups.push(ConnectionGroup {
                host: key.host.clone(),
                port: key.port,
                count: sums.count,
                sent: sums.sent,
                received: sums.received,
                code: key.code,
                reason: key.reason.to_string(),
                fix: key.fix.clone(),
                note: key.note.clone(),
            });
        }
        groups.sort_by_cached_key(|group| {
            (Reverse(group.count), group.target(), group.reason.clone())
        });
        Connections {
            count: self.total,
            groups,
        }
    }
}

impl GroupKey {
    fn new(record: &Record, reason: Cow<'static, str>) -> Self {
        Self {
            host: record.host.clone(),
            port: record.port,
            code: record.reason(),
            reason,
            fix: None,
            note: None,
        }
    }

    fn refused(record: &Record, refusal: &Refusal) -> Self {
        let reason = match (&record.package, record.request()) {
            (Some(package), _) if matches!(refusal, Refusal::Package(_)) => {
                format!("{}: {refusal}", package.label)
            }
            (_, Some((method, path))) if refusal.concerns_one_request() => {
                format!("{method:.MAX_METHOD_SHOWN$} {path:.MAX_PATH_SHOWN$}: {refusal}")
            }
            _ => refusal.to_string(),
        };
        let mut key = Self::new(record, printable(&reason).into());
        key.note = refusal.note().as_deref().map(printable);
        if let Some(host) = &record.host {
            key.fix = refusal.fix(host, record.port);
        }
        key
    }
}
