//! etcd, over gRPC, with its default settings.
//!
//! The few messages that are needed go straight over hyper's HTTP/2, which costs the shared cores
//! less than a full gRPC client would.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, process::Command};

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2,
};
use hyper_util::rt::TokioExecutor;
use prost::Message;

use crate::{
    Options, System,
    group::{Group, connect},
};

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

#[derive(Message)]
struct PutResponse {
    #[prost(message, required, tag = 1)]
    header: Header,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 3)]
    revision: u64,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, required, tag = 1)]
    create: WatchCreateRequest,
}

#[derive(Message)]
struct WatchCreateRequest {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(bool, tag = 3)]
    created: bool,
    #[prost(message, repeated, tag = 11)]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(message, required, tag = 2)]
    kv: KeyValue,
}

#[derive(Message)]
struct KeyValue {
    #[prost(uint64, tag = 3)]
    mod_revision: u64,
    #[prost(bytes = "bytes", tag = 5)]
    value: Bytes,
}

pub(crate) struct Etcd;

impl System for Etcd {
    type Writer = Connection;
    type Watcher = Watcher;

    const NAME: &str = "etcd";

    async fn start(options: &Options) -> anyhow::Result<Group> {
        Group::start::<Self>(|member, all| {
            let peers: Vec<String> = all.iter().map(|peer| format!("{}=http://{}", peer.name, peer.peer)).collect();
            let (client, peer) = (format!("http://{}", member.client), format!("http://{}", member.peer));
            let mut command = Command::new(&options.etcd);
            command.args(["--name", &member.name, "--data-dir", &member.name, "--initial-cluster", &peers.join(",")]);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            // Otherwise it logs a line for each slow request, which is most of them under load.
            command.args(["--log-level", "error"]);
            command
        })
        .await
    }

    async fn writer(address: SocketAddr) -> anyhow::Result<Connection> {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), connect(address).await?).await?;
        tokio::spawn(connection);
        Ok(Connection(sender))
    }

    async fn watcher(address: SocketAddr, key: &str) -> anyhow::Result<Watcher> {
        let create = framed(&WatchRequest { create: WatchCreateRequest { key: key.into() } });
        let stays_open = stream::iter([Ok(Frame::data(create))]).chain(stream::pending());
        let mut connection = Self::writer(address).await?;
        let mut replies = connection.call("Watch/Watch", StreamBody::new(stays_open).boxed_unsync()).await?;
        ensure!(replies.next::<WatchResponse>().await?.created, "etcd did not create the watch");
        Ok(Watcher { replies, events: VecDeque::new(), _connection: connection })
    }
}

fn framed(message: &impl Message) -> Bytes {
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len() as u32);
    frame.extend(message.encode_to_vec());
    frame.into()
}

pub(crate) struct Connection(http2::SendRequest<UnsyncBoxBody<Bytes, Infallible>>);

impl Connection {
    async fn call(&mut self, method: &str, body: UnsyncBoxBody<Bytes, Infallible>) -> anyhow::Result<Replies> {
        let request = Request::post(format!("http://127.0.0.1/etcdserverpb.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let response = self.0.send_request(request.body(body)?).await?;
        ensure!(
            !response.headers().contains_key("grpc-status"),
            "etcd answered {:?}",
            response.headers().get("grpc-message")
        );
        Ok(Replies { body: response.into_body(), buffer: BytesMut::new() })
    }
}

struct Replies {
    body: Incoming,
    buffer: BytesMut,
}

impl Replies {
    async fn next<M: Message + Default>(&mut self) -> anyhow::Result<M> {
        loop {
            if let Some(length) = self
                .buffer
                .get(1..5)
                .map(|mut bytes| bytes.get_u32() as usize)
                .filter(|length| self.buffer.len() >= 5 + length)
            {
                self.buffer.advance(5);
                return Ok(M::decode(self.buffer.split_to(length).freeze())?);
            }
            let frame = self.body.frame().await.context("the call has ended")??;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}

impl crate::Writer for Connection {
    async fn put(&mut self, key: &str, value: Bytes) -> anyhow::Result<u64> {
        let mut replies =
            self.call("KV/Put", Full::new(framed(&PutRequest { key: key.into(), value })).boxed_unsync()).await?;
        let revision = replies.next::<PutResponse>().await?.header.revision;
        // Leaving the trailers unread would cost etcd a reset of the stream.
        replies.body.collect().await?;
        Ok(revision)
    }
}

pub(crate) struct Watcher {
    replies: Replies,
    events: VecDeque<Event>,
    _connection: Connection,
}

impl crate::Watcher for Watcher {
    async fn next(&mut self) -> anyhow::Result<(u64, usize)> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok((event.kv.mod_revision, event.kv.value.len()));
            }
            self.events = self.replies.next::<WatchResponse>().await?.events.into();
        }
    }
}
