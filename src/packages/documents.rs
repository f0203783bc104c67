//! Passes on the requests for everything but files, and makes their answers fit for the client.
//!
//! No successful answer reaches the client unread. So a file whose URL looks like that of a
//! document does not get past the rules.

use std::io::Seek;
use std::sync::Arc;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use jiff::Timestamp;
use outgate_packages::request::{DownloadTemplate, Subject};
use outgate_packages::{Ecosystem, Entry, Listing, Name, PYPI_JSON, PackageRules, check_json};
use outgate_proxy::{Exchange, OriginReply, Refusal};
use url::Url;

use super::held_back::Tally;
use super::indexes::Belief;
use super::memory::Listed;
use super::spool::{self, Spool};
use super::state::State;
use super::{labels, refusals};

/// With these, an origin could answer with a part, or say that the client's own copy is still good.
const CONDITIONS: [HeaderName; 6] = [
    header::IF_MATCH,
    header::IF_MODIFIED_SINCE,
    header::IF_NONE_MATCH,
    header::IF_RANGE,
    header::IF_UNMODIFIED_SINCE,
    header::RANGE,
];
/// These describe the origin's bytes, or let a client keep them.
const OF_THE_ORIGINAL: [&str; 12] = [
    "accept-ranges",
    "age",
    "content-digest",
    "content-md5",
    "digest",
    "etag",
    "expires",
    "last-modified",
    "repr-digest",
    "x-checksum-md5",
    "x-checksum-sha1",
    "x-checksum-sha256",
];

/// Gives the client the listing of `name` without the releases that the rules refuse.
pub(super) async fn pass_listing(
    state: &Arc<State>,
    exchange: &mut Exchange<'_>,
    url: &Url,
    name: &Name,
    index: &Url,
) -> Result<OriginReply, Refusal> {
    let rules = state.rules_for(name).await?;
    let kind = name.ecosystem();
    let listing = Listing {
        name: name.clone(),
        url: url.clone(),
        downloads: state.memory.template(index),
        client_reads_json: accepts_pypi_json(exchange.headers_mut()),
    };
    if rules.needs_dates() {
        ask_for_dates(kind, exchange.headers_mut());
    }
    let mut reply = fetch_whole(exchange).await?;
    if !has_document(exchange, &reply)? {
        return Ok(reply);
    }

    let mut sieve = Sieve {
        state: state.clone(),
        rules,
        now: Timestamp::now(),
        belief: Belief::in_index(state, kind, index),
        held_back: Tally::default(),
    };
    let mut filtered = Spool::new(exchange);
    let filtering = spool::read(exchange, &mut reply, move |source| {
        let media_type = listing.filter(source, &mut filtered, |entry| sieve.keeps(entry))?;
        Ok((filtered, media_type, sieve.held_back))
    });
    let (filtered, media_type, held_back) = filtering.await?;
    state.memory.note_index(kind, index);

    let mut package = labels::of_name(name);
    held_back.note_in(&mut package);
    exchange.set_package(package);
    describe_rewritten(reply.headers_mut(), media_type);
    filtered.send_as(&mut reply)?;
    Ok(reply)
}

/// Passes a cargo registry's settings on, and learns from them where its files are.
pub(super) async fn pass_config(
    state: &State,
    exchange: &mut Exchange<'_>,
    index: &Url,
) -> Result<OriginReply, Refusal> {
    let mut reply = fetch_whole(exchange).await?;
    if !has_document(exchange, &reply)? {
        return Ok(reply);
    }
    let reading = spool::read(exchange, &mut reply, |mut source| {
        let template = DownloadTemplate::from_config(&mut source);
        Ok((template, source))
    });
    let (template, source) = reading.await?;
    let template = template.map_err(refusals::unreadable)?;
    state.memory.note_template(index, template);
    source.send_as(&mut reply)?;
    Ok(reply)
}

/// Passes on any answer that is JSON.
pub(super) async fn pass_json(exchange: &mut Exchange<'_>) -> Result<OriginReply, Refusal> {
    let mut reply = fetch_whole(exchange).await?;
    if !has_document(exchange, &reply)? {
        return Ok(reply);
    }
    let checking = spool::read(exchange, &mut reply, |mut source| {
        check_json(&mut source)?;
        source.rewind()?;
        Ok(source)
    });
    checking.await?.send_as(&mut reply)?;
    Ok(reply)
}

/// npm's dates are only in its full listing, and PyPI's only in its JSON.
pub(super) fn ask_for_dates(kind: Ecosystem, headers: &mut HeaderMap) {
    let media_types = match kind {
        Ecosystem::Npm => "application/json",
        Ecosystem::PyPi => "application/vnd.pypi.simple.v1+json, text/html; q=0.1",
        Ecosystem::Cargo => "text/plain",
    };
    headers.insert(header::ACCEPT, HeaderValue::from_static(media_types));
}

/// Asks for a whole document, in a coding that a spool can read.
pub(super) fn ask_for_whole(headers: &mut HeaderMap) {
    for condition in CONDITIONS {
        headers.remove(condition);
    }
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
}

async fn fetch_whole(exchange: &mut Exchange<'_>) -> Result<OriginReply, Refusal> {
    ask_for_whole(exchange.headers_mut());
    exchange.pass_on().await
}

/// An error or a redirect goes to the client as it is.
fn has_document(exchange: &Exchange<'_>, reply: &OriginReply) -> Result<bool, Refusal> {
    match reply.status() {
        StatusCode::NOT_MODIFIED | StatusCode::PARTIAL_CONTENT => {
            Err(refusals::unreadable("it is not the whole document"))
        }
        StatusCode::NO_CONTENT => Ok(false),
        status => Ok(status.is_success() && exchange.request().method != "HEAD"),
    }
}

fn accepts_pypi_json(headers: &HeaderMap) -> bool {
    let values = headers.get_all(header::ACCEPT).iter();
    let mut texts = values.flat_map(HeaderValue::to_str);
    texts.any(|text| text.to_ascii_lowercase().contains(PYPI_JSON))
}

/// A release that is held back today may pass tomorrow, so the client must ask again each time.
fn describe_rewritten(headers: &mut HeaderMap, media_type: &'static str) {
    for name in OF_THE_ORIGINAL {
        headers.remove(name);
    }
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    let always_ask = HeaderValue::from_static("private, no-cache");
    headers.insert(header::CACHE_CONTROL, always_ask);
}

/// Judges the entries of one listing, and remembers what they say for the downloads that follow.
struct Sieve {
    state: Arc<State>,
    rules: PackageRules,
    now: Timestamp,
    belief: Belief,
    held_back: Tally,
}

impl Sieve {
    fn keeps(&mut self, entry: &Entry) -> bool {
        if let Some(file) = &entry.file
            && self.belief.covers(file)
        {
            self.remember(file, entry);
        }
        let version = &entry.release.version;
        match self.rules.check(version, entry.published, self.now) {
            Ok(()) => true,
            Err(objection) => {
                self.held_back.add(version, objection);
                false
            }
        }
    }

    fn remember(&self, file: &Url, entry: &Entry) {
        let Entry {
            release, published, ..
        } = entry;
        let memory = &self.state.memory;
        let kinds = [release.name.ecosystem()];
        let is_named = matches!(Subject::of(file, &kinds, &[]), Subject::File(_));
        if !is_named {
            memory.note_release(file, release.clone());
        }
        if self.rules.check_version(&release.version).is_ok() {
            let published = *published;
            memory.note_file(file, release, Listed { published });
        }
    }
}
