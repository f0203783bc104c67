//! A parent proxy, which carries what the rules have allowed.

use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{CONNECTION, HeaderValue, PROXY_AUTHORIZATION};
use outgate_matcher::{Host, HostError, Permit, Policy, Rule, Target};
use percent_encoding::percent_decode_str;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::dial::DIAL_DEADLINE;
use crate::front::{MAX_FIELDS, MAX_HEAD};
use crate::gate::{Carry, Gate};
use crate::resolve::Patience;
use crate::stream::Stream;
use crate::tls::Offer;
use crate::{Fault, Refusal};

/// Counts the outgates that a request has passed, to end a loop through a load balancer.
pub(crate) const HOPS: &str = "outgate-hops";
const MAX_HOPS: u8 = 8;

/// One parent proxy, parsed from `http[s]://[USER:PASSWORD@]HOST[:PORT]`.
#[derive(Clone, Debug)]
pub struct Parent {
    target: Target,
    tls: bool,
    authorization: Option<HeaderValue>,
}

/// Why text is not a parent proxy. It never repeats the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ParentError {
    #[error("a parent proxy's URL starts with http:// or https://")]
    Scheme,
    #[error("the parent proxy's host is not valid: {0}")]
    Host(#[from] HostError),
}

/// Which parent carries which traffic. The default is none.
#[derive(Debug, Default)]
pub struct Parents {
    http: Option<Arc<Parent>>,
    tunnels: Option<Arc<Parent>>,
    /// Its deny rules are the targets that go direct.
    bypass: Option<Policy>,
}

impl Parents {
    /// `http` carries plain HTTP and `tunnels` everything else. `no_proxy` lists the names, with
    /// their subdomains, and the addresses that go direct; entries that are neither are skipped.
    pub fn new(http: Option<Parent>, tunnels: Option<Parent>, no_proxy: &str) -> Self {
        let entries = no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty());
        let rules = entries.filter_map(|entry| {
            let name = entry
                .strip_prefix("*.")
                .or(entry.strip_prefix('.'))
                .unwrap_or(entry);
            Rule::deny(&format!("**.{name}"))
                .or_else(|_| Rule::deny(name))
                .ok()
        });
        Self {
            http: http.map(Arc::new),
            tunnels: tunnels.map(Arc::new),
            bypass: Policy::from_rules(rules).ok(),
        }
    }

    pub(crate) fn route(&self, target: &Target, carry: Carry) -> Option<&Arc<Parent>> {
        let parent = match carry {
            Carry::PlainHttp => self.http.as_ref(),
            // A tunnel to port 80 carries plain HTTP too.
            Carry::Tunnel if target.port == 80 => self.tunnels.as_ref().or(self.http.as_ref()),
            Carry::Tunnel => self.tunnels.as_ref(),
        }?;
        let loopback = match &target.host {
            Host::Name(name) => name.is_localhost(),
            Host::Address(address) => address.is_loopback(),
        };
        let bypassed = self
            .bypass
            .as_ref()
            .is_some_and(|bypass| bypass.check_denied(target).is_err());
        (!loopback && !bypassed).then_some(parent)
    }
}

impl Parent {
    /// Where the parent listens.
    pub fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.authorization.is_some()
    }

    /// Connects to the parent and, for a tunnel, through it.
    pub(crate) async fn open(
        &self,
        gate: &Gate,
        permit: &Permit<'_>,
        carry: Carry,
        hops: u8,
    ) -> Result<Stream, Refusal> {
        if hops >= MAX_HOPS {
            return Err(Fault::Loop.into());
        }
        let reach = async {
            let found = gate.lookup(&self.target, None, Patience::Full).await?;
            let stream = Stream::new(
                gate.dialer
                    .dial_parent(permit, &found, self.target.port)
                    .await?,
            );
            if self.tls {
                gate.origin_tls
                    .secure(stream, &self.target.host, Offer::Http1)
                    .await
            } else {
                Ok(stream)
            }
        };
        let mut stream = reach.await.map_err(|refusal| match refusal {
            Refusal::Failed(Fault::Loop, _) => refusal,
            _ => Fault::Parent.because(refusal),
        })?;
        if carry == Carry::Tunnel {
            let connecting = self.connect(&mut stream, permit.target(), hops);
            timeout(DIAL_DEADLINE, connecting)
                .await
                .map_err(|_| Fault::DialTimeout)??;
        }
        Ok(stream)
    }

    async fn connect(&self, stream: &mut Stream, target: &Target, hops: u8) -> Result<(), Refusal> {
        let mut head = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{HOPS}: {}\r\n",
            hops + 1
        );
        if let Some(authorization) = self
            .authorization
            .as_ref()
            .and_then(|value| value.to_str().ok())
        {
            head.extend(["Proxy-Authorization: ", authorization, "\r\n"]);
        }
        head.push_str("\r\n");
        stream
            .write_all(head.as_bytes())
            .await
            .and(stream.flush().await)
            .map_err(|e| Fault::Parent.because(e))?;
        loop {
            if stream.unread.len() > MAX_HEAD
                || stream.fill().await.map_err(|e| Fault::Parent.because(e))? == 0
            {
                return Err(Fault::Parent.because("it gave no answer"));
            }
            let Some((length, status)) = parse_reply(&stream.unread)? else {
                continue;
            };
            // What came with the head is the origin's, and stays to be read.
            stream.consume(length);
            return if (200..300).contains(&status) {
                Ok(())
            } else {
                Err(refused(status))
            };
        }
    }

    /// Adds the fields that a plain HTTP request to the parent needs.
    pub(crate) fn address(&self, headers: &mut HeaderMap, hops: u8) {
        headers.extend(
            self.authorization
                .clone()
                .map(|value| (PROXY_AUTHORIZATION, value)),
        );
        headers.insert(HOPS, (u16::from(hops) + 1).into());
        headers.append(CONNECTION, HeaderValue::from_static(HOPS));
    }
}

fn parse_reply(bytes: &[u8]) -> Result<Option<(usize, u16)>, Refusal> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let mut reply = httparse::Response::new(&mut fields);
    Ok(
        match reply
            .parse(bytes)
            .map_err(|error| Fault::Parent.because(error))?
        {
            httparse::Status::Complete(length) => reply.code.map(|status| (length, status)),
            httparse::Status::Partial => None,
        },
    )
}

/// The parent's refusal is not this policy's, and the client has no password to offer it.
pub(crate) fn refused(status: u16) -> Refusal {
    match status {
        407 => Fault::Parent.because("it wants other credentials (407)"),
        508 => Fault::Loop.into(),
        _ => Fault::Parent.because(format_args!("it answered {status}")),
    }
}

pub(crate) fn parse_hops(value: &[u8]) -> u8 {
    str::from_utf8(value)
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(MAX_HOPS)
}

impl FromStr for Parent {
    type Err = ParentError;

    fn from_str(url: &str) -> Result<Self, ParentError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (tls, port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(ParentError::Scheme),
        };
        let (user, host) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(user, host)| (Some(user), host));
        let authorization = user.and_then(|user| {
            let mut pair: Vec<u8> = percent_decode_str(user).collect();
            pair.extend((!user.contains(':')).then_some(b':'));
            let mut value =
                HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair))).ok()?;
            value.set_sensitive(true);
            Some(value)
        });
        Ok(Self {
            target: Target::parse(host.trim_end_matches('/'), Some(port))?,
            tls,
            authorization,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_subdomains_ports_and_ranges() {
        let parent: Parent = "proxy.example:8080".parse().unwrap();
        let parents = Parents::new(
            None,
            Some(parent),
            ".a.example, B.example:22,10.0.0.0/8,,<local>",
        );
        let direct = |target: &str| {
            parents
                .route(&target.parse().unwrap(), Carry::Tunnel)
                .is_none()
        };
        assert!(
            [
                "a.example:1",
                "x.a.example:1",
                "b.example:22",
                "10.1.1.1:1",
                "localhost:1"
            ]
            .into_iter()
            .all(direct)
        );
        assert!(!["xa.example:1", "b.example:443"].into_iter().any(direct));
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let parent: Parent = "HTTPS://me:p%40ss@proxy.example/".parse().unwrap();
        assert_eq!(parent.authorization.as_ref().unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(
            (parent.target.to_string().as_str(), parent.tls),
            ("proxy.example:443", true)
        );
        assert!(!format!("{parent:?}").contains("bWU6"));
    }
}
