//! The client's calls.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use waypost_client::{Client, Code, Error, Event};
use waypost_tests::{Group, Member, Mode, Proxy, free_address, until, until_ok};

fn client_of(urls: &[String], timeout: Duration) -> Client {
    Client::builder(urls)
        .shuffle(false)
        .discover(false)
        .timeout(timeout)
        .build()
        .unwrap()
}

#[tokio::test]
async fn every_route_has_a_call() {
    let member = Member::alone(&[]).await;
    let client = member.client();
    let start = client
        .put("a/x", &json!({"n": 1}))
        .if_version(0)
        .note("a & b")
        .await
        .unwrap()
        .cursor;
    let mut watch = client.watch(["a"]).cursor(start).await.unwrap();
    client.merge("a/x", &json!({"m": 2})).await.unwrap();
    client
        .patch("a/x", &json!([{"op": "remove", "path": "/n"}]))
        .await
        .unwrap();
    let txn = client
        .txn()
        .check("a/x", 3)
        .put("a/y", &json!({}))
        .if_version(0)
        .merge("a/x", &json!({"k": 3}))
        .delete("b")
        .note("both");
    assert_eq!(txn.await.unwrap().cursor, start.at(4));

    assert_eq!(
        client.get("a/x").await.unwrap().unwrap().value.as_str(),
        r#"{"m":2,"k":3}"#
    );
    assert_eq!(
        client
            .get("a/x")
            .version(1)
            .local()
            .await
            .unwrap()
            .unwrap()
            .value
            .as_str(),
        r#"{"n":1}"#
    );
    assert_eq!(client.get("b").await.unwrap(), None);
    assert_eq!(client.snapshot(["a"]).await.unwrap().sections.len(), 2);
    assert_eq!(
        client.history("a/x").await.unwrap().history[3].note.as_deref(),
        Some("a & b")
    );
    assert_eq!(
        client
            .log(["a"])
            .since(Duration::from_secs(600))
            .limit(1)
            .await
            .unwrap()
            .commits[0]
            .note
            .as_deref(),
        Some("both")
    );
    assert!(
        client
            .changes(["a"], start.at(4))
            .wait(Duration::from_millis(10))
            .await
            .unwrap()
            .commits
            .is_empty()
    );
    assert_eq!(
        (
            client.status().await.unwrap().sections,
            client.members().await.unwrap().leader.as_deref()
        ),
        (2, Some("n1"))
    );
    assert!(matches!(watch.recv().await.unwrap(), Event::Commit(commit) if commit.cursor == start.at(2)));
    assert_eq!(
        client
            .delete_prefix("a/")
            .dry_run()
            .await
            .unwrap()
            .changes
            .unwrap()
            .len(),
        2
    );

    let refused = client.txn().delete("b").delete("a/x").if_version(1).await.unwrap_err();
    assert!(matches!(&refused, Error::Refused(problem) if (problem.version, problem.op) == (Some(4), Some(1))));
    assert_eq!(
        (refused.code(), refused.may_have_applied()),
        (Some(Code::VersionMismatch), false)
    );
    for invalid in [
        client.put("a//b", &1).await,
        client.delete_prefix("").await,
        client.txn().if_version(1).await,
        client.put("a", &"x".repeat(5 << 20)).await,
    ] {
        assert!(matches!(invalid, Err(Error::Invalid(_))), "{invalid:?}");
    }
}

#[tokio::test]
async fn a_call_leaves_an_endpoint_that_accepts_and_never_answers() {
    let member = Member::alone(&[]).await;
    let silent = Proxy::to(member.address).await;
    let urls = [silent.url(), member.url()];
    let from_the_start = client_of(&urls, Duration::from_secs(10));
    let midway = client_of(&urls, Duration::from_secs(10));
    let mirror = midway.mirror("").await.unwrap();
    until("the mirror streams", async || member.status().await.watchers == 1).await;

    silent.set(Mode::Silent);
    from_the_start.put("a", &1).await.unwrap();
    until("the mirror has moved", async || mirror.get("a").is_some()).await;
}

#[tokio::test]
async fn a_frozen_member_stops_no_read_write_lease_or_mirror() {
    let group = Group::start(crate::STEADY).await;
    let [_, frozen, _] = group.roles().await;
    // Each has a client of its own, so that each must find the frozen member out by itself.
    let [reader, writer, renewer, follower] = [(); 4].map(|()| group.client_from(frozen).build().unwrap());
    writer.put("a", &1).await.unwrap();
    let mirror = follower.mirror("a").await.unwrap();
    let presence = renewer.presence(Duration::from_secs(10));
    presence.put("alive", &true).await.unwrap();
    let before = writer.get("alive").await.unwrap();

    group[frozen].process().signal(Signal::STOP);
    // This lease is never renewed. Once it has ended, the other would have ended too.
    let unrenewed = writer.grant_lease(Duration::from_secs(11)).await.unwrap().id;
    let version = writer.put("a", &2).await.unwrap().version.unwrap();
    until_ok("a caller that gives up early is served", async || {
        tokio::time::timeout(Duration::from_millis(500), reader.get("a")).await
    })
    .await
    .unwrap();
    until("the mirror has moved", async || {
        mirror.get("a").is_some_and(|section| section.version == version)
    })
    .await;
    until("a whole TTL has passed", async || {
        let lease = writer.lease(&unrenewed).await;
        lease.is_err_and(|error| error.code() == Some(Code::LeaseNotFound))
    })
    .await;
    assert_eq!(writer.get("alive").await.unwrap(), before);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_applies_once_and_is_never_reported_as_not_applied() {
    let member = Member::alone(&[]).await;
    member.put("list", "[]").await.ok();
    let deaf = Proxy::to(member.address).await;
    let nobody = format!("http://{}", free_address());
    deaf.set(Mode::HoldAnswers);
    let append = async |urls: &[String], seconds| {
        client_of(urls, Duration::from_secs(seconds))
            .patch("list", &json!([{"op": "add", "path": "/-", "value": 1}]))
            .await
    };

    assert_eq!(append(&[deaf.url(), member.url()], 10).await.unwrap().version, Some(2));
    assert_eq!(member.read("list?raw=true").await.text, "[1]");
    assert!(
        append(&[deaf.url(), nobody.clone()], 1)
            .await
            .unwrap_err()
            .may_have_applied()
    );
    let never_sent = Client::builder([nobody]).rounds(2).build().unwrap().put("a", &1).await;
    assert!(
        matches!(&never_sent, Err(Error::Unavailable(why)) if why.contains("refused")),
        "{never_sent:?}"
    );
}

#[tokio::test]
async fn one_endpoint_is_enough_to_learn_the_others() {
    let mut group = Group::start(&[]).await;
    let client = Client::builder([group[0].url()]).build().unwrap();
    client.put("a", &1).await.unwrap();
    until("it knows them", async || {
        format!("{client:?}").contains(&group[2].url())
    })
    .await;
    group[0].kill();
    assert_eq!(client.put("a", &2).await.unwrap().version, Some(2));
}

#[tokio::test]
async fn a_local_read_is_never_behind_what_the_client_has_seen() {
    let mut group = Group::start(&[]).await;
    group.client().put("a", &1).await.unwrap();
    group.converged().await;
    let [leader, behind, third] = group.roles().await;
    group.set_links(behind, Mode::Silent);
    let urls = [leader, behind, third].map(|index| group[index].url());
    let client = client_of(&urls, Duration::from_secs(30));
    until_ok("the write is through", async || client.put("a", &2).await).await;
    assert_eq!(group[third].read("a").await.ok()["value"], 2);

    group[leader].kill();
    assert_eq!(group[behind].read("a?consistency=local").await.ok()["value"], 1);
    assert_eq!(client.get("a").local().await.unwrap().unwrap().value.as_str(), "2");
}
