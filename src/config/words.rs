//! Parses the small values that several sections and flags have.

use ipnet::IpNet;
use outgate_matcher::{Hosts, Pattern, Ports};

/// Parses a range, or one address.
pub(crate) fn parse_range(text: &str) -> Result<IpNet, String> {
    if text.contains(',') {
        let advice = "write one range; for more, repeat the flag, or in a file write a list";
        return Err(advice.to_owned());
    }
    let pattern = text.parse::<Pattern>().map_err(|error| error.to_string())?;
    match pattern.hosts {
        Hosts::Range(range) if pattern.ports == Ports::ALL => Ok(range),
        _ => Err("write a range, like 10.20.0.0/16".to_owned()),
    }
}

pub(super) fn variable_name(text: &str) -> Result<String, &'static str> {
    if !is_one_word(text) {
        return Err("a variable's name cannot be empty, or hold `=` or a space");
    }
    Ok(text.to_owned())
}

/// The text itself, if it is a valid glob.
pub(super) fn checked_glob(text: &str) -> Result<String, globset::Error> {
    globset::Glob::new(text)?;
    Ok(text.to_owned())
}

pub(super) fn is_one_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
}
