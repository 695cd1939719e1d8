//! Waypost, over HTTP/1.1 and server-sent events.

use std::{net::SocketAddr, process::Command};

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    Options, System,
    group::{Group, connect},
};

pub(crate) struct Waypost;

impl System for Waypost {
    type Writer = Connection;
    type Watcher = Watcher;

    const NAME: &str = "Waypost";

    async fn start(options: &Options) -> anyhow::Result<Group> {
        let program = std::path::absolute(&options.waypost)?;
        Group::start::<Self>(|member, all| {
            let peers: Vec<String> = all.iter().map(|peer| format!("{}={}", peer.name, peer.peer)).collect();
            let mut command = Command::new(&program);
            command.args(["serve", "--name", &member.name, "--data-dir", &member.name, "--peers", &peers.join(",")]);
            command.args(["--listen", &member.client.to_string(), "--peer-listen", &member.peer.to_string()]);
            command
        })
        .await
    }

    async fn writer(address: SocketAddr) -> anyhow::Result<Connection> {
        let (sender, connection) = http1::handshake(connect(address).await?).await?;
        tokio::spawn(connection);
        Ok(Connection(sender))
    }

    async fn watcher(address: SocketAddr, key: &str) -> anyhow::Result<Watcher> {
        let body =
            Self::writer(address).await?.send(Method::GET, format!("/v1/watch?prefix={key}"), Bytes::new()).await?;
        let mut watcher = Watcher { body, buffer: BytesMut::new(), is_commit: false };
        while !watcher.line().await?.starts_with(b"id:") {}
        Ok(watcher)
    }
}

pub(crate) struct Connection(http1::SendRequest<Full<Bytes>>);

impl Connection {
    /// A null `body` is none.
    pub(crate) async fn json(&mut self, method: Method, target: String, body: Value) -> anyhow::Result<Value> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        Ok(serde_json::from_slice(&self.send(method, target, body).await?.collect().await?.to_bytes())?)
    }

    async fn send(&mut self, method: Method, target: String, body: Bytes) -> anyhow::Result<Incoming> {
        self.0.ready().await?;
        let request =
            Request::builder().method(method).uri(target).header("host", "127.0.0.1").body(Full::new(body))?;
        let response = self.0.send_request(request).await?;
        ensure!(response.status().is_success(), "Waypost answered {}", response.status());
        Ok(response.into_body())
    }
}

#[derive(Deserialize)]
struct Written {
    version: u64,
}

impl crate::Writer for Connection {
    async fn put(&mut self, key: &str, value: Bytes) -> anyhow::Result<u64> {
        let body = self.send(Method::PUT, format!("/v1/sections/{key}"), value).await?.collect().await?.to_bytes();
        Ok(serde_json::from_slice::<Written>(&body)?.version)
    }
}

pub(crate) struct Watcher {
    body: Incoming,
    buffer: BytesMut,
    is_commit: bool,
}

impl Watcher {
    async fn line(&mut self) -> anyhow::Result<BytesMut> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return Ok(self.buffer.split_to(end + 1));
            }
            let frame = self.body.frame().await.context("the stream has ended")??;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}

#[derive(Deserialize)]
struct Commit<'a> {
    #[serde(borrow)]
    changes: [Change<'a>; 1],
}

#[derive(Deserialize)]
struct Change<'a> {
    version: u64,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl crate::Watcher for Watcher {
    async fn next(&mut self) -> anyhow::Result<(u64, usize)> {
        loop {
            let line = self.line().await?;
            if let Some(kind) = line.strip_prefix(b"event: ") {
                self.is_commit = kind == b"commit\n";
            } else if let Some(data) = line.strip_prefix(b"data: ").filter(|_| self.is_commit) {
                let Commit { changes: [change] } = serde_json::from_slice(data)?;
                return Ok((change.version, change.value.get().len()));
            }
        }
    }
}
