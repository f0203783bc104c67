//! Finds URLs in any text, and the logins in them.
//!
//! A URL parser would not do: these stand among other words, and people do not escape passwords.

use std::ops::Range;

use outgate_matcher::Target;

use super::format::{self, Edit};

/// Hosts that take a token for the user's name want this for the password.
const FILLER_PASSWORD: &str = "x-oauth-basic";

/// The start of a URL, up to its path. The ranges are positions in the text.
pub(crate) struct Url<'a> {
    text: &'a str,
    scheme: &'a str,
    /// What stands between `://` and the host, with its `@`. It is empty if there is no login.
    pub(crate) login: Range<usize>,
    host: Range<usize>,
}

pub(crate) fn find(text: &str) -> Vec<Url<'_>> {
    let mut urls = Vec::new();
    let mut separators = text.match_indices("://").map(|(at, _)| at).peekable();
    while let Some(separator) = separators.next() {
        let before = text[..separator].trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        let start = separator + "://".len();
        let rest = &text[start..separators.peek().copied().unwrap_or(text.len())];
        let is_in_single_quotes = before.ends_with('\'');
        let ends_the_word =
            |c: char| c.is_whitespace() || "\"<>".contains(c) || (is_in_single_quotes && c == '\'');
        let word = &rest[..rest.find(ends_the_word).unwrap_or(rest.len())];
        let host_start = login_length(word);
        let after_login = &word[host_start..];
        let ends_the_host = |c: char| "/?#,|;')\\".contains(c);
        let host_length = after_login.find(ends_the_host).unwrap_or(after_login.len());
        urls.push(Url {
            text,
            scheme: &text[before.len()..separator],
            login: start..start + host_start,
            host: start + host_start..start + host_start + host_length,
        });
    }
    urls
}

/// The length of the `USER:PASSWORD@` that `word` starts with, or zero.
fn login_length(word: &str) -> usize {
    let authority = word.split('/').next().unwrap_or(word);
    if let Some(at) = authority.rfind('@') {
        return at + 1;
    }
    // A colon that no port follows starts a password with a slash in it.
    let Some((_, after_colon)) = authority.rsplit_once(':') else {
        return 0;
    };
    let is_port = after_colon.chars().all(|c| c.is_ascii_digit()) || after_colon.starts_with('$');
    if is_port || authority.starts_with('[') {
        return 0;
    }
    word.find('@').map_or(0, |at| at + 1)
}

/// The hosts of the HTTP and HTTPS URLs in `text`.
pub(crate) fn targets(text: &str) -> Vec<Target> {
    let urls = find(text).into_iter().filter(Url::is_for_the_web);
    urls.filter_map(|url| url.target()).collect()
}

/// `text` with the logins and tokens taken out of each URL.
pub(crate) fn without_secrets(text: &str) -> String {
    let mut edits = Vec::new();
    for url in find(text) {
        if url.secret_login().is_some() {
            edits.push(Edit::cut(url.login.clone()));
        }
        if let Some(token) = url.token_in_path() {
            edits.push(Edit::cut(token));
        }
    }
    String::from_utf8_lossy(&format::apply(text.as_bytes(), edits)).into_owned()
}

impl<'a> Url<'a> {
    /// The host and any port, as they are written.
    pub(crate) fn host(&self) -> &'a str {
        &self.text[self.host.clone()]
    }

    pub(crate) fn target(&self) -> Option<Target> {
        Target::from_url(&self.origin()).ok()
    }

    /// The scheme, the host and the port.
    pub(crate) fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.host())
    }

    /// The path, without the query.
    pub(crate) fn path(&self) -> &str {
        let rest = &self.text[self.host.end..];
        let ends_the_path = |c: char| c.is_whitespace() || "?#\"'<>,".contains(c);
        &rest[..rest.find(ends_the_path).unwrap_or(rest.len())]
    }

    /// The login without its `@`, if it holds a secret.
    pub(crate) fn secret_login(&self) -> Option<&'a str> {
        let login = self.text[self.login.clone()].strip_suffix('@')?;
        let secret = secret_in_pair(login);
        // In `ssh://git@example.com` the name is just a name.
        let is_only_a_name = secret.start == 0 && !self.is_for_the_web();
        if secret.is_empty() || is_only_a_name {
            return None;
        }
        Some(login)
    }

    /// Where the path has `/t/TOKEN`, which is how conda logs in to a channel.
    pub(crate) fn token_in_path(&self) -> Option<Range<usize>> {
        let (before, after) = self.path().split_once("/t/")?;
        let token = after.split('/').next().unwrap_or(after);
        let start = self.host.end + before.len();
        Some(start..start + "/t/".len() + token.len())
    }

    pub(crate) fn is_http(&self) -> bool {
        self.scheme.eq_ignore_ascii_case("http")
    }

    pub(crate) fn is_https(&self) -> bool {
        self.scheme.eq_ignore_ascii_case("https")
    }

    fn is_for_the_web(&self) -> bool {
        self.is_https() || self.is_http()
    }
}

/// Where the secret is in `USER:PASSWORD`. Without a password, the user's name is a token.
pub(crate) fn secret_in_pair(pair: &str) -> Range<usize> {
    // The colon in `${NAME:-default}` separates nothing.
    let name_end = match pair.find('}') {
        Some(brace) if pair.starts_with("${") => brace,
        _ => 0,
    };
    let Some(colon) = pair[name_end..].find(':').map(|colon| name_end + colon) else {
        return 0..pair.len();
    };
    if is_no_password(&pair[colon + 1..]) {
        return 0..colon;
    }
    colon + 1..pair.len()
}

pub(super) fn is_no_password(password: &str) -> bool {
    password.is_empty() || password == FILLER_PASSWORD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_login_is_taken_out() {
        for login in [
            "me:p", "token", "me:p@ss", "me:p/ss", "me:p'ss", "me:p#ss", "t:",
        ] {
            let text = format!("a https://{login}@a.example.com/x,http://{login}@b.example.com");
            let expected = "a https://a.example.com/x,http://b.example.com";
            assert_eq!(without_secrets(&text), expected, "{login}");
        }
    }

    #[test]
    fn an_at_sign_that_is_no_login_stays() {
        for text in [
            "https://example.com:8443/@scope/a",
            "https://[::1]/@scope/a",
            "ssh://git@example.com/a",
            "['https://example.com','me@example.com']",
            "https://example.com me@example.com",
        ] {
            assert_eq!(without_secrets(text), text);
        }
    }

    #[test]
    fn hosts_are_found_however_they_are_quoted_and_separated() {
        let text =
            "a='https://u:p@a.example,http://b.example:81/x' sparse+https://c.example|direct";
        let found: Vec<_> = targets(text).iter().map(Target::to_string).collect();
        assert_eq!(found, ["a.example:443", "b.example:81", "c.example:443"]);
    }
}
