//! HTTP/1.1 and server-sent events.

use std::{fmt::Display, io::Write, net::SocketAddr};

use anyhow::ensure;
use bytes::{Buf, Bytes};
use httparse::Status;
use serde_json::Value;

use super::Buffered;

pub(crate) struct Http {
    socket: Buffered,
    /// Further header lines for the next request, each with its line end.
    headers: Vec<u8>,
}

struct Head {
    status: u16,
    /// The content length, or `None` if the body is chunked.
    length: Option<usize>,
    consul_index: Option<u64>,
}

pub(crate) struct Response {
    pub(crate) body: Bytes,
    pub(crate) consul_index: Option<u64>,
}

fn parse_head(input: &[u8]) -> anyhow::Result<Option<(usize, Head)>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut response = httparse::Response::new(&mut headers);
    let Status::Complete(end) = response.parse(input)? else {
        return Ok(None);
    };
    let number = |name: &str| {
        let header = response
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok()?.parse::<u64>().ok()
    };
    let status = response.code.unwrap_or_default();
    let length = number("content-length").map(|length| length as usize);
    Ok(Some((
        end,
        Head {
            status,
            length,
            consul_index: number("x-consul-index"),
        },
    )))
}

impl Http {
    pub(crate) async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self {
            socket: Buffered::connect(address).await?,
            headers: Vec::new(),
        })
    }

    pub(crate) fn bytes_received(&self) -> u64 {
        self.socket.bytes_received()
    }

    /// Adds a header to the next request.
    pub(crate) fn header(&mut self, name: &str, value: impl Display) -> &mut Self {
        write!(self.headers, "{name}: {value}\r\n").expect("memory takes any write");
        self
    }

    /// Sends a request, and reads the head of the response. Any status but 200 is an error. The target comes in pieces,
    /// which saves joining them first.
    async fn send(&mut self, method: &str, target: &[&str], body: &[u8]) -> anyhow::Result<Head> {
        let output = self.socket.output();
        for piece in [method, " "]
            .iter()
            .chain(target)
            .chain(&[" HTTP/1.1\r\nhost: 127.0.0.1\r\n"])
        {
            output.extend_from_slice(piece.as_bytes());
        }
        output.append(&mut self.headers);
        if method != "GET" {
            write!(output, "content-length: {}\r\n", body.len())?;
        }
        output.extend_from_slice(b"\r\n");
        output.extend_from_slice(body);
        self.socket.flush().await?;
        let (_, head) = self.socket.parse(parse_head).await?;
        ensure!(
            head.status == 200,
            "{method} {} was answered {}: {}",
            target.concat(),
            head.status,
            String::from_utf8_lossy(&self.body(&head).await?)
        );
        Ok(head)
    }

    /// Reads one chunk of a body. The last chunk is empty.
    async fn chunk(&mut self) -> anyhow::Result<Bytes> {
        let size = usize::from_str_radix(str::from_utf8(self.socket.line().await?.trim_ascii())?, 16)?;
        self.socket.payload(size).await
    }

    async fn body(&mut self, head: &Head) -> anyhow::Result<Bytes> {
        if let Some(length) = head.length {
            return self.socket.take(length).await;
        }
        let mut body = Vec::new();
        loop {
            let chunk = self.chunk().await?;
            if chunk.is_empty() {
                return Ok(body.into());
            }
            body.extend_from_slice(&chunk);
        }
    }

    pub(crate) async fn request(&mut self, method: &str, target: &[&str], body: &[u8]) -> anyhow::Result<Response> {
        let head = self.send(method, target, body).await?;
        Ok(Response {
            body: self.body(&head).await?,
            consul_index: head.consul_index,
        })
    }

    /// Makes a request with JSON in both directions. If `body` is null, the request has no body.
    pub(crate) async fn json(&mut self, method: &str, target: &str, body: Value) -> anyhow::Result<Value> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        Ok(serde_json::from_slice(
            &self.request(method, &[target], body.as_bytes()).await?.body,
        )?)
    }

    pub(crate) async fn events(mut self, target: &[&str]) -> anyhow::Result<EventStream> {
        self.header("accept", "text/event-stream");
        ensure!(
            self.send("GET", target, b"").await?.length.is_none(),
            "the answer is not a stream"
        );
        Ok(EventStream {
            http: self,
            pending: Bytes::new(),
        })
    }
}

pub(crate) struct EventStream {
    http: Http,
    pending: Bytes,
}

impl EventStream {
    pub(crate) fn bytes_received(&self) -> u64 {
        self.http.bytes_received()
    }

    async fn line(&mut self) -> anyhow::Result<Bytes> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.pending) {
                let line = self.pending.split_to(end);
                self.pending.advance(1);
                return Ok(line);
            }
            // The partial line is copied out first, so that the socket's buffer can be reused.
            let begun = std::mem::take(&mut self.pending).to_vec();
            let chunk = self.http.chunk().await?;
            ensure!(!chunk.is_empty(), "the stream has ended");
            self.pending = if begun.is_empty() {
                chunk
            } else {
                [&begun[..], &chunk].concat().into()
            };
        }
    }

    /// Returns the next event's type and its one line of data.
    pub(crate) async fn next(&mut self) -> anyhow::Result<(Bytes, Bytes)> {
        let mut kind = Bytes::new();
        let mut data = Bytes::new();
        loop {
            let mut line = self.line().await?;
            if line.starts_with(b"event: ") {
                kind = line.split_off("event: ".len());
            } else if line.starts_with(b"data: ") {
                data = line.split_off("data: ".len());
            } else if line.is_empty() && !data.is_empty() {
                return Ok((kind, data));
            }
        }
    }
}
