//! The sizes and deadlines that several modules apply.

use std::time::Duration;

/// The most bytes in the head of an HTTP message.
pub(crate) const MAX_HEAD: usize = 64 * 1024;
/// The most fields in the head of an HTTP message.
pub(crate) const MAX_FIELDS: usize = 100;
/// How long a client has to say what it wants.
pub(crate) const HEAD_DEADLINE: Duration = Duration::from_secs(10);
/// How long a client has to finish a TLS hello that it has begun. Clients send a hello all at
/// once, so one that stalls only uses up the connection limit.
pub(crate) const HELLO_DEADLINE: Duration = Duration::from_secs(10);
/// How long each step of connecting outwards may take: TCP, TLS, and a parent proxy's answer.
pub(crate) const DIAL_DEADLINE: Duration = Duration::from_secs(10);
