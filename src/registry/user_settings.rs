//! All that a user has told their package managers, in files and in variables.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use outgate_matcher::Target;
use outgate_packages::Index;

use super::disk::{self, Found};
use super::format::{Document, Entry, Format};
use super::managers::{GIT, netrc};
use super::secret_names::is_in_table_of_names;
use super::setting::{self, Setting};
use super::{Manager, Role, is_from_project, twins, urls};
use crate::context::{Context, account_home};

/// Includes may form a loop.
const MAX_INCLUDE_DEPTH: usize = 10;
/// The variables that hold a JVM's command line.
const JAVA_OPTIONS: &[&str] = &[
    "MAVEN_OPTS",
    "MAVEN_ARGS",
    "GRADLE_OPTS",
    "JAVA_OPTS",
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
];

#[derive(Default)]
pub(crate) struct UserSettings {
    /// Of one manager's sources, an earlier one overrides a later one.
    pub(crate) sources: Vec<Source>,
    pub(crate) unusable: Vec<Unusable>,
}

/// One file or variable.
pub(crate) struct Source {
    pub(crate) location: Location,
    pub(crate) readers: Vec<&'static Manager>,
    pub(crate) document: Document,
    /// The role of each of the document's entries.
    roles: Vec<Role>,
    /// Whether the project cannot have written it.
    pub(crate) is_trusted: bool,
    /// Whether it is in the account's home while `HOME` names another. It is then not trusted, and
    /// is read only so that its secrets can be taken out.
    pub(crate) is_in_other_home: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    File(PathBuf),
    /// A file that is hidden unless a login in it is brokered.
    Store(PathBuf),
    Variable(String),
}

/// A file or folder that cannot be read or parsed. It may hold anything.
pub(crate) struct Unusable {
    pub(crate) location: Location,
    pub(crate) readers: Vec<&'static Manager>,
    pub(crate) cause: anyhow::Error,
}

struct Reading<'a> {
    context: &'a Context,
    is_trusted: &'a dyn Fn(&Path) -> bool,
    /// The places that have been looked at. Those outside a home are the same for every home.
    tried: HashSet<Location>,
    found: UserSettings,
}

impl UserSettings {
    /// Reads every manager's settings and git's, and the credential stores of those that are `named`.
    ///
    /// `is_trusted` says whether the project cannot have written a file.
    pub(crate) fn read(
        named: &[&'static Manager],
        context: &Context,
        is_trusted: &dyn Fn(&Path) -> bool,
    ) -> Self {
        let managers: Vec<_> = super::all().chain([&GIT]).collect();
        let mut reading = Reading::new(context, is_trusted);
        reading.add_all(&managers, named);
        if let Some(home) = other_home(context) {
            reading.add_other_home(&home, &managers);
        }
        reading.finish()
    }

    /// One manager's settings, whoever wrote them.
    pub(crate) fn of(manager: &'static Manager, context: &Context) -> Self {
        let mut reading = Reading::new(context, &|_| true);
        reading.add_all(&[manager], &[]);
        reading.finish()
    }

    /// A manager's variable. One that cannot be parsed is not here.
    pub(crate) fn variable(&self, name: &str) -> Option<&Source> {
        let is_wanted =
            |location: &Location| matches!(location, Location::Variable(n) if n == name);
        self.sources
            .iter()
            .find(|source| is_wanted(&source.location))
    }

    /// The entries that `manager` reads and that the project cannot have written.
    pub(crate) fn trusted_entries(
        &self,
        manager: &'static Manager,
    ) -> impl Iterator<Item = (&Source, &Entry, &Role)> {
        let sources = self.trusted_sources(manager);
        sources.flat_map(|source| source.entries().map(move |(e, role)| (source, e, role)))
    }

    /// The registries that the manager's settings name.
    pub(crate) fn registries(&self, manager: &'static Manager, context: &Context) -> Vec<Target> {
        let mut targets = Vec::new();
        for (source, entry, role) in self.trusted_entries(manager) {
            if role.names_hosts() {
                targets.extend(urls::targets(&source.expanded(&entry.value, context)));
            }
        }
        targets
    }

    /// The indexes that the manager's settings name, its scopes' and its extra ones too.
    pub(crate) fn indexes(&self, manager: &'static Manager, context: &Context) -> Vec<Index> {
        let mut indexes = Vec::new();
        for (source, entry, role) in self.trusted_entries(manager) {
            let kind = match role {
                Role::Registry => manager.ecosystem,
                Role::Toolchains => None,
                _ => continue,
            };
            let value = source.expanded(&entry.value, context);
            for url in urls::find(&value) {
                // Go separates its registries with `|`.
                let path = url.path().split('|').next().unwrap_or_default();
                // A manager's own protocol, such as git's, has no index that could be judged.
                indexes.extend(Index::parse(kind, &format!("{}{path}", url.origin())));
            }
        }
        indexes
    }

    /// The path of each file that was found, whether or not it could be read.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let usable = self.sources.iter().map(|source| &source.location);
        let unusable = self.unusable.iter().map(|unusable| &unusable.location);
        usable.chain(unusable).filter_map(Location::path)
    }

    /// The sources that `manager` heeds, and that outgate does not because the project could have
    /// written them.
    pub(crate) fn untrusted_sources(
        &self,
        manager: &'static Manager,
    ) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(move |source| {
            !source.is_trusted && !source.is_in_other_home && source.readers.contains(&manager)
        })
    }

    fn trusted_sources(&self, manager: &'static Manager) -> impl Iterator<Item = &Source> {
        let sources = self.sources.iter();
        sources.filter(move |source| source.is_trusted && source.readers.contains(&manager))
    }

    fn roles_in(&self, source: &Source, context: &Context) -> Vec<Role> {
        let mut readers = Vec::new();
        for &manager in &source.readers {
            let related: Vec<_> = self.trusted_sources(manager).collect();
            readers.push((manager, related));
        }
        let role_of = |entry| {
            let with = |related| Setting {
                entry,
                source,
                related,
                context,
            };
            if source.document.format == Format::Netrc {
                return netrc::role(&with(&[]));
            }
            if is_in_table_of_names(entry) {
                return Role::Plain;
            }
            let mut readers = readers.iter();
            let described = readers.find_map(|(manager, related)| (manager.role)(&with(related)));
            described.unwrap_or_else(|| with(&[]).role_by_name())
        };
        source.document.entries.iter().map(role_of).collect()
    }
}

impl<'a> Reading<'a> {
    fn new(context: &'a Context, is_trusted: &'a dyn Fn(&Path) -> bool) -> Self {
        Self {
            context,
            is_trusted,
            tried: HashSet::default(),
            found: UserSettings::default(),
        }
    }

    fn add_all(&mut self, managers: &[&'static Manager], named: &[&'static Manager]) {
        self.add_variables(managers);
        self.add_home(self.context.home(), managers, named);
    }

    fn add_home(
        &mut self,
        home: Option<&Path>,
        managers: &[&'static Manager],
        named: &[&'static Manager],
    ) {
        for (location, format, readers) in self.wanted(managers, named, home) {
            if self.tried.insert(location.clone()) {
                self.add_files(&location, format, &readers, 0);
            }
        }
    }

    /// Changing `HOME` does not move the tokens in the account's own home.
    fn add_other_home(&mut self, home: &Path, managers: &[&'static Manager]) {
        let first_new = self.found.sources.len();
        self.add_home(Some(home), managers, &[]);
        for source in &mut self.found.sources[first_new..] {
            source.is_trusted = false;
            source.is_in_other_home = true;
        }
    }

    fn finish(mut self) -> UserSettings {
        twins::settle(&mut self.found);
        for index in 0..self.found.sources.len() {
            let roles = self
                .found
                .roles_in(&self.found.sources[index], self.context);
            self.found.sources[index].roles = roles;
        }
        self.found
    }

    /// Several managers share files, and most files do not exist. So each path is listed once.
    fn wanted(
        &self,
        managers: &[&'static Manager],
        named: &[&'static Manager],
        home: Option<&Path>,
    ) -> Vec<(Location, Format, Vec<&'static Manager>)> {
        let mut wanted: Vec<(Location, Format, Vec<&'static Manager>)> = Vec::new();
        let mut positions = HashMap::default();
        for &manager in managers {
            for (location, format) in self.locations(manager, named, home) {
                let position = *positions.entry(location.clone()).or_insert(wanted.len());
                match wanted.get_mut(position) {
                    Some((_, _, readers)) => readers.push(manager),
                    None => wanted.push((location, format, vec![manager])),
                }
            }
        }
        wanted
    }

    fn locations(
        &self,
        manager: &'static Manager,
        named: &[&'static Manager],
        home: Option<&Path>,
    ) -> Vec<(Location, Format)> {
        let mut locations = Vec::new();
        for &(place, format) in manager.settings.iter().chain(manager.options) {
            for path in self.context.all_paths_for_home(place, home) {
                locations.push((Location::File(path), format));
            }
        }
        if named.contains(&manager) {
            for &(place, format) in manager.logins {
                for path in self.context.all_paths_for_home(place, home) {
                    locations.push((Location::Store(path), format));
                }
            }
        }
        locations
    }

    fn add_variables(&mut self, managers: &[&'static Manager]) {
        for (name, value) in self.context.variables() {
            let name = name.to_string_lossy();
            let mut readers = managers.to_vec();
            readers.retain(|manager| manager.reads(&name));
            if readers.is_empty() {
                continue;
            }
            let value = value.as_encoded_bytes();
            let document = if JAVA_OPTIONS.contains(&&*name) {
                Document::parse(Format::JavaOptions, value)
            } else {
                Ok(Document::variable(&name, value))
            };
            let is_trusted = !is_from_project(&name, self.context);
            let location = Location::Variable(name.into_owned());
            self.add(location, readers, document, is_trusted);
        }
    }

    fn add_files(
        &mut self,
        place: &Location,
        format: Format,
        readers: &[&'static Manager],
        include_depth: usize,
    ) {
        for Found { path, content } in place.path().map(disk::files_at).unwrap_or_default() {
            if self.has_read(&path) {
                continue;
            }
            let document = content.and_then(|content| Document::parse(format, &content));
            let is_trusted = (self.is_trusted)(&path);
            let mut included = Vec::new();
            if is_trusted
                && include_depth < MAX_INCLUDE_DEPTH
                && let Ok(document) = &document
            {
                included = self.included_by(document, &path, readers);
            }
            let location = match place {
                Location::Store(_) => Location::Store(path),
                _ => Location::File(path),
            };
            self.add(location, readers.to_vec(), document, is_trusted);
            for path in included {
                self.add_files(&Location::File(path), format, readers, include_depth + 1);
            }
        }
    }

    fn has_read(&self, path: &Path) -> bool {
        let mut sources = self.found.sources.iter();
        sources.any(|source| source.location.path() == Some(path))
    }

    fn included_by(&self, document: &Document, path: &Path, readers: &[&Manager]) -> Vec<PathBuf> {
        let folder = path.parent().unwrap_or(path);
        let mut included = Vec::new();
        for entry in &document.entries {
            if readers.iter().any(|manager| (manager.is_include)(entry))
                && let Ok(path) = self.context.user_path(&entry.value, folder)
                // A folder would be taken for one that is full of settings.
                && !path.is_dir()
            {
                included.push(path);
            }
        }
        included
    }

    fn add(
        &mut self,
        location: Location,
        readers: Vec<&'static Manager>,
        document: Result<Document>,
        is_trusted: bool,
    ) {
        match document {
            Ok(document) => self.found.sources.push(Source {
                location,
                readers,
                document,
                roles: Vec::new(),
                is_trusted,
                is_in_other_home: false,
            }),
            Err(cause) => self.found.unusable.push(Unusable {
                location,
                readers,
                cause,
            }),
        }
    }
}

/// The account's home, unless `HOME` leads there.
fn other_home(context: &Context) -> Option<PathBuf> {
    let home = account_home().filter(|home| Some(home.as_path()) != context.home())?;
    let real_path = |path: &Path| path.canonicalize().ok();
    let is_the_same =
        real_path(&home).is_some_and(|real| Some(real) == context.home().and_then(real_path));
    (!is_the_same).then_some(home)
}

impl Source {
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&Entry, &Role)> {
        self.document.entries.iter().zip(&self.roles)
    }

    /// `value` with variables filled in, unless the project may have chosen which.
    pub(super) fn expanded(&self, value: &str, context: &Context) -> String {
        if !self.is_trusted {
            return value.to_owned();
        }
        setting::expand(value, context)
    }
}

impl Location {
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) | Self::Store(path) => Some(path),
            Self::Variable(_) => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::Store(path) => path.display().fmt(f),
            Self::Variable(name) => write!(f, "${name}"),
        }
    }
}
