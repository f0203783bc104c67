//! Sends one request to its origin, and sends it again where that is safe.

use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};

use super::judge::Admitted;
use super::link::Link;
use super::origin::{Fate, OriginConnection};
use super::pool::{Age, OriginPool};
use super::route::Route;
use super::upload::{Rewind, Upload};
use crate::lease::Lease;
use crate::visit::Visit;
use crate::{Fault, Refusal, parent};

/// A burst of requests may outlast several connections of an origin that ends each after a few.
const MAX_ATTEMPTS: u32 = 32;
/// How often an origin may refuse the stream of one request.
const MAX_REFUSALS: u32 = 5;
/// An origin that refuses a stream is busy. Each further try waits longer by this much.
const REFUSAL_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct OriginResponse {
    pub(super) response: Response<Incoming>,
    /// The connection that the body comes from.
    pub(super) link: Link,
    /// The connection's new lease, if the response switches it to another protocol.
    pub(super) upgraded: Option<Lease>,
}

/// A request may wait for a connection, for a stream on it, or to be sent again. So until its
/// response begins, each new policy judges it.
pub(super) async fn send(
    pool: &OriginPool,
    admitted: &Admitted<'_>,
    request: Request<Upload>,
    visit: &mut Visit,
) -> Result<OriginResponse, Refusal> {
    tokio::select! {
        biased;
        refusal = admitted.revoked() => Err(refusal),
        outcome = send_with_retries(pool, admitted, request, visit) => outcome,
    }
}

async fn send_with_retries(
    pool: &OriginPool,
    admitted: &Admitted<'_>,
    mut request: Request<Upload>,
    visit: &mut Visit,
) -> Result<OriginResponse, Refusal> {
    let route = admitted.route();
    let mut attempt = 1;
    let mut refusals = 0;
    loop {
        let (mut connection, age) = pool.obtain(route, visit).await?;
        // Those who watch for a new policy may not have been woken yet.
        admitted.confirm()?;
        route.gate.confirm(connection.link().lease())?;
        // An origin may close an idle connection just as it is used.
        let may_be_stale = age == Age::Waited && (attempt == 1 || !connection.is_http2());
        let is_harmless = request.method().is_idempotent() && !route.has_body;
        let may_repeat_blindly = may_be_stale && is_harmless;
        let mut copy = None;
        if may_repeat_blindly || connection.is_http2() {
            copy = Some(copy_of(&request));
        }

        let failure = match connection.send(route, request, visit).await {
            Ok(response) => return finish(pool, route, connection, response),
            Err(failure) => failure,
        };
        let is_refused = matches!(failure.fate, Fate::StreamRefused);
        if is_refused {
            refusals += 1;
        }
        // One refused stream says little about its connection. Any other failure does.
        if !is_refused || refusals > 1 {
            pool.retire(connection.link());
        }
        let again = match failure.fate {
            Fate::Unsent(unsent) if may_be_stale => Some(*unsent),
            Fate::StreamRefused | Fate::TooLate => copy.and_then(rewind),
            // Without its body, the origin cannot have had a whole request.
            Fate::Interrupted if is_harmless || route.has_body => copy.and_then(rewind),
            Fate::Unknown if may_repeat_blindly => copy.and_then(rewind),
            Fate::Unsent(_) | Fate::Interrupted | Fate::Unknown | Fate::Final => None,
        };
        request = match again {
            Some(again) if attempt < MAX_ATTEMPTS && refusals < MAX_REFUSALS => again,
            _ => return Err(failure.refusal),
        };
        if is_refused {
            // The box keeps the timer out of every request's future.
            Box::pin(tokio::time::sleep(REFUSAL_PAUSE * refusals)).await;
        }
        attempt += 1;
    }
}

/// Decides what becomes of a connection once the head of its response has arrived.
fn finish(
    pool: &OriginPool,
    route: &Route<'_>,
    connection: Box<OriginConnection>,
    response: Response<Incoming>,
) -> Result<OriginResponse, Refusal> {
    let status = response.status();
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED && connection.ends_at_parent() {
        return Err(parent::refusal_for(status.as_u16()));
    }
    let link = connection.link().clone();
    let mut upgraded = None;
    if status == StatusCode::SWITCHING_PROTOCOLS {
        if !route.upgrades() {
            return Err(Fault::Origin.because("it switched protocols unasked"));
        }
        let lease = link.lease().clone();
        upgraded = Some(lease.after_upgrade(&route.clearance.permit, &route.gate.tenant));
    } else {
        pool.give_back(connection, route);
    }
    Ok(OriginResponse {
        response,
        link,
        upgraded,
    })
}

/// The copy has no URL, because sending a request sets that from its route.
fn copy_of(request: &Request<Upload>) -> Request<Rewind> {
    let mut copy = Request::new(request.body().prepare_rewind());
    *copy.method_mut() = request.method().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

/// Returns `None` if too much of the body has been sent to send it again.
fn rewind(copy: Request<Rewind>) -> Option<Request<Upload>> {
    let (head, body) = copy.into_parts();
    Some(Request::from_parts(head, body.into_upload()?))
}
