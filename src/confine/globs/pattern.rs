//! A denial's glob and its exceptions, compiled for a walk.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::{Glob, GlobBuilder, GlobMatcher};

use crate::context::Context;
use crate::settings::WILDCARDS;

/// A path with wildcards, split before the first name that has one.
pub(super) struct FileGlob {
    pub(super) folder: PathBuf,
    /// It matches paths relative to `folder`.
    pub(super) rest: Glob,
}

/// Tells which folders can hold a match, so that no others are listed.
pub(super) struct Guide {
    /// What the first folders on the way to a match must be called.
    first_folders: Vec<GlobMatcher>,
    max_depth: usize,
}

/// The paths that a denial leaves alone.
#[derive(Default)]
pub(super) struct Exceptions {
    paths: Vec<PathBuf>,
    globs: Vec<(FileGlob, GlobMatcher)>,
}

impl FileGlob {
    /// Gives `None` if `text` has no wildcard.
    pub(super) fn new(text: &str, project: &Path, context: &Context) -> Result<Option<Self>> {
        let Some(first_wildcard) = text.find(WILDCARDS) else {
            return Ok(None);
        };
        let folder_length = text[..first_wildcard]
            .rfind('/')
            .map_or(0, |slash| slash + 1);
        let (folder, rest) = text.split_at(folder_length);
        Ok(Some(Self {
            folder: context.user_path(folder, project)?,
            rest: parse(rest.trim_end_matches('/'))?,
        }))
    }

    pub(super) fn has_any_depth(&self) -> bool {
        self.rest.glob().contains("**")
    }

    /// How many of the folders above a match the glob says something about.
    pub(super) fn named_folders(&self) -> usize {
        let text = self.rest.glob();
        text.trim_start_matches("**/").matches('/').count()
    }

    pub(super) fn guide(&self) -> Guide {
        let names: Vec<_> = self.rest.glob().split('/').collect();
        let mut first_folders = Vec::new();
        for name in &names[..names.len() - 1] {
            // A name that does not parse by itself opens braces, which may span several folders.
            match parse(name) {
                Ok(glob) if !name.contains("**") => first_folders.push(glob.compile_matcher()),
                _ => break,
            }
        }
        let max_depth = if self.has_any_depth() {
            usize::MAX
        } else {
            names.len()
        };
        Guide {
            first_folders,
            max_depth,
        }
    }

    /// Whether it matches every entry of a folder if it matches any.
    fn takes_whole_folders(&self) -> bool {
        let last_name = self.rest.glob().rsplit('/').next();
        last_name == Some("**")
    }
}

fn parse(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text).literal_separator(true).build()
}

impl Guide {
    /// Whether the folder `name`, which has `depth` folders above it in the walk, can hold a match.
    pub(super) fn leads_into(&self, name: &OsStr, depth: usize) -> bool {
        let wanted = self.first_folders.get(depth);
        depth + 1 < self.max_depth && wanted.is_none_or(|glob| glob.is_match(name))
    }
}

impl Exceptions {
    pub(super) fn new(texts: &[String], project: &Path, context: &Context) -> Result<Self> {
        let mut exceptions = Self::default();
        for text in texts {
            match FileGlob::new(text, project, context)? {
                Some(glob) => {
                    let matcher = glob.rest.compile_matcher();
                    exceptions.globs.push((glob, matcher));
                }
                None => exceptions.paths.push(context.user_path(text, project)?),
            }
        }
        Ok(exceptions)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.globs.is_empty()
    }

    pub(super) fn cover(&self, path: &Path) -> bool {
        self.paths.iter().any(|exception| exception == path)
            || self.globs_that_match(path).next().is_some()
    }

    /// Whether they cover all that lies in `folder`, which then needs no search.
    pub(super) fn cover_all_in(&self, folder: &Path) -> bool {
        let any_entry = folder.join("entry");
        let mut globs = self.globs_that_match(&any_entry);
        globs.any(FileGlob::takes_whole_folders)
    }

    fn globs_that_match(&self, path: &Path) -> impl Iterator<Item = &FileGlob> {
        let matching = self.globs.iter().filter(move |(glob, matcher)| {
            path.strip_prefix(&glob.folder)
                .is_ok_and(|rest| matcher.is_match(rest))
        });
        matching.map(|(glob, _)| glob)
    }
}
