//! The Tarantool module, on plain Tarantool. vshard itself cannot be had here, so its rules are checked on the tables.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use waypost_tests::{Folder, Group, Member, Process, free_address, in_project, until, until_ok};

use super::{declare, tarantool::Tarantool, view_where};
use crate::examples::last_line;

/// A router that prints each table that vshard would get. It takes its cache's folder, and then the endpoints.
pub(crate) const ROUTER: &str = "
local client = require('waypost').new({select(2, ...)}, nil, {cache_dir = (...)})
client:router('my shop', {name = 'r1', login = 'user:secret', zone = 'e', bucket_count = 30, apply = function(cfg)
    assert(cfg.bucket_count ~= 13, 'cannot reach user:secret@h:1')
    print(require('json').encode(cfg))
    io.stdout:flush()
end})
";

pub(crate) fn tarantool(script: &str, arguments: &[&str]) -> (Process, Folder) {
    let dir = Folder::with(&[("main.lua", script)]);
    let mut command = Command::new("tarantool");
    command.env(
        "LUA_PATH",
        in_project("tarantool/?.lua;") + &in_project("tarantool/?/init.lua;;"),
    );
    (
        Process::start(command.current_dir(dir.root()).arg("main.lua").args(arguments)),
        dir,
    )
}

async fn shows(router: &Process, expected: &Value) {
    let has_it = async || {
        if last_line(router) == *expected {
            Ok(())
        } else {
            Err(router.stdout())
        }
    };
    until_ok(&format!("the router has {expected}"), has_it).await;
}

#[tokio::test]
async fn a_router_gets_a_table_that_vshard_takes_acknowledges_it_and_starts_from_its_cache() {
    let mut group = Group::start(&[]).await;
    let [_, first, other] = group.roles().await;
    let client = group[other].client();
    let cache = Folder::with(&[]);
    let start = |group: &Group| tarantool(ROUTER, &[cache.root(), &group[first].url(), &group[other].url()]);
    let (router, _dir) = start(&group);
    let report = json!({"replicaset": "rs", "address": "h:1", "role": "master", "uuid": "ua", "replicaset_uuid": "ur"});
    client.put("clusters/my shop/instances/a", &report).await.unwrap();
    let replica = |is_master| json!({"ua": {"uri": "user:secret@h:1", "name": "a", "master": is_master}});
    // With no topology every weight would be 0. The keys are UUIDs, as vshard needs before Tarantool 3.
    shows(
        &router,
        &json!({"bucket_count": 30, "zone": "e", "sharding": {"ur": {"weight": 1, "replicas": replica(true)}}}),
    )
    .await;

    // Neither a new position nor an instance that is syncing changes the table.
    let syncing = json!({"replicaset": "rs", "address": "h:3", "role": "unknown", "state": "syncing", "uuid": "us"});
    let moved = json!({"position": {"lineage": "ur", "offset": 7}});
    client
        .txn()
        .put("clusters/my shop/instances/s", &syncing)
        .merge("clusters/my shop/instances/a", &moved)
        .await
        .unwrap();
    until("it has cached that view", async || {
        cache.read("my%20shop.json").contains("syncing")
    })
    .await;
    assert_eq!(router.stdout().matches("\"ua\"").count(), 1);

    // The router leaves a frozen member, and keeps the UUIDs of an instance whose report has gone.
    group[first].process().signal(Signal::STOP);
    let instances = json!({"a": {"address": "h:1"}, "never-seen": {"address": "h:2"}});
    let topology = |count: u32| {
        let replicaset = json!({"weight": 2, "instances": instances});
        json!({"bucket_count": count, "zones": {"e": {"e": 1, "w": 10}}, "replicasets": {"rs": replicaset}})
    };
    let change = client.txn().put("clusters/my shop/topology", &topology(30));
    change.delete("clusters/my shop/instances/a").await.unwrap();
    let sharding = json!({"ur": {"weight": 2, "replicas": replica(false)}});
    let table = json!({"bucket_count": 30, "zone": "e", "weights": {"e": {"w": 10}}, "sharding": sharding});
    shows(&router, &table).await;
    let rollout = client.rollout("clusters/my shop/topology").await.unwrap();
    until("it acknowledges", async || rollout.get().applied == ["r1"]).await;

    client
        .put("clusters/my shop/topology", &topology(13))
        .force()
        .await
        .unwrap();
    until("it refuses", async || !rollout.get().failed.is_empty()).await;
    assert!(
        rollout.get().failed[0].error.ends_with("cannot reach ***@h:1"),
        "{:?}",
        rollout.get()
    );
    client
        .put("clusters/my shop/topology", &topology(30))
        .force()
        .await
        .unwrap();
    until("it acknowledges again", async || rollout.get().applied == ["r1"]).await;

    drop(router);
    group.members.iter_mut().for_each(Member::kill);
    let (router, _dir) = start(&group);
    shows(&router, &table).await;
}

#[tokio::test]
async fn storages_with_no_sidecar_obey_a_claim_and_the_master_publishes_the_buckets() {
    let member = Member::alone(&[]).await;
    let a = Tarantool::start(free_address(), None).await;
    let buckets = "local buckets = box.schema.space.create('_bucket') buckets:create_index('pk') \
        for id = 1, 9 do buckets:insert({id, id == 4 and 'sent' or 'active'}) end return 'made'";
    assert_eq!(a.eval(buckets).await, "made");
    let b = Tarantool::start(free_address(), Some(a.address)).await;
    a.eval(&format!("box.cfg({{replication = 'waypost:secret@{}'}})", b.address))
        .await;
    declare(&member, [a.address, b.address], json!({})).await;
    for (name, instance) in [("a", &a), ("b", &b)] {
        let (url, address) = (member.url(), instance.address);
        let start = format!(
            "require('waypost').new({{'{url}'}}):storage('c', {{name = '{name}', replicaset = 'rs', address = '{address}',
                apply = function(cfg, uuid) applied = cfg.sharding[box.info.cluster.uuid].replicas[uuid].master and cfg.box_cfg_mode end}})
            return 'started'"
        );
        assert_eq!(instance.eval(&start).await, "started");
    }
    let client = member.client();
    let holds = async |ranges: Value| {
        let published = async || {
            client
                .get("clusters/c/buckets/rs")
                .await
                .unwrap()?
                .value
                .decode::<Value>()
                .ok()
        };
        until("the buckets are published", async || {
            published().await == Some(json!({"ranges": ranges}))
        })
        .await;
    };
    holds(json!([[1, 3], [5, 9]])).await;
    a.says("return applied", "manual").await;
    let rollout = client.rollout("clusters/c/topology").await.unwrap();
    until("both acknowledge", async || rollout.get().done).await;

    client
        .put("clusters/c/leaders/rs", &json!({"instance": "b"}))
        .term(1)
        .await
        .unwrap();
    view_where(&member, "b is master", |view| {
        view["rs"]["master"] == "b" && view["codes"] == json!([])
    })
    .await;
    b.says("return applied", "manual").await;
    a.says("return box.info.ro and not applied", "true").await;
    b.eval("box.space._bucket:replace({4, 'active'})").await;
    holds(json!([[1, 9]])).await;
}
