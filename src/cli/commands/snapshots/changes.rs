//! `outgate changes`: what a run did to the project, or the list of runs.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use outgate_snapshot::{Project, Run, RunState};
use serde_json::{Value, json};

use super::{find_project, json, no_runs, open_run, summary, text};
use crate::cli::flags::Changes;
use crate::context::Context;
use crate::output::json::compact;
use crate::output::{printable, say};

pub(in crate::cli) fn main(arguments: &Changes, context: &Context) -> Result<u8> {
    let project = find_project(arguments.project.as_deref(), context)?;
    let mut out = BufWriter::new(io::stdout().lock());
    match print(arguments, &project, &mut out) {
        Err(error) if !reader_has_left(&error) => Err(error),
        _ => Ok(0),
    }
}

fn print(arguments: &Changes, project: &Project, out: &mut impl Write) -> Result<()> {
    if arguments.list && arguments.json {
        print_runs_as_json(project, out)?;
    } else if arguments.list {
        print_runs(project, out)?;
    } else {
        let run = open_run(project, arguments.run)?;
        say_if_unfinished(&run);
        if arguments.json {
            print_json(&run, out)?;
        } else if arguments.diff {
            print_diff(&run, out)?;
        } else {
            print_changes(&run, out)?;
        }
    }
    Ok(out.flush()?)
}

fn reader_has_left(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn say_if_unfinished(run: &Run) {
    let number = run.summary().number;
    match run.summary().state {
        RunState::Finished(_) => {}
        RunState::Running => say(format_args!("run {number} is still going on")),
        RunState::Interrupted => say(format_args!(
            "run {number} was interrupted, so this also has what changed after it"
        )),
    }
}

fn print_runs(project: &Project, out: &mut impl Write) -> Result<()> {
    let runs = project.runs()?;
    if runs.is_empty() {
        say(no_runs(project));
    }
    let width = runs.last().map_or(0, |run| run.number.to_string().len());
    for run in runs {
        let state = match run.state {
            RunState::Running => "running".to_owned(),
            RunState::Finished(count) => text::count(count, "change"),
            RunState::Interrupted => "interrupted".to_owned(),
        };
        let time = text::time(run.started);
        let command = text::short_command(&run);
        writeln!(out, "{:<width$}  {time}  {state:13}  {command}", run.number)?;
    }
    Ok(())
}

fn print_runs_as_json(project: &Project, out: &mut impl Write) -> Result<()> {
    let runs: Value = project.runs()?.iter().map(json::run).collect();
    let line = compact(&json!({ "runs": runs }));
    Ok(writeln!(out, "{line}")?)
}

fn print_changes(run: &Run, out: &mut impl Write) -> Result<()> {
    run.for_each_change(|change| writeln!(out, "{}", summary::row(&change)))?;
    out.flush()?;
    let changes = run.changes();
    if changes.all.is_empty() {
        say(format_args!(
            "run {} changed no saved file",
            run.summary().number
        ));
    }
    summary::print_warnings(&changes);
    Ok(())
}

/// The changes are written one at a time, because there can be millions.
fn print_json(run: &Run, out: &mut impl Write) -> Result<()> {
    let mut fields = json::run(run.summary());
    fields.extend(json::overview(&run.changes()));
    writeln!(out, "{{")?;
    for (key, value) in &fields {
        writeln!(out, "  \"{key}\": {},", compact(value))?;
    }
    write!(out, "  \"changes\": [")?;
    let mut separator = "";
    run.for_each_change(|change| {
        let line = compact(&json::change(&change));
        write!(out, "{separator}\n    {line}")?;
        separator = ",";
        Ok::<_, io::Error>(())
    })?;
    Ok(writeln!(out, "\n  ]\n}}")?)
}

fn print_diff(run: &Run, out: &mut impl Write) -> Result<()> {
    run.for_each_diff(text::path, |diff| {
        for line in diff.split_terminator('\n') {
            let pieces: Vec<_> = line.split('\t').map(printable).collect();
            writeln!(out, "{}", pieces.join("\t"))?;
        }
        Ok(())
    })
}
