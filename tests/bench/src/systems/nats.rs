//! A NATS key-value bucket: a JetStream stream on three replicas, used as the official clients use it.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Content, Kind, Launch, Scope, System, Tuning, words};
use crate::{
    group::{MEMBERS, Member},
    wire::NatsConnection,
};

const STREAM: &str = "KV_bench";
const SUBJECTS: &str = "$KV.bench.";
const SECOND_NS: u64 = 1_000_000_000;
/// A limit above what any workload needs. The server's default may be lower than that.
const MAX_CONSUMERS: u64 = 10_000_000;
/// How long a call to JetStream's API may take. NATS delivers at most once, so an answer may never come.
const API_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Nats;

/// Converts a key to NATS's form, which has `.` between the segments.
fn dotted(key: &str) -> String {
    key.replace('/', ".")
}

/// Calls JetStream's API.
async fn api(connection: &mut NatsConnection, subject: &str, request: Value) -> anyhow::Result<Value> {
    let request = request.to_string();
    let answer = timeout(
        API_TIMEOUT,
        connection.request(&["$JS.API.", subject], request.as_bytes()),
    )
    .await
    .with_context(|| format!("{subject} was not answered"))??;
    ensure!(answer.headers.is_empty(), "{subject} was answered {:?}", answer.headers);
    let answer: Value = serde_json::from_slice(&answer.payload)?;
    ensure!(answer["error"].is_null(), "{subject} was answered {}", answer["error"]);
    Ok(answer)
}

impl System for Nats {
    type Client = Client;
    type Watcher = Watcher;

    const KIND: Kind = Kind::Nats;

    fn arguments(
        Launch {
            member,
            all,
            tuning,
            dir,
            ..
        }: Launch<'_>,
    ) -> anyhow::Result<Vec<String>> {
        let routes: Vec<_> = all.iter().map(|member| format!("nats://{}", member.peer)).collect();
        let mut settings = json!({
            "server_name": member.name,
            "listen": member.client,
            "jetstream": {"store_dir": member.name},
            "cluster": {"name": "bench", "listen": member.peer, "routes": routes},
        });
        if tuning == Tuning::Durable {
            settings["jetstream"]["sync_interval"] = "always".into();
        }
        std::fs::write(
            dir.join(format!("{}.conf", member.name)),
            serde_json::to_string_pretty(&settings)?,
        )?;
        Ok(words(&format!("--config {}.conf", member.name)))
    }

    async fn prepare(address: SocketAddr) -> anyhow::Result<()> {
        let bucket = json!({
            "name": STREAM, "subjects": [format!("{SUBJECTS}>")], "storage": "file", "num_replicas": MEMBERS,
            "max_msgs_per_subject": 1, "discard": "new", "allow_direct": true, "allow_rollup_hdrs": true,
            "deny_delete": true, "max_consumers": MAX_CONSUMERS,
        });
        api(
            &mut NatsConnection::connect(address).await?,
            &format!("STREAM.CREATE.{STREAM}"),
            bucket,
        )
        .await
        .map(drop)
    }

    /// Returns whether the member leads the stream, because that member takes the writes.
    async fn is_leader(member: &Member) -> anyhow::Result<bool> {
        let mut connection = NatsConnection::connect(member.client).await?;
        let stream = api(&mut connection, &format!("STREAM.INFO.{STREAM}"), json!({})).await?;
        Ok(stream["cluster"]["leader"] == member.name)
    }

    async fn client(address: SocketAddr) -> anyhow::Result<Client> {
        Ok(Client(NatsConnection::connect(address).await?))
    }

    /// Creates an ordered push consumer: unreplicated, in memory, without acknowledgements, and with flow control.
    async fn watcher(address: SocketAddr, scope: &Scope) -> anyhow::Result<Watcher> {
        let filter = match scope {
            Scope::Key(key) => format!("{SUBJECTS}{}", dotted(key)),
            Scope::Prefix(prefix) => format!("{SUBJECTS}{}.>", dotted(prefix)),
        };
        let mut connection = NatsConnection::connect(address).await?;
        let subject = connection.subscribe()?;
        let name = subject.replace('.', "_");
        let consumer = json!({"stream_name": STREAM, "config": {
            "name": name, "deliver_subject": subject, "filter_subject": filter, "deliver_policy": "new",
            "ack_policy": "none", "max_deliver": 1, "num_replicas": 1, "mem_storage": true,
            "flow_control": true, "idle_heartbeat": 5 * SECOND_NS,
        }});
        api(
            &mut connection,
            &format!("CONSUMER.CREATE.{STREAM}.{name}.{filter}"),
            consumer,
        )
        .await?;
        Ok(Watcher(connection))
    }
}

pub(crate) struct Client(NatsConnection);

#[derive(Deserialize)]
struct Stored {
    seq: u64,
}

impl super::Client for Client {
    async fn put(&mut self, key: &str, value: &Bytes) -> anyhow::Result<Option<u64>> {
        let answer = self.0.request(&[SUBJECTS, &dotted(key)], value).await?;
        let stored = serde_json::from_slice(&answer.payload)
            .ok()
            .filter(|Stored { seq }| *seq > 0);
        Ok(Some(
            stored
                .with_context(|| format!("NATS answered {:?} {:?}", answer.headers, answer.payload))?
                .seq,
        ))
    }

    /// Reads from any replica, so the read is not linearizable.
    async fn get(&mut self, key: &str) -> anyhow::Result<Bytes> {
        Ok(self
            .0
            .request(&["$JS.API.DIRECT.GET.", STREAM, ".", SUBJECTS, &dotted(key)], b"")
            .await?
            .payload)
    }
}

pub(crate) struct Watcher(NatsConnection);

/// Parses the stream's sequence number from either form of the subject for acknowledgements.
fn sequence(reply_to: &[u8]) -> Option<u64> {
    let mut tokens = str::from_utf8(reply_to).ok()?.split('.');
    let is_short = tokens.clone().count() == 9;
    tokens.nth(if is_short { 5 } else { 7 })?.parse().ok()
}

impl super::Watcher for Watcher {
    async fn next(&mut self) -> anyhow::Result<(u64, Content)> {
        let message = self.0.next().await?;
        let version = sequence(&message.reply_to).context("a message has no sequence number")?;
        Ok((version, Content::Whole(message.payload)))
    }

    fn bytes_received(&self) -> u64 {
        self.0.bytes_received()
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_is_never_answered_fails() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(b"INFO {}\r\n").await.unwrap();
            stream
        };
        let (_stream, connection) = tokio::join!(server, NatsConnection::connect(listener.local_addr().unwrap()));
        let error = api(&mut connection.unwrap(), "INFO", json!({})).await.unwrap_err();
        assert_eq!(error.to_string(), "INFO was not answered");
    }
}
