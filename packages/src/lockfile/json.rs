//! What the lockfiles in JSON have in common.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Number;

use super::error::LockfileError;
use super::limits;

pub(super) struct Document {
    text: String,
    pub(super) version: String,
    /// Only bun has this key at the top.
    pub(super) has_workspaces: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    lockfile_version: Option<Number>,
    workspaces: Option<IgnoredAny>,
}

impl Document {
    pub(super) fn parse(text: &str) -> Result<Self, LockfileError> {
        if !text.contains("\"lockfileVersion\"") {
            return Err(LockfileError::Unrecognised);
        }
        limits::check_marks(text, limits::JSON_MARKS)?;
        // bun ends each list with a comma.
        let mut text = text.to_owned();
        json_strip_comments::strip(&mut text).map_err(LockfileError::malformed)?;
        let head: Head = serde_json::from_str(&text).map_err(LockfileError::malformed)?;
        let version = head.lockfile_version.ok_or(LockfileError::Unrecognised)?;
        Ok(Self {
            text,
            version: version.to_string(),
            has_workspaces: head.workspaces.is_some(),
        })
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T, LockfileError> {
        serde_json::from_str(&self.text).map_err(LockfileError::malformed)
    }
}
