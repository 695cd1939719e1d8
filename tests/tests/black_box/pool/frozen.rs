//! A pool over Redis, with one server frozen.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use waypost_client::{
    Pool,
    pool::{ConnectError, Connector, Target},
};
use waypost_tests::{Redis, soon, until};

use crate::router::redis_router::{self, RedisStorage};

/// Returns the process of a Redis that the test has started.
pub(crate) async fn pid_of(redis: &Redis) -> Pid {
    let info = redis.run(&["info", "server"]).await;
    let pid = info.lines().find_map(|line| line.strip_prefix("process_id:")).unwrap();
    Pid::from_raw(pid.trim().parse().unwrap()).unwrap()
}

struct Pinger {
    has_handshake: bool,
}

impl Connector for Pinger {
    type Connection = (SocketAddr, redis_router::Redis);

    async fn connect(&self, target: Target) -> Result<Self::Connection, ConnectError> {
        let address = target.socket;
        let redis = RedisStorage.connect(target).await?;
        if self.has_handshake {
            redis.command(&["PING"]).await.map_err(ConnectError::new)?;
        }
        Ok((address, redis))
    }
}

/// Makes an idempotent call, and returns the server that answered. It counts the runs on `watched`.
async fn ping(pool: &Pool<Pinger>, watched: SocketAddr, runs: &AtomicUsize) -> SocketAddr {
    let call = pool.call(|connection| async move {
        if connection.0 == watched {
            runs.fetch_add(1, Relaxed);
        }
        connection.1.command(&["PING"]).await.map(|_| connection.0)
    });
    call.idempotent().await.unwrap()
}

#[tokio::test]
async fn idempotent_calls_go_around_a_frozen_server_and_return_to_it() {
    for has_handshake in [false, true] {
        let servers = [Redis::start().await, Redis::start().await, Redis::start().await];
        let frozen = servers[0].address;
        let pid = pid_of(&servers[0]).await;
        let pool = Pool::builder(Pinger { has_handshake })
            .servers(servers.iter().map(|redis| redis.address.to_string()))
            .max_servers(3)
            .build()
            .unwrap();
        let runs = AtomicUsize::new(0);
        until("the first server is in use", async || {
            ping(&pool, frozen, &runs).await == frozen
        })
        .await;

        kill_process(pid, Signal::STOP).unwrap();
        runs.store(0, Relaxed);
        let caller = async || {
            for _ in 0..250 {
                ping(&pool, frozen, &runs).await;
            }
        };
        soon("a thousand calls", join_all([caller(), caller(), caller(), caller()])).await;
        // Each caller can meet the frozen server once, and the rest are trials.
        assert!(runs.load(Relaxed) < 20, "{runs:?}");

        kill_process(pid, Signal::CONT).unwrap();
        until("it is in use again", async || {
            ping(&pool, frozen, &runs).await == frozen
        })
        .await;
    }
}
