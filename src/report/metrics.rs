//! Counters in Prometheus's text format. Every label is one of a fixed set of words, never a host.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outgate_proxy::{Protocol, Record, Stats};

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    decisions: BTreeMap<(Protocol, &'static str, &'static str), u64>,
    sent: u64,
    received: u64,
    /// Those that failed, then those that applied.
    reloads: [u64; 2],
}

impl Metrics {
    pub(crate) fn record(&self, record: &Record) {
        let mut counts = self.lock();
        *counts
            .decisions
            .entry((record.protocol, record.decision(), record.reason()))
            .or_default() += 1;
        counts.sent += record.sent;
        counts.received += record.received;
    }

    pub(crate) fn reloaded(&self, applied: bool) {
        self.lock().reloads[usize::from(applied)] += 1;
    }

    pub(super) fn render(&self, stats: Stats, records_lost: u64) -> String {
        let (counts, mut text) = (self.lock(), String::new());
        let mut family = |name: &str, help: &str, samples: &[(String, u64)]| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let _ = writeln!(
                text,
                "# HELP outgate_{name} {help}\n# TYPE outgate_{name} {kind}"
            );
            text.extend(
                samples
                    .iter()
                    .map(|(labels, value)| format!("outgate_{name}{labels} {value}\n")),
            );
        };
        let decisions = counts
            .decisions
            .iter()
            .map(|((protocol, decision, reason), count)| {
                (
                    format!(
                        r#"{{protocol="{}",decision="{decision}",reason="{reason}"}}"#,
                        protocol.as_str()
                    ),
                    *count,
                )
            });
        let labelled = |label: &str, word: &str, value| (format!(r#"{{{label}="{word}"}}"#), value);
        let plain = |value| [(String::new(), value)];
        family(
            "decisions_total",
            "Finished tunnels, requests and refusals.",
            &decisions.collect::<Vec<_>>(),
        );
        let bytes = [
            labelled("direction", "sent", counts.sent),
            labelled("direction", "received", counts.received),
        ];
        family(
            "bytes_total",
            "Payload of finished tunnels and requests, as the client sees it.",
            &bytes,
        );
        family(
            "spliced_bytes_total",
            "Bytes relayed with splice.",
            &plain(stats.spliced),
        );
        family(
            "open_connections",
            "Open client connections.",
            &plain(stats.open as u64),
        );
        let reloads = [
            labelled("outcome", "failed", counts.reloads[0]),
            labelled("outcome", "applied", counts.reloads[1]),
        ];
        family("reloads_total", "Policy reloads.", &reloads);
        family(
            "log_lost_records_total",
            "Records that the log could not keep.",
            &plain(records_lost),
        );
        text
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
