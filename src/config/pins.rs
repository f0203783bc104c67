//! The single values of the administrator's policy, which replace the user's.

use super::node::Node;
use crate::settings::Settings;

struct Pins<'a> {
    policy: &'a Node,
    warnings: &'a mut Vec<String>,
}

/// `managed` is what was read from `policy`.
pub(super) fn apply(policy: &Node, managed: &Settings, user: &mut Settings) {
    let mut pins = Pins {
        policy,
        warnings: &mut user.warnings,
    };
    pins.pin("network.capture", &managed.capture, &mut user.capture);
    pins.pin(
        "network.ask_command",
        &managed.ask_command,
        &mut user.ask_command,
    );
    pins.pin(
        "network.upstream_proxy",
        &managed.upstream_proxy,
        &mut user.upstream_proxy,
    );
    user.is_upstream_proxy_pinned = managed.upstream_proxy.is_some();
    pins.pin("sandbox.project", &managed.project, &mut user.project);
    pins.pin("snapshots.enabled", &managed.snapshot, &mut user.snapshot);

    let theirs = &managed.output;
    let ours = &mut user.output;
    pins.pin("output.log", &managed.log, &mut user.log);
    pins.pin("output.report", &theirs.report, &mut ours.report);
    pins.pin("output.quiet", &theirs.quiet, &mut ours.quiet);
    pins.pin("output.explain", &theirs.explain, &mut ours.explain);
    pins.pin(
        "output.fail_on_block",
        &theirs.fail_on_block,
        &mut ours.fail_on_block,
    );

    for (store, theirs, ours) in [
        ("caches", managed.caches, &mut user.caches),
        ("snapshots", managed.snapshots, &mut user.snapshots),
    ] {
        let age = format!("{store}.max_age");
        pins.pin(&age, &theirs.max_age, &mut ours.max_age);
        let size = format!("{store}.max_size");
        pins.pin(&size, &theirs.max_size, &mut ours.max_size);
    }

    if let Some(setting) = policy.get("network.publish") {
        if user
            .publish
            .iter()
            .any(|port| !managed.publish.contains(port))
        {
            pins.warn(setting);
        }
        user.publish.clone_from(&managed.publish);
        user.locks.publish = Some(setting.origin.to_string());
    }
    if let Some(setting) = policy.get("sandbox.project") {
        user.locks.project = Some(setting.origin.to_string());
    }
}

impl Pins<'_> {
    fn pin<T: Clone + PartialEq>(&mut self, key: &str, theirs: &Option<T>, ours: &mut Option<T>) {
        let Some(setting) = self.policy.get(key) else {
            return;
        };
        if ours.is_some() && ours != theirs {
            self.warn(setting);
        }
        ours.clone_from(theirs);
    }

    fn warn(&mut self, setting: &Node) {
        self.warnings.push(format!(
            "{} sets `{}`, so your own choice is ignored",
            setting.origin, setting.key
        ));
    }
}
