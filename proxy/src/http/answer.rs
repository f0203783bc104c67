//! Makes an origin's response fit to pass back to the client.

use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::{Response, Version};

use super::allowance::Allowance;
use super::download::Replacement;
use super::fields::{self, Upgrade};
use super::forward::OriginResponse;
use super::lfs;
use crate::Refusal;
use crate::secrets::Secrets;

/// The origin's response to a request, and what must be kept out of it.
pub(super) struct Answer {
    pub(super) from_origin: OriginResponse,
    /// The body that a hook gives the client in place of the origin's.
    pub(super) replacement: Option<Replacement>,
    pub(super) secrets: Option<Secrets>,
    /// Whether the body is of a kind that may hold the secrets too.
    pub(super) may_repeat_secrets: bool,
}

impl Answer {
    pub(super) fn clean_head(&mut self) {
        let response = &mut self.from_origin.response;
        *response.version_mut() = Version::HTTP_11;
        if let Some(secrets) = &self.secrets {
            secrets.scrub(response.headers_mut());
            // The origin could repeat a secret in the status line too.
            response.extensions_mut().remove::<ReasonPhrase>();
        }
        let upgrade = match self.from_origin.upgraded {
            Some(_) => Upgrade::Passed,
            None => Upgrade::Dropped,
        };
        fields::strip_response(response.headers_mut(), upgrade);
        fields::remove_sloppy_length(response);
    }

    /// Reads the whole body, and frees it of the secrets.
    pub(super) async fn conceal_secrets(
        self,
        allowance: &Allowance,
    ) -> Result<Response<Bytes>, Refusal> {
        let (mut head, body) = self.from_origin.response.into_parts();
        let link = self.from_origin.link;
        let secrets = self.secrets.unwrap_or_default();
        let text = lfs::read_response(&head.headers, body, &link, &secrets, allowance).await?;
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(TRANSFER_ENCODING);
        Ok(Response::from_parts(head, text))
    }
}
