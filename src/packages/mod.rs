//! Judges the packages that pass through the proxy.

#[allow(dead_code, reason = "the judge that uses it is yet to come")]
mod advisories;
