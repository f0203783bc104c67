//! The resolver's settings, as resolv.conf(5) describes them. Like the C library, the parser skips
//! each word that it cannot use, and never refuses a file.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;

const PORT: u16 = 53;

// These limits and defaults are the C library's.
const MAX_NAMESERVERS: usize = 3;
const DEFAULT_NDOTS: usize = 1;
const MAX_NDOTS: usize = 15;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT_SECONDS: usize = 30;
const DEFAULT_ATTEMPTS: usize = 2;
const MAX_ATTEMPTS: usize = 5;

/// The options have the names that the file gives them.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ResolvConf {
    /// There is always at least one.
    pub(super) nameservers: Vec<SocketAddr>,
    /// The search domains, with no dot at either end. The root is the empty text.
    pub(super) search: Vec<String>,
    /// A name with this many dots is tried as written before the search domains are.
    pub(super) ndots: usize,
    /// How long the first server has to answer.
    pub(super) timeout: Duration,
    /// How many times the whole list of servers is tried.
    pub(super) attempts: usize,
    /// Whether each query starts with the next server in the list.
    pub(super) rotate: bool,
    /// Whether queries go over TCP from the start.
    pub(super) use_vc: bool,
    /// Whether queries say that a large reply is welcome over UDP.
    pub(super) edns0: bool,
    /// Whether a name with no dot is tried only under the search domains.
    pub(super) no_tld_query: bool,
    /// Whether IPv6 addresses are never asked for.
    pub(super) no_aaaa: bool,
}

/// What the C library takes from the process, beside the file.
#[derive(Default)]
pub(super) struct Surroundings {
    /// `LOCALDOMAIN` replaces the file's search domains.
    pub(super) local_domain: Option<String>,
    /// `RES_OPTIONS` is applied after the file's options.
    pub(super) res_options: Option<String>,
    /// Its domain is searched if nothing else names one.
    pub(super) host_name: String,
}

impl ResolvConf {
    pub(super) fn parse(text: &str, surroundings: &Surroundings) -> Self {
        let mut settings = Self::default();
        for line in text.lines() {
            settings.read_line(line);
        }
        settings.nameservers.truncate(MAX_NAMESERVERS);
        if settings.nameservers.is_empty() {
            let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, PORT));
            settings.nameservers.push(loopback);
        }
        if let Some(domains) = &surroundings.local_domain {
            settings.search = search_domains(domains);
        } else if settings.search.is_empty()
            && let Some((_, own_domain)) = surroundings.host_name.split_once('.')
        {
            settings.search = search_domains(own_domain);
        }
        if let Some(options) = &surroundings.res_options {
            settings.read_options(options);
        }
        settings
    }

    /// A keyword counts only at the very start of its line.
    fn read_line(&mut self, line: &str) {
        let Some((keyword, values)) = line.split_once([' ', '\t']) else {
            return;
        };
        let Some(first_value) = values.split_ascii_whitespace().next() else {
            return;
        };
        match keyword {
            "nameserver" => {
                if let Some(address) = parse_nameserver(first_value) {
                    self.nameservers.push(address);
                }
            }
            "domain" => self.search = search_domains(first_value),
            "search" => self.search = search_domains(values),
            "options" => self.read_options(values),
            _ => {}
        }
    }

    fn read_options(&mut self, options: &str) {
        for option in options.split_ascii_whitespace() {
            let (name, value) = option.split_once(':').unwrap_or((option, ""));
            let number = leading_number(value);
            match name {
                "ndots" => self.ndots = number.min(MAX_NDOTS),
                "timeout" => {
                    let seconds = number.clamp(1, MAX_TIMEOUT_SECONDS);
                    self.timeout = Duration::from_secs(seconds as u64);
                }
                "attempts" => self.attempts = number.clamp(1, MAX_ATTEMPTS),
                "rotate" => self.rotate = true,
                "use-vc" => self.use_vc = true,
                "edns0" => self.edns0 = true,
                "no-tld-query" | "no_tld_query" => self.no_tld_query = true,
                "no-aaaa" => self.no_aaaa = true,
                _ => {}
            }
        }
    }
}

impl Default for ResolvConf {
    fn default() -> Self {
        Self {
            nameservers: Vec::new(),
            search: Vec::new(),
            ndots: DEFAULT_NDOTS,
            timeout: DEFAULT_TIMEOUT,
            attempts: DEFAULT_ATTEMPTS,
            rotate: false,
            use_vc: false,
            edns0: false,
            no_tld_query: false,
            no_aaaa: false,
        }
    }
}

/// The words of a comment at the end of the line are not domains.
fn search_domains(words: &str) -> Vec<String> {
    words
        .split_ascii_whitespace()
        .take_while(|word| !word.starts_with(['#', ';']))
        .map(|word| word.trim_matches('.').to_owned())
        .collect()
}

/// Like `atoi`, this ignores what follows the digits, and gives zero if there are none.
fn leading_number(text: &str) -> usize {
    let mut number: usize = 0;
    for digit in text.chars().map_while(|character| character.to_digit(10)) {
        number = number.saturating_mul(10).saturating_add(digit as usize);
    }
    number
}

fn parse_nameserver(word: &str) -> Option<SocketAddr> {
    if let Some(address) = parse_loose_ipv4(word) {
        return Some((address, PORT).into());
    }
    let (address, zone) = word.split_once('%').unwrap_or((word, "0"));
    let address: Ipv6Addr = address.parse().ok()?;
    // The C library keeps a server whose zone is unknown, so it still counts as one of the three.
    let scope = zone.parse().ok().or_else(|| interface_index(zone));
    Some(SocketAddrV6::new(address, PORT, 0, scope.unwrap_or(0)).into())
}

/// Like `inet_aton`, this lets the last number fill the remaining bytes, as in `127.1`.
fn parse_loose_ipv4(word: &str) -> Option<Ipv4Addr> {
    let numbers: Option<Vec<u32>> = word.split('.').map(parse_c_number).collect();
    let numbers = numbers?;
    let (last, leading) = numbers.split_last()?;
    let mut octets = last.to_be_bytes();
    if leading.len() >= octets.len() {
        return None;
    }
    for (octet, &number) in octets.iter_mut().zip(leading) {
        // The last number is too large for the bytes that are left to it.
        if *octet != 0 {
            return None;
        }
        *octet = number.try_into().ok()?;
    }
    Some(octets.into())
}

fn parse_c_number(text: &str) -> Option<u32> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u32::from_str_radix(digits, 16).ok();
    }
    let radix = if text.starts_with('0') { 8 } else { 10 };
    u32::from_str_radix(text, radix).ok()
}

#[cfg(target_os = "linux")]
fn interface_index(name: &str) -> Option<u32> {
    let any_socket = std::os::unix::net::UnixDatagram::unbound().ok()?;
    rustix::net::netdevice::name_to_index(any_socket, name).ok()
}

#[cfg(not(target_os = "linux"))]
fn interface_index(name: &str) -> Option<u32> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    interfaces.iter().find(|known| known.name == name)?.index
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ResolvConf {
        ResolvConf::parse(text, &Surroundings::default())
    }

    fn servers(text: &str) -> Vec<String> {
        let servers = parse(text).nameservers;
        servers.iter().map(SocketAddr::to_string).collect()
    }

    #[test]
    fn with_no_usable_server_loopback_is_asked() {
        assert_eq!(servers("nameserver dns.example.com"), ["127.0.0.1:53"]);
    }

    #[test]
    fn only_the_first_three_usable_servers_count() {
        let text = "nameserver 192.0.2.1 # first\nnameserver 192.0.2.300\n;nameserver 192.0.2.9\n\
            nameserver\t::1\n nameserver 192.0.2.8\nnameserver 192.0.2.3\nnameserver 192.0.2.4";
        assert_eq!(servers(text), ["192.0.2.1:53", "[::1]:53", "192.0.2.3:53"]);
    }

    #[test]
    fn a_server_may_be_written_as_inet_aton_allows() {
        for word in ["127.0.0.8", "127.8", "127.0.0.010", "0x7f000008"] {
            assert_eq!(
                parse_loose_ipv4(word),
                Some([127, 0, 0, 8].into()),
                "{word}"
            );
        }
        for word in ["", "127.0.0.0.8", "127.0.0.256", "256.1", "127.0.0.08"] {
            assert_eq!(parse_loose_ipv4(word), None, "{word}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_server_may_have_a_zone_by_number_or_by_name() {
        assert_eq!(servers("nameserver fe80::1%7"), ["[fe80::1%7]:53"]);
        assert_eq!(servers("nameserver fe80::1%lo"), ["[fe80::1%1]:53"]);
    }

    #[test]
    fn crlf_and_unknown_words_change_nothing() {
        let clean = "nameserver 192.0.2.1\nsearch a.test\noptions ndots:2 rotate\n";
        let odd = "# caf\u{fffd}\r\nlookup file bind\r\nnameserver 192.0.2.1\r\n\r\n\
            search  a.test. # office\r\noptions novel ndots:2, odd:1 rotate\r\n";
        assert_eq!(parse(odd), parse(clean));
    }

    #[test]
    fn the_last_of_search_and_domain_wins() {
        assert_eq!(parse("search a b\ndomain c d").search, ["c"]);
        assert_eq!(parse("domain c\nsearch a b\nsearch ").search, ["a", "b"]);
    }

    #[test]
    fn the_host_names_domain_is_searched_only_if_nothing_else_is() {
        let surroundings = Surroundings {
            host_name: "desk.office.test".into(),
            ..Surroundings::default()
        };
        assert_eq!(ResolvConf::parse("", &surroundings).search, ["office.test"]);
        assert_eq!(ResolvConf::parse("search .", &surroundings).search, [""]);
    }

    #[test]
    fn the_variables_override_the_file() {
        let surroundings = Surroundings {
            local_domain: Some("b c".into()),
            res_options: Some("ndots:3".into()),
            ..Surroundings::default()
        };
        let settings = ResolvConf::parse("search a\noptions ndots:2 rotate", &surroundings);
        assert_eq!(settings, parse("search b c\noptions ndots:3 rotate"));
    }

    #[test]
    fn numbers_are_capped() {
        let huge = parse("options ndots:99999999999999999999999 timeout:99 attempts:99");
        assert_eq!(huge, parse("options ndots:15 timeout:30 attempts:5"));
    }
}
