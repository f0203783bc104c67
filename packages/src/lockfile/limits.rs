//! Bounds what a parser can be made to hold.
//!
//! A project supplies its own lockfile. A file of tiny values takes hundreds of times its size in
//! memory, so its size alone is no bound.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::error::LockfileError;

/// The size of the largest lockfile that is read.
pub const MAX_BYTES: usize = 64 << 20;
/// Real lockfiles have 6 to 32 of these marks for each package.
pub(super) const MAX_MARKS: usize = 3_000_000;
/// uv writes one table and about 35 tokens for each file.
const MAX_TOML_TOKENS: usize = 6_000_000;
pub(super) const MAX_TOML_TABLES: usize = 500_000;

/// Each value comes after one of these.
pub(super) const JSON_MARKS: &[u8] = b",[{";
pub(super) const YAML_MARKS: &[u8] = b"\n\r,[]{}:?&!*\"'";

pub(super) fn check_marks(text: &str, marks: &[u8]) -> Result<(), LockfileError> {
    let mut is_mark = [false; 256];
    for mark in marks {
        is_mark[usize::from(*mark)] = true;
    }
    let found = text.bytes().filter(|byte| is_mark[usize::from(*byte)]);
    if found.count() > MAX_MARKS {
        return Err(LockfileError::TooManyValues);
    }
    Ok(())
}

/// A dot makes a table in a key, and is harmless in a URL. Only the lexer can tell which it is.
pub(super) fn check_toml(text: &str) -> Result<(), LockfileError> {
    let mut tables = 0;
    for (count, token) in Source::new(text).lex().enumerate() {
        let opens_table = matches!(
            token.kind(),
            TokenKind::Dot | TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket
        );
        tables += usize::from(opens_table);
        if count > MAX_TOML_TOKENS || tables > MAX_TOML_TABLES {
            return Err(LockfileError::TooManyValues);
        }
    }
    Ok(())
}
