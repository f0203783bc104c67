//! The named clients of `serve`, and what each adds to the main policy.

use std::path::PathBuf;

use outgate_matcher::Origin;
use outgate_proxy::Marks;

use super::Settings;

#[derive(Clone, Default)]
pub(crate) struct ClientSettings {
    pub(crate) entries: Vec<ClientEntry>,
    /// Clients that name the same file share its addition.
    pub(crate) additions: Vec<Addition>,
    /// The position of the addition for clients that fit no entry. Only Smokescreen has one.
    pub(crate) for_unnamed: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct ClientEntry {
    pub(crate) name: String,
    pub(crate) origin: Origin,
    pub(crate) marks: Marks,
    pub(crate) password_variable: Option<String>,
    pub(crate) max_connections: Option<usize>,
    pub(crate) policy_file: Option<PathBuf>,
    /// The position of its addition. Without one, it has the main policy alone.
    pub(crate) addition: Option<usize>,
}

/// Rules that count beside the main policy's, for some clients.
#[derive(Clone)]
pub(crate) struct Addition {
    pub(crate) settings: Settings,
    /// The position of an earlier addition that these clients have too.
    pub(crate) base: Option<usize>,
}

impl ClientSettings {
    /// Returns the new addition's position.
    pub(crate) fn add(&mut self, settings: Settings, base: Option<usize>) -> usize {
        self.additions.push(Addition { settings, base });
        self.additions.len() - 1
    }

    /// What the client's own policy says.
    pub(crate) fn own_settings(&self, entry: &ClientEntry) -> Option<&Settings> {
        Some(&self.additions[entry.addition?].settings)
    }
}

impl ClientEntry {
    /// An entry that says nothing yet.
    pub(crate) fn new(name: &str, origin: Origin) -> Self {
        Self {
            name: name.to_owned(),
            origin,
            marks: Marks::default(),
            password_variable: None,
            max_connections: None,
            policy_file: None,
            addition: None,
        }
    }
}

impl Settings {
    /// These settings, and then those of each addition.
    pub(crate) fn with_additions(&self) -> impl Iterator<Item = &Self> {
        let additions = self.clients.additions.iter();
        std::iter::once(self).chain(additions.map(|addition| &addition.settings))
    }
}
