//! Ends a trial whose registry cannot be reached. Some managers would go on trying for minutes.

use std::time::{Duration, Instant};

use outgate_matcher::Host;
use outgate_proxy::Record;
use outgate_sandbox::Stopper;
use parking_lot::Mutex;

/// A manager with a second registry to fall back on has finished by then.
const PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::session) struct Watchdog {
    stopper: Stopper,
    progress: Mutex<Progress>,
}

enum Progress {
    Starting,
    /// Nothing has been reached yet, and only this host has failed since this time.
    Failing(Host, Instant),
    /// Some host was reached. One that fails now may be only for the manager's update check.
    Reached,
}

impl Watchdog {
    pub(in crate::session) fn new(stopper: Stopper) -> Self {
        Self {
            stopper,
            progress: Mutex::new(Progress::Starting),
        }
    }

    /// Stops the trial when a host keeps failing before any was reached.
    pub(in crate::session) fn record(&self, record: &Record) {
        let Some(host) = &record.host else {
            return;
        };
        // A lookup has no port, and says nothing about the host.
        if record.port.is_none() {
            return;
        }
        let mut progress = self.progress.lock();
        match (&*progress, &record.outcome) {
            (Progress::Reached, _) => {}
            (_, Ok(_)) => *progress = Progress::Reached,
            (Progress::Failing(failing, since), Err(_)) if failing == host => {
                if since.elapsed() >= PATIENCE {
                    self.stopper.kill();
                }
            }
            (_, Err(_)) => *progress = Progress::Failing(host.clone(), Instant::now()),
        }
    }
}
