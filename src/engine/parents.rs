//! Finds the parent proxies, in the settings or in outgate's own environment.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::Target;
use outgate_proxy::{Parent, Parents};

use super::is_localhost;
use crate::context::Context;
use crate::registry::ProxyUrl;
use crate::settings::Settings;

pub(super) fn find(
    settings: &Settings,
    context: &Context,
    own_addresses: &[SocketAddr],
) -> Result<Parents> {
    let mut no_proxy = proxy_variable("no_proxy", context).unwrap_or_default();
    if settings.is_upstream_proxy_pinned {
        no_proxy.clear();
    }
    if let Some(url) = &settings.upstream_proxy {
        let parent: Parent = url.parse().context("--upstream-proxy")?;
        ensure!(
            !is_this_proxy(&parent, own_addresses),
            "--upstream-proxy names this proxy itself, which would loop"
        );
        return Ok(Parents::new(Some(parent.clone()), Some(parent), &no_proxy));
    }
    if let Some(parents) = managers_parents(settings, context, own_addresses, &no_proxy)? {
        return Ok(parents);
    }
    let for_http = from_variable("http_proxy", context, own_addresses)?;
    let for_tunnels = from_variable("https_proxy", context, own_addresses)?;
    if for_http.is_some() && for_tunnels.is_some() {
        return Ok(Parents::new(for_http, for_tunnels, &no_proxy));
    }
    match from_variable("all_proxy", context, own_addresses) {
        Ok(for_all) => {
            let for_http = for_http.or(for_all.clone());
            let for_tunnels = for_tunnels.or(for_all);
            Ok(Parents::new(for_http, for_tunnels, &no_proxy))
        }
        // Desktops set this variable for other programs, and this run may never need it. So only
        // the connections that it would carry fail.
        Err(error) => {
            let parents = Parents::new(for_http, for_tunnels, &no_proxy);
            Ok(parents.with_unusable_fallback(format!("{error:#}")))
        }
    }
}

/// The proxy in a package manager's settings is the parent, unless a variable names one.
fn managers_parents(
    settings: &Settings,
    context: &Context,
    own_addresses: &[SocketAddr],
    no_proxy: &str,
) -> Result<Option<Parents>> {
    let Some(proxy) = &settings.managers_proxy else {
        return Ok(None);
    };
    let variables = ["http_proxy", "https_proxy", "all_proxy"];
    if variables
        .iter()
        .any(|name| proxy_variable(name, context).is_some())
    {
        return Ok(None);
    }
    let parent = |url: &Option<ProxyUrl>| -> Result<Option<Parent>> {
        let parent = url.as_ref().map(ProxyUrl::parse).transpose()?;
        Ok(parent.filter(|parent| !is_this_proxy(parent, own_addresses)))
    };
    let for_http = parent(&proxy.for_http)?;
    let for_tunnels = parent(&proxy.for_tunnels)?;
    let no_proxy = format!("{no_proxy},{}", proxy.no_proxy);
    Ok(Some(Parents::new(for_http, for_tunnels, &no_proxy)))
}

fn from_variable(
    name: &'static str,
    context: &Context,
    own_addresses: &[SocketAddr],
) -> Result<Option<Parent>> {
    let Some(url) = proxy_variable(name, context) else {
        return Ok(None);
    };
    let parent: Parent = url.parse().context(name)?;
    // In a dev container, the variables that lead clients to this proxy are often set for it too.
    if is_this_proxy(&parent, own_addresses) {
        tracing::warn!("{name} names this proxy itself, so it is ignored");
        return Ok(None);
    }
    Ok(Some(parent))
}

/// The lower-case spelling comes first, and a blank value counts as none. A value that is not UTF-8
/// still counts, because ignoring it would send traffic direct.
fn proxy_variable(name: &str, context: &Context) -> Option<String> {
    let value = |name: &str| {
        let value = context.variable(name)?.to_string_lossy().into_owned();
        Some(value).filter(|value| !value.trim().is_empty())
    };
    value(name).or_else(|| value(&name.to_uppercase()))
}

fn is_this_proxy(parent: &Parent, own_addresses: &[SocketAddr]) -> bool {
    let target = parent.target();
    own_addresses.iter().any(|own| {
        let listens_on_loopback = own.ip().is_loopback() || own.ip().is_unspecified();
        let is_same_port_here = target.port == own.port() && is_localhost(&target.host);
        *target == Target::from(*own) || (listens_on_loopback && is_same_port_here)
    })
}
