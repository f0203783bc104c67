//! Hands a listener from inside some sandbox to a proxy outside it, over a Unix socket.
//!
//! The sender writes [`GREETING`] with one descriptor attached, and the proxy answers one byte. The
//! proxy then accepts on the listener for as long as the Unix connection lasts.
//!
//! The sender is untrusted, and it can still change the listener's flags: it can make `accept`
//! block, or make `close` linger. So each listener has a thread of its own, and can stall nothing
//! else.

mod accept;
mod message;

pub(crate) use accept::serve;
pub(crate) use message::is_hand_over;
#[doc(hidden)]
pub use message::receive;
pub use message::{GREETING, hand_over};
