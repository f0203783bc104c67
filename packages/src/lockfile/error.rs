//! The formats of lockfiles, and why a file cannot be read as one.

use std::fmt;
use std::ops::RangeInclusive;

use crate::Ecosystem;
use crate::printable::printable;

/// A kind of lockfile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `package-lock.json` or `npm-shrinkwrap.json`.
    Npm,
    /// `pnpm-lock.yaml`.
    Pnpm,
    /// The `yarn.lock` of Yarn 1.
    YarnClassic,
    /// The `yarn.lock` of Yarn 2 and later.
    YarnBerry,
    /// `bun.lock`.
    Bun,
    /// `uv.lock`.
    Uv,
    /// `poetry.lock`.
    Poetry,
    /// `pylock.toml`, of PEP 751.
    Pylock,
    /// `Cargo.lock`.
    Cargo,
}

/// Why a file cannot be used as a lockfile. Each message is safe to print after the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum LockfileError {
    #[error("it is larger than the limit of {} MiB", limit >> 20)]
    TooLarge { limit: usize },
    #[error("it has too many values; the limit is room for some 100,000 packages or files")]
    TooManyValues,
    #[error("it is empty")]
    Empty,
    #[error("line {line} is part of a merge conflict; resolve that first")]
    MergeConflict { line: usize },
    #[error(
        "it is not a lockfile that outgate reads; those are package-lock.json, npm-shrinkwrap.json, \
         pnpm-lock.yaml, yarn.lock, bun.lock, uv.lock, poetry.lock, pylock.toml and Cargo.lock"
    )]
    Unrecognised,
    #[error("it is bun's binary lockfile; `bun install --save-text-lockfile` writes a bun.lock")]
    BinaryBun,
    #[error(
        "it has version {found} of the format of {format}, and outgate reads {}",
        in_words(known)
    )]
    UnknownVersion {
        format: Format,
        found: String,
        known: RangeInclusive<u32>,
    },
    #[error("the lockfile is damaged: {0}")]
    Malformed(String),
}

impl Format {
    /// The kind of registry that its packages come from.
    pub fn ecosystem(self) -> Ecosystem {
        match self {
            Self::Npm | Self::Pnpm | Self::YarnClassic | Self::YarnBerry | Self::Bun => {
                Ecosystem::Npm
            }
            Self::Uv | Self::Poetry | Self::Pylock => Ecosystem::PyPi,
            Self::Cargo => Ecosystem::Cargo,
        }
    }

    /// Gives the number before any dot. What follows the dot marks changes that old readers survive.
    pub(super) fn check_version(
        self,
        found: &str,
        known: RangeInclusive<u32>,
    ) -> Result<u32, LockfileError> {
        let major = found.split_once('.').map_or(found, |(major, _)| major);
        match major.parse() {
            Ok(major) if known.contains(&major) => Ok(major),
            _ => Err(LockfileError::UnknownVersion {
                format: self,
                found: printable(found),
                known,
            }),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Npm => "package-lock.json",
            Self::Pnpm => "pnpm-lock.yaml",
            Self::YarnClassic | Self::YarnBerry => "yarn.lock",
            Self::Bun => "bun.lock",
            Self::Uv => "uv.lock",
            Self::Poetry => "poetry.lock",
            Self::Pylock => "pylock.toml",
            Self::Cargo => "Cargo.lock",
        })
    }
}

impl LockfileError {
    pub(super) fn malformed(reason: impl fmt::Display) -> Self {
        Self::Malformed(printable(&reason.to_string()))
    }

    pub(super) fn at_line(line: usize, reason: impl fmt::Display) -> Self {
        Self::malformed(format_args!("line {line}: {reason}"))
    }
}

fn in_words(versions: &RangeInclusive<u32>) -> String {
    if versions.start() == versions.end() {
        return format!("version {}", versions.start());
    }
    format!("versions {} to {}", versions.start(), versions.end())
}
