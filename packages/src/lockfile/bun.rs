//! `bun.lock`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::entries::{Entries, Lockfile};
use super::error::{Format, LockfileError};
use super::json::Document;
use super::node;

#[derive(Deserialize)]
struct File {
    /// Each list starts with `NAME@SOURCE`. For a registry's package, the URL of its file comes
    /// next, and is empty for the default registry.
    #[serde(default)]
    packages: BTreeMap<String, Vec<Value>>,
}

pub(super) fn read(document: &Document) -> Result<Lockfile, LockfileError> {
    Format::Bun.check_version(&document.version, 0..=3)?;
    let mut entries = Entries::new(Format::Bun);
    for (path, fields) in document.read::<File>()?.packages {
        let Some(package) = fields.first().and_then(Value::as_str) else {
            return Err(LockfileError::malformed(format!("{path} names no package")));
        };
        // The project itself may have no name.
        if package == "@root:" {
            continue;
        }
        let (name, source) = node::split_name(package);
        let file = fields.get(1).and_then(Value::as_str);
        node::add(&mut entries, name, source, file);
    }
    Ok(entries.finish())
}
