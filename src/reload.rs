//! Loads the policy again when a file changes or on request. If the new one is bad, the old one holds.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::Policy;
use outgate_proxy::Proxy;

use crate::config::{self, Compiler, Moment};
use crate::context::Context;
use crate::files::{FileIdentity, Stamp};
use crate::settings::{Provenance, Settings};

/// Files are polled. That works on any system, and also sees the swapped symlinks of Kubernetes.
const POLL: Duration = Duration::from_millis(200);
/// A file counts as written once it has been still for this long. Half a policy is often a valid one.
const SETTLE: Duration = Duration::from_millis(10);
/// An editor empties a file before it writes it, so an empty one gets longer.
const SETTLE_EMPTY: Duration = Duration::from_millis(300);

pub(crate) struct Reloader {
    context: Context,
    provenance: Option<Provenance>,
    compiler: Compiler,
    /// The settings that are in force.
    settings: Settings,
    /// The files that the last load looked for, whether or not it succeeded.
    watched: Vec<PathBuf>,
    /// Those files as they were before that load.
    stamps: Vec<(PathBuf, Stamp)>,
    distrust: Option<Distrust>,
}

/// Recognises a file that the confined command could have written.
///
/// Replacing a file detaches the mount that protects it. If its folder is writable, the command
/// could then have changed it, so from then on it can only narrow the policy.
struct Distrust {
    is_in_writable_folder: Box<dyn Fn(&Path) -> bool + Send>,
    /// The files that mounts protect. They are held open so that no other can take their identity.
    protected: Vec<File>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReloadOutcome {
    Applied,
    Failed,
}

/// Asks for a reload. Dropping it ends the watching.
pub(crate) struct Trigger(SyncSender<()>);

impl Trigger {
    pub(crate) fn pull(&self) {
        // If a request is already waiting, it covers this one too.
        let _ = self.0.try_send(());
    }
}

impl Reloader {
    pub(crate) fn new(settings: Settings, compiler: Compiler, context: Context) -> Self {
        let watched = settings.watched_files();
        Self {
            context,
            provenance: settings.provenance.clone(),
            compiler,
            settings,
            stamps: stamps_of(&watched),
            watched,
            distrust: None,
        }
    }

    /// Lets a file that is replaced where the command can write only narrow the policy.
    #[cfg(target_os = "linux")]
    pub(crate) fn distrusting(
        mut self,
        is_in_writable_folder: impl Fn(&Path) -> bool + Send + 'static,
    ) -> Self {
        self.distrust = Some(Distrust {
            is_in_writable_folder: Box::new(is_in_writable_folder),
            protected: self
                .watched
                .iter()
                .filter_map(|path| File::open(path).ok())
                .collect(),
        });
        self
    }

    /// Watches on a thread of its own. `done` hears how each reload went.
    pub(crate) fn start(
        self,
        proxy: Proxy,
        done: impl Fn(ReloadOutcome) + Send + 'static,
    ) -> Result<Trigger> {
        let (trigger, requests) = mpsc::sync_channel(1);
        std::thread::Builder::new()
            .name("reload".into())
            .spawn(move || self.watch(&requests, &proxy, done))?;
        Ok(Trigger(trigger))
    }

    fn watch(mut self, requests: &Receiver<()>, proxy: &Proxy, done: impl Fn(ReloadOutcome)) {
        loop {
            match requests.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) if self.is_unchanged() => continue,
                _ => {}
            }
            match self.reload() {
                Ok(policy) => {
                    proxy.set_policy(policy);
                    done(ReloadOutcome::Applied);
                }
                Err(error) => {
                    done(ReloadOutcome::Failed);
                    tracing::warn!(
                        "the policy was not reloaded, so the old one still holds: {error:#}"
                    );
                }
            }
        }
    }

    fn reload(&mut self) -> Result<Policy> {
        let (mut settings, mut policy) = self.load_once_settled()?;
        if let Some(path) = settings
            .watched_files()
            .iter()
            .find(|path| self.is_suspect(path))
        {
            let replaced = format!(
                "{} was replaced in a folder that the command can write",
                path.display()
            );
            // A list cannot be compared with what it was, because its old entries are not kept.
            ensure!(
                !self
                    .settings
                    .deny_lists
                    .iter()
                    .any(|list| self.is_suspect(list)),
                replaced
            );
            tracing::warn!("{replaced}, so it can only narrow this run's policy");
            settings = self.settings.narrowed_by(&settings);
            policy = self
                .compiler
                .compile(&settings, &self.context, Moment::Reload)?;
        }
        if settings.credentials != self.settings.credentials {
            tracing::warn!("changes to [credentials] apply at the next start");
        }
        self.settings = settings;
        Ok(policy)
    }

    /// Loads until no file has changed around the load.
    fn load_once_settled(&mut self) -> Result<(Settings, Policy)> {
        loop {
            self.stamps = stamps_of(&self.watched);
            let is_empty = |stamp: &Stamp| stamp.identity.is_some() && stamp.size == 0;
            let any_is_empty = self.stamps.iter().any(|(_, stamp)| is_empty(stamp));
            std::thread::sleep(if any_is_empty { SETTLE_EMPTY } else { SETTLE });
            if !self.is_unchanged() {
                continue;
            }
            let loaded = self.load();
            // A load that names other files than the last is done again, with those watched too.
            if self.is_unchanged() {
                return loaded;
            }
        }
    }

    fn load(&mut self) -> Result<(Settings, Policy)> {
        let provenance = self
            .provenance
            .as_ref()
            .context("it was not loaded from files")?;
        let reloaded = config::reload(provenance, &self.context);
        self.watched = reloaded.files;
        let settings = reloaded.settings?;
        let policy = self
            .compiler
            .compile_and_warn(&settings, &self.context, Moment::Reload)?;
        Ok((settings, policy))
    }

    fn is_unchanged(&self) -> bool {
        stamps_of(&self.watched) == self.stamps
    }

    /// Judges the file that was read, whatever is at its path by now.
    fn is_suspect(&self, path: &Path) -> bool {
        let Some(distrust) = &self.distrust else {
            return false;
        };
        let stamp = self.stamps.iter().find(|(stamped, _)| stamped == path);
        let Some(identity) = stamp.and_then(|(_, stamp)| stamp.identity) else {
            return false;
        };
        let mut protected = distrust
            .protected
            .iter()
            .filter_map(|file| file.metadata().ok());
        let is_protected = protected.any(|metadata| FileIdentity::of(&metadata) == identity);
        !is_protected && (distrust.is_in_writable_folder)(path)
    }
}

fn stamps_of(paths: &[PathBuf]) -> Vec<(PathBuf, Stamp)> {
    paths
        .iter()
        .map(|path| (path.clone(), Stamp::of(path)))
        .collect()
}
