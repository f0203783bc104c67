//! Turns the settings into a sandbox's rules: its paths, its variables, its trust and its ports.
//!
//! The rules are plain data, and say nothing about how the kernel will enforce them.

mod accounts;
mod broker;
mod caches;
mod environment;
mod files;
mod git;
mod globs;
mod java_store;
mod listings;
mod network;
mod own_roots;
pub(crate) mod packages;
mod planted;
mod pnpm_store;
mod reach;
mod roots;
mod secrets;
mod tokens;
mod trial;
mod trust;
mod user_rules;
mod without_mounts;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_matcher::{Policy, Target};
use outgate_proxy::{Authority, Credential};
use outgate_sandbox::{Access, LayerStore, Rank, Rules};

use self::broker::Broker;
pub(crate) use self::environment::{Dropped, why_dropped};
pub(crate) use self::git::ClosestRepository;
pub(crate) use self::planted::{is_the_kernels, likely_projects, reject_symlinks, suspect_folders};
use self::reach::ProjectsReach;
pub(crate) use self::reach::user_settings;
pub(crate) use self::secrets::stores_touched_by;
pub(crate) use self::trial::check_what_a_trial_misses;
use self::trust::RootsForHosts;
pub(crate) use self::user_rules::{UsersDenial, controls_containers, writable_roots};
use crate::context::Context;
use crate::engine;
use crate::registry::{Manager, MovedCache, UserSettings};
use crate::settings::{Mode, Settings};

/// Tells programs that they are in a sandbox. outgate itself never relies on it.
const SANDBOX_VARIABLE: &str = "OUTGATE_SANDBOX";

/// What a sandbox is to allow, and what its proxy must know in order to serve it.
#[derive(Default)]
pub(crate) struct Confinement {
    pub(crate) rules: Rules,
    /// The CA that the sandbox trusts. Its key stays outside.
    pub(crate) authority: Option<Authority>,
    /// The real values behind the placeholders that the command is given.
    pub(crate) credentials: Vec<Credential>,
    /// The roots that package managers trust for their own hosts.
    pub(crate) roots: Vec<RootsForHosts>,
    /// The ports that appear inside, and where each leads.
    pub(crate) forwards: BTreeMap<u16, Target>,
    /// Protected paths that are too dangerous to leave in place if the command creates them.
    pub(crate) quarantined: Vec<PathBuf>,
    /// Which rule closed which paths.
    pub(crate) denials: Vec<UsersDenial>,
    /// The caches that the user's settings have moved.
    pub(crate) moved_caches: Vec<MovedCache>,
}

impl Confinement {
    /// For an untrusted command in the project.
    pub(crate) fn for_command(
        command: &[OsString],
        settings: &Settings,
        policy: &Policy,
        context: &Context,
    ) -> Result<Self> {
        let mut confinement = Self::default();
        let rules = &mut confinement.rules;
        rules.directory = context.directory()?.to_owned();
        // A read-only run must leave nothing for a later, more trusted one to pick up.
        rules.layer_store = match settings.mode {
            Some(Mode::ReadOnly) => discarded_layers(context),
            _ => context
                .layer_store()
                .map_or(LayerStore::Memory, LayerStore::Kept),
        };
        rules.project = Some(context.project()?.to_owned());
        files::add_basics(settings, context, &mut rules.paths);
        rules.program_places = caches::program_places(&rules.paths, context);
        confinement.quarantined = files::add_project(
            settings,
            context,
            &mut rules.paths,
            &mut confinement.denials,
        )?;

        let user_settings = user_settings(settings, context)?;
        let mut broker = Broker::new(settings, policy, context, &user_settings);
        let paths = &mut rules.paths;
        let shown = tokens::redact_files(&user_settings, settings, context, &mut broker, paths);
        secrets::hide_stores(context, &shown, paths)?;
        rules.variables = environment::inherited(&user_settings, settings, context, &mut broker)?;
        confinement.moved_caches = MovedCache::all(&user_settings, context);
        caches::add_moved(&confinement.moved_caches, settings, rules);
        pnpm_store::name_the_usual_one(&confinement.moved_caches, settings, context, rules);
        confinement.credentials = broker.credentials;
        for named in engine::credentials(settings, context)? {
            environment::replace_secret(&named, context, &mut rules.variables);
            confinement.credentials.push(named.credential);
        }

        let mut confinement = confinement.finish(command, settings)?;
        if settings.inspects() || !confinement.credentials.is_empty() {
            let authority = Authority::generate()?;
            let reach = ProjectsReach::of(settings, context)?;
            let rules = &mut confinement.rules;
            trust::add(&authority, &user_settings, &reach, settings, context, rules)?;
            confinement.authority = Some(authority);
            confinement.roots = trust::managers_roots(
                &broker.hosts,
                &user_settings,
                &reach,
                settings,
                policy,
                context,
            );
        }
        if settings.has_no_namespaces() {
            without_mounts::adjust(&user_settings, context, &mut confinement.rules);
            confinement.rules.kept_absent = confinement.quarantined.clone();
        }
        Ok(confinement)
    }

    /// For the user's own package manager, while discovery asks it for its hosts.
    ///
    /// It has its tokens, the project is hidden from it, and none of its writes outlasts it.
    pub(crate) fn for_trial(
        manager: &'static Manager,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let mut confinement = Self::default();
        let rules = &mut confinement.rules;
        rules.directory = "/tmp".into();
        rules.layer_store = discarded_layers(context);
        rules.variables = context.variables().clone();
        files::add_basics(settings, context, &mut rules.paths);
        user_rules::add(
            &settings.paths,
            &rules.directory,
            &[],
            &[],
            context,
            &mut rules.paths,
        )?;
        secrets::hide_stores(context, &[], &mut rules.paths)?;
        trial::adjust(manager, context, rules)?;

        let mut confinement = confinement.finish(&[], settings)?;
        // A second host on loopback can only be seen if the manager asks the proxy for it.
        let variables = &mut confinement.rules.variables;
        variables.retain(|name, _| !name.eq_ignore_ascii_case("no_proxy"));
        if settings.has_no_namespaces() {
            let user_settings = UserSettings::of(manager, context);
            without_mounts::adjust(&user_settings, context, &mut confinement.rules);
        }
        Ok(confinement)
    }

    /// Keeps the command from changing a file that outgate relies on.
    pub(crate) fn protect(&mut self, file: &Path) {
        // A device or a pipe, such as /dev/stderr, holds nothing to protect.
        if !file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            self.rules
                .paths
                .access(file, Access::DenyWrite, Rank::Always);
        }
    }

    /// Adds what every sandbox needs in order to use its proxy.
    fn finish(mut self, command: &[OsString], settings: &Settings) -> Result<Self> {
        let rules = &mut self.rules;
        self.forwards = network::forwards(settings)?;
        network::add(settings, &self.forwards, rules);
        accounts::add(&mut rules.paths);
        files::keep_what_is_named(command.first(), rules);
        rules.variables.insert(SANDBOX_VARIABLE.into(), "1".into());
        // The user's way to the project may lead through a link that does not exist inside.
        if let Some(folder) = rules.variables.get_mut(&OsString::from("PWD")) {
            *folder = rules.directory.clone().into();
        }
        Ok(self)
    }
}

fn discarded_layers(context: &Context) -> LayerStore {
    context
        .scratch_store()
        .map_or(LayerStore::Memory, LayerStore::Discarded)
}

#[cfg(test)]
mod tests {
    use outgate_sandbox::Effect;

    use super::*;

    fn rules_for(settings: &Settings, variables: &[(&str, &str)]) -> Rules {
        let project = tempfile::tempdir().unwrap();
        let context = Context::new(project.path(), variables.iter().copied());
        let policy = Policy::from_rules([]).unwrap();
        Confinement::for_command(&[], settings, &policy, &context)
            .unwrap()
            .rules
    }

    fn has_rule(rules: &Rules, path: impl Into<PathBuf>, access: Access) -> bool {
        let rule = (path.into(), Effect::Access(access, Rank::Default));
        rules.paths.as_slice().contains(&rule)
    }

    #[test]
    fn the_project_is_writable_apart_from_its_repository() {
        let rules = rules_for(&Settings::blank(), &[("HOME", "/nowhere")]);
        assert!(has_rule(&rules, &rules.directory, Access::Write));
        assert!(has_rule(
            &rules,
            rules.directory.join(".git"),
            Access::DenyWrite
        ));
    }

    #[test]
    fn a_store_is_hidden_both_where_it_was_moved_to_and_where_it_was() {
        let variables = [("HOME", "/nowhere"), ("GNUPGHOME", "/keys")];
        let rules = rules_for(&Settings::blank(), &variables);
        assert!(has_rule(&rules, "/keys", Access::DenyRead));
        assert!(has_rule(&rules, "/nowhere/.gnupg", Access::DenyRead));
    }

    #[test]
    fn a_read_only_run_keeps_no_cache_writes() {
        let store = |mode| {
            let settings = Settings {
                mode,
                ..Settings::blank()
            };
            rules_for(&settings, &[("HOME", "/nowhere")]).layer_store
        };
        assert!(matches!(store(None), LayerStore::Kept(_)));
        assert!(matches!(
            store(Some(Mode::ReadOnly)),
            LayerStore::Discarded(_)
        ));
    }
}
