//! One token takes all that it can, and the others do not notice.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use waypost_tests::{Crowd, Finished, Folder, Group, Http, Member, Reply, raise_file_limit, soon, until, until_ok};

use crate::{column, fill, padding};

const ROOT: &str = "the-root-token-of-this-test";
const ENDPOINT: &str = r#"{"address":"10.0.0.1:80"}"#;

/// The secrets of a group that has the tokens `greedy` and `modest`. Both may write everything.
struct Tokens {
    greedy: String,
    modest: String,
}

impl Tokens {
    async fn create(member: &Member) -> Self {
        let create = async |name: &str| {
            let made = member
                .bearer(ROOT)
                .post("/v1/tokens", json!({"name": name, "write": [""]}))
                .await
                .ok();
            made["secret"].as_str().unwrap().to_owned()
        };
        until("the group has its feature level", async || {
            member.get("/metrics").await.text.contains("feature_level 1")
        })
        .await;
        Self {
            greedy: create("greedy").await,
            modest: create("modest").await,
        }
    }
}

fn root_file() -> (Folder, String) {
    let files = Folder::with(&[]);
    let path = files.write("root", ROOT);
    (files, path)
}

#[track_caller]
fn says(reply: &Reply, status: u16, causes: &[&str]) -> Value {
    let problem = reply.problem(status, if status == 429 { "overloaded" } else { "quota_exceeded" });
    assert!(
        causes
            .iter()
            .all(|cause| problem["detail"].as_str().unwrap().contains(cause)),
        "{problem}"
    );
    problem
}

/// Does all that a fleet needs in an incident: registers, renews, drains and claims.
async fn keeps_a_fleet_going(http: &Http) {
    let lease = http.lease(60_000).await;
    http.put(&format!("services/web/{lease}?lease={lease}"), ENDPOINT)
        .await
        .ok();
    http.post(&format!("/v1/leases/{lease}/renew"), "").await.ok();
    http.put(&format!("drains/web/{lease}"), "{}").await.ok();
    http.put(&format!("clusters/c/leaders/{lease}?term=1"), r#"{"instance":"a"}"#)
        .await
        .ok();
}

fn head(method: &str, target: &str, secret: &str, more: &str) -> String {
    format!("{method} {target} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {secret}\r\n{more}\r\n")
}

/// Sends all but the last byte of a txn of `bytes`.
async fn unfinished_body(member: &Member, secret: &str, bytes: usize) -> TcpStream {
    let mut socket = TcpStream::connect(member.address).await.unwrap();
    let head = head("POST", "/v1/txn", secret, &format!("content-length: {bytes}\r\n"));
    // The member may refuse it halfway.
    let _ = socket
        .write_all(&[head.as_bytes(), &vec![b' '; bytes - 1]].concat())
        .await;
    socket
}

/// Holds unfinished bodies, ever smaller, until not even a small write of that token is taken. Returns the refusal too.
async fn take_all_write_bytes(member: &Member, secret: &str) -> (Vec<TcpStream>, Reply) {
    let mut held = Vec::new();
    for bytes in [[16 << 20; 8], [4 << 20; 8], [1 << 20; 8], [1 << 18; 8]].concat() {
        held.push(unfinished_body(member, secret, bytes).await);
    }
    let refusal = until_ok("there is no room", async || {
        held.push(unfinished_body(member, secret, 1000).await);
        let reply = member.bearer(secret).put("small", 1).await;
        if reply.status == 429 { Ok(reply) } else { Err(reply) }
    });
    let refusal = refusal.await;
    (held, refusal)
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_bodies_of_one_token_stop_no_renewal_no_other_token_and_no_admin() {
    let (_files, root_file) = root_file();
    let group = Group::direct(&["--root-token-file", &root_file]).running().await;
    let Tokens { greedy, modest } = Tokens::create(&group[0]).await;
    let own_lease = group[0].bearer(&greedy).lease(60_000).await;
    let taken = join_all(group.members.iter().map(|member| take_all_write_bytes(member, &greedy))).await;
    for (member, (_, refusal)) in group.members.iter().zip(&taken) {
        says(
            refusal,
            429,
            &[r#""greedy" is at its share"#, "bytes of writes", r#""greedy" holds"#],
        );
        keeps_a_fleet_going(&member.bearer(&modest)).await;
        member
            .bearer(&greedy)
            .post(&format!("/v1/leases/{own_lease}/renew"), "")
            .await
            .ok();
    }
    group[0].bearer(ROOT).send("DELETE", "/v1/tokens/greedy", "").await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn without_tokens_unfinished_bodies_stop_no_renewal_and_no_admins_command() {
    let member = Member::alone(&[]).await;
    let lease = member.lease(60_000).await;
    let (_held, refusal) = take_all_write_bytes(&member, "none").await;
    assert_eq!(
        says(&refusal, 429, &["this server is at its limit"])["limit"],
        128 << 20
    );
    member.post(&format!("/v1/leases/{lease}/renew"), "").await.ok();
    assert_eq!(
        member.send("DELETE", "/v1/leases?owner=anonymous", "").await.ok()["leases"],
        1
    );
}

/// Writes sections under `prefix`, ever smaller, until the smallest is refused. Returns that refusal.
async fn fill_the_quota(http: &Http, prefix: &str, query: &str) -> Reply {
    let mut bytes = 4 << 20;
    for number in 0.. {
        let reply = http.put(&format!("{prefix}/{number}{query}"), padding(bytes)).await;
        match reply.status {
            507 if bytes <= 4 => return reply,
            507 => bytes /= 4,
            _ => drop(reply.ok()),
        }
    }
    unreachable!()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_token_fills_neither_the_default_quota_nor_its_reserve() {
    let (_files, root_file) = root_file();
    let member = Member::alone(&["--root-token-file", &root_file]).await;
    let tokens = Tokens::create(&member).await;
    let [greedy, modest, root] = [&tokens.greedy, &tokens.modest, ROOT].map(|secret| member.bearer(secret));
    let quota = root.get("/v1/status").await.ok()["quota_bytes"].as_u64().unwrap();
    let causes = [r#""greedy" would hold"#, "its share of the quota", r#""greedy" holds"#];
    let refusal = says(&fill_the_quota(&greedy, "plain", "").await, 507, &causes);
    assert_eq!(refusal["limit"], quota * 4 / 5);
    let lease = greedy.lease(600_000).await;
    says(
        &fill_the_quota(&greedy, "leased", &format!("?lease={lease}")).await,
        507,
        &causes,
    );
    says(&greedy.delete("only/a/fence?term=1").await, 507, &causes);
    keeps_a_fleet_going(&modest).await;
    modest.put("config", padding(1 << 20)).await.ok();

    // Only the root token can fill the rest, and the reserve is still there after that.
    says(
        &fill_the_quota(&root, "rest", "").await,
        507,
        &["raise --quota", r#""greedy" holds"#],
    );
    keeps_a_fleet_going(&modest).await;
    let peak = member.process().peak_resident_bytes();
    println!("{} MiB at a quota of {} MiB", peak >> 20, quota >> 20);
    assert!(peak < 2 * quota);

    assert_eq!(
        root.send("DELETE", "/v1/leases?owner=greedy", "").await.ok()["leases"],
        1
    );
    greedy.delete("plain?recursive=true").await.ok();
    greedy.put("plain/again", 1).await.ok();
}

#[tokio::test]
async fn endpoints_can_register_after_the_quota_is_lowered_below_what_is_stored() {
    let mut member = Member::alone(&[]).await;
    member.put("large", padding(1 << 20)).await.ok();
    member.stop().await;
    member.flags = vec!["--quota=64KiB".into()];
    let member = member.running().await;
    member.shows("feature_level 1").await;
    says(&member.put("more", 1).await, 507, &["raise --quota"]);
    keeps_a_fleet_going(&member).await;
}

#[tokio::test]
async fn limits_are_set_shown_changed_and_kept_and_an_admin_lists_and_ends_leases() {
    let (files, root_file) = root_file();
    let member = Member::alone(&["--root-token-file", &root_file]).await;
    let cli = async |member: &Member, line: &str| -> Finished {
        member
            .cli(&line.split(' ').chain(["--token-file", &root_file]).collect::<Vec<_>>())
            .await
    };
    let secret = cli(&member, "token create app --write-all --quota-bytes 1KiB --leases 2")
        .await
        .ok();
    let app = member.bearer(secret.trim());
    assert_eq!(
        app.get("/v1/whoami").await.ok()["limits"],
        json!({"quota_bytes": 1024, "leases": 2})
    );

    // A section counts as its name, its value, its note and 256 bytes.
    says(
        &app.put("a?note=12", padding(1024 - 258)).await,
        507,
        &["would hold 1025 bytes", "quota_bytes is 1024"],
    );
    says(
        &app.put("a?dry_run=true", padding(4 << 20)).await,
        507,
        &["quota_bytes is 1024"],
    );
    app.put("a?note=1", padding(1024 - 258)).await.ok();
    app.delete("a").await.ok();
    let mut leases = [app.lease(60_000).await, app.lease(60_000).await];
    leases.sort();
    let refusal = app.post("/v1/leases", r#"{"ttl_ms":1000}"#).await;
    assert_eq!(
        says(&refusal, 507, &["has 2 leases, and its limit is 2", r#""app" holds 2"#])["limit"],
        2
    );
    app.put(&format!("up?lease={}", leases[0]), 1).await.ok();

    let root = member.bearer(ROOT);
    let roots_lease = root.lease(60_000).await;
    app.get("/v1/leases").await.problem(403, "forbidden");
    app.send("DELETE", "/v1/leases?owner=app", "")
        .await
        .problem(403, "forbidden");
    let first = root.get("/v1/leases?owner=app&limit=1").await.ok();
    assert_eq!(
        first["leases"],
        json!([{"id": leases[0], "owner": "app", "ttl_ms": 60_000, "section_count": 1}])
    );
    let second = root
        .get(&format!("/v1/leases?owner=app&limit=1&after={}", leases[0]))
        .await
        .ok();
    assert_eq!((&first["more"], &second["more"]), (&json!(true), &json!(false)));
    assert_eq!(column(&second["leases"], "id"), json!([leases[1]]));
    let summary: Value = serde_json::from_str(&cli(&member, "leases --summary --json").await.ok()).unwrap();
    assert_eq!(
        summary,
        json!({"app": {"leases": 2, "sections": 1}, "root": {"leases": 1, "sections": 0}})
    );

    for wrong in [
        r#"{"limits":{"lease":1}}"#,
        r#"{"limits":{"leases":-1}}"#,
        r#"{"limits":[1]}"#,
    ] {
        root.send("PATCH", "/v1/tokens/app", wrong)
            .await
            .problem(400, "invalid_request");
    }
    app.send("PATCH", "/v1/tokens/app", r#"{"limits":{"leases":9}}"#)
        .await
        .problem(403, "forbidden");
    root.send("PATCH", "/v1/tokens/app", r#"{"limits":{"leases":3}}"#)
        .await
        .ok();
    app.lease(60_000).await;
    cli(&member, "token edit app --quota-bytes share --connections 7")
        .await
        .ok();
    assert!(
        cli(&member, "token list")
            .await
            .ok()
            .contains("leases=3 connections=7\n")
    );

    for slip in ["/v1/leases", "/v1/leases?owner="] {
        root.send("DELETE", slip, "").await.problem(400, "invalid_request");
    }
    assert_eq!(
        cli(&member, "leases --owner app --revoke").await.ok(),
        "ended 3 leases of app\n"
    );
    app.read("up").await.problem(404, "not_found");
    assert_eq!(
        column(&root.get("/v1/leases").await.ok()["leases"], "id"),
        json!([roots_lease])
    );

    let backup = files.path("backup");
    cli(&member, &format!("backup {backup}")).await.ok();
    let other = Member::alone(&["--root-token-file", &root_file]).await;
    cli(&other, &format!("restore {backup}")).await.ok();
    assert_eq!(
        other.bearer(secret.trim()).get("/v1/whoami").await.ok()["limits"],
        json!({"leases": 3, "connections": 7})
    );
}

/// Opens a watch, and returns its connection, or else the whole refusal.
async fn watch(member: &Member, secret: &str) -> Result<TcpStream, String> {
    let mut socket = TcpStream::connect(member.address).await.unwrap();
    socket
        .write_all(head("GET", "/v1/watch?prefix=quiet", secret, "").as_bytes())
        .await
        .unwrap();
    let mut status = [0; 12];
    soon("an answer", socket.read_exact(&mut status)).await.unwrap();
    if &status == b"HTTP/1.1 200" {
        return Ok(socket);
    }
    let mut rest = String::new();
    soon("the member closes it", socket.read_to_string(&mut rest))
        .await
        .unwrap();
    Err(rest)
}

async fn watch_until_refused(member: &Member, secret: &str) -> (Vec<TcpStream>, String) {
    let mut held = Vec::new();
    loop {
        match watch(member, secret).await {
            Ok(socket) => held.push(socket),
            Err(refusal) => return (held, refusal),
        }
    }
}

/// Starts a member under the open-file limit that many systems have by default, which leaves it 640 connections.
async fn with_1024_files(root_file: &str) -> Member {
    raise_file_limit();
    let mut member = Member::new("n1", &["--root-token-file", root_file]);
    member.rlimits = vec!["--nofile=1024".into()];
    member.running().await
}

#[tokio::test(flavor = "multi_thread")]
async fn one_token_does_not_take_all_connections_and_a_full_member_still_serves_renewals_and_admins() {
    let (_files, root_file) = root_file();
    let member = with_1024_files(&root_file).await;
    let Tokens { greedy, modest } = Tokens::create(&member).await;
    let root = member.bearer(ROOT);
    let (held, refusal) = watch_until_refused(&member, &greedy).await;
    assert!((500..=512).contains(&held.len()), "{}", held.len());
    assert!(
        refusal.contains("is at its share of") && refusal.contains(r#"\"greedy\" holds"#),
        "{refusal}"
    );
    keeps_a_fleet_going(&member.bearer(&modest)).await;
    let lease = member.bearer(&modest).lease(60_000).await;

    root.send("PATCH", "/v1/tokens/greedy", r#"{"limits":{"connections":9999}}"#)
        .await
        .ok();
    let mut all = Vec::new();
    until("the member is full", async || {
        all.append(&mut watch_until_refused(&member, &greedy).await.0);
        held.len() + all.len() == 640
    })
    .await;
    let modest = member.bearer(&modest);
    for http in [&modest, &modest.h2c()] {
        says(
            &http.read("a").await,
            429,
            &["--max-connections", r#""greedy" holds 640"#],
        );
        http.post(&format!("/v1/leases/{lease}/renew"), "").await.ok();
    }
    assert!(
        !member
            .read("a")
            .await
            .problem(429, "overloaded")
            .to_string()
            .contains("greedy")
    );
    member
        .cli(&["token", "revoke", "greedy", "--token-file", &root_file])
        .await
        .ok();
    until("its streams have ended", async || {
        modest.put("a", 1).await.status == 200
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_that_never_show_a_token_make_room_for_those_that_do() {
    let (_files, root_file) = root_file();
    let member = with_1024_files(&root_file).await;
    let Tokens { modest, .. } = Tokens::create(&member).await;
    let mut stream = member.bearer(&modest).stream("/v1/watch?prefix=a").await;
    let mut leaked = join_all((0..640).map(async |_| TcpStream::connect(member.address).await.unwrap())).await;
    // The idle timeout is longer than this test waits.
    assert_eq!(soon("the first is closed", leaked[0].read(&mut [0])).await.unwrap(), 0);
    until("there is room", async || {
        member.bearer(&modest).put("a", 1).await.status == 200
    })
    .await;
    stream.expect("snapshot").await;
    stream.expect("commit").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_on_connections_holds_on_relays_and_for_http2_and_changes_without_ending_streams() {
    let (_files, root_file) = root_file();
    let member = Member::alone(&["--root-token-file", &root_file]).await;
    let Tokens { greedy, .. } = Tokens::create(&member).await;
    let set_limit = async |limit: usize| {
        member
            .bearer(ROOT)
            .send(
                "PATCH",
                "/v1/tokens/greedy",
                json!({"limits": {"connections": limit}}).to_string(),
            )
            .await
            .ok();
    };
    set_limit(20).await;
    let crowd = Crowd::at(member.address, Some(&greedy)).await;
    let streams = join_all((0..200).map(|_| crowd.open("GET", "/v1/watch", ""))).await;
    assert_eq!(streams.iter().filter(|stream| stream.status() == 200).count(), 20);
    drop((streams, crowd));

    let relay = Member::relay(&member.url(), &["--token-file", &root_file]);
    relay.ready().await;
    let mut first = relay.bearer(&greedy).stream("/v1/watch?prefix=a").await;
    let (held, refusal) = watch_until_refused(&relay, &greedy).await;
    assert!(
        held.len() == 19 && refusal.contains("its limit of 20 connections"),
        "{refusal}"
    );
    set_limit(21).await;
    until_ok("the relay knows", async || watch(&relay, &greedy).await).await;
    member.bearer(ROOT).put("a", 1).await.ok();
    first.expect("snapshot").await;
    first.expect("commit").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_that_patches_one_section_holds_up_no_other_write() {
    const PATCHES: u64 = 1900;
    let (_files, root_file) = root_file();
    let group = Group::direct(&["--root-token-file", &root_file]).running().await;
    let Tokens { greedy, .. } = Tokens::create(&group[0]).await;
    let http = group[0].bearer(&greedy);
    http.put("app/hot", "{}").await.ok();
    let crowd = Crowd::at(group[0].address, Some(&greedy)).await;
    let answered = AtomicU64::new(0);
    let patch = async |number| {
        // Patches in txns take a round each, so the crowd lasts.
        let ops = json!([
            {"op": "patch", "name": "app/hot", "merge": {"n": number}},
            {"op": "check", "name": "app/absent", "if_version": 0},
        ]);
        let status = crowd
            .open("POST", "/v1/txn", json!({"ops": ops}).to_string())
            .await
            .status();
        assert!([200, 429].contains(&status.as_u16()), "{status}");
        answered.fetch_add(1, Relaxed);
    };
    let others = async {
        until("the crowd is there", async || answered.load(Relaxed) > 20).await;
        // So many names would meet the busy one in any fixed table of locks.
        fill(&http, 3000, "", |number| (format!("app/{number}"), "1".into())).await;
        answered.load(Relaxed)
    };
    let (_, answered_before) = tokio::join!(join_all((0..PATCHES).map(patch)), others);
    assert!(answered_before < PATCHES / 2, "it waited for {answered_before} patches");
}
