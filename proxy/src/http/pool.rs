//! The origin connections of one client connection: it opens them, and keeps them between requests.
//!
//! They are never shared between clients, so one client cannot poison another's responses.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::origin::OriginConnection;
use super::route::Route;
use super::slots::{Slot, Slots};
use crate::dialled::Dialled;
use crate::gate::{Traffic, Upstream};
use crate::lease::Visibility;
use crate::parent::Payload;
use crate::stream::Transport;
use crate::visit::Visit;
use crate::{Fault, Refusal};

/// Past this many kept connections, the oldest is closed.
const MAX_KEPT: usize = 16;
/// A kept connection is closed once a whole period of this length passes without a request.
const IDLE_PERIOD: Duration = Duration::from_secs(15);

pub(super) struct OriginPool {
    shelf: Arc<Shelf>,
    /// The connection that was dialled for an inspected tunnel, until its first request.
    dialled: Mutex<Option<Dialled>>,
    /// Requests look for a connection in turn, so that those behind can share one that is opening.
    turn: tokio::sync::Mutex<LastOpening>,
    slots: Slots,
    client_left: CancellationToken,
}

/// Whether a connection sat idle before this request, so that its origin may have closed it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Fresh,
    Waited,
}

/// The connections that can take a request.
#[derive(Default)]
struct Shelf {
    kept: Mutex<Vec<Kept>>,
    /// Wakes the request that is waiting for a connection to become free.
    restocked: Notify,
}

struct Kept {
    connection: Box<OriginConnection>,
    /// Whether it has had a request in the current [`IDLE_PERIOD`].
    was_used: bool,
}

/// How the last opening of a connection went.
enum LastOpening {
    /// There was none, or it gave a connection that can be shared.
    Shareable,
    /// The origin speaks only HTTP/1, so nobody gains by waiting for another's connection.
    Unshareable,
    Failed(Instant, Refusal),
}

impl OriginPool {
    pub(super) fn new(dialled: Option<Dialled>) -> Self {
        Self {
            shelf: Arc::default(),
            dialled: Mutex::new(dialled),
            turn: tokio::sync::Mutex::new(LastOpening::Shareable),
            slots: Slots::new(),
            client_left: CancellationToken::new(),
        }
    }

    /// Returns a kept connection if one fits, and otherwise a new one.
    pub(super) async fn obtain(
        &self,
        route: &Route<'_>,
        visit: &mut Visit,
    ) -> Result<(Box<OriginConnection>, Age), Refusal> {
        // An HTTP/1 client has one request at a time, so there is no queue to jump.
        if !route.is_from_http2()
            && let Some(connection) = self.take(route).await
        {
            return Ok((connection, Age::Waited));
        }
        // The box keeps this large future out of the requests that reuse a connection.
        Box::pin(self.obtain_in_turn(route, visit)).await
    }

    async fn obtain_in_turn(
        &self,
        route: &Route<'_>,
        visit: &mut Visit,
    ) -> Result<(Box<OriginConnection>, Age), Refusal> {
        let queued = Instant::now();
        let mut last_opening = self.turn.lock().await;
        if let LastOpening::Failed(time, refusal) = &*last_opening
            && *time > queued
        {
            // Otherwise each request of a burst would wait out the same time-out, one after another.
            return Err(refusal.clone());
        }
        let slot = loop {
            if let Some(connection) = self.take(route).await {
                return Ok((connection, Age::Waited));
            }
            tokio::select! {
                biased;
                slot = self.slots.claim(&route.gate.shared.capacity) => break slot,
                () = self.make_room() => {}
            }
        };
        let slot = slot.map_err(|error| Fault::Busy.because(error))?;

        if matches!(*last_opening, LastOpening::Unshareable) {
            drop(last_opening);
            return self.open(route, slot, visit).await;
        }
        let outcome = self.open(route, slot, visit).await;
        *last_opening = match &outcome {
            Ok((connection, _)) if connection.is_http2() => LastOpening::Shareable,
            Ok(_) => LastOpening::Unshareable,
            Err(refusal) => LastOpening::Failed(Instant::now(), refusal.clone()),
        };
        outcome
    }

    async fn take(&self, route: &Route<'_>) -> Option<Box<OriginConnection>> {
        let mut connection = self.shelf.take(route)?;
        connection.wait_until_free().await.ok()?;
        Some(connection)
    }

    /// Closes the kept connections, of which none fits, and waits for a busy one to become free.
    async fn make_room(&self) {
        self.shelf.kept.lock().clear();
        self.shelf.restocked.notified().await;
    }

    async fn open(
        &self,
        route: &Route<'_>,
        slot: Slot,
        visit: &mut Visit,
    ) -> Result<(Box<OriginConnection>, Age), Refusal> {
        let gate = route.gate;
        let missing_window = route.widest_window();
        let mut age = Age::Waited;
        let upstream = match self.take_dialled(route).await? {
            Some(upstream) => upstream,
            None => {
                age = Age::Fresh;
                dial(route, visit).await?
            }
        };
        // The policy may have been replaced while the request waited.
        gate.confirm(&upstream.lease)?;
        let client_left = self.client_left.child_token();
        let link = Link::new(gate.clone(), upstream.lease, slot, client_left);
        // The connection gets the window that the shelf lacks. A burst may have begun or ended during
        // the dial, and a second connection with a kept one's window would not spare the next dial.
        let window = if self.shelf.has_one_for(route) {
            missing_window
        } else {
            route.widest_window()
        };
        let connection =
            OriginConnection::handshake(upstream.stream, upstream.parent, link, route, window)
                .await?;
        if let Some(handle) = connection.share() {
            self.shelf.keep(handle);
        }
        Ok((connection, age))
    }

    /// A dialled connection that does not fit the first request is closed.
    async fn take_dialled(&self, route: &Route<'_>) -> Result<Option<Upstream>, Refusal> {
        // A hook may first ask another host.
        let is_for_target = |dialled: &mut Dialled| dialled.lease.target() == route.target();
        let dialled = self.dialled.lock().take_if(is_for_target);
        match dialled {
            Some(dialled) if dialled.lease.generation() == route.clearance.generation => {
                dialled.ready_for(route.offer()).await
            }
            _ => Ok(None),
        }
    }

    /// Takes a connection back once the head of its response has arrived.
    pub(super) fn give_back(&self, mut connection: Box<OriginConnection>, route: &Route<'_>) {
        if connection.is_http2() {
            return;
        }
        // An HTTP/1 client asks again only after this response, when the connection is about to be
        // free. An HTTP/2 client may leave the response unread, and must not queue behind it.
        if !route.is_from_http2() {
            self.shelf.keep(connection);
            return;
        }
        let shelf = Arc::downgrade(&self.shelf);
        tokio::spawn(async move {
            if connection.wait_until_free().await.is_ok()
                && let Some(shelf) = shelf.upgrade()
            {
                shelf.keep(connection);
                shelf.restocked.notify_one();
            }
        });
    }

    /// Closes the kept connections, which belong to the gate that opened them.
    pub(super) fn clear(&self) {
        self.shelf.kept.lock().clear();
    }

    /// Gives a connection no more requests. It closes when those under way have ended.
    pub(super) fn retire(&self, link: &Link) {
        let mut kept = self.shelf.kept.lock();
        kept.retain(|kept| !kept.connection.link().is_same_as(link));
    }

    /// Retires the connections that have had no request for a while, for as long as it is polled.
    pub(super) async fn retire_idle_connections(&self) -> Infallible {
        loop {
            tokio::time::sleep(IDLE_PERIOD).await;
            let mut all_kept = self.shelf.kept.lock();
            all_kept.retain(|kept| kept.was_used);
            for kept in all_kept.iter_mut() {
                kept.was_used = false;
            }
        }
    }
}

impl Drop for OriginPool {
    fn drop(&mut self) {
        self.client_left.cancel();
    }
}

impl Shelf {
    /// An HTTP/1 connection leaves the shelf while it is in use. An HTTP/2 connection stays.
    fn take(&self, route: &Route<'_>) -> Option<Box<OriginConnection>> {
        let mut kept = self.kept.lock();
        // A connection from before a reload had its address screened by the old policy.
        let generation = route.clearance.generation;
        kept.retain(|Kept { connection, .. }| {
            connection.link().lease().generation() >= generation && !connection.is_closed()
        });
        let index = kept
            .iter()
            .position(|kept| kept.connection.can_carry(route))?;
        kept[index].was_used = true;
        match kept[index].connection.share() {
            Some(handle) => Some(handle),
            None => Some(kept.remove(index).connection),
        }
    }

    fn has_one_for(&self, route: &Route<'_>) -> bool {
        let kept = self.kept.lock();
        let mut connections = kept.iter().map(|kept| &kept.connection);
        connections.any(|connection| !connection.is_closed() && connection.can_carry(route))
    }

    fn keep(&self, connection: Box<OriginConnection>) {
        let mut kept = self.kept.lock();
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push(Kept {
            connection,
            was_used: true,
        });
    }
}

/// Connects to the route's origin, and starts TLS if the route needs it.
async fn dial(route: &Route<'_>, visit: &mut Visit) -> Result<Upstream, Refusal> {
    let gate = route.gate;
    let traffic = traffic_of(route);
    let mut upstream = gate.connect(&route.clearance, traffic, visit).await?;
    if let Some(offer) = route.offer() {
        gate.confirm(&upstream.lease)?;
        let host = &route.target().host;
        upstream.stream = gate.secure(upstream.stream, host, offer).await?;
    }
    Ok(upstream)
}

fn traffic_of(route: &Route<'_>) -> Traffic {
    let payload = match route.transport {
        Transport::Cleartext => Payload::PlainHttp,
        Transport::Tls => Payload::Tunnel,
    };
    Traffic {
        payload,
        visibility: Visibility::Inspected,
        hops: route.wishes.hops,
    }
}
