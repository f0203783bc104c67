//! Tells a proxy's clients apart. It only compares what a connection has shown with the entries.

mod badge;
mod certificate;
mod clients;
mod entries;
mod index;
mod login;
mod marks;

pub(crate) use self::badge::Badge;
pub use self::certificate::{CertificateName, CertificateNames};
pub use self::clients::{Clients, ClientsError, NamedClient};
pub(crate) use self::entries::{Entries, LoginUse};
pub use self::login::{Login, Password};
pub use self::marks::Marks;
