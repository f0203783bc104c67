//! Swaps the placeholders in a request for their secrets, and refuses any other credential.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use outgate_matcher::{Host, Permit, Request, Target};
use parking_lot::Mutex;

use super::{Credential, field};
use crate::Refusal;
use crate::secrets::Secrets;
use crate::stream::Transport;

/// A client chooses its hosts, so it could otherwise cause any number of warnings.
const MAX_WARNINGS: usize = 32;
/// It chooses the names of its fields too.
const MAX_NAME_SHOWN: usize = 64;

const FOREIGN: Refusal =
    Refusal::Credential("the request carries a credential other than the placeholder");
const FOREIGN_KEY: Refusal = Refusal::Credential(
    "a header that carries keys or tokens holds something other than the placeholder",
);
const NOT_OVER_TLS: Refusal = Refusal::Credential("a credential is sent only over verified TLS");

/// One tenant's credentials.
pub(crate) struct Broker {
    credentials: Vec<Arc<Credential>>,
    /// The warnings that have been given: each one's kind, placeholder and host.
    warned: Mutex<HashSet<(Warning, String, Host)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Warning {
    Withheld,
    Unswapped,
}

/// A field that holds a credential's placeholder.
struct PlaceholderField<'a> {
    name: HeaderName,
    credential: &'a Credential,
    offered: String,
    real: String,
}

impl Broker {
    pub(crate) fn new(credentials: Vec<Credential>) -> Self {
        Self {
            credentials: credentials.into_iter().map(Arc::new).collect(),
            warned: Mutex::default(),
        }
    }

    /// Another broker, which has these credentials and `more`.
    pub(crate) fn with(&self, more: &[Arc<Credential>]) -> Self {
        Self {
            credentials: [&self.credentials, more].concat(),
            warned: Mutex::default(),
        }
    }

    /// Swaps the placeholders in `headers`. `transport` is how the request will reach the origin.
    ///
    /// Returns the secrets to keep out of the response, or `None` if the target has no credential.
    pub(crate) fn swap(
        &self,
        permit: &Permit<'_>,
        request: &Request<'_>,
        transport: Transport,
        headers: &mut HeaderMap,
    ) -> Result<Option<Secrets>, Refusal> {
        let target = permit.target();
        let applying: Vec<_> = self.applying_to(target).collect();
        if applying.is_empty() {
            self.warn_of_unswapped(target, request, headers);
            return Ok(None);
        }
        // An origin may repeat a secret from an earlier request, so all of its responses are checked.
        let mut secrets = Secrets::default();
        for credential in &applying {
            secrets.add(credential.secret.clone());
        }
        for holder in placeholder_fields(&applying, headers)? {
            if !holder.credential.may_travel(target, transport) {
                return Err(NOT_OVER_TLS);
            }
            if holder.credential.downloads_only && !permit.is_download(request) {
                let message = format_args!(
                    "the token in your settings for {target} is for downloads only; use --credential to publish"
                );
                self.warn_once(Warning::Withheld, holder.credential, target, message);
                headers.remove(holder.name);
            } else {
                holder.swap(headers, &mut secrets)?;
            }
        }
        self.warn_of_unswapped(target, request, headers);
        Ok(Some(secrets))
    }

    pub(crate) fn has_credential_for(&self, target: &Target) -> bool {
        self.applying_to(target).next().is_some()
    }

    pub(crate) fn placeholder_for(&self, target: &Target) -> Option<&str> {
        self.applying_to(target).next().map(Credential::placeholder)
    }

    /// Whether one of the target's credentials goes only with downloads.
    pub(crate) fn limits_to_downloads(&self, target: &Target) -> bool {
        self.applying_to(target)
            .any(|credential| credential.downloads_only)
    }

    fn applying_to(&self, target: &Target) -> impl Iterator<Item = &Credential> {
        self.credentials
            .iter()
            .map(Arc::as_ref)
            .filter(|credential| credential.applies_to(target))
    }

    /// The origin will refuse a placeholder, and its answer will not tell the user why.
    fn warn_of_unswapped(&self, target: &Target, request: &Request<'_>, headers: &HeaderMap) {
        for credential in &self.credentials {
            let Some(advice) = advice_if_unswapped(credential, target, request, headers) else {
                continue;
            };
            let label = credential.name.as_deref().unwrap_or("a brokered token");
            let message =
                format_args!("the placeholder for {label} went to {target} unswapped, {advice}");
            self.warn_once(Warning::Unswapped, credential, target, message);
        }
    }

    fn warn_once(
        &self,
        kind: Warning,
        credential: &Credential,
        target: &Target,
        message: impl Display,
    ) {
        let key = (kind, credential.placeholder.clone(), target.host.clone());
        let mut warned = self.warned.lock();
        let is_new = warned.len() < MAX_WARNINGS && warned.insert(key);
        drop(warned);
        if is_new {
            tracing::warn!("{message}");
        }
    }
}

/// Finds the fields that carry keys. One that is for logins must hold a placeholder, and appear only once.
fn placeholder_fields<'a>(
    applying: &[&'a Credential],
    headers: &HeaderMap,
) -> Result<Vec<PlaceholderField<'a>>, Refusal> {
    let mut found = Vec::new();
    for (name, value) in headers {
        let carries = |credential: &&Credential| credential.carrier(name).is_some();
        if !applying.iter().any(carries) {
            continue;
        }
        let is_repeated = headers.get_all(name).iter().nth(1).is_some();
        // Some clients send an empty field when they have no key.
        if value.is_empty() && name != AUTHORIZATION && !is_repeated {
            continue;
        }
        match PlaceholderField::find(applying, name, value) {
            Some(holder) if !is_repeated => found.push(holder),
            _ if name == AUTHORIZATION => return Err(FOREIGN),
            None if !is_for_logins(applying, name) => {}
            _ => return Err(FOREIGN_KEY),
        }
    }
    Ok(found)
}

fn is_for_logins(applying: &[&Credential], name: &HeaderName) -> bool {
    let lists_it =
        |credential: &&Credential| credential.carrier(name) == Some(field::Carrier::Listed);
    field::is_known_key(name.as_str()) || applying.iter().any(lists_it)
}

impl<'a> PlaceholderField<'a> {
    fn find(applying: &[&'a Credential], name: &HeaderName, value: &HeaderValue) -> Option<Self> {
        let offered = value.to_str().ok()?;
        applying.iter().find_map(|&credential| {
            let carrier = credential.carrier(name)?;
            let placeholder = &credential.placeholder;
            Some(Self {
                real: field::reveal(offered, carrier, placeholder, &credential.secret)?,
                name: name.clone(),
                credential,
                offered: offered.to_owned(),
            })
        })
    }

    fn swap(self, headers: &mut HeaderMap, secrets: &mut Secrets) -> Result<(), Refusal> {
        let credential = self.credential;
        // The origin could also repeat the secret in base64, with or without the padding.
        if let Some(pair) = self.real.strip_prefix("Basic ") {
            secrets.add(pair.trim_end_matches('=').to_owned());
        }
        secrets.add(BASE64_STANDARD_NO_PAD.encode(&credential.secret));
        secrets.note_swap(&self.real, &self.offered);
        secrets.note_swap(&credential.secret, &credential.placeholder);

        let mut real = HeaderValue::try_from(self.real).map_err(|_| FOREIGN)?;
        real.set_sensitive(true);
        headers.insert(self.name, real);
        Ok(())
    }
}

/// Says where the request still holds the credential's placeholder, if it does, and what to do.
fn advice_if_unswapped(
    credential: &Credential,
    target: &Target,
    request: &Request<'_>,
    headers: &HeaderMap,
) -> Option<String> {
    let placeholder = credential.placeholder.as_str();
    let holder = headers.iter().find(|(_, value)| holds(value, placeholder));
    let Some((name, _)) = holder else {
        let query = request.query.unwrap_or_default();
        if request.path.contains(placeholder) || query.contains(placeholder) {
            return Some("in the URL; only a header can carry a brokered token".to_owned());
        }
        return None;
    };
    let fix = if !credential.applies_to(target) {
        "if that host should get the token, add it to the credential's hosts".to_owned()
    } else if credential.name.is_some() {
        format!(
            "if the host expects it there, add `headers = [\"{:.MAX_NAME_SHOWN$}\"]` to its entry under [credentials]",
            name.as_str()
        )
    } else {
        "if the host expects it there, name the token under [credentials], with `headers`"
            .to_owned()
    };
    Some(format!(
        "in the header {:.MAX_NAME_SHOWN$}; {fix}",
        name.as_str()
    ))
}

fn holds(value: &HeaderValue, placeholder: &str) -> bool {
    let text = String::from_utf8_lossy(value.as_bytes());
    match field::basic_pair(&text) {
        Some(pair) => pair.contains(placeholder),
        None => text.contains(placeholder),
    }
}
