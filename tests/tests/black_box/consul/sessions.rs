//! Consul's sessions and locks.

use serde_json::{Value, json};
use waypost_tests::{Folder, Http, until};

use super::{agent_of, answer_of, assert_refused, block, body, get, member_with, put, session};

#[tokio::test]
async fn a_session_lasts_twice_its_ttl_and_then_releases_its_keys_for_after_the_lock_delay() {
    let (mut member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    let [brief, lasting] = [
        json!({"TTL": "1s", "LockDelay": "1s"}),
        json!({"TTL": "1h", "LockDelay": "1m"}),
    ];
    let lasting = session(&consul, lasting).await;
    assert_eq!(
        member.get(&format!("/v1/leases/{lasting}")).await.ok()["ttl_ms"],
        7_200_000
    );
    let brief = session(&consul, brief).await;
    assert_eq!(put(&consul, &format!("kv/lock?acquire={brief}"), "a").await, true);
    // Locks are advisory, for Waypost's own API too.
    member.put("lock", r#""b""#).await.ok();
    let locked = get(&consul, "kv/lock").await;
    assert_eq!(locked[0]["Session"], brief);

    let waited = format!("kv/lock?index={}", locked[0]["ModifyIndex"]);
    let released = get(&consul, &waited).await;
    assert_eq!(
        [&released[0]["Session"], &released[0]["Value"]],
        [&Value::Null, &json!("Yg==")]
    );
    assert_refused(
        &consul.send("PUT", &format!("/v1/session/renew/{brief}"), "").await,
        404,
        "not found",
    );
    let acquire = async |id: &str| put(&consul, &format!("kv/lock?acquire={id}"), "c").await == true;
    until("the lock-delay is over", async || acquire(&lasting).await).await;
    assert_eq!(get(&consul, "kv/lock").await[0]["LockIndex"], 2);

    put(&consul, &format!("session/destroy/{lasting}"), "").await;
    member.kill();
    member.start();
    member.ready().await;
    assert!(!acquire(&session(&consul, json!({"TTL": "1h"})).await).await);
}

#[tokio::test]
async fn a_backup_has_a_locked_key_without_its_lock_and_a_restore_leaves_a_held_lock_alone() {
    let ((member, address), (other, other_address)) = tokio::join!(member_with(&[]), member_with(&[]));
    let consul = Http::new(address);
    let id = session(&consul, json!({"TTL": "1h"})).await;
    put(&consul, &format!("kv/lock?acquire={id}&flags=7"), "a").await;
    let folder = Folder::with(&[]);
    member.cli(&["backup", &folder.path("backup")]).await.ok();

    other.cli(&["restore", &folder.path("backup")]).await.ok();
    let restored = get(&Http::new(other_address), "kv/lock").await[0].take();
    assert_eq!(
        [&restored["Flags"], &restored["Value"], &restored["Session"]],
        [&json!(7), &json!("YQ=="), &Value::Null]
    );

    put(&consul, "kv/later", "1").await;
    let reader = block(&member, &consul, "/v1/kv/later?raw").await;
    member.cli(&["restore", "--force", &folder.path("backup")]).await.ok();
    assert_eq!(answer_of(reader).await.status, 404);
    assert_eq!(get(&consul, "kv/lock").await[0]["Session"], id);
}

#[tokio::test]
async fn a_session_with_no_ttl_is_refused_by_a_member_and_renewed_by_an_agent() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    for (settings, cause) in [
        (json!({}), "no TTL"),
        (json!({"TTL": "25h"}), "Invalid Session TTL"),
        (json!({"TTL": "10s", "Behavior": "keep"}), "release or delete"),
        (json!({"TTL": "10s", "Checks": ["service:web"]}), "service:web"),
    ] {
        assert_refused(
            &consul.send("PUT", "/v1/session/create", settings.to_string()).await,
            400,
            cause,
        );
    }
    let agent = agent_of(&member, &[]).await;
    let id = session(&agent.consul(), json!({"name": "job"})).await;
    assert_eq!(body(&consul.get("/v1/session/node/host").await)[0]["ID"], id);
    let mut least_ms = u64::MAX;
    until("the agent renews the session", async || {
        let remaining_ms = member.get(&format!("/v1/leases/{id}")).await.ok()["remaining_ms"]
            .as_u64()
            .unwrap();
        least_ms = least_ms.min(remaining_ms);
        remaining_ms > least_ms + 1000
    })
    .await;
}
