//! The layer that the command line adds.

use anyhow::{Context, Error, Result, ensure};
use outgate_matcher::{Action, Origin, Pattern, Rule};

use super::native::{parse_range, variable_name};
use super::{Access, CredentialRule, Settings};
use crate::cli::{PolicyFlags, SandboxFlags, Unlisted};
use crate::registry;

pub(super) fn read(
    policy: &PolicyFlags,
    sandbox: &SandboxFlags,
    settings: &mut Settings,
) -> Result<()> {
    for (flag, texts, action, private) in [
        ("--allow", &policy.allow, Action::Allow, false),
        (
            "--allow-private",
            &policy.allow_private,
            Action::Allow,
            true,
        ),
        ("--deny", &policy.deny, Action::Deny, false),
    ] {
        for text in texts {
            let mut rule = Rule::new(action, pattern(flag, text)?, Origin::named(flag));
            rule.private = private;
            settings.rules.push(rule);
        }
    }
    policy
        .registry
        .iter()
        .filter_map(|name| registry::find(name))
        .for_each(|manager| settings.add_registry(manager));
    for text in &policy.vpn_range {
        settings.vpn_ranges.push(
            parse_range(text)
                .map_err(Error::msg)
                .context("--vpn-range")?,
        );
    }
    for text in &policy.credential {
        // The text is not repeated, in case it is the secret by mistake.
        let usage = "--credential takes VARIABLE=RULE, like NPM_TOKEN=pkg.example.com";
        let (variable, rule) = text.split_once('=').context(usage)?;
        let (variable, hosts) = (
            variable_name(variable).ok().context(usage)?,
            vec![rule.parse().context(usage)?],
        );
        settings.add_credential(CredentialRule {
            variable,
            hosts,
            placeholder: None,
        });
    }
    settings.download_only |= policy.download_only;
    let implied = policy.ask_command.as_ref().map(|_| Unlisted::Ask);
    settings.unlisted = policy.unlisted.or(settings.unlisted).or(implied);
    read_sandbox(sandbox, settings)
}

fn read_sandbox(flags: &SandboxFlags, settings: &mut Settings) -> Result<()> {
    settings.mode = flags.mode.or(settings.mode);
    for (flag, paths, access) in [
        ("--write", &flags.write, Access::Write),
        ("--deny-write", &flags.deny_write, Access::DenyWrite),
        ("--read", &flags.read, Access::Read),
        ("--deny-read", &flags.deny_read, Access::DenyRead),
        ("--socket", &flags.socket, Access::Socket),
        ("--device", &flags.device, Access::Device),
    ] {
        for path in paths {
            ensure!(!path.is_empty(), "{flag}: a path cannot be empty");
            settings.add_path(path, access, Origin::named(flag));
        }
    }
    for text in &flags.env {
        let (name, value) = text
            .split_once('=')
            .map_or((&**text, None), |(name, value)| (name, Some(value)));
        let name = variable_name(name).map_err(Error::msg).context("--env")?;
        match value {
            Some(value) => settings.environment.set.push((name, value.to_owned())),
            None => settings.environment.keep.push(name),
        }
    }
    Ok(())
}

fn pattern(flag: &str, text: &str) -> Result<Pattern> {
    text.parse()
        .with_context(|| format!("{flag}: bad rule {text:?}"))
}
