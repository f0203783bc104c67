//! Holds a registry's answer while it is judged: a small one in memory, a large one in a file.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use hyper::header::CONTENT_ENCODING;
use outgate_packages::ListingError;
use outgate_proxy::{Fault, OriginReply, Refusal};
use tempfile::SpooledTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusals;

const MAX_IN_MEMORY: usize = 256 << 10;
/// The largest real listings have about 100 MB.
const MAX_DOCUMENT: u64 = 512 << 20;
/// The most that all of one policy's documents may take together, in KiB.
const MAX_TOTAL: usize = 2 << 20;
/// Reading a document takes a core, and memory in proportion to its number of entries.
const MAX_READERS: usize = 2;

/// The room for documents, and the turns to read them.
pub(super) struct Spools {
    free_kib: Arc<Semaphore>,
    readers: Arc<Semaphore>,
}

/// Bytes that count against the room until they are dropped. Its file has no name.
pub(super) struct Spool {
    file: SpooledTempFile,
    length: u64,
    share: Option<OwnedSemaphorePermit>,
    free_kib: Arc<Semaphore>,
}

impl Spools {
    pub(super) fn new() -> Self {
        Self {
            free_kib: Arc::new(Semaphore::new(MAX_TOTAL)),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
        }
    }

    pub(super) fn empty(&self) -> Spool {
        Spool {
            file: SpooledTempFile::new(MAX_IN_MEMORY),
            length: 0,
            share: None,
            free_kib: self.free_kib.clone(),
        }
    }

    /// Receives the whole body of `reply`, and calls `read` with it on a thread that may block.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        reply: &mut OriginReply,
        read: impl FnOnce(Spool) -> Result<T, ListingError> + Send + 'static,
    ) -> Result<T, Refusal> {
        let inflated = match reply.headers_mut().remove(CONTENT_ENCODING) {
            Some(coding) if coding.as_bytes().eq_ignore_ascii_case(b"gzip") => Some(self.empty()),
            Some(coding) if !coding.as_bytes().eq_ignore_ascii_case(b"identity") => {
                return Err(refusals::unreadable("it is compressed, and not with gzip"));
            }
            _ => None,
        };
        let mut body = self.empty();
        while let Some(chunk) = reply.next_chunk().await? {
            body.write_all(&chunk).map_err(refusal_for)?;
        }

        let turn = self.readers.clone().acquire_owned().await;
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            body.rewind()?;
            if let Some(mut inflated) = inflated {
                let mut decoder = MultiGzDecoder::new(BufReader::new(body));
                io::copy(&mut decoder, &mut inflated)?;
                body = inflated;
                body.rewind()?;
            }
            read(body)
        });
        match reading.await {
            Ok(Ok(outcome)) => Ok(outcome),
            Ok(Err(ListingError::Io(error))) => Err(refusal_for(error)),
            Ok(Err(error)) => Err(refusals::unreadable(error)),
            Err(_) => Err(refusals::unreadable("reading it broke off")),
        }
    }
}

fn refusal_for(error: io::Error) -> Refusal {
    use io::ErrorKind::{FileTooLarge, InvalidInput, QuotaExceeded, UnexpectedEof};
    match error.kind() {
        QuotaExceeded => refusals::fault(Fault::Busy, error),
        FileTooLarge => refusals::unreadable(error),
        InvalidInput | UnexpectedEof => refusals::unreadable("its compression is damaged"),
        _ => {
            let why = format_args!("a listing cannot be kept in the temporary folder: {error}");
            refusals::unjudged(why)
        }
    }
}

impl Spool {
    /// Makes this the body that the client gets.
    pub(super) fn send_as(mut self, reply: &mut OriginReply) -> Result<(), Refusal> {
        self.rewind().map_err(refusal_for)?;
        let length = self.length;
        reply.replace_body(self, length);
        Ok(())
    }

    /// This does not wait, because documents that each hold a part would wait for one another.
    fn make_room(&mut self, length: u64) -> io::Result<()> {
        if length > MAX_DOCUMENT {
            let why = format!("it is over {} MiB", MAX_DOCUMENT >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        let held = self.share.as_ref().map_or(0, |share| share.num_permits());
        let lacking = (length.div_ceil(1 << 10) as u32).saturating_sub(held as u32);
        let Ok(more) = self.free_kib.clone().try_acquire_many_owned(lacking) else {
            let why = "too many large listings are under way";
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        };
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
        Ok(())
    }
}

/// A spool is written from start to end, and only then read.
impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.make_room(self.length + bytes.len() as u64)?;
        let count = self.file.write(bytes)?;
        self.length += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for Spool {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
