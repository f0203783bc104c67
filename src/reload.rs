//! Loads the policy again when a file changes or on request, and keeps the old one if the new is bad.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::Result;
use outgate_matcher::Policy;
use outgate_proxy::Proxy;

use crate::config::{Loader, Settings};

/// Files are polled, which also sees a swapped symlink, as Kubernetes makes, and works on any system.
const POLL: Duration = Duration::from_millis(200);
/// A file counts as written once it has been still for this long. Half a policy is often a valid one.
const SETTLE: Duration = Duration::from_millis(10);
/// An editor empties a file before it writes it, so an empty one gets longer.
const SETTLE_EMPTY: Duration = Duration::from_millis(300);

/// What changes when a file does.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stamp {
    identity: Option<(u64, u64)>,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        path.metadata().map_or_else(
            |_| Self::default(),
            |it| Self {
                identity: Some((it.dev(), it.ino())),
                size: it.size(),
                changed: (it.ctime(), it.ctime_nsec()),
            },
        )
    }
}

pub(crate) struct Reloader {
    loader: Loader,
    settings: Settings,
    seen: Vec<(PathBuf, Stamp)>,
    /// Says whether the confined command can write in a folder.
    exposed: Box<dyn Fn(&Path) -> bool + Send>,
    /// The files that the sandbox protects with a mount, held open so that no other can take their identity.
    pinned: Vec<std::fs::File>,
}

/// Asks for a reload.
pub(crate) struct Trigger(SyncSender<()>);

impl Trigger {
    pub(crate) fn pull(&self) {
        // One request that is waiting covers this one too.
        let _ = self.0.try_send(());
    }
}

impl Reloader {
    pub(crate) fn new(loader: Loader, settings: Settings) -> Self {
        Self {
            seen: stamps(&loader.tried),
            loader,
            settings,
            exposed: Box::new(|_| false),
            pinned: Vec::new(),
        }
    }

    /// Replacing a file detaches the mount that protects it. In a folder that `exposed` names, the
    /// command could then have written it, so from then on it can only narrow the policy.
    #[cfg(target_os = "linux")]
    pub(crate) fn distrusting(self, exposed: impl Fn(&Path) -> bool + Send + 'static) -> Self {
        let pinned = self
            .seen
            .iter()
            .filter_map(|(path, _)| std::fs::File::open(path).ok())
            .collect();
        Self {
            exposed: Box::new(exposed),
            pinned,
            ..self
        }
    }

    /// Watches on a thread of its own until the trigger is dropped. `done` hears whether each reload applied.
    pub(crate) fn start(
        mut self,
        proxy: Proxy,
        done: impl Fn(bool) + Send + 'static,
    ) -> Result<Trigger> {
        let (trigger, requests) = mpsc::sync_channel(1);
        let watch = move || {
            loop {
                match requests.recv_timeout(POLL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) if self.is_unchanged() => continue,
                    _ => {}
                }
                let outcome = self.reload().map(|policy| proxy.set_policy(policy));
                done(outcome.is_ok());
                if let Err(error) = outcome {
                    tracing::warn!(
                        "the policy was not reloaded, so the old one still holds: {error:#}"
                    );
                }
            }
        };
        std::thread::Builder::new()
            .name("reload".into())
            .spawn(watch)?;
        Ok(Trigger(trigger))
    }

    fn reload(&mut self) -> Result<Policy> {
        let loaded = loop {
            self.seen = stamps(&self.loader.tried);
            let empty = self
                .seen
                .iter()
                .any(|(_, stamp)| stamp.identity.is_some() && stamp.size == 0);
            std::thread::sleep(if empty { SETTLE_EMPTY } else { SETTLE });
            let loaded = self.is_unchanged().then(|| self.loader.load());
            // A load that names other files than the last is done again, with those watched too.
            if let Some(loaded) = loaded.filter(|_| self.is_unchanged()) {
                break loaded;
            }
        };
        let (mut settings, mut policy) = loaded?;
        if let Some(path) = settings
            .files
            .iter()
            .chain(&settings.deny_lists)
            .find(|path| self.is_suspect(path))
        {
            let path = path.display();
            anyhow::ensure!(
                !self
                    .settings
                    .deny_lists
                    .iter()
                    .any(|list| self.is_suspect(list)),
                "{path} was replaced in a folder that the command can write"
            );
            tracing::warn!(
                "{path} was replaced in a folder that the command can write, so it can only narrow this run's policy"
            );
            settings = self.settings.narrowed_by(&settings);
            policy = self.loader.compile(&settings)?;
        }
        if settings.credentials != self.settings.credentials {
            tracing::warn!("changes to [credentials] apply at the next start");
        }
        self.settings = settings;
        Ok(policy)
    }

    fn is_unchanged(&self) -> bool {
        stamps(&self.loader.tried) == self.seen
    }

    /// Judges the file that was read, whatever is there by now.
    fn is_suspect(&self, path: &Path) -> bool {
        let identity = self
            .seen
            .iter()
            .find(|(seen, _)| seen == path)
            .and_then(|(_, stamp)| stamp.identity);
        let mut pinned = self.pinned.iter().filter_map(|file| file.metadata().ok());
        identity.is_some()
            && !pinned.any(|it| Some((it.dev(), it.ino())) == identity)
            && (self.exposed)(path)
    }
}

fn stamps(paths: &[PathBuf]) -> Vec<(PathBuf, Stamp)> {
    paths
        .iter()
        .map(|path| (path.clone(), Stamp::of(path)))
        .collect()
}
