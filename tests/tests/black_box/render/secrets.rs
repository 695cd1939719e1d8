//! Rendered files that hold secrets, and their mode and owner.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::json;
use waypost_tests::{Folder, Member, Secrets};

use super::pair;

#[tokio::test]
async fn a_new_file_with_a_secret_is_private_unless_a_mode_is_given() {
    let member = Member::alone(&[]).await;
    member.put("secrets/db", 1).await.ok();
    let dir = Folder::with(&[("plain.j2", "text")]);
    let pairs = [
        pair(&dir, "{{ section('secrets/db') }}"),
        format!("{}:{}", dir.path("plain.j2"), dir.path("plain")),
    ];
    let render = async |flags: &[&str]| {
        member
            .cli(&[&["render", "--once", &pairs[0], &pairs[1]], flags].concat())
            .await
    };
    let modes = || ["out", "plain"].map(|name| fs::metadata(dir.path(name)).unwrap().mode() & 0o757);
    render(&[]).await.ok();
    assert_eq!(modes(), [0o600, 0o640]);

    fs::remove_file(dir.path("plain")).unwrap();
    render(&["--mode", "444"]).await.ok();
    assert_eq!(modes(), [0o444, 0o444]);

    // Only root can give a file away. Any other user must be told so.
    let given_away = render(&["--owner", "nobody:12345"]).await;
    if rustix::process::geteuid().is_root() {
        given_away.ok();
        let file = fs::metadata(dir.path("out")).unwrap();
        assert_eq!((file.uid(), file.gid()), (65534, 12345));
    } else {
        given_away.failed(&["--owner"]);
    }
    for flags in [
        ["--mode", "rw"],
        ["--mode", "999"],
        ["--owner", "no-such-user"],
        ["--owner", ""],
    ] {
        assert_eq!(render(&flags).await.code, Some(2));
    }
}

#[tokio::test]
async fn neither_the_log_nor_an_ack_quotes_a_secret() {
    let member = Member::alone(&[]).await;
    member
        .put("secrets/db", json!({"dsn": "correct//horse", "pin": 917}))
        .await
        .ok();
    member
        .put("app", json!({"host": "visible", "db_pass": "battery"}))
        .await
        .ok();
    let dir = Folder::with(&[]);
    let all = "{% set s = section('secrets/db') %}{{ s.dsn[9:] }} {{ s.dsn|b64encode }} {{ s.pin }} {{ section('app')|items|map('last')|join(' ') }}";
    for (template, shown) in [
        (all, "*** *** *** *** visible"),
        ("{{ section(section('secrets/db').dsn) }}", "\"***\" is not a name"),
    ] {
        let check = r#"cat "$WAYPOST_FILE"; false"#;
        member
            .cli(&[
                "render",
                "--once",
                &pair(&dir, template),
                "--check",
                check,
                "--ack",
                "r",
            ])
            .await
            .failed(&[shown]);
        let ack = member.read("acks/secrets/db/r").await.ok();
        assert!(ack["value"]["error"].as_str().unwrap().contains(shown), "{ack}");
    }
}

#[tokio::test]
async fn a_renderer_whose_token_stops_working_says_so_and_keeps_its_files() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let root = member.bearer("the-root");
    root.put("app", 1).await.ok();
    let token = root
        .post("/v1/tokens", json!({"name": "web", "read": ["app"]}))
        .await
        .ok();
    let dir = Folder::with(&[("token", token["secret"].as_str().unwrap())]);
    let renderer = member.start_cli(&[
        "render",
        &pair(&dir, "{{ section('app') }}"),
        "--token-file",
        &dir.path("token"),
    ]);
    renderer.prints("wrote").await;
    root.send("DELETE", "/v1/tokens/web", "").await.ok();
    renderer.prints("the group refuses: the token is wrong").await;
    assert_eq!(dir.read("out"), "1");
}
