//! More than a member can take, and clients that take their time.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::Request;
use http_body_util::Full;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use waypost_tests::{Group, Member, soon, until};

use crate::STEADY;

async fn h2c(member: &Member) -> SendRequest<Full<Bytes>> {
    let (sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(TcpStream::connect(member.address).await.unwrap()))
            .await
            .unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends `start`, and returns all that comes until the member closes.
async fn until_closed(member: &Member, start: &[u8]) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(member.address).await.unwrap(), Vec::new());
    let _ = socket.write_all(start).await;
    let _ = timeout(Duration::from_secs(120), socket.read_to_end(&mut answer)).await.expect("the member closes it");
    String::from_utf8_lossy(&answer).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_writes_gets_429_with_bounded_memory_and_no_election_and_then_all_is_well() {
    const WRITES: usize = 20_000;
    let group = Group::start(STEADY).await;
    let [leader, follower, _] = group.roles().await;
    let (term, mut statuses, mut most_resident) = (group[leader].status().await.term, BTreeMap::<u16, u64>::new(), 0);
    let connections = join_all((0..12).map(|number| h2c(&group[[leader, follower][number % 2]]))).await;
    // Patches to one section take turns, so these are sent far faster than they can apply.
    group[leader].put("hot", "{}").await.ok();
    let patch = |number: usize| {
        let request = Request::patch("http://localhost/v1/sections/hot")
            .body(Full::from(format!(r#"{{"n":{number}}}"#)))
            .unwrap();
        let answer = connections[number % connections.len()].clone().send_request(request);
        async move { (number % 2 == 1, answer.await.unwrap().status().as_u16()) }
    };
    let mut answers: FuturesUnordered<_> = (0..WRITES).map(patch).collect();
    while let Some((is_forwarded, status)) = soon("an answer", answers.next()).await {
        // On a starved machine, the leader's refusal can reach the follower after that has stopped waiting.
        assert!(matches!(status, 200 | 429) || (is_forwarded && status == 504), "{status} after {statuses:?}");
        *statuses.entry(status).or_default() += 1;
        if answers.len() % 500 == 0 {
            most_resident = most_resident.max(group[leader].process().resident_bytes());
        }
    }
    let count = |status| statuses.get(&status).copied().unwrap_or(0);
    println!("{statuses:?} {} MiB", most_resident >> 20);
    assert!(count(200) > 0 && count(429) > WRITES as u64 / 2 && count(504) < WRITES as u64 / 20, "{statuses:?}");
    assert!(most_resident < 300 << 20, "{} MiB", most_resident >> 20);
    group[follower].put("after", 1).await.ok();
    let status = group.converged().await;
    assert_eq!(status.term, term);
    assert!((count(200)..=count(200) + count(504)).contains(&(status.cursor.commit() - 2)), "{statuses:?} {status:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn oversized_input_from_many_clients_is_refused_in_bounded_memory() {
    let member = Member::alone(&[]).await;
    let before = member.process().resident_bytes();
    let put = "PUT /v1/sections/a HTTP/1.1\r\nhost: localhost\r\n";
    let announced = format!("{put}content-length: 9000000000\r\n\r\n{}", "1".repeat(1 << 20));
    let chunked = format!(
        "{put}transfer-encoding: chunked\r\n\r\n{}",
        format!("100000\r\n{}\r\n", "1".repeat(1 << 20)).repeat(5)
    );
    let endless_header = format!("{put}x: {}", "1".repeat(1 << 20));
    for (request, statuses) in
        [(announced, ["413", "413"]), (chunked, ["413", "429"]), (endless_header, ["431", "431"])]
    {
        for answer in join_all((0..100).map(|_| until_closed(&member, request.as_bytes()))).await {
            assert!(statuses.contains(&answer.get(9..12).unwrap_or_default()), "{answer}");
        }
    }
    // The bodies alone come to 700 MiB.
    assert!(
        member.process().peak_resident_bytes() - before < 256 << 20,
        "{} MiB",
        member.process().peak_resident_bytes() >> 20
    );
    assert_eq!(member.put("a", 1).await.ok()["version"], 1);
}

#[tokio::test]
async fn streams_within_http2_connections_count_against_a_limit_too() {
    let member = Member::alone(&["--max-requests", "50"]).await;
    let mut connection = h2c(&member).await;
    let mut watch = async || {
        connection.send_request(Request::get("http://localhost/v1/watch").body(Full::default()).unwrap()).await.unwrap()
    };
    let mut held = Vec::new();
    for _ in 0..50 {
        held.push(watch().await);
    }
    assert!(held.iter().all(|response| response.status() == 200) && watch().await.status() == 429);
    assert_eq!(member.h2c().get("/healthz").await.status, 200);
    held.clear();
    until("there is room again", async || watch().await.status() == 200).await;
}

#[tokio::test]
async fn idle_connections_and_requests_that_trickle_are_ended() {
    let member = Member::alone(&["--idle-timeout", "1s"]).await;
    let (put, get) =
        ("PUT /v1/sections/a HTTP/1.1\r\nhost: localhost\r\n", "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let half_a_body = format!("{put}content-length: 9\r\n\r\n1");
    let starts = ["", "P", put, get, &half_a_body, "PRI * HTTP/2.0\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"];
    let mut stream = member.h2c().stream("/v1/watch").await;
    let answers = join_all(starts.map(|start| until_closed(&member, start.as_bytes()))).await;
    assert!(answers[3].starts_with("HTTP/1.1 200") && answers[4].contains("to arrive"), "{answers:?}");

    // One that answers pings and asks for nothing goes too, and a quiet stream does not.
    let idle = h2c(&member).await;
    until("it is closed", async || idle.is_closed()).await;
    member.put("a", 1).await.ok();
    stream.expect("snapshot").await;
    stream.expect("commit").await;
}
