//! `outgate run`: a sandbox, and the proxy that is its only way out.

use anyhow::Result;

use super::summary;
use crate::cli::flags::Run;
use crate::cli::sources;
use crate::context::Context;
use crate::output::say;
use crate::session::Session;
use crate::settings::Settings;

pub(in crate::cli) fn main(arguments: Run, context: Context) -> Result<u8> {
    let mut sources = sources::from_flags(&arguments.policy, &arguments.sandbox);
    sources.publish = arguments.publish;
    sources.no_capture = arguments.no_capture;
    let settings = Settings::load(&sources, &context)?;

    let session = Session::new(settings, context).take_over_process();
    let ending = session.run_to_the_end(arguments.command)?;
    if !arguments.quiet {
        summary::print(&ending.report);
    }
    for tampering in &ending.report.tampering {
        say(tampering);
    }
    match ending.failure {
        Some(failure) => Err(failure),
        None => Ok(ending.report.status),
    }
}
