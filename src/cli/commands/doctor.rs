//! `outgate doctor`: builds a real sandbox with no command in it, and says which level this machine gets.

use anyhow::Result;
use outgate_sandbox::{Level, Machine, Stage};

use crate::context::Context;
use crate::output::standard_output::show;
use crate::session::{GIVEN_UP, Report, SandboxFailure, Session, Timing};
use crate::settings::{Isolation, IsolationChoice, Settings};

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

/// Exits with 0 if a plain `outgate run` works.
pub(in crate::cli) fn main(context: &Context) -> Result<u8> {
    let machine = Machine::inspect();
    let (major, minor) = machine.kernel;
    let version = context.kernel().landlock_abi();
    let mut lines = vec![format!("Linux {major}.{minor}, Landlock {version}")];

    let outcome = Session::new(Settings::blank(), context.clone()).rehearse();
    let status = u8::from(outcome.is_err());
    match outcome {
        Ok(report) => lines.extend(describe_success(&report, &machine, context)),
        Err(error) => lines.extend(describe_failure(&error.0.downcast()?, &machine, context)),
    }
    if !context.is_nested()
        && let Some(store) = context.layer_store()
    {
        lines.push(format!("This folder's cache layers: {}", store.display()));
        lines.push(
            "`outgate cache list` shows their size, and `outgate cache clean` removes them."
                .to_owned(),
        );
    }
    if let Some(folder) = context.registries_folder() {
        lines.push(format!("Discovered registries: {}", folder.display()));
    }
    for line in lines {
        show(&line)?;
    }
    Ok(status)
}

fn describe_success(report: &Report, machine: &Machine, context: &Context) -> Vec<String> {
    let level = report.isolation;
    let mut lines = Vec::new();
    for (stage, feature) in STAGES {
        if stage != Stage::Landlock || level == Isolation::Full {
            lines.push(format!("ok       {feature}"));
        }
    }
    if report.notices.is_empty() {
        lines.push("ok       capture of direct connections, and cache layers".to_owned());
    }
    for notice in &report.notices {
        lines.push(format!("limited  {notice}"));
    }
    lines.push(String::new());
    lines.push(format!("`outgate run` works here, at the level `{level}`."));
    if let Err(obstacle) = context.kernel().check(Level::Full) {
        lines.push(
            "That keeps every promise, with one layer where `full` has two. \
             It leaves FIFOs outside the project open."
                .to_owned(),
        );
        lines.extend(machine.advice(&obstacle));
    }
    lines
}

fn describe_failure(failure: &SandboxFailure, machine: &Machine, context: &Context) -> Vec<String> {
    let mut lines = Vec::new();
    for (stage, feature) in STAGES {
        if failure.timing == Timing::WhileBuilding && stage < failure.error.stage() {
            lines.push(format!("ok       {feature}"));
        }
    }
    lines.push(format!("missing  {}", failure.error));
    lines.push(String::new());
    if machine.forbids_namespaces(&failure.error) {
        lines.extend(describe_landlock_level(context));
    }
    lines.extend(failure.advice.clone());
    lines
}

fn describe_landlock_level(context: &Context) -> Vec<String> {
    let settings = Settings {
        isolation: Some(IsolationChoice::Only(Isolation::Landlock)),
        ..Settings::blank()
    };
    let text = match Session::new(settings, context.clone()).rehearse() {
        Ok(_) => format!(
            "`outgate run --isolation best` works here, at the level `landlock`:\n{GIVEN_UP}"
        ),
        Err(error) => format!("The level `landlock` does not work here either: {error}"),
    };
    text.lines().map(str::to_owned).collect()
}
