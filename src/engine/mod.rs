//! Sets up the proxy and its threads from the settings, for sessions and `serve` alike.

mod clients;
mod parents;
mod passwords;
mod reception;
mod runtime;

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context as _, Result};
use outgate_matcher::{Host, Policy};
use outgate_proxy::{Builder, Credential, DEFAULT_MAX_CONNECTIONS, Proxy};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use self::clients::Enrolment;
pub(crate) use self::passwords::PasswordVariables;
pub(crate) use self::reception::Reception;
pub(crate) use self::runtime::runtime;
use crate::context::Context;
use crate::settings::Settings;

/// Descriptors for listeners, lookups, pipes, files and clients that are being turned away.
const SPARE_DESCRIPTORS: u64 = 200;
const DESCRIPTORS_PER_TUNNEL: u64 = 2;

/// A credential that the settings name, and the variable that holds it.
pub(crate) struct NamedCredential {
    pub(crate) variable: String,
    pub(crate) credential: Credential,
}

/// `own_addresses` are where this proxy listens. None of them may be taken for its parent.
pub(crate) fn builder(
    policy: Policy,
    settings: &Settings,
    context: &Context,
    own_addresses: &[SocketAddr],
) -> Result<Builder> {
    let may_splice = context.text_variable("OUTGATE_SPLICE") != Some("0");
    Ok(Proxy::builder(policy)
        .parents(parents::find(settings, context, own_addresses)?)
        .max_connections(max_connections())
        .splice(may_splice))
}

/// Running out of descriptors would fail connections that are within the limit.
pub(crate) fn max_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let for_tunnels = descriptors
        .saturating_sub(SPARE_DESCRIPTORS)
        .max(descriptors / 2);
    let tunnels = usize::try_from(for_tunnels / DESCRIPTORS_PER_TUNNEL).unwrap_or(usize::MAX);
    tunnels.min(DEFAULT_MAX_CONNECTIONS)
}

/// Inside another program, most descriptors are left to that program.
#[cfg(target_os = "linux")]
pub(crate) fn max_connections_as_a_guest() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let tunnels = usize::try_from(descriptors / 4 / DESCRIPTORS_PER_TUNNEL).unwrap_or(usize::MAX);
    tunnels.min(DEFAULT_MAX_CONNECTIONS)
}

/// Raises this process's soft limit on descriptors to the hard one, and returns what it was.
pub(crate) fn raise_descriptor_limit() -> Option<u64> {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let _ = setrlimit(Resource::Nofile, raised);
    limit.current
}

/// Takes the value of each credential that the settings name from the environment.
pub(crate) fn credentials(settings: &Settings, context: &Context) -> Result<Vec<NamedCredential>> {
    let mut named = Vec::new();
    for rule in &settings.credentials {
        let variable = rule.variable.clone();
        let value = context.variable(&variable);
        if rule.is_optional && value.is_none_or(OsStr::is_empty) {
            continue;
        }
        let secret = value
            .with_context(|| format!("the credential {variable} is not set in the environment"))?
            .to_str()
            .with_context(|| format!("the credential {variable} is not UTF-8"))?;
        let mut credential = Credential::new(secret, rule.hosts.clone())
            .with_context(|| format!("the credential {variable}"))?;
        credential = credential.with_name(&variable);
        for header in &rule.headers {
            credential = credential.with_header(header)?;
        }
        if let Some(placeholder) = &rule.placeholder {
            credential = credential.with_placeholder(placeholder.clone());
        }
        named.push(NamedCredential {
            variable,
            credential,
        });
    }
    Ok(named)
}

/// What programs need in order to use a proxy at `address`. Only a few variables are set, because
/// each of the others breaks some tool.
pub(crate) fn proxy_variables(address: SocketAddr) -> Vec<(String, String)> {
    let url = format!("http://{address}");
    let mut variables = Vec::new();
    for (name, value) in [
        ("http_proxy", url.as_str()),
        ("https_proxy", &url),
        ("no_proxy", "localhost,127.0.0.1,::1"),
    ] {
        variables.push((name.to_owned(), value.to_owned()));
        variables.push((name.to_uppercase(), value.to_owned()));
    }
    variables
}

/// Whether `host` is one of the usual spellings of this machine's loopback.
pub(crate) fn is_localhost(host: &Host) -> bool {
    match host {
        Host::Name(name) => name.as_str() == "localhost",
        Host::Address(IpAddr::V4(address)) => *address == Ipv4Addr::LOCALHOST,
        Host::Address(IpAddr::V6(address)) => *address == Ipv6Addr::LOCALHOST,
    }
}
