use serde_json::{Value, json};
use waypost_tests::{Group, Member, Secrets};

use crate::column;

const PORT: &str = r#"{"type":"object","properties":{"port":{"type":"integer"}},"required":["port"]}"#;

#[tokio::test]
async fn a_schema_judges_every_write_path_and_outlives_a_restart() {
    let mut member = Member::alone(&[]).await;
    member.put("schemas/app", PORT).await.ok();
    member.put("app/a", r#"{"port":1}"#).await.ok();
    member.put("app2", 1).await.ok();
    member.stop().await;
    member.start();
    member.ready().await;

    let lease = member.lease(60_000).await;
    let txn = |op: Value| member.post("/v1/txn", json!({"ops": [{"op": "put", "name": "free", "value": 1}, op]}));
    for (refused, path) in [
        (member.put("app", r#"{"port":"x"}"#).await, "/port"),
        (member.put("app/b/c?dry_run=true", "{}").await, ""),
        (member.put("app/b?text=true", "words").await, ""),
        (member.put(&format!("app/b?lease={lease}"), "[]").await, ""),
        (member.merge("app/a", r#"{"port":null}"#).await, ""),
        (member.patch("app/a", r#"[{"op":"replace","path":"/port","value":1.5}]"#).await, "/port"),
        (txn(json!({"op": "patch", "name": "app/a", "merge": {"port": true}})).await, "/port"),
    ] {
        assert_eq!(column(&refused.problem(422, "invalid_section")["errors"], "path"), json!([path]));
    }
    assert_eq!(member.status().await.cursor.commit(), 3);
    member.put("app/a?if_version=1", "1").await.problem(412, "version_mismatch");
    member.put("app/big", r#"{"port":123456789012345678901234567890,"far":1e400}"#).await.ok();

    member.put("schemas/app/deep", r#"{"required":["host"]}"#).await.ok();
    let both = member.put("app/deep/x", "{}").await.problem(422, "invalid_section");
    assert_eq!(both["errors"].as_array().unwrap().len(), 2);
    member.delete("schemas?recursive=true").await.ok();
    member.put("app/deep/x", "{}").await.ok();
}

#[tokio::test]
async fn a_schema_is_refused_if_a_section_fails_it_and_a_txn_is_judged_by_its_result() {
    let member = Member::alone(&[]).await;
    member.put("app/old", r#"{"port":"x"}"#).await.ok();
    let refused = member.put("schemas/app", PORT).await.problem(422, "invalid_section");
    assert!(refused["errors"][0]["message"].as_str().unwrap().contains("app/old"), "{refused}");

    let schema = json!({"op": "put", "name": "schemas/app", "value": serde_json::from_str::<Value>(PORT).unwrap()});
    let txn = |ops: Value| member.post("/v1/txn", json!({"ops": ops}));
    let (mend, spoil) = (
        json!({"op": "patch", "name": "app/old", "merge": {"port": 1}}),
        json!({"op": "put", "name": "app/new", "value": 1}),
    );
    assert_eq!(txn(json!([schema, mend, spoil])).await.problem(422, "invalid_section")["op"], 2);
    txn(json!([schema, mend])).await.ok();
    member.merge("schemas/app", r#"{"required":["host"]}"#).await.problem(422, "invalid_section");
    txn(json!([spoil, {"op": "delete", "name": "schemas/app"}])).await.ok();

    member.put("schemas/services/web", "false").await.problem(422, "invalid_section");
}

#[tokio::test]
async fn what_is_no_schema_or_refers_outside_itself_is_refused_and_no_schema_stops_a_member() {
    let member = Member::alone(&[]).await;
    member.put("other", "{}").await.ok();
    let outside = [
        format!("{}/v1/sections/other?raw=true", member.url()),
        format!("file://{}/FORMAT", member.data_dir().display()),
        "other.json".into(),
        "https://json-schema.org/draft/2020-12/schema".into(),
        "#/$defs/absent".into(),
    ];
    let wrong = [json!(1), json!({"type": "whole"}), json!({"pattern": "(?=a)"}), json!({"$schema": outside[0]})];
    for schema in outside.iter().map(|target| json!({"$ref": target})).chain(wrong) {
        member.put("schemas/app", &schema).await.problem(422, "invalid_section");
    }
    member.put("schemas", "{}").await.problem(422, "invalid_section");
    member
        .put("schemas/old", r#"{"$schema":"http://json-schema.org/draft-07/schema#","items":[{"const":1}]}"#)
        .await
        .ok();
    member.put("old", "[2]").await.problem(422, "invalid_section");

    let chain = |length: usize, link: &dyn Fn(Value) -> Value, end: Value| {
        let links = (0..length).map(|n| (n.to_string(), link(json!({"$ref": format!("#/$defs/{}", n + 1)}))));
        json!({"$ref": "#/$defs/0", "$defs": links.chain([(length.to_string(), end)]).collect::<Value>()})
    };
    let nested = json!({"type": "array", "items": {"$ref": "#"}});
    let deep = format!("{}1{}", "[".repeat(63), "]".repeat(63));
    for schema in [
        json!({"$ref": "#", "type": "null"}),
        chain(4000, &|next| json!({"allOf": [next]}), nested.clone()),
        chain(60, &|next| json!({"anyOf": [next, next]}), json!(false)),
        chain(60, &|next| json!({"allOf": [next, next]}), json!(false)),
        json!({"type": "array", "anyOf": [nested, nested]}),
    ] {
        member.put("schemas/hard", &schema).await.ok();
        member.put("hard", &deep).await.problem(422, "invalid_section");
    }
    let tree = json!({"$id": "https://shop.example/tree", "$anchor": "node", "type": "object", "properties": {"next": {"$ref": "#node"}}});
    member.put("schemas/tree", tree).await.ok();
    let refused = member.put("tree", r#"{"next":{"next":1}}"#).await.problem(422, "invalid_section");
    assert_eq!(column(&refused["errors"], "path"), json!(["/next/next"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_schema_and_a_section_that_race_exactly_one_applies() {
    let group = Group::start(&[]).await;
    for round in 0..100 {
        let (schema, section) = (format!("schemas/r{round}"), format!("r{round}/a"));
        let (schema, section) =
            tokio::join!(group[round % 3].put(&schema, "false"), group[round / 3 % 3].put(&section, 1));
        let mut statuses = [schema.status, section.status];
        statuses.sort();
        assert_eq!(statuses, [200, 422], "{schema:?} {section:?}");
    }
}

#[tokio::test]
async fn writing_a_schema_needs_read_on_what_it_would_judge() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let made =
        member.bearer("the-root").post("/v1/tokens", json!({"name": "t", "write": ["schemas"], "read": ["app"]})).await;
    let limited = member.bearer(made.ok()["secret"].as_str().unwrap());
    limited.put("schemas/app/x", "true").await.ok();
    limited.put("schemas/private?dry_run=true", r#"{"const":"guess"}"#).await.problem(403, "forbidden");
}
