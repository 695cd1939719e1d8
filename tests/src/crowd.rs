//! Many requests at once, over a few HTTP/2 connections.

use std::{collections::BTreeMap, net::SocketAddr};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::soon;

/// The clients of one token, or of none.
pub struct Crowd {
    connections: Vec<http2::SendRequest<Full<Bytes>>>,
    secret: Option<String>,
}

impl Crowd {
    pub async fn at(address: SocketAddr, secret: Option<&str>) -> Self {
        let connect = async |_| {
            let socket = TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket))
                .await
                .unwrap();
            tokio::spawn(connection);
            sender
        };
        Self {
            connections: join_all((0..12).map(connect)).await,
            secret: secret.map(String::from),
        }
    }

    /// Sends one request, and returns the head of its answer.
    pub async fn open(&self, method: &str, target: &str, body: impl Into<Bytes>) -> Response<Incoming> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://localhost{target}"));
        if let Some(secret) = &self.secret {
            request = request.header("authorization", format!("Bearer {secret}"));
        }
        let mut sender = self.connections[fastrand::usize(..self.connections.len())].clone();
        soon(
            target,
            sender.send_request(request.body(Full::new(body.into())).unwrap()),
        )
        .await
        .unwrap()
    }

    /// Sends a request for each target and body, `at_once` at a time. Returns how many got each status.
    pub async fn send(
        &self,
        method: &str,
        at_once: usize,
        requests: impl Iterator<Item = (String, Bytes)>,
    ) -> BTreeMap<u16, u64> {
        let send = async |(target, body): (String, Bytes)| {
            let (head, mut body) = self.open(method, &target, body).await.into_parts();
            while let Some(frame) = soon(&target, body.frame()).await {
                frame.unwrap();
            }
            head.status.as_u16()
        };
        let mut answers = stream::iter(requests).map(send).buffer_unordered(at_once);
        let mut statuses = BTreeMap::new();
        while let Some(status) = answers.next().await {
            *statuses.entry(status).or_default() += 1;
        }
        statuses
    }
}
