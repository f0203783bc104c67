//! The error type of the public interface.

use std::fmt;

/// Why outgate could not do what was asked. Its message names the cause and, if known, the fix.
#[derive(Debug)]
pub struct Error(pub(crate) anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}
