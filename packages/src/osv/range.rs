//! Turns the events of a range into spans of versions.

use serde::Deserialize;

use super::spelling;
use crate::{Ecosystem, End, Span, Version};

#[derive(Deserialize)]
pub(super) struct Range {
    #[serde(rename = "type")]
    kind: String,
    events: Option<Vec<Event>>,
}

/// The format allows one key in each. Some databases write two.
#[derive(Deserialize)]
struct Event {
    introduced: Option<String>,
    fixed: Option<String>,
    last_affected: Option<String>,
    limit: Option<String>,
}

/// The events of one range, with their versions read.
#[derive(Default)]
struct Timeline {
    /// `None` is before every version.
    starts: Vec<Option<Version>>,
    ends: Vec<(Version, Ending)>,
    has_unreadable_start: bool,
    has_unreadable_end: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Before,
    After,
}

impl Range {
    pub(super) fn count(&self) -> usize {
        self.events().len()
    }

    pub(super) fn spans(&self, ecosystem: Ecosystem) -> Vec<Span> {
        // Commits say nothing about a registry's releases.
        if self.kind.trim().eq_ignore_ascii_case("GIT") || self.events().is_empty() {
            return Vec::new();
        }
        let timeline = Timeline::read(self.events(), ecosystem);
        let spans = if timeline.has_unreadable_start || timeline.has_unreadable_end {
            vec![timeline.widest_span()]
        } else {
            timeline.spans()
        };
        match self.limit(ecosystem) {
            Some(limit) => spans.into_iter().filter_map(|s| cut(s, &limit)).collect(),
            None => spans,
        }
    }

    fn events(&self) -> &[Event] {
        self.events.as_deref().unwrap_or_default()
    }

    /// A version must be below one of the limits. One that is no version, such as `*`, is endless.
    fn limit(&self, ecosystem: Ecosystem) -> Option<Version> {
        let limits = self.events().iter().filter_map(|e| e.limit.as_deref());
        let limits: Option<Vec<Version>> = limits
            .map(|limit| spelling::version(ecosystem, limit))
            .collect();
        limits?.into_iter().max()
    }
}

impl Timeline {
    fn read(events: &[Event], ecosystem: Ecosystem) -> Self {
        let mut timeline = Self::default();
        for event in events {
            if let Some(text) = &event.introduced {
                timeline.add_start(ecosystem, text);
            }
            if let Some(text) = &event.fixed {
                timeline.add_end(ecosystem, text, Ending::Before);
            } else if let Some(text) = &event.last_affected {
                timeline.add_end(ecosystem, text, Ending::After);
            }
        }
        timeline.has_unreadable_start |= timeline.starts.is_empty();
        timeline.starts.sort();
        timeline.ends.sort();
        timeline
    }

    fn add_start(&mut self, ecosystem: Ecosystem, text: &str) {
        // RustSec writes the lowest semantic version where the others write 0.
        if matches!(text.trim(), "0" | "0.0.0-0") {
            self.starts.push(None);
            return;
        }
        let version = spelling::version(ecosystem, text);
        self.has_unreadable_start |= version.is_none();
        self.starts.push(version);
    }

    fn add_end(&mut self, ecosystem: Ecosystem, text: &str, ending: Ending) {
        match spelling::version(ecosystem, text) {
            Some(version) => self.ends.push((version, ending)),
            None => self.has_unreadable_end = true,
        }
    }

    /// Each start is paired with the next end that no earlier start has taken. For a well-formed
    /// range, that is the format's own rule. Where two parts overlap, it keeps all of both.
    fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut ends = self.ends.iter();
        for start in &self.starts {
            let own = ends.find(|(end, _)| Some(end) >= start.as_ref());
            let shared = self.ends.last();
            let shared = shared.filter(|(end, _)| Some(end) > start.as_ref());
            spans.push(span(start.clone(), own.or(shared)));
        }
        spans
    }

    /// An event that cannot be placed could lie anywhere among the others.
    fn widest_span(&self) -> Span {
        let last_start = self.starts.last().and_then(Option::as_ref);
        let last_end = self.ends.last().filter(|(end, _)| Some(end) > last_start);
        let each_start_ends = !self.has_unreadable_end && self.ends.len() >= self.starts.len();
        let first_start = self.starts.first().cloned().flatten();
        if each_start_ends {
            span(first_start, last_end)
        } else {
            span(first_start, None)
        }
    }
}

fn span(introduced: Option<Version>, end: Option<&(Version, Ending)>) -> Span {
    let end = match end.cloned() {
        None => End::Open,
        // A span that ends where it starts would be empty, which its author cannot have meant.
        Some((end, Ending::Before)) if Some(&end) != introduced.as_ref() => End::Fixed(end),
        Some((end, _)) => End::LastAffected(end),
    };
    Span { introduced, end }
}

/// The part of `span` that lies below `limit`.
fn cut(mut span: Span, limit: &Version) -> Option<Span> {
    if span.introduced.as_ref() >= Some(limit) {
        return None;
    }
    let ends_below = match &span.end {
        End::Open => false,
        End::Fixed(end) | End::LastAffected(end) => end < limit,
    };
    if !ends_below {
        span.end = End::Fixed(limit.clone());
    }
    Some(span)
}
