//! Fetches the listing behind a file, for a client that has skipped it because it has a lockfile.

use hyper::header::{AUTHORIZATION, HeaderValue, LOCATION, USER_AGENT};
use hyper::{HeaderMap, StatusCode};
use jiff::Timestamp;
use outgate_matcher::Target;
use outgate_packages::request::{self, Address, DownloadTemplate, usual_indexes};
use outgate_packages::{Ecosystem, Entry, Listing, Name, Release};
use outgate_proxy::{Exchange, Fault, OriginReply, Refusal};
use url::Url;

use super::state::State;
use super::{documents, labels, refusals};

/// Once this many indexes are to be asked about a file, no more are guessed.
const MAX_INDEXES: usize = 12;
const MAX_REDIRECTS: usize = 4;
const OWN_AGENT: &str = concat!("outgate/", env!("CARGO_PKG_VERSION"));

/// The file that a client wants.
pub(super) struct Wanted<'a> {
    pub(super) url: &'a Url,
    /// The package whose listing should have it.
    pub(super) name: &'a Name,
    /// The release that its URL names.
    pub(super) release: Option<&'a Release>,
}

/// What the listings say about that file.
pub(super) enum Found {
    /// One gives this very URL for the release.
    File(Release, Option<Timestamp>),
    /// They have the release, at another URL.
    Release(Option<Timestamp>),
    /// They have the package, and not the release.
    Package,
    Nothing,
}

/// Why an index is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// The user has set it up.
    Configured,
    /// It has given a listing before.
    Learnt,
    /// Nothing but its path suggests that there is an index here.
    Guessed,
}

/// Asks each index that could have the file, until one has.
pub(super) async fn look_up(
    state: &State,
    exchange: &mut Exchange<'_>,
    wanted: &Wanted<'_>,
) -> Result<Found, Refusal> {
    let mut best = Found::Nothing;
    let mut failure = None;
    for (index, standing) in candidates(state, wanted) {
        if standing == Standing::Guessed && best.has_package() {
            break;
        }
        let found = match ask(state, exchange, wanted, &index).await {
            Ok(found) => found,
            Err(_) if standing == Standing::Guessed => continue,
            Err(refusal) => {
                failure.get_or_insert((refusal, standing));
                continue;
            }
        };
        if found.has_package() {
            state.memory.note_index(wanted.name.ecosystem(), &index);
        }
        match found {
            Found::File(..) => return Ok(found),
            Found::Release(_) if lies_under(wanted.url, &index) => return Ok(found),
            _ => best = best.or_stricter(found),
        }
    }
    match failure {
        // The index that failed might have had a later date.
        Some((refusal, Standing::Configured)) => Err(refusal),
        Some((refusal, _)) if !best.has_package() => Err(refusal),
        _ => Ok(best),
    }
}

impl Found {
    fn has_package(&self) -> bool {
        !matches!(self, Self::Nothing)
    }

    /// Two registries can each have a release of this name, and the file may be from either.
    fn or_stricter(self, other: Self) -> Self {
        match (self, other) {
            (Self::Release(one), Self::Release(other)) => {
                Self::Release(one.zip(other).map(|(one, other)| one.max(other)))
            }
            (found @ Self::Release(_), _) | (found, Self::Nothing) => found,
            (_, found) => found,
        }
    }
}

fn lies_under(url: &Url, index: &Url) -> bool {
    url.as_str().starts_with(index.as_str())
}

/// The indexes to ask, in order. The user's come first, and of those the ones closest to the file.
fn candidates(state: &State, wanted: &Wanted<'_>) -> Vec<(Url, Standing)> {
    let kind = wanted.name.ecosystem();
    let mut configured: Vec<_> = state.indexes_of(kind).cloned().collect();
    configured.sort_by_key(|index| {
        let is_elsewhere = index.host() != wanted.url.host();
        (!lies_under(wanted.url, index), is_elsewhere)
    });
    let groups = [
        (configured, Standing::Configured),
        (state.memory.indexes_of(kind), Standing::Learnt),
        (guess_indexes(state, wanted), Standing::Guessed),
    ];
    let mut candidates = Vec::new();
    for (indexes, standing) in groups {
        for index in indexes {
            let is_new = candidates.iter().all(|(other, _)| *other != index);
            if is_new && (standing == Standing::Configured || candidates.len() < MAX_INDEXES) {
                candidates.push((index, standing));
            }
        }
    }
    candidates
}

fn guess_indexes(state: &State, wanted: &Wanted<'_>) -> Vec<Url> {
    let kind = wanted.name.ecosystem();
    let mut guesses = Vec::new();
    match (&state.lock, wanted.release) {
        // Under a lockfile, nothing that the client has chosen may become part of a URL.
        (Some(lock), _) => guesses.extend(lock.indexes_of(kind).cloned()),
        (None, Some(release)) => guesses.extend(request::index_above(wanted.url, release)),
        (None, None) => {}
    }
    for root in state.hosts.roots(kind, wanted.url) {
        guesses.extend(usual_indexes(kind).iter().flat_map(|path| root.join(path)));
    }
    // A lockfile may name the public registry, which a user with a mirror has not allowed.
    guesses.retain(|index| is_registry(state, index, kind));
    guesses
}

fn is_registry(state: &State, url: &Url, kind: Ecosystem) -> bool {
    let target = Target::from_url(url.as_str());
    target.is_ok_and(|target| state.hosts.kinds_of(&target).contains(&kind))
}

async fn ask(
    state: &State,
    exchange: &mut Exchange<'_>,
    wanted: &Wanted<'_>,
    index: &Url,
) -> Result<Found, Refusal> {
    let name = wanted.name;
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
        release: wanted.release.cloned(),
        found: Found::Package,
    };
    let searching = state.spools.read(&mut reply, move |source| {
        listing.filter(source, std::io::sink(), |entry| {
            search.consider(entry);
            false
        })?;
        Ok(search.found)
    });
    searching.await
}

struct Search {
    address: Address,
    release: Option<Release>,
    found: Found,
}

impl Search {
    fn consider(&mut self, entry: &Entry) {
        let is_other_release = self
            .release
            .as_ref()
            .is_some_and(|own| *own != entry.release);
        if is_other_release || matches!(self.found, Found::File(..)) {
            return;
        }
        if entry.file.as_ref().map(Address::of).as_ref() == Some(&self.address) {
            self.found = Found::File(entry.release.clone(), entry.published);
        } else if self.release.is_some() {
            // A Python release has many files, each with a date. This takes the latest.
            let earlier = std::mem::replace(&mut self.found, Found::Nothing);
            self.found = earlier.or_stricter(Found::Release(entry.published));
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
    let template = state.spools.read(&mut reply, read).await?;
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
