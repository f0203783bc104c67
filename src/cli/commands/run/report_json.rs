//! A run's report as one JSON object.

use serde_json::{Value, json};

use crate::cli::commands::snapshots;
use crate::explain::Refusal;
use crate::session::{ConnectionGroup, Connections, HeldBack, Report};
use crate::status::OWN_FAILURE;

pub(in crate::cli::commands) const REPORT_VERSION: u32 = 1;

pub(super) fn to_json(report: Option<&Report>, failure: Option<&anyhow::Error>) -> Value {
    let never_started = Report {
        status: OWN_FAILURE,
        ..Report::default()
    };
    let isolation = report.map(|report| report.isolation.to_string());
    let report = report.unwrap_or(&never_started);
    let tampering: Vec<_> = report.tampering.iter().map(ToString::to_string).collect();
    let installed = report.installed_in_caches.iter();
    let installed: Vec<_> = installed.map(|path| path.to_string_lossy()).collect();
    let packages = &report.packages;
    let hints: Vec<_> = report.hints.iter().chain(&packages.remedies).collect();
    json!({
        "version": REPORT_VERSION,
        "status": report.status,
        "error": failure.map(|failure| format!("{failure:#}")),
        "isolation": isolation,
        "reached": list(&report.reached, traffic),
        "blocked": list(&report.blocked, refusal),
        "unlisted": list(&report.unlisted, refusal),
        "failed": list(&report.failed, refusal),
        "refused": report.refused.groups.iter().map(refused).collect::<Value>(),
        "refused_incomplete": report.refused.incomplete,
        "hints": hints,
        "totals": {
            "reached": report.reached.count,
            "blocked": report.blocked.count,
            "unlisted": report.unlisted.count,
            "failed": report.failed.count,
        },
        "packages": packages.downloaded,
        "held_back": packages.held_back.iter().map(held_back).collect::<Value>(),
        "packages_incomplete": packages.is_incomplete,
        "changes": snapshots::json::changes_in(report),
        "snapshot": snapshots::json::snapshot_in(report),
        "installed_in_caches": installed,
        "tampering": tampering,
    })
}

fn list(connections: &Connections, describe: fn(&ConnectionGroup) -> Value) -> Value {
    connections.groups.iter().map(describe).collect()
}

fn traffic(group: &ConnectionGroup) -> Value {
    json!({
        "host": group.host.as_ref().map(ToString::to_string),
        "port": group.port,
        "count": group.count,
        "bytes": group.sent.saturating_add(group.received),
        "sent": group.sent,
        "received": group.received,
    })
}

fn refusal(group: &ConnectionGroup) -> Value {
    json!({
        "host": group.host.as_ref().map(ToString::to_string),
        "port": group.port,
        "count": group.count,
        "reason": group.code,
        "message": group.reason,
        "fix": group.fix,
    })
}

fn held_back(package: &HeldBack) -> Value {
    json!({
        "package": package.url,
        "version": package.version,
        "count": package.count,
        "reason": package.code,
        "message": package.reason,
    })
}

fn refused(group: &Refusal) -> Value {
    json!({
        "kind": group.kind.to_string(),
        "subject": group.subject,
        "count": group.count,
        "message": group.reason,
        "fix": group.fix,
        "warning": group.warning,
    })
}
