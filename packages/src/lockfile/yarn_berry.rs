//! The `yarn.lock` of Yarn 2 and later.

use percent_encoding::percent_decode_str;
use url::form_urlencoded;

use super::entries::{Entries, Lockfile};
use super::error::{Format, LockfileError};
use super::{node, yaml};

/// Each patch of a patch takes another pass over the text.
const MAX_PATCHES: usize = 8;

pub(super) fn read(text: &str) -> Result<Lockfile, LockfileError> {
    let documents = yaml::parse(text)?;
    let [document] = documents.as_slice() else {
        return Err(LockfileError::malformed("it has several YAML documents"));
    };
    let metadata = document.get("__metadata");
    let version = metadata.and_then(|metadata| metadata.text("version"));
    let version = version.ok_or_else(|| LockfileError::malformed("it lacks its version"))?;
    Format::YarnBerry.check_version(version, 1..=10)?;

    let mut entries = Entries::new(Format::YarnBerry);
    for (key, package) in document.pairs() {
        if key == "__metadata" {
            continue;
        }
        let Some(resolution) = package.text("resolution") else {
            return Err(LockfileError::malformed("a package has no resolution"));
        };
        add(&mut entries, &without_patches(resolution));
    }
    Ok(entries.finish())
}

/// A patched package is `NAME@patch:ORIGINAL#PATCH`, with the original percent-encoded.
fn without_patches(resolution: &str) -> String {
    let mut resolution = resolution.to_owned();
    for _ in 0..MAX_PATCHES {
        let (_, source) = node::split_name(&resolution);
        let Some(patched) = source.strip_prefix("patch:") else {
            break;
        };
        let original = patched.split('#').next().unwrap_or_default();
        resolution = percent_decode_str(original).decode_utf8_lossy().into();
    }
    resolution
}

/// A registry's package is `NAME@npm:VERSION`, with any parameters after `::`.
fn add(entries: &mut Entries, resolution: &str) {
    let (name, source) = node::split_name(resolution);
    let Some(version) = source.strip_prefix("npm:") else {
        node::add(entries, name, source, None);
        return;
    };
    let (version, parameters) = version.split_once("::").unwrap_or((version, ""));
    let mut parameters = form_urlencoded::parse(parameters.as_bytes());
    let file = parameters.find_map(|(key, value)| (key == "__archiveUrl").then_some(value));
    node::add(entries, name, version, file.as_deref());
}
