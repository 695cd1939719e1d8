//! `/ui`, `/docs` and `/manual`, in real browsers.

mod documents;
mod outages;
mod sections;
mod tokens;
mod views;

use serde_json::json;
use waypost_tests::{Browser, Folder, Member, Nginx, Process, key, until, waypost};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn open(member: &Member, route: &str) -> Browser {
    open_at(&member.url(), route).await
}

async fn open_at(url: &str, route: &str) -> Browser {
    let browser = Browser::open(&format!("{url}/ui#/{route}")).await;
    browser.shows("[role=status]", "Live").await;
    browser
}

/// Goes to another page of the dashboard, as a link would.
async fn visit(browser: &Browser, route: &str) {
    browser
        .evaluate(&format!("location.hash = {}", json!(format!("#/{route}"))))
        .await;
}

/// Waits until a dialog has closed, which it does once its change is made.
async fn closes(browser: &Browser) {
    until("the dialog closes", async || browser.texts("dialog").await.is_empty()).await;
}

/// Starts nginx with a bare `proxy_pass` under a path, and returns it with the URL of that path. It drops the header that
/// a browser sends only to HTTPS sites and to loopback.
async fn behind_nginx(member: &Member) -> (Nginx, String) {
    let location = format!(
        "location /waypost/ {{ proxy_pass {}/; proxy_set_header Sec-Fetch-Site ''; }}",
        member.url()
    );
    let nginx = Nginx::start("", &location).await;
    let url = format!("{}/waypost", nginx.url());
    (nginx, url)
}

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

async fn retype(browser: &Browser, text: &str) {
    browser.press(&[key::CONTROL, "a"]).await;
    browser.press(&[text]).await;
}

#[tokio::test]
async fn markup_in_names_and_values_stays_text_on_every_page() {
    let member = Member::alone(&[]).await;
    let name = escaped(MARKUP);
    let note = format!("?note={}", escaped(MARKUP));
    let topology = json!({"replicasets": {MARKUP: {"instances": {MARKUP: {"address": "h:1", "zone": MARKUP}}}}});
    member.put(&format!("clusters/{name}/topology"), topology).await.ok();
    member
        .put(
            &format!("services/{name}/{name}"),
            json!({"address": "h:1", "tags": [MARKUP], "detail": MARKUP}),
        )
        .await
        .ok();
    member.put(&name, 1).await.ok();
    let version = member
        .put(
            &format!("{name}{note}"),
            json!({MARKUP: "</pre><script>alert(1)</script>"}),
        )
        .await
        .ok()["version"]
        .take();
    member
        .put(
            &format!("acks/{name}/{name}"),
            json!({"version": version, "error": MARKUP}),
        )
        .await
        .ok();

    let browser = open(&member, "").await;
    for (route, places) in [
        ("trouble", &[".findings strong", ".findings span:last-child"][..]),
        ("events", &["td a"]),
        (
            "clusters",
            &["h1", ".names", ".replicaset h2", ".replicaset li small", ".notice"],
        ),
        ("services", &["h1", "td a", "td small", "td .badge"]),
        ("rollouts", &["td strong", "td:last-child"]),
        (&format!("sections/{name}"), &[".tree", ".value", ".diff", ".note"]),
        ("group", &[".log a", ".log td:last-child"]),
    ] {
        browser.go(&format!("{}/ui#/{route}", member.url())).await;
        for place in places {
            browser.shows(place, MARKUP).await;
        }
        assert!(browser.texts("main img, body script").await.is_empty());
    }
    browser.has_no_errors().await;
    let forced = "(() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } })()";
    assert_eq!(browser.evaluate(forced).await, "TypeError");
    assert!(
        member
            .get("/ui")
            .await
            .header("content-security-policy")
            .starts_with("default-src 'none'; script-src 'self';")
    );
    assert_eq!(member.get("/ui/").await.header("location"), "../ui");
    member.get("/ui/../Cargo.toml").await.problem(404, "not_found");
}

#[tokio::test]
async fn the_command_on_each_empty_page_works_as_shown() {
    let member = Member::alone(&[]).await;
    let (_nginx, url) = behind_nginx(&member).await;
    let browser = open_at(&url, "").await;
    browser.shows(".calm", "Nothing is in trouble").await;
    let dir = Folder::with(&[]);
    std::os::unix::fs::symlink(waypost().get_program(), dir.path("waypost")).unwrap();
    let mut scripts = Vec::new();
    let pages = ["sections", "events", "services", "clusters", "rollouts", "tokens"];
    for page in pages {
        visit(&browser, page).await;
        browser.shows(".empty", &format!("No {page} yet")).await;
        scripts.push(browser.evaluate("document.querySelector('.empty pre').innerText").await);
        let manual = browser.evaluate("fetch(document.querySelector('.empty a').href).then(({status}) => status)");
        assert_eq!(manual.await, 200);
    }
    let mut running = Vec::new();
    for (page, script) in pages.into_iter().zip(scripts) {
        let script = format!("PATH=$PWD:$PATH\n{}", script.as_str().unwrap());
        running.push(Process::start(
            std::process::Command::new("sh")
                .args(["-ec", &script])
                .current_dir(dir.root()),
        ));
        visit(&browser, page).await;
        browser.shows("main :is(.tree, .names, td)", "example").await;
    }
    browser.has_no_errors().await;
}

#[tokio::test]
async fn the_main_paths_work_in_firefox_behind_nginx() {
    let member = Member::alone(&[]).await;
    member.put("services/web/1", json!({"address": "h:1"})).await.ok();
    member
        .put("services/web/2", json!({"address": "h:2", "healthy": false}))
        .await
        .ok();
    member.put("config/a", r#"{"n":9007199254740993}"#).await.ok();
    let (_nginx, url) = behind_nginx(&member).await;
    let browser = Browser::open_firefox(&format!("{url}/ui")).await;
    browser.shows("[role=status]", "Live").await;
    browser.click("service web").await;
    browser.click("Drain").await;
    browser.press(&["reboot", key::ENTER]).await;
    browser
        .shows(".events tr", "drained services/web/2 anonymous reboot")
        .await;

    let report = json!({"replicaset": "rs", "address": "h:1", "role": "master"});
    member.put("clusters/c/instances/a", report).await.ok();
    browser.click("Clusters").await;
    browser.shows("li.master", "a h:1 master").await;
    browser.click("Group").await;
    browser.shows(".heading", "1 of 1 member up").await;

    browser.click("Sections").await;
    browser.shows("aside", "5 sections").await;
    browser.press(&["/", "config/a", key::ENTER]).await;
    browser.click("Edit").await;
    browser
        .press(&[key::RIGHT, r#""m":1,"#, key::CONTROL, key::ENTER])
        .await;
    browser.shows("details[open] ins", r#""m": 1"#).await;
    assert_eq!(
        member.read("config/a?raw=true").await.text.trim(),
        r#"{"m":1,"n":9007199254740993}"#
    );
    drop(member);
    browser.shows(".banner", "Disconnected").await;
}
