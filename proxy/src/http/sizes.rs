//! The buffers and windows that bound what one client connection can make the proxy hold.
//!
//! HTTP/2 lets a sender run ahead of the reader by a window for each stream, and by another for the
//! whole connection. Each connection window here has room for all of its streams' windows, so
//! streams that nobody reads cannot use up the share of the others.
//!
//! | Bodies that are held for one HTTP/2 client | At most |
//! |---|---|
//! | responses, in the origin's windows | 8 × 4 MiB + 92 × 768 KiB |
//! | uploads, in the client's windows | 100 × 256 KiB |
//! | both, waiting to be sent on | 2 × 100 × 128 KiB |
//! | answers to git-lfs batches, which are checked whole | 8 MiB |

use crate::limits::MAX_HEAD;

/// How many requests an HTTP/2 client may have under way at once.
pub(super) const MAX_STREAMS: u32 = 100;
/// How much of one upload an HTTP/2 client may send ahead of a slow origin. Clients are near, so a
/// small window does not slow them.
pub(super) const UPLOAD_WINDOW: u32 = 256 << 10;
/// How much of one HTTP/2 body may wait to be written, in either direction.
pub(super) const SEND_BUFFER: usize = 128 << 10;
/// How much is gathered for an HTTP/2 client before it is written. With what TLS adds, it still
/// fits one packet on loopback.
pub(super) const WRITE_BATCH: usize = 63 << 10;
/// How much one client connection may have of responses that are held whole.
pub(super) const MAX_HELD: usize = 8 << 20;

/// hyper's buffer for an HTTP/1 client, in each direction. It must be able to hold a head.
pub(super) const CLIENT_BUFFER: usize = MAX_HEAD;
/// The most that is read from an HTTP/1 origin at once. A stalled download holds up to three reads.
/// hyper doubles its buffer whenever a read fills it, so this stays under a power of two.
pub(super) const ORIGIN_READ: u64 = 60 << 10;

/// The most bytes in the head of a response. Browsers and curl accept less.
pub(super) const MAX_RESPONSE_HEAD: usize = 408 << 10;
/// The most fields in the head of an HTTP/1 response.
pub(super) const MAX_RESPONSE_FIELDS: usize = 1024;

/// A client with more requests than this under way gets narrow windows for the next ones.
const MAX_WIDE_STREAMS: usize = 8;

/// How much of one response an HTTP/2 origin may send ahead of a slow client.
///
/// A stream carries at most one window in each round trip, so a download from afar needs a wide
/// one. A hundred of those would take too much memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DownloadWindow {
    Wide,
    Narrow,
}

impl DownloadWindow {
    /// The widest window for a request of a client that has `in_flight` requests, counting that one.
    pub(super) fn widest_for(in_flight: usize) -> Self {
        if in_flight <= MAX_WIDE_STREAMS {
            Self::Wide
        } else {
            Self::Narrow
        }
    }

    pub(super) fn bytes(self) -> u32 {
        match self {
            Self::Wide => 4 << 20,
            Self::Narrow => 768 << 10,
        }
    }
}
