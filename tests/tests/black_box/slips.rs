//! Commands that are given with an ordinary slip destroy nothing, and leak nothing.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use waypost_tests::{Folder, Member, free_address};

use crate::serving::fails_with_one_line;

#[tokio::test]
async fn put_detaches_a_lease_only_with_force() {
    let member = Member::alone(&[]).await;
    let lease = member.lease(600_000).await;
    member
        .put(&format!("services/web/a?lease={lease}"), json!({"address": "h:1"}))
        .await
        .ok();
    let put = ["put", "services/web/a", r#"{"address":"h:2"}"#];
    for flags in [&[][..], &["--dry-run"], &["--if-version", "1"]] {
        member
            .cli(&[&put, flags].concat())
            .await
            .failed(&["under a lease", "--force"]);
    }
    member.cli(&["patch", "services/web/a", r#"{"weight":2}"#]).await.ok();
    assert_eq!(member.read("services/web/a").await.ok()["lease"], lease);
    member.cli(&[&put[..], &["--force"]].concat()).await.ok();
    assert_eq!(member.read("services/web/a").await.ok().get("lease"), None);
}

#[tokio::test]
async fn put_works_and_guards_a_lease_through_a_relay_that_does_not_hold_the_name() {
    let member = Member::alone(&[]).await;
    let relay = Member::relay(&member.url(), &["--prefix", "config"]);
    relay.ready().await;
    for value in ["1", "2"] {
        relay.cli(&["put", "other", value]).await.ok();
    }
    member
        .put(&format!("other?lease={}", member.lease(600_000).await), 3)
        .await
        .ok();
    relay.cli(&["put", "other", "4"]).await.failed(&["under a lease"]);
}

#[tokio::test]
async fn puts_of_one_section_at_once_all_apply() {
    let member = Member::alone(&[]).await;
    let puts: Vec<_> = (0..8)
        .map(|number| member.start_cli(&["put", "a", &number.to_string()]))
        .collect();
    for put in puts {
        put.finish().await.ok();
    }
    assert_eq!(member.read("a").await.ok()["version"], 8);
}

#[tokio::test]
async fn an_unset_variable_or_a_wildcard_neither_deletes_nor_grants() {
    let member = Member::alone(&[]).await;
    member.put("app/a", 1).await.ok();
    let cases: [(&[&str], i32, &str); 6] = [
        (&["delete", "--recursive", "app/"], 2, "ends with a slash"),
        (&["delete", "--recursive", ""], 1, "empty"),
        (&["token", "create", "t", "--write", ""], 2, "--write-all"),
        (&["token", "create", "t", "--read", "services/"], 2, "ends with a slash"),
        (&["token", "create", "t", "--read", "app/*"], 1, "no wildcard"),
        (&["token", "create", "t", "--write", "*"], 1, "no wildcard"),
    ];
    for (arguments, code, cause) in cases {
        fails_with_one_line(&member.cli(arguments).await, code, cause);
    }
    member.read("app/a").await.ok();
    member.cli(&["token", "create", "t", "--read-all"]).await.ok();
    let tokens = member.get("/v1/tokens").await.ok()["tokens"].take();
    assert_eq!(
        tokens,
        json!([{"name": "t", "admin": false, "read": [""], "write": [], "created_at": tokens[0]["created_at"]}])
    );
}

#[tokio::test]
async fn backup_replaces_only_an_earlier_backup_of_the_same_data() {
    let folder = Folder::with(&[("notes.txt", "my notes")]);
    let [notes, file, link] = ["notes.txt", "backup", "latest"].map(|name| folder.path(name));
    let member = Member::alone(&[]).await;
    member.put("a", 1).await.ok();
    member.put("b", 1).await.ok();
    member
        .cli(&["backup", &notes])
        .await
        .failed(&["not a backup", "--force"]);
    assert_eq!(folder.read("notes.txt"), "my notes");
    member.cli(&["backup", &file]).await.ok();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    member.put("c", 1).await.ok();
    member.cli(&["backup", &link]).await.ok();
    assert!(fs::symlink_metadata(&link).unwrap().is_symlink());

    // The nightly job runs between the loss of all disks and the restore.
    let good = fs::read(&file).unwrap();
    let wiped = Member::alone(&[]).await;
    wiped.put("a", 2).await.ok();
    wiped.cli(&["backup", &file]).await.failed(&["has lost its data"]);
    assert_eq!(fs::read(&file).unwrap(), good);
    wiped.cli(&["restore", &file, "--force"]).await.ok();
    wiped.read("c").await.ok();
    wiped.cli(&["backup", &file]).await.ok();
    wiped.cli(&["backup", &notes, "--force"]).await.ok();
}

#[tokio::test]
async fn the_database_is_private_in_a_data_directory_that_is_not() {
    let mut member = Member::new("n1", &[]);
    fs::create_dir(member.data_dir()).unwrap();
    fs::set_permissions(member.data_dir(), fs::Permissions::from_mode(0o755)).unwrap();
    member.start();
    member.ready().await;
    assert_eq!(
        member
            .data_dir()
            .join("rocksdb")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
}

#[tokio::test]
async fn commands_that_read_tell_an_absent_section_from_a_group_that_is_down() {
    let member = Member::alone(&[]).await;
    let folder = Folder::with(&[]);
    let about_a_name: [&[&str]; 7] = [
        &["get", "a"],
        &["get", "a", "--version", "1"],
        &["history", "a"],
        &["diff", "a"],
        &["rollout", "a"],
        &["topology", "a"],
        &["route", "a", "key"],
    ];
    for arguments in about_a_name {
        assert_eq!(member.cli(arguments).await.code, Some(3), "{arguments:?}");
    }
    let tree = folder.path("tree");
    let file = folder.path("backup");
    let others: [&[&str]; 8] = [
        &["list"],
        &["log"],
        &["watch"],
        &["status"],
        &["members"],
        &["token", "list"],
        &["export", &tree],
        &["backup", &file],
    ];
    let nobody = format!("--endpoints=http://{}", free_address());
    let down = |arguments: &[&str]| member.start_cli(&[arguments, &[&nobody, "--request-timeout=200ms"]].concat());
    for arguments in about_a_name.into_iter().chain(others) {
        fails_with_one_line(&down(arguments).finish().await, 4, "unavailable");
    }
    fails_with_one_line(&down(&["put", "a", "1"]).finish().await, 1, "unavailable");

    let with_password = member
        .cli(&["get", "a", "--endpoints", "http://me:hunter2@localhost"])
        .await;
    assert!(
        with_password.code == Some(2) && !with_password.stderr.contains("hunter2"),
        "{with_password:?}"
    );
}

#[tokio::test]
async fn an_empty_file_blanks_a_section_only_with_force() {
    let member = Member::alone(&[]).await;
    let files = Folder::with(&[("empty", "")]);
    let put = ["put", "motd", "--text", "-f", &files.path("empty")];
    member.put("motd", r#""hello""#).await.ok();
    member.cli(&put).await.failed(&["empty", "--force"]);
    assert_eq!(member.read("motd").await.ok()["value"], "hello");
    member.cli(&[&put[..], &["--force"]].concat()).await.ok();
    assert_eq!(member.read("motd").await.ok()["value"], "");
}

#[tokio::test]
async fn swapped_arguments_do_not_make_render_overwrite_its_template() {
    let member = Member::alone(&[]).await;
    let files = Folder::with(&[("a.j2", "{{ 1 + 1 }}"), ("a.conf", "2")]);
    let swapped = format!("{}:{}", files.path("a.conf"), files.path("a.j2"));
    let render = member.cli(&["render", &swapped, "--once"]).await;
    fails_with_one_line(&render, 2, "overwrite a template");
    assert_eq!(files.read("a.j2"), "{{ 1 + 1 }}");
}
