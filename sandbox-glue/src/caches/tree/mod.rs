//! Work on trees that a hostile command wrote, and may still be writing.
//!
//! Nothing here follows a link, or depends on a path's length or a folder's mode. Each job can stop
//! after any step, and be taken up again later.

mod cursor;
mod link;
mod marks;
mod measure;
mod merge;
mod overlap;
mod pace;
mod remove;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use self::cursor::{Cursor, Need, is_folder};
pub(super) use self::link::copy_by_links;
pub(super) use self::measure::measure;
pub(super) use self::merge::{Beneath, merge};
pub(super) use self::overlap::hide_only_what_was_seen;
pub(crate) use self::pace::Pace;
pub(super) use self::remove::remove_links_into;
pub(crate) use self::remove::{remove, remove_entry};
