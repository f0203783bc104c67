//! Every reason not to connect a client.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use outgate_matcher::{Action, Denial, Host, Policy, Reason, Rule, Target};

use crate::Cause;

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
    /// The package rules refuse the request.
    Package(Box<Cause>),
    /// Something failed. This is not the policy's doing.
    Failed(Fault, Option<Box<str>>),
    /// The client's login is wrong.
    Login,
    /// It is not clear which client this is.
    Identity(&'static str),
    /// The client sent no login, and was asked for one. Without it, this is why it is refused.
    LoginRequired(Box<Refusal>),
    /// The login names this client, on a connection that does not fit the client's marks. The
    /// password was not looked at.
    MisplacedLogin(Arc<str>),
}

/// What failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`phrase` says it")]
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
    ClientBusy,
}

impl Fault {
    /// The word for logs.
    fn code(self) -> &'static str {
        match self {
            Self::BadRequest => "bad-request",
            Self::HeadTooLarge => "head-too-large",
            Self::HeadTimeout => "head-timeout",
            Self::Busy => "too-many-connections",
            Self::Abandoned => "abandoned",
            Self::NoSuchName => "no-such-name",
            Self::Lookup => "lookup-failed",
            Self::LookupTimeout => "lookup-timeout",
            Self::ConnectionRefused => "connection-refused",
            Self::Dial => "dial-failed",
            Self::DialTimeout => "dial-timeout",
            Self::Parent => "parent-failed",
            Self::Loop => "loop",
            Self::Tls => "tls-failed",
            Self::Origin => "origin-failed",
            Self::ClientBusy => "client-limit",
        }
    }

    /// The phrase for people.
    fn phrase(self) -> &'static str {
        match self {
            Self::BadRequest => "the request is not valid",
            Self::HeadTooLarge => "the request head is over 64 KiB or 100 fields",
            Self::HeadTimeout => "the request head took over 10 seconds",
            Self::Busy => "the proxy is at its connection limit",
            Self::Abandoned => "the client left before it was connected",
            Self::NoSuchName => "the name does not exist",
            Self::Lookup => "the name could not be looked up",
            Self::LookupTimeout => "the resolver did not answer in time",
            Self::ConnectionRefused => "the host refused the connection",
            Self::Dial => "the host could not be reached",
            Self::DialTimeout => "the host did not answer in time",
            Self::Parent => "the parent proxy failed",
            Self::Loop => "the parent proxy leads back to this proxy",
            Self::Tls => "TLS failed",
            Self::Origin => "the host gave no valid answer",
            Self::ClientBusy => "this client is at its own connection limit",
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
        let near = match denial.reason {
            Reason::Unlisted => policy.near_miss(target).cloned(),
            _ => None,
        };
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
            Self::Credential(_) | Self::Package(_) => true,
            _ => false,
        }
    }

    /// A stable word for logs and metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Policy { reason, .. } => match reason {
                Reason::Unlisted => "unlisted",
                Reason::Denied => "denylist",
                Reason::Internal | Reason::VpnRange => "private-address",
                Reason::Request(_) => "method-policy",
                _ => "restricted-address",
            },
            Self::Declined => "declined",
            Self::OwnPort => "own-port",
            Self::ClientAddress => "client-address",
            Self::UnreadableHello => "unreadable-hello",
            Self::Inspection(_) => "not-inspectable",
            Self::Credential(_) => "credential",
            Self::Package(cause) => cause.code,
            Self::Failed(fault, _) => fault.code(),
            Self::Login | Self::MisplacedLogin(_) => "bad-login",
            Self::LoginRequired(_) => "login-required",
            Self::Identity(_) => "identity",
        }
    }

    /// The refusal that the client is told of. A stranger must not learn which users exist.
    pub(crate) fn as_told(&self) -> &Self {
        match self {
            Self::LoginRequired(cause) => cause,
            Self::MisplacedLogin(_) => &Self::Login,
            _ => self,
        }
    }

    /// Whether the target only lacks a rule that allows it, which another client may have.
    pub(crate) fn lacks_a_rule(&self) -> bool {
        match self {
            Self::Policy { reason, .. } => matches!(reason, Reason::Unlisted | Reason::Internal),
            Self::Declined => true,
            _ => false,
        }
    }

    /// The flag that would let `host` through, if there is one. It is safe to paste into a shell.
    pub fn fix(&self, host: &Host, port: Option<u16>) -> Option<String> {
        let target = shell_word(host, port);
        match self {
            Self::Policy { reason, .. } => match reason {
                Reason::Unlisted => Some(format!("--allow {target}")),
                Reason::Internal => Some(format!("--allow-private {target}")),
                Reason::VpnRange => Some("--vpn-range 198.18.0.0/15".to_owned()),
                _ => None,
            },
            Self::Declined => Some(format!("--allow {target}")),
            _ => None,
        }
    }

    /// What the policy's author said about the deciding rule, or the rule that was just missed.
    pub fn note(&self) -> Option<String> {
        let Self::Policy { reason, rule, near } = self else {
            return None;
        };
        if matches!(reason, Reason::Denied | Reason::Request(_))
            && let Some(rule) = rule
            && let Some(note) = &rule.reason
        {
            return Some(note.to_string());
        }
        let pattern = &near.as_ref()?.pattern;
        Some(format!(
            "The rule `{pattern}` is close, but does not cover it."
        ))
    }
}

/// A parsed host holds nothing that a shell would act on, apart from an IPv6 address's brackets.
fn shell_word(host: &Host, port: Option<u16>) -> String {
    let target = match port {
        Some(port) => format!("{host}:{port}"),
        None => host.to_string(),
    };
    match host {
        Host::Address(IpAddr::V6(_)) => format!("'{target}'"),
        _ => target,
    }
}

/// A short phrase. It never holds a resolved address.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy { reason, rule, .. } => write_denial(f, *reason, rule.as_deref()),
            Self::Declined => f.write_str("not in the allowlist, and not approved"),
            Self::OwnPort => f.write_str("is one of the proxy's own ports"),
            Self::ClientAddress => f.write_str("this client may not use the proxy"),
            Self::UnreadableHello => {
                f.write_str("the TLS hello is malformed, too large or too slow")
            }
            Self::Login => f.write_str("the user or the password for the proxy is wrong"),
            Self::LoginRequired(cause) => write!(f, "{cause}, so the client was asked to log in"),
            Self::MisplacedLogin(client) => write!(
                f,
                "the client {client:?} may not log in from this address, on this listener \
                 or with this certificate"
            ),
            Self::Inspection(why) | Self::Credential(why) | Self::Identity(why) => f.write_str(why),
            Self::Package(cause) => f.write_str(&cause.phrase),
            Self::Failed(fault, None) => f.write_str(fault.phrase()),
            Self::Failed(fault, Some(detail)) => write!(f, "{}: {detail}", fault.phrase()),
        }
    }
}

fn write_denial(f: &mut fmt::Formatter<'_>, reason: Reason, rule: Option<&Rule>) -> fmt::Result {
    if reason == Reason::Unlisted {
        return f.write_str("not in the allowlist");
    }
    if let Some(rule) = rule
        && rule.action == Action::Deny
    {
        return match rule.pattern.hosts.single() {
            // Quoting such a rule would tell the client which address the name resolved to.
            Some(Host::Address(_)) => f.write_str("its address is denied by a rule"),
            _ => write!(f, "denied by the rule `{}`", rule.pattern),
        };
    }
    match reason {
        Reason::Internal => f.write_str("resolves to a private address"),
        Reason::VpnRange => f.write_str("resolves to a range that VPNs use"),
        Reason::Restricted => f.write_str("is a link-local or metadata address"),
        Reason::Request(fault) => fmt::Display::fmt(&fault, f),
        _ => f.write_str("is an unspecified, multicast or broadcast address"),
    }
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
