//! What the black-box tests share: real members on loopback, and plain HTTP to them.
#![allow(missing_docs)]

mod browser;
mod consul;
mod crowd;
mod folder;
mod group;
mod http;
mod mosquitto;
mod nginx;
mod process;
mod prometheus;
mod proxy;
mod redis;
mod secrets;

use std::{
    fmt::Debug,
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep};

pub use self::{
    browser::{Browser, key},
    consul::{Consul, consul_client, consul_command, consul_program},
    crowd::Crowd,
    folder::{Folder, in_project},
    group::{Group, Member},
    http::{Event, Http, Reply, Stream},
    mosquitto::Mosquitto,
    nginx::{NGINX_TEMP_PATHS, Nginx},
    process::{Finished, Process, example, waypost},
    prometheus::Prometheus,
    proxy::{Mode, Proxy},
    redis::Redis,
    secrets::Secrets,
};

/// The timeout of every wait in a test. It is far longer than anything takes, so that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Returns an address that nothing else uses, with 29 free ports above it. Each test process has a loopback IP of its
/// own, so a port can stay closed while its member is down.
pub fn free_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(2000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    (
        Ipv4Addr::new(127, 128 + high, middle, low),
        NEXT_PORT.fetch_add(30, Ordering::Relaxed),
    )
        .into()
}

/// Repeats `attempt` until it succeeds. After [`PATIENCE`] it panics with the last error.
pub async fn until_ok<T, E: Debug>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "gave up waiting until {what}: {error:?}"),
        }
        sleep(Duration::from_millis(15)).await;
    }
}

/// Waits until `holds` returns true, and panics after [`PATIENCE`].
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until_ok(what, async || {
        if holds().await {
            Ok(())
        } else {
            Err("it is still false")
        }
    })
    .await;
}

/// Awaits `future`, and panics if it takes longer than [`PATIENCE`].
pub async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Lets this process open as many files as the system allows.
pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .expect("the soft limit can rise to the hard one");
}

/// Waits until something accepts TCP connections at the address.
pub async fn listens(address: SocketAddr) {
    until_ok("the server listens", async || {
        tokio::net::TcpStream::connect(address).await
    })
    .await;
}
