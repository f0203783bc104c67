//! Holds a registry's answer while it is judged: a small one in memory, a large one in a file.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use flate2::bufread::MultiGzDecoder;
use hyper::header::CONTENT_ENCODING;
use outgate_packages::ListingError;
use outgate_proxy::{Exchange, Fault, OriginReply, Refusal};
use tempfile::SpooledTempFile;

use super::refusals;
use super::room::{MAX_IN_MEMORY, Share};
use super::turns::Turn;

/// Bytes that count against their client's room until they are dropped. Its file has no name.
pub(super) struct Spool {
    file: SpooledTempFile,
    length: u64,
    share: Share,
}

/// Receives the whole body of `reply`, and calls `read` with it on a thread that may block.
pub(super) async fn read<T: Send + 'static>(
    exchange: &mut Exchange<'_>,
    reply: &mut OriginReply,
    read: impl FnOnce(Spool) -> Result<T, ListingError> + Send + 'static,
) -> Result<T, Refusal> {
    let inflated = match reply.headers_mut().remove(CONTENT_ENCODING) {
        Some(coding) if coding.as_bytes().eq_ignore_ascii_case(b"gzip") => {
            Some(Spool::new(exchange))
        }
        Some(coding) if !coding.as_bytes().eq_ignore_ascii_case(b"identity") => {
            return Err(refusals::unreadable("it is compressed, and not with gzip"));
        }
        _ => None,
    };
    let mut body = Spool::new(exchange);
    while let Some(chunk) = reply.next_chunk().await? {
        body.write_all(&chunk).map_err(refusal_for)?;
    }

    let turn = Turn::wait_for(exchange.identity().cloned()).await;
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
    pub(super) fn new(exchange: &Exchange<'_>) -> Self {
        Self {
            file: SpooledTempFile::new(MAX_IN_MEMORY),
            length: 0,
            share: Share::new(exchange.identity().cloned()),
        }
    }

    /// Makes this the body that the client gets.
    pub(super) fn send_as(mut self, reply: &mut OriginReply) -> Result<(), Refusal> {
        self.rewind().map_err(refusal_for)?;
        let length = self.length;
        reply.replace_body(self, length);
        Ok(())
    }
}

/// A spool is written from start to end, and only then read.
impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.share.grow_to(self.length + bytes.len() as u64)?;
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
