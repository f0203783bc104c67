//! The exit statuses that mean the same in every command that runs another.

/// outgate itself failed. `env` uses this status in the same way.
pub(crate) const OWN_FAILURE: u8 = 125;
/// The program was found, but could not be run.
pub(crate) const CANNOT_RUN: u8 = 126;
/// The program was not found.
pub(crate) const NOT_FOUND: u8 = 127;
/// Ctrl-C ended the program.
pub(crate) const INTERRUPTED: u8 = 130;
