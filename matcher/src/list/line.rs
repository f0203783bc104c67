//! Tells which form a line of a list has. One file may mix them.

use std::net::IpAddr;

use super::unused::Cause;

/// In AdBlock's syntax, these follow the sites whose pages a rule restyles.
const COSMETIC_MARKS: &[&str] = &[
    "##", "#@#", "#?#", "#@?#", "#$#", "#@$#", "#$?#", "#@$?#", "#%#", "#@%#",
];

/// A line, without its comment.
pub(super) enum Line<'a> {
    Blank,
    /// `[Adblock Plus 2.0]`
    AdBlockHeader,
    /// `<html>`
    Markup,
    /// One of outgate's rules, or Squid's `.example.com`.
    Plain(&'a str),
    /// `0.0.0.0 a.example.com b.example.com`
    HostsFile {
        address: IpAddr,
        names: &'a str,
    },
    /// `address=/a.example.com/b.example.com/0.0.0.0`. The names are still joined by slashes.
    Dnsmasq(&'a str),
    AdBlock(Filter<'a>),
    Unusable(Cause),
}

/// `@@||example.com^$important`
pub(super) struct Filter<'a> {
    pub(super) is_exception: bool,
    /// It starts with `||`, and not with one `|`.
    pub(super) has_subdomains: bool,
    pub(super) host: &'a str,
    /// Without a final `^` or `|`, the filter also matches longer names.
    pub(super) is_closed: bool,
    /// What follows the `$`.
    pub(super) options: Option<&'a str>,
}

/// Each line of `text`, with its number.
pub(super) fn numbered_lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    // A lone carriage return also ends a line, though it does not count as one.
    (1..)
        .zip(lines)
        .flat_map(|(number, line)| line.split('\r').map(move |part| (number, part)))
}

impl<'a> Line<'a> {
    pub(super) fn of(line: &'a str) -> Self {
        // Lists that were joined end to end have a byte order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        let (first_word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match line.bytes().next() {
            Some(b'#') if is_cosmetic_for_every_site(first_word) => {
                return Self::Unusable(Cause::Cosmetic);
            }
            None | Some(b'#' | b'!') => return Self::Blank,
            // AdBlock has parts of URLs such as `;advert=`, so this comment needs its space.
            Some(b';') if first_word.trim_matches(';').is_empty() => return Self::Blank,
            Some(b'<') => return Self::Markup,
            Some(b'[') if is_adblock_header(line) => return Self::AdBlockHeader,
            _ => {}
        }
        let rest = without_comment(rest);
        if !rest.is_empty()
            && let Some(address) = address_of(first_word)
        {
            return Self::HostsFile {
                address,
                names: rest,
            };
        }
        if let Some((key, value)) = first_word.split_once('=')
            && ["address", "local", "server"].contains(&key)
        {
            return Self::of_dnsmasq(key, value);
        }
        match first_word.find('#') {
            Some(mark) if starts_cosmetic_rule(&first_word[mark..]) => {
                Self::Unusable(Cause::Cosmetic)
            }
            // In a filter, `#` is part of a URL.
            Some(mark) if !first_word.starts_with(['|', '@']) => Self::of_word(&first_word[..mark]),
            _ if rest.is_empty() => Self::of_word(first_word),
            _ => Self::Unusable(Cause::Malformed),
        }
    }

    fn of_word(word: &'a str) -> Self {
        if !word.starts_with(['|', '@']) {
            return Self::Plain(word);
        }
        match Filter::parse(word) {
            Some(filter) => Self::AdBlock(filter),
            None => Self::Unusable(Cause::Url),
        }
    }

    fn of_dnsmasq(key: &str, value: &'a str) -> Self {
        let names_and_answer = value.strip_prefix('/').unwrap_or_default();
        match names_and_answer.rsplit_once('/') {
            Some((names, answer)) if key == "address" || answer.is_empty() => Self::Dnsmasq(names),
            _ => Self::Unusable(Cause::Forwarding),
        }
    }

    /// How much the line counts towards the limit on entries.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Blank => 0,
            Self::HostsFile { names, .. } => names.split_whitespace().count(),
            Self::Dnsmasq(names) => names.split('/').count(),
            _ => 1,
        }
    }
}

impl<'a> Filter<'a> {
    /// Gives `None` for a filter that is about more of a URL than its host.
    fn parse(word: &'a str) -> Option<Self> {
        let (filter, options) = match word.split_once('$') {
            Some((filter, options)) => (filter, Some(options)),
            None => (word, None),
        };
        let anchored = filter.strip_prefix("@@").unwrap_or(filter);
        let pattern = anchored.strip_prefix('|')?;
        let pattern = pattern.strip_prefix('|').unwrap_or(pattern);
        let host = pattern.strip_suffix('|').unwrap_or(pattern);
        let host = host.strip_suffix('^').unwrap_or(host);
        if host.contains(['/', '?', '^', '|', '#']) {
            return None;
        }
        Some(Self {
            is_exception: filter.starts_with("@@"),
            has_subdomains: anchored.starts_with("||"),
            host,
            is_closed: host.len() < pattern.len(),
            options,
        })
    }
}

/// A hosts file may give an address a zone, as in `fe80::1%lo0`.
pub(super) fn address_of(word: &str) -> Option<IpAddr> {
    let without_zone = word.split('%').next().unwrap_or(word);
    without_zone.parse().ok()
}

/// `rest` is what follows a line's first word.
fn without_comment(rest: &str) -> &str {
    let before = rest.split(['#', ';', '!']).next().unwrap_or(rest);
    before.trim()
}

fn is_adblock_header(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let starts = ["[adblock", "[adguard", "[ublock"];
    starts.iter().any(|start| line.starts_with(start))
}

fn starts_cosmetic_rule(text: &str) -> bool {
    COSMETIC_MARKS.iter().any(|mark| text.starts_with(mark))
}

/// Tells `##.advert` and `###advert` from the comments `## Adverts` and `#####`.
fn is_cosmetic_for_every_site(word: &str) -> bool {
    starts_cosmetic_rule(word) && word.contains(|c| c != '#')
}
