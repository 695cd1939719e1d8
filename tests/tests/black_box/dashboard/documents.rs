//! `/docs` and `/manual`, under a proxy's path.

use waypost_tests::{Browser, Member};

use super::behind_nginx;

#[tokio::test]
async fn the_examples_of_the_api_viewer_work_and_do_no_harm() {
    let member = Member::alone(&[]).await;
    let (_nginx, url) = behind_nginx(&member).await;
    let browser = Browser::open(&format!("{url}/docs")).await;
    browser.shows(".opblock-summary", "/v1/txn").await;
    let operations = [
        ("put", "/v1/sections/{name}"),
        ("patch", "/v1/sections/{name}"),
        ("get", "/v1/sections/{name}"),
        ("post", "/v1/txn"),
        ("get", "/v1/changes"),
        ("post", "/v1/tokens"),
    ];
    for (method, path) in operations {
        let toggle = format!("document.querySelector('.opblock-{method} [data-path=\"{path}\"]').click()");
        browser.evaluate(&toggle).await;
        browser.click("Try it out").await;
        browser.click("Execute").await;
        browser
            .shows(".live-responses-table .response .response-col_status", "20")
            .await;
        browser.evaluate(&toggle).await;
    }
    let sections = member.get("/v1/snapshot").await.ok()["sections"].take();
    assert_eq!(crate::column(&sections, "name"), serde_json::json!(["example/hello"]));
    let token = member.get("/v1/tokens").await.ok()["tokens"][0].take();
    assert!(token["admin"] == false && token["expires_at"].is_string(), "{token}");

    browser.go(&format!("{url}/manual")).await;
    browser.click("Concepts").await;
    browser.shows("h1", "Concepts").await;
    assert_eq!(
        browser.evaluate("document.querySelector('img').naturalWidth > 0").await,
        true
    );
    browser.go(&format!("{url}/manual/runbook.md#a-lost-disk")).await;
    browser.shows("h2:target", "A lost disk").await;
}
