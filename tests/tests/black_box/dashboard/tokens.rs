//! Signing in, and what each token is offered.

use serde_json::json;
use waypost_tests::{Browser, Member, Secrets, key, until};

use super::{retype, visit};

#[tokio::test]
async fn it_signs_in_on_a_relay_too_keeps_to_the_grants_and_notices_a_revoked_token() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let root = member.bearer("the-root");
    root.put("open", 1).await.ok();
    root.put("private", 1).await.ok();
    let token = root
        .post("/v1/tokens", json!({"name": "ada", "read": ["open", "elsewhere"]}))
        .await
        .ok()["secret"]
        .take();
    root.put("elsewhere", 1).await.ok();
    let held = ["--prefix", "open", "--prefix", "private", "--prefix", "acks"];
    let relay = Member::relay(
        &member.url(),
        &[&["--token-file", &secrets.path("root")], &held[..]].concat(),
    );
    relay.ready().await;

    let browser = Browser::open(&format!("{}/ui#/group", relay.url())).await;
    browser.shows("label", "Token").await;
    browser.press(&["wrong", key::ENTER]).await;
    browser.shows(".notice", "does not know that token").await;
    browser.press(&[token.as_str().unwrap(), key::ENTER]).await;
    browser.shows(".heading", "1 of 1 member up").await;
    browser.click("open").await;
    browser.shows(".heading", "read only").await;
    browser.shows("aside", "1 section").await;
    assert_eq!(browser.texts(".tree").await, ["open"]);
    assert!(browser.texts("main button").await.is_empty());
    root.put("acks/open/reader", r#"{"version":99}"#).await.ok();
    browser.click("Rollouts").await;
    browser.shows("tr", "reader behind").await;

    let mut members = root
        .bearer(token.as_str().unwrap())
        .header("accept", "text/event-stream")
        .stream("/v1/members")
        .await;
    root.send("DELETE", "/v1/tokens/ada", "").await.ok();
    browser.shows(".notice", "no longer works").await;
    while members.next().await.unwrap().text != r#"{"reason":"unauthenticated"}"# {}
    browser.has_no_errors().await;
}

#[tokio::test]
async fn there_is_one_session_at_a_time_and_a_draft_belongs_to_its_token() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let mut member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    member.send_token("the-root");
    member.put("app", 1).await.ok();
    member.put("services/web/1", json!({"address": "h:1"})).await.ok();
    let secret_of = |mut answer: serde_json::Value| answer["secret"].take().as_str().unwrap().to_owned();
    let token = json!({"name": "editor", "write": ["app"], "read": ["services"], "expires_in_ms": 3_600_000});
    let secret = secret_of(member.post("/v1/tokens", token).await.ok());
    member.bearer(&secret).put("other", 1).await.problem(403, "forbidden");
    let browser = Browser::open(&format!("{}/ui#/services", member.url())).await;
    let sign_in = async |secret: &str| {
        browser.shows("label", "Token").await;
        browser.press(&[secret]).await;
        browser.double_click("Sign in").await;
        browser.shows("[role=status]", "Live").await;
    };
    sign_in(&secret).await;
    browser.shows("tr", "1 healthy").await;
    assert!(browser.texts("main button, a[href='#/tokens']").await.is_empty());
    visit(&browser, "sections/app").await;
    browser.click("Edit").await;
    retype(&browser, "12345").await;
    browser.click("Sign out editor").await;
    browser.shows("dialog", "changes to app that are not saved").await;
    browser.click("Cancel").await;

    let secret = secret_of(
        member
            .post("/v1/tokens/editor/rotate", json!({"grace_ms": 0}))
            .await
            .ok(),
    );
    browser.shows(".notice", "Your drafts wait").await;
    sign_in("the-root").await;
    browser.shows(".value", "1").await;
    assert!(browser.texts("textarea, .drafts a").await.is_empty());
    browser.click("Tokens").await;
    browser.shows("tr", "editor read services write app 0 B 0").await;
    browser.shows("tr", "editor forbidden 1").await;
    browser.click("Trouble").await;
    browser
        .shows(".findings", "The token editor expires within a week")
        .await;
    browser.click("Sign out root").await;
    until("no stream is left open", async || member.status().await.watchers == 0).await;

    visit(&browser, "sections/app").await;
    sign_in(&secret).await;
    browser.click("Save").await;
    browser.shows(".value", "12345").await;
    browser.has_no_errors().await;
}
