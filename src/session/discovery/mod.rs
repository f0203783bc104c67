//! Asks a package manager where it downloads from: first its settings, then a trial fetch.
//!
//! Each step is a session of its own, in an empty folder and with the project hidden. So a
//! repository's own settings and programs play no part.

mod rules;
mod script;
mod watchdog;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use outgate_matcher::{Action, Rule, Target};

use self::script::{Runner, Transcript};
pub(super) use self::watchdog::Watchdog;
use super::{JobControl, SandboxFailure};
use crate::config::stored::{self, Discovered};
use crate::confine;
use crate::context::Context;
use crate::error::Error;
use crate::registry::{HostsFrom, Manager, ManagersProxy, UserSettings, urls};
use crate::settings::{Author, IsolationChoice, Settings};
use crate::status::NOT_FOUND;

/// Allows the hosts of each registry in `settings`, and asks those managers whose hosts are not known.
pub(crate) fn discover_registries(
    settings: &mut Settings,
    context: &Context,
    job_control: JobControl,
) -> Result<()> {
    if settings.registries.is_empty() {
        return Ok(());
    }
    // The caller has more to do afterwards, so it always gets its signals back.
    let job_control = match job_control {
        JobControl::Off => JobControl::Off,
        JobControl::WhileRunning | JobControl::UntilExit => JobControl::WhileRunning,
    };
    let user_settings = confine::user_settings(settings, context)?;
    let added = stored::add_hosts(settings, context, |manager, settings| {
        let mut settings = trial_settings(settings)?;
        super::isolation::settle(&mut settings, context)?;
        settings.managers_proxy = user_settings.proxy_of(manager);
        let runner = Runner {
            manager,
            settings,
            context,
            job_control,
        };
        discover(runner, &user_settings)
    });
    added.map_err(without_blame)?;
    // Settings that the project could have written must not say which paths are judged.
    for registry in &mut settings.registries {
        registry.indexes = user_settings.indexes(registry.manager, context);
    }
    settings.managers_proxy = shared_proxy(settings, &user_settings);
    Ok(())
}

/// An error starts with the registry's flag, unless the run would have failed without that too.
fn without_blame(error: anyhow::Error) -> anyhow::Error {
    let from_trial = error.downcast_ref::<Error>();
    let failure = from_trial.and_then(|from_trial| from_trial.0.downcast_ref::<SandboxFailure>());
    match failure {
        Some(failure) if failure.is_the_machines() => failure.clone().into(),
        _ => error,
    }
}

/// A trial may reach any host but those that the user denies. It has the user's parent proxy and
/// VPN ranges, and no path that the user has opened.
fn trial_settings(user: &Settings) -> Result<Settings> {
    let mut trial = Settings {
        rules: user.rules.clone(),
        paths: user.paths.clone(),
        deny_lists: user.deny_lists.clone(),
        vpn_ranges: user.vpn_ranges.clone(),
        registries: user.registries.clone(),
        upstream_proxy: user.upstream_proxy.clone(),
        is_upstream_proxy_pinned: user.is_upstream_proxy_pinned,
        // A run has settled its level by now. Other commands have no flag for one, and a trial
        // runs only the user's own manager.
        isolation: user.isolation.or(Some(IsolationChoice::Best)),
        isolation_limit: user.isolation_limit.clone(),
        allow_local_binding: true,
        ..Settings::blank()
    };
    trial.rules.retain(|rule| rule.action == Action::Deny);
    trial.rules.push(Rule::allow("*")?);
    trial
        .paths
        .retain(|rule| rule.author == Author::Administrator && rule.action.denies());
    Ok(trial)
}

fn discover(mut runner: Runner<'_>, user_settings: &UserSettings) -> Result<Discovered> {
    let manager = runner.manager;
    let name = manager.name;
    tracing::info!("asking {name} which hosts it downloads from");
    let heeds_all = confine::check_what_a_trial_misses(manager, user_settings, runner.context)?;
    let asked = runner.run(manager.ask)?;
    check_that_it_runs(manager, &asked, runner.context)?;
    let mut hosts = BTreeSet::from_iter(match manager.hosts_from {
        // pip prints the line breaks in a list as escapes.
        HostsFrom::Answer => urls::targets(&asked.output.replace(r"\n", " ")),
        HostsFrom::Settings => user_settings.registries(manager, runner.context),
    });
    // Corepack downloads the manager itself when that first runs.
    hosts.extend(asked.contacted);

    // Naming the hosts also forwards the port of a mirror on the machine's loopback.
    runner.settings.rules.extend(hosts.iter().map(rules::allow));
    let fetched = runner.run(manager.trial)?;
    hosts.extend(fetched.contacted.iter().cloned());
    let proxies = user_settings.proxy_targets();
    hosts.retain(|host| !proxies.contains(host));
    ensure!(
        !hosts.is_empty(),
        "{name} reached no host:\n{}",
        fetched.explanation()
    );
    let mut rules: Vec<_> = hosts.iter().map(rules::allow).collect();
    let is_complete = fetched.status == 0;
    if is_complete {
        rules.append(&mut storage_rules(&runner, &hosts)?);
    } else {
        tracing::warn!(
            lines = fetched.explanation(),
            "{name}'s trial fetch failed, so a host may be missing:"
        );
    }
    rules::mark_private(&mut rules, &runner.settings, runner.context)?;
    let is_complete = is_complete && heeds_all;
    Ok(Discovered { rules, is_complete })
}

fn check_that_it_runs(manager: &Manager, asked: &Transcript, context: &Context) -> Result<()> {
    let name = manager.name;
    match asked.status {
        0 => Ok(()),
        NOT_FOUND if !manager.is_on_path(context) => bail!(
            "{name} is not installed, or is not on your PATH. {}\
             Install it, or name its hosts with --allow in place of --registry {name}.",
            manager.if_missing
        ),
        NOT_FOUND => bail!(
            "{name} does not run outside the project, because it is not installed there. {}\
             Install it, or name its hosts with --allow in place of --registry {name}.\n{}",
            manager.if_missing,
            asked.explanation()
        ),
        status => bail!(
            "{name} does not run outside the project, and exits with status {status}. {}\
             Make it run there, or name its hosts with --allow in place of --registry {name}.\n{}",
            manager.if_missing,
            asked.explanation()
        ),
    }
}

/// A tiny package never shows where a registry keeps its large files.
fn storage_rules(runner: &Runner<'_>, hosts: &BTreeSet<Target>) -> Result<Vec<Rule>> {
    let Some(probe) = runner.manager.storage_probe else {
        return Ok(Vec::new());
    };
    let probed = runner.run(probe)?;
    if probed.status == NOT_FOUND {
        tracing::warn!(
            "without curl, the host of {}'s large files cannot be found, and may need --allow",
            runner.manager.name
        );
    }
    rules::for_storage(&probed.output, hosts)
}

/// The one proxy for a run, whose managers may each have their own or none.
fn shared_proxy(settings: &Settings, user_settings: &UserSettings) -> Option<ManagersProxy> {
    let mut shared: Option<ManagersProxy> = None;
    let mut direct = Vec::new();
    for registry in &settings.registries {
        let Some(proxy) = user_settings.proxy_of(registry.manager) else {
            direct.extend(registry.targets().map(|target| target.to_string()));
            continue;
        };
        direct.push(proxy.no_proxy.clone());
        if shared
            .as_ref()
            .is_some_and(|first| !first.agrees_with(&proxy))
        {
            let name = registry.manager.name;
            tracing::warn!(
                "{name}'s own proxy is not used, because an earlier registry has another"
            );
        }
        shared.get_or_insert(proxy);
    }
    let mut shared = shared?;
    shared.no_proxy = direct.join(",");
    Some(shared)
}
