//! Counters in Prometheus's text format. A label is a fixed word or a client's name, never a host.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use outgate_proxy::{Protocol, Record, Stats};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Totals>);

#[derive(Clone, Default)]
struct Totals {
    /// The clients that have no name are under `None`.
    by_client: BTreeMap<Option<Arc<str>>, Traffic>,
    reloads_applied: u64,
    reloads_failed: u64,
}

#[derive(Clone, Default)]
struct Traffic {
    /// The keys are the protocol, the decision and the reason.
    decisions: BTreeMap<(Protocol, &'static str, &'static str), u64>,
    sent: u64,
    received: u64,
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
        let traffic = totals.by_client.entry(record.identity.clone()).or_default();
        *traffic.decisions.entry(labels).or_default() += 1;
        traffic.sent += record.sent;
        traffic.received += record.received;
    }

    pub(crate) fn count_applied_reload(&self) {
        self.0.lock().reloads_applied += 1;
    }

    pub(crate) fn count_failed_reload(&self) {
        self.0.lock().reloads_failed += 1;
    }

    pub(super) fn render(
        &self,
        stats: Stats,
        open_by_client: &[(Arc<str>, usize)],
        records_lost: u64,
    ) -> String {
        // With many clients the page is long, and no record should wait while it is written.
        let mut totals = self.0.lock().clone();
        totals.by_client.entry(None).or_default();
        let mut page = Page::default();

        page.counter(
            "decisions_total",
            "Finished tunnels, requests and refusals.",
        );
        for (client, traffic) in &totals.by_client {
            for (&(protocol, decision, reason), &count) in &traffic.decisions {
                let labels = [
                    ("protocol", protocol.as_str()),
                    ("decision", decision),
                    ("reason", reason),
                ];
                page.sample_of(client.as_deref(), &labels, count);
            }
        }
        page.counter(
            "bytes_total",
            "Payload of finished tunnels and requests, as the client sees it.",
        );
        for (client, traffic) in &totals.by_client {
            let client = client.as_deref();
            page.sample_of(client, &[("direction", "sent")], traffic.sent);
            page.sample_of(client, &[("direction", "received")], traffic.received);
        }
        page.counter("spliced_bytes_total", "Bytes relayed with splice.");
        page.sample(&[], stats.spliced);
        page.gauge("open_connections", "Open client connections.");
        page.sample(&[], stats.open as u64);
        page.gauge(
            "client_open_connections",
            "Open connections of each named client.",
        );
        for (client, open) in open_by_client {
            page.sample_of(Some(client), &[], *open as u64);
        }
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

    /// Only a named client's series has the label `identity`.
    fn sample_of(&mut self, client: Option<&str>, labels: &[(&str, &str)], value: u64) {
        let Some(client) = client else {
            return self.sample(labels, value);
        };
        // A name has no control characters, so these two are all that must be escaped.
        let escaped = client.replace('\\', "\\\\").replace('"', "\\\"");
        self.sample(&[labels, &[("identity", &escaped)]].concat(), value);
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
