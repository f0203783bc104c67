//! Inspected HTTP/2: many streams on one connection, and origins that refuse some.

use bytes::Bytes;
use h2::Reason;
use h2::client::ResponseFuture;
use hyper::Response;

use crate::lab::http2::{Client, Exchange, ORIGIN_PORT, Origin, block_on, read_body, send_body};
use crate::lab::tls::WITH_LAB_CA;
use crate::lab::*;

const HTTPS: u16 = 443;
const HTTPS_WITHOUT_HTTP2: u16 = 8443;
/// The most streams that a client may have open.
const MAX_STREAMS: usize = 100;
/// The most origin connections that a client may have open.
const MAX_ORIGIN_CONNECTIONS: usize = 32;

/// Starts a proxy that inspects `www.example.com`, and lets it be sent a GET or a POST.
fn inspecting_proxy() -> Server {
    let rule = r#""www.example.com" = { action = "allow", methods = ["GET", "POST"] }"#;
    write_rules("/srv/policy", &[rule]);
    Server::start(&format!("--config /srv/policy {WITH_LAB_CA}"))
}

/// Runs a test that plays both the client and the origin, with an inspecting proxy between them.
fn test_with_both_ends(body: impl AsyncFnOnce(Client, Origin)) {
    test(|_| {
        let proxy = inspecting_proxy();
        block_on(async {
            let origin = Origin::start().await;
            let client = Client::connect(proxy.port, ORIGIN_PORT).await;
            body(client, origin).await;
        });
    });
}

fn connections_to(port: u16) -> usize {
    let list = sh(&format!("ss -Htn state established dport = :{port}")).ok();
    list.out.lines().count()
}

async fn status_of(response: ResponseFuture) -> u16 {
    response.await.unwrap().status().as_u16()
}

/// Answers 200, and returns the request's body.
async fn answer((request, mut respond): Exchange) -> Vec<u8> {
    let body = read_body(request.into_body()).await;
    respond.send_response(Response::new(()), true).unwrap();
    body
}

#[test]
fn a_burst_of_streams_shares_its_origin_connections() {
    test(|_| {
        let proxy = inspecting_proxy();
        block_on(async {
            let mut client = Client::connect(proxy.port, HTTPS).await;
            let burst: Vec<_> = (0..MAX_STREAMS).map(|_| client.get("/big")).collect();
            let mut unread = Vec::new();
            for response in burst {
                unread.push(response.await.unwrap());
            }
            // The first few may have opened one with wide windows before the rest arrived.
            assert!((1..=2).contains(&connections_to(HTTPS)));
        });
    });
}

#[test]
fn unread_responses_do_not_stall_another() {
    test(|_| {
        let proxy = inspecting_proxy();
        for (port, count) in [(HTTPS, 7), (HTTPS, 40), (HTTPS_WITHOUT_HTTP2, 8)] {
            block_on(async {
                let mut client = Client::connect(proxy.port, port).await;
                let mut unread = Vec::new();
                for _ in 0..count {
                    unread.push(client.get("/big").await.unwrap());
                }
                let response = client.get("/big").await.unwrap();
                assert!(read_body(response.into_body()).await == pattern());
            });
        }
    });
}

#[test]
fn a_lone_download_after_a_burst_gets_a_wide_window() {
    test_with_both_ends(async |mut client, origin| {
        let (sender, mut requests) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            loop {
                let mut of_connection = origin.accept().await;
                let sender = sender.clone();
                tokio::spawn(async move {
                    while let Some(exchange) = of_connection.recv().await {
                        sender.send(exchange).unwrap();
                    }
                });
            }
        });
        let burst: Vec<_> = (0..MAX_STREAMS).map(|_| client.get("/")).collect();
        for _ in &burst {
            answer(requests.recv().await.unwrap()).await;
        }
        for response in burst {
            assert_eq!(status_of(response).await, 200);
        }

        let _unread = client.get("/");
        let (_request, mut respond) = requests.recv().await.unwrap();
        let mut body = respond.send_response(Response::new(()), false).unwrap();
        // A narrow window would never let this much in.
        send_body(&mut body, &pattern()[..3 << 20]).await;
    });
}

/// Otherwise it would be one more with narrow windows, and each later burst would open another.
#[test]
fn a_connection_that_is_opened_for_a_wide_window_gets_one_although_a_burst_has_begun() {
    test(|_| {
        let rule = r#""www.example.com" = { action = "allow", methods = ["GET"] }"#;
        write_rules("/srv/policy", &[rule]);
        let proxy = Server::start(&format!("--config /srv/policy {WITH_LAB_CA}"));
        // The proxy refuses a POST by itself, and by then has read all that came before.
        let send = async |client: &mut Client, count: usize| {
            let responses: Vec<_> = (0..count).map(|_| client.get("/")).collect();
            assert_eq!(status_of(client.post_as("none", "/")).await, 403);
            responses
        };
        block_on(async {
            let origin = Origin::start().await;
            let mut client = Client::connect(proxy.port, ORIGIN_PORT).await;
            let burst = send(&mut client, 20).await;
            let mut narrow = origin.accept().await;
            for _ in &burst {
                answer(narrow.recv().await.unwrap()).await;
            }
            for response in burst {
                assert_eq!(status_of(response).await, 200);
            }

            let _first = send(&mut client, 1).await;
            eventually("the proxy dials again", || connections_to(ORIGIN_PORT) == 2);
            let _rest = send(&mut client, 20).await;
            let mut wide = origin.accept().await;
            let (_request, mut respond) = wide.recv().await.unwrap();
            let mut body = respond.send_response(Response::new(()), false).unwrap();
            // A narrow window would never let this much in.
            send_body(&mut body, &pattern()[..3 << 20]).await;
        });
    });
}

#[test]
fn streams_to_an_http1_origin_take_turns_on_a_bounded_number_of_connections() {
    test(|lab| {
        let proxy = inspecting_proxy();
        block_on(async {
            let mut client = Client::connect(proxy.port, HTTPS_WITHOUT_HTTP2).await;
            let burst: Vec<_> = (0..MAX_STREAMS).map(|_| client.get("/slow")).collect();
            let mut responses = Vec::new();
            for response in burst {
                responses.push(response.await.unwrap());
                if responses.len() % 10 == 0 {
                    assert!(connections_to(HTTPS_WITHOUT_HTTP2) <= MAX_ORIGIN_CONNECTIONS);
                }
            }
            assert!(responses.iter().all(|response| response.status() == 200));
        });
        assert_eq!(lab.hits().len(), MAX_STREAMS);
    });
}

#[test]
fn uploads_that_the_origin_does_not_read_do_not_stall_another() {
    test_with_both_ends(async |mut client, origin| {
        let mut held = Vec::new();
        for _ in 0..6 {
            let (response, mut body) = client.post("/held");
            body.send_data(Bytes::from_static(pattern()), true).unwrap();
            held.push((response, body));
        }
        let mut requests = origin.accept().await;
        let mut unread = Vec::new();
        for _ in &held {
            unread.push(requests.recv().await.unwrap());
        }

        let (response, mut body) = client.post("/read");
        body.send_data(Bytes::from_static(pattern()), true).unwrap();
        assert!(answer(requests.recv().await.unwrap()).await == pattern());
        assert_eq!(status_of(response).await, 200);
    });
}

#[test]
fn an_early_answer_leaves_the_upload_free_to_finish() {
    test_with_both_ends(async |mut client, origin| {
        let (response, mut body) = client.post("/");
        let mut requests = origin.accept().await;
        let (request, mut respond) = requests.recv().await.unwrap();
        let too_large = Response::builder().status(413).body(()).unwrap();
        respond.send_response(too_large, true).unwrap();
        drop(request);
        drop(respond);

        // This fails if the stream is reset.
        send_body(&mut body, pattern()).await;
        assert_eq!(status_of(response).await, 413);
    });
}

#[test]
fn a_refused_stream_is_sent_again_with_its_body() {
    test_with_both_ends(async |mut client, origin| {
        let (response, mut body) = client.post("/");
        send_body(&mut body, b"first ").await;
        let mut requests = origin.accept().await;
        let (mut request, mut respond) = requests.recv().await.unwrap();
        request.body_mut().data().await.unwrap().unwrap();
        respond.send_reset(Reason::REFUSED_STREAM);

        let again = requests.recv().await.unwrap();
        body.send_data("second".into(), true).unwrap();
        assert_eq!(answer(again).await, b"first second");
        assert_eq!(status_of(response).await, 200);
    });
}

#[test]
fn a_post_that_the_origin_may_have_acted_on_is_not_sent_again() {
    test_with_both_ends(async |mut client, origin| {
        let (response, mut body) = client.post("/");
        body.send_data("once".into(), true).unwrap();
        let mut requests = origin.accept().await;
        let (_request, mut respond) = requests.recv().await.unwrap();
        respond.send_reset(Reason::INTERNAL_ERROR);
        // A second try would never be answered.
        assert_eq!(status_of(response).await, 502);
    });
}

#[test]
fn a_request_that_meets_a_goaway_is_sent_again_on_a_new_connection() {
    test_with_both_ends(async |mut client, origin| {
        let (response, mut body) = client.post("/");
        body.send_data("body".into(), true).unwrap();
        let _ending = origin.turn_away().await;

        let mut requests = origin.accept().await;
        assert_eq!(answer(requests.recv().await.unwrap()).await, b"body");
        assert_eq!(status_of(response).await, 200);
    });
}

/// Replaces the policy with one that allows only GET, and waits until that applies.
async fn forbid_posts(client: &mut Client, proxy: &Server) {
    let rule = r#""www.example.com" = { action = "allow", methods = ["GET"] }"#;
    write_rules("/srv/policy", &[rule, r#""a.example.com" = "allow""#]);
    let port = proxy.port;
    let applies = move || client::status_of(port, "GET", "http://a.example.com/small") == 200;
    let waiting = tokio::task::spawn_blocking(move || eventually("the policy applies", applies));
    waiting.await.unwrap();
    assert_eq!(status_of(client.post("/new").0).await, 403);
}

#[test]
fn a_request_that_waits_for_a_connection_is_judged_by_the_new_policy() {
    test(|lab| {
        let proxy = inspecting_proxy();
        block_on(async {
            let mut client = Client::connect(proxy.port, HTTPS_WITHOUT_HTTP2).await;
            let mut unread = Vec::new();
            for _ in 0..MAX_ORIGIN_CONNECTIONS {
                unread.push(client.get("/big").await.unwrap());
            }
            let (forbidden, mut body) = client.post("/forbidden");
            body.send_data("body".into(), true).unwrap();
            let still_allowed = client.get("/allowed");

            forbid_posts(&mut client, &proxy).await;
            drop(unread);
            assert_eq!(status_of(forbidden).await, 403);
            assert_eq!(status_of(still_allowed).await, 200);
        });
        assert_eq!(lab.hits().len(), 1);
        assert_contains(&lab.hits()[0], "GET /allowed");
    });
}

#[test]
fn a_request_is_not_sent_again_once_a_new_policy_forbids_it() {
    test(|_| {
        let proxy = inspecting_proxy();
        block_on(async {
            let origin = Origin::start().await;
            let mut client = Client::connect(proxy.port, ORIGIN_PORT).await;
            let (forbidden, mut body) = client.post("/forbidden");
            body.send_data("body".into(), true).unwrap();
            let mut requests = origin.accept().await;
            let (_post, mut respond_to_post) = requests.recv().await.unwrap();
            let still_allowed = client.get("/allowed");
            let (_get, mut respond_to_get) = requests.recv().await.unwrap();

            forbid_posts(&mut client, &proxy).await;
            respond_to_post.send_reset(Reason::REFUSED_STREAM);
            respond_to_get.send_reset(Reason::REFUSED_STREAM);
            let again = requests.recv().await.unwrap();
            assert_eq!(again.0.uri().path(), "/allowed");
            answer(again).await;
            assert_eq!(status_of(forbidden).await, 403);
            assert_eq!(status_of(still_allowed).await, 200);
        });
    });
}

#[test]
fn large_response_fields_are_passed_on() {
    test_with_both_ends(async |mut client, origin| {
        let response = client.get("/");
        let mut requests = origin.accept().await;
        let (_request, mut respond) = requests.recv().await.unwrap();
        let value = "x".repeat(100_000);
        let large = Response::builder().header("x-large", &value).body(());
        respond.send_response(large.unwrap(), true).unwrap();
        assert!(response.await.unwrap().headers()["x-large"] == value);
    });
}
