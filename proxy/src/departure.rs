//! Notices that a client has left while the proxy was still asking, resolving or dialling for it.
//!
//! A client that has closed its socket looks just like one that has only finished sending. The
//! difference shows only when something is written to it.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::time::sleep;

use crate::stream::Stream;

/// The end of input lies behind whatever the client sent ahead. Past this much, the proxy stops
/// reading, and notices only a reset.
const MAX_READ_AHEAD: usize = 16 * 1024;
/// Most replies are ready sooner, and then arrive in one piece.
const PROBE_DELAY: Duration = Duration::from_millis(100);
/// A raw client that has finished without sending anything may be waiting for a server that speaks
/// first. It is taken to be gone after this long.
const RAW_GRACE: Duration = Duration::from_secs(5);

/// Returns once a client that awaits a reply is gone.
///
/// Every possible reply starts with `first_byte`. If the client's input ends, that byte is sent
/// early, and `sent` counts it. A closed socket answers it with a reset.
pub(crate) async fn of_proxy_client(stream: &mut Stream, first_byte: u8, sent: &mut usize) {
    if read_to_end_of_input(stream).await.is_err() {
        return;
    }
    // This is rare, and the box keeps its state out of every connection's future.
    Box::pin(async {
        sleep(PROBE_DELAY).await;
        if stream.write_u8(first_byte).await.is_ok() {
            *sent += 1;
            wait_for_reset(stream).await;
        }
    })
    .await;
}

/// Returns once a client to which nothing can be written yet is gone.
pub(crate) async fn of_raw_client(stream: &mut Stream) {
    if read_to_end_of_input(stream).await.is_err() {
        return;
    }
    Box::pin(async {
        // What a client sent before it closed must still be delivered.
        let has_sent_nothing = stream.unread.is_empty();
        tokio::select! {
            () = wait_for_reset(stream) => {}
            () = sleep(RAW_GRACE), if has_sent_nothing => {}
        }
    })
    .await;
}

/// What is read stays in the stream. An error means that the client is gone.
async fn read_to_end_of_input(stream: &mut Stream) -> io::Result<()> {
    while stream.unread.len() < MAX_READ_AHEAD {
        if stream.fill().await? == 0 {
            return Ok(());
        }
    }
    Box::pin(wait_for_reset(stream)).await;
    Err(io::ErrorKind::ConnectionReset.into())
}

async fn wait_for_reset(stream: &Stream) {
    // This fails only when the runtime is shutting down, which ends the connection too.
    let _ = stream.socket().ready(Interest::ERROR).await;
}
