//! Hosts, rules, address classes and the verdict. No I/O, no async, no `unsafe`.
//!
//! Parse a [`Target`], compile [`Rule`]s into a [`Policy`], and ask it for a [`Verdict`]. Only a
//! policy can make a [`Permit`], and only a permit can screen an address for dialling.
//!
//! ```
//! use outgate_matcher::{Policy, Rule, Verdict};
//!
//! let policy = Policy::from_rules([Rule::allow("**.example.com")?, Rule::deny("ads.example.com")?])?;
//! assert!(matches!(policy.judge(&"WWW.example.com.:443".parse()?), Verdict::Allow(_)));
//! assert!(matches!(policy.judge(&"ads.example.com:443".parse()?), Verdict::Deny(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod address;
mod advice;
mod attachment;
mod ecosystem;
mod glob;
mod hit;
mod host;
mod index;
mod list;
mod name_table;
mod path;
mod path_step;
mod pattern;
mod permit;
mod policy;
mod request;
mod rule;
mod verdict;

pub use address::Class;
pub use advice::Warning;
pub use attachment::Attachment;
pub use ecosystem::{Ecosystem, UnknownEcosystem};
pub use host::{Domain, Host, HostError, Target};
pub use list::{
    AllowList, DenyList, DenyListError, HostList, LineNumbers, ListError, MAX_LISTED_NAMES,
    UnusedLines,
};
pub use path::{AmbiguousPath, PathGlob, RequestPath};
pub use pattern::{Hosts, Pattern, PatternError, Ports};
pub use permit::{Permit, Question, Screened};
pub use policy::{Options, Policy, PolicyError, Unlisted};
pub use request::{LfsCall, Request, RequestFault, Requests};
pub use rule::{Action, Origin, Rule};
pub use verdict::{Decider, Denial, Reason, Verdict};
