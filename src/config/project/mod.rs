//! A project's own policy, which counts only exactly as the user has trusted it.

mod record;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

pub(crate) use self::record::Record;
use super::document::Document;
use super::native;
use crate::context::Context;
use crate::files::{self, Stamp, is_absent};
use crate::settings::{PolicyText, Settings, Sources};

pub(crate) const FILE_NAME: &str = "outgate.toml";
/// The sections and keys that a project may set. `outgate trust` shows what each of them opens.
///
/// The rest would let it act outside its sandbox, or on other projects, by something that its hash
/// does not cover.
const PERMITTED_KEYS: &[&str] = &[
    "credentials",
    "environment",
    "filesystem",
    "include.profiles",
    "network.allow_lists",
    "network.allow_local_binding",
    "network.capture",
    "network.deny_lists",
    "network.domains",
    "network.download_only",
    "network.publish",
    "network.registries",
    "network.unlisted",
    "network.upstream_proxy",
    "network.vpn_ranges",
    "output.explain",
    "output.fail_on_block",
    "output.log",
    "output.quiet",
    "output.report",
    "packages.deny",
    "packages.exempt",
    "packages.indexes",
    "packages.locked",
    "packages.min_age",
    "sandbox.isolation",
    "snapshots.enabled",
];

/// A folder whose policy the user has trusted at some time.
pub(crate) struct Trusted {
    pub(crate) root: PathBuf,
    pub(crate) record_path: PathBuf,
    record: Record,
}

/// A project's policy file, and what it says by itself.
pub(crate) struct Policy {
    pub(super) file: Document,
    pub(crate) settings: Settings,
    pub(crate) profiles: Vec<String>,
}

/// The policy that applies to a run. `notices` hears of one that does not.
pub(super) fn find(
    sources: &Sources,
    context: &Context,
    notices: &mut Vec<String>,
) -> Result<Option<Trusted>> {
    // A command that needs the folder says so itself.
    let Ok(start) = context.project() else {
        return Ok(None);
    };
    let trusted = applicable(start, context, notices)?;
    let is_named = |file: &Path| {
        let mut named = sources.config.iter();
        named.any(|path| Stamp::of(path) == Stamp::of(file))
    };
    if let Some(file) = closest_file(start)
        && file.parent() != trusted.as_ref().map(|trusted| trusted.root.as_path())
        && !is_named(&file)
        && !context.is_nested()
    {
        notices.push(format!(
            "{} is ignored until you have looked at it with `outgate trust`",
            file.display()
        ));
    }
    let Some(trusted) = trusted else {
        return Ok(None);
    };
    if !sources.names_a_file() {
        return Ok(Some(trusted));
    }
    let file = trusted.root.join(FILE_NAME);
    if !is_named(&file) {
        notices.push(format!("a named file replaces {}", file.display()));
    }
    Ok(None)
}

/// The policy of the `project`, or else that of the current folder, whose denials naming another
/// project must not drop unnoticed.
fn applicable(
    project: &Path,
    context: &Context,
    notices: &mut Vec<String>,
) -> Result<Option<Trusted>> {
    let projects = closest_trusted(project, context)?;
    let folders = match context.directory() {
        Ok(here) if here != project => closest_trusted(here, context)?,
        _ => None,
    };
    if let (Some(used), Some(unused)) = (&projects, &folders)
        && used.root != unused.root
    {
        let [used, unused] = [used, unused].map(|trusted| trusted.root.join(FILE_NAME));
        notices.push(format!("{} replaces {}", used.display(), unused.display()));
    }
    Ok(projects.or(folders))
}

/// The records decide, and not the files. A command could add a file in a subfolder or remove one,
/// and so switch the trusted policy's denials off.
pub(crate) fn closest_trusted(start: &Path, context: &Context) -> Result<Option<Trusted>> {
    let Some(store) = context.trust_folder().filter(|store| !is_absent(store)) else {
        return Ok(None);
    };
    // Inside a sandbox the store is closed, and the enclosing run's policy holds anyway.
    if context.is_nested() {
        return Ok(None);
    }
    for root in start.ancestors() {
        let record_path = Record::path(&store, root);
        if let Some(record) = Record::read(&record_path)? {
            reject_store_inside(root, context)?;
            return Ok(Some(Trusted {
                root: root.to_owned(),
                record_path,
                record,
            }));
        }
    }
    Ok(None)
}

/// The closest policy file at or above `start`, trusted or not.
pub(crate) fn closest_file(start: &Path) -> Option<PathBuf> {
    let mut files = start.ancestors().map(|folder| folder.join(FILE_NAME));
    files.find(|file| file.symlink_metadata().is_ok())
}

/// With a variable such as `XDG_STATE_HOME`, a repository could bring a record of its own.
pub(crate) fn reject_store_inside(root: &Path, context: &Context) -> Result<()> {
    let is_inside = |path: &Path| {
        let mut real_paths = path.ancestors().flat_map(Path::canonicalize);
        real_paths.next().is_some_and(|real| real.starts_with(root))
    };
    if let Some(store) = context.trust_folder()
        && is_inside(&store)
        && !context.home().is_some_and(is_inside)
    {
        bail!(
            "{} lies in the project, so it cannot say what you trust; unset XDG_STATE_HOME",
            store.display()
        );
    }
    Ok(())
}

impl Trusted {
    /// Gives the policy's text, if it is still the one that was trusted.
    pub(super) fn read_policy(
        &self,
        read: impl FnOnce(&Path) -> Result<PolicyText>,
    ) -> Result<PolicyText> {
        let file = self.root.join(FILE_NAME);
        ensure!(
            file.is_file(),
            "{} was trusted, and is gone; bring it back, or run `outgate trust --revoke`",
            file.display()
        );
        let text = read(&file).with_context(|| changed(&file))?;
        ensure!(self.record.covers_policy(&text), changed(&file));
        Ok(text)
    }

    /// Gives the stamp that each list of `own` had while it was as trusted.
    pub(super) fn check_lists(&self, own: &Settings) -> Result<Vec<(PathBuf, Stamp)>> {
        let mut stamps = Vec::new();
        for (position, list) in lists_of(own).enumerate() {
            stamps.push((list.clone(), Stamp::of(list)));
            let digest = record::digest_of_list(list).with_context(|| changed(list))?;
            ensure!(self.record.covers_list(position, &digest), changed(list));
        }
        Ok(stamps)
    }
}

pub(super) fn changed(file: &Path) -> String {
    format!(
        "{} has changed since you trusted it; look at it again with `outgate trust`",
        file.display()
    )
}

fn lists_of(settings: &Settings) -> impl Iterator<Item = &PathBuf> {
    settings.allow_lists.iter().chain(&settings.deny_lists)
}

impl Policy {
    /// The text of the policy in `root`, for a user who has yet to trust it.
    pub(crate) fn read_text(root: &Path) -> Result<String> {
        let path = root.join(FILE_NAME);
        let bytes = files::read_regular(&path, super::MAX_POLICY_BYTES)?;
        files::into_text(&path, bytes)
    }

    pub(crate) fn parse(root: &Path, text: &str, context: &Context) -> Result<Self> {
        let file = Document::toml(&root.join(FILE_NAME), text)?;
        let mut settings = Settings::blank();
        native::read(&file, context, &mut settings)?;
        reject_other_keys(&file)?;
        let mut profiles = Vec::new();
        for item in file.root.items_at("include.profiles")? {
            profiles.push(item.text()?.trim().to_owned());
        }
        Ok(Self {
            file,
            settings,
            profiles,
        })
    }
}

fn reject_other_keys(file: &Document) -> Result<()> {
    match file.first_key_outside(PERMITTED_KEYS)? {
        Some((key, entry)) => Err(entry.error(format_args!(
            "a project cannot set `{key}`; it belongs in your own policy"
        ))),
        None => Ok(()),
    }
}
