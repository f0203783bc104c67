//! Registry settings without their tokens.
//!
//! A token for an allowed host is brokered: the settings get a placeholder, and the proxy swaps the
//! token in on downloads. Any other token is left out.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use outgate_matcher::{Decider, Pattern, Policy, Target, Verdict};
use outgate_proxy::Credential;
use outgate_sandbox::{Access, Effect, PathRules, Rank};
use percent_encoding::percent_decode_str;
use regex_lite::{Captures, Regex};
use toml_edit::{DocumentMut, Item};

use crate::context::Context;
use crate::files::read_text;
use crate::registry::{self, looks_secret};
use crate::settings::Settings;

const MAX_SETTINGS_BYTES: u64 = 4 << 20;
const GIT_SETTINGS: &str = "~/.gitconfig|$XDG_CONFIG_HOME/git/config";
const PROXY_SETTINGS: &[&str] = &[
    "proxy",
    "https-proxy",
    "https_proxy",
    "http_proxy",
    "httpproxy",
    "httpsproxy",
];

/// Its groups are the scheme, the login and the host.
static URL_WITH_LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(https?://)([^/\s"'<>]+)@([^/\s"'<>@,]+)"#).expect("the pattern is valid")
});
/// conda keeps a channel's token in its URL's path.
static CONDA_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(://[^/\s]+)/t/[^/\s]+").expect("the pattern is valid"));

/// Hands out placeholders, and collects the credentials behind them.
pub(super) struct Broker<'a> {
    settings: &'a Settings,
    policy: &'a Policy,
    context: &'a Context,
    credentials: Vec<Credential>,
}

pub(super) fn redact_settings(context: &Context, broker: &mut Broker<'_>, paths: &mut PathRules) {
    let mut places = BTreeSet::new();
    places.extend(registry::settings_files(context));
    places.extend(context.all_paths(GIT_SETTINGS));
    let cargo_files = cargo_files(context);
    for path in places.iter().flat_map(|place| registry::files_at(place)) {
        let is_the_users = context.home().is_some_and(|home| path.starts_with(home));
        // What cannot be read as text cannot be cleaned.
        let Ok(mut original) = read_text(&path, MAX_SETTINGS_BYTES) else {
            paths.access(path, Access::DenyRead, Rank::Default);
            continue;
        };
        // Maven's stock file has sample passwords in its comments, and covering it would slow every start.
        if !is_the_users {
            original = without_stretches(&original, "<!--", "-->");
        }
        let mut redacted = Some(original.clone());
        if cargo_files.contains(&path) {
            redacted = broker.cargo_settings(&original);
        }
        let Some(redacted) = redacted else {
            paths.access(path, Access::DenyRead, Rank::Default);
            continue;
        };
        let redacted = broker.text(&redacted);
        // The user's files are copied even when clean, since a login may add a token during the run.
        if is_the_users || redacted != original {
            paths.add(path, Effect::Redact(redacted.into()));
        }
    }
}

/// `text` with the user and password taken out of each URL.
pub(crate) fn without_passwords(text: &str) -> String {
    replace_logins(text, |_| None)
}

fn cargo_files(context: &Context) -> Vec<PathBuf> {
    registry::find("cargo")
        .map(|cargo| cargo.settings_files(context))
        .unwrap_or_default()
}

/// `text` without each stretch from `open` to `close`.
fn without_stretches(text: &str, open: &str, close: &str) -> String {
    let mut kept = String::new();
    for part in text.split_inclusive(close) {
        match part.rsplit_once(open) {
            Some((before, _)) if part.ends_with(close) => kept.push_str(before),
            _ => kept.push_str(part),
        }
    }
    kept
}

/// Replaces each URL's `user:password` with what `replace` gives for the match, or removes it.
fn replace_logins(text: &str, mut replace: impl FnMut(&Captures<'_>) -> Option<String>) -> String {
    // Most texts have no such URL, and compiling the pattern would slow every start.
    if !text
        .lines()
        .any(|line| line.contains('@') && line.contains("://"))
    {
        return text.to_owned();
    }
    let rewrite = |url: &Captures<'_>| match replace(url) {
        Some(login) => format!("{}{login}@{}", &url[1], &url[3]),
        None => format!("{}{}", &url[1], &url[3]),
    };
    URL_WITH_LOGIN.replace_all(text, rewrite).into_owned()
}

impl<'a> Broker<'a> {
    pub(super) fn new(settings: &'a Settings, policy: &'a Policy, context: &'a Context) -> Self {
        Self {
            settings,
            policy,
            context,
            credentials: Vec::new(),
        }
    }

    pub(super) fn finish(self) -> Vec<Credential> {
        self.credentials
    }

    /// What the command gets for a package manager's variable.
    pub(super) fn variable(&mut self, name: &str, value: &str) -> Option<String> {
        if let Some(rest) = name.strip_prefix("CARGO_REGISTRIES_")
            && let Some(registry) = rest.strip_suffix("_TOKEN")
        {
            return self.cargo_token(registry, value);
        }
        if let Some(start) = name.find("//") {
            return self.npm_token(&name[start..], value);
        }
        if looks_secret(name) {
            return None;
        }
        Some(self.urls(value))
    }

    /// Cleans settings in any of the usual formats.
    fn text(&mut self, text: &str) -> String {
        let is_xml = text
            .trim_start_matches(['\u{feff}', ' ', '\r', '\n'])
            .starts_with('<');
        if !is_xml {
            return text
                .split_inclusive('\n')
                .filter_map(|line| self.line(line))
                .collect();
        }
        let mut xml = text.to_owned();
        for element in ["password", "passphrase", "httpHeaders"] {
            xml = without_stretches(&xml, &format!("<{element}>"), &format!("</{element}>"));
        }
        self.urls(&xml)
    }

    fn line(&mut self, line: &str) -> Option<String> {
        // A token that is commented out is still a token.
        let setting = line.trim().trim_start_matches(['#', ';', ' ', '\u{feff}']);
        let separators: &[char] = if setting.trim_start_matches('"').starts_with("//") {
            &['=', ' ']
        } else {
            &['=', ':', ' ']
        };
        let (key, value) = setting.split_once(separators).unwrap_or_default();
        let key = key.trim_matches(['"', ' ', '\t']);
        let value = value.trim_matches(['"', '\'', '=', ' ', '\t']);
        let name = key
            .rsplit([':', '.'])
            .next()
            .unwrap_or(key)
            .to_ascii_lowercase();
        // The machine's proxy is the launcher's business, and the sandbox has its own.
        if PROXY_SETTINGS.contains(&name.as_str()) {
            return None;
        }
        let is_placeholder = self
            .credentials
            .iter()
            .any(|credential| credential.placeholder() == value);
        if is_placeholder || key.starts_with('[') || !names_a_secret(&name) {
            return Some(self.urls(line));
        }
        if !line.trim().starts_with("//") {
            return None;
        }
        Some(format!("{key}={}\n", self.npm_token(key, value)?))
    }

    /// For `//HOST/PATH/:_authToken`, `:_auth` and `:_password`.
    fn npm_token(&mut self, key: &str, value: &str) -> Option<String> {
        let mut secret = value;
        if let Some(rest) = value.strip_prefix("${")
            && let Some(name) = rest.strip_suffix('}')
        {
            let name = name.trim_end_matches('?');
            if self.is_passed_in(name) {
                return Some(value.to_owned());
            }
            secret = self.context.text_variable(name)?;
        }
        let (location, setting) = key.rsplit_once(':')?;
        let hosts = [Target::from_url(&format!("https:{location}")).ok()?];
        match setting {
            "_authToken" | "_auth" => self.placeholder_for(secret, &hosts),
            "_password" => {
                let password = String::from_utf8(BASE64_STANDARD.decode(secret).ok()?).ok()?;
                Some(BASE64_STANDARD.encode(self.placeholder_for(&password, &hosts)?))
            }
            _ => None,
        }
    }

    /// Whether the user has said that the command gets this variable.
    fn is_passed_in(&self, variable: &str) -> bool {
        let environment = &self.settings.environment;
        self.settings
            .credentials
            .iter()
            .any(|rule| rule.variable == variable)
            || environment.keep.iter().any(|name| name == variable)
            || environment.set.iter().any(|(name, _)| name == variable)
    }

    fn urls(&mut self, text: &str) -> String {
        let mut text = text.to_owned();
        if text.contains("/t/") {
            text = CONDA_TOKEN.replace_all(&text, "$1").into_owned();
        }
        replace_logins(&text, |url| self.login(url))
    }

    fn login(&mut self, url: &Captures<'_>) -> Option<String> {
        let (user, secret) = match url[2].split_once(':') {
            Some((user, password)) if !password.is_empty() => (user, password),
            _ => ("", &url[2]),
        };
        // `${TOKEN}` is no secret, and `--credential` fills it with a placeholder.
        if secret.starts_with("${") {
            return Some(url[2].to_owned());
        }
        if !url[1].eq_ignore_ascii_case("https://") {
            return None;
        }
        let secret = percent_decode_str(secret.trim_end_matches(':'))
            .decode_utf8()
            .ok()?;
        let placeholder = self.placeholder_for(&secret, &[Target::from_url(&url[0]).ok()?])?;
        Some(if user.is_empty() {
            placeholder
        } else {
            format!("{user}:{placeholder}")
        })
    }

    fn cargo_settings(&mut self, text: &str) -> Option<String> {
        let mut document: DocumentMut = text.parse().ok()?;
        let mut has_changed = false;
        // The default registry's token is only ever used to publish.
        if let Some(registry) = document
            .get_mut("registry")
            .and_then(Item::as_table_like_mut)
        {
            has_changed |= registry.remove("token").is_some();
        }
        if let Some(registries) = document
            .get_mut("registries")
            .and_then(Item::as_table_like_mut)
        {
            for (name, registry) in registries.iter_mut() {
                let Some(registry) = registry.as_table_like_mut() else {
                    continue;
                };
                let Some(token) = registry.remove("token") else {
                    continue;
                };
                has_changed = true;
                if let Some(token) = token.as_str()
                    && let Some(placeholder) = self.cargo_token(name.get(), token)
                {
                    registry.insert("token", toml_edit::value(placeholder));
                }
            }
        }
        Some(if has_changed {
            document.to_string()
        } else {
            text.to_owned()
        })
    }

    /// cargo sends a token to its registry's index, and to the host of that registry's files.
    fn cargo_token(&mut self, registry: &str, token: &str) -> Option<String> {
        let as_in_variables = |name: &str| name.to_uppercase().replace('-', "_");
        let registry = as_in_variables(registry);
        let files: Vec<DocumentMut> = cargo_files(self.context)
            .iter()
            .filter_map(|path| read_text(path, MAX_SETTINGS_BYTES).ok()?.parse().ok())
            .collect();
        let tables = |key| {
            let found = files
                .iter()
                .filter_map(move |file| file.get(key)?.as_table_like());
            found.flat_map(|table| table.iter())
        };
        let in_files = tables("registries")
            .filter(|(name, _)| as_in_variables(name) == registry)
            .find_map(|(_, table)| table.get("index")?.as_str());
        let in_variable = self
            .context
            .text_variable(&format!("CARGO_REGISTRIES_{registry}_INDEX"));
        let index = in_variable.or(in_files)?;
        if !index.contains("https://") {
            return None;
        }
        let mut hosts = vec![Target::from_url(index).ok()?];
        // Discovery fetches from the registry that replaces the default one, so its hosts are known.
        let replaces_the_default = tables("source")
            .filter_map(|(_, source)| source.get("replace-with")?.as_str())
            .any(|name| as_in_variables(name) == registry);
        if replaces_the_default && let Some(cargo) = self.settings.registry("cargo") {
            for pattern in &cargo.hosts {
                if let Some(host) = pattern.hosts.single() {
                    hosts.push(Target {
                        host,
                        port: pattern.ports.first,
                    });
                }
            }
        }
        self.placeholder_for(token, &hosts)
    }

    /// Gives a placeholder if a rule allows the first of `hosts`, and lets it be inspected.
    fn placeholder_for(&mut self, secret: &str, hosts: &[Target]) -> Option<String> {
        // An enclosing outgate has already swapped this one out, and swaps it back in.
        if self.context.is_nested() && Credential::is_placeholder(secret) {
            return Some(secret.to_owned());
        }
        let Verdict::Allow(permit) = self.policy.judge(hosts.first()?) else {
            return None;
        };
        if permit.opts_out() || matches!(permit.by(), Decider::Unlisted) {
            return None;
        }
        let patterns = hosts.iter().cloned().map(Pattern::from).collect();
        let credential = Credential::new(secret, patterns).ok()?.for_downloads_only();
        let placeholder = credential.placeholder().to_owned();
        self.credentials.push(credential);
        Some(placeholder)
    }
}

fn names_a_secret(setting: &str) -> bool {
    let is_harmless = ["signingkey", "always-auth"].contains(&setting);
    (looks_secret(&setting.replace('-', "_")) && !is_harmless)
        || setting.ends_with("authident")
        || setting.ends_with("extraheader")
}
