//! git-lfs reads and writes with the same POST, and only the JSON body tells which is meant.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_ENCODING;
use outgate_matcher::LfsCall;
use serde::Deserialize;
use tokio::time::timeout;

use super::allowance::{Allowance, Held};
use super::client_body::ClientBody;
use super::link::Link;
use crate::secrets::Secrets;
use crate::{Fault, Refusal};

/// git-lfs asks for 100 objects at a time, which takes about 10 KiB.
const MAX_REQUEST: usize = 256 << 10;
/// A client has the whole body in hand before it starts to send.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// The answer has a signed URL for each object.
const MAX_RESPONSE: usize = 4 << 20;
/// This starts at the head of the response, by when the origin has worked its answer out.
const RESPONSE_DEADLINE: Duration = Duration::from_secs(30);

const UNCHECKABLE: Refusal =
    Refusal::Credential("the answer is encoded or over 4 MiB, and may repeat the credential");
const REPEATS_SECRET: Refusal = Refusal::Credential("the answer repeats the credential");

/// What was read of a request's body.
#[derive(Default)]
pub(super) struct Reading {
    /// The bytes that were taken from the body.
    pub(super) start: Bytes,
    /// Whether those are the whole body, and it asks for nothing but to read.
    pub(super) only_reads: bool,
}

// These shapes allow no unknown or repeated key, because servers differ over which of two keys
// wins, and over whether `Operation` is the same key as `operation`.

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "most fields are here for their shape")]
struct Batch {
    operation: String,
    objects: Option<Vec<Object>>,
    transfers: Option<Vec<String>>,
    r#ref: Option<Reference>,
    hash_algo: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the fields are here for their shape")]
struct Object {
    oid: String,
    size: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the field is here for its shape")]
struct Reference {
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the fields are here for their shape")]
struct LockListing {
    r#ref: Option<Reference>,
    cursor: Option<String>,
    limit: Option<u64>,
}

/// Reads the body of a `call` as far as the limits allow, and judges it.
pub(super) async fn read_request(
    call: LfsCall,
    headers: &HeaderMap,
    body: &mut ClientBody,
) -> Result<Reading, Refusal> {
    // The origin would read other bytes than those that were judged.
    if headers.contains_key(CONTENT_ENCODING) {
        return Ok(Reading::default());
    }
    let mut start = Vec::new();
    if let Ok(Err(error)) = timeout(REQUEST_DEADLINE, read_up_to_limit(body, &mut start)).await {
        return Err(Fault::BadRequest.because(error));
    }
    let is_whole = body.is_end_stream() && start.len() <= MAX_REQUEST;
    Ok(Reading {
        only_reads: is_whole && only_reads(call, &start),
        start: start.into(),
    })
}

async fn read_up_to_limit(body: &mut ClientBody, start: &mut Vec<u8>) -> hyper::Result<()> {
    while start.len() <= MAX_REQUEST
        && let Some(frame) = body.frame().await
    {
        if let Some(data) = frame?.data_ref() {
            start.extend_from_slice(data);
        }
    }
    Ok(())
}

fn only_reads(call: LfsCall, json: &[u8]) -> bool {
    // serde would also read an array as a struct.
    if !json.trim_ascii_start().starts_with(b"{") {
        return false;
    }
    match call {
        LfsCall::Batch => match serde_json::from_slice::<Batch>(json) {
            Ok(batch) => batch.operation == "download",
            Err(_) => false,
        },
        LfsCall::ListLocks => serde_json::from_slice::<LockListing>(json).is_ok(),
        _ => false,
    }
}

/// Whether an origin could take this for a batch. That is more than outgate admits as one.
pub(super) fn may_be_a_batch(method: &hyper::Method, path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    method == hyper::Method::POST && decoded.to_ascii_lowercase().contains("/objects/batch")
}

/// Reads the answer to a batch, and puts the placeholders back in it.
///
/// The answer tells the client which fields to fetch each object with, and some servers copy the
/// request's `Authorization` there.
pub(super) async fn read_response(
    headers: &HeaderMap,
    body: Incoming,
    link: &Link,
    secrets: &Secrets,
    allowance: &Allowance,
) -> Result<Bytes, Refusal> {
    if headers.contains_key(CONTENT_ENCODING) {
        return Err(UNCHECKABLE);
    }
    let body = body.map_err(|error| link.explain(&error));
    let answer = read_in_time(body, allowance).await?;
    let concealed = conceal(answer.as_ref(), secrets)?;
    drop(answer);
    Ok(allowance.hold(concealed)?.into_bytes())
}

async fn read_in_time(
    body: impl Body<Data = Bytes, Error = Refusal> + Unpin,
    allowance: &Allowance,
) -> Result<Held, Refusal> {
    match timeout(RESPONSE_DEADLINE, read_whole(body, allowance)).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Fault::Origin.because("its answer to a git-lfs batch took over 30 seconds")),
    }
}

/// Each piece is copied, because it keeps a whole read buffer alive, however short it is.
async fn read_whole(
    mut body: impl Body<Data = Bytes, Error = Refusal> + Unpin,
    allowance: &Allowance,
) -> Result<Held, Refusal> {
    let mut answer = allowance.hold(Vec::new())?;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame?.into_data() else {
            continue;
        };
        if answer.as_ref().len() + data.len() > MAX_RESPONSE {
            return Err(UNCHECKABLE);
        }
        answer.append(&data)?;
    }
    Ok(answer)
}

fn conceal(answer: &[u8], secrets: &Secrets) -> Result<Vec<u8>, Refusal> {
    // JSON can spell a character in several ways. Writing it afresh leaves only one.
    let concealed = match serde_json::from_slice::<serde_json::Value>(answer) {
        Ok(json) => {
            let mut text = json.to_string();
            for swap in secrets.swaps() {
                text = text.replace(&as_in_json(&swap.real), &as_in_json(&swap.offered));
            }
            text.into_bytes()
        }
        Err(_) => answer.to_vec(),
    };
    if secrets.appear_in(&concealed) {
        return Err(REPEATS_SECRET);
    }
    Ok(concealed)
}

/// How `text` is spelled between the quotes of a JSON string.
fn as_in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use futures_util::stream::{self, StreamExt};
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    /// Reads an answer that comes as `count` pieces of `size` bytes, one each second.
    async fn read_pieces(count: usize, size: usize) -> Result<usize, &'static str> {
        let pieces = stream::iter(0..count).then(|_| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(Frame::data(Bytes::from(vec![b' '; size])))
        });
        match read_in_time(StreamBody::new(Box::pin(pieces)), &Allowance::new()).await {
            Ok(answer) => Ok(answer.as_ref().len()),
            Err(refusal) => Err(refusal.code()),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_trickles_has_30_seconds_in_all() {
        assert_eq!(read_pieces(29, 1).await, Ok(29));
        assert_eq!(read_pieces(31, 1).await, Err("origin-failed"));
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_has_at_most_4_mib() {
        assert_eq!(read_pieces(4, 1 << 20).await, Ok(4 << 20));
        assert_eq!(read_pieces(1, (4 << 20) + 1).await, Err("credential"));
    }

    #[test]
    fn another_spelling_of_a_batchs_path_may_be_a_batch_too() {
        for path in ["/a/objects/%62atch", "/a/OBJECTS/batch/"] {
            assert!(may_be_a_batch(&hyper::Method::POST, path), "{path}");
        }
        assert!(!may_be_a_batch(&hyper::Method::POST, "/objects/a/batch"));
    }

    #[test]
    fn the_batch_that_git_lfs_downloads_with_only_reads() {
        let batch = br#"{"operation":"download","objects":[{"oid":"ab","size":1}],
            "transfers":["lfs-standalone-file","basic","ssh"],"ref":{"name":"refs/heads/main"},
            "hash_algo":"sha256"}
        "#;
        assert!(only_reads(LfsCall::Batch, batch));
    }

    #[test]
    fn a_batch_that_any_server_could_take_for_an_upload_does_not() {
        for batch in [
            r#"{"operation":"upload"}"#,
            r#"{"objects":[]}"#,
            r#"{"operation":"Download"}"#,
            r#"{"operation":["download"]}"#,
            r#"{"operation":"download","operation":"upload"}"#,
            r#"{"operation":"upload","operation":"download"}"#,
            r#"{"operation":"download","oper\u0061tion":"upload"}"#,
            r#"{"operation":"download","Operation":"upload"}"#,
            r#"{"operation":"download"}{"operation":"upload"}"#,
            r#"{"operation":"download","objects":[{"oid":"ab","size":1,"data":"x"}]}"#,
            r#"["download",null,null,null,null]"#,
            "\u{feff}{\"operation\":\"download\"}",
            "{\0\"\0",
            "",
        ] {
            assert!(!only_reads(LfsCall::Batch, batch.as_bytes()), "{batch}");
        }
    }

    #[test]
    fn listing_locks_only_reads_and_making_one_does_not() {
        let listing = br#"{"ref":{"name":"refs/heads/main"},"limit":100}"#;
        assert!(only_reads(LfsCall::ListLocks, listing));
        assert!(!only_reads(LfsCall::ListLocks, br#"{"path":"a.bin"}"#));
    }

    #[test]
    fn a_repeated_token_becomes_its_placeholder_however_it_is_spelled() {
        let mut secrets = Secrets::default();
        secrets.add("a/b+c".to_owned());
        secrets.note_swap("a/b+c", "placeholder");
        let answer = br#"{"Authorization":"Bearer a\/b\u002Bc"}"#;
        let concealed = conceal(answer, &secrets).unwrap();
        assert_eq!(concealed, br#"{"Authorization":"Bearer placeholder"}"#);
    }

    #[test]
    fn an_answer_whose_token_cannot_be_replaced_is_refused() {
        let mut secrets = Secrets::default();
        secrets.add("hunter2".to_owned());
        assert!(conceal(b"bad token hunter2", &secrets).is_err());
        assert!(conceal(b"bad token", &secrets).is_ok());
    }
}
