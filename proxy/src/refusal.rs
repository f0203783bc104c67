//! Every reason not to connect a client, and how to explain it.

use std::fmt;
use std::sync::Arc;

use hyper::StatusCode;
use outgate_matcher::{Action, Denial, Host, Policy, Reason, Rule, Target};

use crate::Record;

/// Why a client was not connected: a denial, or a fault.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Refusal {
    /// The rules or the address guard refuse it.
    #[non_exhaustive]
    Policy {
        /// Which check refused.
        reason: Reason,
        /// The deciding rule.
        rule: Option<Arc<Rule>>,
        /// An allow rule that the target just misses.
        near: Option<Arc<Rule>>,
    },
    /// The approver said no, or nothing.
    Declined,
    /// The target is one of the proxy's own ports.
    OwnPort,
    /// The client's address may not use this listener.
    ClientAddress,
    /// The client started TLS with a hello whose server name cannot be read.
    UnreadableHello,
    /// Requests to the target must be seen, and this traffic does not allow it.
    Inspection(&'static str),
    /// The request carries a credential that the proxy will not pass on.
    Credential(&'static str),
    /// Something failed. This is not the policy's doing.
    Failed(Fault, Option<Box<str>>),
}

/// What failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`describe` says it")]
pub enum Fault {
    BadRequest,
    HeadTooLarge,
    HeadTimeout,
    Busy,
    Abandoned,
    NoSuchName,
    Lookup,
    LookupTimeout,
    ConnectionRefused,
    Dial,
    DialTimeout,
    Parent,
    Loop,
    Tls,
    Origin,
}

impl Fault {
    /// The status, the word for logs, and the phrase for people.
    fn describe(self) -> (u16, &'static str, &'static str) {
        match self {
            Self::BadRequest => (400, "bad-request", "the request is not valid"),
            Self::HeadTooLarge => (
                431,
                "head-too-large",
                "the request head is over 64 KiB or 100 fields",
            ),
            Self::HeadTimeout => (408, "head-timeout", "the request head took over 10 seconds"),
            Self::Busy => (
                503,
                "too-many-connections",
                "the proxy is at its connection limit",
            ),
            Self::Abandoned => (400, "abandoned", "the client left before the decision"),
            Self::NoSuchName => (502, "no-such-name", "the name does not exist"),
            Self::Lookup => (502, "lookup-failed", "the name could not be looked up"),
            Self::LookupTimeout => (504, "lookup-timeout", "the resolver did not answer in time"),
            Self::ConnectionRefused => {
                (502, "connection-refused", "the host refused the connection")
            }
            Self::Dial => (502, "dial-failed", "the host could not be reached"),
            Self::DialTimeout => (504, "dial-timeout", "the host did not answer in time"),
            Self::Parent => (502, "parent-failed", "the parent proxy failed"),
            Self::Loop => (508, "loop", "the parent proxy leads back to this proxy"),
            Self::Tls => (502, "tls-failed", "TLS failed"),
            Self::Origin => (502, "origin-failed", "the host gave no valid answer"),
        }
    }

    /// The refusal for this fault, with the underlying error's own words.
    pub(crate) fn because(self, detail: impl fmt::Display) -> Refusal {
        Refusal::Failed(self, Some(detail.to_string().into()))
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault, None)
    }
}

impl From<Denial<'_>> for Refusal {
    fn from(denial: Denial<'_>) -> Self {
        Self::Policy {
            reason: denial.reason,
            rule: denial.by.rule(),
            near: None,
        }
    }
}

impl Refusal {
    /// The refusal for a verdict on `target`, with a hint if it is a near miss.
    pub fn denied(denial: Denial<'_>, policy: &Policy, target: &Target) -> Self {
        let near = (denial.reason == Reason::Unlisted)
            .then(|| policy.near_miss(target).cloned())
            .flatten();
        Self::Policy {
            reason: denial.reason,
            rule: denial.by.rule(),
            near,
        }
    }

    /// Whether this is policy and not a fault.
    pub fn is_denial(&self) -> bool {
        !matches!(self, Self::Failed(..))
    }

    /// Whether only one HTTP request was refused, while its host stays allowed.
    pub fn concerns_one_request(&self) -> bool {
        match self {
            Self::Policy { reason, .. } => matches!(reason, Reason::Request(_)),
            Self::Credential(_) => true,
            _ => false,
        }
    }

    /// A stable word for logs and metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Policy {
                reason: Reason::Unlisted,
                ..
            } => "unlisted",
            Self::Policy {
                reason: Reason::Denied,
                ..
            } => "denylist",
            Self::Policy {
                reason: Reason::Internal | Reason::VpnRange,
                ..
            } => "private-address",
            Self::Policy {
                reason: Reason::Request(_),
                ..
            } => "method-policy",
            Self::Policy { .. } => "restricted-address",
            Self::Declined => "declined",
            Self::OwnPort => "own-port",
            Self::ClientAddress => "client-address",
            Self::UnreadableHello => "unreadable-hello",
            Self::Inspection(_) => "not-inspectable",
            Self::Credential(_) => "credential",
            Self::Failed(fault, _) => fault.describe().1,
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Failed(fault, _) => {
                StatusCode::from_u16(fault.describe().0).unwrap_or(StatusCode::BAD_GATEWAY)
            }
            _ => StatusCode::FORBIDDEN,
        }
    }

    /// The value of `x-proxy-error`, which only denials have.
    pub(crate) fn header(&self) -> Option<&'static str> {
        Some(match self {
            Self::Policy {
                reason: Reason::Denied,
                ..
            } => "blocked-by-denylist",
            Self::Policy {
                reason: Reason::Unlisted,
                ..
            }
            | Self::Declined
            | Self::ClientAddress
            | Self::UnreadableHello => "blocked-by-allowlist",
            Self::Policy {
                reason: Reason::Request(_),
                ..
            }
            | Self::Inspection(_)
            | Self::Credential(_) => "blocked-by-method-policy",
            Self::Policy { .. } | Self::OwnPort => "blocked-by-address-guard",
            Self::Failed(..) => return None,
        })
    }

    /// The flag that would let `host` through, where one would. A parsed host holds nothing that a
    /// shell would act on, apart from an IPv6 address's brackets.
    pub fn fix(&self, host: &Host, port: Option<u16>) -> Option<String> {
        let target = port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
        let target = if target.starts_with('[') {
            format!("'{target}'")
        } else {
            target
        };
        match self {
            Self::Policy {
                reason: Reason::Unlisted,
                ..
            }
            | Self::Declined => Some(format!("--allow {target}")),
            Self::Policy {
                reason: Reason::Internal,
                ..
            } => Some(format!("--allow-private {target}")),
            Self::Policy {
                reason: Reason::VpnRange,
                ..
            } => Some("--vpn-range 198.18.0.0/15".to_owned()),
            _ => None,
        }
    }

    /// What the policy's author said about the deciding rule, or the rule that was just missed.
    pub fn note(&self) -> Option<String> {
        let Self::Policy { reason, rule, near } = self else {
            return None;
        };
        match (
            rule.as_deref().and_then(|rule| rule.reason.as_deref()),
            near,
        ) {
            (Some(note), _) if matches!(reason, Reason::Denied | Reason::Request(_)) => {
                Some(note.to_owned())
            }
            (_, Some(near)) => Some(format!(
                "The rule `{}` is close, but does not cover it.",
                near.pattern
            )),
            _ => None,
        }
    }
}

/// A short phrase. It never holds a resolved address.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy {
                reason: Reason::Unlisted,
                ..
            } => f.write_str("not in the allowlist"),
            Self::Policy {
                rule: Some(rule), ..
            } if rule.action == Action::Deny => match rule.pattern.hosts.single() {
                Some(Host::Address(_)) => f.write_str("its address is denied by a rule"),
                _ => write!(f, "denied by the rule `{}`", rule.pattern),
            },
            Self::Policy {
                reason: Reason::Internal,
                ..
            } => f.write_str("resolves to a private address"),
            Self::Policy {
                reason: Reason::VpnRange,
                ..
            } => f.write_str("resolves to a range that VPNs use"),
            Self::Policy {
                reason: Reason::Restricted,
                ..
            } => f.write_str("is a link-local or metadata address"),
            Self::Policy {
                reason: Reason::Request(fault),
                ..
            } => fault.fmt(f),
            Self::Policy { .. } => f.write_str("is an unspecified, multicast or broadcast address"),
            Self::Declined => f.write_str("not in the allowlist, and not approved"),
            Self::OwnPort => f.write_str("is one of the proxy's own ports"),
            Self::ClientAddress => f.write_str("this client may not use the proxy"),
            Self::UnreadableHello => {
                f.write_str("the TLS hello is malformed, too large or too slow")
            }
            Self::Inspection(why) | Self::Credential(why) => f.write_str(why),
            Self::Failed(fault, None) => f.write_str(fault.describe().2),
            Self::Failed(fault, Some(detail)) => write!(f, "{}: {detail}", fault.describe().2),
        }
    }
}

/// The body of the reply to a refused client.
pub(crate) fn explain(record: &Record, refusal: &Refusal) -> String {
    let target = record.target().unwrap_or_else(|| "the request".to_owned());
    if !refusal.is_denial() {
        return format!("outgate could not serve {target}: {refusal}.\n");
    }
    let mut body = format!("outgate blocked {target}: {refusal}.\n");
    body.extend(refusal.note().map(|note| note + "\n"));
    body.push_str("This is network policy, not a fault. Retrying will not help.\n");
    let fix = record
        .host
        .as_ref()
        .and_then(|host| refusal.fix(host, record.port));
    body.extend(fix.map(|fix| format!("Whoever runs outgate can allow it with: {fix}\n")));
    body
}

#[cfg(test)]
mod tests {
    use outgate_matcher::{Options, Request, Verdict};

    use super::*;

    #[test]
    fn a_refused_method_concerns_one_request() {
        let mut options = Options::default();
        options.download_only = true;
        let policy = Policy::new([Rule::allow("example.com").unwrap()], options).unwrap();
        let target = "example.com:443".parse().unwrap();
        let Verdict::Allow(permit) = policy.judge(&target) else {
            panic!("the host is allowed");
        };
        let refusal = Refusal::from(permit.admit(&Request::new("PUT", "/")).unwrap_err());
        assert_eq!(refusal.code(), "method-policy");
        assert!(refusal.concerns_one_request());
    }

    #[test]
    fn a_refused_credential_concerns_one_request() {
        assert!(Refusal::Credential("it is foreign").concerns_one_request());
    }

    #[test]
    fn a_refused_connection_does_not_concern_one_request() {
        let unlisted = Refusal::Policy {
            reason: Reason::Unlisted,
            rule: None,
            near: None,
        };
        for refusal in [unlisted, Refusal::Inspection("not HTTP"), Fault::Tls.into()] {
            assert!(!refusal.concerns_one_request(), "{refusal}");
        }
    }
}
