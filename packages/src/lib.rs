//! Judges the packages of npm, PyPI and cargo, and reads their listings, lockfiles and advisories.
//!
//! The crate opens no file and no socket, and reads no clock. Its callers bring the bytes and the time.
#![forbid(unsafe_code)]

mod advisory;
mod index;
mod listing;
mod locked;
pub mod lockfile;
mod name;
pub mod osv;
mod printable;
mod release;
pub mod request;
mod rules;
mod selector;
#[cfg(test)]
mod tests;
mod version;

pub use advisory::{Advisory, End, Span};
pub use index::{Index, IndexError};
pub use listing::{Entry, Listing, ListingError, PYPI_JSON, check_json};
pub use locked::{Locked, LockedRelease};
pub use name::{Name, NameError};
pub use outgate_matcher::Ecosystem;
pub use release::Release;
pub use rules::{Objection, PackageRules, Rules, in_words};
pub use selector::{Selector, SelectorError};
pub use version::{Version, VersionError};
