//! The client's pool, outbox, router and standby, as their examples, against real servers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    process::Command,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;
use waypost_client::{
    Pool,
    pool::{ConnectError, Connector, Srv, Target, Weighted},
    router::bucket_of,
};
use waypost_tests::{
    Group, Member, Mode, Process, Proxy, Redis, example, free_address, soon, until, until_ok, waypost,
};

async fn listens(address: SocketAddr) {
    until_ok("the server listens", async || TcpStream::connect(address).await).await;
}

/// Its route port is the next one up.
async fn nats(address: SocketAddr, seed: SocketAddr) -> Process {
    let route = |address: SocketAddr| format!("nats://{}:{}", address.ip(), address.port() + 1);
    let flags = [
        "-a",
        &address.ip().to_string(),
        "-p",
        &address.port().to_string(),
        "--cluster",
        &route(address),
        "--cluster_name",
        "c",
        "--routes",
        &route(seed),
    ];
    let server = Process::start(Command::new("nats-server").args(flags));
    listens(address).await;
    server
}

#[tokio::test]
async fn a_pool_of_nats_learns_and_prunes_leaves_a_drained_server_and_moves_to_the_backup() {
    let member = Member::alone(&[]).await;
    let [first, second, third, backup] = [(); 4].map(|()| free_address());
    let (first_server, _backup_server) = (nats(first, first).await, nats(backup, backup).await);
    member.put("services/nats/first", json!({"address": first})).await.ok();
    member.put("services/nats/backup", json!({"address": backup, "priority": 1})).await.ok();
    let publisher = Process::start(example("nats-pool").args([&member.url(), "nats"]));
    let is = async |server: SocketAddr, known: &[SocketAddr]| {
        let known: BTreeSet<String> = known.iter().map(SocketAddr::to_string).collect();
        let line = format!("publishing to {server}; the pool has {}.\n", Vec::from_iter(known).join(" "));
        until(&line, async || publisher.stdout().ends_with(&line)).await;
    };
    is(first, &[first, backup]).await;

    let (second_server, third_server) = (nats(second, first).await, nats(third, first).await);
    is(first, &[first, second, third, backup]).await;
    drop(third_server);
    is(first, &[first, second, backup]).await;

    member.cli(&["drain", "nats", "first"]).await;
    is(second, &[first, second, backup]).await;
    drop((first_server, second_server));
    member.cli(&["undrain", "nats", "first"]).await;
    is(backup, &[first, backup]).await;
    assert!(!publisher.stdout().contains("failed"));
}

pub(crate) struct Tcp;

impl Connector for Tcp {
    type Connection = TcpStream;

    async fn connect(&self, target: Target) -> Result<TcpStream, ConnectError> {
        Ok(TcpStream::connect(target.socket).await?)
    }
}

#[tokio::test]
async fn a_pool_takes_its_servers_from_srv_records() {
    let (name_server, target) = (free_address(), free_address());
    let _listener = std::net::TcpListener::bind(target).unwrap();
    let dnsmasq = |records: &[String]| {
        let mut command = Command::new("dnsmasq");
        command.args([
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--bind-interfaces",
            "--local=/test/",
        ]);
        command.args([format!("--listen-address={}", name_server.ip()), format!("--port={}", name_server.port())]);
        Process::start(command.args(records.iter().map(|record| format!("--srv-host=_db._tcp.test,{record}"))))
    };
    let before = dnsmasq(&["a.test,1,0,5".into(), format!("b.test,{},1,7", target.port())]);
    let resolve =
        move |address: waypost_api::Address| async move { Ok(vec![SocketAddr::new(target.ip(), address.port())]) };
    let pool = Pool::builder(Tcp)
        .follow(Srv::new("_db._tcp.test.").name_server(name_server))
        .selector(Weighted::default())
        .resolver(resolve)
        .build()
        .unwrap();
    soon("a connection", pool.connected()).await.unwrap();
    let servers = || {
        pool.servers()
            .into_iter()
            .map(|known| (known.server.address.host().to_owned(), known.server.priority, known.server.weight))
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(servers(), [("a.test".into(), 0, 5), ("b.test".into(), 1, 7)].into());
    drop(before);
    let _after = dnsmasq(&["c.test,2,3,4".into()]);
    until("the records have changed", async || servers() == [("c.test".into(), 3, 4)].into()).await;
}

struct Mosquitto {
    address: SocketAddr,
    dir: TempDir,
}

impl Mosquitto {
    fn new() -> Self {
        let (address, dir) = (free_address(), TempDir::new().unwrap());
        // `user` counts only for root, who would otherwise lose the right to the directory.
        let config = "allow_anonymous true\npersistence true\nuser root\nmax_queued_messages 0\nmax_inflight_messages 200\nset_tcp_nodelay true";
        std::fs::write(dir.path().join("config"), format!("listener {} {}\n{config}\n", address.port(), address.ip()))
            .unwrap();
        Self { address, dir }
    }

    async fn start(&self) -> Process {
        let broker = Process::start(Command::new("mosquitto").current_dir(&self.dir).args(["-c", "config"]));
        listens(self.address).await;
        broker
    }

    fn tool(&self, program: &str, topic: &str) -> Command {
        let mut command = Command::new(program);
        command.args([
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
            "-q",
            "1",
            "-t",
            topic,
        ]);
        command
    }

    /// A subscriber with a durable session. With `-E` it only subscribes.
    fn reader(&self, topic: &str) -> Command {
        let mut command = self.tool("mosquitto_sub", topic);
        command.args(["-c", "-i", "reader"]);
        command
    }
}

#[tokio::test]
async fn an_outbox_delivers_all_in_order_after_its_broker_was_down_and_its_sender_was_killed() {
    let mosquitto = Mosquitto::new();
    let broker = mosquitto.start().await;
    assert_eq!(Process::run(mosquitto.reader("readings").arg("-E")).await.code, Some(0));
    broker.signal(Signal::TERM);
    broker.finish().await;

    let lines: String = (1..=5000).map(|number| format!("{number}\n")).collect();
    let sender = |input: &str| {
        Process::start(
            example("mqtt-outbox").current_dir(&mosquitto.dir).args([&mosquitto.address.to_string(), "outbox"]),
        )
        .with_input(input)
    };
    let killed = sender(&lines);
    killed.prints("5000 wait").await;
    drop(killed);

    let (second, _broker) = (sender(""), mosquitto.start().await);
    assert!(second.finish().await.stdout.ends_with("all are delivered\n"));
    assert_eq!(Process::run(mosquitto.reader("readings").args(["-C", "5000"])).await.stdout, lines);
    assert!(sender("").finish().await.stdout.starts_with("0 wait"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_loses_no_key_when_its_holder_is_killed_paused_and_cut_off() {
    const KEYS: usize = 10_000;
    const WINDOW: usize = 64;
    let (waypost, mosquitto) = (Member::alone(&[]).await, Mosquitto::new());
    let _broker = mosquitto.start().await;
    assert_eq!(Process::run(mosquitto.reader("output").arg("-E")).await.code, Some(0));
    let reader = Process::start(&mut mosquitto.reader("output"));
    let mut links = Vec::new();
    for _ in 0..3 {
        links.push([Proxy::to(waypost.address).await, Proxy::to(mosquitto.address).await]);
    }
    let start = |number: usize| {
        Process::start(example("mqtt-standby").args([
            links[number][0].url(),
            links[number][1].address.to_string(),
            number.to_string(),
        ]))
    };
    let mut members = [0, 1, 2].map(start);
    for member in &members {
        member.prints("held").await;
    }
    let distinct = || reader.stdout().lines().collect::<BTreeSet<_>>().len();

    for (round, fault) in ["kill", "pause", "cut", "none"].into_iter().enumerate() {
        let (first, end) = (round * KEYS / 4, (round + 1) * KEYS / 4);
        // Each duplicate comes some way behind its original.
        let keys: Vec<usize> = (first..end).collect();
        let lines: String = keys.chunks(50).flat_map(|keys| keys.repeat(2)).map(|key| format!("{key}\n")).collect();
        let holder: usize =
            until_ok("there is a holder", async || waypost.read("elections/winnow?text=true").await.text.parse()).await;
        let _feeder = Process::start(mosquitto.tool("mosquitto_pub", "input").arg("-l")).with_input(&lines);
        until("the round is under way", async || distinct() > first + 100).await;
        match fault {
            "kill" => members[holder].signal(Signal::KILL),
            "pause" => members[holder].signal(Signal::STOP),
            "cut" => links[holder].iter().for_each(|link| link.set(Mode::Silent)),
            _ => {}
        }
        until("every key of the round is out", async || distinct() == end).await;
        if fault != "none" {
            until("another holds", async || {
                waypost.read("elections/winnow?text=true").await.text.parse().is_ok_and(|now: usize| now != holder)
            })
            .await;
        }
        match fault {
            "kill" => members[holder] = start(holder),
            "pause" => members[holder].signal(Signal::CONT),
            _ => links[holder].iter().for_each(|link| link.set(Mode::Pass)),
        }
        assert_eq!(_feeder.finish().await.code, Some(0));
    }
    for member in &members {
        until("no member holds anything", async || member.stdout().ends_with("with 0 held\n")).await;
    }
    let emitted = reader.stdout().lines().count();
    assert!(distinct() == KEYS && emitted <= KEYS + 3 * WINDOW, "{emitted}");
}

/// Redis's own coordinated failover, which loses no write.
async fn switch(master: &Redis, replica: &Redis) {
    let (ip, port) = (replica.address.ip().to_string(), replica.address.port().to_string());
    until_ok("the failover starts", async || {
        Some(master.run(&["failover", "to", &ip, &port]).await).filter(|answer| answer != "OK").map_or(Ok(()), Err)
    })
    .await;
    until("the replica is master", async || replica.run(&["role"]).await.starts_with("master")).await;
}

async fn move_bucket(bucket: u32, from: &Redis, to: &Redis, destination: &str) {
    let (bucket, key) = (bucket.to_string(), format!("bucket:{bucket}"));
    from.run(&[
        "eval",
        "redis.call('ZREM', 'buckets', ARGV[1]); redis.call('HSET', 'moved', ARGV[1], ARGV[2])",
        "0",
        &bucket,
        destination,
    ])
    .await;
    from.run(&["migrate", &to.address.ip().to_string(), &to.address.port().to_string(), &key, "0", "5000"]).await;
    to.run(&["zadd", "buckets", &bucket, &bucket]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_over_redis_follows_switches_and_moves_with_waypost_and_without() {
    const BUCKETS: u32 = 20;
    let (mut group, cache) = (Group::start(&[]).await, TempDir::new().unwrap());
    let [a1, a2, b1, b2] = [Redis::start().await, Redis::start().await, Redis::start().await, Redis::start().await];
    a2.follow(&a1).await;
    b2.follow(&b1).await;
    for bucket in 1..=BUCKETS {
        (if bucket <= 10 { &a1 } else { &b1 })
            .run(&["zadd", "buckets", &bucket.to_string(), &bucket.to_string()])
            .await;
    }
    let replicaset = |name: &str, pair: [&Redis; 2]| json!({"instances": {format!("{name}1"): {"address": pair[0].address}, format!("{name}2"): {"address": pair[1].address}}});
    let topology = json!({"bucket_count": BUCKETS, "replicasets": {"a": replicaset("a", [&a1, &a2]), "b": replicaset("b", [&b1, &b2])}});
    group
        .client()
        .txn()
        .put("clusters/shop/topology", &topology)
        .put("clusters/shop/buckets/a", &json!({"ranges": [[1, 10]]}))
        .await
        .unwrap();
    let _sidecars = [("a1", &a1), ("a2", &a2), ("b1", &b1), ("b2", &b2)].map(|(id, redis)| {
        let flags = [
            "--cluster",
            "shop",
            "--replicaset",
            &id[..1],
            "--id",
            id,
            "--address",
            &redis.address.to_string(),
            "--role-cmd",
            &redis.role_command(),
        ];
        Process::start(
            waypost().args(["register", "--endpoints", &group.endpoints(), "--check-interval", "200ms"]).args(flags),
        )
    });

    let url = group[0].url();
    let start = || Process::start(example("redis-router").args([&url, "shop"]).arg(cache.path()));
    let goes_on = async |router: &Process| {
        let target = router.stdout().lines().count() + 200;
        until("writes go on", async || router.stdout().lines().count() > target).await;
    };
    let router = start();
    goes_on(&router).await;
    switch(&a1, &a2).await;
    goes_on(&router).await;
    for bucket in 1..=4 {
        move_bucket(bucket, &a2, &b1, "b").await;
    }
    goes_on(&router).await;
    let route = async || group[1].cli(&["route", "shop", "123456789", "--json"]).await.stdout;
    until("Waypost knows the new master", async || {
        route().await == "{\"bucket\":1,\"replicaset\":\"a\",\"master\":\"a2\"}\n"
    })
    .await;

    group.members.iter_mut().for_each(Member::kill);
    switch(&b1, &b2).await;
    goes_on(&router).await;
    let mut output = router.stdout();
    drop(router);
    let restarted = start();
    goes_on(&restarted).await;
    output += &restarted.stdout();

    assert!(!output.contains("failed"), "{:?}", output.lines().find(|line| line.contains("failed")));
    let mut stored = BTreeMap::new();
    for bucket in 1..=BUCKETS {
        let (owner, other) = if (5..=10).contains(&bucket) { (&a2, &b2) } else { (&b2, &a2) };
        assert_eq!(other.run(&["exists", &format!("bucket:{bucket}")]).await, "0");
        stored.extend(
            owner.run(&["hkeys", &format!("bucket:{bucket}")]).await.lines().map(|key| (key.to_owned(), bucket)),
        );
    }
    for key in output.lines().filter_map(|line| line.strip_prefix("wrote ")) {
        assert_eq!(stored.get(key), Some(&bucket_of(key, BUCKETS)), "{key}");
    }
}

#[tokio::test]
async fn a_storages_cursor_makes_the_router_wait_for_its_view() {
    use waypost_client::{
        Follow, Router,
        pool::Fault,
        router::{InstanceStatus, Mode, Storage},
    };
    /// It answers no question, so the view is all that the router has.
    struct Mute;
    impl Connector for Mute {
        type Connection = u16;

        async fn connect(&self, target: Target) -> Result<u16, ConnectError> {
            Ok(target.socket.port())
        }
    }
    impl Storage for Mute {
        async fn status(&self, _: &u16) -> Result<InstanceStatus, Fault> {
            Err(Fault::Failed("no comment".into()))
        }
    }
    let member = Member::alone(&[]).await;
    let client = member.client();
    let txn = client
        .txn()
        .put("clusters/shop/topology", &crate::views::topology())
        .put("clusters/shop/buckets/rs1", &json!({"ranges": [[1, 3000]]}));
    txn.put("clusters/shop/leaders/rs1", &json!({"instance": "a"})).term(1).await.unwrap();
    let router = Router::builder(Mute)
        .follow(client.cluster("shop").follow(Follow::Poll(Duration::from_secs(3600))))
        .await
        .unwrap();
    let cursor = Some(client.put("clusters/shop/leaders/rs1", &json!({"instance": "b"})).term(2).await.unwrap().cursor);
    let write = router.call(1, Mode::Write, |port| {
        std::future::ready(if *port == 3302 { Ok(()) } else { Err(Fault::not_master(None, cursor)) })
    });
    assert_eq!((write.await, router.info().cursor), (Ok(()), cursor));
    assert_eq!(
        member.cli(&["route", "shop", "123456789"]).await.stdout,
        "bucket 541 is in rs1, whose master is b at 127.0.0.1:3302\n"
    );
}
