//! The account of a list's lines that could not be used, or that are doubtful.

use std::collections::BTreeMap;
use std::fmt;

/// How many line numbers are kept for each cause.
const MAX_EXAMPLES: usize = 3;

/// How many lines of a list could not be used, why, and where the first ones are.
///
/// It quotes no line, so a file that was named by mistake does not end up on a terminal.
#[derive(Clone, Debug, Default)]
pub struct UnusedLines(BTreeMap<Cause, LineNumbers>);

/// Some lines of a list. It shows as the numbers of the first few, and a count of the rest.
#[derive(Clone, Debug, Default)]
pub struct LineNumbers {
    count: usize,
    first_lines: Vec<u32>,
    last_line: Option<u32>,
}

/// Why a line cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Malformed,
    Url,
    Cosmetic,
    Options,
    Exception,
    Forwarding,
    Blocking,
    TooWide,
    OneWord,
    Internal,
}

impl UnusedLines {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.values().map(|lines| lines.count).sum()
    }

    pub(super) fn add(&mut self, cause: Cause, line: u32) {
        self.0.entry(cause).or_default().add(line);
    }

    pub(super) fn first_with(&self, cause: Cause) -> Option<u32> {
        self.0.get(&cause)?.first_lines.first().copied()
    }
}

impl LineNumbers {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn add(&mut self, line: u32) {
        // One line of a hosts file may have several entries.
        if self.last_line.replace(line) == Some(line) {
            return;
        }
        self.count += 1;
        if self.first_lines.len() < MAX_EXAMPLES {
            self.first_lines.push(line);
        }
    }
}

impl fmt::Display for UnusedLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count() {
            1 => f.write_str("1 line cannot be used")?,
            count => write!(f, "{count} lines cannot be used")?,
        }
        let mut separator = ":";
        for (cause, lines) in &self.0 {
            write!(f, "{separator} {cause} ({lines})")?;
            separator = ";";
        }
        Ok(())
    }
}

impl fmt::Display for LineNumbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.count == 1 { "line" } else { "lines" };
        let numbers: Vec<_> = self.first_lines.iter().map(u32::to_string).collect();
        write!(f, "{noun} {}", numbers.join(", "))?;
        match self.count - numbers.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "not a name, an address or a rule",
            Self::Url => "a URL, a part of one or a regular expression",
            Self::Cosmetic => "a rule about how a page looks",
            Self::Options => "an option that does not cover the whole host",
            Self::Exception => "an exception that is more than a name",
            Self::Forwarding => "a dnsmasq setting that blocks nothing",
            Self::Blocking => "a dnsmasq setting that blocks its names",
            Self::TooWide => "a wildcard with no domain after it, or a range of most addresses",
            Self::Internal => "this machine or an internal address, which only a rule can allow",
            Self::OneWord => "a word with no dot or port, which may be a heading",
        })
    }
}
