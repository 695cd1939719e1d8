//! The pages of trouble, clusters, services and rollouts.

use serde_json::{Value, json};
use waypost_tests::{Browser, Folder, Member, key, until};

use super::{closes, open, visit};
use crate::{
    fill,
    masters::{Managed, leads},
};

#[tokio::test]
async fn a_cluster_shows_its_masters_its_failovers_and_its_death() {
    let member = Member::alone(&[]).await;
    let instances = json!({"a": {"address": "h:1", "zone": "east"}, "b": {"address": "h:2"}});
    let topology = json!({"bucket_count": 100, "replicasets": {"rs": {"instances": instances, "master": "a"}}});
    member.put("clusters/shop/topology", topology).await.ok();
    member
        .put("clusters/shop/buckets/rs", r#"{"ranges":[[1,25]]}"#)
        .await
        .ok();
    let lease = member.lease(600_000).await;
    let report = async |name: &str, fields: Value| {
        let mut report = json!({"replicaset": "rs", "address": "h:1", "role": "master"});
        report
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        member
            .put(&format!("clusters/shop/instances/{name}?lease={lease}"), report)
            .await
            .ok();
    };
    report("a", json!({"term": 1})).await;
    let browser = open(&member, "clusters").await;
    browser.shows("li.master strong", "a").await;
    browser.shows(".replicaset", "25 buckets (25%)").await;

    // The failover happens while the tab is hidden, and shows with the server's time.
    browser.hide().await;
    until("the tab lets go of its streams", async || {
        member.status().await.watchers == 0
    })
    .await;
    report("b", json!({"term": u64::MAX})).await;
    browser.unhide().await;
    browser.shows("li.deposed", "a h:1 · east claims master").await;
    browser.shows(".replicaset", "term 18446744073709551615").await;
    browser.shows(".events tr", "master changed").await;
    let events = member.get("/v1/events?limit=1").await.ok();
    until("the event has the server's time", async || {
        browser
            .evaluate("document.querySelector('.events time').dateTime")
            .await
            == events["events"][0]["time"]
    })
    .await;

    report("a", json!({"role": "replica", "lag": 7})).await;
    browser.shows("li.replica", "lag 7 s").await;
    report("a", json!({"role": "unknown", "state": "down", "detail": "refused"})).await;
    browser.shows("li.silent", "refused down").await;

    member.send("DELETE", &format!("/v1/leases/{lease}"), "").await.ok();
    browser
        .shows(".heading .bad", "no instance reports that it is up")
        .await;
    assert!(browser.texts("main .heading .good, li.master").await.is_empty());
    browser.shows(".names .bad", "none up").await;
    member.delete("clusters/shop?recursive=true").await.ok();
    browser.shows(".heading .bad", "no topology").await;
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_switchover_is_confirmed_and_then_moves_a_real_master() {
    let managed = Managed::start("redis-server", "manual").await;
    let browser = open(&managed.member, "clusters/c").await;
    browser.click("Switch master…").await;
    browser
        .shows("dialog", "Switch the master of rs in c? a stops taking writes")
        .await;
    browser.press(&["c"]).await;
    browser.click("Switch over").await;
    closes(&browser).await;
    browser.shows("li.master strong", "c").await;
    leads(&managed.member, "c", &["a", "b"]).await;
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_drain_takes_a_reason_survives_a_double_click_and_stays_listed() {
    let member = Member::alone(&[]).await;
    let id = format!("web-7d9f8b6c5d-{}", "x".repeat(48));
    let endpoint = json!({"address": format!("{id}.web.default.svc.cluster.local:8080"), "tags": [id]});
    member.put(&format!("services/web/{id}"), endpoint).await.ok();
    let browser = open(&member, "services").await;
    browser.narrow_to(360).await;
    browser.double_click("Drain").await;
    browser.shows("dialog", &format!("Drain {id} of web?")).await;
    browser.shows("dialog", "the only endpoint in use").await;
    browser.evaluate("document.querySelector('dialog input').focus()").await;
    browser.press(&["new disk", key::ENTER]).await;
    browser.shows("tr", "draining new disk").await;
    browser.double_click("Undrain").await;
    browser.shows("dialog", "for this reason: new disk").await;
    browser.press(&[key::ESCAPE]).await;
    closes(&browser).await;
    browser.click("Undrain").await;
    member
        .put(&format!("drains/web/{id}"), json!({"reason": "new disk, keep out"}))
        .await
        .ok();
    browser.click("Undrain it").await;
    browser.shows("dialog", "Somebody has just changed this drain").await;
    browser.click("Cancel").await;
    member.read(&format!("drains/web/{id}")).await.ok();

    for (route, text) in [
        ("trouble", "new disk"),
        ("events", "new disk"),
        ("group", "drains/web"),
        ("services/web", "Undrain"),
    ] {
        visit(&browser, route).await;
        browser.shows("tr", text).await;
        let off_screen =
            "[...document.querySelectorAll('body *')].filter((it) => it.getBoundingClientRect().right > 361).length";
        assert_eq!(browser.evaluate(off_screen).await, 0, "{route}");
    }

    member.delete(&format!("services/web/{id}")).await.ok();
    browser.shows("tr", "not registered").await;
    browser.shows(".names", "web drained").await;
    browser.click("Undrain").await;
    browser.click("Undrain it").await;
    member.answers(&format!("/v1/sections/drains/web/{id}"), 404).await;
    browser.has_no_errors().await;
}

async fn tab_stops(browser: &Browser) -> u64 {
    let stops = "[...document.querySelectorAll('main :is(a, button, input)')].filter((it) => it.tabIndex >= 0).length";
    browser.evaluate(stops).await.as_u64().unwrap()
}

#[tokio::test]
async fn trouble_comes_first_among_5000_services_and_the_keyboard_alone_reaches_it() {
    let member = Member::alone(&[]).await;
    let endpoint =
        |name: String, is_healthy: bool| (name, json!({"address": "h:1", "healthy": is_healthy}).to_string());
    fill(&member, 5000, "", |n| endpoint(format!("services/s{n:04}/1"), true)).await;
    fill(&member, 400, "", |n| {
        endpoint(format!("services/web/e{n:03}"), n != 390)
    })
    .await;
    fill(&member, 400, "", |n| {
        let role = if n == 399 { "replica" } else { "master" };
        let report = json!({"replicaset": format!("rs{n:03}"), "address": "h:1", "role": role});
        (format!("clusters/c/instances/{n}"), report.to_string())
    })
    .await;
    let lease = member.lease(1000).await;
    let report = json!({"replicaset": "rs", "address": "h:1", "role": "master"});
    let ops = json!([
        {"op": "put", "name": "services/zombie/1", "lease": lease, "value": {"address": "h:1"}},
        {"op": "put", "name": "clusters/gone/instances/1", "lease": lease, "value": report},
    ]);
    member.post("/v1/txn", json!({"ops": ops})).await.ok();
    member.answers("/v1/sections/services/zombie/1", 404).await;

    let browser = open(&member, "").await;
    for name in ["zombie", "gone"] {
        browser.shows(".findings", name).await;
    }
    assert_eq!(
        browser.texts(".findings strong").await,
        ["cluster c", "cluster gone", "service zombie", "service web"]
    );
    let everything =
        "performance.getEntriesByType('resource').filter(({name}) => /snapshot\\?(?!.*prefix=)/.test(name)).length";
    assert_eq!(
        browser.evaluate(everything).await,
        0,
        "it reads summaries, and not every name"
    );

    // The eight pages, the manual and the theme come before the list.
    browser.press(&[&key::TAB.repeat(11), key::END, key::ENTER]).await;
    browser.shows("tbody > :first-child", "e390 unhealthy").await;
    browser.shows(".names", "zombie dead web 399 of 400 s0000").await;
    browser.shows(".events", "registered").await;
    assert!(tab_stops(&browser).await < 12);
    browser
        .press(&["/", "web", key::TAB, key::TAB, "E399", key::TAB, key::TAB, key::ENTER])
        .await;
    browser.shows("dialog", "Drain e399").await;
    browser.press(&["why", key::ENTER]).await;
    browser.shows("tbody > :only-child", "e399 healthydraining why").await;

    browser.shows("tbody button", "Undrain").await;
    let redrawn_under_a_press = "import('/ui/lib/dom.js').then(({redraw}) => {
        document.querySelector('tbody button').dispatchEvent(new Event('pointerdown', {bubbles: true}));
        redraw(document.querySelector('tbody'), 'redrawn');
        return document.querySelector('tbody').innerText === 'redrawn';
    })";
    assert_eq!(browser.evaluate(redrawn_under_a_press).await, false);

    visit(&browser, "clusters/c").await;
    browser.shows(".replicasets > :first-child", "rs399 no master").await;
    browser.shows(".notice a", "rs399").await;
    browser.has_no_errors().await;
}

#[tokio::test]
async fn rows_keep_their_places_under_the_pointer() {
    let member = Member::alone(&[]).await;
    for id in ["a", "b"] {
        member
            .put(&format!("services/web/{id}"), json!({"address": "h:1"}))
            .await
            .ok();
    }
    let browser = open(&member, "services/web").await;
    browser.click("Drain").await;
    browser.press(&[key::ESCAPE]).await;
    until("the pointer is over the table", async || {
        browser.texts(".table:hover").await.len() == 1
    })
    .await;
    member.merge("services/web/b", json!({"healthy": false})).await.ok();
    browser.shows("tbody > :last-child", "b unhealthy").await;
    browser.click("Theme").await;
    browser.shows("tbody > :first-child", "b unhealthy").await;
}

#[tokio::test]
async fn a_rollout_says_who_is_behind_and_who_refused_and_left() {
    let member = Member::alone(&[]).await;
    let topology = json!({"replicasets": {"rs": {"instances": {"a": {"address": "h:1"}, "b": {"address": "h:2"}}}}});
    member.put("app", 0).await.ok();
    member.put("clusters/c/topology", topology).await.ok();
    member
        .put("acks/clusters/c/topology/a", json!({"version": 1}))
        .await
        .ok();
    member.put("acks/app/good", json!({"version": 1})).await.ok();
    member.put("acks/app/slow", json!({"version": 0})).await.ok();
    let lease = member.lease(600_000).await;
    member
        .put(
            &format!("acks/app/picky?lease={lease}"),
            json!({"version": 1, "error": "no room"}),
        )
        .await
        .ok();
    let browser = open(&member, "rollouts").await;
    browser.shows("tr", "picky failed no room").await;

    member.send("DELETE", &format!("/v1/leases/{lease}"), "").await.ok();
    browser.go("about:blank").await;
    browser.go(&format!("{}/ui", member.url())).await;
    browser.shows(".findings", "picky refused version 1, and left").await;
    browser.click("rollout app").await;
    browser.shows(".heading .bad", "a subscriber refused it and left").await;
    browser.shows("tr", "no room").await;

    visit(&browser, "rollouts/clusters%2Fc%2Ftopology").await;
    for row in ["a behind Still at version 1", "b missing Declared"] {
        browser.shows("tr", row).await;
    }
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_staged_rollout_is_aborted_and_then_promoted_with_every_digit() {
    let member = Member::alone(&[]).await;
    for name in ["app/a", "app/gone"] {
        member.put(name, 1).await.ok();
    }
    let dir = Folder::with(&[
        ("in.j2", "{{ section('app/a', raw=true) }}"),
        ("tree/app/a.json", "[1.10,9007199254740993]"),
    ]);
    let _renderers = ["r1", "r2"].map(|name| {
        member.start_cli(&[
            "render",
            &format!("{}:{}", dir.path("in.j2"), dir.path(name)),
            "--ack",
            name,
        ])
    });
    member.cli(&["rollout", "app/a", "--wait", "--expect", "2"]).await.ok();
    let browser = open(&member, "rollouts/app%2Fa").await;
    for (verb, code) in [("Abort", 1), ("Promote", 0)] {
        let apply = member.start_cli(&[
            "apply",
            &dir.path("tree"),
            "--prune",
            "app",
            "--stages",
            "1",
            "--bake",
            "1h",
        ]);
        browser.shows(".staged", "Stage 1 of 2").await;
        browser.shows("tr", "r1 has the staged value").await;
        browser.click(verb).await;
        browser.shows("dialog", "app/a and the 1 section staged with it").await;
        browser.click(&format!("{verb} it")).await;
        assert_eq!(apply.finish().await.code, Some(code));
        browser.shows(".heading .good", "done").await;
    }
    assert_eq!(dir.read("r2"), "[1.10,9007199254740993]");
    member.read("app/gone").await.problem(404, "not_found");
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_promotion_warns_of_a_refusal_in_another_section_and_a_relay_lists_only_what_it_holds() {
    let member = Member::alone(&[]).await;
    let candidate = json!({"version": 1, "base": 0, "sections": 2, "stages": ["100%"], "stage": 1, "subscribers": [], "everyone": true, "value": 1});
    for name in ["@candidates/a", "@candidates/b"] {
        member.put(name, &candidate).await.ok();
    }
    member
        .put("acks/b/picky", json!({"version": 1, "error": "no room"}))
        .await
        .ok();
    let browser = open(&member, "rollouts/a").await;
    browser.click("Promote").await;
    browser.click("Promote it").await;
    browser.shows("dialog", "picky refuses b: no room").await;
    member.read("a").await.problem(404, "not_found");
    browser.click("Promote it").await;
    member.answers("/v1/sections/b", 200).await;

    for service in ["held", "other"] {
        member
            .put(&format!("services/{service}/1"), json!({"address": "h:1"}))
            .await
            .ok();
    }
    let relay = Member::new_relay(&member.url(), &["--prefix", "services/held"])
        .running()
        .await;
    browser.go(&format!("{}/ui", relay.url())).await;
    browser.shows(".calm", "of the 1 service and 0 clusters").await;
    browser.has_no_errors().await;
}
