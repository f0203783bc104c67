//! Tells the errors that a hostile tree can cause from those of the machine.
//!
//! The first kind only marks one entry as not saved. Otherwise a command could prevent its undo.

use std::io;

use rustix::io::Errno;

use crate::error::Error;
use crate::tree::Reason;

/// Down to this depth, running out of descriptors is not the tree's doing.
pub(super) const SHALLOW: usize = 32;

/// Why one name could not be taken into the picture.
pub(super) enum Trouble {
    /// A call on the project failed, and the error decides whether the walk goes on.
    Project(io::Error),
    /// The whole walk fails.
    Fatal(Error),
}

pub(super) type Attempt<T> = Result<T, Trouble>;

/// Whether the name was removed, or given to something else, between two calls.
pub(super) fn is_race(error: &io::Error) -> bool {
    use Errno as E;
    let races = [E::NOENT, E::NOTDIR, E::LOOP, E::INVAL, E::NXIO, E::STALE];
    Errno::from_io_error(error).is_some_and(|errno| races.contains(&errno))
}

/// A lease gives `AGAIN`, and a FUSE mount whose server has gone gives `NOTCONN`.
pub(super) fn is_refusal(error: &io::Error) -> bool {
    use Errno as E;
    let refusals = [E::ACCESS, E::PERM, E::AGAIN, E::NOTCONN, E::ROFS];
    Errno::from_io_error(error).is_some_and(|errno| refusals.contains(&errno))
}

/// Gives `None` for an error that is the machine's and not the tree's, such as a failing disk.
pub(super) fn reason_for(error: &io::Error, depth: usize) -> Option<Reason> {
    if Errno::from_io_error(error) == Some(Errno::MFILE) && depth > SHALLOW {
        return Some(Reason::TooDeep);
    }
    (is_race(error) || is_refusal(error)).then_some(Reason::Unreadable)
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Project(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}
