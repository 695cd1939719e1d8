//! Requests whose answers or whose work are far larger than they are.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use waypost_tests::{Crowd, Group, Member, raise_file_limit, soon, until, until_ok};

use crate::{fill, padding};

/// Runs `load`, and checks that the member's memory has grown by less than `max_mib` at its peak, and that the member has
/// started only a few threads.
async fn within<T>(member: &Member, max_mib: u64, what: &str, load: impl Future<Output = T>) -> T {
    let process = member.process();
    let threads = process.threads();
    let before = process.reset_peak();
    let result = load.await;
    let added_mib = process.peak_resident_bytes().saturating_sub(before) >> 20;
    let added_threads = process.threads().saturating_sub(threads);
    println!("{what}: {added_mib} MiB and {added_threads} threads more");
    assert!(
        added_mib < max_mib && added_threads <= 32,
        "{what}: {added_mib} MiB and {added_threads} threads more"
    );
    result
}

#[tokio::test]
async fn a_refusal_is_under_64_kib_however_long_the_paths_of_its_faults() {
    let group = Group::direct(&[]).running().await;
    let leader = &group[group.roles().await[0]];
    leader
        .put("schemas/app", r#"{"additionalProperties":{"items":{"type":"string"}}}"#)
        .await
        .ok();
    // Each control character takes six bytes in JSON.
    for (key, faults) in [
        ("k".repeat(100_000), 1000),
        ("\u{1}".repeat(900), 1000),
        ("k".repeat(2 << 20), 500_000),
        ("k".into(), 1000),
    ] {
        let keyed = leader.header("idempotency-key", &fastrand::u64(..).to_string());
        let value = json!({&key: vec![1; faults]});
        let refusal = within(leader, 100, "faults", keyed.put("app", &value)).await;
        let problem = refusal.problem(422, "invalid_section");
        assert!(
            refusal.text.len() < 64 << 10 && problem["errors"][0].is_object(),
            "{}",
            refusal.text.len()
        );
        assert_eq!(keyed.put("app", &value).await.text, refusal.text);
    }
    let patch = json!([{"op": "remove", "path": format!("/{}", "k".repeat(1 << 20))}]);
    leader.put("plain", "{}").await.ok();
    assert!(leader.patch("plain", patch).await.text.len() < 64 << 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn remembered_refusals_have_a_budget_and_every_key_keeps_its_outcome() {
    let member = Member::alone_with_no_spare_memory(&[]).await;
    member.put("schemas/app", r#"{"items":{"type":"string"}}"#).await.ok();
    let applied = member.header("idempotency-key", "applied");
    let first = applied.put("a", 1).await.text;
    let value = json!(vec![1; 1000]).to_string();
    let refuse = async |key: u32| {
        member
            .header("idempotency-key", &key.to_string())
            .put("app", &value)
            .await
    };
    let mut refused_bytes = 0;
    for key in 0..1000 {
        refused_bytes += refuse(key).await.text.len();
    }
    assert!(refused_bytes > 40 << 20);

    member.delete("schemas/app").await.ok();
    let mut kept_bytes = 0;
    for key in 0..1000 {
        let repeat = refuse(key).await;
        let problem = repeat.problem(422, "invalid_section");
        assert!(
            problem["errors"].is_array() || problem["detail"].to_string().contains("the first attempt"),
            "{problem}"
        );
        kept_bytes += repeat.text.len();
    }
    assert!((31 << 20..33 << 20).contains(&kept_bytes), "{kept_bytes}");
    assert_eq!(applied.put("a", 1).await.text, first);
}

fn unicode_pattern(number: usize) -> Value {
    json!({"pattern": format!(r"^[\p{{L}}\p{{N}} _.-]{{1,128}}(x{number})?$")})
}

#[tokio::test(flavor = "multi_thread")]
async fn compiled_schemas_take_bounded_memory_and_one_that_is_too_large_is_refused() {
    let member = Member::alone_with_no_spare_memory(&[]).await;
    let load = async {
        for number in 0..100 {
            member
                .put(&format!("schemas/s{number}"), unicode_pattern(number))
                .await
                .ok();
            member.put(&format!("s{number}"), r#""naïve""#).await.ok();
        }
        member.put("s0", r#""!""#).await.problem(422, "invalid_section");
    };
    within(&member, 150, "100 schemas", load).await;

    let with_patterns = |count: usize| json!({"allOf": (0..count).map(unicode_pattern).collect::<Value>()});
    // Compiling these takes seconds of CPU, so on a busy machine the leader may run out of time and ask for a retry.
    let put_patiently = async |name: &str, schema: Value| {
        until_ok("the leader has had time for the schema", async || {
            let reply = member.put(name, &schema).await;
            if reply.status == 429 {
                Err(reply.text)
            } else {
                Ok(reply)
            }
        })
        .await
    };
    put_patiently("schemas/several", with_patterns(6)).await.ok();
    let refusal = within(
        &member,
        100,
        "one large schema",
        put_patiently("schemas/many", with_patterns(3000)),
    )
    .await;
    assert!(
        refusal.problem(422, "invalid_section")["detail"]
            .to_string()
            .contains("once it is compiled")
    );
}

#[tokio::test]
async fn a_long_chain_of_refs_kills_no_member_that_has_little_address_space() {
    let member = Member::alone(&[]).await;
    let mut definitions: Map<String, Value> = (0..9900)
        .map(|n| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)})))
        .collect();
    definitions.insert("9900".into(), json!({"type": "array", "items": {"$ref": "#"}}));
    member
        .put("schemas/deep", json!({"$ref": "#/$defs/0", "$defs": definitions}))
        .await
        .ok();
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    member.put("deep", nested(11)).await.ok();
    member.process().limit_address_space(128 << 20);
    for depth in [12, 64] {
        let refusal = member.put("deep", nested(depth)).await.problem(422, "invalid_section");
        assert!(refusal["detail"].to_string().contains("too many $refs"), "{refusal}");
    }
    member.put("deep", nested(1)).await.ok();
}

#[tokio::test]
async fn a_txn_of_millions_of_ops_is_refused_as_it_is_parsed() {
    let member = Member::alone(&[]).await;
    let txn = |op: &str, count: usize| format!(r#"{{"ops":[{}{op}]}}"#, format!("{op},").repeat(count - 1));
    let refusal = within(
        &member,
        100,
        "8 million ops",
        member.post("/v1/txn", txn("1", 8_000_000)),
    )
    .await;
    assert_eq!(refusal.problem(413, "too_large")["limit"], 10_000);
    let check = r#"{"op":"check","name":"a","if_version":0}"#;
    member.post("/v1/txn", txn(check, 10_000)).await.ok();
    member
        .post("/v1/txn", txn(check, 10_001))
        .await
        .problem(413, "too_large");
}

/// Sends a request, and reads nothing.
async fn unread(member: &Member, method: &str, target: &str, body: &str) -> TcpStream {
    let mut socket = TcpStream::connect(member.address).await.unwrap();
    let request = format!(
        "{method} {target} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

/// Reads only the status of each answer, and counts those that are 200. The rest must be 429.
async fn count_served(sockets: &mut [TcpStream]) -> usize {
    let statuses = sockets.iter_mut().map(async |socket| {
        let mut status = [0; 12];
        soon("a status", socket.read_exact(&mut status)).await.unwrap();
        assert!(
            [b"HTTP/1.1 200", b"HTTP/1.1 429"].contains(&&status),
            "{}",
            status.escape_ascii()
        );
        &status == b"HTTP/1.1 200"
    });
    join_all(statuses)
        .await
        .into_iter()
        .filter(|is_served| *is_served)
        .count()
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_of_one_large_section_share_its_bytes_in_every_form() {
    raise_file_limit();
    let member = Member::alone_with_no_spare_memory(&[]).await;
    let value = format!(r#""{}""#, r"a line\n".repeat(437_000));
    member.put("large", &value).await.ok();
    member.put("large", &value.replace('a', "A")).await.ok();
    for query in ["", "?raw=true", "?text=true", "?version=1", "?version=1&text=true"] {
        let target = format!("/v1/sections/large{query}");
        let load = async {
            let mut readers = join_all((0..1000).map(|_| unread(&member, "GET", &target, ""))).await;
            assert_eq!(count_served(&mut readers).await, 1000);
            member.get("/v1/status").await.ok();
        };
        within(&member, 100, &target, load).await;
    }
    let whole = member.read("large?version=1").await;
    assert_eq!(
        whole.text,
        format!("{{\"name\":\"large\",\"version\":1,\"value\":{value}}}\n")
    );
    assert_eq!(whole.header("content-length"), whole.text.len().to_string());
}

/// Leaves the answers to 300 requests unread. `target` gives the target of each.
async fn queue_in_bounded_memory(method: &str, target: fn(usize) -> String, body: &str) {
    let member = Member::alone_with_no_spare_memory(&[]).await;
    for number in 0..30 {
        member
            .put("large", format!(r#"{{"n":{number},"padding":{}}}"#, padding(3_500_000)))
            .await
            .ok();
    }
    let load = async {
        let mut readers =
            join_all((0..300).map(async |number| unread(&member, method, &target(number), body).await)).await;
        assert!((4..300).contains(&count_served(&mut readers).await));
        // Small answers need no room, and the current version none of its own.
        member.get("/v1/status").await.ok();
        member.get("/v1/history/large").await.ok();
        member.read("large").await.ok();
    };
    within(&member, 100, &target(0), load).await;
    member.send(method, &target(0), body).await.cursor();
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_readers_of_different_versions_dry_runs_and_backups_queue_in_bounded_memory() {
    raise_file_limit();
    tokio::join!(
        queue_in_bounded_memory(
            "GET",
            |number| format!("/v1/sections/large?version={}", 1 + number % 29),
            ""
        ),
        queue_in_bounded_memory("PATCH", |_| "/v1/sections/large?dry_run=true".into(), r#"{"n":0}"#),
        queue_in_bounded_memory("GET", |_| "/v1/backup".into(), ""),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_whose_next_view_finds_no_room_is_told_to_leave() {
    let member = Member::alone(&[]).await;
    for version in 0..20 {
        member
            .put("large", format!("[{version},{}]", padding(4_000_000)))
            .await
            .ok();
    }
    // The view is larger than the room that the readers leave.
    let endpoint = format!(r#"{{"address":"10.0.0.1:80","meta":{{"a":{}}}}}"#, padding(3_000_000));
    let mut stream = member
        .header("accept", "text/event-stream")
        .stream("/v1/services/web?heartbeat=60s")
        .await;
    stream.expect("view").await;
    let read = async |version| unread(&member, "GET", &format!("/v1/sections/large?version={version}"), "").await;
    let mut sockets = join_all((1..=12).map(read)).await;
    assert_eq!(count_served(&mut sockets).await, 12);
    member.put("services/web/a", endpoint).await.ok();
    assert_eq!(stream.expect("bye").await.data()["reason"], "overloaded");
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_watchers_that_are_behind_get_smaller_batches() {
    raise_file_limit();
    let member = Member::alone(&[]).await;
    let start = member.put("a", 0).await.cursor();
    for number in 0..150 {
        member.put("a", format!("[{number},{}]", padding(1000))).await.ok();
    }
    let batch_bytes = async || member.get(&format!("/v1/changes?cursor={start}")).await.text.len();
    let alone = batch_bytes().await;
    let mut crowd = Vec::new();
    for _ in 0..4096 {
        crowd.push(unread(&member, "GET", "/v1/watch?prefix=quiet", "").await);
    }
    until("they all watch", async || member.status().await.watchers == 4096).await;
    assert!(batch_bytes().await < alone / 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn prometheus_lists_of_many_services_share_one_answer() {
    let member = Member::alone_with_no_spare_memory(&[]).await;
    let endpoint = |number: usize| {
        (
            format!("services/s{}/{number}", number / 4),
            r#"{"address":"10.0.0.1:80"}"#.into(),
        )
    };
    fill(&member, 20_000, "", endpoint).await;
    let crowd = Crowd::at(member.address, None).await;
    let lists = std::iter::repeat_n(("/v1/services?format=prometheus".into(), Bytes::new()), 40);
    assert_eq!(
        within(&member, 100, "40 lists", crowd.send("GET", 40, lists)).await,
        [(200, 40)].into()
    );
    assert_eq!(
        member
            .get("/v1/services?format=prometheus")
            .await
            .ok()
            .as_array()
            .unwrap()
            .len(),
        20_000
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_of_many_tags_are_sent_only_the_changes_that_alter_their_views() {
    raise_file_limit();
    let group = Group::direct(&[]).running().await;
    let member = &group[group.roles().await[0]];
    let term = member.status().await.term;
    let endpoint = |tag: usize, port: u16| format!(r#"{{"address":"10.0.0.1:{port}","tags":["t{tag}"]}}"#);
    fill(member, 5000, "", |number| {
        (format!("services/web/{number}"), endpoint(number % 500, 80))
    })
    .await;
    let load = async {
        let open = async |tag| {
            let mut stream = member
                .header("accept", "text/event-stream")
                .stream(&format!("/v1/services/web?tag=t{tag}&heartbeat=1s"))
                .await;
            let view = stream.expect("view").await;
            assert_eq!(view.data()["service"]["endpoints"].as_array().unwrap().len(), 10);
            stream
        };
        let mut streams = join_all((0..500).map(open)).await;
        let before = member.get("/v1/services/web?tag=t1").await.cursor();
        let poll = format!("/v1/services/web?tag=t1&cursor={before}&wait=50s");
        let changes = async {
            until("the poll waits", async || member.status().await.watchers == 501).await;
            // An answer at the same cursor shows that the poll has its baseline.
            member.get("/v1/services/web?tag=t1").await.ok();
            let unrelated = member.put("services/web/extra", endpoint(999, 80)).await.cursor();
            let has_passed = async |stream: &mut waypost_tests::Stream| {
                while stream.expect("progress").await.id.as_ref() != Some(&unrelated) {}
            };
            stream::iter(&mut streams).for_each_concurrent(None, has_passed).await;
            member.put("services/web/1", endpoint(1, 81)).await.cursor()
        };
        let (polled, changed_at) = tokio::join!(member.get(&poll), changes);
        assert_eq!(polled.cursor(), changed_at);
        assert_eq!(streams[1].expect("view").await.id, Some(changed_at));
    };
    within(member, 100, "500 tags", load).await;
    assert_eq!(member.status().await.term, term);
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_of_the_log_do_not_pile_up_when_their_callers_leave() {
    let member = Member::alone(&[]).await;
    for round in 0..30 {
        fill(&member, 5000, "", |number| (format!("a/{number}"), round.to_string())).await;
    }
    let threads = member.process().threads();
    let abandon = async |_| {
        timeout(Duration::from_millis(20), member.get("/v1/log?prefix=rare"))
            .await
            .is_err()
    };
    let abandoned = stream::iter(0..40).filter(|number| abandon(*number)).count().await;
    assert!(abandoned > 30, "{abandoned}");
    assert!(member.process().threads() <= threads + 6);
    assert_eq!(member.get("/v1/log?prefix=rare").await.ok()["commits"], json!([]));
}
