//! A client's socket: it cuts off readers that stall, and can carry a stream without hyper.

use std::{
    io::{self, IoSlice},
    os::fd::AsFd,
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::http::response::Parts;
use futures_util::StreamExt;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::events::Events;
use crate::{
    feed::Chunks,
    limits::{LINGER, READER_STALL},
};

pub(super) struct Socket {
    stream: TcpStream,
    /// Runs while writes make no progress.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, stall: None }
    }
}

/// A socket, with or without TLS on it.
pub(super) type Connection = Either<Socket, Box<TlsStream<Socket>>>;

/// Has the current runtime drive it from now on. TLS cannot be taken apart and put together again,
/// so the socket under it is replaced with a duplicate.
pub(super) fn move_here(connection: &mut Connection) -> io::Result<()> {
    let socket = match connection {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_mut().0,
    };
    *socket = Socket::new(TcpStream::from_std(socket.stream.as_fd().try_clone_to_owned()?.into())?);
    Ok(())
}

/// Closing with input unread sends a reset, which can destroy an answer that the client has
/// not read yet, such as the 413 for the body that it is still sending.
pub(super) async fn close_gently(mut connection: Connection) {
    let _ = connection.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut connection, &mut tokio::io::sink())).await;
}

/// Sends a chunked HTTP/1.1 response, each batch of events in one write, until either side
/// ends it. An idle stream holds no buffer, where hyper would keep several kilobytes.
pub(super) async fn send_events(connection: &mut Connection, head: Vec<u8>, mut events: Events) -> io::Result<()> {
    connection.write_all(&head).await?;
    drop(head);
    let mut ignored = [0; 32];
    loop {
        connection.flush().await?;
        let chunks = tokio::select! {
            biased;
            chunks = events.next() => chunks,
            read = connection.read(&mut ignored) => if read? == 0 { return Ok(()) } else { continue },
        };
        let Some(chunks) = chunks else {
            connection.write_all(b"0\r\n\r\n").await?;
            return connection.shutdown().await;
        };
        send_chunk(connection, chunks).await?;
    }
}

async fn send_chunk(connection: &mut Connection, chunks: Chunks) -> io::Result<()> {
    let size = format!("{:x}\r\n", chunks.len());
    // The kernel has a shorter path for one buffer.
    if let Some(small) = chunks.as_small() {
        return connection.write_all(&[size.as_bytes(), small, b"\r\n"].concat()).await;
    }
    let parts = [vec![size.into()], chunks.into_parts(), vec!["\r\n".into()]].concat();
    let mut slices: Vec<IoSlice<'_>> = parts.iter().map(|part| IoSlice::new(part)).collect();
    let mut unsent = &mut slices[..];
    while !unsent.is_empty() {
        let sent = connection.write_vectored(unsent).await?;
        IoSlice::advance_slices(&mut unsent, sent);
    }
    Ok(())
}

/// The head of a chunked response after which the connection closes.
pub(super) fn head(response: &Parts) -> Vec<u8> {
    let mut head =
        format!("HTTP/1.1 {}\r\nconnection: close\r\ntransfer-encoding: chunked\r\n", response.status).into_bytes();
    for (name, value) in &response.headers {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Socket {
    fn unless_stalled(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(READER_STALL))).as_mut().poll(context));
        // A reset frees the kernel's buffer too, which a close would leave waiting for the reader.
        let _ = self.stream.set_zero_linger();
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.unless_stalled(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.unless_stalled(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{net::TcpListener, time::Instant};

    use super::*;

    #[tokio::test]
    async fn a_reader_that_takes_nothing_is_cut_off_after_30_s() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _reader = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut socket = Either::Left(Socket::new(listener.accept().await.unwrap().0));
        let endless = futures_util::stream::repeat_with(|| {
            let mut out = Chunks::default();
            out.text(&"x".repeat(100_000));
            out
        });
        tokio::time::pause();
        let started = Instant::now();
        let error = send_events(&mut socket, Vec::new(), endless.boxed()).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert!(started.elapsed() >= READER_STALL);
    }
}
