use serde_json::{Value, json};
use waypost_tests::{Folder, Group, Member, Secrets, in_project};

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
    let txn = |op: Value| {
        member.post(
            "/v1/txn",
            json!({"ops": [{"op": "put", "name": "free", "value": 1}, op]}),
        )
    };
    for (refused, path) in [
        (member.put("app", r#"{"port":"x"}"#).await, "/port"),
        (member.put("app/b/c?dry_run=true", "{}").await, ""),
        (member.put("app/b?text=true", "words").await, ""),
        (member.put(&format!("app/b?lease={lease}"), "[]").await, ""),
        (member.merge("app/a", r#"{"port":null}"#).await, ""),
        (
            member
                .patch("app/a", r#"[{"op":"replace","path":"/port","value":1.5}]"#)
                .await,
            "/port",
        ),
        (
            txn(json!({"op": "patch", "name": "app/a", "merge": {"port": true}})).await,
            "/port",
        ),
    ] {
        assert_eq!(
            column(&refused.problem(422, "invalid_section")["errors"], "path"),
            json!([path])
        );
    }
    assert_eq!(member.status().await.cursor.commit(), 3);
    member
        .put("app/a?if_version=1", "1")
        .await
        .problem(412, "version_mismatch");
    member
        .put("app/big", r#"{"port":123456789012345678901234567890,"far":1e400}"#)
        .await
        .ok();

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
    assert!(
        refused["errors"][0]["message"].as_str().unwrap().contains("app/old"),
        "{refused}"
    );

    let schema = json!({"op": "put", "name": "schemas/app", "value": serde_json::from_str::<Value>(PORT).unwrap()});
    let txn = |ops: Value| member.post("/v1/txn", json!({"ops": ops}));
    let mend = json!({"op": "patch", "name": "app/old", "merge": {"port": 1}});
    let spoil = json!({"op": "put", "name": "app/new", "value": 1});
    assert_eq!(
        txn(json!([schema, mend, spoil])).await.problem(422, "invalid_section")["op"],
        2
    );
    txn(json!([schema, mend])).await.ok();
    member
        .merge("schemas/app", r#"{"required":["host"]}"#)
        .await
        .problem(422, "invalid_section");
    txn(json!([spoil, {"op": "delete", "name": "schemas/app"}])).await.ok();

    member
        .put("schemas/services/web", "false")
        .await
        .problem(422, "invalid_section");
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
    let wrong = [
        json!(1),
        json!({"type": "whole"}),
        json!({"pattern": "(?=a)"}),
        json!({"$schema": outside[0]}),
    ];
    for schema in outside.iter().map(|target| json!({"$ref": target})).chain(wrong) {
        member.put("schemas/app", &schema).await.problem(422, "invalid_section");
    }
    member.put("schemas", "{}").await.problem(422, "invalid_section");
    member
        .put(
            "schemas/old",
            r#"{"$schema":"http://json-schema.org/draft-07/schema#","items":[{"const":1}]}"#,
        )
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
    let refused = member
        .put("tree", r#"{"next":{"next":1}}"#)
        .await
        .problem(422, "invalid_section");
    assert_eq!(column(&refused["errors"], "path"), json!(["/next/next"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_schema_and_a_section_that_race_exactly_one_applies() {
    let group = Group::start(&[]).await;
    for round in 0..100 {
        let schema = format!("schemas/r{round}");
        let section = format!("r{round}/a");
        let (schema, section) = tokio::join!(
            group[round % 3].put(&schema, "false"),
            group[round / 3 % 3].put(&section, 1)
        );
        let mut statuses = [schema.status, section.status];
        statuses.sort();
        assert_eq!(statuses, [200, 422], "{schema:?} {section:?}");
    }
}

#[tokio::test]
async fn writing_a_schema_needs_read_on_what_it_would_judge() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let made = member
        .bearer("the-root")
        .post(
            "/v1/tokens",
            json!({"name": "t", "write": ["schemas"], "read": ["app"]}),
        )
        .await;
    let limited = member.bearer(made.ok()["secret"].as_str().unwrap());
    limited.put("schemas/app/x", "true").await.ok();
    limited
        .put("schemas/private?dry_run=true", r#"{"const":"guess"}"#)
        .await
        .problem(403, "forbidden");
}

#[tokio::test]
async fn apply_lists_every_fault_at_its_own_file() {
    let member = Member::alone(&[]).await;
    member.put("web/a", 1).await.ok();
    member.put("web/stored", 1).await.ok();
    let tree = Folder::with(&[
        (
            "schemas/web.yaml",
            "type: object\nproperties: {port: {type: integer}, host: {type: string}}",
        ),
        ("services/s/1.yaml", "adress: h:1"),
        ("web/a.yaml", "{port: x, host: 1}"),
        ("web/b.yaml", "port: y"),
        ("web/good.yaml", "port: 1"),
    ]);
    let faults = [
        "web/a.yaml:1: /port: ",
        "web/a.yaml:1: /host: ",
        "web/b.yaml:1: /port: ",
        "s/1.yaml:1: /adress: unknown field",
        "s/1.yaml:1: /address: is required",
        "schemas/web.yaml:1: the value is not of type \"object\", in the section \"web/stored\"",
        "6 faults; nothing was written",
    ];
    member.cli(&["apply", tree.root()]).await.failed(&faults);
    assert_eq!(member.status().await.cursor.commit(), 2);
}

#[tokio::test]
async fn a_broken_schema_is_blamed_and_not_the_files_under_it() {
    let member = Member::alone(&[]).await;
    let tree = Folder::with(&[("app/a.json", "1"), ("schemas/app.yaml", "type: whole")]);
    let said = member
        .cli(&["apply", tree.root()])
        .await
        .failed(&["schemas/app.yaml:1: /type: "]);
    assert!(!said.contains("a.json"), "{said}");
}

#[tokio::test]
async fn a_refusal_gives_the_path_and_the_rule_and_never_the_value() {
    let member = Member::alone(&[]).await;
    let schema = r#"{"properties":{"a":{"minLength":9},"b":{"maximum":1},"c":{"enum":["x"]},"d":{"items":false}}}"#;
    let value = r#"{"a":"hunter2","b":424242,"c":"hunter2","d":["hunter2"]}"#;
    member.put("schemas/app", schema).await.ok();
    member.put("stored", value).await.ok();
    for refused in [
        member.put("app", value).await,
        member.put("schemas/stored", schema).await,
    ] {
        let problem = refused.problem(422, "invalid_section");
        assert_eq!(column(&problem["errors"], "path"), json!(["/a", "/b", "/c", "/d/0"]));
        let text = problem.to_string();
        assert!(
            text.contains("shorter than 9") && !text.contains("hunter2") && !text.contains("424242"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_star_in_a_schemas_name_is_refused() {
    let member = Member::alone(&[]).await;
    for name in ["schemas/app/*", "schemas/*", "schemas/app*/db"] {
        let refused = member.put(name, "{}").await.problem(422, "invalid_section");
        assert!(
            refused["detail"].as_str().unwrap().contains("* is no wildcard"),
            "{refused}"
        );
    }
}

#[tokio::test]
async fn an_address_that_is_only_for_listening_is_refused() {
    let member = Member::alone(&[]).await;
    let topology = json!({"replicasets": {"r": {"instances": {"i": {"address": "0.0.0.0:1"}}}}});
    for (name, value, path) in [
        ("services/web/1", json!({"address": "0.0.0.0:80"}), "/address"),
        (
            "services/web/1",
            json!({"address": "h:80", "external_address": "[::]:80"}),
            "/external_address",
        ),
        (
            "clusters/c/instances/i",
            json!({"replicaset": "r", "role": "master", "address": "[::0]:1"}),
            "/address",
        ),
        ("clusters/c/topology", topology, "/replicasets/r/instances/i/address"),
    ] {
        let refused = member.put(name, value).await.problem(422, "invalid_section");
        assert_eq!(column(&refused["errors"], "path"), json!([path]));
    }
}

/// The first release wrote this backup. It holds `services/web/1` at `0.0.0.0:80`, and the schema `schemas/app/*`.
#[tokio::test]
async fn what_only_the_first_release_accepted_still_restores_reads_and_exports() {
    let member = Member::alone(&[]).await;
    let out = Folder::with(&[]);
    member
        .cli(&["restore", &in_project("tests/fixtures/format-1/backup-now-refused")])
        .await
        .ok();
    assert_eq!(
        column(
            &member.get("/v1/services/web").await.ok()["service"]["endpoints"],
            "address"
        ),
        json!(["0.0.0.0:80"])
    );
    assert!(
        member
            .cli(&["export", out.root()])
            .await
            .ok()
            .starts_with("exported 2 sections")
    );
    assert!(
        member
            .cli(&["apply", out.root(), "--prune-all"])
            .await
            .ok()
            .starts_with("nothing to change")
    );
    member.delete("schemas/app/*").await.ok();
    member.merge("services/web/1", r#"{"address":"h:80"}"#).await.ok();
}
