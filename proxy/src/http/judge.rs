//! Judges one request to an allowed target, and swaps its credential in.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};
use outgate_matcher::{LfsCall, Policy, Request};

use super::route::Route;
use crate::Refusal;
use crate::lease::judge_without_asking;
use crate::parent::Payload;
use crate::secrets::Secrets;
use crate::stream::Transport;

/// The origin answers these methods with a copy of the request.
const ECHOING_METHODS: [&str; 2] = ["TRACE", "TRACK"];

const NO_LONGER_A_DOWNLOAD: Refusal = Refusal::Credential(
    "the credential is for downloads only, and the new policy does not count this as one",
);

/// The judging of one request.
pub(super) struct Judge<'a> {
    route: &'a Route<'a>,
    method: Method,
    content_type: Option<HeaderValue>,
    /// Whether the body has been read, and asks for nothing but to read.
    pub(super) body_only_reads: bool,
}

/// The proof that a request was admitted, with what a later policy needs to judge it again.
pub(super) struct Admitted<'a> {
    judge: Judge<'a>,
    /// Whether the request got a credential that it might not have got, had it not been a download.
    must_stay_a_download: bool,
}

impl<'a> Judge<'a> {
    pub(super) fn new(route: &'a Route<'a>, head: &Parts) -> Self {
        Self {
            route,
            method: head.method.clone(),
            content_type: sole_content_type(&head.headers),
            body_only_reads: false,
        }
    }

    pub(super) fn lfs_call(&self) -> Option<LfsCall> {
        self.request().lfs_call()
    }

    /// Whether a body that only reads would change the verdict, or which credential goes along.
    pub(super) fn depends_on_body(&self) -> bool {
        let permit = &self.route.clearance.permit;
        let mut request = self.request();
        if permit.admit(&request).is_ok() {
            let broker = self.route.gate.tenant.broker();
            return !permit.is_download(&request) && broker.limits_to_downloads(permit.target());
        }
        request.body_only_reads = true;
        permit.admit(&request).is_ok()
    }

    /// Also returns the secrets that must be kept out of the response, if the target has credentials.
    pub(super) fn admit(
        self,
        headers: &mut HeaderMap,
    ) -> Result<(Admitted<'a>, Option<Secrets>), Refusal> {
        let route = self.route;
        let request = self.request();
        let permit = &route.clearance.permit;
        permit.admit(&request)?;
        let broker = route.gate.tenant.broker();
        let secrets = broker.swap(permit, &request, route.transport, headers)?;
        if echoes(&self.method) && (secrets.is_some() || carries_parent_password(route)) {
            return Err(Refusal::Credential("this method would echo the credential"));
        }
        let must_stay_a_download = secrets.as_ref().is_some_and(Secrets::has_swaps)
            && broker.limits_to_downloads(permit.target())
            && permit.is_download(&request);
        let admitted = Admitted {
            judge: self,
            must_stay_a_download,
        };
        Ok((admitted, secrets))
    }

    fn request(&self) -> Request<'_> {
        let route = self.route;
        let mut request = Request::new(self.method.as_str(), route.path.path());
        request.query = route.path.query();
        request.content_type = self.content_type.as_ref().map(HeaderValue::as_bytes);
        request.has_body = route.has_body;
        request.body_only_reads = self.body_only_reads;
        request.upgrade = route.upgrades();
        request.overridden = route.wishes.overrides_request;
        request
    }
}

impl Admitted<'_> {
    pub(super) fn route(&self) -> &Route<'_> {
        self.judge.route
    }

    pub(super) fn request(&self) -> Request<'_> {
        self.judge.request()
    }

    /// Fails if the policy has been replaced by one that refuses the request.
    pub(super) fn confirm(&self) -> Result<(), Refusal> {
        let route = self.route();
        match route.gate.tenant.policy_after(route.clearance.generation) {
            Some(policy) => self.renew(&policy),
            None => Ok(()),
        }
    }

    /// Waits until a new policy refuses the request, and returns why.
    pub(super) async fn revoked(&self) -> Refusal {
        let route = self.route();
        let tenant = &route.gate.tenant;
        let renew = |policy: &Policy| self.renew(policy);
        tenant
            .first_refusal(route.clearance.generation, renew)
            .await
    }

    /// Nobody is asked again, and a body that has not been read does not count as one that only reads.
    fn renew(&self, policy: &Policy) -> Result<(), Refusal> {
        let route = self.route();
        let permit = judge_without_asking(policy, route.target(), route.clearance.approval)?;
        let permit = route.clearance.arrival.adjust(permit);
        let request = self.judge.request();
        permit.admit(&request)?;
        if self.must_stay_a_download && !permit.is_download(&request) {
            return Err(NO_LONGER_A_DOWNLOAD);
        }
        Ok(())
    }
}

/// If there are two such fields, the origin might read the one that was not judged.
fn sole_content_type(headers: &HeaderMap) -> Option<HeaderValue> {
    let mut values = headers.get_all(CONTENT_TYPE).iter();
    let first = values.next()?;
    if values.next().is_some() {
        return None;
    }
    Some(first.clone())
}

fn echoes(method: &Method) -> bool {
    ECHOING_METHODS
        .iter()
        .any(|echoing| echoing.eq_ignore_ascii_case(method.as_str()))
}

fn carries_parent_password(route: &Route<'_>) -> bool {
    // With TLS, the parent's password is on the CONNECT and not on the request.
    if route.transport == Transport::Tls {
        return false;
    }
    let parents = &route.gate.shared.outbound.parents;
    let parent = parents.route(route.target(), Payload::PlainHttp);
    parent.is_some_and(|parent| parent.has_credentials())
}
