//! Writes to a parent proxy and reads from it.

use std::fmt::Display;

use tokio::io::AsyncWriteExt;

use crate::stream::Stream;
use crate::{Fault, Refusal};

/// Why a parent gave no tunnel.
pub(crate) enum TunnelFailure {
    /// The parent could not reach the target, so another address of the same host may work.
    OfTarget(Refusal),
    OfParent(Refusal),
}

pub(super) async fn send(stream: &mut Stream, message: &[u8]) -> Result<(), Refusal> {
    stream.write_all(message).await.map_err(failed)?;
    stream.flush().await.map_err(failed)
}

/// Adds at least one byte to what is unread in the stream.
pub(super) async fn read_more(stream: &mut Stream) -> Result<(), Refusal> {
    if stream.fill().await.map_err(failed)? == 0 {
        return Err(failed("it gave no answer"));
    }
    Ok(())
}

pub(super) fn failed(detail: impl Display) -> Refusal {
    Fault::Parent.because(detail)
}

impl From<Refusal> for TunnelFailure {
    fn from(refusal: Refusal) -> Self {
        Self::OfParent(refusal)
    }
}

impl From<TunnelFailure> for Refusal {
    fn from(failure: TunnelFailure) -> Self {
        match failure {
            TunnelFailure::OfTarget(refusal) | TunnelFailure::OfParent(refusal) => refusal,
        }
    }
}
