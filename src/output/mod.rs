//! What outgate tells people and programs: messages, the audit log and metrics.

mod admin;
pub(crate) mod json;
mod log;
mod messages;
mod metrics;
pub(crate) mod standard_error;
pub(crate) mod standard_output;

pub(crate) use self::admin::Admin;
pub(crate) use self::log::Log;
pub(crate) use self::messages::{is_printable, printable, say, show_events};
pub(crate) use self::metrics::Metrics;
