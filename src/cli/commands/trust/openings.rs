//! Puts what a project's policy opens into words.
//!
//! The file's author is not trusted yet, and could bury one line among thousands. So nothing is left
//! out, and whatever reaches beyond hosts comes last, next to the question.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, ensure};
use outgate_matcher::{Action, Requests, Rule, Unlisted};
use outgate_sandbox::resolve;

use crate::config::profiles;
use crate::config::project::{self, FILE_NAME, Policy};
use crate::confine;
use crate::context::Context;
use crate::registry::looks_secret;
use crate::settings::{Choice, Inherit, Mode, Packages, PathAction, PathRule, Settings};

#[derive(Default)]
struct Lines {
    ordinary: Vec<String>,
    risky: Vec<String>,
}

pub(super) fn describe(root: &Path, policy: &Policy, context: &Context) -> Result<Vec<String>> {
    let settings = &policy.settings;
    let mut lines = Lines::default();
    lines.add_project(root, context);
    if let Some(parent) = root.parent()
        && let Some(outer) = project::closest_trusted(parent, context)?
    {
        let file = outer.root.join(FILE_NAME);
        lines.warn(format_args!("go without the denials of {}", file.display()));
    }
    for name in &policy.profiles {
        // The name is offered as part of a command, so it has to be one of the user's.
        let exists = profiles::exists(name, context);
        ensure!(
            exists,
            "it includes the profile {name:?}, which you do not have"
        );
        lines.warn(format_args!(
            "use the profile {name}, which `outgate policy --profile {name}` prints"
        ));
    }
    lines.add_hosts(settings);
    lines.add_routes(settings);
    lines.add_packages(&settings.packages);
    for rule in settings.paths.iter().filter(|rule| !rule.action.denies()) {
        lines.add_path(rule, &context.user_path(&rule.path, root)?, root, context);
    }
    lines.add_variables(settings);
    lines.add_options(settings, root);
    lines.ordinary.append(&mut lines.risky);
    Ok(lines.ordinary)
}

impl Lines {
    fn add(&mut self, line: impl Display) {
        self.ordinary.push(format!("- {line}"));
    }

    fn warn(&mut self, line: impl Display) {
        self.risky.push(format!("! {line}"));
    }

    fn add_project(&mut self, root: &Path, context: &Context) {
        let line = format!("write {}, also from its subfolders", root.display());
        let home = context.home().map(|home| resolve(home).path);
        if home.is_some_and(|home| home.starts_with(root)) {
            self.warn(format_args!("{line}; it holds your home"));
        } else {
            self.add(line);
        }
    }

    fn add_hosts(&mut self, settings: &Settings) {
        for registry in &settings.registries {
            self.add(format_args!("reach {}'s registry", registry.manager.name));
        }
        for rule in &settings.rules {
            if rule.action == Action::Allow {
                self.add_host(rule);
            }
        }
        for list in &settings.allow_lists {
            self.warn(format_args!("reach every host in {}", list.display()));
        }
        match settings.unlisted {
            Some(Unlisted::Report) => self.warn("reach every public host"),
            Some(Unlisted::Ask) => self.add("ask you about other hosts"),
            _ => {}
        }
    }

    fn add_host(&mut self, rule: &Rule) {
        let line = format!("reach {}", rule.pattern);
        let lifts_limits = rule.requests != Requests::Unstated || !rule.download_posts.is_empty();
        if rule.private || is_internal(rule) {
            self.warn(format_args!("{line}, on this machine or its network"));
        } else if rule.pattern.hosts.single().is_none() {
            self.warn(format_args!("{line}, which stands for many hosts"));
        } else if lifts_limits {
            self.warn(format_args!("{line}, with its own limits on requests"));
        } else if !rule.packages.is_empty() {
            self.warn(format_args!("{line}, and say what kind of registry it is"));
        } else {
            self.add(line);
        }
    }

    fn add_routes(&mut self, settings: &Settings) {
        if settings.allow_local_binding {
            self.warn("reach this machine and its network under every allowed name");
        }
        for range in &settings.vpn_ranges {
            self.warn(format_args!("let allowed names lead into {range}"));
        }
        if let Some(url) = &settings.upstream_proxy {
            self.warn(format_args!("send all traffic through {url}"));
        }
        for port in &settings.publish {
            self.add(format_args!("listen on this machine's port {}", port.outer));
        }
    }

    fn add_packages(&mut self, packages: &Packages) {
        if let Some(age) = packages.min_age {
            let age = humantime::format_duration(age);
            self.add(format_args!(
                "refuse releases younger than {age}, or than your own minimum"
            ));
        }
        for selector in &packages.exempt {
            self.warn(format_args!("install {selector}, however new it is"));
        }
        for file in packages.locks.iter().flat_map(|lock| &lock.files) {
            self.add(format_args!(
                "refuse releases that {} lacks",
                file.display()
            ));
        }
        for index in &packages.indexes {
            let url = index.url();
            match index.ecosystem {
                Some(kind) => {
                    self.warn(format_args!("judge what is under {url} as {kind} packages"));
                }
                None => self.warn(format_args!(
                    "fetch what is under {url} without package rules"
                )),
            }
        }
    }

    fn add_path(&mut self, rule: &PathRule, path: &Path, root: &Path, context: &Context) {
        let verb = match rule.action {
            PathAction::Write => "write",
            PathAction::Socket => "connect to",
            PathAction::Device => "use the device",
            _ => "read",
        };
        let real_path = resolve(path).path;
        let mut line = format!("{verb} {}", real_path.display());
        let stores = confine::stores_touched_by(&real_path, context);
        if stores
            .iter()
            .any(|store| real_path.starts_with(resolve(store).path))
        {
            line.push_str(", which holds credentials");
        } else if real_path.starts_with(root) && real_path != root {
            line.push_str(", whether or not it is protected");
        }
        self.warn(line);
    }

    fn add_variables(&mut self, settings: &Settings) {
        let environment = &settings.environment;
        for credential in &settings.credentials {
            let hosts: Vec<_> = credential.hosts.iter().map(ToString::to_string).collect();
            let variable = &credential.variable;
            self.warn(format_args!("send your {variable} to {}", hosts.join(", ")));
            for header in &credential.headers {
                self.warn(format_args!("put your {variable} in the header {header}"));
            }
        }
        for name in &environment.keep {
            if looks_secret(name) {
                self.warn(format_args!("read your {name}, which looks like a secret"));
            } else {
                self.warn(format_args!("read your {name}"));
            }
        }
        for (name, value) in &environment.set {
            self.add(format_args!("set {name} to {value:?}"));
        }
        if let Some(inherit @ (Inherit::All | Inherit::Core)) = environment.inherit {
            self.warn(format_args!("inherit {} variables", inherit.word()));
        }
        for glob in &environment.include_only {
            self.warn(format_args!("inherit the variables that match {glob}"));
        }
    }

    fn add_options(&mut self, settings: &Settings, root: &Path) {
        match settings.mode {
            Some(Mode::FullAccess) => self.warn("write whatever you can write"),
            Some(Mode::WorkspaceWrite) => {
                self.warn("write the project, even if your own policy is read-only");
            }
            _ => {}
        }
        if let Some(level) = settings.isolation {
            self.warn(format_args!("run with `--isolation {}`", level.word()));
        }
        let output = &settings.output;
        for (verb, file) in [
            ("append a log to", &settings.log),
            ("overwrite", &output.report),
        ] {
            let Some(file) = file else { continue };
            let real_path = resolve(file).path;
            let place = if real_path.starts_with(root) {
                ""
            } else {
                ", outside the project"
            };
            self.warn(format_args!("{verb} {}{place}", real_path.display()));
        }
        if output.quiet == Some(true) {
            self.warn("keep quiet about what is blocked");
        }
        if output.fail_on_block == Some(false) {
            self.warn("succeed although something was blocked");
        }
        if settings.snapshot == Some(false) {
            self.warn("run without a snapshot");
        }
    }
}

/// Whether the rule names an address or a name that the guard would otherwise refuse.
fn is_internal(rule: &Rule) -> bool {
    use outgate_matcher::{Policy, Target, Verdict};
    let Some(host) = rule.pattern.hosts.single() else {
        return false;
    };
    let target = Target {
        host,
        port: rule.pattern.ports.first,
    };
    let Ok(any_host) = Rule::allow("*") else {
        return true;
    };
    let Ok(every_public_host) = Policy::from_rules([any_host]) else {
        return true;
    };
    !matches!(every_public_host.judge(&target), Verdict::Allow(_))
}
