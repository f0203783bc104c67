//! `outgate report`: prints a run's report as Markdown, for a CI job's summary.

use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::run::REPORT_VERSION;
use crate::files::read_bytes;
use crate::output::{printable, standard_output};

const MAX_REPORT_BYTES: u64 = 256 << 20;
/// GitHub drops a summary of more than 1 MiB.
const MAX_ROWS: usize = 100;

/// The keys of a report that are shown.
#[derive(Deserialize)]
struct Report {
    version: u32,
    status: u8,
    error: Option<String>,
    isolation: Option<String>,
    reached: Vec<Group>,
    blocked: Vec<Group>,
    unlisted: Vec<Group>,
    failed: Vec<Group>,
    #[serde(default)]
    refused: Vec<Refused>,
    refused_incomplete: Option<String>,
    #[serde(default)]
    hints: Vec<String>,
    #[serde(default)]
    packages: Vec<String>,
    #[serde(default)]
    held_back: Vec<HeldBack>,
    changes: Vec<Change>,
    tampering: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    host: Option<String>,
    port: Option<u16>,
    count: u64,
    sent: u64,
    received: u64,
    message: String,
    fix: Option<String>,
}

#[derive(Deserialize)]
struct Refused {
    kind: String,
    subject: String,
    count: u64,
    message: String,
    fix: Option<String>,
    warning: Option<String>,
}

#[derive(Deserialize)]
struct HeldBack {
    package: String,
    version: String,
    count: u64,
    message: String,
}

#[derive(Deserialize)]
struct Change {
    kind: String,
    path: String,
}

pub(in crate::cli) fn main(file: &Path) -> Result<u8> {
    let report: Report = serde_json::from_slice(&read_bytes(file, MAX_REPORT_BYTES)?)
        .with_context(|| format!("{} is not a report of outgate's", file.display()))?;
    ensure!(
        report.version == REPORT_VERSION,
        "{} was written by a later outgate",
        file.display()
    );
    standard_output::write(to_markdown(&report))?;
    Ok(0)
}

fn to_markdown(report: &Report) -> String {
    let mut page = "### outgate\n\n".to_owned();
    if let Some(level) = &report.isolation {
        let _ = writeln!(
            page,
            "The command ran at the level {}, and its own status was {}.",
            code(level),
            report.status
        );
    }
    if let Some(error) = &report.error {
        let _ = writeln!(page, "outgate failed: {}", text(error));
    }
    if report.blocked.is_empty() && report.error.is_none() {
        page.push_str("Nothing was blocked.\n");
    }
    for (heading, groups) in [
        ("Blocked", &report.blocked),
        ("Unlisted, and let through", &report.unlisted),
        ("Not served", &report.failed),
    ] {
        let rows = groups.iter().map(Group::refusal_row);
        add_table(&mut page, [heading, "Count", "Why", "To allow it"], rows);
    }
    let rows = report.refused.iter().map(Refused::row);
    add_table(&mut page, ["Refused", "Count", "Why", "To allow it"], rows);
    let rows = report.held_back.iter().map(HeldBack::row);
    add_table(&mut page, ["Held back", "Releases", "Why"], rows);
    for note in report.refused_incomplete.iter().chain(&report.hints) {
        let _ = writeln!(page, "\nNote: {}.", text(note));
    }
    let rows = report.reached.iter().map(Group::traffic_row);
    add_table(&mut page, ["Reached", "Count", "Sent", "Received"], rows);
    let rows = report.packages.iter().map(|url| [code(url)]);
    add_table(&mut page, ["Downloaded package"], rows);
    let rows = report.tampering.iter().map(|line| [text(line)]);
    add_table(&mut page, ["Protected paths"], rows);
    let changes = report.changes.iter();
    let rows = changes.map(|change| [text(&change.path), text(&change.kind)]);
    add_table(&mut page, ["Changed file", "How"], rows);
    page
}

fn add_table<const COLUMNS: usize>(
    page: &mut String,
    headings: [&str; COLUMNS],
    rows: impl ExactSizeIterator<Item = [String; COLUMNS]>,
) {
    let count = rows.len();
    if count == 0 {
        return;
    }
    let _ = writeln!(page, "\n| {} |", headings.join(" | "));
    let _ = writeln!(page, "{}|", "|---".repeat(COLUMNS));
    for row in rows.take(MAX_ROWS) {
        let _ = writeln!(page, "| {} |", row.join(" | "));
    }
    if count > MAX_ROWS {
        let _ = writeln!(page, "\nThe report has {} more.", count - MAX_ROWS);
    }
}

impl Group {
    fn refusal_row(&self) -> [String; 4] {
        let fix = self.fix.as_deref().map(code).unwrap_or_default();
        [
            self.target(),
            self.count.to_string(),
            text(&self.message),
            fix,
        ]
    }

    fn traffic_row(&self) -> [String; 4] {
        let [sent, received] = [self.sent, self.received].map(|sum| ByteSize::b(sum).to_string());
        [self.target(), self.count.to_string(), sent, received]
    }

    fn target(&self) -> String {
        match (&self.host, self.port) {
            (Some(host), Some(port)) => code(&format!("{host}:{port}")),
            (Some(host), None) => code(host),
            (None, _) => String::new(),
        }
    }
}

impl HeldBack {
    fn row(&self) -> [String; 3] {
        let release = format!("{}@{}", self.package, self.version);
        [code(&release), self.count.to_string(), text(&self.message)]
    }
}

impl Refused {
    fn row(&self) -> [String; 4] {
        let mut why = text(&self.message);
        if let Some(warning) = &self.warning {
            let _ = write!(why, "; **{}**", text(warning));
        }
        [
            format!("{} {}", text(&self.kind), code(&self.subject)),
            self.count.to_string(),
            why,
            self.fix.as_deref().map(code).unwrap_or_default(),
        ]
    }
}

/// The command chose much of this text, so none of it may become a link, a tag or a new cell.
fn text(plain: &str) -> String {
    let mut escaped = String::new();
    for character in printable(plain).chars() {
        if character.is_ascii_punctuation() {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// As code, a host's name does not become a link.
fn code(plain: &str) -> String {
    if plain.contains(['`', '|']) {
        return text(plain);
    }
    format!("`{}`", printable(plain))
}
