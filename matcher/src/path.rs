//! Request paths, read as an origin could read them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::path_step::PathStep;

/// Characters that some origin reads as more than part of a name. After decoding, a `%` is a stray
/// or a double escape. The last ones are forms that some servers fold to ASCII dots and separators.
const SPECIAL: &str = "/\\;%?#．／＼；％‥․﹒﹨";

/// A decoded path that every origin reads the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPath {
    decoded: String,
    /// The same path with npm's `@scope%2fname` kept as one segment.
    scoped: String,
}

/// The path has a spelling that origins disagree about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a path starts with `/` and has no `.` or `..` segment, `//`, `;`, `\\`, query or stray escape"
)]
pub struct AmbiguousPath;

/// A pattern for paths: `*` is part of one segment, and `**` is any number of segments.
#[derive(Clone, Debug)]
pub struct PathGlob {
    text: Box<str>,
    steps: Box<[PathStep]>,
}

impl RequestPath {
    /// Decodes `raw`, which has no query.
    pub fn parse(raw: &str) -> Result<Self, AmbiguousPath> {
        let mut path = Self {
            decoded: String::new(),
            scoped: String::new(),
        };
        let after_root = raw.strip_prefix('/').ok_or(AmbiguousPath)?;
        let mut segments = after_root.split('/').peekable();
        while let Some(segment) = segments.next() {
            let segment = percent_decode_str(segment)
                .decode_utf8()
                .map_err(|_| AmbiguousPath)?;
            let follows_final_slash = segment.is_empty() && segments.peek().is_none();
            if !(is_plain(&segment) || is_scoped_package(&segment) || follows_final_slash) {
                return Err(AmbiguousPath);
            }
            path.decoded.extend(["/", &segment]);
            path.scoped.extend(["/", &segment.replace('/', "%2f")]);
        }
        Ok(path)
    }

    /// The decoded path.
    pub fn as_str(&self) -> &str {
        &self.decoded
    }

    /// The spellings that a glob may match. Only a scoped package has a second.
    pub(crate) fn spellings(&self) -> Vec<&str> {
        let mut spellings = vec![self.decoded.as_str()];
        if self.scoped != self.decoded {
            spellings.push(&self.scoped);
        }
        spellings
    }
}

/// Whether a decoded segment is only a name.
fn is_plain(segment: &str) -> bool {
    // Some servers trim spaces and dots, so a segment of only those could act as `..`.
    let is_trimmed = |c: char| c == '.' || c.is_whitespace();
    if segment.chars().all(is_trimmed) {
        return false;
    }
    !segment.contains(|c: char| c.is_control() || SPECIAL.contains(c))
}

/// Whether a decoded segment is npm's `@scope/name`, the one place where an escaped slash is let in.
fn is_scoped_package(segment: &str) -> bool {
    let Some((scope, name)) = segment.split_once('/') else {
        return false;
    };
    let is_scope = scope.starts_with('@') && scope != "@";
    is_scope && is_plain(scope) && is_plain(name)
}

impl PathGlob {
    /// Whether `path` fits.
    pub fn matches(&self, path: &RequestPath) -> bool {
        let spellings = path.spellings();
        spellings.iter().any(|text| self.matches_text(text))
    }

    fn matches_text(&self, path: &str) -> bool {
        let mut reached = vec![0];
        for step in &self.steps {
            reached = step.take(&reached, path.as_bytes());
        }
        reached.last() == Some(&path.len())
    }

    pub(crate) fn steps(&self) -> &[PathStep] {
        &self.steps
    }
}

impl FromStr for PathGlob {
    type Err = AmbiguousPath;

    fn from_str(text: &str) -> Result<Self, AmbiguousPath> {
        let text = text.trim();
        let path = RequestPath::parse(text)?;
        Ok(Self {
            text: text.into(),
            steps: PathStep::of_glob(&path.decoded),
        })
    }
}

impl PartialEq for PathGlob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for PathGlob {}

impl Hash for PathGlob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for PathGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(glob: &str, path: &str) -> bool {
        let glob: PathGlob = glob.parse().unwrap();
        glob.matches(&RequestPath::parse(path).unwrap())
    }

    #[test]
    fn one_star_stays_within_a_segment_and_two_cross_segments() {
        assert!(fits("/v1/**", "/v1/a/b"));
        assert!(!fits("/v1/*", "/v1/a/b"));
    }

    #[test]
    fn globs_match_the_decoded_path() {
        assert!(fits("/v1/**", "/%761/"));
        assert!(fits("/v1/*", "/v1/a%20b"));
    }

    #[test]
    fn everything_but_a_star_must_match_exactly() {
        assert!(fits("/a[1]/{b}", "/a[1]/{b}"));
        assert!(!fits("/v1/**", "/v10/a"));
        assert!(!fits("/v1/**", "/V1/a"));
    }

    #[test]
    fn a_scoped_package_fits_either_way_it_is_written() {
        for glob in ["/@scope/**", "/@scope%2fname", "/@scope%2F*", "/*"] {
            assert!(fits(glob, "/@scope%2fname"), "{glob}");
        }
        assert!(!fits("/@scope/**", "/@other%2fname"));
    }

    #[test]
    fn ambiguous_spellings_are_refused() {
        for path in [
            "v1",
            "*",
            "/v1/../a",
            "/v1/./a",
            "/v1/%2e%2E/a",
            "/v1/..%2fa",
            "/v1/a%2fb",
            "/v1//a",
            "/v1/..;/a",
            "/v1/a%3bb",
            "/v1\\a",
            "/v1/%5c",
            "/v1/%252e",
            "/v1/%zz",
            "/v1/%00",
            "/v1/%c0%ae",
            "/v1/..%20/a",
            "/v1/a%3f/b",
            "/@a%2f..",
            "/@a%2fb%2fc",
            "/@a%2f",
            "/v1/．．/a",
        ] {
            assert_eq!(RequestPath::parse(path), Err(AmbiguousPath), "{path}");
        }
    }
}
