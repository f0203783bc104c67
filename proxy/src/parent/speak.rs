//! Asks a parent proxy for a tunnel, in whichever protocol it speaks.

use outgate_matcher::Target;
use tokio::time::timeout;

use super::hops::Hops;
use super::url::{Dialect, Parent};
use super::wire::{TunnelFailure, failed};
use super::{http, socks};
use crate::limits::DIAL_DEADLINE;
use crate::stream::Stream;

impl Parent {
    /// Asks the parent at the other end of `stream` for a tunnel to `target`.
    pub(crate) async fn open_tunnel(
        &self,
        stream: &mut Stream,
        target: &Target,
        hops: Hops,
    ) -> Result<(), TunnelFailure> {
        let exchange = async {
            match self.dialect() {
                Dialect::Http => Ok(http::open_tunnel(self, stream, target, hops).await?),
                Dialect::SocksByAddress | Dialect::SocksByName => {
                    socks::open_tunnel(self, stream, target, hops).await
                }
            }
        };
        match timeout(DIAL_DEADLINE, exchange).await {
            Ok(outcome) => outcome,
            Err(_) => Err(failed("it did not answer in time").into()),
        }
    }
}
