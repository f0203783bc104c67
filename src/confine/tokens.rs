//! Registry settings without their tokens.
//!
//! A token for an allowed host is brokered: the settings get a placeholder, and the proxy swaps the
//! token in on downloads. Any other token is left out.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use outgate_matcher::{Decider, Pattern, Policy, Target, Verdict};
use outgate_proxy::Credential;
use outgate_sandbox::{Access, Layout, Rank};
use percent_encoding::percent_decode_str;
use regex_lite::{Captures, Regex};
use toml_edit::{DocumentMut, Item};

use crate::config::{Settings, read_text};
use crate::engine::Named;
use crate::places;
use crate::registry::{self, looks_secret};

const MAX_SETTINGS_BYTES: u64 = 4 << 20;
const GIT_SETTINGS: &str = "~/.gitconfig|$XDG_CONFIG_HOME/git/config";

macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
        &*REGEX
    }};
}

pub(super) struct Broker<'a> {
    settings: &'a Settings,
    policy: &'a Policy,
    named: &'a [Named],
    credentials: Vec<Credential>,
}

pub(super) fn redact_settings(layout: &mut Layout, broker: &mut Broker<'_>) {
    let mut files: Vec<_> = registry::settings_files()
        .into_iter()
        .chain(places::all(GIT_SETTINGS))
        .collect();
    files.sort();
    files.dedup();
    files.retain(|path| layout.exists(path));
    let (cargo_files, home) = (registry::cargo_files(), std::env::home_dir());
    let in_folders: Vec<_> = files
        .iter()
        .flat_map(|path| path.read_dir())
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    for path in files
        .iter()
        .chain(&in_folders)
        .filter(|path| path.is_file())
    {
        // The user's files are copied even when clean, since a login may add a token during the run.
        let is_own = home.as_ref().is_some_and(|home| path.starts_with(home));
        let redact = |text: String| {
            // Maven's stock file has sample passwords in its comments, and covering it would slow every start.
            let text = if is_own {
                text
            } else {
                without(text, "<!--", "-->")
            };
            let redacted = if cargo_files.contains(path) {
                broker.cargo_settings(&text)?
            } else {
                text.clone()
            };
            Some((broker.text(&redacted), text))
        };
        match read_text(path, MAX_SETTINGS_BYTES).ok().and_then(redact) {
            Some((redacted, text)) if is_own || redacted != text => {
                layout.redact(path, redacted.into())
            }
            Some(_) => {}
            // What cannot be read as text cannot be cleaned.
            None => layout.rule(path, Access::DenyRead, Rank::Default),
        }
    }
}

/// `text` with the user and password taken out of each URL.
pub(crate) fn without_passwords(text: &str) -> String {
    urls(text, |_| None)
}

fn without_element(xml: String, name: &str) -> String {
    without(xml, &format!("<{name}>"), &format!("</{name}>"))
}

/// `text` without each stretch from `open` to `close`.
fn without(text: String, open: &str, close: &str) -> String {
    let parts = text.split_inclusive(close);
    parts
        .map(|part| {
            part.rsplit_once(open)
                .filter(|_| part.ends_with(close))
                .map_or(part, |(before, _)| before)
        })
        .collect()
}

/// Replaces each URL's `user:password` with what `replace` gives for the match, or removes it.
fn urls(text: &str, mut replace: impl FnMut(&Captures<'_>) -> Option<String>) -> String {
    if !text
        .lines()
        .any(|line| line.contains('@') && line.contains("://"))
    {
        return text.to_owned();
    }
    let with_user = regex!(r#"(?i)(https?://)([^/\s"'<>]+)@([^/\s"'<>@,]+)"#);
    let rewrite = |url: &Captures<'_>| {
        format!(
            "{}{}{}",
            &url[1],
            replace(url).map(|user| user + "@").unwrap_or_default(),
            &url[3]
        )
    };
    with_user.replace_all(text, rewrite).into_owned()
}

impl<'a> Broker<'a> {
    pub(super) fn new(settings: &'a Settings, policy: &'a Policy, named: &'a [Named]) -> Self {
        Self {
            settings,
            policy,
            named,
            credentials: Vec::new(),
        }
    }

    pub(super) fn finish(self) -> Vec<Credential> {
        self.credentials
    }

    /// What the command gets for a package manager's variable.
    pub(super) fn variable(&mut self, name: &str, value: &str) -> Option<String> {
        match name
            .strip_prefix("CARGO_REGISTRIES_")
            .and_then(|rest| rest.strip_suffix("_TOKEN"))
        {
            Some(registry) => self.cargo_token(registry, value),
            None if name.contains("//") => self.npm_token(&name[name.find("//")?..], value),
            None => (!looks_secret(name)).then(|| self.urls(value)),
        }
    }

    /// Settings in any of the usual formats, line by line.
    fn text(&mut self, text: &str) -> String {
        if text
            .trim_start_matches(['\u{feff}', ' ', '\r', '\n'])
            .starts_with('<')
        {
            return self.urls(
                &["password", "passphrase", "httpHeaders"]
                    .into_iter()
                    .fold(text.to_owned(), without_element),
            );
        }
        text.split_inclusive('\n')
            .filter_map(|line| self.line(line))
            .collect()
    }

    fn line(&mut self, line: &str) -> Option<String> {
        // A token that is commented out is still a token.
        let setting = line.trim().trim_start_matches(['#', ';', ' ', '\u{feff}']);
        let (key, value) = match setting.trim_start_matches('"').starts_with("//") {
            true => setting.split_once(['=', ' ']),
            false => setting.split_once(['=', ':', ' ']),
        }
        .unwrap_or(("", ""));
        let (key, value) = (
            key.trim_matches(['"', ' ', '\t']),
            value.trim_matches(['"', '\'', '=', ' ', '\t']),
        );
        let name = key
            .rsplit([':', '.'])
            .next()
            .unwrap_or(key)
            .to_ascii_lowercase();
        let holds_secret = (looks_secret(&name.replace('-', "_"))
            && !["signingkey", "always-auth"].contains(&&*name))
            || ["authident", "extraheader"]
                .iter()
                .any(|word| name.ends_with(word));
        let is_ours = self
            .credentials
            .iter()
            .any(|credential| credential.placeholder() == value);
        match name.as_str() {
            // The machine's proxy is the launcher's business, and the sandbox has its own.
            "proxy" | "https-proxy" | "https_proxy" | "http_proxy" | "httpproxy" | "httpsproxy" => {
                None
            }
            _ if is_ours || key.starts_with('[') || !holds_secret => Some(self.urls(line)),
            _ if line.trim().starts_with("//") => self
                .npm_token(key, value)
                .map(|value| format!("{key}={value}\n")),
            _ => None,
        }
    }

    /// For `//HOST/PATH/:_authToken`, `:_auth` and `:_password`.
    fn npm_token(&mut self, key: &str, value: &str) -> Option<String> {
        let variable = value
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
            .map(|name| name.trim_end_matches('?'));
        let is_passed_in = |name: &str| {
            let environment = &self.settings.environment;
            let set = environment.set.iter().map(|(name, _)| name);
            self.named
                .iter()
                .map(|named| &named.variable)
                .chain(&environment.keep)
                .chain(set)
                .any(|known| known == name)
        };
        let secret = match variable {
            Some(name) if is_passed_in(name) => return Some(value.to_owned()),
            Some(name) => std::env::var(name).ok()?,
            None => value.to_owned(),
        };
        let (location, setting) = key.rsplit_once(':')?;
        let hosts = [Target::from_url(&format!("https:{location}")).ok()?];
        match setting {
            "_authToken" | "_auth" => self.broker(&secret, &hosts),
            "_password" => {
                let password = String::from_utf8(BASE64_STANDARD.decode(secret).ok()?).ok()?;
                self.broker(&password, &hosts)
                    .map(|placeholder| BASE64_STANDARD.encode(placeholder))
            }
            _ => None,
        }
    }

    fn urls(&mut self, text: &str) -> String {
        // conda keeps a channel's token in its URL's path.
        let text = if text.contains("/t/") {
            regex!(r"(://[^/\s]+)/t/[^/\s]+").replace_all(text, "$1")
        } else {
            text.into()
        };
        urls(&text, |url| {
            let (user, secret) = url[2]
                .split_once(':')
                .filter(|(_, password)| !password.is_empty())
                .unwrap_or(("", &url[2]));
            // `${TOKEN}` is no secret, and `--credential` fills it with a placeholder.
            if secret.starts_with("${") {
                return Some(url[2].to_owned());
            }
            let target = Target::from_url(&url[0])
                .ok()
                .filter(|_| url[1].eq_ignore_ascii_case("https://"))?;
            let placeholder = self.broker(
                &percent_decode_str(secret.trim_end_matches(':'))
                    .decode_utf8()
                    .ok()?,
                &[target],
            )?;
            Some(if user.is_empty() {
                placeholder
            } else {
                format!("{user}:{placeholder}")
            })
        })
    }

    fn cargo_settings(&mut self, text: &str) -> Option<String> {
        let mut document: DocumentMut = text.parse().ok()?;
        // This one is only ever used to publish.
        let mut changed = document
            .get_mut("registry")
            .and_then(Item::as_table_like_mut)
            .and_then(|it| it.remove("token"))
            .is_some();
        for (name, registry) in document
            .get_mut("registries")
            .and_then(Item::as_table_like_mut)
            .into_iter()
            .flat_map(|it| it.iter_mut())
        {
            let Some(registry) = registry.as_table_like_mut() else {
                continue;
            };
            let Some(token) = registry.remove("token") else {
                continue;
            };
            changed = true;
            if let Some(placeholder) = token
                .as_str()
                .and_then(|token| self.cargo_token(name.get(), token))
            {
                registry.insert("token", toml_edit::value(placeholder));
            }
        }
        Some(if changed {
            document.to_string()
        } else {
            text.to_owned()
        })
    }

    /// cargo sends a token to its registry's index, and to where that keeps its files.
    fn cargo_token(&mut self, registry: &str, token: &str) -> Option<String> {
        let spelled = |name: &str| name.to_uppercase().replace('-', "_");
        let files: Vec<DocumentMut> = registry::cargo_files()
            .iter()
            .filter_map(|path| read_text(path, MAX_SETTINGS_BYTES).ok()?.parse().ok())
            .collect();
        let tables = |key| {
            files
                .iter()
                .filter_map(move |file| file.get(key)?.as_table_like())
                .flat_map(|table| table.iter())
        };
        let configured =
            tables("registries").filter(|(name, _)| spelled(name) == spelled(registry));
        let configured = configured
            .filter_map(|(_, table)| table.get("index")?.as_str().map(str::to_owned))
            .next();
        let index = std::env::var(format!("CARGO_REGISTRIES_{}_INDEX", spelled(registry)))
            .ok()
            .or(configured)?;
        let mut hosts = vec![
            Target::from_url(&index)
                .ok()
                .filter(|_| index.contains("https://"))?,
        ];
        // Discovery fetches from the registry that replaces the default one, so its hosts are known.
        if tables("source").any(|(_, source)| {
            source
                .get("replace-with")
                .and_then(Item::as_str)
                .map(spelled)
                == Some(spelled(registry))
        }) {
            let discovered = self
                .settings
                .rules
                .iter()
                .filter(|rule| rule.origin.source.ends_with("/registries/cargo.toml"));
            hosts.extend(discovered.filter_map(|rule| {
                Some(Target {
                    host: rule.pattern.hosts.single()?,
                    port: rule.pattern.ports.first,
                })
            }));
        }
        self.broker(token, &hosts)
    }

    /// The placeholder for `secret`, if a rule allows the first of `hosts` and lets it be inspected.
    fn broker(&mut self, secret: &str, hosts: &[Target]) -> Option<String> {
        // An enclosing outgate has already swapped this one out, and swaps it back in.
        if places::is_nested() && secret.starts_with("outgate_") {
            return Some(secret.to_owned());
        }
        let Verdict::Allow(permit) = self.policy.judge(hosts.first()?) else {
            return None;
        };
        if permit.opts_out() || matches!(permit.by(), Decider::Unlisted) {
            return None;
        }
        let credential =
            Credential::new(secret, hosts.iter().cloned().map(Pattern::from).collect())
                .ok()?
                .for_downloads_only();
        let placeholder = credential.placeholder().to_owned();
        self.credentials.push(credential);
        Some(placeholder)
    }
}
