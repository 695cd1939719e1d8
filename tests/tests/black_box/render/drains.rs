//! `drain --wait`

use serde_json::json;
use waypost_tests::{Folder, Member};

use super::pair;

#[tokio::test]
async fn a_drain_waits_for_the_renderers_and_programs_that_acknowledge_the_service() {
    let member = Member::alone(&[]).await;
    for id in ["a", "b", "c"] {
        member
            .put(&format!("services/web/{id}"), json!({"address": format!("{id}:1")}))
            .await
            .ok();
    }
    let dir = Folder::with(&[]);
    let template = pair(&dir, "{{ service('web')|map(attribute='id')|join }}");
    let _renderer = member.start_cli(&["render", &template, "--ack", "proxy"]);
    member.answers("/v1/sections/acks/services/web/proxy", 200).await;
    member
        .put(
            "acks/services/web/prefix-only",
            json!({"version": 0, "meta": {"prefix": true}}),
        )
        .await
        .ok();
    let drain = async |id, flags: &[&str]| member.cli(&[&["drain", "web", id, "--wait"], flags].concat()).await;
    assert!(drain("a", &[]).await.ok().ends_with("applied by 1 subscriber\n"));
    assert_eq!(dir.read("out"), "bc");
    drain("a", &["--expect", "2"]).await.failed(&["--expect wants 2"]);

    let mut web = member.client().service("web").subscriber("program").await.unwrap();
    let acknowledge = async |mirror: &waypost_client::Mirror| {
        mirror
            .acknowledge("services/web", mirror.cursor().commit())
            .await
            .unwrap()
    };
    acknowledge(web.mirror()).await;
    drain("b", &["--timeout", "100ms"])
        .await
        .failed(&["program has not taken it out"]);
    web.changed().await;
    acknowledge(web.mirror()).await;
    assert!(drain("b", &[]).await.ok().ends_with("applied by 2 subscribers\n"));
    drain("c", &[])
        .await
        .failed(&["proxy refused the drain", "no endpoints"]);
}
