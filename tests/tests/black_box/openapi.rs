//! Schemathesis makes requests from the API document, valid and not, and holds the answers against it.

use std::process::Command;

use serde_json::json;
use waypost_tests::{Member, Process};

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance";

/// A watch never ends, so it is left out.
async fn passes(member: &Member, config: &str, only: &[&str]) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("schemathesis.toml"), config).unwrap();
    let mut command = Command::new("schemathesis");
    command.current_dir(&dir).env("NO_PROXY", "*").args([
        "run",
        &format!("{}/openapi.json", member.url()),
        "--checks",
        CHECKS,
    ]);
    command.args(["--exclude-path", "/v1/watch", "--seed", "1", "--max-examples", "10", "--no-color"]).args(only);
    let process = Process::start(&mut command);
    for phase in ["Coverage", "Fuzzing", "SUMMARY"] {
        process.prints(phase).await;
    }
    let finished = process.finish().await;
    assert!(finished.code == Some(0) && finished.stdout.contains(" passed"), "{}", finished.stdout);
}

#[tokio::test]
async fn schemathesis_gets_no_500_and_no_answer_outside_the_document() {
    let member = Member::alone(&[]).await;
    let lease = member.lease(600_000).await;
    member.put("clusters/shop/topology", crate::views::topology()).await.ok();
    member.put(&format!("services/api/a?lease={lease}"), json!({"address": "h:1", "meta": {"a": 1}})).await.ok();
    member.put("acks/limits/a", json!({"version": 4, "error": "no"})).await.ok();
    let cursor = member.put("limits?note=why&term=1", 1).await.cursor();
    // First with names that exist, so that full answers are judged too.
    let known = format!(
        "[parameters]\nname = 'limits'\ncluster = 'shop'\nservice = 'api'\nid = '{lease}'\ncursor = '{}0'\nmin_cursor = '{cursor}'",
        &cursor[..13]
    );
    passes(&member, &known, &["--include-method", "GET"]).await;
    passes(&member, "", &[]).await;
}
