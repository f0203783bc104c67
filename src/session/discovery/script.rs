//! Runs one of a manager's scripts in a sandbox, and notes what it did.

use std::io::{Read, Seek};

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::Target;

use crate::context::Context;
use crate::registry::{Manager, urls};
use crate::session::{JobControl, Purpose, Report, Session};
use crate::settings::Settings;
use crate::status::INTERRUPTED;

/// The script's shell ends it after this many seconds, and the sandbox ends with it.
const DEADLINE_SECONDS: u32 = 180;
const MAX_HOSTS: usize = 64;
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How much of a failed script's output is shown, and how many of its failed connections.
const LINES_SHOWN: usize = 8;

pub(super) struct Runner<'a> {
    pub(super) manager: &'static Manager,
    pub(super) settings: Settings,
    pub(super) context: &'a Context,
    pub(super) job_control: JobControl,
}

/// What a script did.
pub(super) struct Transcript {
    pub(super) status: u8,
    pub(super) output: String,
    pub(super) contacted: Vec<Target>,
    /// A line for each host that it could not reach, with the reason.
    failures: Vec<String>,
}

impl Runner<'_> {
    pub(super) fn run(&self, script: &str) -> Result<Transcript> {
        let script = format!(
            "(sleep {DEADLINE_SECONDS}; echo timed out; kill -9 $$) & cd \"$(mktemp -d)\" || exit\n\
             {}\n{script}",
            self.manager.prelude
        );
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut session = Session::new(self.settings.clone(), self.context.clone())
            .output_to(file.try_clone()?)
            .errors_to(file.try_clone()?);
        session.purpose = Purpose::Trial(self.manager);
        session.job_control = self.job_control;
        let report = session.run(["/bin/sh", "-c", &script])?;
        ensure!(report.status != INTERRUPTED, "interrupted");

        let mut output = Vec::new();
        file.rewind()?;
        file.take(MAX_OUTPUT_BYTES).read_to_end(&mut output)?;
        Ok(Transcript {
            status: report.status,
            output: String::from_utf8_lossy(&output).into_owned(),
            contacted: contacted(&report),
            failures: failures(&report),
        })
    }
}

fn contacted(report: &Report) -> Vec<Target> {
    let mut targets = Vec::new();
    for group in report.reached.groups.iter().take(MAX_HOSTS) {
        if let Some(host) = group.host.clone()
            && let Some(port) = group.port
        {
            targets.push(Target { host, port });
        }
    }
    targets
}

fn failures(report: &Report) -> Vec<String> {
    let kinds = [&report.unreachable, &report.failed, &report.blocked];
    let groups = kinds.into_iter().flat_map(|kind| &kind.groups);
    groups
        .take(LINES_SHOWN)
        .map(|group| format!("cannot reach {}: {}", group.target(), group.reason))
        .collect()
}

impl Transcript {
    /// The hosts that it could not reach, and then the last lines of its output. All are indented.
    pub(super) fn explanation(&self) -> String {
        let mut lines: Vec<_> = self.output.lines().collect();
        lines.retain(|line| !line.trim().is_empty());
        let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        let failures = self.failures.iter().map(String::as_str);
        let shown = failures.chain(last.iter().copied());
        let indented: Vec<_> = shown.map(|line| format!("  {line}")).collect();
        urls::without_secrets(&indented.join("\n"))
    }
}
