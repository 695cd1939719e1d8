//! The systems under measurement, each with its own best protocol and settings.

mod consul;
mod etcd;
mod floor;
mod nats;
mod waypost;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use bytes::Bytes;

pub(crate) use self::{
    consul::Consul,
    etcd::Etcd,
    floor::{Floor, serve as serve_floor},
    nats::Nats,
    waypost::Waypost,
};
use crate::{group::Member, wire::Http};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Waypost,
    Etcd,
    Consul,
    Nats,
    Floor,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Waypost => "Waypost",
            Self::Etcd => "etcd",
            Self::Consul => "Consul",
            Self::Nats => "NATS",
            Self::Floor => "Floor",
        }
    }
}

/// What a workload asks of a group, beyond the system's usual settings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tuning {
    Usual,
    /// Every write is synced before it is acknowledged. Only NATS has to be told.
    Durable,
    /// A lost leader is noticed at least as soon as Waypost notices it.
    QuickElections,
    /// Every member answers DNS.
    Dns,
    /// Every member serves Consul's API.
    ConsulApi,
}

/// One member, about to start.
pub(crate) struct Launch<'a> {
    pub(crate) program: &'a Path,
    pub(crate) member: &'a Member,
    pub(crate) all: &'a [Member],
    pub(crate) tuning: Tuning,
    /// The folder in which the member will run, and in which a file of settings may go.
    pub(crate) dir: &'a Path,
}

/// What is watched. Keys have segments, with `/` between them.
pub(crate) enum Scope {
    Key(String),
    Prefix(String),
}

/// What a watcher is told of a new value.
pub(crate) enum Content {
    Whole(Bytes),
    /// An RFC 6902 patch to the previous value.
    Patch(Bytes),
}

/// A new value for one field of an object.
#[derive(PartialEq)]
pub(crate) struct Edit<'a> {
    pub(crate) field: &'a str,
    pub(crate) value: &'a [u8],
}

/// How to start a system's members, and how to connect to them.
pub(crate) trait System: 'static {
    type Client: Client;
    type Watcher: Watcher;

    const KIND: Kind;

    /// Returns a member's command line.
    fn arguments(launch: Launch<'_>) -> anyhow::Result<Vec<String>>;

    /// Does whatever a new group needs before it takes writes. It is repeated until it succeeds.
    async fn prepare(_: SocketAddr) -> anyhow::Result<()> {
        Ok(())
    }

    async fn is_leader(member: &Member) -> anyhow::Result<bool>;

    /// Whether the member has begun to trim its log, and to drop old versions of `key`. A system that does neither
    /// in a run of any useful length, or does both from the start, says yes.
    async fn is_dropping_old_data(_: SocketAddr, _key: &str) -> anyhow::Result<bool> {
        Ok(true)
    }

    fn client(address: SocketAddr) -> impl Future<Output = anyhow::Result<Self::Client>> + Send + 'static;

    /// Starts a watcher, and returns once the server has confirmed the watch.
    fn watcher(address: SocketAddr, scope: &Scope) -> impl Future<Output = anyhow::Result<Self::Watcher>> + Send;
}

/// A system that keeps a catalog of services.
pub(crate) trait Registry: System {
    /// What follows a service's name in DNS.
    const DOMAIN: &str;

    /// Adds or changes the endpoint with this number, which is the only one on its host.
    fn register(
        http: &mut Http,
        service: &str,
        endpoint: usize,
        port: u16,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// Reads a service's endpoints from the member's own copy. With a `position`, it waits for a change after that.
    async fn poll(http: &mut Http, service: &str, position: &mut Option<String>) -> anyhow::Result<Bytes>;
}

/// Returns the address of the host with this number.
fn host(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits() + number as u32)
}

pub(crate) trait Client: Send + 'static {
    /// Writes a value. Returns the write's version, if the system tells it.
    fn put(&mut self, key: &str, value: &Bytes) -> impl Future<Output = anyhow::Result<Option<u64>>> + Send;

    /// Makes the key hold `whole`, by sending only the edit if the system can take that.
    async fn edit(&mut self, key: &str, _: Edit<'_>, whole: &Bytes) -> anyhow::Result<Option<u64>> {
        self.put(key, whole).await
    }

    /// Reads a value with the system's strongest consistency.
    fn get(&mut self, key: &str) -> impl Future<Output = anyhow::Result<Bytes>> + Send;
}

pub(crate) trait Watcher: Send + 'static {
    /// Decodes the next change, and returns it with its version.
    fn next(&mut self) -> impl Future<Output = anyhow::Result<(u64, Content)>> + Send;

    fn bytes_received(&self) -> u64;
}

/// Splits a command line in which no argument holds a space.
fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// Formats every member with `each`, and joins the results with commas.
fn listed(all: &[Member], each: impl Fn(&Member) -> String) -> String {
    all.iter().map(each).collect::<Vec<_>>().join(",")
}
