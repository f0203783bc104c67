//! The file that `--report` names: one JSON object about a run.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use outgate_matcher::Origin;
use serde_json::{Value, json};

use super::snapshots;
use crate::confine;
use crate::context::Context;
use crate::explain::Refusal;
use crate::session::{ConnectionGroup, Connections, Report};
use crate::settings::{Author, PathAction, PathRule, Reach, Settings};

pub(super) const VERSION: u32 = 1;

pub(super) struct ReportFile {
    path: PathBuf,
    /// The folders in which a command could have planted something.
    writable: Vec<PathBuf>,
    /// A file elsewhere is opened only once, because it may be a pipe.
    opened: Option<File>,
}

impl ReportFile {
    /// Empties the file, so that no earlier report passes for this run's, and protects it.
    pub(super) fn prepare(settings: &mut Settings, context: &Context) -> Result<Option<Self>> {
        let Some(path) = &settings.output.report else {
            return Ok(None);
        };
        let mut report = Self {
            path: std::path::absolute(path).context("--report")?,
            writable: confine::writable_roots(settings, &settings.in_project(context)?)?,
            opened: None,
        };
        let real_path = report.real_path()?;
        let file = report.create(&real_path)?;
        if file.metadata()?.is_file() {
            settings.paths.push(protection_of(&real_path));
        }
        if !report.is_in_writable_folder(&real_path) {
            report.opened = Some(file);
        }
        Ok(Some(report))
    }

    /// `report` is missing if the command never started.
    pub(super) fn write(
        mut self,
        report: Option<&Report>,
        failure: Option<&anyhow::Error>,
    ) -> Result<()> {
        let mut file = match self.opened.take() {
            Some(file) => file,
            None => self.create(&self.real_path()?)?,
        };
        let text = format!("{:#}\n", to_json(report, failure));
        file.write_all(text.as_bytes())
            .with_context(|| self.cannot_write())
    }

    fn real_path(&self) -> Result<PathBuf> {
        confine::reject_symlinks(&self.path, &self.writable).context("--report")
    }

    fn is_in_writable_folder(&self, real_path: &Path) -> bool {
        let mut folders = self.writable.iter();
        folders.any(|folder| real_path.starts_with(folder))
    }

    fn create(&self, real_path: &Path) -> Result<File> {
        if !self.is_in_writable_folder(real_path) {
            return File::create(&self.path).with_context(|| self.cannot_write());
        }
        // What is there could be a FIFO, or another name for a protected file.
        match std::fs::remove_file(real_path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => File::create_new(real_path),
        }
        .with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write the report {}", self.path.display())
    }
}

fn protection_of(file: &Path) -> PathRule {
    PathRule {
        path: ".".to_owned(),
        start: Some(file.to_owned()),
        action: PathAction::DenyWrite,
        origin: Origin::named("--report"),
        author: Author::Flag,
        reach: Reach {
            always: true,
            ..Reach::default()
        },
    }
}

fn to_json(report: Option<&Report>, failure: Option<&anyhow::Error>) -> Value {
    let never_started = Report {
        status: crate::cli::OWN_FAILURE,
        ..Report::default()
    };
    let isolation = report.map(|report| report.isolation.to_string());
    let report = report.unwrap_or(&never_started);
    let tampering: Vec<_> = report.tampering.iter().map(ToString::to_string).collect();
    let installed = report.installed_in_caches.iter();
    let installed: Vec<_> = installed.map(|path| path.to_string_lossy()).collect();
    json!({
        "version": VERSION,
        "status": report.status,
        "error": failure.map(|failure| format!("{failure:#}")),
        "isolation": isolation,
        "reached": list(&report.reached, traffic),
        "blocked": list(&report.blocked, refusal),
        "unlisted": list(&report.unlisted, refusal),
        "failed": list(&report.failed, refusal),
        "refused": report.refused.groups.iter().map(refused).collect::<Value>(),
        "refused_incomplete": report.refused.incomplete,
        "hints": report.hints,
        "totals": {
            "reached": report.reached.count,
            "blocked": report.blocked.count,
            "unlisted": report.unlisted.count,
            "failed": report.failed.count,
        },
        "packages": [],
        "changes": snapshots::json::changes_in(report),
        "snapshot": snapshots::json::snapshot_in(report),
        "installed_in_caches": installed,
        "tampering": tampering,
    })
}

fn list(connections: &Connections, describe: fn(&ConnectionGroup) -> Value) -> Value {
    connections.groups.iter().map(describe).collect()
}

fn traffic(group: &ConnectionGroup) -> Value {
    json!({
        "host": group.host.as_ref().map(ToString::to_string),
        "port": group.port,
        "count": group.count,
        "bytes": group.sent.saturating_add(group.received),
        "sent": group.sent,
        "received": group.received,
    })
}

fn refusal(group: &ConnectionGroup) -> Value {
    json!({
        "host": group.host.as_ref().map(ToString::to_string),
        "port": group.port,
        "count": group.count,
        "reason": group.code,
        "message": group.reason,
        "fix": group.fix,
    })
}

fn refused(group: &Refusal) -> Value {
    json!({
        "kind": group.kind.to_string(),
        "subject": group.subject,
        "count": group.count,
        "message": group.reason,
        "fix": group.fix,
        "warning": group.warning,
    })
}
