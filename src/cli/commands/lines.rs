//! Reads input line by line, without holding more than a bounded part of any line.

use std::io::{self, BufRead, Read};

/// No target or record is this long, even with every byte of its path escaped.
pub(super) const MAX_LINE_BYTES: u64 = 1 << 20;
/// A crash can leave a long run of NUL bytes in a log. Past this much, the input has no lines at all.
const MAX_SKIPPED_BYTES: u64 = 256 << 20;

pub(super) enum Line {
    /// Its text, without white space or a byte order mark around it.
    Text(String),
    TooLong,
}

/// Reads the answer to a question whose default is no.
pub(super) fn answer_is_yes(input: &mut impl BufRead) -> io::Result<bool> {
    match next_line(input)? {
        Some(Line::Text(answer)) => Ok(matches!(&*answer.to_lowercase(), "y" | "yes")),
        Some(Line::TooLong) | None => Ok(false),
    }
}

/// Gives `None` at the end of the input.
pub(super) fn next_line(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut bytes = Vec::new();
    let mut start = input.by_ref().take(MAX_LINE_BYTES);
    if start.read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    if start.limit() > 0 || bytes.ends_with(b"\n") {
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        return Ok(Some(Line::Text(text.to_owned())));
    }
    let mut rest = input.take(MAX_SKIPPED_BYTES);
    rest.skip_until(b'\n')?;
    if rest.limit() == 0 {
        return Err(io::Error::other(format!(
            "a line is longer than the limit of {} MiB",
            MAX_LINE_BYTES >> 20
        )));
    }
    Ok(Some(Line::TooLong))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_after_one_that_is_too_long_is_read() {
        let text = format!("{}\n next\r\n", "a".repeat(2 * MAX_LINE_BYTES as usize));
        let mut input = text.as_bytes();
        assert!(matches!(next_line(&mut input), Ok(Some(Line::TooLong))));
        assert!(matches!(next_line(&mut input), Ok(Some(Line::Text(text))) if text == "next"));
        assert!(matches!(next_line(&mut input), Ok(None)));
    }

    #[test]
    fn an_endless_line_is_an_error() {
        assert!(next_line(&mut io::BufReader::new(io::repeat(0))).is_err());
    }
}
