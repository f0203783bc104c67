//! Takes the hashes out of a symbol, because they differ from one build to the next.

use regex::Regex;
use std::sync::LazyLock;

/// Rust's older scheme ends each symbol with a hash, and its newer one has a hash for each crate.
static HASH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(17h)[0-9a-f]{16}E|(Cs)[0-9a-zA-Z]{9,11}_").unwrap());
/// LLVM adds a number where two functions have one name.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\.llvm)?\.[0-9]+$").unwrap());

/// A pattern for a linker script, which matches `symbol` in any build.
pub(crate) fn of(symbol: &str) -> String {
    let symbol = NUMBER.replace(symbol, "");
    let pattern = HASH.replace_all(&symbol, "$1$2*");
    format!("{}*", pattern.trim_end_matches('*'))
}
