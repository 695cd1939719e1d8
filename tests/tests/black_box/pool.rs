//! The pool, against NATS and a DNS server.

pub(crate) mod frozen;
#[allow(dead_code, reason = "its `main` runs as a program of its own")]
#[path = "../../../client/examples/nats_pool.rs"]
pub(crate) mod nats_pool;
mod snippets;

use std::{collections::BTreeSet, net::SocketAddr, process::Command};

use serde_json::json;
use tokio::net::TcpStream;
use waypost_client::{
    Pool,
    pool::{ConnectError, Connector, Srv, Target, Weighted},
};
use waypost_tests::{Member, Process, example, free_address, listens, soon, until};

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
    let first_server = nats(first, first).await;
    let _backup_server = nats(backup, backup).await;
    member.put("services/nats/first", json!({"address": first})).await.ok();
    member
        .put("services/nats/backup", json!({"address": backup, "priority": 1}))
        .await
        .ok();
    let publisher = Process::start(example("nats-pool").args([&member.url(), "nats"]));
    let is = async |server: SocketAddr, known: &[SocketAddr]| {
        let known: BTreeSet<String> = known.iter().map(SocketAddr::to_string).collect();
        let line = format!(
            "publishing to {server}; the pool has {}.\n",
            Vec::from_iter(known).join(" ")
        );
        until(&line, async || publisher.stdout().ends_with(&line)).await;
    };
    is(first, &[first, backup]).await;

    let second_server = nats(second, first).await;
    let third_server = nats(third, first).await;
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
    let name_server = free_address();
    let target = free_address();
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
        command.args([
            format!("--listen-address={}", name_server.ip()),
            format!("--port={}", name_server.port()),
        ]);
        Process::start(
            command.args(
                records
                    .iter()
                    .map(|record| format!("--srv-host=_db._tcp.test,{record}")),
            ),
        )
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
            .map(|known| {
                (
                    known.server.address.host().to_owned(),
                    known.server.priority,
                    known.server.weight,
                )
            })
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(servers(), [("a.test".into(), 0, 5), ("b.test".into(), 1, 7)].into());
    drop(before);
    let _after = dnsmasq(&["c.test,2,3,4".into()]);
    until("the records have changed", async || {
        servers() == [("c.test".into(), 3, 4)].into()
    })
    .await;
}
