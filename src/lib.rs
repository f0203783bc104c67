//! The command line: layers the configuration, wires the parts, and reports.
//!
//! To embed the filter in another program, use `outgate-proxy` and `outgate-matcher`.

mod ask;
mod cli;
mod commands;
mod config;
#[cfg(target_os = "linux")]
mod confine;
mod engine;
mod memory;
mod places;
mod registry;
mod reload;
mod report;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};
#[doc(hidden)]
pub use crate::config::reprint;

/// What `run` and `bridge` exit with when outgate itself fails, as `env` does.
const OWN_FAILURE: u8 = 125;
const BAD_USAGE: u8 = 2;

/// Runs the command that the process's arguments name.
#[doc(hidden)]
pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    outgate_sandbox::enter_if_helper();
    // Under `run`, every lower status belongs to the command.
    let wraps_command = std::env::args_os()
        .nth(1)
        .is_some_and(|name| name == "run" || name == "bridge");
    let failure = if wraps_command {
        OWN_FAILURE
    } else {
        BAD_USAGE
    };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure } else { 0 }.into();
        }
    };
    report::start_tracing();
    let outcome = match cli.command {
        #[cfg(target_os = "linux")]
        Command::Run(arguments) => commands::run::main(*arguments),
        #[cfg(target_os = "linux")]
        Command::Doctor => commands::doctor::main(),
        #[cfg(not(target_os = "linux"))]
        Command::Run(_) | Command::Doctor => {
            Err(anyhow::anyhow!("the sandbox needs Linux 5.13 or later"))
        }
        Command::Serve(arguments) => commands::serve::main(arguments),
        Command::Bridge(arguments) => commands::bridge::main(arguments),
        Command::Check(arguments) => commands::check::main(arguments),
        Command::Policy(arguments) => commands::policy::main(arguments),
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::Man { folder } => commands::manual::pages(folder),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        report::say(format_args!("{error:#}"));
        failure
    }))
}
