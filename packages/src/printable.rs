//! Makes text from a file fit for a message.

/// A message quotes no more than this of a file.
const MAX_CHARACTERS: usize = 200;

/// Shortens `text`, and escapes whatever a terminal could act on.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars().take(MAX_CHARACTERS) {
        match character {
            ' '..='~' => shown.push(character),
            _ => shown.extend(character.escape_default()),
        }
    }
    shown
}
