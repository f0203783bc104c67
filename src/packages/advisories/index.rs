//! A hash table of advisories in a file. A lookup reads one bucket of it.
//!
//! The file holds a first line, the header's hash and length, the header, and then the buckets.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context as _, Result, ensure};
use outgate_packages::{Advisory, Name};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::survey::Stamps;
use super::tally::Tally;
use crate::files;

const FIRST_LINE: &[u8] = b"outgate advisory index, version 1\n";
const PREFIX_BYTES: usize = FIRST_LINE.len() + blake3::OUT_LEN + size_of::<u32>();
/// With a million advisories, a bucket has some 20 KB.
const BUCKETS: usize = 4096;
const MAX_HEADER_BYTES: usize = 4 << 20;
/// An index is built in memory.
const MAX_ENTRY_BYTES: usize = 256 << 20;
/// Another release may read the same records differently.
const WRITER: &str = env!("CARGO_PKG_VERSION");

type Hash = [u8; blake3::OUT_LEN];

pub(super) struct Index {
    header: Header,
    /// Where the first bucket starts.
    body: u64,
    bytes: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Header {
    writer: String,
    sources: Stamps,
    tally: Tally,
    /// The hash of all buckets.
    fingerprint: Hash,
    /// Only those that hold something, in the order of their numbers.
    buckets: Vec<Bucket>,
}

#[derive(Serialize, Deserialize)]
struct Bucket {
    number: usize,
    start: u64,
    length: usize,
    hash: Hash,
}

enum Bytes {
    /// A new index takes the path by a rename, so the open file never changes.
    Stored(File, PathBuf),
    InMemory(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Builder {
    /// Each entry, after the number of its bucket.
    entries: Vec<(usize, Box<[u8]>)>,
    bytes: usize,
}

impl Index {
    /// Gives nothing if there is no whole index from this release, since it can be made again.
    pub(super) fn open(path: &Path) -> Option<Self> {
        Self::from_file(files::open_without_waiting(path).ok()?, path).ok()
    }

    pub(super) fn from_file(file: File, path: &Path) -> Result<Self> {
        let length = file.metadata()?.len();
        Self::new(Bytes::Stored(file, path.to_owned()), length)
    }

    pub(super) fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let length = bytes.len() as u64;
        Self::new(Bytes::InMemory(bytes), length)
    }

    fn new(bytes: Bytes, length: u64) -> Result<Self> {
        let prefix = bytes.read(0, PREFIX_BYTES)?;
        let rest = prefix.strip_prefix(FIRST_LINE).context("another format")?;
        let (hash, header_length) = rest.split_at(blake3::OUT_LEN);
        let header_length = u32::from_le_bytes(header_length.try_into()?) as usize;
        ensure!(header_length <= MAX_HEADER_BYTES, "too long a header");
        let header = bytes.read_checked(PREFIX_BYTES as u64, header_length, hash)?;
        let header: Header = postcard::from_bytes(&header)?;
        ensure!(header.writer == WRITER, "another release wrote it");
        let body = (PREFIX_BYTES + header_length) as u64;
        let lengths = header.buckets.iter().map(|bucket| bucket.length as u64);
        let expected = lengths.fold(body, u64::saturating_add);
        ensure!(length == expected, "it is cut short");
        Ok(Self {
            header,
            body,
            bytes,
        })
    }

    pub(super) fn find(&self, name: &Name) -> Result<Vec<Advisory>> {
        let found = self.read_bucket_of(name);
        let (Err(_), Bytes::Stored(_, path)) = (&found, &self.bytes) else {
            return found;
        };
        self.discard();
        found.with_context(|| {
            format!("the index of advisories {path:?} is damaged; the next start makes it again")
        })
    }

    /// Makes the next start build the index again.
    pub(super) fn discard(&self) {
        if let Bytes::Stored(_, path) = &self.bytes {
            let _ = fs::remove_file(path);
        }
    }

    pub(super) fn sources(&self) -> &Stamps {
        &self.header.sources
    }

    pub(super) fn tally(&self) -> &Tally {
        &self.header.tally
    }

    pub(super) fn fingerprint(&self) -> Hash {
        self.header.fingerprint
    }

    fn read_bucket_of(&self, name: &Name) -> Result<Vec<Advisory>> {
        let buckets = &self.header.buckets;
        let Ok(position) = buckets.binary_search_by_key(&bucket_of(name), |one| one.number) else {
            return Ok(Vec::new());
        };
        let bucket = &buckets[position];
        let start = self.body.saturating_add(bucket.start);
        let bytes = self
            .bytes
            .read_checked(start, bucket.length, &bucket.hash)?;
        let mut advisories = Vec::new();
        let mut unread = bytes.as_slice();
        while !unread.is_empty() {
            let (entry, rest) = postcard::take_from_bytes::<Entry<'_>>(unread)?;
            unread = rest;
            if entry.is_about(name) {
                advisories.push(entry.advisory(name.ecosystem())?);
            }
        }
        Ok(advisories)
    }
}

impl Bytes {
    fn read_checked(&self, start: u64, length: usize, hash: &[u8]) -> Result<Vec<u8>> {
        let bytes = self.read(start, length)?;
        ensure!(blake3::hash(&bytes) == *hash, "a checksum is wrong");
        Ok(bytes)
    }

    fn read(&self, start: u64, length: usize) -> Result<Vec<u8>> {
        match self {
            Self::Stored(file, _) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, start)?;
                Ok(bytes)
            }
            Self::InMemory(all) => {
                let start = usize::try_from(start)?;
                let bytes = all.get(start..start + length).context("it is cut short")?;
                Ok(bytes.to_vec())
            }
        }
    }
}

impl Builder {
    pub(super) fn add(&mut self, name: &Name, advisory: &Advisory) -> Result<()> {
        let entry = postcard::to_stdvec(&Entry::new(name, advisory))?;
        self.bytes += entry.len();
        ensure!(
            self.bytes <= MAX_ENTRY_BYTES,
            "with it, the names and versions in the records pass the limit of {} MiB",
            MAX_ENTRY_BYTES >> 20
        );
        self.entries.push((bucket_of(name), entry.into()));
        Ok(())
    }

    /// Gives the bytes of the index's file.
    pub(super) fn finish(mut self, sources: Stamps, tally: Tally) -> Result<Vec<u8>> {
        // The fingerprint must not depend on the order in which a folder lists its files.
        self.entries.sort_unstable();
        self.entries.dedup();
        let mut body = Vec::with_capacity(self.bytes);
        let mut buckets = Vec::new();
        for entries in self.entries.chunk_by(|one, next| one.0 == next.0) {
            let start = body.len();
            for (_, entry) in entries {
                body.extend_from_slice(entry);
            }
            buckets.push(Bucket {
                number: entries[0].0,
                start: start as u64,
                length: body.len() - start,
                hash: blake3::hash(&body[start..]).into(),
            });
        }
        drop(self.entries);
        let header = postcard::to_stdvec(&Header {
            writer: WRITER.into(),
            sources,
            tally,
            fingerprint: blake3::hash(&body).into(),
            buckets,
        })?;
        let hash = blake3::hash(&header);
        let length = u32::try_from(header.len())?.to_le_bytes();
        Ok([FIRST_LINE, hash.as_bytes(), &length, &header, &body].concat())
    }
}

fn bucket_of(name: &Name) -> usize {
    let [first, second, ..] = *blake3::hash(name.normal().as_bytes()).as_bytes();
    usize::from(u16::from_le_bytes([first, second])) % BUCKETS
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index")
            .field("tally", &self.header.tally)
            .finish_non_exhaustive()
    }
}
