//! The steps that lead out of the proxy: resolving a name, screening its addresses, and reaching a
//! parent proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use hickory_proto::rr::RecordType;
use outgate_matcher::{Domain, Host, Permit, Screened, Target};

use crate::dial::Dialer;
use crate::resolve::{Found, Patience, RecordSet, Resolver};
use crate::stream::{Stream, Transport};
use crate::tls::OriginTls;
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

/// What a target turned out to stand for.
#[derive(Clone, Default)]
pub(crate) struct Resolution {
    /// The address that was dialled. Behind a parent proxy, the first that the name resolved to.
    pub(crate) address: Option<IpAddr>,
    /// The longer name that the target is short for.
    pub(crate) expansion: Option<Arc<Domain>>,
}

impl Outbound {
    pub(crate) fn new(parents: Parents, tls: OriginTls) -> Self {
        Self {
            resolver: Resolver::default(),
            dialer: Dialer::default(),
            parents,
            tls,
        }
    }

    pub(crate) fn resolve(
        &self,
        permit: &Permit<'_>,
    ) -> impl Future<Output = Result<Found, Refusal>> {
        self.lookup(permit.target(), Some(permit), Patience::Full)
    }

    /// Looks up records of `name`, which is the permit's host or a service under it.
    pub(crate) async fn records(
        &self,
        permit: &Permit<'_>,
        name: &Domain,
        kind: RecordType,
    ) -> Result<RecordSet, Refusal> {
        let host = &permit.target().host;
        let check = |expansion: &Domain| {
            reject_denied(permit, expansion)?;
            // A service is denied along with its host, under the same search domain.
            let dot_and_domain = &expansion.as_str()[name.as_str().len()..];
            match format!("{host}{dot_and_domain}").parse() {
                Ok(Host::Name(expanded_host)) => reject_denied(permit, &expanded_host),
                _ => Ok(()),
            }
        };
        self.resolver.lookup_records(name, kind, check).await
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

    /// Checks what a target stood for against a later policy's `permit`.
    pub(crate) fn screen_again(
        &self,
        permit: &Permit<'_>,
        resolution: &Resolution,
    ) -> Result<(), Refusal> {
        if let Some(expansion) = &resolution.expansion {
            reject_denied(permit, expansion)?;
            reject_limited(permit, expansion)?;
        }
        self.screen(permit, resolution.address.as_slice(), MustPass::All)?;
        Ok(())
    }

    /// Screens a target that a parent proxy will connect to.
    ///
    /// The parent looks the name up again and may pick any of its addresses, so all must pass. A
    /// name that does not resolve here is left to the parent, and has no address.
    pub(crate) async fn screen_for_parent(
        &self,
        permit: &Permit<'_>,
    ) -> Result<Resolution, Refusal> {
        let lookup = self.lookup(permit.target(), Some(permit), Patience::Brief);
        let found = match lookup.await {
            Ok(found) => found,
            Err(refusal) if refusal.is_denial() => return Err(refusal),
            Err(_) => return Ok(Resolution::default()),
        };
        let screened = self.screen(permit, &found.addresses, MustPass::All)?;
        Ok(Resolution {
            address: screened.first().map(|first| first.address().ip()),
            expansion: found.expansion,
        })
    }

    /// Connects to `parent` on behalf of a permitted target.
    pub(crate) async fn reach_parent(
        &self,
        parent: &Parent,
        permit: &Permit<'_>,
    ) -> Result<Stream, Refusal> {
        self.dial_parent(parent, permit).await.map_err(blame_parent)
    }

    async fn dial_parent(&self, parent: &Parent, permit: &Permit<'_>) -> Result<Stream, Refusal> {
        let target = parent.target();
        let found = self.lookup(target, None, Patience::Full).await?.addresses;
        let socket = self.dialer.dial_parent(permit, &found, target.port).await?;
        let stream = Stream::new(socket);
        match parent.transport() {
            Transport::Cleartext => Ok(stream),
            Transport::Tls => self.tls.secure_parent(stream, &target.host).await,
        }
    }

    /// A name may be short for a longer one, through the machine's search domains.
    /// With a `permit`, the short name cannot escape the longer one's deny rules or request limits.
    async fn lookup(
        &self,
        target: &Target,
        permit: Option<&Permit<'_>>,
        patience: Patience,
    ) -> Result<Found, Refusal> {
        let name = match &target.host {
            Host::Address(address) => return Ok(Found::as_written([*address].into())),
            Host::Name(name) => name,
        };
        if name.is_localhost() {
            let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            return Ok(Found::as_written(loopback.into()));
        }
        let check = |expansion: &Domain| match permit {
            Some(permit) => reject_denied(permit, expansion),
            None => Ok(()),
        };
        let found = self.resolver.lookup(name, patience, check).await?;
        if let Some(permit) = permit
            && let Some(expansion) = &found.expansion
        {
            reject_limited(permit, expansion)?;
        }
        Ok(found)
    }
}

fn reject_denied(permit: &Permit<'_>, expansion: &Domain) -> Result<(), Refusal> {
    let target = on_same_port(permit, expansion);
    permit.policy().check_denied(&target)?;
    Ok(())
}

fn reject_limited(permit: &Permit<'_>, expansion: &Domain) -> Result<(), Refusal> {
    if permit.sidesteps_limits_of(&on_same_port(permit, expansion)) {
        return Err(SHORT_FOR_LIMITED_NAME);
    }
    Ok(())
}

fn on_same_port(permit: &Permit<'_>, name: &Domain) -> Target {
    Target {
        host: Host::Name(name.clone()),
        port: permit.target().port,
    }
}

/// Left as it is, a failure to reach the parent would read as if the client's target had caused it.
fn blame_parent(refusal: Refusal) -> Refusal {
    let why = match refusal {
        Refusal::Failed(Fault::Loop, _) => return refusal,
        Refusal::Failed(Fault::NoSuchName, _) => "its name does not exist",
        Refusal::Failed(Fault::ConnectionRefused, _) => "it refused the connection",
        Refusal::Failed(Fault::DialTimeout, _) => "it did not answer in time",
        Refusal::Failed(Fault::Dial, Some(error)) => {
            return Fault::Parent.because(format_args!("it could not be reached: {error}"));
        }
        _ => return Fault::Parent.because(refusal),
    };
    Fault::Parent.because(why)
}
