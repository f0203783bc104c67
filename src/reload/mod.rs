//! Loads the policy again when a file changes or on request. If the new one is bad, the old one holds.

mod narrow;
mod watcher;
mod writers;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;

use anyhow::Result;
use outgate_matcher::Policy;
use outgate_proxy::{Clients, Proxy};

use self::narrow::InForce;
use self::watcher::Watcher;
use crate::config::{self, Compiler, Policies};
use crate::context::Context;
use crate::engine::Enrolment;
use crate::files::{self, FileIdentity, Moment, Stamp, Stamps};
use crate::settings::{Provenance, Settings};

pub(crate) struct Reloader {
    context: Context,
    /// This and the compiler hold each file as it was at the last load that succeeded.
    provenance: Option<Provenance>,
    compiler: Compiler,
    in_force: InForce,
    watcher: Watcher,
    distrust: Option<Distrust>,
    /// Only a daemon has named clients.
    enrolment: Option<Enrolment>,
}

/// What a reload gives the proxy.
enum Update {
    Policy(Box<Policy>),
    Clients(Box<Clients>),
}

/// Recognises a file that the confined command could have written.
///
/// Replacing a file detaches the mount that protects it. If its folder is writable, the command
/// could then have changed it, so from then on it can only narrow the policy.
struct Distrust {
    is_in_writable_folder: Box<dyn Fn(&Path) -> bool + Send>,
    /// The files that mounts protect. They are held open so that no other can take their identity.
    protected: HashMap<PathBuf, File>,
    /// Without them, the command can change or remove a file in place.
    has_mounts: bool,
    /// The first file that was suspect. From then on every reload only narrows, because the command
    /// could remove that file again.
    suspect: Option<PathBuf>,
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
    /// `compiler` is the one that compiled `settings`.
    pub(crate) fn new(mut settings: Settings, compiler: Compiler, context: Context) -> Self {
        let provenance = settings.provenance.take();
        Self {
            context,
            watcher: Watcher::new(&stamps_of(provenance.as_ref(), &compiler)),
            in_force: InForce::new(settings, compiler.lists()),
            provenance,
            compiler,
            distrust: None,
            enrolment: None,
        }
    }

    /// Reloads the named clients too. Follows the files' writers from the start, which a short run does not.
    ///
    /// The kernel then takes some milliseconds longer to end the process, which a daemon can afford.
    pub(crate) fn for_daemon(mut self, enrolment: Enrolment) -> Self {
        self.enrolment = Some(enrolment);
        self.watcher.follow_writers();
        self
    }

    /// Lets a file that is replaced where the command can write only narrow the policy.
    /// Package rules only narrow, wherever their file is.
    #[cfg(target_os = "linux")]
    pub(crate) fn distrusting(
        mut self,
        is_in_writable_folder: impl Fn(&Path) -> bool + Send + 'static,
    ) -> Self {
        self.compiler.only_narrow_packages(&self.in_force.settings);
        let mut protected = HashMap::new();
        for path in stamps_of(self.provenance.as_ref(), &self.compiler).keys() {
            // A file that cannot be opened counts as unprotected, which is the safe side.
            if let Ok(file) = files::open_without_waiting(path) {
                protected.insert(path.clone(), file);
            }
        }
        self.distrust = Some(Distrust {
            is_in_writable_folder: Box::new(is_in_writable_folder),
            protected,
            has_mounts: true,
            suspect: None,
        });
        self
    }

    /// Says that no mount protects any file, so that one in a writable folder is suspect as it is.
    #[cfg(target_os = "linux")]
    pub(crate) fn without_mounts(mut self) -> Self {
        if let Some(distrust) = &mut self.distrust {
            distrust.has_mounts = false;
        }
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
            let request = requests.recv_timeout(self.watcher.pause(Instant::now()));
            if request == Err(RecvTimeoutError::Disconnected) {
                return;
            }
            let now = Instant::now();
            self.watcher.look(now);
            if request.is_ok() {
                self.watcher.request_reload();
            }
            let Some(unsettled) = self.watcher.due(now) else {
                continue;
            };
            match self.reload(&unsettled) {
                Ok(None) => {}
                Ok(Some(update)) => {
                    match update {
                        Update::Policy(policy) => proxy.set_policy(*policy),
                        Update::Clients(clients) => proxy.set_clients(*clients),
                    }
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

    /// The `unsettled` files keep their last version. This gives `None` if it has read a file that
    /// was not seen to settle, and the watcher then calls for another reload.
    fn reload(&mut self, unsettled: &[PathBuf]) -> Result<Option<Update>> {
        let moment = Moment::Reload { unsettled };
        let mut provenance = self.provenance.as_ref().map(Provenance::for_next_load);
        let mut compiler = self.compiler.for_next_load();
        let loaded = self.load(provenance.as_mut(), &mut compiler, moment);

        let read = stamps_of(provenance.as_ref(), &compiler);
        let in_force = stamps_of(self.provenance.as_ref(), &self.compiler);
        self.watcher
            .retain(|path| read.contains_key(path) || in_force.contains_key(path));
        if !self.watcher.accept(&read, unsettled, Instant::now()) {
            return Ok(None);
        }

        let (settings, policy) = loaded?;
        config::warn_of_doubts(&settings, &policy);
        if settings.credentials != self.in_force.settings.credentials {
            tracing::warn!("changes to [credentials] apply at the next start");
        }
        let update = match &mut self.enrolment {
            Some(enrolment) => {
                let policies = Policies::compile(&settings, policy, &compiler)?;
                let clients = enrolment.enrol(&settings, &policies, &self.context)?;
                self.in_force = InForce::new(settings, compiler.lists());
                Update::Clients(Box::new(clients))
            }
            None => Update::Policy(Box::new(
                self.take_effect(settings, policy, &compiler, &read)?,
            )),
        };
        self.watcher.retain(|path| read.contains_key(path));
        self.provenance = provenance;
        self.compiler = compiler;
        Ok(Some(update))
    }

    fn load(
        &self,
        provenance: Option<&mut Provenance>,
        compiler: &mut Compiler,
        moment: Moment<'_>,
    ) -> Result<(Settings, Policy)> {
        let Some(provenance) = provenance else {
            anyhow::bail!("it was not loaded from files");
        };
        let settings = config::reload(provenance, &self.context, moment)?;
        let policy = if self.has_suspect(provenance.texts.stamps()) {
            compiler.compile_suspect(&settings, &self.context, moment)?
        } else {
            compiler.compile(&settings, &self.context, moment)?
        };
        Ok((settings, policy))
    }

    /// Whether the command could have written one of the files that were `read`.
    fn has_suspect(&self, read: &Stamps) -> bool {
        let Some(distrust) = &self.distrust else {
            return false;
        };
        read.iter()
            .any(|(path, stamp)| distrust.is_suspect(path, stamp))
    }

    /// Gives the policy to apply: the one that was loaded, or only what that takes away.
    fn take_effect(
        &mut self,
        settings: Settings,
        policy: Policy,
        compiler: &Compiler,
        read: &Stamps,
    ) -> Result<Policy> {
        let loaded = InForce::new(settings, compiler.lists());
        let distrust = self.distrust.as_mut();
        let Some(path) = distrust.and_then(|distrust| distrust.find_suspect(read)) else {
            self.in_force = loaded;
            return Ok(policy);
        };
        tracing::warn!(
            "the command could have written {}, so it can only narrow this run's policy",
            path.display()
        );
        let narrowed = self.in_force.narrowed_by(&loaded)?;
        let policy = narrowed.compile(&self.context)?;
        self.in_force = narrowed;
        Ok(policy)
    }
}

impl Distrust {
    fn find_suspect(&mut self, read: &Stamps) -> Option<PathBuf> {
        if self.suspect.is_none() {
            let found = read
                .iter()
                .find(|(path, stamp)| self.is_suspect(path, stamp));
            self.suspect = found.map(|(path, _)| path.clone());
        }
        self.suspect.clone()
    }

    /// Judges the file that was read, whatever is at its path by now.
    fn is_suspect(&self, path: &Path, stamp: &Stamp) -> bool {
        let is_as_at_the_start = match self.protected.get(path) {
            Some(file) => file
                .metadata()
                .is_ok_and(|metadata| Some(FileIdentity::of(&metadata)) == stamp.identity),
            None => *stamp == Stamp::ABSENT,
        };
        let is_protected = self.has_mounts && is_as_at_the_start;
        !is_protected && (self.is_in_writable_folder)(path)
    }
}

fn stamps_of(provenance: Option<&Provenance>, compiler: &Compiler) -> Stamps {
    let mut stamps = compiler.stamps();
    if let Some(provenance) = provenance {
        stamps.extend(provenance.texts.stamps().clone());
    }
    stamps
}
