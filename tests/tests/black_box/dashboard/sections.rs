//! The tree of sections, the search, and the editor.

use serde_json::{Value, json};
use waypost_tests::{Member, key};

use super::{open, retype, visit};

#[tokio::test]
async fn the_editor_keeps_every_digit_marks_faults_and_never_overwrites_a_newer_version() {
    let member = Member::alone(&[]).await;
    let exact = r#"{"z":9007199254740993,"7":123456789012345678901234567890,"a":[1.10,1e400,{}],"s":"$& \" \u00e9"}"#;
    member.put("app/x?term=18446744073709551615", exact).await.ok();
    member
        .put("schemas/app", r#"{"properties":{"port":{"type":"integer"}}}"#)
        .await
        .ok();
    let stored = async || member.read("app/x?raw=true").await.text.trim().to_owned();
    let browser = open(&member, "sections/app%2Fx").await;
    browser
        .shows(
            ".value",
            r#""z": 9007199254740993, "7": 123456789012345678901234567890, "a": [ 1.10, 1e400, {} ]"#,
        )
        .await;

    browser.click("Edit").await;
    let tick_twice = "[1, 2].map(() => document.querySelector('[type=checkbox]').click())";
    browser.evaluate(tick_twice).await;
    browser
        .evaluate("document.querySelector('textarea').setSelectionRange(0, 0)")
        .await;
    browser
        .press(&[key::RIGHT, r#""port":1,"#, key::CONTROL, key::ENTER])
        .await;
    browser.shows("details[open] ins, .value", r#""port": 1"#).await;
    assert_eq!(stored().await, exact.replacen('{', r#"{"port":1,"#, 1));

    browser.click("Edit").await;
    retype(&browser, &["{", key::ENTER, key::ENTER, "oops}"].concat()).await;
    browser.shows(".verdict", "Line 3").await;
    retype(&browser, &["{", key::ENTER, r#""port": "x"}"#].concat()).await;
    browser
        .shows(".verdict", r#"Line 2 /port: the value is not of type "integer""#)
        .await;

    retype(&browser, r#"{"port": 2}"#).await;
    member
        .put("app/x?term=18446744073709551615", r#"{"port":3}"#)
        .await
        .ok();
    browser.shows("form ins", r#""port": 3"#).await;
    browser.click("Save").await;
    browser.shows(".verdict", "Not saved").await;
    assert_eq!(stored().await, r#"{"port":3}"#);
    browser.click("Let my text replace it").await;
    browser.click("Save").await;
    browser.shows(".value", r#""port": 2"#).await;

    browser.shows(".history", "Version 5").await;
    for control in ["Version 1", "Roll back to version 1…", "Roll back"] {
        browser.click(control).await;
    }
    browser.shows(".history", "roll back to version 1").await;
    assert_eq!(stored().await, exact);
    browser.has_no_errors().await;
}

#[tokio::test]
async fn the_keyboard_reaches_any_of_100_000_sections_and_only_those_in_sight_are_drawn() {
    let member = Member::alone(&[]).await;
    for batch in 0..10 {
        let ops = (0..10_000)
            .map(|n| json!({"op": "put", "name": format!("many/{batch}{n:04}"), "value": batch * 10_000 + n}));
        member
            .post("/v1/txn", json!({"ops": ops.collect::<Value>()}))
            .await
            .ok();
    }
    member.put("many-more", 1).await.ok();
    let browser = open(&member, "sections").await;
    browser.shows("aside", "many 100,000 many-more 100,001 sections").await;
    browser
        .press(&["/", key::TAB, key::TAB, key::DOWN, key::RIGHT, key::END, key::ENTER])
        .await;
    browser.shows("h1", "many-more").await;
    browser.shows(".tree", "99999 many-more").await;
    assert!(browser.texts("[role=treeitem]").await.len() < 100);
    member.delete("many/99999").await.ok();
    member.put("many/99998/below", 1).await.ok();
    browser.shows(".tree", "99997 99998 1 many-more").await;

    browser.press(&["/", "NY/5432", key::DOWN, key::DOWN, key::ENTER]).await;
    browser.shows(".value", "54321").await;
    assert_eq!(browser.texts(".results a").await.len(), 10);
    browser.evaluate("document.querySelector('aside input').select()").await;
    browser.press(&["."]).await;
    browser.shows(".results", "No name matches").await;

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background).await;
    browser.click("Theme").await;
    assert_ne!(browser.evaluate(background).await, light);
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_value_that_is_too_large_once_indented_is_rolled_back() {
    let member = Member::alone(&[]).await;
    let deep = format!("{}{}0{}", "[".repeat(50), "0,".repeat(50_000), "]".repeat(50));
    member.put("deep", &deep).await.ok();
    member.put("deep", deep.replacen('0', "1", 1)).await.ok();
    let browser = open(&member, "sections/deep").await;
    browser.click("Version 1").await;
    browser.shows(".history", "the oldest version that is kept").await;
    browser.click("Roll back to version 1…").await;
    browser.click("Roll back").await;
    browser.shows(".history", "roll back to version 1").await;
    assert_eq!(member.read("deep?raw=true").await.text.trim(), deep);
}

#[tokio::test]
async fn text_is_shown_edited_and_compared_as_lines() {
    let member = Member::alone(&[]).await;
    let browser = open(&member, "sections").await;
    for (name, ending) in [("unix", "\n"), ("windows", "\r\n")] {
        let lines: String = (0..20).map(|n| format!("key{n} = \"{n}\"{ending}")).collect();
        member.put(name, json!(lines)).await.ok();
        visit(&browser, &format!("sections/{name}")).await;
        browser.shows("h1", name).await;
        browser.shows(".value", r#"key0 = "0" key1"#).await;
        browser.click("Edit").await;
        browser.press(&["new", key::ENTER, key::CONTROL, key::ENTER]).await;
        browser.shows("details[open] ins", "+ new").await;
        assert_eq!(browser.texts("ins, del").await.len(), 1);
        assert_eq!(member.read(name).await.ok()["value"], format!("new{ending}{lines}"));
    }
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_diff_shows_just_the_changes_and_a_fault_names_its_field() {
    let member = Member::alone(&[]).await;
    let mut large: Value = (0..2100).map(|n| (format!("k{n:04}"), n)).collect();
    member.put("large", &large).await.ok();
    large["k0003"] = json!("a");
    large["k2090"] = json!("b");
    member.put("large", &large).await.ok();
    let browser = open(&member, "sections/large").await;
    browser.shows("ins", "k2090").await;
    let expected = [
        r#"- "k0003": 3,"#,
        r#"+ "k0003": "a","#,
        r#"- "k2090": 2090,"#,
        r#"+ "k2090": "b","#,
    ];
    assert_eq!(browser.texts("ins, del").await, expected);

    // With lines that repeat, taking out the additions must leave the old text, and the deletions the new.
    let wrong_diffs = "import('/ui/lib/diff.js').then(({diff}) => {
        let seed = 22;
        const random = (below) => (seed = seed * 48271 % 2147483647) % below;
        const text = () => Array.from({length: 1 + random(4)}, () => random(3)).join('\\n');
        const without = (rows, tag) => rows.filter((row) => row.tagName !== tag).map((row) => row.textContent.slice(2)).join('\\n');
        return Array.from({length: 2000}, () => [text(), text()]).filter(([old, now]) => {
            const rows = [...diff(old, now).children];
            return old !== now && (without(rows, 'INS') !== old || without(rows, 'DEL') !== now);
        });
    })";
    assert_eq!(browser.evaluate(wrong_diffs).await, json!([]));

    member
        .put(
            "schemas/app",
            json!({"additionalProperties": false, "properties": {"port": {}}}),
        )
        .await
        .ok();
    for (name, fault) in [
        ("services%2Fweb%2F1", "Line 1 /address: is required"),
        ("app", "Line 3 /prot: additional"),
    ] {
        visit(&browser, &format!("sections/{name}")).await;
        browser.click("Create").await;
        retype(&browser, &["{", key::ENTER, key::ENTER, r#""prot": 1}"#].concat()).await;
        browser.shows(".verdict .notice", fault).await;
        assert_eq!(browser.texts(".marks").await, [""]);
    }
    browser.has_no_errors().await;
}

#[tokio::test]
async fn the_search_puts_the_exact_name_first_and_finds_what_was_deleted() {
    let member = Member::alone(&[]).await;
    let long = |end: &str| format!("config/{}/{end}/{}", "production-".repeat(6), "settings-".repeat(6));
    for name in ["schemas/x", "x", "a/x", "old/limits", &long("eu"), &long("us")] {
        member.put(name, r#"{"maximum":1.10}"#).await.ok();
    }
    member.delete("old/limits").await.ok();
    let browser = open(&member, "sections").await;
    browser.shows("aside", "5 sections").await;
    browser.press(&["/", "x", key::ENTER]).await;
    browser.shows(".results [aria-current]", "x").await;
    assert_eq!(browser.texts(".results a").await, ["x", "a/x", "schemas/x"]);
    assert_eq!(browser.texts("h1").await, ["x"]);

    retype(&browser, "production").await;
    browser.shows(".results", &long("us")).await;
    let cut_off = "[...document.querySelectorAll('.results *')].some((it) => it.scrollWidth > it.clientWidth)";
    assert_eq!(browser.evaluate(cut_off).await, false);

    retype(&browser, "limits").await;
    browser.shows(".results", "old/limits deleted").await;
    browser.press(&[key::ENTER]).await;
    browser.click("Restore version 4").await;
    browser.shows(".history", "restore version 4").await;
    assert_eq!(
        member.read("old/limits?raw=true").await.text.trim(),
        r#"{"maximum":1.10}"#
    );
    browser.has_no_errors().await;
}

#[tokio::test]
async fn a_secret_is_hidden_until_it_is_asked_for() {
    let member = Member::alone(&[]).await;
    for password in ["hunter1", "hunter2"] {
        member.put("secrets/db", json!({"dsn": password})).await.ok();
    }
    let browser = open(&member, "sections/secrets%2Fdb").await;
    browser.shows("details[open]", "Show the secret to see").await;
    assert_eq!(
        browser.evaluate("document.body.textContent.includes('hunter')").await,
        false
    );
    browser.click("Show the secret").await;
    browser.shows(".value", "hunter2").await;
    browser.shows("del", "hunter1").await;
}
