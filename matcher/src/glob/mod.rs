//! Matches a host or a path against many globs at once.
//!
//! The globs lie in a trie, so those that start alike share their first steps. A search carries
//! the set of all positions in the text that the steps so far can lead to, and leaves a branch as
//! soon as that set is empty. It never backtracks, so it visits each node at most once, and it
//! keeps nothing for the next search.

mod hosts;
mod paths;
mod trie;

pub(crate) use self::hosts::HostGlobs;
pub(crate) use self::paths::{PathIndex, PathSearch};
pub(crate) use self::trie::TooManyGlobs;
