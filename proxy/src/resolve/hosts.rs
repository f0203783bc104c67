//! The hosts file, as hosts(5) describes it.

use std::net::IpAddr;

use foldhash::HashMap;
use outgate_matcher::{Domain, Host};

pub(super) struct HostsFile(HashMap<Domain, Vec<IpAddr>>);

impl HostsFile {
    /// As in the C library, a line with no valid address is skipped, and so is a name that no
    /// lookup could match.
    pub(super) fn parse(text: &str) -> Self {
        let mut names: HashMap<Domain, Vec<IpAddr>> = HashMap::default();
        for line in text.lines() {
            let entry = line.split_once('#').map_or(line, |(entry, _)| entry);
            let mut words = entry.split_ascii_whitespace();
            let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else {
                continue;
            };
            for word in words {
                let Ok(Host::Name(name)) = word.parse() else {
                    continue;
                };
                let addresses = names.entry(name).or_default();
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        Self(names)
    }

    pub(super) fn addresses_of(&self, name: &Domain) -> Option<&[IpAddr]> {
        self.0.get(name).map(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(text: &str, name: &str) -> Vec<String> {
        let Ok(Host::Name(name)) = name.parse() else {
            panic!("the name is valid");
        };
        let hosts = HostsFile::parse(text);
        let found = hosts.addresses_of(&name).unwrap_or_default();
        found.iter().map(IpAddr::to_string).collect()
    }

    #[test]
    fn an_alias_matches_in_any_case() {
        let text = "  192.0.2.1\tmain.test  Other.TEST under_score\r\n";
        assert_eq!(addresses(text, "other.test"), ["192.0.2.1"]);
        assert_eq!(addresses(text, "under_score"), ["192.0.2.1"]);
    }

    #[test]
    fn a_repeated_name_has_each_of_its_addresses_once() {
        let text = "192.0.2.1 a.test a.test\n2001:db8::1 a.test\n192.0.2.1 a.test";
        assert_eq!(addresses(text, "a.test"), ["192.0.2.1", "2001:db8::1"]);
    }

    #[test]
    fn a_comment_may_start_anywhere() {
        let text = "#192.0.2.9 a.test\n192.0.2.1 a.test#b.test c.test";
        assert_eq!(addresses(text, "a.test"), ["192.0.2.1"]);
        assert!(addresses(text, "c.test").is_empty());
    }

    #[test]
    fn an_odd_line_or_name_spoils_nothing_else() {
        let text = "a.test\n192.0.2.300 a.test\nfe80::1%lo a.test\n192.0.2.2\n\
            192.0.2.1 *.odd caf\u{fffd} a.test";
        assert_eq!(addresses(text, "a.test"), ["192.0.2.1"]);
    }
}
