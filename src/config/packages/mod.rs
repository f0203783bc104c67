//! The rules about packages: their keys and flags, how their layers add up, and their files.

mod compile;
mod keys;
mod layers;

pub(crate) use self::compile::CompiledPackages;
pub(super) use self::compile::{PackageCompiler, warn_if_unused};
pub(super) use self::keys::{INDEX_KINDS, KEYS, read, read_flags, read_marks};
pub(super) use self::layers::{add_managed, restrict_project};
