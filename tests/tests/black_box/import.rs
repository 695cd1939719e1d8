//! `import`, of what the real etcd and Consul export.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, process::Command};

use serde_json::{Value, json};
use waypost_tests::{Consul, Finished, Folder, Member, Process, consul_command, consul_program, free_address, until};

use crate::column;

const EXACT: &str = "\u{feff} {\"z\": 1.10}\r\n\ttail ";

#[tokio::test]
async fn etcds_export_is_taken_byte_for_byte_and_every_key_that_cannot_be_is_listed_first() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let [url, peer] = [(); 2].map(|()| format!("http://{}", free_address()));
    let flags = format!(
        "--listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
         --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
    );
    let _etcd = Process::start(Command::new("etcd").current_dir(dir.root()).args(flags.split(' ')));
    let etcdctl = async |words: &[&[u8]]| {
        let words = words.iter().map(|word| OsStr::from_bytes(word));
        Process::run(Command::new("etcdctl").args(["--endpoints", &url]).args(words)).await
    };
    let export = async || {
        dir.write(
            "etcd.json",
            etcdctl(&[b"get", b"--prefix", b"", b"-w", b"json"]).await.ok(),
        )
    };
    until("etcd serves", async || etcdctl(&[b"get", b"a"]).await.code == Some(0)).await;
    let import = async |flags: &[&str]| {
        member
            .cli(&[&["import", "--from", "etcd", &export().await], flags].concat())
            .await
    };
    assert!(import(&[]).await.ok().starts_with("imported 0 sections"));

    let good: [(&[u8], &[u8]); 3] = [
        (b"/app/exact", EXACT.as_bytes()),
        (b"/app/empty", b""),
        (b"/services/web", b"7"),
    ];
    let bad: [(&[u8], &[u8]); 7] = [
        (b"a//b", b"1"),
        (b"bin", b"\xff"),
        (b"\xff", b"1"),
        (b"/twin", b"1"),
        (b"twin", b"2"),
        (b"taken", b"1"),
        (b"typed", b"1"),
    ];
    for (key, value) in good.into_iter().chain(bad) {
        etcdctl(&[b"put", key, value]).await.ok();
    }
    let lease = etcdctl(&[b"lease", b"grant", b"600"]).await.ok();
    etcdctl(&[
        b"put",
        b"leased",
        b"1",
        b"--lease",
        lease.split(' ').nth(1).unwrap().as_bytes(),
    ])
    .await
    .ok();
    member.put("taken", 2).await.ok();
    member.put("schemas/typed", "false").await.ok();

    let refused = import(&["--json"]).await;
    let keys = column(
        &serde_json::from_str::<Value>(&refused.stdout).unwrap()["refused"],
        "key",
    );
    assert_eq!(
        keys,
        json!([
            "/services/web",
            "/twin",
            "a//b",
            "bin",
            "leased",
            "taken",
            "twin",
            "typed",
            "\u{fffd}"
        ])
    );
    refused.failed(&["9 keys cannot be taken", "cannot take \"bin\": its value is not UTF-8"]);
    let rest = ["--skip-refused", "--map", "/services=old/services"];
    assert!(
        import(&[&rest[..], &["--dry-run"]].concat())
            .await
            .ok()
            .contains("/services/web -> old/services/web\n")
    );
    assert_eq!(member.status().await.cursor.commit(), 2);

    assert_eq!(
        import(&rest).await.ok(),
        "imported 3 sections; 0 unchanged, 8 refused\n"
    );
    assert_eq!(member.read("app/exact?text=true").await.text, EXACT);
    assert_eq!(
        member.read("app/empty?raw=true").await.text + &member.read("old/services/web?raw=true").await.text,
        r#""""7""#
    );
    assert_eq!(
        import(&[&rest[..], &["--overwrite"]].concat()).await.ok(),
        "imported 1 section; 3 unchanged, 7 refused\n"
    );

    let cut = dir.write(
        "cut.json",
        etcdctl(&[b"get", b"--prefix", b"", b"-w", b"json", b"--limit=1"])
            .await
            .ok(),
    );
    member
        .cli(&["import", "--from", "etcd", &cut])
        .await
        .failed(&["without --limit"]);
    member
        .cli(&["import", "--from", "consul", &cut])
        .await
        .failed(&["not the output of consul kv export"]);
}

#[tokio::test]
async fn consuls_export_is_taken_as_text_or_as_json() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let consul = Consul::start().await;
    let kv = async |words: &[&str]| Process::run(consul_command(consul.address).arg("kv").args(words)).await;
    kv(&["put", "app/", ""]).await.ok();
    for words in [
        &["app/exact", EXACT][..],
        &["app/empty"],
        &["-flags=7", "app/json", r#"{"z": 1.10, "a": 1e400}"#],
    ] {
        kv(&[&["put"], words].concat()).await.ok();
    }
    // As PowerShell saves it.
    let text = format!("\u{feff}{}", kv(&["export"]).await.ok());
    let export = dir.write(
        "export.json",
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let import = async |flags: &[&str]| {
        member
            .cli(&[&["import", "--from", "consul", &export], flags].concat())
            .await
    };

    let imported = import(&[]).await;
    assert!(
        imported.stderr.contains("the flags of \"app/json\", 7, are not kept"),
        "{imported:?}"
    );
    assert_eq!(imported.ok(), "imported 3 sections; 0 unchanged, 0 refused\n");
    assert_eq!(member.read("app/exact?text=true").await.text, EXACT);
    import(&["--values", "json", "--map", "app=typed"])
        .await
        .failed(&["2 keys", "app/exact", "not JSON"]);
    import(&["--values", "auto", "--map", "app=typed"]).await.ok();
    assert_eq!(member.read("typed/json?raw=true").await.text, r#"{"z":1.10,"a":1e400}"#);
    assert_eq!(member.read("typed/exact?text=true").await.text, EXACT);

    for holders in ["1", "2"] {
        Process::run(consul_command(consul.address).args([
            "lock",
            "-n",
            holders,
            holders,
            &format!("{} kv export > {export}", consul_program()),
        ]))
        .await
        .ok();
        import(&[]).await.failed(&[&format!("{holders}/.lock"), "is a lock"]);
    }
}

#[tokio::test]
async fn more_keys_than_a_commit_holds_take_several() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let rows: Value = (0..10_001)
        .map(|n| json!({"key": format!("k/{n}"), "value": "MQ=="}))
        .collect();
    member
        .cli(&[
            "import",
            "--from",
            "consul",
            &dir.write("export.json", rows.to_string()),
        ])
        .await
        .ok();
    let status = member.status().await;
    assert_eq!((status.sections, status.cursor.commit()), (10_001, 2));
}

const CLUSTER: &str = "
credentials: {users: {sync: {password: hunter2}}}
sharding: {bucket_count: 300}
iproto: {listen: [{uri: 'unix/:./{{ instance_name }}.sock'}, {uri: '0.0.0.0:3301'}], advertise: {peer: {login: sync, password: hunter2}}}
groups:
  front:
    sharding: {roles: [router]}
    replicasets: {gate: {instances: {gate-1: {}}}}
  back:
    sharding: {roles: [storage], zone: 1}
    replication: {failover: manual}
    iproto: {advertise: {peer: {uri: 'sync:hunter2@{{ instance_name }}.{{group_name}}:3301'}}}
    replicasets:
      east:
        leader: e2
        database: {replicaset_uuid: u-east}
        instances:
          e1:
          e2: {sharding: {zone: 2}, iproto: {advertise: {client: 'e2.example:4000', sharding: {uri: '[::1]:1'}}}}
      west:
        sharding: {weight: 0.5}
        replication: {failover: off}
        instances: {w1: {}, w2: {database: {mode: rw}}}
      north:
        replication: {failover: election}
        instances: {n1: {}}
";

#[tokio::test]
async fn a_tarantool_file_gives_its_storages_with_what_they_inherit_and_no_password() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let import = async |text: &str| {
        let finished = member
            .cli(&[
                "import",
                "--from",
                "tarantool",
                "--cluster",
                "c",
                &dir.write("c.yaml", text),
            ])
            .await;
        assert!(!format!("{finished:?}").contains("hunter2"));
        finished
    };
    import(&CLUSTER.replace("@{{ instance_name }}.{{group_name}}", "@0.0.0.0"))
        .await
        .failed(&["\"e1\"", "\"n1\"", "peer.uri"]);
    import(&CLUSTER.replace("leader: e2", "leader: w1"))
        .await
        .failed(&["/replicasets/east/master"]);
    import("a: 1").await.failed(&["not a Tarantool 3 cluster file"]);
    import(CLUSTER).await.ok();
    let at = |name: &str| json!({"address": format!("{name}.back:3301"), "zone": "1"});
    let e2 = json!({"address": "[::1]:1", "external_address": "e2.example:4000", "zone": "2"});
    let replicasets = json!({
        "east": {"weight": 1, "master": "e2", "uuid": "u-east", "instances": {"e1": at("e1"), "e2": e2}},
        "west": {"weight": 0.5, "master": "w2", "instances": {"w1": at("w1"), "w2": at("w2")}},
        "north": {"weight": 1, "instances": {"n1": at("n1")}},
    });
    assert_eq!(
        member.read("clusters/c/topology").await.ok()["value"],
        json!({"bucket_count": 300, "replicasets": replicasets})
    );
}

const ONE_INSTANCE: &str = "
iproto: {listen: [{uri: 'listen:1'}], advertise: {peer: {uri: 'peer:1'}, sharding: {login: x}}}
groups: {g: {replicasets: {r: {instances: {i: {}}}}}}
";

async fn import_tarantool(member: &Member, text: &str) -> Finished {
    let dir = Folder::with(&[("c.yaml", text)]);
    member
        .cli(&["import", "--from", "tarantool", "--cluster", "c", &dir.path("c.yaml")])
        .await
}

#[tokio::test]
async fn a_sharding_login_without_a_uri_gives_the_listening_address_as_in_tarantool() {
    let member = Member::alone(&[]).await;
    import_tarantool(&member, ONE_INSTANCE).await.ok();
    let topology = member.read("clusters/c/topology?raw=true").await.ok();
    assert_eq!(topology["replicasets"]["r"]["instances"]["i"]["address"], "listen:1");
}

#[tokio::test]
async fn a_tarantool_file_whose_topology_may_be_elsewhere_is_refused() {
    let member = Member::alone(&[]).await;
    let with = async |more: &str| import_tarantool(&member, &format!("{ONE_INSTANCE}{more}")).await;
    with("include: [more.yaml]")
        .await
        .failed(&["included files are not read"]);
    with("conditional: [{if: x, sharding: {weight: 2}}]")
        .await
        .failed(&["a conditional section sets sharding"]);
    with("conditional: [{if: x, log: {level: 5}}]").await.ok();
}

#[tokio::test]
async fn a_wrong_export_is_not_quoted_and_one_without_values_blanks_nothing() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[]);
    let wrong = dir.write("wrong.json", r#"["hunter2"]"#);
    let said = member
        .cli(&["import", "--from", "consul", &wrong])
        .await
        .failed(&["line 1"]);
    assert!(!said.contains("hunter2"), "{said}");

    member.put("a", 1).await.ok();
    let keys = dir.write("keys.json", r#"{"header":{},"kvs":[{"key":"YQ=="},{"key":"Yg=="}]}"#);
    member
        .cli(&["import", "--from", "etcd", &keys, "--overwrite"])
        .await
        .failed(&["--keys-only"]);
    assert_eq!(member.read("a?raw=true").await.text, "1");
}
