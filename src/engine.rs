//! Builds the proxy and its runtime from the settings, for `run`, `serve` and discovery alike.

use std::env;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use outgate_matcher::{Host, Policy, Target};
use outgate_proxy::{Builder, Credential, DEFAULT_MAX_CONNECTIONS, Parent, Parents, Proxy};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use crate::cli::PolicyFlags;
use crate::config::{CredentialRule, Settings};

/// Descriptors for listeners, lookups, pipes, files and clients that are being turned away.
const SPARE_DESCRIPTORS: u64 = 200;
const MAX_WORKERS: usize = 8;

/// The other half of the cores are left to the clients, which mostly run on the same machine.
pub(crate) fn runtime() -> Result<Runtime> {
    let workers =
        (std::thread::available_parallelism().map_or(1, usize::from) / 2).clamp(1, MAX_WORKERS);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(workers);
    }
    builder
        .enable_all()
        .build()
        .context("cannot start the proxy's threads")
}

/// Raises the soft limit on descriptors to the hard one, and returns what it was.
pub(crate) fn raise_descriptor_limit() -> Option<u64> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
    limit.current
}

/// `listening` is where this proxy can be reached, which must not be taken for its parent.
pub(crate) fn builder(
    policy: Policy,
    flags: &PolicyFlags,
    listening: &[SocketAddr],
) -> Result<Builder> {
    // A tunnel takes two descriptors, and running out would fail connections that are within the limit.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = descriptors
        .saturating_sub(SPARE_DESCRIPTORS)
        .max(descriptors / 2)
        / 2;
    Ok(Proxy::builder(policy)
        .parents(parents(flags, listening)?)
        .max_connections(DEFAULT_MAX_CONNECTIONS.min(room.try_into().unwrap_or(usize::MAX)))
        .splice(env::var_os("OUTGATE_SPLICE").is_none_or(|value| value != "0")))
}

fn parents(flags: &PolicyFlags, listening: &[SocketAddr]) -> Result<Parents> {
    let variable = |name: &str| {
        [name, &name.to_uppercase()]
            .into_iter()
            .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let is_self = |parent: &Parent| {
        listening
            .iter()
            .any(|address| names(parent.target(), address))
    };
    let no_proxy = variable("no_proxy").unwrap_or_default();
    if let Some(url) = &flags.upstream_proxy {
        let parent: Parent = url.parse().context("--upstream-proxy")?;
        anyhow::ensure!(
            !is_self(&parent),
            "--upstream-proxy names this proxy itself, which would loop"
        );
        return Ok(Parents::new(Some(parent.clone()), Some(parent), &no_proxy));
    }
    let [http, tunnels] = ["http_proxy", "https_proxy"].map(|name| {
        let parent = variable(name)
            .map(|url| url.parse::<Parent>())
            .transpose()
            .context(name)?;
        // In a dev container, the variables that lead to this proxy are often set for it too.
        if parent.as_ref().is_some_and(is_self) {
            tracing::warn!("{name} names this proxy itself, so it is ignored");
            return Ok(None);
        }
        anyhow::Ok(parent)
    });
    Ok(Parents::new(http?, tunnels?, &no_proxy))
}

fn names(target: &Target, address: &SocketAddr) -> bool {
    let on_loopback = address.ip().is_loopback() || address.ip().is_unspecified();
    *target == Target::from(*address)
        || (target.port == address.port() && on_loopback && is_localhost(&target.host))
}

/// Whether `host` is one of the usual spellings of this machine's loopback.
pub(crate) fn is_localhost(host: &Host) -> bool {
    ["localhost", "127.0.0.1", "[::1]"].contains(&host.to_string().as_str())
}

/// A credential that the settings name, and its variable.
pub(crate) struct Named {
    pub(crate) variable: String,
    pub(crate) credential: Credential,
}

/// Takes each credential's value from this process's environment.
pub(crate) fn credentials(settings: &Settings) -> Result<Vec<Named>> {
    let named = |CredentialRule {
                     variable,
                     hosts,
                     placeholder,
                 }: &CredentialRule| {
        let secret = env::var(variable)
            .ok()
            .with_context(|| format!("the credential {variable} is not set in the environment"))?;
        let credential = Credential::new(&secret, hosts.clone())
            .with_context(|| format!("the credential {variable}"))?;
        let credential = placeholder
            .iter()
            .cloned()
            .fold(credential, Credential::with_placeholder);
        Ok(Named {
            variable: variable.clone(),
            credential,
        })
    };
    settings.credentials.iter().map(named).collect()
}

/// What programs need in order to use a proxy at `address`. Few are set, because others break some tool.
pub(crate) fn proxy_variables(address: SocketAddr) -> Vec<(String, String)> {
    let url = format!("http://{address}");
    let variables = [
        ("http_proxy", &*url),
        ("https_proxy", &url),
        ("no_proxy", "localhost,127.0.0.1,::1"),
    ];
    variables
        .iter()
        .flat_map(|&(name, value)| {
            [name.to_owned(), name.to_uppercase()].map(|name| (name, value.to_owned()))
        })
        .collect()
}
