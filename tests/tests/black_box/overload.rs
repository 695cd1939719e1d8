//! More than a member can take, and clients that take their time.

use std::{collections::BTreeMap, io, process::Command, time::Duration};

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
use waypost_tests::{Group, Http, Member, Mode, Process, Secrets, raise_file_limit, soon, until, until_ok};

const PAGE: &str = "https://app.example";

async fn h2c(member: &Member) -> SendRequest<Full<Bytes>> {
    let (sender, connection) = http2::handshake(
        TokioExecutor::new(),
        TokioIo::new(TcpStream::connect(member.address).await.unwrap()),
    )
    .await
    .unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends `start`, and returns all that comes until the member closes.
async fn until_closed(member: &Member, start: &[u8]) -> String {
    let mut socket = TcpStream::connect(member.address).await.unwrap();
    let mut answer = Vec::new();
    let _ = socket.write_all(start).await;
    let _ = timeout(Duration::from_secs(120), socket.read_to_end(&mut answer))
        .await
        .expect("the member closes it");
    String::from_utf8_lossy(&answer).into()
}

/// Sends them all at once, and returns how many got each status.
async fn flood(member: &Member, requests: impl Iterator<Item = Request<Full<Bytes>>>) -> BTreeMap<u16, u64> {
    let connections = join_all((0..12).map(|_| h2c(member))).await;
    let sent = requests
        .zip(connections.iter().cycle())
        .map(|(request, sender)| sender.clone().send_request(request));
    let mut answers = sent.collect::<FuturesUnordered<_>>();
    let mut statuses = BTreeMap::new();
    while let Some(answer) = soon("an answer", answers.next()).await {
        *statuses.entry(answer.unwrap().status().as_u16()).or_default() += 1;
    }
    statuses
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_writes_gets_429_with_bounded_memory_and_no_election_and_then_all_is_well() {
    // Ten times what a member takes at once.
    const WRITES: u64 = 20_480;
    let group = Group::direct(&[]).running().await;
    let [leader, follower, _] = group.roles().await;
    let term = group[leader].status().await.term;
    group[leader].put("hot", "{}").await.ok();
    let mut applied = 0;
    let mut unknown = 0;
    for target in [leader, follower] {
        // Patches to one section take turns, so these are sent far faster than they can apply.
        let patches = (0..WRITES).map(|number| {
            let body = Full::from(format!(r#"{{"n":[{target},{number}]}}"#));
            Request::patch("http://localhost/v1/sections/hot").body(body).unwrap()
        });
        let statuses = flood(&group[target], patches).await;
        let count = |status| statuses.get(&status).copied().unwrap_or(0);
        let peak = group[target].process().peak_resident_bytes();
        println!("{statuses:?} {} MiB", peak >> 20);
        assert!(count(200) > 0 && count(429) > WRITES / 2, "{statuses:?}");
        // On a starved machine, the leader's refusal can reach the follower after that has stopped waiting.
        assert!(
            count(504) <= if target == follower { WRITES / 10 } else { 0 },
            "{statuses:?}"
        );
        assert_eq!(count(200) + count(429) + count(504), WRITES, "{statuses:?}");
        assert!(peak < 300 << 20, "{} MiB", peak >> 20);
        (applied, unknown) = (applied + count(200), unknown + count(504));
    }
    group[follower].put("after", 1).await.ok();
    let status = group.converged().await;
    assert_eq!(status.term, term);
    assert!(
        (applied..=applied + unknown).contains(&(status.cursor.commit() - 2)),
        "{applied} {unknown} {status:?}"
    );
}

/// Each is of 1 MiB, to a section of its own.
fn large_puts(count: u64) -> impl Iterator<Item = Request<Full<Bytes>>> {
    let value = Bytes::from(format!(r#""{}""#, "x".repeat((1 << 20) - 2)));
    (0..count).map(move |number| {
        Request::put(format!("http://localhost/v1/sections/large/{number}"))
            .body(Full::new(value.clone()))
            .unwrap()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_large_writes_gets_429_with_bounded_memory_and_no_election() {
    // Ten times the bytes that a member takes at once.
    const WRITES: u64 = 1280;
    let group = Group::direct(&[]).running().await;
    let [leader, follower, _] = group.roles().await.map(|index| &group[index]);
    let term = leader.status().await.term;
    let statuses = flood(leader, large_puts(WRITES)).await;
    let peak = leader.process().peak_resident_bytes();
    println!("{statuses:?} {} MiB", peak >> 20);
    let [applied, refused, unknown] = [200, 429, 504].map(|status| statuses.get(&status).copied().unwrap_or(0));
    // A slow disk may need more than 5 s for those that were taken.
    assert!(
        applied > 0 && refused > WRITES / 2 && applied + refused + unknown == WRITES,
        "{statuses:?}"
    );
    // What applied stays in memory as sections.
    assert!(
        peak >> 20 < 1024 + applied + unknown,
        "{} MiB after {statuses:?}",
        peak >> 20
    );
    until("it takes writes again", async || {
        follower.put("after", 1).await.status == 200
    })
    .await;
    let status = group.converged().await;
    assert_eq!(status.term, term);
    assert!(
        (applied..=applied + unknown).contains(&(status.cursor.commit() - 1)),
        "{statuses:?} {status:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_that_waited_out_a_stall_are_not_worked_off_after_it() {
    // The heartbeats pass through proxies in this process, which the writes can hold up.
    let group = Group::start(crate::STEADY).await;
    let [leader, follower, other] = group.roles().await;
    let set_links = |mode| [follower, other].map(|to| group.link(leader, to).set(mode));
    // The leader does not learn that a follower's client has stopped waiting.
    for target in [leader, follower] {
        let before = group.converged().await;
        set_links(Mode::HoldLargeRequests);
        // Each fills a log entry, and two entries may be under way.
        let statuses = flood(&group[target], large_puts(20)).await;
        assert!(
            statuses.keys().all(|status| [429, 503, 504].contains(status)),
            "{statuses:?}"
        );

        set_links(Mode::Pass);
        until("it takes writes again", async || {
            group[leader].put("after", target).await.status == 200
        })
        .await;
        let after = group.converged().await;
        let applied = after.cursor.commit() - before.cursor.commit() - 1;
        assert_eq!(after.term, before.term);
        assert!(
            applied < 10 && applied <= statuses[&504],
            "{applied} after {statuses:?}"
        );
    }
}

/// Neither an orchestrator nor a browser may give up on a member that has no room.
async fn is_full_but_alive(http: &Http) {
    for probe in ["/healthz", "/readyz"] {
        assert!(http.get(probe).await.text.starts_with("ok\n"));
    }
    let head = http.send("HEAD", "/v1/status", "").await;
    assert_eq!((head.status, head.text.as_str()), (429, ""));

    let browser = http.header("origin", PAGE).header("last-event-id", "7f3a9c21d04e-42");
    let mut reconnect = browser.stream("/v1/watch").await;
    assert_eq!(reconnect.headers["access-control-allow-origin"], PAGE);
    let bye = reconnect.expect("bye").await;
    assert_eq!(
        (bye.data()["reason"].as_str(), bye.retry.is_some()),
        (Some("overloaded"), true)
    );
    assert!(reconnect.next().await.is_none());
    browser.put("refused", 1).await.problem(429, "overloaded");
    browser.read("a").await.problem(429, "overloaded");
}

/// Takes one of the member's places, and keeps nearly as much unfinished header there as it may.
async fn take_a_place(member: &Member) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect(member.address).await?;
    let mut status = [0; 12];
    let get = "GET /v1/status HTTP/1.1\r\nhost: localhost\r\n";
    socket
        .write_all(format!("{get}\r\n{get}x: {}", "1".repeat(90_000)).as_bytes())
        .await?;
    socket.read_exact(&mut status).await?;
    (&status == b"HTTP/1.1 200")
        .then_some(socket)
        .ok_or(io::Error::other(status.escape_ascii().to_string()))
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_times_too_many_connections_get_429_with_bounded_memory_and_no_election() {
    raise_file_limit();
    let flags = [
        "--max-connections",
        "200",
        "--idle-timeout",
        "10m",
        "--cors-origin",
        PAGE,
    ];
    let group = Group::direct(&flags).running().await;
    let [leader, follower, _] = group.roles().await.map(|index| &group[index]);
    let term = leader.status().await.term;
    let before = leader.process().resident_bytes();
    let mut held = Vec::new();
    for _ in 0..200 {
        held.push(until_ok("there is a place", async || take_a_place(leader).await).await);
    }
    let http2 = leader.h2c();
    let (by_http1, by_http2, ()) = tokio::join!(
        join_all((0..1000).map(|_| soon("an answer", take_a_place(leader)))),
        join_all((0..1000).map(|_| http2.try_send("PUT", "/v1/sections/refused", "1"))),
        is_full_but_alive(leader)
    );
    let mut told = by_http1
        .into_iter()
        .filter(|place| place.as_ref().unwrap_err().to_string() == "HTTP/1.1 429")
        .count();
    for reply in by_http2.into_iter().flatten() {
        reply.problem(429, "overloaded");
        assert_eq!(reply.header("retry-after"), "1");
        told += 1;
    }
    // A starved test may leave one batch silent for so long that the member closes it.
    assert!(told >= 2000 - 256, "{told}");
    // The headers that were sent come to 103 MiB.
    let added = leader.process().peak_resident_bytes() - before;
    println!("{told} were told, with {} MiB more", added >> 20);
    assert!(added < 64 << 20, "{} MiB more", added >> 20);
    assert_eq!(follower.put("a", 1).await.ok()["version"], 1);
    is_full_but_alive(&http2).await;

    held.clear();
    until("there is room again", async || {
        leader.get("/v1/status").await.status == 200
    })
    .await;
    assert_eq!(group.converged().await.term, term);
}

#[tokio::test]
async fn a_connection_over_the_limit_gets_its_429_over_tls_in_either_version() {
    let [ca, cert, key] = Secrets::certificates().await;
    let files = Secrets::new(&[("ca", &ca), ("cert", &cert), ("key", &key)]);
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| files.path(name));
    let mut member = Member::new(
        "n1",
        &["--tls-cert", &cert, "--tls-key", &key, "--max-connections", "1"],
    );
    member.start();
    // The member takes connections in order, so this first one has the place.
    let _held = until_ok("it listens", async || TcpStream::connect(member.address).await).await;
    for (flag, version) in [("--http2", "2"), ("--http1.1", "1.1")] {
        let flags = [
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            &ca,
            flag,
            "-w",
            "%{http_version} %{http_code}",
        ];
        let url = format!("https://{}/v1/status", member.address);
        let output = Process::run(Command::new("curl").args(flags).arg(url)).await.ok();
        assert!(
            output.contains("--max-connections") && output.ends_with(&format!("\n{version} 429")),
            "{output}"
        );
    }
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
    for (request, statuses) in [
        (announced, ["413", "413"]),
        (chunked, ["413", "429"]),
        (endless_header, ["431", "431"]),
    ] {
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
    let member = Member::alone(&["--max-requests", "50", "--cors-origin", PAGE]).await;
    let mut connection = h2c(&member).await;
    let mut watch = async || {
        connection
            .send_request(Request::get("http://localhost/v1/watch").body(Full::default()).unwrap())
            .await
            .unwrap()
    };
    let mut held = Vec::new();
    for _ in 0..50 {
        held.push(watch().await);
    }
    assert!(held.iter().all(|response| response.status() == 200) && watch().await.status() == 429);
    is_full_but_alive(&member.h2c()).await;
    held.clear();
    until("there is room again", async || watch().await.status() == 200).await;
}

#[tokio::test]
async fn idle_connections_and_requests_that_trickle_are_ended() {
    let member = Member::alone(&["--idle-timeout", "1s"]).await;
    let put = "PUT /v1/sections/a HTTP/1.1\r\nhost: localhost\r\n";
    let get = "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";
    let half_a_body = format!("{put}content-length: 9\r\n\r\n1");
    let starts = [
        "",
        "P",
        put,
        get,
        &half_a_body,
        "PRI * HTTP/2.0\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ];
    let mut stream = member.h2c().stream("/v1/watch").await;
    let answers = join_all(starts.map(|start| until_closed(&member, start.as_bytes()))).await;
    assert!(
        answers[3].starts_with("HTTP/1.1 200") && answers[4].contains("to arrive"),
        "{answers:?}"
    );

    // One that answers pings and asks for nothing goes too, and a quiet stream does not.
    let idle = h2c(&member).await;
    until("it is closed", async || idle.is_closed()).await;
    member.put("a", 1).await.ok();
    stream.expect("snapshot").await;
    stream.expect("commit").await;
}
