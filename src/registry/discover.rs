//! Asks a package manager where it downloads from: first its settings, then a trial fetch.
//!
//! Both run in a sandbox, in an empty folder, with the project hidden. So a repository's own
//! settings and programs play no part.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use outgate_matcher::{Action, Options, Origin, Policy, Reason, Rule, Target, Verdict};
use outgate_proxy::{Proxy, Record, Refusal};
use outgate_sandbox::{Access, Rank, Sandbox, Signals, resolve};

use super::{Manager, is_from_project};
use crate::cli::PolicyFlags;
use crate::config::{Loader, Settings};
use crate::confine::{self, Confinement, Published, Wiring};
use crate::{engine, places};

/// The script's shell ends it after this many seconds, and with it the sandbox.
const DEADLINE_SECONDS: u32 = 180;
const MAX_HOSTS: usize = 64;
const MAX_OUTPUT: u64 = 1 << 20;

struct Outcome {
    status: u8,
    output: String,
    contacted: BTreeSet<Target>,
}

/// Returns the rules, and whether the trial succeeded, so that they can be taken to be complete.
pub(super) fn discover(
    manager: &Manager,
    settings: &Settings,
    flags: &PolicyFlags,
) -> Result<(Vec<Rule>, bool)> {
    tracing::info!("asking {} which hosts it downloads from", manager.name);
    let denies = settings
        .rules
        .iter()
        .filter(|rule| rule.action == Action::Deny)
        .cloned()
        .collect();
    let mut trial = Settings {
        rules: denies,
        deny_lists: settings.deny_lists.clone(),
        registries: settings.registries.clone(),
        ..Settings::default()
    };
    trial.paths = settings
        .paths
        .iter()
        .filter(|rule| rule.managed && rule.access.denies())
        .cloned()
        .collect();
    let asked = run(manager, manager.ask, &trial, flags)?;
    ensure!(
        asked.status == 0,
        "{} does not run outside the project:\n{}",
        manager.name,
        asked.tail()
    );
    let words = asked
        .output
        .split(|c: char| c.is_whitespace() || "\"'<>,=|".contains(c))
        .flat_map(|word| word.split("\\n"));
    let mut hosts: BTreeSet<_> = words
        .filter(|word| word.contains("http"))
        .filter_map(|url| Target::from_url(url).ok())
        .collect();

    // Naming the hosts also forwards a mirror on the machine's loopback.
    trial
        .rules
        .extend(hosts.iter().map(allow).chain(Rule::allow("*")));
    trial.allow_local_binding = true;
    let fetched = run(manager, manager.trial, &trial, flags)?;
    ensure!(fetched.status != 130, "interrupted");
    hosts.extend(fetched.contacted.iter().cloned());
    match (fetched.status, hosts.is_empty()) {
        (_, true) => bail!("{} contacted no host:\n{}", manager.name, fetched.tail()),
        (0, _) => {}
        _ => crate::report::say(format_args!(
            "warning: {}'s trial fetch failed, so a host may be missing:\n{}",
            manager.name,
            fetched.tail()
        )),
    }
    Ok((classify(&hosts, settings)?, fetched.status == 0))
}

fn allow(target: &Target) -> Rule {
    Rule::new(
        Action::Allow,
        target.clone().into(),
        Origin::named("--registry"),
    )
}

/// Marks the hosts that the guard would otherwise refuse.
fn classify(hosts: &BTreeSet<Target>, settings: &Settings) -> Result<Vec<Rule>> {
    let mut options = Options::default();
    options.vpn_ranges = settings.effective_vpn_ranges();
    let (policy, runtime) = (
        Policy::new(hosts.iter().map(allow), options)?,
        engine::runtime()?,
    );
    let resolver = Proxy::builder(Policy::from_rules([])?).build();
    let rule = |target| {
        let Verdict::Allow(permit) = policy.judge(target) else {
            return allow(target);
        };
        match runtime.block_on(resolver.screen(&permit)) {
            Err(Refusal::Policy {
                reason: Reason::Internal | Reason::VpnRange,
                ..
            }) => allow(target).private(),
            _ => allow(target),
        }
    };
    Ok(hosts.iter().map(rule).collect())
}

fn run(
    manager: &Manager,
    script: &str,
    settings: &Settings,
    flags: &PolicyFlags,
) -> Result<Outcome> {
    let signals = Signals::hold()?;
    let mut confinement = Confinement::for_trial(settings)?;
    leave_project_out(&mut confinement)?;
    manager
        .cold
        .iter()
        .filter_map(|place| places::first(place))
        .for_each(|cache| confinement.layout.private(&cache));
    places::all("~/.netrc|$NETRC")
        .iter()
        .for_each(|logins| confinement.layout.rule(logins, Access::Read, Rank::User));
    let script = format!(
        "(sleep {DEADLINE_SECONDS}; echo timed out; kill -9 $$) & cd \"$(mktemp -d)\" || exit\n{script}"
    );
    let (mut plan, inside) =
        confinement.plan(["/bin/sh", "-c", &script].map(Into::into).into(), true)?;
    // A second host on loopback can only be seen if the manager asks the proxy for it.
    plan.environment
        .retain(|(name, _)| !name.eq_ignore_ascii_case("no_proxy"));

    let contacted = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = contacted.clone();
    let policy = Loader::new(flags.clone(), Default::default()).compile(settings)?;
    let proxy = engine::builder(policy, flags, &[])?.audit(move |record: &Record| {
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Some(host), Some(port), true) = (
            record.host.clone(),
            record.port,
            record.outcome.is_ok() && seen.len() < MAX_HOSTS,
        ) {
            seen.insert(Target { host, port });
        }
    });
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut sandbox = Sandbox::begin_captured(file.try_clone()?.into())?;
    let (listeners, runtime) = sandbox
        .build(&plan, engine::runtime)
        .map_err(confine::diagnosed)?;
    let wiring = Wiring::start(
        runtime?,
        &proxy.build(),
        listeners,
        &inside.forwards,
        Published::default(),
    )?;
    let status = sandbox.run(&signals, || ()).map_err(confine::diagnosed)?;
    wiring.finish();

    let mut output = Vec::new();
    file.rewind()
        .and_then(|()| file.take(MAX_OUTPUT).read_to_end(&mut output))?;
    let contacted = contacted
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    Ok(Outcome {
        status,
        output: String::from_utf8_lossy(&output).into_owned(),
        contacted,
    })
}

fn leave_project_out(confinement: &mut Confinement<'_>) -> Result<()> {
    let folder = std::env::current_dir()?;
    let project = confine::work_tree(&folder).unwrap_or(&folder).to_owned();
    // A folder that holds the home holds the user's own settings and programs.
    let is_project =
        std::env::home_dir().is_none_or(|home| !resolve(&home).path.starts_with(&project));
    let is_project = is_project
        && !["/tmp", "/usr", "/etc"]
            .iter()
            .any(|system| project == Path::new(system));
    if is_project {
        confinement
            .layout
            .rule(&project, Access::DenyRead, Rank::User);
    }
    let variables = &mut confinement.variables;
    let virtual_environment = variables.remove(std::ffi::OsStr::new("VIRTUAL_ENV"));
    variables.retain(|name, _| !is_from_project(&name.to_string_lossy()));
    if let Some(path) = variables.get_mut(std::ffi::OsStr::new("PATH")) {
        let is_projects = |folder: &Path| {
            (is_project && folder.starts_with(&project))
                || folder.ends_with("node_modules/.bin")
                || folder.parent().map(Path::as_os_str) == virtual_environment.as_deref()
        };
        *path = std::env::join_paths(
            std::env::split_paths(path)
                .filter(|folder| folder.is_absolute() && !is_projects(folder)),
        )?;
    }
    Ok(())
}

impl Outcome {
    fn tail(&self) -> String {
        let lines: Vec<_> = self
            .output
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        confine::without_passwords(&format!(
            "  {}",
            lines[lines.len().saturating_sub(8)..].join("\n  ")
        ))
    }
}
