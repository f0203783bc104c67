//! Writes to standard output, whose reader may leave early, as `head` does.
//!
//! That is no failure. The command still does all its work, and its status means what it always does.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use super::printable;

static HAS_READER_LEFT: AtomicBool = AtomicBool::new(false);

/// Writes `bytes` as they are.
pub(crate) fn write(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let mut output = io::stdout().lock();
    let written = output.write_all(bytes.as_ref());
    match written.and_then(|()| output.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            HAS_READER_LEFT.store(true, Ordering::Relaxed);
            Ok(())
        }
        Err(error) => {
            let message = format!("cannot write to standard output: {error}");
            Err(io::Error::new(error.kind(), message))
        }
    }
}

/// Writes one line, with everything that a terminal would act on spelled out.
pub(crate) fn show(line: &str) -> io::Result<()> {
    write(format!("{}\n", printable(line)))
}

/// Whether some output has been dropped, because nobody reads it any more.
pub(crate) fn has_reader_left() -> bool {
    HAS_READER_LEFT.load(Ordering::Relaxed)
}
