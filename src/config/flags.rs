//! The layer that the command line adds.

use anyhow::{Context as _, Error, Result, bail, ensure};
use outgate_matcher::{Action, Origin, Rule, Unlisted};
use outgate_packages::Selector;

use super::words::{parse_range, variable_name};
use crate::registry;
use crate::settings::{Author, CredentialRule, PathAction, PathRule, Reach, Settings, Sources};

pub(super) fn read(sources: &Sources, settings: &mut Settings) -> Result<()> {
    read_network(sources, settings)?;
    read_paths(sources, settings)?;
    read_variables(sources, settings)?;
    super::packages::read_flags(sources, &mut settings.packages)?;
    read_options(sources, settings);
    Ok(())
}

fn read_options(sources: &Sources, settings: &mut Settings) {
    settings.add_published(&sources.publish);
    if sources.no_capture {
        settings.capture = Some(false);
    }
    replace_if_given(&mut settings.log, &sources.log);
    let output = &mut settings.output;
    replace_if_given(&mut output.report, &sources.report);
    for (is_given, setting) in [
        (sources.quiet, &mut output.quiet),
        (sources.explain, &mut output.explain),
        (sources.fail_on_block, &mut output.fail_on_block),
        (sources.snapshot, &mut settings.snapshot),
    ] {
        if is_given {
            *setting = Some(true);
        }
    }
}

fn replace_if_given<T: Clone>(setting: &mut Option<T>, flag: &Option<T>) {
    if flag.is_some() {
        setting.clone_from(flag);
    }
}

fn read_network(sources: &Sources, settings: &mut Settings) -> Result<()> {
    for text in &sources.allow {
        settings.rules.push(rule("--allow", Action::Allow, text)?);
    }
    for text in &sources.allow_private {
        settings
            .rules
            .push(rule("--allow-private", Action::Allow, text)?.private());
    }
    for text in &sources.deny {
        let denial = rule("--deny", Action::Deny, text);
        if denial.is_err() && text.parse::<Selector>().is_ok() {
            bail!("--deny takes hosts; to deny the package {text:?}, give it to --deny-package");
        }
        settings.rules.push(denial?);
    }
    for name in &sources.registry {
        let manager = registry::find(name).with_context(|| {
            format!(
                "--registry: {name:?} is none of {}",
                registry::names().join(", ")
            )
        })?;
        settings.add_registry(manager);
    }
    for text in &sources.vpn_range {
        let range = parse_range(text)
            .map_err(Error::msg)
            .context("--vpn-range")?;
        settings.vpn_ranges.push(range);
    }
    for text in &sources.credential {
        // The text is not repeated in the message, in case it is the secret by mistake.
        let usage = "--credential takes VARIABLE=RULE, like NPM_TOKEN=pkg.example.com";
        let (variable, hosts) = text.split_once('=').context(usage)?;
        settings.add_credential(CredentialRule {
            variable: variable_name(variable).ok().context(usage)?,
            hosts: vec![hosts.parse().context(usage)?],
            placeholder: None,
            headers: Vec::new(),
            is_optional: false,
        });
    }
    settings.download_only |= sources.download_only;
    replace_if_given(&mut settings.upstream_proxy, &sources.upstream_proxy);
    replace_if_given(&mut settings.ask_command, &sources.ask_command);
    settings.unlisted = sources.unlisted.or(settings.unlisted);
    if settings.unlisted.is_none() && settings.ask_command.is_some() {
        settings.unlisted = Some(Unlisted::Ask);
    }
    Ok(())
}

fn rule(flag: &str, action: Action, text: &str) -> Result<Rule> {
    let pattern = text
        .parse()
        .with_context(|| format!("{flag}: bad rule {text:?}"))?;
    Ok(Rule::new(action, pattern, Origin::named(flag)))
}

fn read_paths(sources: &Sources, settings: &mut Settings) -> Result<()> {
    settings.isolation = sources.isolation.or(settings.isolation);
    settings.mode = sources.mode.or(settings.mode);
    for (flag, action, paths) in [
        ("--write", PathAction::Write, &sources.write),
        ("--deny-write", PathAction::DenyWrite, &sources.deny_write),
        ("--read", PathAction::Read, &sources.read),
        ("--deny-read", PathAction::DenyRead, &sources.deny_read),
        ("--socket", PathAction::Socket, &sources.socket),
        ("--device", PathAction::Device, &sources.device),
    ] {
        for path in paths {
            ensure!(!path.is_empty(), "{flag}: a path cannot be empty");
            settings.paths.push(PathRule {
                path: path.clone(),
                start: None,
                action,
                origin: Origin::named(flag),
                author: Author::Flag,
                reach: Reach::default(),
            });
        }
    }
    Ok(())
}

fn read_variables(sources: &Sources, settings: &mut Settings) -> Result<()> {
    let checked = |name: &str| variable_name(name).map_err(Error::msg).context("--env");
    let environment = &mut settings.environment;
    for text in &sources.env {
        match text.split_once('=') {
            Some((name, value)) => environment.set.push((checked(name)?, value.to_owned())),
            None => environment.keep.push(checked(text)?),
        }
    }
    Ok(())
}
