//! git-lfs downloads and uploads with the same POST, and only a download passes as one.

use bytes::Bytes;
use hyper::Response;

use crate::lab::http2::{Client, ORIGIN_PORT, Origin, block_on, read_body};
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

const DOWNLOAD_ONLY: &str = "--allow *.example.com --download-only";
const POST: &str = "curl -sS -H 'Content-Type: application/vnd.git-lfs+json; charset=utf-8'";
const BATCH: &str = "https://www.example.com/a.git/info/lfs/objects/batch";
const DOWNLOAD: &str = r#"{"operation":"download","objects":[{"oid":"ab","size":1}]}"#;
const UPLOAD: &str = r#"{"operation":"upload","objects":[{"oid":"ab","size":1}]}"#;
const WITH_TOKEN: &str = r#"-u "me:$(cut -d= -f2 ~/.npmrc)""#;

/// A token in the user's own settings is brokered for downloads only.
fn store_token(host: &str) {
    write(
        "/srv/home/.npmrc",
        format!("//{host}/:_authToken=hunter2\n"),
    );
}

#[test]
fn a_download_passes_with_its_whole_body() {
    test(|_| {
        let arrival = format!("body={}", DOWNLOAD.len());
        for options in [
            "--http2",
            "--http1.1",
            "--http1.1 -H 'Transfer-Encoding: chunked'",
            "--http1.1 -H 'Expect: 100-continue' --expect100-timeout 600",
        ] {
            let script = format!("{POST} {options} -d '{DOWNLOAD}' {BATCH}");
            run(DOWNLOAD_ONLY, &script).says(0, &["reached POST", &arrival]);
        }
    });
}

#[test]
fn an_upload_or_a_body_that_cannot_be_judged_is_refused() {
    test(|lab| {
        write("/srv/long", format!("{DOWNLOAD}{}", " ".repeat(300_000)));
        let script = format!(
            "{POST} -d '{UPLOAD}' {BATCH}
            {POST} -d '{DOWNLOAD}' -H 'Content-Encoding: gzip' {BATCH}
            {POST} -d '{DOWNLOAD}' {BATCH}?operation=upload
            {POST} -d '{DOWNLOAD}' {BATCH}/other
            {POST} -d @/srv/long {BATCH}"
        );
        run(DOWNLOAD_ONLY, &script).says(0, &["blocked 5 connections"]);
        assert_eq!(lab.hits().len(), 0);

        run("--allow *.example.com", &script).ok();
        assert_eq!(lab.hits().len(), 5);
    });
}

#[test]
fn locks_can_be_listed_but_not_made() {
    test(|lab| {
        let locks = "https://www.example.com/a.git/info/lfs/locks";
        let script = format!(
            r#"{POST} -d '{{"ref":{{"name":"main"}}}}' {locks}/verify
            {POST} -d '{{"path":"a.bin"}}' {locks}"#
        );
        run(DOWNLOAD_ONLY, &script).says(0, &["locks/verify", "blocked 1 connection"]);
        assert_eq!(lab.hits().len(), 1);
    });
}

#[test]
fn a_token_for_downloads_goes_with_a_download_and_not_with_an_upload() {
    test(|lab| {
        store_token("www.example.com");
        let script = format!(
            "{POST} {WITH_TOKEN} -d '{DOWNLOAD}' {BATCH}
            {POST} {WITH_TOKEN} -d '{UPLOAD}' {BATCH}"
        );
        let arrival = format!("body={}", UPLOAD.len());
        run("--allow *.example.com", &script).says(0, &[&arrival]);
        assert_eq!(lab.authorizations(), ["Basic bWU6aHVudGVyMg==", ""]);
    });
}

#[test]
fn a_token_that_the_answer_repeats_comes_back_as_its_placeholder() {
    test(|_| {
        store_token("www.example.com:9443");
        let url = "https://www.example.com:9443/a.git/info/lfs/objects/batch";
        let script = format!(
            "{POST} {WITH_TOKEN} -d '{DOWNLOAD}' {url} | cut -c13- | tr -d '\"}}' | base64 -d"
        );
        let ran = block_on(async {
            let origin = Origin::start().await;
            let command = tokio::task::spawn_blocking(move || run(DOWNLOAD_ONLY, &script));
            let mut requests = origin.accept().await;
            let (request, mut respond) = requests.recv().await.unwrap();
            let token = request.headers()["authorization"].to_str().unwrap();
            assert_eq!(token, "Basic bWU6aHVudGVyMg==");
            let mut body = respond.send_response(Response::new(()), false).unwrap();
            let answer = Bytes::from(format!(r#"{{"a":"{token}"}}"#));
            body.send_data(answer, true).unwrap();
            command.await.unwrap()
        });
        ran.says(0, &["me:outgate_"]);
    });
}

#[test]
fn unread_answers_have_a_bound_for_each_connection() {
    const ANSWER_BYTES: usize = 3 << 20;
    test(|_| {
        let credential = "TOKEN = { hosts = ['www.example.com'], placeholder = 'stand-in' }";
        write("/srv/policy", format!("[credentials]\n{credential}"));
        let flags = format!("--allow www.example.com --config /srv/policy {WITH_LAB_CA}");
        let mut serve = outgate(&format!("serve --listen 127.0.0.1:0 {flags}"));
        let proxy = Server::of(serve.env("TOKEN", "hunter2"));
        block_on(async {
            let origin = Origin::start().await;
            tokio::spawn(async move {
                let mut requests = origin.accept().await;
                while let Some((_request, mut respond)) = requests.recv().await {
                    let mut body = respond.send_response(Response::new(()), false).unwrap();
                    let answer = Bytes::from_static(&pattern()[..ANSWER_BYTES]);
                    body.send_data(answer, true).unwrap();
                }
            });
            let mut client = Client::connect(proxy.port, ORIGIN_PORT).await;
            let mut ask = || client.post_as("Bearer stand-in", "/a.git/info/lfs/objects/batch");

            let first = ask().await.unwrap();
            let second = ask().await.unwrap();
            assert_eq!(second.status(), 200);
            assert_eq!(ask().await.unwrap().status(), 503);

            assert!(read_body(first.into_body()).await == pattern()[..ANSWER_BYTES]);
            assert_eq!(ask().await.unwrap().status(), 200);
        });
    });
}
