//! Starting from the cache while the group is down.

use std::fs;

use waypost_tests::{Folder, Member, until};

use super::pair;

#[tokio::test]
async fn with_the_group_down_it_renders_the_last_values_that_passed_the_check_and_says_so() {
    let mut member = Member::alone(&[]).await;
    member.put("which", r#""a""#).await.ok();
    member.put("a", "1.10").await.ok();
    let dir = Folder::with(&[]);
    let template = pair(&dir, "{{ section(section('which')) }}");
    let cache = dir.path("cache");
    let render = [
        "render",
        &template,
        "--cache-dir",
        &cache,
        "--check",
        r#"! grep bad "$WAYPOST_FILE""#,
        "--request-timeout",
        "2s",
    ];
    let once = [&render[..], &["--once"]].concat();
    assert_eq!(member.cli(&once).await.stderr, "");
    member.put("a", r#""bad""#).await.ok();
    member.cli(&once).await.failed(&["the check failed"]);

    member.kill();
    fs::remove_file(dir.path("out")).unwrap();
    let offline = member.cli(&once).await;
    assert!(offline.stderr.contains("rendered from the cache of 20"), "{offline:?}");
    assert!(offline.ok().starts_with("wrote"));
    assert_eq!(dir.read("out"), "1.10");

    pair(&dir, "{{ section('other', default=0) }}");
    member
        .cli(&once)
        .await
        .failed(&["out of reach", "\"other\", which it lacks"]);

    pair(&dir, "{{ section('a') }}!");
    let renderer = member.start_cli(&render);
    renderer.prints("from the cache").await;
    assert_eq!(dir.read("out"), "1.10!");
    member.start();
    member.client().put("a", &2).await.unwrap();
    until("it follows the group", async || dir.read("out") == "2!").await;
}
