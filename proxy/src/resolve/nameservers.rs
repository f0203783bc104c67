//! Asks the machine's DNS servers about one name, each only after the one before it has failed.
//!
//! A lookup holds one socket at a time, in place of the one that its connection is about to dial.
//! So the limit on connections bounds the lookups too, and none has to wait for another to end.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hickory_proto::rr::RecordType;
use outgate_matcher::Domain;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::exchange::Exchange;
use super::question::{Failure, RecordSet};
use super::resolv_conf::ResolvConf;

/// A lookup gives up after this long, unless it takes longer to ask each server once.
pub(super) const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);
/// A burst of new names would overflow a server's queue, so only this many start at a time.
const MAX_TURNS: usize = 256;
/// A lookup that is not done after this long goes on without its turn, so that silent names do not
/// hold up others.
const TURN_LENGTH: Duration = Duration::from_millis(25);
const MIN_WAIT_SECONDS: u64 = 1;

pub(super) struct Nameservers {
    settings: ResolvConf,
    /// How many lookups have started, which decides the first server under `rotate`.
    started: AtomicUsize,
    turns: Semaphore,
}

impl Nameservers {
    pub(super) fn new(settings: ResolvConf) -> Self {
        Self {
            settings,
            started: AtomicUsize::new(0),
            turns: Semaphore::new(MAX_TURNS),
        }
    }

    /// Returns the records of all the `kinds` together. There is at least one.
    pub(super) async fn ask(
        &self,
        name: &Domain,
        kinds: &[RecordType],
    ) -> Result<RecordSet, Failure> {
        let turn = self.turns.acquire().await;
        let mut asking = pin!(timeout(self.deadline(), self.ask_in_order(name, kinds)));
        let outcome = match timeout(TURN_LENGTH, &mut asking).await {
            Ok(outcome) => outcome,
            Err(_) => {
                drop(turn);
                asking.await
            }
        };
        outcome.unwrap_or(Err(Failure::Timeout))
    }

    pub(super) fn settings(&self) -> &ResolvConf {
        &self.settings
    }

    async fn ask_in_order(
        &self,
        name: &Domain,
        kinds: &[RecordType],
    ) -> Result<RecordSet, Failure> {
        let servers = &self.settings.nameservers;
        let mut first = 0;
        if self.settings.rotate {
            first = self.started.fetch_add(1, Ordering::Relaxed) % servers.len();
        }
        let mut reported = Failure::Timeout;
        for step in 0..self.settings.attempts * servers.len() {
            let position = (first + step) % servers.len();
            let exchange = Exchange::new(name, kinds, &self.settings)?;
            match exchange
                .run(servers[position], self.wait_for(position))
                .await
            {
                Ok(records) => return Ok(records),
                Err(Failure::NoRecords) => return Err(Failure::NoRecords),
                // As in the C library, what a server said outranks a server that said nothing.
                Err(Failure::Timeout) => {}
                Err(Failure::Unreachable(_)) if reported != Failure::Timeout => {}
                Err(failure) => reported = failure,
            }
        }
        Err(reported)
    }

    fn deadline(&self) -> Duration {
        let positions = 0..self.settings.nameservers.len();
        let one_round = positions.map(|position| self.wait_for(position)).sum();
        LOOKUP_DEADLINE.max(one_round)
    }

    /// How long the server at `position` has to answer. The formula is the C library's.
    fn wait_for(&self, position: usize) -> Duration {
        if position == 0 {
            return self.settings.timeout;
        }
        let doubled = self.settings.timeout.as_secs() << position;
        let share = doubled / self.settings.nameservers.len() as u64;
        Duration::from_secs(share.max(MIN_WAIT_SECONDS))
    }
}
