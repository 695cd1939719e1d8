//! Waypost, over HTTP/1.1 and server-sent events, with its default settings.

use std::net::SocketAddr;

use anyhow::{bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use waypost_client::api::Cursor;

use super::{Content, Edit, Kind, Launch, Registry, Scope, System, Tuning, host, listed, words};
use crate::{
    group::{Group, Member},
    script::value,
    wire::{EventStream, Http},
};

/// The sections in each txn of [`Waypost::load`], which is half of what a txn may hold.
const SECTIONS_PER_TXN: usize = 5000;

pub(crate) struct Waypost;

#[derive(Deserialize)]
pub(crate) struct Status {
    role: String,
    term: u64,
    pub(crate) cursor: String,
    oldest_cursor: String,
    pub(crate) digest: String,
    pub(crate) sections: usize,
    pub(crate) watchers: usize,
}

impl Waypost {
    async fn get(address: SocketAddr, target: &str) -> anyhow::Result<Bytes> {
        Ok(Http::connect(address).await?.request("GET", &[target], b"").await?.body)
    }

    pub(crate) async fn ready(address: SocketAddr) -> anyhow::Result<()> {
        Self::get(address, "/readyz").await.map(drop)
    }

    pub(crate) async fn snapshot(address: SocketAddr) -> anyhow::Result<Bytes> {
        Self::get(address, "/v1/snapshot").await
    }

    pub(crate) async fn status(address: SocketAddr) -> anyhow::Result<Status> {
        Ok(serde_json::from_slice(&Self::get(address, "/v1/status").await?)?)
    }

    pub(crate) async fn statuses(group: &Group) -> anyhow::Result<Vec<Status>> {
        try_join_all(group.members.iter().map(|member| Self::status(member.client))).await
    }

    /// Returns the highest Raft term of any member. Every election raises it.
    pub(crate) async fn term(group: &Group) -> anyhow::Result<u64> {
        Ok(Self::statuses(group)
            .await?
            .iter()
            .map(|status| status.term)
            .max()
            .unwrap_or_default())
    }

    /// Writes the first `count` values, each under the name for its number.
    pub(crate) async fn load(address: SocketAddr, count: usize, name: impl Fn(usize) -> String) -> anyhow::Result<()> {
        Self::load_sections(address, count, |number| (name(number), value(number))).await
    }

    /// Writes the name and the value that `section` gives for each number below `count`, in a few large txns.
    pub(crate) async fn load_sections(
        address: SocketAddr,
        count: usize,
        section: impl Fn(usize) -> (String, Bytes),
    ) -> anyhow::Result<()> {
        let mut http = Http::connect(address).await?;
        for first in (0..count).step_by(SECTIONS_PER_TXN) {
            let op = |number| {
                let (name, value) = section(number);
                [
                    br#"{"op":"put","name":""#,
                    name.as_bytes(),
                    br#"","value":"#,
                    &value,
                    b"}",
                ]
                .concat()
            };
            let ops: Vec<_> = (first..count.min(first + SECTIONS_PER_TXN)).map(op).collect();
            http.request(
                "POST",
                &["/v1/txn"],
                &[br#"{"ops":["#, &ops.join(&b',')[..], b"]}"].concat(),
            )
            .await?;
        }
        Ok(())
    }
}

impl System for Waypost {
    type Client = Client;
    type Watcher = Watcher;

    const KIND: Kind = Kind::Waypost;

    fn arguments(
        Launch {
            member, all, tuning, ..
        }: Launch<'_>,
    ) -> anyhow::Result<Vec<String>> {
        let Member { name, client, peer, .. } = member;
        let peers = listed(all, |member| format!("{}={}", member.name, member.peer));
        let mut arguments = words(&format!(
            "serve --name {name} --data-dir {name} --listen {client} --peer-listen {peer} --peers {peers}"
        ));
        match tuning {
            Tuning::Dns => arguments.push(format!("--dns-listen={}", member.dns)),
            Tuning::ConsulApi => arguments.push(format!("--consul-listen={}", member.extra)),
            _ => {}
        }
        Ok(arguments)
    }

    async fn is_leader(member: &Member) -> anyhow::Result<bool> {
        Ok(Self::status(member.client).await?.role == "leader")
    }

    async fn is_dropping_old_data(address: SocketAddr, key: &str) -> anyhow::Result<bool> {
        #[derive(Deserialize)]
        struct History {
            complete: bool,
        }
        let oldest: Cursor = Self::status(address).await?.oldest_cursor.parse()?;
        let history: History = serde_json::from_slice(&Self::get(address, &format!("/v1/history/{key}")).await?)?;
        Ok(oldest.commit() > 0 && !history.complete)
    }

    async fn client(address: SocketAddr) -> anyhow::Result<Client> {
        Ok(Client(Http::connect(address).await?))
    }

    async fn watcher(address: SocketAddr, scope: &Scope) -> anyhow::Result<Watcher> {
        let (Scope::Key(prefix) | Scope::Prefix(prefix)) = scope;
        let mut events = Http::connect(address)
            .await?
            .events(&["/v1/watch?delta=true&prefix=", prefix])
            .await?;
        ensure!(
            events.next().await?.0 == "snapshot",
            "a watch did not begin with a snapshot"
        );
        Ok(Watcher(events))
    }
}

impl Registry for Waypost {
    const DOMAIN: &str = "service.waypost";

    async fn register(http: &mut Http, service: &str, endpoint: usize, port: u16) -> anyhow::Result<()> {
        let body = format!(r#"{{"address":"{}:{port}"}}"#, host(endpoint));
        write(http, "PUT", &format!("services/{service}/h{endpoint}"), body.as_bytes())
            .await
            .map(drop)
    }

    async fn poll(http: &mut Http, service: &str, position: &mut Option<String>) -> anyhow::Result<Bytes> {
        #[derive(Deserialize)]
        struct Answer {
            cursor: String,
        }
        let wait = position
            .as_ref()
            .map(|cursor| format!("&delta=true&wait=5m&cursor={cursor}"));
        let target = [
            "/v1/services/",
            service,
            "?consistency=local",
            wait.as_deref().unwrap_or_default(),
        ];
        let body = http.request("GET", &target, b"").await?.body;
        *position = Some(serde_json::from_slice::<Answer>(&body)?.cursor);
        Ok(body)
    }
}

pub(crate) struct Client(Http);

#[derive(Deserialize)]
struct Written {
    version: u64,
}

#[derive(Deserialize)]
struct Section<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
}

/// Writes a section with an idempotency key, as the Rust client does.
async fn write(http: &mut Http, method: &str, name: &str, body: &[u8]) -> anyhow::Result<Option<u64>> {
    http.header("idempotency-key", format_args!("{:032x}", fastrand::u128(..)));
    let answer = http.request(method, &["/v1/sections/", name], body).await?;
    Ok(Some(serde_json::from_slice::<Written>(&answer.body)?.version))
}

impl super::Client for Client {
    async fn put(&mut self, key: &str, value: &Bytes) -> anyhow::Result<Option<u64>> {
        write(&mut self.0, "PUT", key, value).await
    }

    async fn edit(&mut self, key: &str, edit: Edit<'_>, _: &Bytes) -> anyhow::Result<Option<u64>> {
        write(
            &mut self.0,
            "PATCH",
            key,
            &[b"{\"", edit.field.as_bytes(), b"\":", edit.value, b"}"].concat(),
        )
        .await
    }

    async fn get(&mut self, key: &str) -> anyhow::Result<Bytes> {
        let body = self.0.request("GET", &["/v1/sections/", key], b"").await?.body;
        let Section { value } = serde_json::from_str(str::from_utf8(&body)?)?;
        Ok(body.slice_ref(value.get().as_bytes()))
    }
}

pub(crate) struct Watcher(EventStream);

#[derive(Deserialize)]
struct Commit<'a> {
    #[serde(borrow)]
    changes: [Change<'a>; 1],
}

#[derive(Deserialize)]
struct Change<'a> {
    version: u64,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    patch: Option<&'a RawValue>,
}

impl super::Watcher for Watcher {
    async fn next(&mut self) -> anyhow::Result<(u64, Content)> {
        loop {
            let (kind, data) = self.0.next().await?;
            if kind == "progress" {
                continue;
            }
            ensure!(
                kind == "commit",
                "a watcher got {kind:?} in place of a commit: {data:?}"
            );
            let Commit { changes: [change] } = serde_json::from_str(str::from_utf8(&data)?)?;
            let bytes = |json: &RawValue| data.slice_ref(json.get().as_bytes());
            return match (change.value, change.patch) {
                (Some(value), None) => Ok((change.version, Content::Whole(bytes(value)))),
                (None, Some(patch)) => Ok((change.version, Content::Patch(bytes(patch)))),
                _ => bail!("a change is neither a put nor a patch"),
            };
        }
    }

    fn bytes_received(&self) -> u64 {
        self.0.bytes_received()
    }
}
