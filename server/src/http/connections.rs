//! Accepts connections and speaks HTTP/1.1 or h2c on them.
//!
//! Streams move to a runtime of their own, so a request never queues behind ten thousand wake-ups.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{Method, Request, Version},
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service;
use waypost_api::Code;

use super::{
    App,
    events::{self, Events},
    socket::{self, Socket},
};
use crate::{
    limits::{CONNECTION_IDLE, HTTP2_STREAMS, SHUTDOWN_WAIT},
    refusal::Refusal,
};

/// Connections over the limit that are being told so at once. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 32;

/// The head of a stream's response, and its events.
type Takeover = (Vec<u8>, Events);

pub(crate) struct Server {
    app: Arc<App>,
    router: Router,
    fan_out: Handle,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Serves on the current runtime, and sends streams on `fan_out`.
    pub(crate) fn start(app: App, listener: TcpListener, fan_out: Handle, max_connections: usize) -> Arc<Self> {
        let app = Arc::new(app);
        let server = Arc::new(Self {
            router: super::router(app.clone()),
            app,
            fan_out,
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        tokio::spawn(
            server.stopping.clone().run_until_cancelled_owned(server.clone().accept(listener, max_connections)),
        );
        server
    }

    /// Stops accepting, and gives the requests under way some time to finish.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = timeout(SHUTDOWN_WAIT, self.tasks.wait()).await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, max_connections: usize) {
        let (places, refusals) =
            (Arc::new(Semaphore::new(max_connections)), Arc::new(Semaphore::new(REFUSALS_AT_ONCE)));
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if let Ok(place) = places.clone().try_acquire_owned() {
                self.tasks.spawn(self.clone().connection(stream, place));
            } else if let Ok(place) = refusals.clone().try_acquire_owned() {
                tokio::spawn(refuse(stream, place));
            }
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, place: OwnedSemaphorePermit) -> io::Result<()> {
        stream.set_nodelay(true)?;
        // A token of its own, so that polling it does not contend with every other connection.
        let stopping = self.stopping.child_token();
        let Some(is_http2) = stopping.run_until_cancelled(timeout(CONNECTION_IDLE, opens_with_http2(&stream))).await
        else {
            return Ok(());
        };
        if is_http2?? {
            self.http2(Socket::new(stream), &stopping).await;
            return Ok(());
        }
        match self.http1(Socket::new(stream), &stopping).await {
            (socket, None) => drop(stopping.run_until_cancelled(socket.close_gently()).await),
            (socket, Some((head, events))) => {
                let stream = socket.stream.into_std()?;
                let send = async move {
                    let _place = place;
                    Socket::new(TcpStream::from_std(stream)?).send_events(head, events).await
                };
                self.tasks.spawn_on(send, &self.fan_out);
            }
        }
        Ok(())
    }

    /// Serves requests until the connection ends, or until one asks for a stream.
    async fn http1(self: &Arc<Self>, socket: Socket, stopping: &CancellationToken) -> (Socket, Option<Takeover>) {
        let (takeovers, mut takeover) = mpsc::channel(1);
        let service = service_fn(|request| self.clone().respond(request, Some(takeovers.clone())).boxed());
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(CONNECTION_IDLE);
        let mut connection = builder.serve_connection(TokioIo::new(socket), service);
        let mut stop = std::pin::pin!(stopping.cancelled().fuse());
        let takeover = loop {
            tokio::select! {
                biased;
                _ = &mut connection => break None,
                takeover = takeover.recv() => break takeover,
                () = &mut stop => std::pin::Pin::new(&mut connection).graceful_shutdown(),
            }
        };
        (connection.into_parts().io.into_inner(), takeover)
    }

    async fn http2(self: &Arc<Self>, socket: Socket, stopping: &CancellationToken) {
        let service = service_fn(|request| self.clone().respond(request, None));
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(CONNECTION_IDLE).max_concurrent_streams(HTTP2_STREAMS);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        if stopping.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        takeovers: Option<mpsc::Sender<Takeover>>,
    ) -> Result<Response, Infallible> {
        let (is_get, is_chunkable) = (request.method() == Method::GET, request.version() == Version::HTTP_11);
        let mut response = self.router.clone().call(request).await?;
        self.app.metrics.responded(response.status());
        let Some(events) = events::detach(&mut response).filter(|_| is_get) else { return Ok(response) };
        if let Some(takeovers) = takeovers.filter(|_| is_chunkable) {
            let head = socket::head(&response.into_parts().0, "transfer-encoding: chunked");
            let _ = takeovers.send((head, events)).await;
            // The connection now drops hyper, and this future with it.
            return std::future::pending().await;
        }
        Ok(response.map(|_| super::respond::streamed(&self.fan_out, events)))
    }
}

/// Whether the client starts with HTTP/2's preface. No HTTP/1 method starts the same way.
async fn opens_with_http2(stream: &TcpStream) -> io::Result<bool> {
    let mut start = [0; 3];
    loop {
        let count = stream.peek(&mut start).await?;
        if count == 0 || count == start.len() {
            return Ok(&start == b"PRI");
        }
        // Peeked bytes leave the socket readable, so there is nothing to wait on.
        sleep(Duration::from_millis(50)).await;
    }
}

async fn refuse(mut stream: TcpStream, _place: OwnedSemaphorePermit) -> io::Result<()> {
    let refusal = Refusal::new(
        Code::Overloaded,
        "this member has as many connections as its open-file limit allows; use another member",
    );
    let (parts, body) = refusal.into_response().into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(io::Error::other)?;
    stream.write_all(&[&socket::head(&parts, &format!("content-length: {}", body.len())), &body[..]].concat()).await?;
    Socket::new(stream).close_gently().await;
    Ok(())
}
