//! Hashes and copies a file's contents, at a cost that its holes do not add to.
//!
//! The hash is BLAKE3 over the offset and the bytes of each block that is not all zeros, and then
//! the length. So it does not depend on which of the zeros are holes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// This is part of the stored format.
pub(crate) const BLOCK_BYTES: usize = 64 << 10;
/// Zeros are left out of a copy in pieces of this size, so that it is as sparse as its source.
const PAGE_BYTES: usize = 4 << 10;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Hash([u8; 32]);

/// Which of the two files a copy failed on.
#[derive(Debug)]
pub(crate) enum Failure {
    Reading(io::Error),
    Writing(io::Error),
}

#[derive(Default)]
struct Hasher(blake3::Hasher);

impl Hash {
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        for (number, block) in bytes.chunks(BLOCK_BYTES).enumerate() {
            hasher.add((number * BLOCK_BYTES) as u64, block);
        }
        hasher.finish(bytes.len() as u64)
    }

    pub(crate) fn to_hex(self) -> String {
        blake3::Hash::from(self.0).to_string()
    }

    pub(crate) fn from_hex(text: &[u8]) -> Option<Self> {
        Some(Self(blake3::Hash::from_hex(text).ok()?.into()))
    }
}

impl Hasher {
    fn add(&mut self, offset: u64, block: &[u8]) {
        if !is_zeros(block) {
            self.0.update(&offset.to_le_bytes());
            self.0.update(block);
        }
    }

    fn finish(mut self, length: u64) -> Hash {
        self.0.update(&length.to_le_bytes());
        Hash(self.0.finalize().into())
    }
}

/// Hashes the first `length` bytes of `file`, and hands each block that it reads to `each`.
///
/// A file that has shrunk meanwhile counts as ending in zeros.
pub(crate) fn scan(
    file: &File,
    length: u64,
    mut each: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> Result<Hash, Failure> {
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; length.min(BLOCK_BYTES as u64) as usize];
    let mut offset = 0;
    while offset < length {
        let block = &mut buffer[..(length - offset).min(BLOCK_BYTES as u64) as usize];
        read_block(file, offset, block).map_err(Failure::Reading)?;
        hasher.add(offset, block);
        each(offset, block).map_err(Failure::Writing)?;
        offset += block.len() as u64;
        if offset < length && is_zeros(block) {
            offset = skip_hole(file, offset).map_err(Failure::Reading)?;
        }
    }
    Ok(hasher.finish(length))
}

/// Fills the empty file `target` from `source`, and gives the hash of what `target` then holds.
pub(crate) fn copy(source: &File, length: u64, target: &File) -> Result<Hash, Failure> {
    if length > BLOCK_BYTES as u64 && rustix::fs::ioctl_ficlone(target, source).is_ok() {
        target.set_len(length).map_err(Failure::Writing)?;
        return scan(target, length, |_, _| Ok(()));
    }
    let hash = scan(source, length, |offset, block| {
        write_sparsely(target, offset, block)
    })?;
    target.set_len(length).map_err(Failure::Writing)?;
    Ok(hash)
}

fn read_block(file: &File, offset: u64, block: &mut [u8]) -> io::Result<()> {
    let mut filled = 0;
    while filled < block.len() {
        match file.read_at(&mut block[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    block[filled..].fill(0);
    Ok(())
}

/// The start of the next block that may hold data.
fn skip_hole(file: &File, offset: u64) -> io::Result<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(data) => Ok(offset.max(data - data % BLOCK_BYTES as u64)),
        Err(Errno::NXIO) => Ok(u64::MAX),
        // This file system does not tell where its holes are.
        Err(Errno::INVAL | Errno::OPNOTSUPP) => Ok(offset),
        Err(error) => Err(error.into()),
    }
}

fn write_sparsely(target: &File, offset: u64, block: &[u8]) -> io::Result<()> {
    if !block.chunks(PAGE_BYTES).any(is_zeros) {
        return target.write_all_at(block, offset);
    }
    for (number, page) in block.chunks(PAGE_BYTES).enumerate() {
        if !is_zeros(page) {
            target.write_all_at(page, offset + (number * PAGE_BYTES) as u64)?;
        }
    }
    Ok(())
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes == &ZEROS[..bytes.len()]
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Reading(error) | Failure::Writing(error) => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_and_written_zeros_have_one_hash() {
        let mut bytes = vec![0; 5 * BLOCK_BYTES + 7];
        bytes[3 * BLOCK_BYTES + 9000] = 1;
        let file = tempfile::tempfile().unwrap();
        file.set_len(bytes.len() as u64).unwrap();
        file.write_all_at(&[1], 3 * BLOCK_BYTES as u64 + 9000)
            .unwrap();
        let hash = scan(&file, bytes.len() as u64, |_, _| Ok(())).unwrap();
        assert_eq!(hash, Hash::of_bytes(&bytes));
    }

    #[test]
    fn the_place_of_a_block_and_the_length_count() {
        let zeros = [0; BLOCK_BYTES];
        let ones = [1; BLOCK_BYTES];
        let first = Hash::of_bytes(&[ones, zeros].concat());
        assert_ne!(first, Hash::of_bytes(&[zeros, ones].concat()));
        assert_ne!(first, Hash::of_bytes(&ones));
    }
}
