//! Everything that the layers of configuration add up to.

mod agent;
mod choice;
mod clients;
mod isolation;
mod listen;
mod options;
mod packages;
mod sources;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;
use outgate_matcher::{Origin, Pattern, Requests, Rule, Target, Unlisted};
use outgate_packages::Index;

pub(crate) use self::agent::Agent;
pub use self::choice::Mode;
pub(crate) use self::choice::{Breadth, Choice, Inherit, PathAction};
pub(crate) use self::clients::{ClientEntry, ClientSettings};
pub(crate) use self::isolation::IsolationLimit;
pub use self::isolation::{Isolation, IsolationChoice};
pub(crate) use self::listen::Listen;
pub(crate) use self::options::{Locks, Output, Retention};
pub(crate) use self::packages::{AgeLimit, Lock, Packages};
pub use self::sources::{PublishedPort, Sources};
use crate::context::Context;
use crate::files::{FileCache, Stamp};
use crate::registry::{Manager, ManagersProxy};

/// What a command may reach, read and write. [`Settings::load`] makes them from files and flags.
#[derive(Clone)]
pub struct Settings {
    pub(crate) rules: Vec<Rule>,
    pub(crate) registries: Vec<Registry>,
    pub(crate) unlisted: Option<Unlisted>,
    pub(crate) allow_local_binding: bool,
    /// Once a layer sets this, no other can unset it.
    pub(crate) download_only: bool,
    pub(crate) vpn_ranges: Vec<IpNet>,
    pub(crate) deny_lists: Vec<PathBuf>,
    pub(crate) allow_lists: Vec<PathBuf>,
    /// The lists of a project's policy, each as it was when it matched what the user had trusted.
    pub(crate) trusted_lists: Vec<(PathBuf, Stamp)>,
    /// The folder of that policy.
    pub(crate) trusted_root: Option<PathBuf>,
    pub(crate) packages: Packages,
    pub(crate) credentials: Vec<CredentialRule>,
    pub(crate) upstream_proxy: Option<String>,
    /// The administrator chose that proxy, so no variable leads around it.
    pub(crate) is_upstream_proxy_pinned: bool,
    /// The proxy in the settings of a manager in `registries`. Discovery finds it.
    pub(crate) managers_proxy: Option<ManagersProxy>,
    pub(crate) ask_command: Option<PathBuf>,
    pub(crate) log: Option<PathBuf>,
    pub(crate) clients: ClientSettings,

    /// The writable folder, if it need not be the one that the command starts in.
    pub(crate) project: Option<PathBuf>,
    pub(crate) isolation: Option<IsolationChoice>,
    pub(crate) isolation_limit: Option<IsolationLimit>,
    pub(crate) mode: Option<Mode>,
    pub(crate) paths: Vec<PathRule>,
    pub(crate) agents: Vec<Agent>,
    pub(crate) environment: Environment,
    pub(crate) publish: Vec<PublishedPort>,
    pub(crate) capture: Option<bool>,

    pub(crate) locks: Locks,
    pub(crate) output: Output,
    pub(crate) caches: Retention,
    /// Whether the project is saved before the command starts.
    pub(crate) snapshot: Option<bool>,
    pub(crate) snapshots: Retention,

    /// The policy files that were read, or would have been if they existed.
    pub(crate) files: Vec<PathBuf>,
    /// Settings that were not loaded from anywhere cannot be loaded again.
    pub(crate) provenance: Option<Provenance>,
    pub(crate) warnings: Vec<String>,
}

/// What it takes to load the same settings again.
#[derive(Clone)]
pub(crate) struct Provenance {
    pub(crate) sources: Sources,
    /// A session may have another context, in which other files would be found.
    pub(crate) context: Context,
    /// The folder at which the sources' relative paths started.
    pub(crate) folder: Option<PathBuf>,
    /// The policy files as they were read.
    pub(crate) texts: FileCache<PolicyText>,
}

pub(crate) type PolicyText = Arc<str>;

/// A package manager whose hosts are allowed.
#[derive(Clone)]
pub(crate) struct Registry {
    pub(crate) manager: &'static Manager,
    /// The hosts that it downloads from. They are unknown until discovery has found them.
    pub(crate) hosts: Vec<Pattern>,
    /// Where it keeps its listings on those hosts, as far as that is known.
    pub(crate) indexes: Vec<Index>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct CredentialRule {
    pub(crate) variable: String,
    pub(crate) hosts: Vec<Pattern>,
    pub(crate) placeholder: Option<String>,
    /// Further headers that may carry it, in lower case.
    pub(crate) headers: Vec<String>,
    /// It is no error if the variable is not set.
    pub(crate) is_optional: bool,
}

#[derive(Clone)]
pub(crate) struct PathRule {
    /// As written: it may start with `~`, be relative, or be a glob.
    pub(crate) path: String,
    /// The folder at which a relative path starts, if that need not be the project.
    pub(crate) start: Option<PathBuf>,
    pub(crate) action: PathAction,
    pub(crate) origin: Origin,
    pub(crate) author: Author,
    pub(crate) reach: Reach,
}

/// The characters that make a path a glob.
pub(crate) const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// How far a denial of a path goes.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reach {
    /// No rule opens anything under the path, however specific it is.
    pub(crate) always: bool,
    /// Paths and globs that the denial does not match. They open nothing in a folder that it matches.
    pub(crate) except: Vec<String>,
    /// A glob is also looked for in the folders that symlinks lead to.
    pub(crate) follow_links: bool,
}

/// The kind of layer that a rule comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    /// A flag, which is meant for this machine.
    Flag,
    /// A policy file, which may serve many machines.
    File,
    /// The project's trusted policy, which overrides none of the user's denials.
    Project,
    /// The administrator's policy, whose denials no other rule overrides.
    Administrator,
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

impl Registry {
    /// Those of its hosts that are one host with one port, as all that discovery finds are.
    pub(crate) fn targets(&self) -> impl Iterator<Item = Target> {
        self.hosts.iter().filter_map(|pattern| {
            Some(Target {
                host: pattern.hosts.single()?,
                port: pattern.ports.first,
            })
        })
    }
}

impl Settings {
    /// These allow no host, and let the command write only its project.
    ///
    /// There is no public `Default`, because it would leave the administrator's policy out.
    pub(crate) fn blank() -> Self {
        Self {
            rules: Vec::new(),
            registries: Vec::new(),
            unlisted: None,
            allow_local_binding: false,
            download_only: false,
            vpn_ranges: Vec::new(),
            deny_lists: Vec::new(),
            allow_lists: Vec::new(),
            trusted_lists: Vec::new(),
            trusted_root: None,
            packages: Packages::default(),
            credentials: Vec::new(),
            upstream_proxy: None,
            is_upstream_proxy_pinned: false,
            managers_proxy: None,
            ask_command: None,
            log: None,
            clients: ClientSettings::default(),
            project: None,
            isolation: None,
            isolation_limit: None,
            mode: None,
            paths: Vec::new(),
            agents: Vec::new(),
            environment: Environment::default(),
            publish: Vec::new(),
            capture: None,
            locks: Locks::default(),
            output: Output::default(),
            caches: Retention::default(),
            snapshot: None,
            snapshots: Retention::default(),
            files: Vec::new(),
            provenance: None,
            warnings: Vec::new(),
        }
    }

    /// `context`, with the project that these settings name.
    pub(crate) fn in_project(&self, context: &Context) -> anyhow::Result<Context> {
        match &self.project {
            Some(project) => context.with_project(project),
            None => Ok(context.clone()),
        }
    }

    /// The isolation level, once a session has settled on one.
    #[cfg(target_os = "linux")]
    pub(crate) fn level(&self) -> Isolation {
        match self.isolation {
            Some(IsolationChoice::Only(level)) => level,
            Some(IsolationChoice::Best) | None => Isolation::Full,
        }
    }

    /// Whether the sandbox shares the machine's files, loopback and processes.
    #[cfg(target_os = "linux")]
    pub(crate) fn has_no_namespaces(&self) -> bool {
        self.level() == Isolation::Landlock
    }

    pub(crate) fn add_registry(&mut self, manager: &'static Manager) {
        if self.registry(manager.name).is_none() {
            self.registries.push(Registry {
                manager,
                hosts: Vec::new(),
                indexes: Vec::new(),
            });
        }
    }

    /// The last layer that describes an agent decides.
    pub(crate) fn add_agent(&mut self, agent: Agent) {
        self.agents.retain(|known| known.name != agent.name);
        self.agents.push(agent);
    }

    /// A port of the machine leads to one place, which the last layer decides.
    pub(crate) fn add_published(&mut self, ports: &[PublishedPort]) {
        let is_replaced =
            |known: &PublishedPort| ports.iter().any(|port| port.outer == known.outer);
        self.publish.retain(|known| !is_replaced(known));
        self.publish.extend(ports);
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_published_by_flag(&self, port: PublishedPort) -> bool {
        let provenance = self.provenance.as_ref();
        provenance.is_some_and(|provenance| provenance.sources.publish.contains(&port))
    }

    pub(crate) fn registry(&self, name: &str) -> Option<&Registry> {
        self.registries
            .iter()
            .find(|registry| registry.manager.name == name)
    }

    /// A variable has one placeholder, however many layers name it.
    pub(crate) fn add_credential(&mut self, rule: CredentialRule) {
        let mut known_rules = self.credentials.iter_mut();
        let Some(known) = known_rules.find(|known| known.variable == rule.variable) else {
            self.credentials.push(rule);
            return;
        };
        known.hosts.extend(rule.hosts);
        known.headers.extend(rule.headers);
        known.is_optional &= rule.is_optional;
        if rule.placeholder.is_some() {
            known.placeholder = rule.placeholder;
        }
    }

    /// Whether some host's requests are limited.
    pub(crate) fn limits_requests(&self) -> bool {
        self.download_only || self.rules.iter().any(is_limited)
    }

    /// Whether there are package rules, and a host for them to apply to.
    pub(crate) fn judges_packages(&self) -> bool {
        self.with_additions().any(|own| own.packages.has_rules())
            && self.with_additions().any(Self::marks_a_registry)
    }

    pub(crate) fn marks_a_registry(&self) -> bool {
        self.rules.iter().any(|rule| !rule.packages.is_empty())
    }

    /// Whether the rules need to see inside some host's TLS.
    pub(crate) fn inspects(&self) -> bool {
        self.limits_requests() || self.judges_packages()
    }
}

impl PathRule {
    /// What the rule says, wherever it was written.
    pub(crate) fn meaning(&self) -> (&str, PathAction, &Reach) {
        (&self.path, self.action, &self.reach)
    }

    /// The folder at which a relative path starts.
    pub(crate) fn start<'a>(&'a self, project: &'a Path) -> &'a Path {
        self.start.as_deref().unwrap_or(project)
    }

    /// Names the rule in a message.
    pub(crate) fn describe(&self) -> String {
        format!("{}: {:?}", self.origin, self.path)
    }
}

/// Whether `rule` has each request to its hosts judged.
pub(crate) fn is_limited(rule: &Rule) -> bool {
    matches!(rule.requests, Requests::Limited { .. })
}

/// Most fields are left out, because a variable's value or a proxy's URL may hold a secret.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("rules", &self.rules)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
