//! A sealed network for tests and benchmarks: namespaces of their own, a DNS server and origins.
//!
//! It needs `unshare`, `ip` and `mount`, and no root. The "public" addresses are from a globally
//! reachable sink range, and exist only in here.
#![allow(unreachable_pub, clippy::unwrap_used)]
#![allow(
    dead_code,
    unused_imports,
    reason = "each program that includes the lab uses only a part of it"
)]

mod background;
pub mod caches;
mod checks;
pub mod client;
mod closed;
mod commands;
mod dns;
mod files;
pub mod http2;
mod levels;
mod machine;
pub mod named;
pub mod nameserver;
mod namespaces;
mod origins;
pub mod registry;
pub mod seccomp;
mod server;
pub mod shopper;
pub mod socks_parent;
pub mod terminal;
pub mod tls;
mod under_way;

pub use self::background::Background;
pub use self::checks::{assert_contains, assert_lacks, eventually};
pub use self::closed::{Refused, closed, protected};
pub use self::commands::{
    Ran, binary, outgate, real_binary, resident_kib, run, sh, signal, toolchain_folder,
    with_landlock,
};
pub use self::files::{exists, read, records, write, write_program, write_rules};
pub use self::levels::Level;
pub use self::machine::{HOME, Lab, PROJECT, PUBLIC, ROOT};
pub use self::namespaces::{
    again, at_each_level, at_levels, is_inside, test, with_namespaces, without_namespaces,
};
pub use self::origins::{BIG, pattern};
pub use self::server::Server;
pub use self::under_way::UnderWay;
