//! Fetches the listing behind a file, for a client that has skipped it because it has a lockfile.

use hyper::header::{AUTHORIZATION, HeaderValue, LOCATION, USER_AGENT};
use hyper::{HeaderMap, StatusCode};
use jiff::Timestamp;
use outgate_matcher::Target;
use outgate_packages::request::{self, Address, DownloadTemplate};
use outgate_packages::{Ecosystem, Entry, Listing, Name, Release};
use outgate_proxy::{Exchange, Fault, OriginReply, Refusal};
use url::Url;

use super::indexes::{self, Candidate, Wanted};
use super::state::State;
use super::{documents, labels, refusals, spool};

const MAX_REDIRECTS: usize = 4;
const OWN_AGENT: &str = concat!("outgate/", env!("CARGO_PKG_VERSION"));

/// What the listings say about a file.
pub(super) enum Found {
    /// The file belongs to this release, and was published then.
    File(Release, Option<Timestamp>),
    /// They have the package, and not the file.
    Package,
    Nothing,
}

/// Asks each index that could have the file, until one has.
pub(super) async fn look_up(
    state: &State,
    exchange: &mut Exchange<'_>,
    wanted: &Wanted<'_>,
) -> Result<Found, Refusal> {
    let mut outcome = Found::Nothing;
    let mut failure = None;
    for candidate in indexes::candidates(state, wanted) {
        match ask(state, exchange, wanted, &candidate).await {
            Ok(Found::Nothing) => {}
            Ok(found) => {
                let kind = wanted.name.ecosystem();
                state.memory.note_index(kind, &candidate.index);
                if let Found::File(..) = found {
                    return Ok(found);
                }
                outcome = found;
            }
            // Some hosts answer 403, or with a page for people, wherever there is no index.
            Err(refusal) if refusal.is_denial() && candidate.is_guess && !candidate.is_home => {}
            Err(refusal) => failure = failure.or(Some(refusal)),
        }
    }
    match failure {
        Some(refusal) => Err(refusal),
        None => Ok(outcome),
    }
}

async fn ask(
    state: &State,
    exchange: &mut Exchange<'_>,
    wanted: &Wanted<'_>,
    candidate: &Candidate,
) -> Result<Found, Refusal> {
    let name = wanted.name;
    let index = &candidate.index;
    let mut downloads = None;
    if name.ecosystem() == Ecosystem::Cargo {
        downloads = template_of(state, exchange, name, index).await?;
        if downloads.is_none() {
            return Ok(Found::Nothing);
        }
    }
    let Some((url, mut reply)) = get(exchange, request::listing_url(index, name), name).await?
    else {
        return Ok(Found::Nothing);
    };
    let listing = Listing {
        name: name.clone(),
        url,
        downloads,
        client_reads_json: true,
    };
    let mut search = Search {
        address: Address::of(wanted.url),
        own_release: if candidate.is_home {
            wanted.release.cloned()
        } else {
            None
        },
        found: Found::Package,
    };
    let searching = spool::read(exchange, &mut reply, move |source| {
        listing.filter(source, std::io::sink(), |entry| {
            search.consider(entry);
            false
        })?;
        Ok(search.found)
    });
    searching.await
}

/// Looks for one file among the entries of a listing.
struct Search {
    address: Address,
    /// The release, if the listing is that of the file's own registry.
    own_release: Option<Release>,
    found: Found,
}

impl Search {
    fn consider(&mut self, entry: &Entry) {
        if matches!(self.found, Found::Package) && self.is_answered_by(entry) {
            self.found = Found::File(entry.release.clone(), entry.published);
        }
    }

    fn is_answered_by(&self, entry: &Entry) -> bool {
        let listed = entry.file.as_ref().map(Address::of);
        let wanted = &self.address;
        if self.own_release.as_ref() != Some(&entry.release) {
            return listed.as_ref() == Some(wanted);
        }
        // A mirror may list the URLs of the registry that it copies, which clients then rewrite.
        match entry.release.name.ecosystem() {
            Ecosystem::Npm | Ecosystem::Cargo => true,
            // A Python release has many files, each with its own date.
            Ecosystem::PyPi => listed.is_some_and(|own| own.file_name() == wanted.file_name()),
        }
    }
}

async fn template_of(
    state: &State,
    exchange: &mut Exchange<'_>,
    name: &Name,
    index: &Url,
) -> Result<Option<DownloadTemplate>, Refusal> {
    if let Some(template) = state.memory.template(index) {
        return Ok(Some(template));
    }
    let Some((_, mut reply)) = get(exchange, request::config_url(index), name).await? else {
        return Ok(None);
    };
    let read = |source| Ok(DownloadTemplate::from_config(source));
    let template = spool::read(exchange, &mut reply, read).await?;
    let template = template.map_err(refusals::unreadable)?;
    state.memory.note_template(index, template.clone());
    Ok(Some(template))
}

/// Follows redirects, and returns the last URL with its reply. `None` is an index that lacks it.
async fn get(
    exchange: &mut Exchange<'_>,
    mut url: Url,
    name: &Name,
) -> Result<Option<(Url, OriginReply)>, Refusal> {
    for _ in 0..=MAX_REDIRECTS {
        let reply = get_logged_in(exchange, &url, name).await?;
        let status = reply.status();
        if let Some(next) = redirect_of(&url, &reply) {
            url = next;
        } else if status == StatusCode::OK {
            return Ok(Some((url, reply)));
        } else if matches!(status.as_u16(), 404 | 410 | 451) {
            return Ok(None);
        } else {
            let host = url.host_str().unwrap_or_default();
            let why = format!("{host} answered {status} when outgate asked for the listing");
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                return Err(refusals::fault(Fault::Origin, why));
            }
            return Err(refusals::unjudged(why));
        }
    }
    Err(refusals::unreadable("it redirects too often"))
}

/// A client that is fetching a file from one host shows no login for an index on another. If the
/// proxy holds a token for that index, this offers it as the manager would.
async fn get_logged_in(
    exchange: &mut Exchange<'_>,
    url: &Url,
    name: &Name,
) -> Result<OriginReply, Refusal> {
    let reply = get_once(exchange, url, name, None).await?;
    if !matches!(reply.status().as_u16(), 401 | 403 | 404) {
        return Ok(reply);
    }
    let target = Target::from_url(url.as_str()).ok();
    let elsewhere = target.filter(|target| target != exchange.target());
    let Some(placeholder) = elsewhere.and_then(|target| exchange.placeholder_for(&target)) else {
        return Ok(reply);
    };
    let login = match name.ecosystem() {
        Ecosystem::Cargo => placeholder.to_owned(),
        Ecosystem::Npm | Ecosystem::PyPi => format!("Bearer {placeholder}"),
    };
    drop(reply);
    get_once(exchange, url, name, login.try_into().ok()).await
}

async fn get_once(
    exchange: &mut Exchange<'_>,
    url: &Url,
    name: &Name,
    login: Option<HeaderValue>,
) -> Result<OriginReply, Refusal> {
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, HeaderValue::from_static(OWN_AGENT));
    if let Some(login) = login {
        headers.insert(AUTHORIZATION, login);
    }
    documents::ask_for_whole(&mut headers);
    documents::ask_for_dates(name.ecosystem(), &mut headers);
    let uri = url.as_str().parse();
    let uri = uri.map_err(|_| refusals::unreadable("it leads to a URL that is not valid"))?;
    let getting = exchange.get(uri, headers, labels::of_name(name));
    getting.await.map_err(|refusal| {
        // The client's own request was allowed, so this must not look like a denial of its host.
        let host = url.host_str().unwrap_or_default();
        let why = format!("its listing cannot be fetched from {host}: {refusal}");
        if refusal.is_denial() {
            refusals::unjudged(why)
        } else {
            refusals::fault(Fault::Origin, why)
        }
    })
}

/// Where `reply`, which came from `url`, sends its client.
pub(super) fn redirect_of(url: &Url, reply: &OriginReply) -> Option<Url> {
    if !reply.status().is_redirection() {
        return None;
    }
    let location = reply.headers().get(LOCATION)?.to_str().ok()?;
    url.join(location).ok()
}
