//! What the dashboard says while its server is slow, cut off or dead.

use rustix::process::Signal;
use serde_json::json;
use waypost_tests::{Group, Member, Mode, Nginx, Proxy, key, until};

use super::{open, open_at, retype};

#[tokio::test]
async fn it_says_when_it_is_stale_or_disconnected_and_recovers() {
    let mut group = Group::start(&[]).await;
    let browser = open(&group[0], "group").await;
    browser.shows(".heading", "3 of 3 members up").await;
    browser.shows(".member.leader", "Lag 0 commits").await;

    group[0].kill();
    browser.shows(".banner", "Disconnected").await;
    browser.shows(".heading", "states are unknown").await;
    group.client().put("missed", &1).await.unwrap();
    group[0].start();
    browser.shows(".log", "missed").await;
    browser.shows("[role=status]", "Live").await;

    group[0].process().signal(Signal::STOP);
    browser.shows(".banner", "Disconnected").await;
    group[0].process().signal(Signal::CONT);
    browser.shows("[role=status]", "Live").await;

    group[1].kill();
    group[2].kill();
    browser.shows(".banner", "Stale").await;
    browser.shows(".heading", "1 of 3 members up no leader").await;
    browser.click("Trouble").await;
    browser
        .shows(".findings > :first-child", "The group has no leader")
        .await;
    browser.click("group").await;
    browser.click("missed").await;
    browser.shows(".value", "1").await;
    group[1].start();
    browser.shows("[role=status]", "Live").await;

    let backup = group[0].get("/v1/backup").await.bytes;
    group.client().put("undone", &1).await.unwrap();
    browser.shows("aside", "2 sections").await;
    group[0].send("POST", "/v1/restore?force=true", backup).await.ok();
    until("the restore shows", async || browser.texts(".tree").await == ["missed"]).await;
    browser.has_no_errors().await;
}

#[tokio::test]
async fn one_stream_that_is_cut_while_the_other_lives_is_not_called_live() {
    let member = Member::alone(&[]).await;
    member.put("services/web/1", json!({"address": "h:1"})).await.ok();
    let proxy = Proxy::to(member.address).await;
    let routes = format!(
        "proxy_pass {}; location /v1/services {{ proxy_pass {}; }}",
        member.url(),
        proxy.url()
    );
    let nginx = Nginx::start("", &routes).await;
    let browser = open_at(&nginx.url(), "services/web").await;
    browser.shows(".heading", "web serving").await;

    proxy.set(Mode::Silent);
    member.merge("services/web/1", json!({"healthy": false})).await.ok();
    browser.shows("[role=status]", "Disconnected").await;
    browser.shows(".heading", "last seen: serving").await;
    browser.click("Trouble").await;
    browser.shows("[role=status]", "Slow").await;
    browser
        .shows("main", "It is not known whether anything is in trouble")
        .await;
    proxy.set(Mode::Pass);
    browser.shows(".findings", "service web").await;
    browser.shows("[role=status]", "Live").await;
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_save_shows_its_true_state_and_a_draft_outlasts_an_outage() {
    let mut member = Member::alone(&[]).await;
    member.put("a", 1).await.ok();
    let proxy = Proxy::to(member.address).await;
    let routes = format!(
        "proxy_pass {}; location /v1/sections {{ proxy_pass {}; proxy_read_timeout 2s; }}",
        member.url(),
        proxy.url()
    );
    let nginx = Nginx::start("", &routes).await;
    let browser = open_at(&nginx.url(), "sections/a").await;
    browser.click("Edit").await;
    retype(&browser, "2").await;

    // The write applies, and its answers are lost.
    proxy.set(Mode::HoldAnswers);
    browser.press(&[key::CONTROL, key::ENTER]).await;
    browser.shows("fieldset:disabled", "Saving…").await;
    browser.press(&[key::ESCAPE]).await;
    assert!(browser.texts("dialog").await.is_empty());
    browser.shows(".verdict", "may or may not have been made").await;
    proxy.set(Mode::Pass);
    browser.shows(".value", "2").await;
    assert_eq!(member.status().await.cursor.commit(), 2);

    browser.click("Edit").await;
    retype(&browser, "3").await;
    browser.click("Group").await;
    member.kill();
    browser.shows(".banner", "Disconnected").await;
    browser.shows(".drafts", "Not saved: a").await;
    browser.evaluate("document.querySelector('.drafts a').click()").await;
    browser.shows("form", "Save").await;
    assert_eq!(browser.evaluate("document.querySelector('textarea').value").await, "3");
    member.start();
    browser.shows("[role=status]", "Live").await;
    browser.click("Save").await;
    browser.shows(".value", "3").await;
    browser.has_no_errors().await;
}
