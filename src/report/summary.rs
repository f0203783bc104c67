//! What was blocked during a run. Most clients hide a denial's body, so this is what people see.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Mutex, PoisonError};

use outgate_proxy::{Fault, Grant, Record, Refusal};

use super::printable;

/// Further distinct rows are only counted.
const MAX_ROWS: usize = 1000;
const MAX_SHOWN: usize = 30;
const MAX_PATH: usize = 100;

#[derive(Default)]
pub(crate) struct Summary(Mutex<[Section; 3]>);

#[derive(Default)]
struct Section {
    total: u64,
    rows: HashMap<Row, u64>,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Row {
    target: String,
    why: String,
    fix: String,
    note: Option<String>,
}

const HEADINGS: [&str; 3] = [
    "blocked # connection~",
    "let # unlisted connection~ through",
    "could not serve # connection~",
];

impl Summary {
    pub(crate) fn record(&self, record: &Record) {
        let (section, refusal) = match &record.outcome {
            Err(refusal) if refusal.is_denial() => (0, refusal),
            Ok(Grant::Unlisted) => (1, &Refusal::Declined),
            // Faults that the command cannot explain, because they happen inside the proxy.
            Err(
                refusal
                @ Refusal::Failed(Fault::Tls | Fault::Parent | Fault::Loop | Fault::Busy, _),
            ) => (2, refusal),
            _ => return,
        };
        let why = match record
            .request()
            .filter(|_| matches!(refusal.code(), "method-policy" | "credential"))
        {
            _ if section == 1 => "not in the allowlist".to_owned(),
            Some((method, path)) => format!("{method:.20} {path:.MAX_PATH$}: {refusal}"),
            None => refusal.to_string(),
        };
        let fix = record
            .host
            .as_ref()
            .and_then(|host| refusal.fix(host, record.port))
            .unwrap_or_default();
        let row = Row {
            target: record.target().unwrap_or_default(),
            why: printable(&why),
            fix,
            note: refusal.note(),
        };
        let section = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner)[section];
        section.total += 1;
        if section.rows.len() < MAX_ROWS || section.rows.contains_key(&row) {
            *section.rows.entry(row).or_default() += 1;
        }
    }

    /// Prints nothing if nothing was blocked.
    pub(crate) fn print(&self) {
        let sections = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (section, heading) in sections
            .iter()
            .zip(HEADINGS)
            .filter(|(section, _)| section.total > 0)
        {
            let plural = if section.total == 1 { "" } else { "s" };
            super::say(
                heading
                    .replace('#', &section.total.to_string())
                    .replace('~', plural)
                    + &section.table(),
            );
        }
    }
}

impl Section {
    fn table(&self) -> String {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|&(row, count)| (std::cmp::Reverse(count), row));
        rows.truncate(MAX_SHOWN);
        let widest =
            |width: fn(&Row) -> usize| rows.iter().map(|(row, _)| width(row)).max().unwrap_or(0);
        let (targets, whys) = (
            widest(|row| row.target.len()),
            widest(|row| if row.fix.is_empty() { 0 } else { row.why.len() }),
        );
        let mut table = String::new();
        for (
            Row {
                target,
                why,
                fix,
                note,
            },
            count,
        ) in &rows
        {
            table += format!("\n  {target:targets$} {count:>3}x  {why:whys$} {fix}").trim_end();
            table.extend(note.iter().map(|note| format!("\n    {}", printable(note))));
        }
        let rest = self.total - rows.iter().map(|(_, count)| **count).sum::<u64>();
        if rest > 0 {
            let _ = write!(table, "\n  and {rest} more; --log FILE records them all");
        }
        table
    }
}
