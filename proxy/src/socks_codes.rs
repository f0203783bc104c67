//! The numbers of SOCKS5 (RFC 1928 and RFC 1929), for clients and parent proxies alike.

pub(crate) const VERSION: u8 = 5;
/// The exchange of a user and a password has a version of its own.
pub(crate) const LOGIN_VERSION: u8 = 1;

// Authentication methods.
pub(crate) const NO_AUTHENTICATION: u8 = 0;
pub(crate) const PASSWORD: u8 = 2;
pub(crate) const NO_METHOD: u8 = 0xff;

// The one command that is supported.
pub(crate) const CONNECT: u8 = 1;

// Address types.
pub(crate) const IPV4: u8 = 1;
pub(crate) const NAME: u8 = 3;
pub(crate) const IPV6: u8 = 4;

// Reply codes.
pub(crate) const GRANTED: u8 = 0;
pub(crate) const GENERAL_FAILURE: u8 = 1;
pub(crate) const NOT_ALLOWED: u8 = 2;
pub(crate) const NETWORK_UNREACHABLE: u8 = 3;
pub(crate) const HOST_UNREACHABLE: u8 = 4;
pub(crate) const CONNECTION_REFUSED: u8 = 5;
pub(crate) const TTL_EXPIRED: u8 = 6;
pub(crate) const UNSUPPORTED_COMMAND: u8 = 7;
pub(crate) const UNSUPPORTED_ADDRESS: u8 = 8;

/// SOCKS has no code for a loop. outgate reports a general failure, with HTTP's status for a loop
/// in place of the bound port, which other clients ignore.
pub(crate) const LOOP_PORT: u16 = 508;
