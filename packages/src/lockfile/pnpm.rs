//! `pnpm-lock.yaml`.

use super::entries::{Entries, LeftOutReason, Lockfile, is_web};
use super::error::{Format, LockfileError};
use super::node::{self, Source};
use super::yaml::{self, Node};

pub(super) fn read(text: &str) -> Result<Lockfile, LockfileError> {
    let mut entries = Entries::new(Format::Pnpm);
    // pnpm's own release and its plugins are locked in a document before the project's.
    for document in yaml::parse(text)? {
        if document.pairs().next().is_none() {
            continue;
        }
        let version = document.text("lockfileVersion");
        let version = version.ok_or_else(|| LockfileError::malformed("it lacks its version"))?;
        let version = Format::Pnpm.check_version(version, 5..=9)?;
        for (key, package) in document.get("packages").into_iter().flat_map(Node::pairs) {
            let Some(resolution) = package.get("resolution") else {
                return Err(LockfileError::malformed("a package has no resolution"));
            };
            add(&mut entries, Key::parse(key, version), package, resolution);
        }
    }
    Ok(entries.finish())
}

struct Key<'a> {
    name: &'a str,
    source: &'a str,
}

impl<'a> Key<'a> {
    /// Version 5 has `/NAME/VERSION_PEERS`, 6 has `/NAME@VERSION(PEERS)`, and 9 has `NAME@VERSION`.
    /// A patch is written as the peers are.
    fn parse(key: &'a str, version: u32) -> Self {
        let key = key.strip_prefix('/').unwrap_or(key);
        if version == 5 {
            let (name, rest) = key.rsplit_once('/').unwrap_or((key, ""));
            let source = before(rest, '_');
            return Self { name, source };
        }
        let key = before(key, '(');
        match node::split_name(key) {
            (name, "") => Self { name, source: key },
            (name, source) => Self { name, source },
        }
    }
}

fn add(entries: &mut Entries, key: Key<'_>, package: &Node<'_>, resolution: &Node<'_>) {
    // These two fields are there when the key is not simply the name and the version.
    let name = package.text("name").unwrap_or(key.name);
    let version = package.text("version");
    let tarball = resolution.text("tarball");
    let is_local = resolution.get("directory").is_some()
        || tarball.is_some_and(|tarball| tarball.starts_with("file:"));
    if is_local {
        return;
    }
    // Git repositories and runtimes have a type.
    if resolution.get("type").is_some() {
        entries.leave_out(name, LeftOutReason::NotFromRegistry);
        return;
    }
    // A path is relative to a registry that the lockfile does not name.
    let file = tarball.filter(|tarball| is_web(tarball));
    // A registry's alias or host may stand before the version.
    let keyed_version = key.source.rsplit([':', '/']).next().unwrap_or_default();
    let is_by_url = Source::of(key.source) == Source::Url;
    match (version, file) {
        (Some(version), Some(url)) if is_by_url || version != keyed_version => {
            entries.add_by_url(name, version, url);
        }
        _ => entries.add(
            name,
            version.unwrap_or(keyed_version),
            file.as_slice(),
            None,
        ),
    }
}

fn before(text: &str, mark: char) -> &str {
    text.split_once(mark).map_or(text, |(start, _)| start)
}
