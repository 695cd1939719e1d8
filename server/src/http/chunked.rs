//! Sends a stream of events on an HTTP/1.1 connection that has been taken over from hyper.

use std::io::{self, IoSlice, Write};

use axum::http::{header::CONNECTION, response::Parts};
use futures_util::{StreamExt, stream::BoxStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    net::{Connection, move_here},
    service::Chunks,
};

/// Sends a chunked HTTP/1.1 response, each batch of events in one write, until either side
/// ends it. An idle stream holds no buffer, where hyper would keep several kilobytes.
pub(super) async fn send_events(
    mut connection: Connection,
    head: Vec<u8>,
    mut events: BoxStream<'static, Chunks>,
) -> io::Result<()> {
    begin(&mut connection, head).await?;
    let mut ignored = [0; 32];
    loop {
        connection.flush().await?;
        let chunks = tokio::select! {
            biased;
            chunks = events.next() => chunks,
            read = connection.read(&mut ignored) => if read? == 0 { return Ok(()) } else { continue },
        };
        match chunks {
            Some(chunks) => send_chunk(&mut connection, chunks).await?,
            None => return end(&mut connection).await,
        }
    }
}

/// Moves the connection to the current runtime, and sends the head of the response.
pub(super) async fn begin(connection: &mut Connection, head: Vec<u8>) -> io::Result<()> {
    move_here(connection)?;
    connection.write_all(&head).await
}

pub(super) async fn end(connection: &mut Connection) -> io::Result<()> {
    connection.write_all(b"0\r\n\r\n").await?;
    connection.shutdown().await
}

/// Returns the whole chunk in one buffer.
pub(super) fn joined(chunks: &Chunks) -> Vec<u8> {
    let mut chunk = Vec::with_capacity(chunks.len() + 16);
    write!(chunk, "{:x}\r\n", chunks.len()).expect("memory takes any write");
    chunks.pieces().for_each(|piece| chunk.extend_from_slice(piece));
    chunk.extend_from_slice(b"\r\n");
    chunk
}

pub(super) async fn send_chunk(connection: &mut Connection, chunks: Chunks) -> io::Result<()> {
    // The kernel has a shorter path for one buffer.
    if chunks.is_small() {
        return connection.write_all(&joined(&chunks)).await;
    }
    let size = format!("{:x}\r\n", chunks.len());
    let parts = [vec![size.into()], chunks.into_parts(), vec!["\r\n".into()]].concat();
    let mut slices: Vec<IoSlice<'_>> = parts.iter().map(|part| IoSlice::new(part)).collect();
    let mut unsent = &mut slices[..];
    while !unsent.is_empty() {
        let sent = connection.write_vectored(unsent).await?;
        IoSlice::advance_slices(&mut unsent, sent);
    }
    Ok(())
}

/// Returns the head of a chunked response after which the connection closes.
pub(super) fn head(response: &Parts) -> Vec<u8> {
    let mut head = format!(
        "HTTP/1.1 {}\r\nconnection: close\r\ntransfer-encoding: chunked\r\n",
        response.status
    )
    .into_bytes();
    for (name, value) in response.headers.iter().filter(|(name, _)| **name != CONNECTION) {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

#[cfg(test)]
mod tests {
    use tokio::{
        net::{TcpListener, TcpStream},
        time::Instant,
    };

    use super::*;
    use crate::{limits::READER_STALL_TIMEOUT, net::Socket};

    #[tokio::test]
    async fn a_reader_that_takes_nothing_is_cut_off_after_30_s() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut reader = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        reader.write_all(b"GET").await.unwrap();
        let socket = Connection::Left(Socket::open(listener.accept().await.unwrap().0).await.unwrap());
        let endless = futures_util::stream::repeat_with(|| {
            let mut out = Chunks::default();
            out.text(&"x".repeat(100_000));
            out
        });
        tokio::time::pause();
        let started = Instant::now();
        let error = send_events(socket, Vec::new(), endless.boxed()).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert!(started.elapsed() >= READER_STALL_TIMEOUT);
    }
}
