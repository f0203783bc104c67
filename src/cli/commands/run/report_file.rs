//! The file that `--report` names. It is written outside the sandbox, often into a folder that the
//! command could change.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use outgate_matcher::Origin;
use outgate_sandbox::resolve;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, openat, openat2, unlinkat};
use rustix::io::Errno;

use super::report_json::to_json;
use crate::confine;
use crate::context::Context;
use crate::output::json;
use crate::session::Report;
use crate::settings::{Author, PathAction, PathRule, Reach, Settings};

pub(super) struct ReportFile {
    real_path: PathBuf,
    /// A file that no command can replace is opened only once, because it may be a pipe.
    opened: Option<File>,
}

impl ReportFile {
    /// Empties the file, so that no earlier report passes for this run's, and protects it.
    pub(super) fn prepare(settings: &mut Settings, context: &Context) -> Result<Option<Self>> {
        let Some(path) = &settings.output.report else {
            return Ok(None);
        };
        let mut suspect = confine::suspect_folders(settings, &settings.in_project(context)?)?;
        suspect.extend(confine::likely_projects(context)?);
        let path = std::path::absolute(path).context("--report")?;
        let report = Self::open(&path, &suspect)?;
        if !is_a_stream(&path) && report.real_path.is_file() {
            settings.paths.push(protection_of(&report.real_path));
        }
        Ok(Some(report))
    }

    /// Without the settings, nothing says where earlier runs could write. So no link is followed.
    pub(super) fn without_settings(path: &Path, context: &Context) -> Result<Self> {
        let path = std::path::absolute(path).context("--report")?;
        confine::reject_symlinks(&path, &["/".into()]).context("--report")?;
        Self::open(&path, &confine::likely_projects(context)?)
    }

    fn open(path: &Path, suspect: &[PathBuf]) -> Result<Self> {
        let real_path = confine::reject_symlinks(path, suspect).context("--report")?;
        let opened = if is_a_stream(path) {
            File::options().append(true).open(path).map(Some)
        } else if suspect.iter().any(|folder| real_path.starts_with(folder)) {
            replace(&real_path).map(|_| None)
        } else {
            File::create(path).map(Some)
        };
        let opened = opened.with_context(|| cannot_write(path))?;
        Ok(Self { real_path, opened })
    }

    /// `report` is missing if the command never started.
    pub(super) fn write(
        self,
        report: Option<&Report>,
        failure: Option<&anyhow::Error>,
    ) -> Result<()> {
        let text = format!("{}\n", json::indented(&to_json(report, failure)));
        let file = match self.opened {
            Some(file) => Ok(file),
            None => replace(&self.real_path),
        };
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| cannot_write(&self.real_path))
    }
}

/// A device, or a descriptor such as `/dev/stdout`. What that already holds is the user's.
fn is_a_stream(path: &Path) -> bool {
    let resolved = resolve(path);
    let mut steps = resolved.links.iter().chain([&resolved.path]);
    steps.any(|step| confine::is_the_kernels(step))
}

/// What is there could be a FIFO, or another name for a protected file. Another run could have put a
/// link in place of a folder on the way.
fn replace(real_path: &Path) -> io::Result<File> {
    let (Some(folder), Some(name)) = (real_path.parent(), real_path.file_name()) else {
        return Err(Errno::ISDIR.into());
    };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    match unlinkat(&folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(errno) => return Err(errno.into()),
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(openat(&folder, name, flags, Mode::from_raw_mode(0o666))?.into())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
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
