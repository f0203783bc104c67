//! `--explain`: turns what a command tried into refusals, each with the flag that would lift it.
//!
//! The sandbox sends the attempts that its view does not allow. Those that would have worked on the
//! machine are entered in a ledger. At the end the ledger is folded, and each line gets its flag.
//!
//! The command chooses the paths, and a lookup can wait for ever on a dead mount. So threads of
//! their own look at them, and the session waits for those only until a deadline.

mod causes;
mod denials;
mod findings;
mod flags;
mod hooks;
mod ledger;
mod machine;
mod ports;
mod remedies;
mod scene;
mod variables;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use outgate_sandbox::{Attempt, Attempts};
use parking_lot::Mutex;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

pub use self::findings::{Refusal, RefusalKind, Refusals};
pub(crate) use self::hooks::HookCheck;
use self::ledger::Ledger;
use self::ports::Ports;
pub(crate) use self::scene::Scene;
use crate::threads;

/// Further attempts are dropped while this many wait to be looked at.
const MAX_WAITING: usize = 10_000;
const MAX_GROUPS_OF_A_KIND: usize = 100;
/// How long each of the two steps at the end may take.
const PATIENCE: Duration = Duration::from_secs(10);

const TOO_MANY: &str = "there were too many refusals to list them all";
const TOO_SLOW: &str = "a file system did not answer in time, so refusals may be missing";

/// Takes a running command's attempts.
pub(crate) struct Explainer {
    scene: Arc<Scene>,
    notes: Arc<Notes>,
    /// Nothing is sent. It is disconnected once the last attempt has been noted.
    noting: Receiver<()>,
}

#[derive(Default)]
struct Notes {
    ledger: Mutex<Ledger>,
    ports: Mutex<Ports>,
    has_dropped_some: AtomicBool,
}

impl Explainer {
    /// A sandbox that cannot watch its command gives no `attempts`.
    pub(crate) fn start(scene: Scene, attempts: Option<Attempts>) -> Result<Self> {
        let scene = Arc::new(scene);
        let notes = Arc::new(Notes::default());
        let (is_noting, noting) = mpsc::channel();
        let (queue, waiting) = mpsc::sync_channel(MAX_WAITING);

        // The command waits for this thread, which therefore never looks at a path.
        let takers_notes = notes.clone();
        let take = move || {
            for attempt in attempts.into_iter().flatten() {
                if queue.try_send(attempt).is_err() {
                    takers_notes.has_dropped_some.store(true, Ordering::Relaxed);
                }
            }
        };
        let explainer = Self {
            scene: scene.clone(),
            notes: notes.clone(),
            noting,
        };
        let note = move || {
            give_up_capabilities();
            for attempt in waiting {
                notes.add(attempt, &scene);
            }
            drop(is_noting);
        };
        threads::spawn("attempts", take)?;
        threads::spawn("refusals", note)?;
        Ok(explainer)
    }

    /// Call this once the command has ended.
    pub(crate) fn finish(self) -> Refusals {
        let mut incomplete = self.scene.obstacle().map(|obstacle| {
            format!("files, sockets and ports cannot be watched here, because {obstacle}")
        });
        if self.noting.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            incomplete = Some(TOO_SLOW.to_owned());
        }
        let ledger = std::mem::take(&mut *self.notes.ledger.lock());
        let ports = std::mem::take(&mut *self.notes.ports.lock());
        if ledger.has_overflowed() || self.notes.has_dropped_some.load(Ordering::Relaxed) {
            incomplete.get_or_insert_with(|| TOO_MANY.to_owned());
        }

        let mut refusals = Refusals {
            groups: Vec::new(),
            incomplete,
        };
        add_paths(ledger, &self.scene, &mut refusals);
        for refusal in ports.refusals(&self.scene) {
            refusals.add(refusal);
        }
        for refusal in variables::dropped(&self.scene) {
            refusals.add(refusal);
        }
        refusals.groups.sort_by_key(|refusal| refusal.kind);
        refusals
    }
}

impl Notes {
    fn add(&self, attempt: Attempt, scene: &Scene) {
        match attempt {
            Attempt::Path {
                purpose,
                path,
                existed,
            } => {
                if let Some(case) = machine::confirm(purpose, &path, existed, scene) {
                    let (zone, target) = causes::find(&case, &path, scene);
                    let is_wide = |folder: &_| scene.is_wide(folder);
                    self.ledger.lock().add(zone, target, case, &is_wide);
                }
            }
            Attempt::Made(path) => {
                if path.symlink_metadata().is_ok() {
                    self.ledger.lock().forget_under(path);
                }
            }
            Attempt::AbstractSocket(name) => self.ports.lock().add_abstract_socket(&name),
            Attempt::Port(port) => self.ports.lock().add_connection(port),
            Attempt::Listened(port) => self.ports.lock().add_server(port),
        }
    }
}

/// No flag gives the command root's capabilities, so this thread must judge modes without them.
fn give_up_capabilities() {
    if let Ok(mut sets) = capabilities(None) {
        sets.effective = CapabilitySet::empty();
        let _ = set_capabilities(None, sets);
    }
}

fn add_paths(ledger: Ledger, scene: &Arc<Scene>, refusals: &mut Refusals) {
    let (sender, advised) = mpsc::channel();
    let scene = scene.clone();
    let advise = move || {
        let lines = ledger.into_lines(&|folder| scene.is_wide(folder));
        for lines in lines.chunk_by(|one, next| one.zone.kind == next.zone.kind) {
            let refusals = lines
                .iter()
                .filter_map(|line| remedies::advise(line, &scene));
            // One more than fits shows that the list is cut short.
            for refusal in refusals.take(MAX_GROUPS_OF_A_KIND + 1) {
                let _ = sender.send(refusal);
            }
        }
    };
    if let Err(error) = threads::spawn("flags", advise) {
        refusals.incomplete = Some(format!("the refused files could not be listed: {error}"));
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        match advised.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(refusal) => refusals.add(refusal),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                refusals.incomplete = Some(TOO_SLOW.to_owned());
                return;
            }
        }
    }
}

impl Refusals {
    fn add(&mut self, refusal: Refusal) {
        let alike = self
            .groups
            .iter()
            .filter(|known| known.kind == refusal.kind);
        if alike.count() < MAX_GROUPS_OF_A_KIND {
            self.groups.push(refusal);
        } else {
            self.incomplete.get_or_insert_with(|| TOO_MANY.to_owned());
        }
    }
}
