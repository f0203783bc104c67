//! Saves the project before a session's command starts, and finds its changes afterwards.

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use bytesize::ByteSize;
use outgate_sandbox::{View, resolve};
use outgate_snapshot::{Cleaned, Error, Limits, Progress, Project, Recording, Start, Store};

use super::{Purpose, Report, Session};
use crate::context::Context;
use crate::settings::{Retention, Settings};

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(14 * 24 * 60 * 60);
const DEFAULT_MAX_SIZE: u64 = 10 << 30;
/// The command is only ever shown, so a long one is cut.
const MAX_COMMAND_CHARACTERS: usize = 1000;
const USERS_IGNORE_FILE: &str = "$XDG_CONFIG_HOME/git/ignore";
const MAX_IGNORE_BYTES: u64 = 1 << 20;
const CANNOT_TAKE: &str = "cannot take the snapshot, so the command was not run";

/// A snapshot that has been asked for.
pub(super) struct Wanted {
    project: Project,
    start: Start,
}

/// A snapshot that is on the disk.
pub(super) struct Taken {
    project: Project,
    recording: Recording,
}

/// The user's store of snapshots.
pub(crate) fn snapshot_store(retention: Retention, context: &Context) -> Result<Store> {
    let folder = context.snapshots_folder().context("HOME is not set")?;
    let limits = Limits {
        max_age: retention.max_age.unwrap_or(DEFAULT_MAX_AGE),
        max_size: retention.max_size.unwrap_or(DEFAULT_MAX_SIZE),
    };
    Ok(Store::new(&folder, limits).with_progress(show_progress))
}

pub(super) fn hidden_paths(settings: &Settings, view: &View) -> Vec<PathBuf> {
    match settings.snapshot {
        Some(true) => view.hidden(),
        _ => Vec::new(),
    }
}

impl Wanted {
    /// Makes the store. That comes before the sandbox is planned, which hides only what exists.
    pub(super) fn by(session: &Session, command: &[OsString]) -> Result<Option<Self>> {
        let Session {
            settings, context, ..
        } = session;
        if settings.snapshot != Some(true) || !matches!(session.purpose, Purpose::Command) {
            return Ok(None);
        }
        let store = snapshot_store(settings.snapshots, context).context(CANNOT_TAKE)?;
        store.create().context(CANNOT_TAKE)?;

        let mut start = Start::default();
        start.command = describe(command);
        start.users_ignore_rules = users_ignore_rules(context).unwrap_or_default();
        // outgate writes these itself, and an undo must not take a run's own records away.
        let mut own_paths = context.possible_state_folders();
        own_paths.extend(settings.log.clone());
        own_paths.extend(settings.output.report.clone());
        for path in own_paths {
            let absolute = std::path::absolute(path).context(CANNOT_TAKE)?;
            start.excluded.push(resolve(&absolute).path);
        }
        let project = store.project(context.project()?);
        Ok(Some(Self { project, start }))
    }

    /// `hidden` are the paths that the command cannot read.
    pub(super) fn take(mut self, hidden: &[PathBuf]) -> Result<Taken> {
        self.start.hidden = hidden.to_vec();
        let mut recording = match self.project.begin(&self.start) {
            Ok(recording) => recording,
            Err(error) => {
                // What was copied before the failure would otherwise keep the disk full.
                report_cleaning(self.project.clean());
                return Err(with_advice(error).context(CANNOT_TAKE));
            }
        };
        recording.watch_for_a_kill().context(CANNOT_TAKE)?;
        Ok(Taken {
            project: self.project,
            recording,
        })
    }
}

impl Taken {
    /// Call it once the sandbox has ended, and has put back what it puts back.
    pub(super) fn finish(self, report: &mut Report) {
        let number = self.recording.number();
        report.snapshot = Some(number);
        report.snapshot_of = self.project.root().to_owned();
        let failure = match self.recording.finish() {
            Ok(finished) => {
                report.changes = Some(finished.changes);
                finished.not_stored
            }
            Err(error) => Some(error),
        };
        if let Some(error) = failure {
            let notice = format!(
                "the run's changes could not be recorded, but it can still be undone: {error}"
            );
            tracing::warn!("{notice}");
            report.notices.push(notice);
        }
        report_cleaning(self.project.clean_if_due(number));
    }
}

fn with_advice(error: Error) -> anyhow::Error {
    match error {
        Error::TooLarge(limit) => anyhow!(
            "the project's files take more than {}; have git ignore its large folders, \
             or raise max_size under [snapshots]",
            ByteSize(limit)
        ),
        Error::TooMany(_) => anyhow!("{error}; have git ignore its large folders"),
        _ => error.into(),
    }
}

fn report_cleaning(outcome: Result<Cleaned, Error>) {
    match outcome {
        Ok(Cleaned { evicted: 0, .. }) => {}
        Ok(Cleaned { evicted: 1, .. }) => {
            tracing::info!("removed the oldest snapshot, to stay under max_size");
        }
        Ok(Cleaned { evicted, .. }) => {
            tracing::info!("removed the {evicted} oldest snapshots, to stay under max_size");
        }
        Err(error) => tracing::warn!("cannot remove old snapshots: {error}"),
    }
}

fn show_progress(progress: Progress) {
    tracing::info!(
        "taking a snapshot: {} files so far, {} read",
        progress.entries,
        ByteSize(progress.bytes)
    );
}

fn describe(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let quoted = shlex::try_join(words.iter().map(AsRef::as_ref));
    let line = quoted.unwrap_or_else(|_| words.join(" "));
    line.chars().take(MAX_COMMAND_CHARACTERS).collect()
}

/// Without these rules more is saved, so a file that cannot be read is no failure.
fn users_ignore_rules(context: &Context) -> Option<Vec<u8>> {
    let path = context.first_path(USERS_IGNORE_FILE)?;
    if !path.is_file() {
        return None;
    }
    let mut text = Vec::new();
    let mut file = std::fs::File::open(path).ok()?.take(MAX_IGNORE_BYTES);
    file.read_to_end(&mut text).ok()?;
    Some(text)
}
