//! Everything that the layers of configuration add up to.

use std::path::PathBuf;

use clap::ValueEnum;
use ipnet::IpNet;
use outgate_matcher::{Action, Origin, Pattern, Requests, Rule};

use crate::cli::{Mode, Unlisted};
use crate::registry::Manager;

/// Lists add up across layers. For a single value the last layer decides.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) rules: Vec<Rule>,
    pub(crate) registries: Vec<&'static Manager>,
    pub(crate) unlisted: Option<Unlisted>,
    pub(crate) allow_local_binding: bool,
    /// Once a layer sets this, no other can unset it.
    pub(crate) download_only: bool,
    pub(crate) vpn_ranges: Vec<IpNet>,
    pub(crate) deny_lists: Vec<PathBuf>,
    pub(crate) credentials: Vec<CredentialRule>,
    pub(crate) mode: Option<Mode>,
    pub(crate) paths: Vec<PathRule>,
    pub(crate) environment: Environment,
    /// The policy files that were read, or would have been if they existed.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct CredentialRule {
    pub(crate) variable: String,
    pub(crate) hosts: Vec<Pattern>,
    pub(crate) placeholder: Option<String>,
}

#[derive(Clone)]
pub(crate) struct PathRule {
    /// As written: it may start with `~`, be relative to the project, or be a glob.
    pub(crate) path: String,
    pub(crate) access: Access,
    pub(crate) origin: Origin,
    /// The administrator's, so that no other rule overrides it.
    pub(crate) managed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Write,
    DenyWrite,
    Read,
    DenyRead,
    Socket,
    Device,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Environment {
    pub(crate) inherit: Option<Inherit>,
    /// Names that are passed on, whatever they look like.
    pub(crate) keep: Vec<String>,
    pub(crate) set: Vec<(String, String)>,
    /// Globs of names that are never inherited.
    pub(crate) exclude: Vec<String>,
    /// If there are any, only names that fit one of these globs are inherited.
    pub(crate) include_only: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Inherit {
    #[default]
    All,
    Core,
    None,
}

impl Access {
    /// Each kind, with its key under `[filesystem]`.
    pub(crate) const KEYS: [(&str, Self); 6] = [
        ("write", Self::Write),
        ("deny_write", Self::DenyWrite),
        ("read", Self::Read),
        ("deny_read", Self::DenyRead),
        ("sockets", Self::Socket),
        ("devices", Self::Device),
    ];

    pub(crate) fn denies(self) -> bool {
        matches!(self, Self::DenyRead | Self::DenyWrite)
    }
}

impl Settings {
    pub(crate) fn add_path(&mut self, path: &str, access: Access, origin: Origin) {
        self.paths.push(PathRule {
            path: path.to_owned(),
            access,
            origin,
            managed: false,
        });
    }

    pub(crate) fn add_registry(&mut self, manager: &'static Manager) {
        if !self
            .registries
            .iter()
            .any(|known| known.name == manager.name)
        {
            self.registries.push(manager);
        }
    }

    /// A variable has one placeholder, however many layers name it.
    pub(crate) fn add_credential(&mut self, mut rule: CredentialRule) {
        match self
            .credentials
            .iter_mut()
            .find(|known| known.variable == rule.variable)
        {
            Some(known) => {
                known.hosts.append(&mut rule.hosts);
                known.placeholder = rule.placeholder.or(known.placeholder.take());
            }
            None => self.credentials.push(rule),
        }
    }

    /// Inside another outgate, names resolve to its stand-ins, and it screens the real addresses.
    pub(crate) fn effective_vpn_ranges(&self) -> Vec<IpNet> {
        let stand_ins = crate::places::is_nested().then_some(outgate_proxy::STAND_IN_RANGE.into());
        self.vpn_ranges.iter().copied().chain(stand_ins).collect()
    }

    /// Whether some host's requests are limited.
    pub(crate) fn limits_requests(&self) -> bool {
        self.download_only
            || self
                .rules
                .iter()
                .any(|rule| matches!(rule.requests, Requests::Limited { .. }))
    }

    /// These settings with whatever `newer` takes away, and nothing that it adds. For a file that
    /// the confined command could have written.
    pub(crate) fn narrowed_by(&self, newer: &Self) -> Self {
        let same =
            |one: &Rule, other: &Rule| *one == Rule::clone(other).written_at(one.origin.clone());
        let mut narrowed = self.clone();
        for rule in &self.rules {
            if rule.action == Action::Allow && !newer.rules.iter().any(|other| same(rule, other)) {
                narrowed.rules.retain(|kept| kept != rule);
                // Dropping a limit would leave its hosts to any wider rule, so they are closed instead.
                if matches!(rule.requests, Requests::Limited { .. }) {
                    narrowed.rules.push(Rule::new(
                        Action::Deny,
                        rule.pattern.clone(),
                        rule.origin.clone(),
                    ));
                }
            }
        }
        narrowed.rules.extend(
            newer
                .rules
                .iter()
                .filter(|rule| rule.action == Action::Deny)
                .cloned(),
        );
        narrowed.download_only |= newer.download_only;
        narrowed.allow_local_binding &= newer.allow_local_binding;
        narrowed.unlisted = self.unlisted.filter(|_| newer.unlisted == self.unlisted);
        narrowed
    }
}
