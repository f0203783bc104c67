//! The HTTP reply that tells a client why it was refused.

use hyper::header::{CONTENT_TYPE, HeaderValue, PROXY_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode};
use outgate_matcher::Reason;

use crate::visit::Visit;
use crate::{Fault, Record, Refusal};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const ERROR_FIELD: &str = "x-proxy-error";
const LOGIN_REQUIRED: StatusCode = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
/// Every reply with that status carries this.
const CHALLENGE: &str = r#"Basic realm="outgate", charset="UTF-8""#;

pub(crate) struct Reply {
    status: StatusCode,
    /// The value of [`ERROR_FIELD`], which only denials have.
    error: Option<&'static str>,
    body: String,
}

/// Writes the visit's record, and returns the reply for its client.
pub(crate) fn refuse(mut visit: Visit, mut refusal: Refusal) -> Reply {
    let told = refusal.as_told();
    let mut reply = Reply {
        status: status(told),
        error: error_field(told),
        body: explain(visit.record(), told),
    };
    if visit.may_challenge() && refusal.lacks_a_rule() {
        reply.status = LOGIN_REQUIRED;
        let advice = "If you have a login for this proxy, other rules apply once you use it.\n";
        reply.body.push_str(advice);
        refusal = Refusal::LoginRequired(Box::new(refusal));
    }
    visit.refuse(refusal);
    reply
}

impl Reply {
    /// The reply for a client that hyper is serving.
    pub(crate) fn into_response(self) -> Response<String> {
        let mut response = Response::new(self.body);
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PLAIN_TEXT));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if let Some(error) = self.error {
            headers.insert(ERROR_FIELD, HeaderValue::from_static(error));
        }
        if self.status == LOGIN_REQUIRED {
            headers.insert(PROXY_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        response
    }

    /// The reply for any other client, after which the connection closes.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let Self {
            status,
            error,
            body,
        } = self;
        let error_line = match error {
            Some(error) => format!("{ERROR_FIELD}: {error}\r\n"),
            None => String::new(),
        };
        let challenge_line = if *status == LOGIN_REQUIRED {
            format!("{PROXY_AUTHENTICATE}: {CHALLENGE}\r\n")
        } else {
            String::new()
        };
        let length = body.len();
        let reply = format!(
            "HTTP/1.1 {status}\r\n\
             {error_line}\
             {challenge_line}\
             content-type: {PLAIN_TEXT}\r\n\
             content-length: {length}\r\n\
             connection: close\r\n\
             \r\n\
             {body}"
        );
        reply.into_bytes()
    }
}

fn status(refusal: &Refusal) -> StatusCode {
    let fault = match refusal {
        Refusal::Failed(fault, _) => fault,
        Refusal::Login => return LOGIN_REQUIRED,
        _ => return StatusCode::FORBIDDEN,
    };
    match fault {
        Fault::BadRequest | Fault::Abandoned => StatusCode::BAD_REQUEST,
        Fault::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        Fault::HeadTimeout => StatusCode::REQUEST_TIMEOUT,
        Fault::Busy | Fault::ClientBusy => StatusCode::SERVICE_UNAVAILABLE,
        Fault::LookupTimeout | Fault::DialTimeout => StatusCode::GATEWAY_TIMEOUT,
        Fault::Loop => StatusCode::LOOP_DETECTED,
        Fault::NoSuchName
        | Fault::Lookup
        | Fault::ConnectionRefused
        | Fault::Dial
        | Fault::Parent
        | Fault::Tls
        | Fault::Origin => StatusCode::BAD_GATEWAY,
    }
}

fn error_field(refusal: &Refusal) -> Option<&'static str> {
    let value = match refusal {
        Refusal::Policy { reason, .. } => match reason {
            Reason::Denied => "blocked-by-denylist",
            Reason::Unlisted => "blocked-by-allowlist",
            Reason::Request(_) => "blocked-by-method-policy",
            _ => "blocked-by-address-guard",
        },
        Refusal::Declined | Refusal::ClientAddress | Refusal::UnreadableHello => {
            "blocked-by-allowlist"
        }
        Refusal::Inspection(_) | Refusal::Credential(_) => "blocked-by-method-policy",
        Refusal::Package(_) => "blocked-by-package-policy",
        Refusal::Login
        | Refusal::LoginRequired(_)
        | Refusal::MisplacedLogin(_)
        | Refusal::Identity(_) => "blocked-by-identity",
        Refusal::OwnPort => "blocked-by-address-guard",
        Refusal::Failed(..) => return None,
    };
    Some(value)
}

fn explain(record: &Record, refusal: &Refusal) -> String {
    let target = match (&record.package, refusal) {
        (Some(package), Refusal::Package(_)) => package.label.to_string(),
        _ => record.target().unwrap_or_else(|| "the request".to_owned()),
    };
    if !refusal.is_denial() {
        return format!("outgate could not serve {target}: {refusal}.\n");
    }
    let mut body = format!("outgate blocked {target}: {refusal}.\n");
    if let Some(note) = refusal.note() {
        body.push_str(&note);
        body.push('\n');
    }
    if let Some(names) = &record.unknown_certificate {
        body.push_str(&format!(
            "Your certificate, for {names:?}, fits none of this proxy's named clients.\n"
        ));
    }
    body.push_str("This is network policy, not a fault. Retrying will not help.\n");
    if let Some(host) = &record.host
        && let Some(fix) = refusal.fix(host, record.port)
    {
        // A flag would open the target for every client.
        let how = match &record.identity {
            Some(client) => format!("in the policy of the client {client:?}."),
            None => format!("with: {fix}"),
        };
        body.push_str(&format!("Whoever runs outgate can allow it {how}\n"));
    }
    body
}
