//! Shows the command the managers' settings without their secrets and proxies.
//!
//! A login gets a placeholder where the [`Broker`] can give one. Any other secret is left out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use outgate_matcher::Unlisted;
use outgate_sandbox::{Access, Effect, PathRules, Rank, resolve};

use super::broker::{Broker, Obstacle, StandIn};
use crate::context::Context;
use crate::registry::format::{Edit, Entry, Format};
use crate::registry::{
    Audience, Encoding, Location, Login, Manager, Role, Source, Unusable, UserSettings,
    mentions_a_secret, secret_options, urls,
};
use crate::settings::{PathAction, Settings};

/// The work on one source.
struct Redaction<'a, 'b> {
    source: &'a Source,
    broker: &'a mut Broker<'b>,
    has_placeholder: bool,
    /// The logins that are left out, each by its host or its key.
    dropped: BTreeMap<Obstacle, Vec<String>>,
}

/// What the command gets in place of a source.
struct Redacted {
    content: Vec<u8>,
    has_changed: bool,
    has_placeholder: bool,
}

/// Covers each file of settings. Returns the credential stores that are shown, with placeholders.
pub(super) fn redact_files(
    user_settings: &UserSettings,
    settings: &Settings,
    context: &Context,
    broker: &mut Broker<'_>,
    paths: &mut PathRules,
) -> Vec<PathBuf> {
    let opened = opened_by_the_user(settings, context);
    let is_opened = |path: &Path| !opened.is_empty() && opened.contains(&resolve(path).path);
    let mut shown_stores = Vec::new();
    for source in &user_settings.sources {
        let Some(path) = source.location.path() else {
            continue;
        };
        // The user's rule wins over this one, and a host with a placeholder would refuse the real token.
        if is_opened(path) {
            paths.add(path, Effect::Redact(Vec::new()));
            continue;
        }
        let is_store = matches!(source.location, Location::Store(_));
        let redacted = redact(source, settings, broker);
        let Some(redacted) = redacted.filter(|redacted| redacted.has_placeholder || !is_store)
        else {
            paths.access(path, Access::DenyRead, Rank::Default);
            continue;
        };
        if is_store {
            shown_stores.push(resolve(path).path);
        }
        // The user's files are copied even when clean, since a login may add a token during the run.
        let is_the_users = context.home().is_some_and(|home| path.starts_with(home));
        if is_the_users || redacted.has_changed {
            paths.add(path, Effect::Redact(redacted.content));
        }
    }
    for unusable in &user_settings.unusable {
        if let Some(path) = unusable.location.path() {
            paths.access(path, Access::DenyRead, Rank::Default);
            if !is_opened(path) {
                report_unusable(unusable, settings);
            }
        }
    }
    report_closed_stores(settings, context, is_opened);
    shown_stores
}

/// What the command gets for a manager's variable, or `None` if that is to be dropped.
pub(super) fn redact_variable(
    source: &Source,
    settings: &Settings,
    broker: &mut Broker<'_>,
) -> Option<OsString> {
    let redacted = redact(source, settings, broker)?;
    if redacted.has_changed && redacted.content.is_empty() {
        return None;
    }
    Some(OsString::from_vec(redacted.content))
}

/// The edits that leave a manager with no proxy but the sandbox's own.
pub(super) fn proxy_removals(source: &Source) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (entry, role) in source.entries() {
        if matches!(role, Role::Proxy(..) | Role::PartOfProxy) {
            edits.push(source.document.remove(entry));
        }
    }
    edits
}

/// The paths that `--read` or `--write` names.
fn opened_by_the_user(settings: &Settings, context: &Context) -> Vec<PathBuf> {
    let mut opened = Vec::new();
    for rule in &settings.paths {
        if matches!(rule.action, PathAction::Read | PathAction::Write)
            && let Ok(project) = context.project()
            && let Ok(path) = context.user_path(&rule.path, rule.start(project))
        {
            opened.push(resolve(&path).path);
        }
    }
    opened
}

fn report_unusable(unusable: &Unusable, settings: &Settings) {
    let cause = unusable.cause.root_cause();
    // What the user may not read, the command could not have read either. So nothing is lost.
    let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
    if kind == Some(io::ErrorKind::PermissionDenied) && !is_named(&unusable.readers, settings) {
        return;
    }
    let location = &unusable.location;
    tracing::warn!("{location} is hidden from the command, because it may hold secrets: {cause}");
}

fn report_closed_stores(settings: &Settings, context: &Context, is_opened: impl Fn(&Path) -> bool) {
    for registry in &settings.registries {
        let places = registry.manager.closed_logins.iter();
        for store in places.flat_map(|place| context.all_paths(place)) {
            if store.exists() && !is_opened(&store) {
                tracing::warn!(
                    "{}: these logins cannot be brokered, and are left out; --read shows them to the command",
                    store.display()
                );
            }
        }
    }
}

fn is_named(managers: &[&Manager], settings: &Settings) -> bool {
    let mut names = managers.iter().map(|manager| manager.name);
    names.any(|name| settings.registry(name).is_some())
}

/// Gives `None` if the source must be hidden whole.
fn redact(source: &Source, settings: &Settings, broker: &mut Broker<'_>) -> Option<Redacted> {
    let mut redaction = Redaction {
        source,
        broker,
        has_placeholder: false,
        dropped: BTreeMap::new(),
    };
    let edits = redaction.edits();
    let location = &source.location;
    if is_named(&source.readers, settings) {
        // `.netrc` serves many programs, so a login for a closed host is most likely another's.
        let closes_unlisted = settings.unlisted.unwrap_or_default() == Unlisted::Deny;
        if source.document.format == Format::Netrc && closes_unlisted {
            redaction.dropped.remove(&Obstacle::NotAllowed);
        }
        for (obstacle, logins) in &redaction.dropped {
            tracing::warn!(
                "{location}: the login for {} is left out, because {}",
                logins.join(", "),
                obstacle.explanation()
            );
        }
    }
    let has_changed = !edits.is_empty();
    match source.document.edited(edits) {
        Ok(content) => Some(Redacted {
            content,
            has_changed,
            has_placeholder: redaction.has_placeholder,
        }),
        Err(error) => {
            tracing::warn!("{location} is hidden from the command: {error}");
            None
        }
    }
}

impl Redaction<'_, '_> {
    fn edits(&mut self) -> Vec<Edit> {
        let document = &self.source.document;
        let mut edits = proxy_removals(self.source);
        for (entry, role) in self.source.entries() {
            match role {
                Role::Proxy(..) | Role::PartOfProxy => {}
                Role::Secret => edits.push(document.remove(entry)),
                Role::Login(login) => edits.append(&mut self.login(entry, login)),
                Role::Plain
                | Role::Registry
                | Role::Links
                | Role::Toolchains
                | Role::NoProxy(_)
                | Role::Roots(_) => {
                    let mut in_value = self.logins_in_urls(&entry.value);
                    in_value.append(&mut secret_options(&entry.value, self.source));
                    edits.append(&mut document.edit_value(entry, in_value));
                }
            }
        }
        for stretch in document.structure() {
            for mut edit in self.logins_in_urls(&document.text()[stretch.clone()]) {
                edit.shift(stretch.start);
                edits.push(edit);
            }
        }
        for comment in document.comment_blocks() {
            if self.may_hold_a_secret(&document.text()[comment.clone()]) {
                edits.push(Edit::cut(comment));
            }
        }
        edits
    }

    fn login(&mut self, entry: &Entry, login: &Login) -> Vec<Edit> {
        let document = &self.source.document;
        let mut outcome = Err(Obstacle::Malformed);
        if document.is_utf8(entry) {
            outcome = self.broker.stand_in(&entry.value, login, self.source);
        }
        match outcome {
            Ok(StandIn::Original) => Vec::new(),
            Ok(StandIn::Text(text)) => {
                self.has_placeholder = true;
                vec![document.set(entry, &text)]
            }
            Err(obstacle) => {
                let host = login.audience.host();
                self.note_dropped(obstacle, &host.unwrap_or_else(|| entry.keys.join(".")));
                vec![document.remove(entry)]
            }
        }
    }

    /// The edits are for positions in `text`.
    fn logins_in_urls(&mut self, text: &str) -> Vec<Edit> {
        let mut edits = Vec::new();
        for url in urls::find(text) {
            if self.has_tokens_in_paths()
                && let Some(token) = url.token_in_path()
            {
                self.note_dropped(Obstacle::InPath, url.host());
                edits.push(Edit::cut(token));
            }
            let Some(pair) = url.secret_login() else {
                continue;
            };
            let login = Login {
                audience: Audience::Url(url.origin()),
                encoding: Encoding::AsInUrl,
            };
            let text = match self.broker.stand_in(pair, &login, self.source) {
                Ok(StandIn::Original) => continue,
                Ok(StandIn::Text(pair)) => {
                    self.has_placeholder = true;
                    format!("{pair}@")
                }
                Err(obstacle) => {
                    self.note_dropped(obstacle, url.host());
                    String::new()
                }
            };
            let range = url.login;
            edits.push(Edit { range, text });
        }
        edits
    }

    /// A token that is commented out is still a token.
    fn may_hold_a_secret(&self, comment: &str) -> bool {
        let has_a_login = |url: &urls::Url<'_>| {
            url.secret_login().is_some()
                || (self.has_tokens_in_paths() && url.token_in_path().is_some())
        };
        matches!(self.source.location, Location::Store(_))
            || mentions_a_secret(comment)
            || urls::find(comment).iter().any(has_a_login)
    }

    fn has_tokens_in_paths(&self) -> bool {
        let mut readers = self.source.readers.iter();
        readers.any(|manager| manager.has_tokens_in_paths)
    }

    fn note_dropped(&mut self, obstacle: Obstacle, login: &str) {
        /// A longer list would bury the reason that follows it.
        const MAX_LISTED: usize = 10;
        let listed = self.dropped.entry(obstacle).or_default();
        let login = urls::without_secrets(login);
        if listed.len() < MAX_LISTED && !listed.contains(&login) {
            listed.push(login);
        }
    }
}

#[cfg(test)]
mod tests;
