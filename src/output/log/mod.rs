//! The audit log: one JSON line for each record, written by a thread of its own.
//!
//! A slow or full disk never holds traffic up. Records that cannot be kept are counted. The count
//! goes to standard error, to the metrics, and into the log once that takes writes again.

mod file;
mod line;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use outgate_proxy::Record;
use parking_lot::{Condvar, Mutex};

use self::file::LogFile;
use self::line::Line;
use crate::threads;

/// How many bytes may wait for the disk.
const MAX_QUEUED: usize = 16 << 20;
/// Records gather for this long, so that a busy proxy makes few writes.
const GATHER: Duration = Duration::from_millis(5);
/// With nothing new to write, the writer still wakes this often, to note earlier losses.
const RETRY: Duration = Duration::from_secs(1);
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

pub(crate) struct Log {
    pub(crate) path: PathBuf,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// How many records are queued or being written.
    unwritten: u64,
    lost: u64,
    is_finished: bool,
}

/// The state of the thread that writes.
struct Writer {
    log: Arc<Log>,
    file: LogFile,
    losses_noted: u64,
    /// The last write failed, and that has been said.
    is_failing: bool,
}

impl Log {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        let file = LogFile::open(path)
            .with_context(|| format!("cannot open the log {}", path.display()))?;
        let log = Arc::new(Self {
            path: file.path().to_owned(),
            queue: Mutex::default(),
            changed: Condvar::new(),
        });
        let writer = Writer {
            log: log.clone(),
            file,
            losses_noted: 0,
            is_failing: false,
        };
        threads::spawn("log", move || writer.run())?;
        Ok(log)
    }

    pub(crate) fn record(&self, record: &Record) {
        let line = Line::of_record(record).encode();
        let mut queue = self.queue.lock();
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
        self.queue.lock().lost
    }

    /// Waits a bounded time for the disk, says how many records never reached it, and ends the thread.
    pub(crate) fn finish(&self) {
        let mut queue = self.queue.lock();
        self.changed
            .wait_while_for(&mut queue, |queue| queue.unwritten > 0, FLUSH_DEADLINE);
        queue.is_finished = true;
        self.changed.notify_all();
        let missing = queue.lost + queue.unwritten;
        if missing > 0 {
            self.warn_of_loss(missing);
        }
    }

    fn warn_of_loss(&self, count: u64) {
        tracing::warn!("the log {} lost {count} records", self.path.display());
    }

    /// Waits for lines, and takes them all. Gives `None` once the log is finished.
    fn take_lines(&self) -> Option<Vec<u8>> {
        let mut queue = self.queue.lock();
        let is_idle = |queue: &mut Queue| queue.lines.is_empty() && !queue.is_finished;
        self.changed.wait_while_for(&mut queue, is_idle, RETRY);
        if queue.is_finished {
            return None;
        }
        drop(queue);
        std::thread::sleep(GATHER);
        Some(std::mem::take(&mut self.queue.lock().lines))
    }
}

impl Writer {
    fn run(mut self) {
        while let Some(lines) = self.log.take_lines() {
            self.file.follow_rotation();
            self.note_losses();
            if lines.is_empty() {
                continue;
            }
            let lost = self.write(&lines);
            let mut queue = self.log.queue.lock();
            queue.lost += lost;
            queue.unwritten -= count_lines(&lines);
            self.log.changed.notify_all();
        }
    }

    fn note_losses(&mut self) {
        let lost = self.log.lost();
        let new_losses = lost - self.losses_noted;
        if new_losses > 0
            && self
                .file
                .append(&Line::of_loss(new_losses).encode())
                .is_ok()
        {
            self.log.warn_of_loss(new_losses);
            self.losses_noted = lost;
        }
    }

    /// Returns how many of the lines were lost.
    fn write(&mut self, lines: &[u8]) -> u64 {
        let Err(failure) = self.file.append(lines) else {
            self.is_failing = false;
            return 0;
        };
        if !self.is_failing {
            let path = self.log.path.display();
            tracing::warn!(
                "cannot write the log {path}, so records are being lost: {}",
                failure.error
            );
        }
        self.is_failing = true;
        count_lines(failure.unwritten)
    }
}

fn count_lines(lines: &[u8]) -> u64 {
    lines.iter().filter(|&&byte| byte == b'\n').count() as u64
}
