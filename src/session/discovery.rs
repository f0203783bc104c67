//! Asks a package manager where it downloads from: first its settings, then a trial fetch.
//!
//! Each step is a session of its own, in an empty folder and with the project hidden. So a
//! repository's own settings and programs play no part.

use std::collections::BTreeSet;
use std::io::{Read, Seek};

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::{Action, Options, Origin, Policy, Reason, Rule, Target, Verdict};
use outgate_proxy::{Proxy, Refusal};

use super::{JobControl, Purpose, Session};
use crate::config::stored::{self, Discovered};
use crate::context::Context;
use crate::registry::Manager;
use crate::settings::{Author, Settings};
use crate::{config, confine, engine};

/// The script's shell ends it after this many seconds, and the sandbox ends with it.
const DEADLINE_SECONDS: u32 = 180;
const MAX_HOSTS: usize = 64;
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How much of a failed script's output is shown.
const LINES_SHOWN: usize = 8;
/// The status of a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

struct Trial<'a> {
    manager: &'static Manager,
    settings: Settings,
    context: &'a Context,
    job_control: JobControl,
}

/// What a script did.
struct Transcript {
    status: u8,
    output: String,
    contacted: Vec<Target>,
}

/// Allows the hosts of each registry in `settings`, and asks those managers whose hosts are not known.
pub(crate) fn discover_registries(
    settings: &mut Settings,
    context: &Context,
    job_control: JobControl,
) -> Result<()> {
    // The caller has more to do afterwards, so it always gets its signals back.
    let job_control = match job_control {
        JobControl::Off => JobControl::Off,
        JobControl::WhileRunning | JobControl::UntilExit => JobControl::WhileRunning,
    };
    stored::add_hosts(settings, context, |manager, settings| {
        let trial = Trial {
            manager,
            settings: trial_settings(settings),
            context,
            job_control,
        };
        trial.discover()
    })
}

/// A trial has the user's denials, parent proxy and VPN ranges, and no host or path that the user has opened.
fn trial_settings(user: &Settings) -> Settings {
    let mut trial = Settings {
        rules: user.rules.clone(),
        paths: user.paths.clone(),
        deny_lists: user.deny_lists.clone(),
        vpn_ranges: user.vpn_ranges.clone(),
        registries: user.registries.clone(),
        upstream_proxy: user.upstream_proxy.clone(),
        ..Settings::default()
    };
    trial.rules.retain(|rule| rule.action == Action::Deny);
    trial
        .paths
        .retain(|rule| rule.author == Author::Administrator && rule.action.denies());
    trial
}

impl Trial<'_> {
    fn discover(mut self) -> Result<Discovered> {
        let name = self.manager.name;
        tracing::info!("asking {name} which hosts it downloads from");
        let asked = self.run(self.manager.ask)?;
        ensure!(
            asked.status == 0,
            "{name} does not run outside the project:\n{}",
            asked.tail()
        );
        let mut hosts = hosts_in_urls(&asked.output);

        // Naming the hosts also forwards the port of a mirror on the machine's loopback.
        self.settings.rules.extend(hosts.iter().map(allow));
        self.settings.rules.push(Rule::allow("*")?);
        self.settings.allow_local_binding = true;
        let fetched = self.run(self.manager.trial)?;
        ensure!(fetched.status != INTERRUPTED, "interrupted");
        hosts.extend(fetched.contacted.iter().cloned());
        ensure!(
            !hosts.is_empty(),
            "{name} contacted no host:\n{}",
            fetched.tail()
        );
        let is_complete = fetched.status == 0;
        if !is_complete {
            tracing::warn!(
                lines = fetched.tail(),
                "{name}'s trial fetch failed, so a host may be missing:"
            );
        }
        Ok(Discovered {
            rules: self.rules_for(&hosts)?,
            is_complete,
        })
    }

    fn run(&self, script: &str) -> Result<Transcript> {
        let script = format!(
            "(sleep {DEADLINE_SECONDS}; echo timed out; kill -9 $$) & cd \"$(mktemp -d)\" || exit\n{script}"
        );
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut session = Session::new(self.settings.clone(), self.context.clone())
            .output_to(file.try_clone()?)
            .errors_to(file.try_clone()?);
        session.purpose = Purpose::Trial(self.manager);
        session.job_control = self.job_control;
        let report = session.run(["/bin/sh", "-c", &script])?;

        let mut output = Vec::new();
        file.rewind()?;
        file.take(MAX_OUTPUT_BYTES).read_to_end(&mut output)?;
        let mut contacted = Vec::new();
        for group in report.reached.groups.into_iter().take(MAX_HOSTS) {
            if let (Some(host), Some(port)) = (group.host, group.port) {
                contacted.push(Target { host, port });
            }
        }
        Ok(Transcript {
            status: report.status,
            output: String::from_utf8_lossy(&output).into_owned(),
            contacted,
        })
    }

    /// Allows `hosts`, and marks as private those that the address guard would otherwise refuse.
    fn rules_for(&self, hosts: &BTreeSet<Target>) -> Result<Vec<Rule>> {
        let mut options = Options::default();
        options.vpn_ranges = config::vpn_ranges(&self.settings, self.context);
        let policy = Policy::new(hosts.iter().map(allow), options)?;
        let runtime = engine::runtime(self.context)?;
        let resolver = Proxy::builder(Policy::from_rules([])?).build();
        let mut rules = Vec::new();
        for target in hosts {
            let mut rule = allow(target);
            if let Verdict::Allow(permit) = policy.judge(target)
                && let Err(Refusal::Policy { reason, .. }) =
                    runtime.block_on(resolver.screen(&permit))
            {
                rule.private = matches!(reason, Reason::Internal | Reason::VpnRange);
            }
            rules.push(rule);
        }
        Ok(rules)
    }
}

fn allow(target: &Target) -> Rule {
    Rule::new(
        Action::Allow,
        target.clone().into(),
        Origin::named("--registry"),
    )
}

/// The targets of the URLs in a manager's output, however that quotes and separates them.
fn hosts_in_urls(output: &str) -> BTreeSet<Target> {
    output
        .split(|c: char| c.is_whitespace() || "\"'<>,=|".contains(c))
        .flat_map(|word| word.split("\\n"))
        .filter(|word| word.contains("http"))
        .filter_map(|url| Target::from_url(url).ok())
        .collect()
}

impl Transcript {
    /// The last lines of the output, indented.
    fn tail(&self) -> String {
        let lines: Vec<_> = self
            .output
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        confine::without_passwords(&format!("  {}", last.join("\n  ")))
    }
}
