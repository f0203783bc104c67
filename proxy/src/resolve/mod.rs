//! Looks names up, and caches the answers.

mod system;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use outgate_matcher::Domain;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use self::system::{FILES_TTL, LOOKUP_DEADLINE, SystemResolver};
use crate::{Fault, Refusal};

/// The deadline for [`Patience::Brief`].
const BRIEF_DEADLINE: Duration = Duration::from_secs(2);
/// After a brief lookup of a name has timed out, further ones fail at once for this long.
const BRIEF_TIMEOUT_TTL: Duration = Duration::from_secs(60);
/// No answer is kept for longer, whatever its records say.
const MAX_TTL: Duration = Duration::from_secs(60);
/// A cache that holds this many names is emptied.
const MAX_CACHED: usize = 4096;

/// How long a lookup may take.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Full,
    /// For a target behind a parent proxy. Such a network may have no working resolver at all, and
    /// every connection would wait for it.
    Brief,
}

/// Each [`Patience`] has its own cache, so that a brief lookup's timeout cannot fail a full one.
#[derive(Default)]
pub(crate) struct Resolver {
    full_cache: Mutex<NameCache>,
    brief_cache: Mutex<NameCache>,
    system: Mutex<Option<CheckedSystem>>,
}

/// A cell that is still empty is a lookup under way, which other callers join.
type NameCache = HashMap<Domain, Arc<OnceCell<CachedLookup>>>;

struct CachedLookup {
    addresses: Result<Arc<[IpAddr]>, Refusal>,
    expires: Instant,
}

struct CheckedSystem {
    resolver: Arc<SystemResolver>,
    /// When its files were last seen to be unchanged.
    checked_at: Instant,
}

impl Resolver {
    pub(crate) async fn lookup(
        &self,
        name: &Domain,
        patience: Patience,
    ) -> Result<Arc<[IpAddr]>, Refusal> {
        let cell = {
            let mut cache = match patience {
                Patience::Full => self.full_cache.lock(),
                Patience::Brief => self.brief_cache.lock(),
            };
            let cell = cache.get(name);
            if let Some(cell) = cell
                && let Some(cached) = cell.get()
                && cached.expires > Instant::now()
            {
                return cached.addresses.clone();
            }
            match cell {
                Some(cell) if !cell.initialized() => cell.clone(),
                _ => insert_empty_cell(&mut cache, name),
            }
        };
        // The box keeps the state of a real lookup out of the future of a cached one.
        let cached = Box::pin(cell.get_or_init(|| self.find(name, patience))).await;
        cached.addresses.clone()
    }

    /// What a name of one label stands for under the machine's search domains, in order. Other
    /// names are never expanded, so that a rule means the same on every network.
    pub(crate) fn search_names(&self, name: &Domain) -> Vec<Domain> {
        if name.as_str().contains('.') {
            return Vec::new();
        }
        self.system().search_names(name)
    }

    /// A failure expires at once, so that one bad moment does not block a host. The exception is
    /// the timeout of a brief lookup.
    async fn find(&self, name: &Domain, patience: Patience) -> CachedLookup {
        let (deadline, timeout_ttl) = match patience {
            Patience::Full => (LOOKUP_DEADLINE, Duration::ZERO),
            Patience::Brief => (BRIEF_DEADLINE, BRIEF_TIMEOUT_TTL),
        };
        let system = self.system();
        match timeout(deadline, system.find(name)).await {
            Ok(Ok(found)) => CachedLookup::new(Ok(found.addresses.into()), found.ttl.min(MAX_TTL)),
            Ok(Err(refusal)) => CachedLookup::new(Err(refusal), Duration::ZERO),
            Err(_) => CachedLookup::new(Err(Fault::LookupTimeout.into()), timeout_ttl),
        }
    }

    /// The machine's resolver, which is set up again when its files have changed.
    fn system(&self) -> Arc<SystemResolver> {
        let mut system = self.system.lock();
        let resolver = match &*system {
            Some(known) if known.checked_at.elapsed() < FILES_TTL => return known.resolver.clone(),
            Some(known) if known.resolver.is_up_to_date() => known.resolver.clone(),
            _ => Arc::new(SystemResolver::read()),
        };
        *system = Some(CheckedSystem {
            resolver: resolver.clone(),
            checked_at: Instant::now(),
        });
        resolver
    }
}

fn insert_empty_cell(cache: &mut NameCache, name: &Domain) -> Arc<OnceCell<CachedLookup>> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    let cell = Arc::new(OnceCell::new());
    cache.insert(name.clone(), cell.clone());
    cell
}

impl CachedLookup {
    fn new(addresses: Result<Arc<[IpAddr]>, Refusal>, ttl: Duration) -> Self {
        Self {
            addresses,
            expires: Instant::now() + ttl,
        }
    }
}
