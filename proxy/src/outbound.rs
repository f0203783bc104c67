//! The steps that lead out of the proxy: resolving a name, screening its addresses, and reaching a
//! parent proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use outgate_matcher::{Host, Permit, Screened, Target};

use crate::dial::Dialer;
use crate::resolve::{Patience, Resolver};
use crate::stream::{Stream, Transport};
use crate::tls::{Offer, OriginTls};
use crate::{Fault, Parent, Parents, Refusal};

const SHORT_FOR_LIMITED_NAME: Refusal =
    Refusal::Inspection("it is short for a name whose requests are limited, so use that name");

pub(crate) struct Outbound {
    resolver: Resolver,
    pub(crate) dialer: Dialer,
    pub(crate) parents: Parents,
    pub(crate) tls: OriginTls,
}

/// How many of a name's addresses must pass the address guard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MustPass {
    Any,
    All,
}

impl Outbound {
    pub(crate) fn new(parents: Parents) -> Self {
        Self {
            resolver: Resolver::default(),
            dialer: Dialer::default(),
            parents,
            tls: OriginTls::default(),
        }
    }

    pub(crate) fn resolve(
        &self,
        permit: &Permit<'_>,
    ) -> impl Future<Output = Result<Arc<[IpAddr]>, Refusal>> {
        self.lookup(permit.target(), Some(permit), Patience::Full)
    }

    /// Returns the addresses that pass the address guard.
    pub(crate) fn screen(
        &self,
        permit: &Permit<'_>,
        found: &[IpAddr],
        must_pass: MustPass,
    ) -> Result<Vec<Screened>, Refusal> {
        let mut passed = Vec::with_capacity(found.len());
        let mut first_denial = None;
        for &address in found {
            match permit.screen(address, self.dialer.is_own(address)) {
                Ok(screened) if self.dialer.is_shielded(screened.address()) => {
                    return Err(Refusal::OwnPort);
                }
                Ok(screened) => passed.push(screened),
                Err(denial) => first_denial = first_denial.or(Some(denial)),
            }
        }
        match first_denial {
            Some(denial) if must_pass == MustPass::All || passed.is_empty() => Err(denial.into()),
            _ => Ok(passed),
        }
    }

    /// Screens a target that a parent proxy will connect to, and returns its first address.
    ///
    /// The parent looks the name up again and may pick any of its addresses, so all must pass. A
    /// name that does not resolve here is left to the parent, and has no address.
    pub(crate) async fn screen_for_parent(
        &self,
        permit: &Permit<'_>,
    ) -> Result<Option<IpAddr>, Refusal> {
        let lookup = self.lookup(permit.target(), Some(permit), Patience::Brief);
        let found = match lookup.await {
            Ok(found) => found,
            Err(refusal) if refusal.is_denial() => return Err(refusal),
            Err(_) => return Ok(None),
        };
        let screened = self.screen(permit, &found, MustPass::All)?;
        Ok(screened.first().map(|first| first.address().ip()))
    }

    /// Connects to `parent` on behalf of a permitted target.
    pub(crate) async fn reach_parent(
        &self,
        parent: &Parent,
        permit: &Permit<'_>,
    ) -> Result<Stream, Refusal> {
        match self.dial_parent(parent, permit).await {
            Ok(stream) => Ok(stream),
            Err(refusal @ Refusal::Failed(Fault::Loop, _)) => Err(refusal),
            // Unwrapped, the failure would read as if the client's target had caused it.
            Err(refusal) => Err(Fault::Parent.because(refusal)),
        }
    }

    async fn dial_parent(&self, parent: &Parent, permit: &Permit<'_>) -> Result<Stream, Refusal> {
        let target = parent.target();
        let found = self.lookup(target, None, Patience::Full).await?;
        let socket = self.dialer.dial_parent(permit, &found, target.port).await?;
        let stream = Stream::new(socket);
        match parent.transport() {
            Transport::Cleartext => Ok(stream),
            Transport::Tls => self.tls.secure(stream, &target.host, Offer::Http1).await,
        }
    }

    /// A name of one label may be short for a longer one, through the machine's search domains.
    /// With a `permit`, the short name cannot escape the longer one's deny rules or request limits.
    async fn lookup(
        &self,
        target: &Target,
        permit: Option<&Permit<'_>>,
        patience: Patience,
    ) -> Result<Arc<[IpAddr]>, Refusal> {
        let name = match &target.host {
            Host::Address(address) => return Ok([*address].into()),
            Host::Name(name) => name,
        };
        if name.is_localhost() {
            return Ok([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into());
        }
        for full_name in self.resolver.search_names(name) {
            let full_target = Target {
                host: Host::Name(full_name.clone()),
                port: target.port,
            };
            if let Some(permit) = permit {
                permit.policy().check_denied(&full_target)?;
            }
            let outcome = self.resolver.lookup(&full_name, patience).await;
            if matches!(outcome, Err(Refusal::Failed(Fault::NoSuchName, _))) {
                continue;
            }
            if permit.is_some_and(|permit| permit.sidesteps_limits_of(&full_target)) {
                return Err(SHORT_FOR_LIMITED_NAME);
            }
            return outcome;
        }
        self.resolver.lookup(name, patience).await
    }
}
