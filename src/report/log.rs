//! The audit log: one JSON line for each record, written by a thread of its own.
//!
//! A slow or full disk never holds traffic up. Records that cannot be kept are counted, and the
//! count goes to standard error, to the metrics, and into the log once it takes writes again.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use outgate_proxy::Record;
use serde::Serialize;

/// How much may wait for the disk.
const MAX_QUEUED: usize = 16 << 20;
/// Records gather for this long, so that a busy proxy makes few writes.
const GATHER: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_secs(1);
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
const MAX_PATH: usize = 512;

pub(crate) struct Log {
    pub(crate) path: PathBuf,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// Records that are queued or being written.
    unwritten: u64,
    lost: u64,
}

/// The keys are a stored format: add to them, and never change one.
#[derive(Default, Serialize)]
struct Line<'a> {
    time: String,
    client: Option<String>,
    protocol: Option<&'a str>,
    host: Option<String>,
    port: Option<u16>,
    decision: &'a str,
    reason: &'a str,
    rule: Option<String>,
    address: Option<IpAddr>,
    sent: u64,
    received: u64,
    ms: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost: Option<u64>,
}

impl Line<'_> {
    fn encode(self) -> Vec<u8> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut line = serde_json::to_vec(&Self { time, ..self }).unwrap_or_default();
        line.push(b'\n');
        line
    }
}

impl Log {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        let file =
            append(path, 0).with_context(|| format!("cannot open the log {}", path.display()))?;
        let path = if file.metadata()?.is_file() {
            path.canonicalize()?
        } else {
            path.to_owned()
        };
        let log = Arc::new(Self {
            path,
            queue: Mutex::default(),
            changed: Condvar::new(),
        });
        let writer = log.clone();
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || writer.write_forever(file))?;
        Ok(log)
    }

    pub(crate) fn record(&self, record: &Record) {
        let (method, path) = record.request().unzip();
        let line = Line {
            client: Some(record.client.to_string()),
            protocol: Some(record.protocol.as_str()),
            host: record.host.as_ref().map(ToString::to_string),
            port: record.port,
            decision: record.decision(),
            reason: record.reason(),
            rule: record.rule.as_ref().map(|rule| rule.pattern.to_string()),
            address: record.address,
            sent: record.sent,
            received: record.received,
            ms: record.duration.as_millis(),
            method: method.map(|method| &method[..method.len().min(32)]),
            path: path.map(|path| &path[..path.floor_char_boundary(MAX_PATH)]),
            detail: record.outcome.as_ref().err().map(ToString::to_string),
            ..Line::default()
        };
        let (line, mut queue) = (line.encode(), self.lock());
        if queue.lines.len() + line.len() > MAX_QUEUED {
            queue.lost += 1;
            return;
        }
        if queue.lines.is_empty() {
            self.changed.notify_all();
        }
        queue.lines.extend(line);
        queue.unwritten += 1;
    }

    pub(crate) fn lost(&self) -> u64 {
        self.lock().lost
    }

    /// Waits a bounded time for the disk, and says how many records never reached it.
    pub(crate) fn finish(&self) {
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), FLUSH_DEADLINE, |queue| queue.unwritten > 0);
        let queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        if queue.lost + queue.unwritten > 0 {
            tracing::warn!(
                "the log {} lost {} records",
                self.path.display(),
                queue.lost + queue.unwritten
            );
        }
    }

    fn write_forever(&self, mut file: File) {
        let (mut reported, mut torn, mut failing) = (0, false, false);
        loop {
            drop(
                self.changed
                    .wait_timeout_while(self.lock(), RETRY, |queue| queue.lines.is_empty()),
            );
            std::thread::sleep(GATHER);
            let (lines, lost) = {
                let mut queue = self.lock();
                (std::mem::take(&mut queue.lines), queue.lost)
            };
            self.follow_rotation(&mut file);
            if lost > reported {
                let gap = Line {
                    decision: "error",
                    reason: "records-lost",
                    lost: Some(lost - reported),
                    ..Line::default()
                };
                if write(&mut file, &gap.encode(), &mut torn).is_ok() {
                    tracing::warn!(
                        "the log {} lost {} records",
                        self.path.display(),
                        lost - reported
                    );
                    reported = lost;
                }
            }
            let count = |lines: &[u8]| lines.iter().filter(|&&byte| byte == b'\n').count() as u64;
            let outcome = write(&mut file, &lines, &mut torn);
            if let (Err((error, _)), false) = (&outcome, failing) {
                tracing::warn!(
                    "cannot write the log {}, so records are being lost: {error}",
                    self.path.display()
                );
            }
            failing = outcome.is_err() || (failing && lines.is_empty());
            let mut queue = self.lock();
            queue.lost += outcome.map_or_else(|(_, rest)| count(rest), |()| 0);
            queue.unwritten -= count(&lines);
            self.changed.notify_all();
        }
    }

    /// A symlink or a FIFO in the file's place could be the confined command's, so neither is opened.
    fn follow_rotation(&self, file: &mut File) {
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        let Some(open) = file.metadata().ok().filter(std::fs::Metadata::is_file) else {
            return;
        };
        let flags = (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK)
            .bits()
            .cast_signed();
        if self.path.metadata().map(identity).ok() != Some(identity(open))
            && let Some(new) = append(&self.path, flags)
                .ok()
                .filter(|new| new.metadata().is_ok_and(|it| it.is_file()))
        {
            *file = new;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn append(path: &Path, flags: i32) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(flags)
        .open(path)
}

/// On failure, gives what was not written. `torn` tracks a half line, which the next write ends.
fn write<'a>(
    file: &mut File,
    mut lines: &'a [u8],
    torn: &mut bool,
) -> Result<(), (io::Error, &'a [u8])> {
    if *torn && !lines.is_empty() {
        file.write_all(b"\n").map_err(|error| (error, lines))?;
    }
    while !lines.is_empty() {
        let count = match file.write(lines) {
            Ok(0) => return Err((io::ErrorKind::WriteZero.into(), lines)),
            written => written.map_err(|error| (error, lines))?,
        };
        (*torn, lines) = (lines[count - 1] != b'\n', &lines[count..]);
    }
    Ok(())
}
