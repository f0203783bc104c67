//! Tells whether a file already holds what the sandbox would show in its place.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Whether `path` is a regular file with just this `content`. One that cannot be read is not.
pub(super) fn has_content(path: &Path, content: &[u8]) -> bool {
    // Opening a FIFO would wake its writer, and one with no writer reads as empty.
    if !path.is_file() {
        return false;
    }
    // One more byte shows that a file is longer, however large it is.
    read_start(path, content.len() as u64 + 1).is_ok_and(|found| found == content)
}

fn read_start(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut options = File::options();
    // Another run's command may have put a FIFO in the file's place just now.
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let mut start = Vec::new();
    options.open(path)?.take(length).read_to_end(&mut start)?;
    Ok(start)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    #[test]
    fn a_fifo_is_not_taken_for_an_empty_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let fifo = folder.path().join("fifo");
        File::create(&file).unwrap();
        mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        assert!(has_content(&file, b""));
        assert!(!has_content(&fifo, b""));
    }

    #[test]
    fn a_huge_file_is_not_taken_for_its_start() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "start").unwrap();
        assert!(has_content(file.path(), b"start"));
        file.as_file().set_len(1 << 40).unwrap();
        assert!(!has_content(file.path(), b"start"));
    }
}
