//! Reaches a permitted target by way of a parent proxy.

use std::sync::Arc;

use outgate_matcher::Permit;

use super::{Gate, Reached, Traffic};
use crate::outbound::{MustPass, Resolution};
use crate::parent::{Dialect, Hops, Payload, TunnelFailure};
use crate::{Fault, Parent, Refusal, dial};

/// How many of a name's addresses a parent is asked for, one after another.
const MAX_ADDRESSES_OFFERED: usize = 4;

impl Gate {
    pub(super) async fn reach_through(
        &self,
        parent: &Arc<Parent>,
        permit: &Permit<'_>,
        traffic: Traffic,
    ) -> Result<Reached, Refusal> {
        if parent.dialect() == Dialect::SocksByAddress {
            return self.tunnel_by_address(parent, permit, traffic.hops).await;
        }
        let outbound = &self.shared.outbound;
        let resolution = outbound.screen_for_parent(permit).await?;
        traffic.hops.reject_loop()?;
        let mut stream = outbound.reach_parent(parent, permit).await?;
        let mut ends_at = None;
        if traffic.payload == Payload::PlainHttp && parent.dialect() == Dialect::Http {
            ends_at = Some(parent.clone());
        } else {
            let target = permit.target();
            parent
                .open_tunnel(&mut stream, target, traffic.hops)
                .await?;
        }
        Ok(Reached {
            stream,
            resolution,
            ends_at,
        })
    }

    /// The parent is given a screened address, so the guard holds as it does with no parent.
    async fn tunnel_by_address(
        &self,
        parent: &Parent,
        permit: &Permit<'_>,
        hops: Hops,
    ) -> Result<Reached, Refusal> {
        let outbound = &self.shared.outbound;
        let found = outbound.resolve(permit).await?;
        let screened = outbound.screen(permit, &found.addresses, MustPass::Any)?;
        hops.reject_loop()?;
        let addresses = screened.iter().map(|screened| screened.address()).collect();
        let mut addresses = dial::alternate_families(addresses);
        addresses.truncate(MAX_ADDRESSES_OFFERED);
        let mut first_refusal = None;
        for address in addresses {
            let mut stream = outbound.reach_parent(parent, permit).await?;
            match parent.open_tunnel(&mut stream, &address.into(), hops).await {
                Ok(()) => {
                    return Ok(Reached {
                        stream,
                        resolution: Resolution {
                            address: Some(address.ip()),
                            expansion: found.expansion,
                        },
                        ends_at: None,
                    });
                }
                Err(TunnelFailure::OfTarget(refusal)) => first_refusal.get_or_insert(refusal),
                Err(TunnelFailure::OfParent(refusal)) => return Err(refusal),
            };
        }
        Err(first_refusal.unwrap_or(Fault::NoSuchName.into()))
    }
}
