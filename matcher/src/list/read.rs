//! Reads lists as they are published. A line that cannot be used is counted, and never guessed at.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashSet;

use super::entry::{Effect, Scope};
use super::line::{Filter, Line, address_of, numbered_lines};
use super::unused::Cause;
use super::{AllowList, DenyList, HostList, MAX_LISTED_NAMES};
use crate::address::is_internal_range;
use crate::{Action, Class, Hosts, Origin, Pattern, PatternError, Ports};

/// No network's own range is wider than this.
const SHORTEST_PREFIX: u8 = 8;

/// The names that hosts files define for the machine itself. They are not meant as entries.
const OWN_NAMES: &[&str] = &[
    "localhost",
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "local",
    "broadcasthost",
    "ip6-localhost",
    "ip6-loopback",
    "ip6-localnet",
    "ip6-mcastprefix",
    "ip6-allnodes",
    "ip6-allrouters",
    "ip6-allhosts",
];

/// With only these options, a filter says that the host itself is unwanted.
const WHOLE_HOST_OPTIONS: &[&str] = &[
    "all",
    "document",
    "doc",
    "third-party",
    "3p",
    "popup",
    "network",
];

/// Why a list was refused as a whole.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ListError {
    #[error("{0}: a list holds at most {MAX_LISTED_NAMES} names")]
    TooLong(Arc<str>),
    #[error("{0}: it holds NUL bytes, so it is not a list; unpack it, or save it as UTF-8")]
    NotText(Arc<str>),
    #[error("{0}: this is HTML or XML, and not a list; its download may have failed")]
    Markup(Origin),
    #[error("{0}: bad entry, and no other line names a host; write one name on each line")]
    NoEntries(Origin),
    #[error(
        "{0}: an allow list cannot have both `||name^` and `@@||name^`, \
         because either could be the ones to allow"
    )]
    Ambiguous(Origin),
}

struct Reader {
    list: HostList,
    /// The patterns of the list's rules, so that each is added once.
    patterns: HashSet<Pattern>,
    /// After AdBlock's header, a line with no anchor may be a part of a URL.
    has_adblock_header: bool,
    has_blocking_filter: bool,
    has_exception_filter: bool,
}

impl DenyList {
    /// Reads a deny list of names, rules, hosts-file entries, and the forms of AdBlock
    /// (`||name^`), Squid (`.name`) and dnsmasq (`address=/name/`).
    ///
    /// Show [`HostList::unused`] to the user, because it counts the lines that were left out.
    pub fn read(source: &str, text: &str) -> Result<Self, ListError> {
        read(source, text, Action::Deny)
    }
}

impl AllowList {
    /// Reads an allow list, as [`DenyList::read`] does. It leaves out any line that could allow
    /// more than its author meant.
    pub fn read(source: &str, text: &str) -> Result<Self, ListError> {
        read(source, text, Action::Allow).map(Self)
    }
}

fn read(source: &str, text: &str, action: Action) -> Result<HostList, ListError> {
    let source: Arc<str> = source.into();
    if text.contains('\0') {
        return Err(ListError::NotText(source));
    }
    // Counting first lets the table be made at its final size.
    let mut count = 0;
    for (_, line) in numbered_lines(text) {
        count += Line::of(line).weight();
        if count > MAX_LISTED_NAMES {
            return Err(ListError::TooLong(source));
        }
    }
    let mut reader = Reader {
        list: HostList::with_capacity(source, action, count),
        patterns: HashSet::default(),
        has_adblock_header: false,
        has_blocking_filter: false,
        has_exception_filter: false,
    };
    for (number, line) in numbered_lines(text) {
        reader.read_line(Line::of(line), number)?;
    }
    let list = reader.list;
    match list.unused.first_with(Cause::Malformed) {
        Some(line) if list.entries() == 0 => Err(ListError::NoEntries(list.origin(line))),
        _ => Ok(list),
    }
}

impl Reader {
    fn read_line(&mut self, line: Line<'_>, number: u32) -> Result<(), ListError> {
        let outcome = match line {
            Line::Blank => Ok(()),
            Line::AdBlockHeader => {
                self.has_adblock_header = true;
                Ok(())
            }
            Line::Markup => return Err(ListError::Markup(self.list.origin(number))),
            Line::Plain(word) => self.read_plain(word, number),
            Line::HostsFile { address, names } => self.read_hosts_file(address, names, number),
            Line::Dnsmasq(names) => self.read_dnsmasq(names, number),
            Line::AdBlock(filter) => self.read_filter(&filter, number),
            Line::Unusable(cause) => Err(cause),
        };
        if let Err(cause) = outcome {
            self.list.unused.add(cause, number);
        }
        if self.allows() && self.has_blocking_filter && self.has_exception_filter {
            return Err(ListError::Ambiguous(self.list.origin(number)));
        }
        Ok(())
    }

    fn read_plain(&mut self, word: &str, number: u32) -> Result<(), Cause> {
        if self.has_adblock_header && self.may_be_part_of_a_url(word) {
            return Err(Cause::Url);
        }
        let pattern = parse_plain(word)?;
        self.check_breadth(&pattern)?;
        self.add(pattern, Effect::Lists, number);
        Ok(())
    }

    /// To AdBlock, `.adverts.` matches anywhere in a URL. An allow list takes no such chance.
    fn may_be_part_of_a_url(&self, word: &str) -> bool {
        let is_more_than_a_name = word.starts_with('.') || word.contains(['*', '?']);
        is_more_than_a_name && (self.allows() || word.ends_with(['.', '*', '?']))
    }

    fn read_hosts_file(&mut self, address: IpAddr, names: &str, number: u32) -> Result<(), Cause> {
        let mut patterns = Vec::new();
        let mut outcome = Ok(());
        for name in names.split_whitespace() {
            match self.hosts_file_entry(address, name) {
                Ok(Some(pattern)) => patterns.push(pattern),
                Ok(None) => {}
                // A line with one bad word may be prose, whose other words are no entries either.
                Err(cause) if self.allows() => return Err(cause),
                Err(cause) => outcome = Err(cause),
            }
        }
        for pattern in patterns {
            self.add(pattern, Effect::Lists, number);
        }
        outcome
    }

    /// Gives `None` for a name of the machine itself.
    fn hosts_file_entry(&self, address: IpAddr, name: &str) -> Result<Option<Pattern>, Cause> {
        if OWN_NAMES.iter().any(|own| own.eq_ignore_ascii_case(name)) {
            return Ok(None);
        }
        if let Some(second) = address_of(name) {
            if leads_nowhere(second) {
                return Ok(None);
            }
            // Two other addresses may be a range, or a network and its mask.
            if !leads_nowhere(address) {
                return Err(Cause::Malformed);
            }
        }
        let pattern = parse_plain(name)?;
        self.check_breadth(&pattern)?;
        Ok(Some(pattern))
    }

    fn read_dnsmasq(&mut self, names: &str, number: u32) -> Result<(), Cause> {
        if self.allows() {
            return Err(Cause::Blocking);
        }
        let mut outcome = Ok(());
        for name in names.split('/') {
            match parse_with_subdomains(name.strip_prefix('.').unwrap_or(name)) {
                Ok(pattern) => self.add(pattern, Effect::Lists, number),
                Err(cause) => outcome = Err(cause),
            }
        }
        outcome
    }

    fn read_filter(&mut self, filter: &Filter<'_>, number: u32) -> Result<(), Cause> {
        self.has_exception_filter |= filter.is_exception;
        self.has_blocking_filter |= !filter.is_exception;
        let effect = self.effect_of(filter)?;
        // `||example.com` matches at least that domain, but `||adverts.` is only a name's start.
        let ends_like_a_name = filter.host.contains('.') && !filter.host.ends_with(['.', '-']);
        if !filter.is_closed && !ends_like_a_name {
            return Err(Cause::Url);
        }
        let pattern = if filter.has_subdomains {
            parse_with_subdomains(filter.host)?
        } else {
            parse_rule(filter.host)?
        };
        if effect.is_exception() && Scope::of(&pattern).is_none() {
            return Err(Cause::Exception);
        }
        self.check_breadth(&pattern)?;
        self.add(pattern, effect, number);
        Ok(())
    }

    fn effect_of(&self, filter: &Filter<'_>) -> Result<Effect, Cause> {
        // An option makes a filter narrower, so only one that denies can do without it.
        let denies = !self.allows() && !filter.is_exception;
        let mut is_important = false;
        for option in filter.options.iter().flat_map(|options| options.split(',')) {
            let option = option.to_ascii_lowercase();
            if option == "important" {
                is_important = true;
            } else if !denies || !WHOLE_HOST_OPTIONS.contains(&option.as_str()) {
                return Err(Cause::Options);
            }
        }
        // Allow lists for AdBlock are made of exceptions.
        if self.allows() {
            return Ok(Effect::Lists);
        }
        Ok(match (filter.is_exception, is_important) {
            (false, false) => Effect::Lists,
            (true, false) => Effect::Excepts,
            (false, true) => Effect::ListsFirmly,
            (true, true) => Effect::ExceptsFirmly,
        })
    }

    /// A heading or a bullet in an allow list is often a valid rule, which nobody meant. A list is
    /// also often somebody else's, so it opens nothing that the guard closes.
    fn check_breadth(&self, pattern: &Pattern) -> Result<(), Cause> {
        if !self.allows() {
            return Ok(());
        }
        match &pattern.hosts {
            Hosts::Any => Err(Cause::TooWide),
            Hosts::Glob { text, .. } if !ends_in_a_literal_label(text) => Err(Cause::TooWide),
            Hosts::Range(range) if range.prefix_len() < SHORTEST_PREFIX => Err(Cause::TooWide),
            Hosts::Range(range) if opens_the_guard(*range) => Err(Cause::Internal),
            Hosts::Exact(name) if name.is_localhost() => Err(Cause::Internal),
            Hosts::Exact(name) if pattern.ports == Ports::ALL && name.depth() == 1 => {
                Err(Cause::OneWord)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, pattern: Pattern, effect: Effect, number: u32) {
        if self.allows() && is_top_level_wildcard(&pattern.hosts) {
            self.list.top_level_wildcards.add(number);
        }
        let is_name = self.list.as_name(&pattern).is_some();
        if is_name || self.patterns.insert(pattern.clone()) {
            self.list.add(pattern, effect, number);
        }
    }

    fn allows(&self) -> bool {
        self.list.action == Action::Allow
    }
}

fn is_top_level_wildcard(hosts: &Hosts) -> bool {
    match hosts {
        Hosts::Below(name) | Hosts::Tree(name) => name.depth() == 1 && !name.is_localhost(),
        Hosts::Glob { text, .. } => {
            let second_level = text.rsplit('.').nth(1).unwrap_or_default();
            second_level.contains(['*', '?'])
        }
        Hosts::Any | Hosts::Exact(_) | Hosts::Range(_) => false,
    }
}

fn opens_the_guard(range: ipnet::IpNet) -> bool {
    let is_one_address = range.prefix_len() == range.max_prefix_len();
    is_internal_range(range) || (is_one_address && Class::of(range.addr()) != Class::Public)
}

/// Parses one of outgate's rules, or Squid's `.example.com`.
fn parse_plain(word: &str) -> Result<Pattern, Cause> {
    let Some(name) = word.strip_prefix('.') else {
        return parse_rule(word);
    };
    // `.*` starts a regular expression.
    if name.contains(['*', '?']) {
        return Err(Cause::Url);
    }
    let mut pattern = parse_rule(name)?;
    let Hosts::Exact(name) = pattern.hosts else {
        return Err(Cause::Malformed);
    };
    pattern.hosts = Hosts::Tree(name);
    Ok(pattern)
}

fn parse_with_subdomains(text: &str) -> Result<Pattern, Cause> {
    let mut pattern = parse_rule(text)?;
    pattern.hosts = match pattern.hosts {
        Hosts::Any => return Err(Cause::TooWide),
        Hosts::Exact(name) => Hosts::Tree(name),
        Hosts::Glob { text, .. } => Hosts::Glob { text, tree: true },
        other => other,
    };
    Ok(pattern)
}

fn parse_rule(text: &str) -> Result<Pattern, Cause> {
    text.parse().map_err(|error| {
        let is_filter = text.starts_with('/') || text.contains(['^', '$', '\\', '&', '=']);
        if is_filter || matches!(error, PatternError::Url(_)) {
            Cause::Url
        } else {
            Cause::Malformed
        }
    })
}

/// Whether hosts files use `address` to block a name.
fn leads_nowhere(address: IpAddr) -> bool {
    address.is_unspecified() || address.is_loopback()
}

fn ends_in_a_literal_label(glob: &str) -> bool {
    let last_label = glob.rsplit('.').next().unwrap_or(glob);
    !last_label.contains(['*', '?'])
}
