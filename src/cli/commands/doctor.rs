//! `outgate doctor`: builds a real sandbox with no command in it, and reports how far that got.

use std::io::{self, Write};

use anyhow::Result;
use outgate_sandbox::{Kernel, Machine, Stage};

use crate::context::Context;
use crate::output::printable;
use crate::session::{Report, SandboxFailure, Session, Timing};
use crate::settings::Settings;

const STAGES: [(Stage, &str); 6] = [
    (
        Stage::Namespaces,
        "user, network, PID, IPC and mount namespaces",
    ),
    (Stage::Network, "loopback and listeners inside"),
    (Stage::Files, "mounts"),
    (Stage::Proc, "a private /proc"),
    (Stage::Landlock, "Landlock"),
    (Stage::Seccomp, "seccomp, and no capabilities"),
];

pub(in crate::cli) fn main(context: &Context) -> Result<u8> {
    let (major, minor) = Machine::inspect().kernel;
    let kernel = context.kernel();
    let mut lines = vec![format!(
        "Linux {major}.{minor}, Landlock {}",
        kernel.landlock_abi()
    )];

    let outcome = Session::new(Settings::blank(), context.clone()).rehearse();
    let status = u8::from(outcome.is_err());
    match outcome {
        Ok(report) => lines.extend(describe_success(&report, kernel)),
        Err(error) => lines.extend(describe_failure(&error.0.downcast()?)),
    }
    if !context.is_nested()
        && let Some(store) = context.layer_store()
    {
        lines.push(format!("This folder's cache layers: {}", store.display()));
    }
    if let Some(folder) = context.registries_folder() {
        lines.push(format!("Discovered registries: {}", folder.display()));
    }
    for line in lines {
        writeln!(io::stdout(), "{}", printable(&line))?;
    }
    Ok(status)
}

fn describe_success(report: &Report, kernel: Kernel) -> Vec<String> {
    let mut lines = Vec::new();
    for (_, feature) in STAGES {
        lines.push(format!("ok       {feature}"));
    }
    if report.notices.is_empty() {
        lines.push("ok       capture of direct connections, and cache layers".to_owned());
    }
    let mut limits: Vec<&str> = report.notices.iter().map(String::as_str).collect();
    if !kernel.moves_files_between_folders() {
        limits.push("the command cannot move files between folders before Landlock 2 (Linux 5.19)");
    }
    for limit in limits {
        lines.push(format!("limited  {limit}"));
    }
    lines.push(String::new());
    lines.push("`outgate run` works here.".to_owned());
    lines
}

fn describe_failure(failure: &SandboxFailure) -> Vec<String> {
    let mut lines = Vec::new();
    for (stage, feature) in STAGES {
        if failure.timing == Timing::WhileBuilding && stage < failure.error.stage() {
            lines.push(format!("ok       {feature}"));
        }
    }
    lines.push(format!("missing  {}", failure.error));
    lines.push(String::new());
    if let Some(advice) = &failure.advice {
        lines.extend(advice.lines().map(str::to_owned));
    }
    lines
}
