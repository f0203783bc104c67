//! Keeps an agent's login the same inside and outside while it runs.
//!
//! Renewing a login spends its old token. So an agent with a stale copy, whether in another project
//! or outside any sandbox, would be logged out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use outgate_sandbox::Rank;

use super::Folders;
use super::folder::{Entry, replace_file};
use super::surroundings::{Surroundings, strongest_denial};
use crate::confine::reject_symlinks;
use crate::threads;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_LOGIN_BYTES: usize = 1 << 20;
const OWNER_ONLY: u32 = 0o600;

/// The user's own login, and what the rules let the command do with it.
pub(super) struct LoginFile {
    name: OsString,
    /// It has no link in it.
    pub(super) path: PathBuf,
    pub(super) access: LoginAccess,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoginAccess {
    Shared,
    ReadOnly,
    Hidden,
}

pub(super) struct Login {
    pub(super) file: LoginFile,
    folders: Folders,
    /// Whether the command has put a login of its own in the stand-in.
    was_changed: bool,
}

/// Dropping it compares the logins for the last time.
pub(crate) struct LoginKeeper {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl LoginFile {
    /// `folder` is the real path of the user's own.
    pub(super) fn find(name: &str, folder: &Path, surroundings: &Surroundings) -> Result<Self> {
        let path = reject_symlinks(&folder.join(name), &surroundings.suspect)?;
        let is_covered = surroundings.has_mounts && path.starts_with(folder);
        let mut writable = surroundings.writable.iter();
        ensure!(
            is_covered || !writable.any(|root| path.starts_with(root)),
            "the command could put a link in place of {path:?}, and so reach another file; \
             keep the login outside the writable folders"
        );
        // It is among the stores that are hidden by default, so only a stronger rule counts.
        let access = if strongest_denial(&surroundings.hidden, &path) > Some(Rank::Default) {
            LoginAccess::Hidden
        } else if strongest_denial(&surroundings.read_only, &path) > Some(Rank::Default) {
            LoginAccess::ReadOnly
        } else {
            LoginAccess::Shared
        };
        Ok(Self {
            name: name.into(),
            path,
            access,
        })
    }
}

impl Login {
    /// Gives `None` if a rule hides the login.
    pub(super) fn open(file: LoginFile, folders: Folders) -> Result<Option<Self>> {
        let mut login = Self {
            file,
            folders,
            was_changed: false,
        };
        if login.file.access == LoginAccess::Hidden {
            return Ok(None);
        }
        if login.file.access == LoginAccess::Shared {
            // A run that was killed may have left a newer one.
            login.compare()?;
        }
        let _turn = login.folders.carried.lock()?;
        login.carry_in(&Entry::at(&login.file.path)?)?;
        Ok(Some(login))
    }

    /// If both have changed, the user's own wins. A logout inside stays inside.
    fn compare(&mut self) -> Result<()> {
        let LoginFile { name, path, access } = &self.file;
        let _turn = self.folders.carried.lock()?;
        let earlier = self.folders.carried.read(name)?;
        let outside = Entry::at(path)?;
        if outside.content() != earlier.content() {
            return self.carry_in(&outside);
        }
        let inside = self.folders.stand_in.read(name).unwrap_or(Entry::Other);
        let Some(content) = inside.content() else {
            return Ok(());
        };
        if Some(content) == earlier.content() || !is_whole(content) {
            return Ok(());
        }
        if *access == LoginAccess::Shared {
            replace_file(path, content, OWNER_ONLY)
                .with_context(|| format!("cannot write {path:?}"))?;
            self.folders.carried.put(name, &inside)?;
        }
        self.was_changed = true;
        Ok(())
    }

    fn carry_in(&self, login: &Entry) -> Result<()> {
        for folder in [&self.folders.stand_in, &self.folders.carried] {
            if folder.read(&self.file.name).ok().as_ref() != Some(login) {
                folder.put(&self.file.name, login)?;
            }
        }
        Ok(())
    }

    fn finish(mut self) {
        if let Err(error) = self.compare() {
            tracing::warn!("the agent's login may not have been saved: {error:#}");
            return;
        }
        if !self.was_changed {
            return;
        }
        let file = self.file.path.display();
        if self.file.access == LoginAccess::Shared {
            tracing::info!("the command changed the agent's login, which is saved in {file}");
        } else {
            tracing::warn!(
                "the command changed the agent's login, and a rule keeps that from {file}; \
                 if it was renewed, you may have to log in again"
            );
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
