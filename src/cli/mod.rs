//! The command line: flags in, text out. clap's types go no further than this module.

mod commands;
mod flags;
mod sources;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tracing::Level;

use self::flags::{Cli, Command};
use crate::context::Context;
use crate::output::{self, standard_error};
use crate::status::OWN_FAILURE;

/// What a command that runs no other exits with when it fails.
const BAD_USAGE: u8 = 2;
/// How long the last messages wait for a reader of standard error that takes nothing. Those of
/// `run` are its summary, so they wait longer.
const RUN_PATIENCE: Duration = Duration::from_secs(5);
const SERVE_PATIENCE: Duration = Duration::from_secs(1);

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    crate::enter_if_helper();
    let wraps_a_command = std::env::args_os()
        .nth(1)
        .is_some_and(|name| name == "run" || name == "run-shim" || name == "bridge");
    let failure = ExitCode::from(if wraps_a_command {
        OWN_FAILURE
    } else {
        BAD_USAGE
    });
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // `--help` and `--version` also arrive here, and they print to standard output.
            return if error.use_stderr() {
                failure
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    let context = Context::current();
    let level = context
        .text_variable("OUTGATE_LOG")
        .and_then(|level| level.parse().ok());
    output::show_events(level.unwrap_or(Level::INFO));
    let patience = patience_of(&cli.command);
    if patience.is_some() {
        standard_error::stop_blocking();
    }
    let status = match dispatch(cli.command, context) {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            output::say(format_args!("{error:#}"));
            failure
        }
    };
    if let Some(patience) = patience {
        standard_error::flush(patience);
    }
    status
}

/// A command that no traffic depends on waits for its reader without limit, as any program does.
fn patience_of(command: &Command) -> Option<Duration> {
    match command {
        Command::Run(_) | Command::RunShim(_) => Some(RUN_PATIENCE),
        Command::Serve(_) | Command::Bridge(_) => Some(SERVE_PATIENCE),
        _ => None,
    }
}

fn dispatch(command: Command, context: Context) -> Result<u8> {
    match command {
        #[cfg(target_os = "linux")]
        Command::Run(arguments) => commands::run::main(*arguments, context),
        #[cfg(target_os = "linux")]
        Command::Cache(arguments) => commands::cache::main(&arguments, &context),
        #[cfg(target_os = "linux")]
        Command::Doctor => commands::doctor::main(&context),
        #[cfg(target_os = "linux")]
        Command::Setup(arguments) => commands::setup::main(&arguments),
        #[cfg(target_os = "linux")]
        Command::Trust(arguments) => commands::trust::main(&arguments, &context),
        #[cfg(target_os = "linux")]
        Command::Shim(action) => commands::shim::main(&action, &context),
        #[cfg(target_os = "linux")]
        Command::RunShim(shim) => commands::shim::run::main(shim, context),
        #[cfg(target_os = "linux")]
        Command::Report { file } => commands::report::main(&file),
        #[cfg(target_os = "linux")]
        Command::Changes(arguments) => commands::snapshots::changes::main(&arguments, &context),
        #[cfg(target_os = "linux")]
        Command::Undo(arguments) => commands::snapshots::undo::main(&arguments, &context),
        Command::Serve(arguments) => commands::serve::main(&arguments, &context),
        Command::Bridge(arguments) => commands::bridge::main(arguments),
        Command::Check(arguments) => commands::check::main(&arguments, &context),
        Command::Policy(arguments) => commands::policy::main(&arguments, &context),
        Command::Schema => commands::manual::schema(),
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::Man { folder } => commands::manual::pages(folder.as_deref()),
        #[cfg(not(target_os = "linux"))]
        _ => anyhow::bail!("the sandbox needs Linux 5.12 or later"),
    }
}
