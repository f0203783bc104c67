//! Keeps an agent's login the same inside and outside while it runs.
//!
//! Renewing a login spends its old token. So an agent with a stale copy, whether in another project
//! or outside any sandbox, would be logged out.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context as _, Result};
use outgate_sandbox::Rank;

use super::folder::{Entry, replace_file};
use super::{Folders, Surroundings};
use crate::confine::reject_symlinks;
use crate::threads;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_LOGIN_BYTES: usize = 1 << 20;
const OWNER_ONLY: u32 = 0o600;

pub(super) struct Login {
    name: OsString,
    /// The user's own file, with no link in its path.
    pub(super) real: PathBuf,
    folders: Folders,
    was_saved: bool,
}

/// Dropping it compares the logins for the last time.
pub(crate) struct LoginKeeper {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Login {
    /// Gives `None` if the user's own rule hides the login.
    pub(super) fn open(
        name: &str,
        folders: Folders,
        surroundings: &Surroundings,
    ) -> Result<Option<Self>> {
        let mut login = Self {
            name: name.into(),
            real: reject_symlinks(&folders.real.join(name), &surroundings.writable)?,
            folders,
            was_saved: false,
        };
        let is_hidden = surroundings.strongest_denial(&login.real) > Some(Rank::Default);
        // A run that was killed may have left a newer one.
        login.compare()?;
        let _turn = login.folders.carried.lock()?;
        let wanted = if is_hidden {
            Entry::Absent
        } else {
            Entry::at(&login.real)?
        };
        login.carry_in(&wanted)?;
        Ok((!is_hidden).then_some(login))
    }

    /// If both have changed, the user's own wins. A logout inside stays inside.
    fn compare(&mut self) -> Result<()> {
        let _turn = self.folders.carried.lock()?;
        let earlier = self.folders.carried.read(&self.name)?;
        let outside = Entry::at(&self.real)?;
        if outside.content() != earlier.content() {
            return self.carry_in(&outside);
        }
        let inside = self
            .folders
            .stand_in
            .read(&self.name)
            .unwrap_or(Entry::Other);
        if let Some(content) = inside.content()
            && Some(content) != earlier.content()
            && is_whole(content)
        {
            replace_file(&self.real, content, OWNER_ONLY)
                .with_context(|| format!("cannot write {:?}", self.real))?;
            self.folders.carried.put(&self.name, &inside)?;
            self.was_saved = true;
        }
        Ok(())
    }

    fn carry_in(&self, login: &Entry) -> Result<()> {
        for folder in [&self.folders.stand_in, &self.folders.carried] {
            if folder.read(&self.name).ok().as_ref() != Some(login) {
                folder.put(&self.name, login)?;
            }
        }
        Ok(())
    }

    fn finish(mut self) {
        if let Err(error) = self.compare() {
            tracing::warn!("the agent's login may not have been saved: {error:#}");
        } else if self.was_saved {
            let file = self.real.display();
            tracing::info!("the command changed the agent's login, which is saved in {file}");
        }
    }
}

/// The agent may be in the middle of writing it.
fn is_whole(login: &[u8]) -> bool {
    type Object = serde_json::Map<String, serde_json::Value>;
    login.len() <= MAX_LOGIN_BYTES && serde_json::from_slice::<Object>(login).is_ok()
}

impl LoginKeeper {
    pub(super) fn start(mut logins: Vec<Login>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let keep = move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                for login in &mut logins {
                    // A failure that lasts is reported at the end.
                    let _ = login.compare();
                }
            }
            for login in logins {
                login.finish();
            }
        };
        let thread = threads::without_signals(|| std::thread::Builder::new().spawn(keep))?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for LoginKeeper {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
