//! A tunnel's life: open it, check the site that its first bytes name, relay until it ends or is revoked.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use outgate_matcher::{Host, Target, Verdict};
use tokio::time::timeout;

use crate::audit::Visit;
use crate::gate::{Carry, Gate, Lease, Upstream};
use crate::hello::{Sniff, Sniffer, http_hosts};
use crate::listen::Slot;
use crate::relay::Relay;
use crate::stream::Stream;
use crate::{Grant, Protocol, Refusal, inspect};

/// Clients send their hello at once, so a long silence in the middle of one only holds a slot.
pub(crate) const HELLO_DEADLINE: Duration = Duration::from_secs(10);

/// A connection to the origin, waiting for its client.
pub(crate) struct Tunnel {
    pub(crate) upstream: Upstream,
    pub(crate) visit: Visit,
    pub(crate) treatment: Treatment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Treatment {
    /// Relayed untouched, once the TLS server name or the first `Host` has passed.
    Sniff,
    /// Relayed untouched: the protocol after an HTTP upgrade.
    Relay,
    /// Its requests are read and judged.
    Inspect,
}

impl Tunnel {
    /// Judges and dials. On a refusal, the visit holds it.
    pub(crate) async fn open(
        gate: &Gate,
        target: &Target,
        forwarded: bool,
        mut visit: Visit,
    ) -> Result<Self, Visit> {
        visit.aim_at(target);
        let current = gate.current();
        let opening = async {
            let permit = gate.judge(&current.policy, target, &mut visit).await?;
            let permit = if forwarded {
                permit.forwarded()
            } else {
                permit
            };
            // Most parents refuse a CONNECT to port 80, and a captured client never asked for one.
            let captured_http = visit.record().protocol == Protocol::Tcp && target.port == 80;
            let as_http = captured_http && gate.parents.route(target, Carry::Tunnel).is_some();
            let carry = if as_http {
                Carry::PlainHttp
            } else {
                Carry::Tunnel
            };
            let mut upstream = gate
                .connect(&permit, current.generation, carry, &mut visit)
                .await?;
            let inspect = as_http || gate.inspects(&permit);
            (upstream.lease.unseen, upstream.lease.forwarded) = (!inspect, forwarded);
            Ok((
                upstream,
                if inspect {
                    Treatment::Inspect
                } else {
                    Treatment::Sniff
                },
            ))
        };
        match opening.await {
            Ok((upstream, treatment)) => Ok(Self {
                upstream,
                visit,
                treatment,
            }),
            Err(refusal) => {
                visit.refuse(refusal);
                Err(visit)
            }
        }
    }

    /// Runs the tunnel as a task of its own, which is much smaller than the one that set it up.
    pub(crate) fn spawn(self, client: Stream, slot: Slot) {
        let Self {
            upstream,
            visit,
            treatment,
        } = self;
        if treatment == Treatment::Inspect {
            tokio::spawn(inspect::serve(client, upstream, visit, slot));
            return;
        }
        let relay = Relay::new(client, upstream.stream, slot.gate().splice);
        let mut open = Box::new(Open {
            relay,
            visit,
            lease: upstream.lease,
            slot,
        });
        tokio::spawn(async move {
            if let Err(refusal) = open.run(treatment).await {
                open.visit.refuse(refusal);
            }
        });
    }
}

struct Open {
    relay: Relay,
    visit: Visit,
    lease: Lease,
    slot: Slot,
}

impl Drop for Open {
    fn drop(&mut self) {
        (self.visit.sent, self.visit.received) = self.relay.carried();
    }
}

impl Open {
    async fn run(&mut self, treatment: Treatment) -> Result<(), Refusal> {
        let (
            Self {
                relay,
                visit,
                lease,
                slot,
            },
            mut holding,
        ) = (self, treatment == Treatment::Sniff);
        let gate = slot.gate();
        loop {
            tokio::select! {
                biased;
                () = poll_fn(|cx| if holding { poll_first(relay, cx) } else { relay.poll_run(cx) }) => {}
                refusal = gate.revoked(lease) => return Err(refusal),
            }
            if !std::mem::take(&mut holding) {
                return Ok(());
            }
            if Sniffer::default().feed(relay.held().get(..1).unwrap_or_default()) != Sniff::NotTls {
                Box::pin(check_hello(gate, relay, lease, visit)).await?;
            } else if let Some(host) = other_host(relay.held(), lease) {
                Box::pin(judge_name(gate, host, lease, visit)).await?;
            }
        }
    }
}

/// Waits for the client's first bytes, for as long as it takes: the origin may be the one to speak.
fn poll_first(relay: &mut Relay, cx: &mut std::task::Context<'_>) -> std::task::Poll<()> {
    if relay.held().is_empty() {
        relay.poll_hold(cx).map(drop)
    } else {
        std::task::Poll::Ready(())
    }
}

/// The site that a plain HTTP request names, if it is not the tunnel's. A forwarded port is a
/// server on this machine, which clients call by many names.
fn other_host(first: &[u8], lease: &Lease) -> Option<Host> {
    if lease.forwarded {
        None
    } else {
        http_hosts(first).find(|host| *host != lease.target.host)
    }
}

async fn check_hello(
    gate: &Arc<Gate>,
    relay: &mut Relay,
    lease: &mut Lease,
    visit: &mut Visit,
) -> Result<(), Refusal> {
    let mut sniffer = Sniffer::default();
    let reading = async {
        loop {
            match sniffer.feed(relay.held()) {
                Sniff::NeedMore if poll_fn(|cx| relay.poll_hold(cx)).await => {}
                Sniff::NeedMore if !sniffer.is_tls() => return Sniff::NotTls,
                sniff => return sniff,
            }
        }
    };
    match timeout(HELLO_DEADLINE, reading).await {
        Ok(Sniff::Hello(Some(name))) if name != lease.target.host => {
            judge_name(gate, name, lease, visit).await
        }
        Ok(Sniff::Hello(_) | Sniff::NotTls) => Ok(()),
        Ok(Sniff::NeedMore | Sniff::Malformed) | Err(_) => Err(Refusal::UnreadableHello),
    }
}

/// One address can serve many sites, so the name that the client asks it for must pass the rules too.
async fn judge_name(
    gate: &Gate,
    host: Host,
    lease: &mut Lease,
    tunnel: &mut Visit,
) -> Result<(), Refusal> {
    let (named, policy) = (
        Target {
            host,
            port: lease.target.port,
        },
        gate.current().policy,
    );
    let mut visit = Visit::new(gate, tunnel.record().client, tunnel.record().protocol);
    visit.aim_at(&named);
    let by_address =
        matches!(policy.judge(&lease.target), Verdict::Allow(permit) if permit.by_address());
    let judging = async {
        let permit = match policy.judge(&named) {
            Verdict::Allow(permit) if by_address => permit,
            _ if by_address => return Ok(policy.check_denied(&named)?),
            _ => gate.judge(&policy, &named, &mut visit).await?,
        };
        match gate.inspects(&if lease.forwarded {
            permit.forwarded()
        } else {
            permit
        }) {
            true => Err(Refusal::Inspection(
                "its requests are limited, and this tunnel is to another host",
            )),
            false => Ok(()),
        }
    };
    let outcome = judging.await.inspect_err(|_| tunnel.aim_at(&named));
    lease.approved |= visit.is_approved();
    // An unlisted name gets its own record, so that a policy made from the log covers it.
    if outcome.is_err()
        || !matches!(
            visit.record().outcome,
            Ok(Grant::Unlisted | Grant::Approved)
        )
    {
        visit.dissolve();
    }
    lease.server_name = Some(Box::new(named));
    outcome
}
