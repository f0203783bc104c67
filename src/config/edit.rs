//! Changes a policy file, for a user who answers a question with "always".

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::Pattern;
use toml_edit::{DocumentMut, Item, Table, value};

use super::MAX_POLICY_BYTES;
use super::print::implicit_table;
use crate::files::{into_text, read_within};

/// Adds an allow rule to a policy file, and leaves the rest of its text as it is.
pub(crate) fn add_allow(path: &Path, pattern: &Pattern) -> Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    // The file is changed in place. A new one would escape the mount that protects it.
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    // Reading a pipe that this process also holds open for writing would never end.
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let text = into_text(path, read_within(&file, MAX_POLICY_BYTES)?)?;
    let mut document: DocumentMut = text.parse()?;

    let not_a_table = "[network.domains] is not a table";
    let network = document.entry("network").or_insert(implicit_table().into());
    let network = network.as_table_like_mut().context(not_a_table)?;
    let domains = network
        .entry("domains")
        .or_insert(Item::Table(Table::new()));
    let domains = domains.as_table_like_mut().context(not_a_table)?;
    domains
        .entry(&pattern.to_string())
        .or_insert(value("allow"));

    let text = document.to_string();
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    Ok(())
}
