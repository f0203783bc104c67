//! One module for each command. Each `main` returns the exit status.

pub(crate) mod bridge;
pub(crate) mod check;
#[cfg(target_os = "linux")]
pub(crate) mod doctor;
pub(crate) mod manual;
pub(crate) mod policy;
#[cfg(target_os = "linux")]
pub(crate) mod run;
pub(crate) mod serve;
