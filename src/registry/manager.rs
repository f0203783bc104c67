//! The description of a package manager. It names no host.

use outgate_matcher::Ecosystem;

use super::format::{Entry, Format};
use super::role::Role;
use super::setting::{Setting, strip_prefix};
#[cfg(target_os = "linux")]
use crate::context::Context;

/// Paths are places, as [`Context::all_paths`](crate::Context) reads them.
#[derive(Debug)]
pub(crate) struct Manager {
    pub(crate) name: &'static str,
    /// Its programs, if they are not just the one of that name.
    pub(super) commands: &'static [&'static str],
    /// The files that mark a project of its own.
    pub(crate) manifests: &'static [&'static str],
    /// Those that only the root of a workspace has.
    pub(crate) lockfiles: &'static [&'static str],
    /// The kind of its packages, if the package rules can judge them.
    pub(crate) ecosystem: Option<Ecosystem>,

    /// Its user-level and system-level settings: files, or folders of files. One that comes
    /// earlier overrides a later one. The order is also part of the stored fingerprint.
    pub(super) settings: &'static [(&'static str, Format)],
    /// More such files, which name no registry and so are not part of the fingerprint.
    pub(super) options: &'static [(&'static str, Format)],
    /// Its credential stores. They stay hidden, unless `--registry` names the manager and a login
    /// in them can be brokered.
    pub(super) logins: &'static [(&'static str, Format)],
    /// Its credential stores that cannot be brokered. Only the trial reads them.
    pub(crate) closed_logins: &'static [&'static str],
    /// The prefixes of the variables that it reads.
    pub(super) variables: &'static [&'static str],
    /// What one of its settings means. With `None`, the setting's name decides.
    pub(super) role: fn(&Setting<'_>) -> Option<Role>,
    /// Whether an entry names another file of settings, in the same format.
    pub(super) is_include: fn(&Entry) -> bool,
    /// Variables that name roots which it trusts, and which other programs read too.
    pub(crate) root_variables: &'static [&'static str],
    /// Whether it trusts what the JVM's own trust store holds.
    pub(crate) runs_on_java: bool,
    /// Whether it takes `/t/TOKEN` in a URL's path for a login.
    pub(crate) has_tokens_in_paths: bool,

    /// The folders that it writes to, beside the XDG cache.
    pub(crate) caches: &'static [&'static str],
    /// More such folders, which get a layer only when `--registry` names it.
    pub(crate) caches_when_named: &'static [&'static str],
    /// The same for folders of programs that it installs, which must never look empty.
    pub(crate) installations: &'static [&'static str],
    /// The programs that it installs in all those folders, in the form of `Rules::program_places`.
    pub(crate) programs: &'static [&'static str],
    /// The settings that move one of those folders, each with the variable that does the same.
    pub(super) cache_settings: &'static [(&'static str, &'static str)],

    /// The folders in which it keeps listings and releases. Under package rules they start empty.
    pub(crate) package_caches: &'static [&'static str],
    /// The variables that stop the requests which an install does not need, such as an audit.
    pub(crate) no_extras: &'static [(&'static str, &'static str)],

    /// Its program, if different releases of that download from different hosts.
    pub(super) varying_program: Option<&'static str>,
    /// Caches that must look empty for the trial, where no option moves them.
    pub(crate) cold: &'static [&'static str],
    /// Shell commands that come before each script below. They find the program, and tell it to give
    /// up on a host at the first failure.
    pub(crate) prelude: &'static str,
    /// A shell script that shows that the manager runs. It exits 127 if that is not installed.
    pub(crate) ask: &'static str,
    pub(crate) hosts_from: HostsFrom,
    /// What to tell a user who does not have the program, beside the general advice.
    pub(crate) if_missing: &'static str,
    /// A shell script that fetches one tiny package, and runs none of its code.
    pub(crate) trial: &'static str,
    /// A shell script that prints where the registry redirects large files to, and fetches none.
    pub(crate) storage_probe: Option<&'static str>,
    /// The paths where it reads with a POST.
    pub(crate) download_posts: &'static [&'static str],
}

/// Where discovery learns the hosts that a manager's settings name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostsFrom {
    /// From the URLs that its `ask` script prints.
    Answer,
    /// From its parsed settings, because it has no command that prints them.
    Settings,
}

impl Manager {
    /// What a description leaves unsaid.
    pub(super) const DEFAULT: Self = Self {
        name: "",
        commands: &[],
        manifests: &[],
        lockfiles: &[],
        ecosystem: None,
        settings: &[],
        options: &[],
        logins: &[],
        closed_logins: &[],
        variables: &[],
        role: |_| None,
        is_include: |_| false,
        root_variables: &[],
        runs_on_java: false,
        has_tokens_in_paths: false,
        caches: &[],
        caches_when_named: &[],
        installations: &[],
        programs: &[],
        cache_settings: &[],
        package_caches: &[],
        no_extras: &[],
        varying_program: None,
        cold: &[],
        prelude: "",
        ask: "",
        hosts_from: HostsFrom::Answer,
        if_missing: "",
        trial: "",
        storage_probe: None,
        download_posts: &[],
    };

    pub(super) fn program_names(&self) -> &[&'static str] {
        match self.commands {
            [] => std::slice::from_ref(&self.name),
            commands => commands,
        }
    }

    /// Whether the user's `PATH` has one of its programs, if only inside the project.
    #[cfg(target_os = "linux")]
    pub(crate) fn is_on_path(&self, context: &Context) -> bool {
        let mut names = self.program_names().iter();
        names.any(|name| context.program_on_path(name).is_some())
    }

    /// The places of all its credential stores.
    pub(crate) fn stores(&self) -> impl Iterator<Item = &'static str> {
        let brokered = self.logins.iter().map(|&(place, _)| place);
        brokered.chain(self.closed_logins.iter().copied())
    }

    /// The variables that move its settings, its logins or its caches.
    #[cfg(target_os = "linux")]
    pub(crate) fn place_variables(&self) -> impl Iterator<Item = &'static str> {
        let files = self.settings.iter().chain(self.options).chain(self.logins);
        let folders = self
            .caches
            .iter()
            .chain(self.caches_when_named)
            .chain(self.installations);
        let places = files.map(|(place, _)| place).chain(folders);
        let alternatives = places.flat_map(|place| place.split('|'));
        alternatives.filter_map(|path| path.strip_prefix('$')?.split('/').next())
    }

    pub(super) fn reads(&self, variable: &str) -> bool {
        let mut prefixes = self.variables.iter();
        prefixes.any(|prefix| strip_prefix(variable, prefix).is_some())
    }
}

impl PartialEq for Manager {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
