//! Hands out placeholders for the logins in managers' settings, and collects the secrets behind them.
//!
//! The proxy swaps a secret in for its own host, and only on downloads.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use outgate_matcher::{Decider, Pattern, Policy, Target, Verdict};
use outgate_proxy::Credential;
use percent_encoding::percent_decode_str;

use crate::context::Context;
use crate::engine;
use crate::registry::{Audience, Encoding, Login, Manager, Reference, Source, UserSettings, urls};
use crate::settings::Settings;

const HTTPS_PORT: u16 = 443;
/// Each credential costs the proxy a check on every connection.
const MAX_LOGINS: usize = 256;

pub(super) struct Broker<'a> {
    settings: &'a Settings,
    policy: &'a Policy,
    context: &'a Context,
    user_settings: &'a UserSettings,
    pub(super) credentials: Vec<Credential>,
    /// The hosts of those credentials, with each manager that may send them.
    pub(super) hosts: Vec<(&'static Manager, Target)>,
    /// The variables that a login turned out to be kept in, whatever they are called.
    pub(super) secret_variables: BTreeSet<String>,
}

/// What the command gets for a login.
pub(super) enum StandIn {
    /// The text as it is, which holds no secret.
    Original,
    /// This text, which has a placeholder for the secret.
    Text(String),
}

/// Why a login cannot be brokered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    UnknownHost,
    NotAllowed,
    Uninspected,
    NotHttps,
    Encrypted,
    InPath,
    Malformed,
    TooMany,
    InOtherHome,
}

impl<'a> Broker<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        policy: &'a Policy,
        context: &'a Context,
        user_settings: &'a UserSettings,
    ) -> Self {
        Self {
            settings,
            policy,
            context,
            user_settings,
            credentials: Vec::new(),
            hosts: Vec::new(),
            secret_variables: BTreeSet::new(),
        }
    }

    /// `written` is the login as it stands in `source`.
    pub(super) fn stand_in(
        &mut self,
        written: &str,
        login: &Login,
        source: &Source,
    ) -> Result<StandIn, Obstacle> {
        let Some(text) = self.resolve(written, source) else {
            return Ok(StandIn::Original);
        };
        let secret_part = match login.encoding {
            Encoding::Pair | Encoding::AsInUrl => urls::secret_in_pair(&text),
            _ if text.starts_with("Bearer ") => "Bearer ".len()..text.len(),
            _ => 0..text.len(),
        };
        let mut secret = text[secret_part.clone()].to_owned();
        if text == written {
            let Some(resolved) = self.resolve(&secret, source) else {
                return Ok(StandIn::Original);
            };
            secret = resolved;
        }
        let secret = decoded(&secret, login.encoding)?;
        let mut placeholder = self.placeholder_for(&secret, &login.audience, source)?;
        if login.encoding == Encoding::Base64 {
            placeholder = BASE64_STANDARD.encode(placeholder);
        }
        let mut stand_in = text;
        stand_in.replace_range(secret_part, &placeholder);
        Ok(StandIn::Text(stand_in))
    }

    /// What `written` stands for, or `None` if the command may see it as it is.
    fn resolve(&mut self, written: &str, source: &Source) -> Option<String> {
        let mut text = written.to_owned();
        if let Some(Reference { variable, default }) = Reference::parse(written, self.context) {
            text = default.to_owned();
            // The project must not choose which of the user's variables are sent to a host.
            if source.is_trusted
                && !self.is_passed_in(variable)
                && let Some(value) = self.context.variable(variable)
            {
                self.secret_variables.insert(variable.to_owned());
                text = value.to_string_lossy().into_owned();
            }
        }
        let text = text.trim();
        (!text.is_empty()).then(|| text.to_owned())
    }

    /// Whether the user has said that the command gets this variable.
    fn is_passed_in(&self, variable: &str) -> bool {
        let environment = &self.settings.environment;
        let mut credentials = self.settings.credentials.iter();
        credentials.any(|rule| rule.variable == variable)
            || environment.keep.iter().any(|name| name == variable)
            || environment.set.iter().any(|(name, _)| name == variable)
    }

    fn placeholder_for(
        &mut self,
        secret: &str,
        audience: &Audience,
        source: &Source,
    ) -> Result<String, Obstacle> {
        // An enclosing outgate has already swapped this one out, and swaps it back in.
        if self.context.is_nested() && Credential::is_placeholder(secret) {
            return Ok(secret.to_owned());
        }
        if source.is_in_other_home {
            return Err(Obstacle::InOtherHome);
        }
        let mut hosts = self.hosts_of(audience, source)?;
        let first = hosts.first().ok_or(Obstacle::UnknownHost)?;
        let first_verdict = self.check_inspected(first);
        hosts.retain(|host| self.check_inspected(host).is_ok());
        if hosts.is_empty() {
            first_verdict?;
        }
        if self.credentials.len() == MAX_LOGINS {
            return Err(Obstacle::TooMany);
        }
        let patterns = hosts.iter().cloned().map(Pattern::from).collect();
        let credential = Credential::new(secret, patterns).map_err(|_| Obstacle::Malformed)?;
        let placeholder = credential.placeholder().to_owned();
        // The manager itself sends its login to a local registry in the clear.
        let credential = credential.with_cleartext_on_loopback();
        self.credentials.push(credential.for_downloads_only());
        for host in hosts {
            for &manager in &source.readers {
                self.hosts.push((manager, host.clone()));
            }
        }
        Ok(placeholder)
    }

    fn hosts_of(&self, audience: &Audience, source: &Source) -> Result<Vec<Target>, Obstacle> {
        let mut discovered = Vec::new();
        let mut named_in_settings = Vec::new();
        for &manager in &source.readers {
            if let Some(registry) = self.settings.registry(manager.name) {
                discovered.extend(registry.targets());
                named_in_settings.extend(self.user_settings.registries(manager, self.context));
            }
        }
        discovered.sort();
        discovered.dedup();
        match audience {
            Audience::Url(url) => Ok(vec![safe_target(url)?]),
            Audience::UrlAndItsFiles(url) => {
                // The other registries in the settings have tokens of their own.
                discovered.retain(|target| !named_in_settings.contains(target));
                discovered.insert(0, safe_target(url)?);
                Ok(discovered)
            }
            Audience::Machine(name) => {
                let usual = Target::parse(name, Some(HTTPS_PORT));
                let usual = usual.map_err(|_| Obstacle::UnknownHost)?;
                discovered.retain(|target| target.host == usual.host);
                discovered.insert(0, usual);
                Ok(discovered)
            }
            Audience::DefaultRegistry => {
                discovered.retain(|target| !named_in_settings.contains(target));
                if discovered.len() > 1 {
                    return Err(Obstacle::UnknownHost);
                }
                Ok(discovered)
            }
            Audience::Unknown => Err(Obstacle::UnknownHost),
        }
    }

    /// The proxy can only swap a secret in where a rule allows the host, and lets it be inspected.
    fn check_inspected(&self, target: &Target) -> Result<(), Obstacle> {
        let Verdict::Allow(permit) = self.policy.judge(target) else {
            return Err(Obstacle::NotAllowed);
        };
        if matches!(permit.by(), Decider::Unlisted) {
            return Err(Obstacle::NotAllowed);
        }
        if permit.opts_out() {
            return Err(Obstacle::Uninspected);
        }
        Ok(())
    }
}

/// The target of `url`, if nobody on a network could read a secret on its way there.
fn safe_target(url: &str) -> Result<Target, Obstacle> {
    let url = urls::find(url).into_iter().next();
    let url = url.ok_or(Obstacle::UnknownHost)?;
    let target = url.target();
    let is_local = target
        .as_ref()
        .is_some_and(|target| engine::is_localhost(&target.host));
    let is_safe = url.is_https() || (url.is_http() && is_local);
    if !is_safe {
        return Err(Obstacle::NotHttps);
    }
    target.ok_or(Obstacle::UnknownHost)
}

fn decoded(secret: &str, encoding: Encoding) -> Result<String, Obstacle> {
    let bytes = match encoding {
        Encoding::Plain | Encoding::Pair => return Ok(secret.to_owned()),
        Encoding::AsInUrl => percent_decode_str(secret).collect(),
        Encoding::Base64 => BASE64_STANDARD
            .decode(secret)
            .map_err(|_| Obstacle::Malformed)?,
        Encoding::Encrypted => return Err(Obstacle::Encrypted),
    };
    String::from_utf8(bytes).map_err(|_| Obstacle::Malformed)
}

impl Obstacle {
    /// The cause and the fix.
    pub(super) fn explanation(self) -> &'static str {
        match self {
            Self::UnknownHost => {
                "your own settings name no one host for it; name its registry there, \
                 or use --credential VARIABLE=HOST"
            }
            Self::NotAllowed => "no rule allows its host; add one with --allow if you need it",
            Self::Uninspected => "a rule keeps its host from being inspected",
            Self::NotHttps => {
                "a secret is only swapped in over HTTPS or on localhost; \
                 --read FILE or --env VARIABLE shows the command the real one"
            }
            Self::Encrypted => {
                "it is encrypted; write it as ${env.VARIABLE}, and put the password in that variable"
            }
            Self::InPath => "it is in a URL's path, where it cannot be swapped in; use .netrc",
            Self::Malformed => "its value is not valid text",
            Self::TooMany => "there are more logins than can be brokered",
            Self::InOtherHome => "it is in your account's home, and HOME names another",
        }
    }
}
