//! Counters in Prometheus's text format. Every label is one of a fixed set of words, never a host.

use std::collections::BTreeMap;
use std::fmt::Write;

use outgate_proxy::{Protocol, Record, Stats};
use parking_lot::Mutex;

use crate::reload::ReloadOutcome;

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    /// The keys are the protocol, the decision and the reason.
    decisions: BTreeMap<(Protocol, &'static str, &'static str), u64>,
    sent: u64,
    received: u64,
    reloads_applied: u64,
    reloads_failed: u64,
}

/// The text that is being written, and the metric that its next samples belong to.
#[derive(Default)]
struct Page {
    text: String,
    metric: &'static str,
}

impl Metrics {
    pub(crate) fn record(&self, record: &Record) {
        let labels = (record.protocol, record.decision(), record.reason());
        let mut totals = self.0.lock();
        *totals.decisions.entry(labels).or_default() += 1;
        totals.sent += record.sent;
        totals.received += record.received;
    }

    pub(crate) fn reloaded(&self, outcome: ReloadOutcome) {
        let mut totals = self.0.lock();
        match outcome {
            ReloadOutcome::Applied => totals.reloads_applied += 1,
            ReloadOutcome::Failed => totals.reloads_failed += 1,
        }
    }

    pub(super) fn render(&self, stats: Stats, records_lost: u64) -> String {
        let totals = self.0.lock();
        let mut page = Page::default();

        page.counter(
            "decisions_total",
            "Finished tunnels, requests and refusals.",
        );
        for (&(protocol, decision, reason), &count) in &totals.decisions {
            let labels = [
                ("protocol", protocol.as_str()),
                ("decision", decision),
                ("reason", reason),
            ];
            page.sample(&labels, count);
        }
        page.counter(
            "bytes_total",
            "Payload of finished tunnels and requests, as the client sees it.",
        );
        page.sample(&[("direction", "sent")], totals.sent);
        page.sample(&[("direction", "received")], totals.received);
        page.counter("spliced_bytes_total", "Bytes relayed with splice.");
        page.sample(&[], stats.spliced);
        page.gauge("open_connections", "Open client connections.");
        page.sample(&[], stats.open as u64);
        page.counter("reloads_total", "Policy reloads.");
        page.sample(&[("outcome", "failed")], totals.reloads_failed);
        page.sample(&[("outcome", "applied")], totals.reloads_applied);
        page.counter(
            "log_lost_records_total",
            "Records that the log could not keep.",
        );
        page.sample(&[], records_lost);
        page.text
    }
}

impl Page {
    fn counter(&mut self, name: &'static str, help: &str) {
        self.start_metric(name, "counter", help);
    }

    fn gauge(&mut self, name: &'static str, help: &str) {
        self.start_metric(name, "gauge", help);
    }

    fn start_metric(&mut self, name: &'static str, kind: &str, help: &str) {
        self.metric = name;
        let _ = writeln!(self.text, "# HELP outgate_{name} {help}");
        let _ = writeln!(self.text, "# TYPE outgate_{name} {kind}");
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: u64) {
        let _ = write!(self.text, "outgate_{}", self.metric);
        if !labels.is_empty() {
            let pairs: Vec<_> = labels
                .iter()
                .map(|(label, word)| format!("{label}=\"{word}\""))
                .collect();
            let _ = write!(self.text, "{{{}}}", pairs.join(","));
        }
        let _ = writeln!(self.text, " {value}");
    }
}
