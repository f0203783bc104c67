//! Takes each request to a registry through the package rules.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use outgate_matcher::Target;
use outgate_packages::request::{self, Subject};
use outgate_proxy::{Exchange, Hook, OriginReply, Refusal};
use url::Url;

use super::files::{self, Passed};
use super::lookup::redirect_of;
use super::state::State;
use super::{documents, labels, refusals};

const AMBIGUOUS: &str = "the path is ambiguous, so it cannot be tied to a package";
const NO_PACKAGE: &str = "there are package rules, and this request cannot be tied to a package";
const NOT_A_READ: &str = "there are package rules, so this registry can only be read";

/// The hook of a policy that has package rules.
pub(super) struct Judge(pub(super) Arc<State>);

/// What a request is for, and how that is known.
struct Reading {
    subject: Subject,
    /// Whether the origin sent the client here, so that the client has chosen nothing in the URL.
    is_redirected: bool,
}

impl Hook for Judge {
    fn covers(&self, target: &Target) -> bool {
        !self.0.hosts.kinds_of(target).is_empty()
    }

    fn answer<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<OriginReply, Refusal>> {
        Box::pin(answer(&self.0, exchange))
    }
}

async fn answer(state: &Arc<State>, exchange: &mut Exchange<'_>) -> Result<OriginReply, Refusal> {
    let url = url_of(exchange)?;
    let reading = read(state, exchange.target(), &url);
    check_method(exchange, &reading.subject)?;
    if state.lock.is_some() && !reading.is_redirected && request::has_needless_escapes(&url) {
        let why = "there is a lockfile, and the URL has escapes that it does not need";
        return Err(refusals::beyond_lockfile(why));
    }
    let passed = match reading.subject {
        Subject::File(release) => files::judge_named(state, exchange, &url, release).await?,
        Subject::UnnamedFile(names) => files::judge_unnamed(state, exchange, &url, names).await?,
        _ => return pass_document(state, exchange, &url, reading).await,
    };
    pass_file(state, exchange, &url, passed).await
}

/// Parsing a URL resolves `..` and more, which the origin might not do in the same way.
fn url_of(exchange: &Exchange<'_>) -> Result<Url, Refusal> {
    let sent = exchange.request();
    match Url::parse(&exchange.url()) {
        Ok(url) if request::is_as_sent(&url, sent.path, sent.query) => Ok(url),
        _ => Err(refusals::unknown(AMBIGUOUS)),
    }
}

/// What a URL says of itself counts before what a redirect, a listing or a lockfile says of it.
fn read(state: &State, target: &Target, url: &Url) -> Reading {
    let named = Subject::of(url, &state.hosts.kinds_of(target), &state.indexes);
    let redirected = state.memory.redirect(url);
    let is_redirected = redirected.is_some();
    let subject = match redirected {
        _ if matches!(named, Subject::File(_)) => named,
        Some(original) => original,
        None if could_be_a_file(state, &named) => known_file(state, url).unwrap_or(named),
        None => named,
    };
    Reading {
        subject,
        is_redirected,
    }
}

/// One package's listing must not turn another's listing into a file, which would pass unfiltered.
fn could_be_a_file(state: &State, subject: &Subject) -> bool {
    match subject {
        Subject::Listing { name, index } => !state.is_known_index(name.ecosystem(), index),
        Subject::Ambiguous => false,
        _ => true,
    }
}

/// The file that a listing or a lockfile has at `url`.
fn known_file(state: &State, url: &Url) -> Option<Subject> {
    if let Some(release) = state.memory.release(url) {
        return Some(Subject::File(release));
    }
    state.lock.as_ref()?.release_at(url)?;
    Some(Subject::UnnamedFile(Vec::new()))
}

fn check_method(exchange: &Exchange<'_>, subject: &Subject) -> Result<(), Refusal> {
    let request = exchange.request();
    if request.overridden || request.upgrade {
        return Err(refusals::unknown(NO_PACKAGE));
    }
    let is_read = matches!(request.method, "GET" | "HEAD") && !request.has_body;
    let is_audit = *subject == Subject::Audit && request.method == "POST";
    if is_read || is_audit || *subject == Subject::Foreign {
        return Ok(());
    }
    Err(refusals::unknown(NOT_A_READ))
}

async fn pass_file(
    state: &State,
    exchange: &mut Exchange<'_>,
    url: &Url,
    Passed { release, listed }: Passed,
) -> Result<OriginReply, Refusal> {
    let reply = labels::pass_file_on(exchange, url, &release).await?;
    if let Some(next) = redirect_of(url, &reply) {
        state.memory.note_file(&next, &release, listed);
        state.memory.note_redirect(&next, Subject::File(release));
    }
    Ok(reply)
}

async fn pass_document(
    state: &Arc<State>,
    exchange: &mut Exchange<'_>,
    url: &Url,
    reading: Reading,
) -> Result<OriginReply, Refusal> {
    let subject = reading.subject;
    if let Subject::Listing { name, .. } | Subject::Notes(name, _) = &subject {
        exchange.set_package(labels::of_name(name));
        let rules = state.rules_for(name).await?;
        if let Subject::Notes(_, Some(version)) = &subject {
            rules.check_version(version).map_err(refusals::objection)?;
        }
    }
    if !reading.is_redirected {
        check_against_lockfile(state, url, &subject)?;
    }
    let reply = match &subject {
        Subject::Listing { name, index } => {
            documents::pass_listing(state, exchange, url, name, index).await?
        }
        Subject::CargoConfig(index) => documents::pass_config(state, exchange, index).await?,
        Subject::Notes(..) => documents::pass_json(exchange).await?,
        // The client chooses all of such a URL, so its redirects prove nothing.
        Subject::Service | Subject::Audit => return documents::pass_json(exchange).await,
        Subject::Foreign => return exchange.pass_on().await,
        Subject::Ambiguous => return Err(refusals::unknown(AMBIGUOUS)),
        Subject::Unknown | Subject::File(_) | Subject::UnnamedFile(_) => {
            return Err(refusals::unknown(NO_PACKAGE));
        }
    };
    if let Some(next) = redirect_of(url, &reply) {
        state.memory.note_redirect(&next, subject);
    }
    Ok(reply)
}

fn check_against_lockfile(state: &State, url: &Url, subject: &Subject) -> Result<(), Refusal> {
    let (Some(lock), Some(kind)) = (&state.lock, subject.ecosystem()) else {
        return Ok(());
    };
    if lock.leads_to(url, subject, &state.fixed_indexes(kind)) {
        return Ok(());
    }
    let why = match subject.index() {
        Some(_) if url.query().is_none() => {
            "there is a lockfile, and this URL is not under a known index \
             (if it should be, name that index in [packages.indexes])"
        }
        _ => "there is a lockfile, and this is not the listing or a file of a package in it",
    };
    Err(refusals::beyond_lockfile(why))
}
