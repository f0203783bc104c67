//! Judges a download: finds out which release the file belongs to, and when that was published.

use jiff::Timestamp;
use outgate_packages::request::Subject;
use outgate_packages::{Name, Release};
use outgate_proxy::{Exchange, Refusal};
use url::Url;

use super::indexes::Wanted;
use super::lookup::{Found, look_up};
use super::memory::Listed;
use super::state::State;
use super::{labels, refusals};

const NO_LISTING: &str = "there is a minimum age, and no listing was found that gives a date for it \
    (if the registry's index is not known to outgate, name it in [packages.indexes])";
const NOT_LISTED: &str = "there is a minimum age, and the registry does not list this file";

/// A file that the rules allow.
pub(super) struct Passed {
    pub(super) release: Release,
    pub(super) listed: Listed,
}

/// Judges a file that is known to belong to `release`.
pub(super) async fn judge_named(
    state: &State,
    exchange: &mut Exchange<'_>,
    url: &Url,
    release: Release,
) -> Result<Passed, Refusal> {
    exchange.set_package(labels::of_release(&release));
    let rules = state.rules_for(&release.name).await?;
    let version = &release.version;
    rules.check_version(version).map_err(refusals::objection)?;

    let needs_date = rules.min_age_of(version).is_some();
    let listed = match state.memory.file(url, &release) {
        Some(listed) => listed,
        None if !needs_date && is_plain_url(state, url, &release) => Listed { published: None },
        None => find_listed(state, exchange, url, &release).await?,
    };
    let verdict = rules.check(version, listed.published, Timestamp::now());
    verdict.map_err(refusals::objection)?;
    Ok(Passed { release, listed })
}

/// Judges a file whose URL names no release. `guesses` are packages whose listings might have it.
pub(super) async fn judge_unnamed(
    state: &State,
    exchange: &mut Exchange<'_>,
    url: &Url,
    mut guesses: Vec<Name>,
) -> Result<Passed, Refusal> {
    if let Some(lock) = &state.lock {
        guesses.retain(|name| lock.spelling_of(name).is_some());
        if let Some(release) = lock.release_at(url) {
            if state.only_locks() && lock.is_agreed(url, release) {
                return judge_named(state, exchange, url, release.clone()).await;
            }
            // A lockfile could give a harmless name to a file that another rule refuses.
            guesses.retain(|name| *name != release.name);
            guesses.insert(0, release.name.clone());
        }
    }
    for name in &guesses {
        let wanted = Wanted {
            url,
            name: spelling_for_lookup(state, name),
            release: None,
        };
        if let Found::File(release, published) = look_up(state, exchange, &wanted).await? {
            state.memory.note_release(url, release.clone());
            state.memory.note_file(url, &release, Listed { published });
            return judge_named(state, exchange, url, release).await;
        }
    }
    Err(refusals::unknown(
        "this file cannot be tied to a package, because its URL names none and no listing has it",
    ))
}

/// Whether the URL can be taken at its word, although no listing has been seen to give it.
fn is_plain_url(state: &State, url: &Url, release: &Release) -> bool {
    let Some(lock) = &state.lock else {
        // A query might make the origin send another file.
        return url.query().is_none();
    };
    if lock.is_agreed(url, release) {
        return url.query().is_none() || state.only_locks();
    }
    let indexes = state.fixed_indexes(release.name.ecosystem());
    lock.leads_to(url, &Subject::File(release.clone()), &indexes)
}

async fn find_listed(
    state: &State,
    exchange: &mut Exchange<'_>,
    url: &Url,
    release: &Release,
) -> Result<Listed, Refusal> {
    let is_plain = is_plain_url(state, url, release);
    let wanted = Wanted {
        url,
        name: spelling_for_lookup(state, &release.name),
        release: is_plain.then_some(release),
    };
    let published = match look_up(state, exchange, &wanted).await? {
        Found::File(listed, published) if listed == *release => published,
        _ if !is_plain => return Err(unlisted_url(state)),
        Found::File(..) | Found::Package => return Err(refusals::undated(NOT_LISTED)),
        Found::Nothing => return Err(refusals::undated(NO_LISTING)),
    };
    let listed = Listed { published };
    state.memory.note_file(url, release, listed);
    Ok(listed)
}

fn unlisted_url(state: &State) -> Refusal {
    if state.lock.is_some() {
        refusals::beyond_lockfile("neither the lockfile nor the registry gives this URL for it")
    } else {
        refusals::unknown("the URL has a query that no listing gives for it")
    }
}

/// Under a lockfile, nothing that the client has chosen may become part of a URL.
fn spelling_for_lookup<'a>(state: &'a State, name: &'a Name) -> &'a Name {
    let locked = state.lock.as_ref().and_then(|lock| lock.spelling_of(name));
    locked.unwrap_or(name)
}
