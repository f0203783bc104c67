//! `outgate run`: a sandbox, and the proxy that is its only way out.

mod cache_summary;
mod refusals;
mod report_file;
mod report_json;
mod summary;

use std::ffi::OsString;

use anyhow::Result;

pub(super) use self::refusals::Entry;
use self::report_file::ReportFile;
pub(super) use self::report_json::REPORT_VERSION;
use crate::cli::flags::Run;
use crate::cli::sources;
use crate::context::Context;
use crate::output::say;
use crate::session::{Report, Session};
use crate::settings::{Output, Settings, Sources};

/// The status of a command that succeeded although something was blocked, under `--fail-on-block`.
const BLOCKED: u8 = 123;

pub(in crate::cli) fn main(arguments: Run, context: Context) -> Result<u8> {
    let sources = sources::from_flags(&arguments.policy, &arguments.sandbox);
    confine(arguments.command, sources, Entry::Run, context)
}

pub(super) fn confine(
    command: Vec<OsString>,
    mut sources: Sources,
    entry: Entry,
    context: Context,
) -> Result<u8> {
    sources.explain |= context.text_variable(refusals::VARIABLE) == Some("1");
    let mut settings = match Settings::load(&sources, &context) {
        Ok(settings) => settings,
        Err(failure) => {
            let report_file = named_report_file(&sources, &context);
            return Err(report_failure(failure.0, None, report_file));
        }
    };
    let output = settings.output.clone();
    let report_file = ReportFile::prepare(&mut settings, &context)?;

    let session = Session::new(settings, context.clone()).take_over_process();
    let ending = match session.run_to_the_end(command) {
        Ok(ending) => ending,
        Err(failure) => return Err(report_failure(failure, None, report_file)),
    };
    if output.quiet != Some(true) {
        summary::print(&ending.report);
        cache_summary::print(&ending.report);
        super::snapshots::summary::print(&ending.report, &context);
        for hint in &ending.report.hints {
            say(hint);
        }
        match output.explain {
            Some(true) => refusals::print(&ending.report.refused),
            None if ending.failure.is_none() => refusals::suggest(&ending.report, entry),
            _ => {}
        }
        refusals::advise_on_shim(&ending.report, entry);
    }
    for tampering in &ending.report.tampering {
        say(tampering);
    }
    if let Some(failure) = ending.failure {
        return Err(report_failure(failure, Some(&ending.report), report_file));
    }
    if let Some(file) = report_file {
        file.write(Some(&ending.report), None)?;
    }
    Ok(exit_status(&ending.report, &output))
}

/// The file that the flag names, for a run whose settings could not be loaded.
fn named_report_file(sources: &Sources, context: &Context) -> Option<ReportFile> {
    match ReportFile::without_settings(sources.report.as_ref()?, context) {
        Ok(file) => Some(file),
        Err(error) => {
            say(format_args!("{error:#}"));
            None
        }
    }
}

/// Writes the report of a run that failed, and gives the `failure` back. A run that never started
/// has no `report`.
fn report_failure(
    failure: anyhow::Error,
    report: Option<&Report>,
    file: Option<ReportFile>,
) -> anyhow::Error {
    if let Some(file) = file
        && let Err(error) = file.write(report, Some(&failure))
    {
        say(format_args!("{error:#}"));
    }
    failure
}

fn exit_status(report: &Report, output: &Output) -> u8 {
    if output.fail_on_block == Some(true) && report.status == 0 && report.blocked.count > 0 {
        say(format_args!(
            "the command succeeded, but something was blocked, so the status is {BLOCKED}"
        ));
        return BLOCKED;
    }
    report.status
}
