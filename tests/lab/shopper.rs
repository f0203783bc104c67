//! Fetches from the lab's registry with curl, through a proxy that has package rules.

use serde_json::Value;

use super::registry::{FILE_HOST, INDEX_HOST};
use super::tls::WITH_LAB_CA;
use super::{Server, eventually, records, sh, write};

const POLICY: &str = "/srv/packages.toml";
const LOG: &str = "/srv/packages.log";

/// Marks both of the registry's hosts.
pub const HOSTS: &str = r#"[network.domains]
"index.example.com:4443" = { action = "allow", packages = ["npm", "pypi", "cargo"] }
"files.example.com:4443" = { action = "allow", packages = ["npm", "pypi", "cargo"] }
"#;
/// Names its indexes.
pub const INDEXES: &str = r#"[packages.indexes]
npm = ["https://index.example.com:4443/js/"]
pypi = ["https://index.example.com:4443/py/"]
cargo = ["https://index.example.com:4443/rs/"]
"#;

/// A proxy, and a way to ask through it.
pub struct Shopper {
    /// The proxy.
    pub server: Server,
}

/// What curl got.
#[derive(Debug)]
pub struct Fetched {
    /// The last response's status.
    pub status: u16,
    /// The heads of all responses.
    pub heads: String,
    /// The last one's body.
    pub body: String,
}

impl Shopper {
    /// Starts a proxy that knows the registry's hosts and indexes, with these further flags.
    pub fn with(flags: &str) -> Self {
        Self::under(&format!("{HOSTS}{INDEXES}"), flags)
    }

    /// Starts a proxy with this policy file.
    pub fn under(policy: &str, flags: &str) -> Self {
        write(POLICY, policy);
        write(LOG, "");
        let flags = format!("--config {POLICY} --log {LOG} {WITH_LAB_CA} {flags}");
        Self {
            server: Server::start(&flags),
        }
    }

    /// Gets a path on the host of the indexes.
    pub fn index(&self, path: &str) -> Fetched {
        self.curl("", &format!("{INDEX_HOST}{path}"))
    }

    /// Gets a path on the host of the files.
    pub fn file(&self, path: &str) -> Fetched {
        self.curl("", &format!("{FILE_HOST}{path}"))
    }

    /// Runs curl with these further options. It follows redirects, and sends the path as it is.
    pub fn curl(&self, options: &str, url: &str) -> Fetched {
        let port = self.server.port;
        write("/srv/body", "");
        let fixed = "-sS -L -g --path-as-is --compressed -o /srv/body -D -";
        let ran = sh(&format!(
            "curl {fixed} -x 127.0.0.1:{port} {options} '{url}'"
        ));
        let heads = ran.ok().out;
        let last = heads.lines().rfind(|line| line.starts_with("HTTP/"));
        let status = last.unwrap().split(' ').nth(1).unwrap();
        let body = std::fs::read("/srv/body").unwrap();
        Fetched {
            status: status.parse().unwrap(),
            body: String::from_utf8_lossy(&body).into_owned(),
            heads,
        }
    }

    /// Waits for the first record about this package URL.
    #[track_caller]
    pub fn record_of(&self, package: &str) -> Value {
        let find = || {
            records(LOG)
                .into_iter()
                .find(|one| one["package"] == package)
        };
        eventually(package, || find().is_some());
        find().unwrap()
    }
}

impl Fetched {
    /// Asserts that the request passed.
    #[track_caller]
    pub fn passes(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.body);
        self
    }

    /// Asserts that the package rules refused it, with a reason that holds `part`.
    #[track_caller]
    pub fn is_refused(&self, part: &str) {
        assert_eq!(self.status, 403, "{}", self.body);
        super::assert_contains(&self.heads, "blocked-by-package-policy");
        super::assert_contains(&self.body, part);
    }

    /// The body of a request that passed.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.passes().body).unwrap()
    }
}
