//! Accepts connections and speaks HTTP/1.1 or HTTP/2 on them, with or without TLS.
//!
//! Streams move to a runtime of their own, so a request never queues behind ten thousand wake-ups.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    body::Body,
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
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::{either::Either, sync::CancellationToken, task::TaskTracker};

use super::{
    App, Routes,
    events::{self, Events},
    gate::{self, Full},
    http2::Activity,
    socket::{self, Connection, Socket},
    turn_away,
};
use crate::{
    limits::{HANDSHAKE_WAIT, HEAD_BYTES, HTTP2_STREAMS, LINGER, SHUTDOWN_WAIT},
    refusal::Refusal,
};

/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

/// The head of a stream's response, and its events.
type Takeover = (Vec<u8>, Events);

/// How much a member takes on.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) connections: usize,
    /// Connections beyond those that are being told so at once. Any more wait in the kernel's queue.
    pub(crate) refusals: usize,
    /// On all HTTP/2 connections together. On HTTP/1.1 each request has a connection.
    pub(crate) http2_requests: usize,
    /// How long a connection may idle, or take over its headers.
    pub(crate) idle_timeout: Duration,
}

pub(crate) struct Server {
    http2_places: Arc<Semaphore>,
    app: Arc<App>,
    routes: Routes,
    fan_out: Handle,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Serves on the current runtime, and sends streams on `fan_out`.
    pub(crate) fn start(app: App, listener: TcpListener, fan_out: Handle) -> Arc<Self> {
        let app = Arc::new(app);
        tokio::spawn(super::caller::review_watchers(app.clone()));
        let server = Arc::new(Self {
            http2_places: Arc::new(Semaphore::new(app.capacity.http2_requests)),
            routes: Routes::new(app.clone()),
            app,
            fan_out,
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        tokio::spawn(server.stopping.clone().run_until_cancelled_owned(server.clone().accept(listener)));
        server
    }

    /// Stops accepting, and gives the requests under way some time to finish.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = timeout(SHUTDOWN_WAIT, self.tasks.wait()).await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (places, refusals) = (
            Arc::new(Semaphore::new(self.app.capacity.connections)),
            Arc::new(Semaphore::new(self.app.capacity.refusals)),
        );
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            tokio::select! {
                biased;
                Ok(place) = places.clone().acquire_owned() => drop(self.tasks.spawn(self.clone().connection(stream, place))),
                Ok(place) = refusals.clone().acquire_owned() => drop(tokio::spawn(self.clone().turn_away(stream, place))),
            }
        }
    }

    /// Also returns whether the client speaks HTTP/2.
    async fn open(&self, stream: TcpStream) -> io::Result<(Connection, bool)> {
        stream.set_nodelay(true)?;
        // Only a saving, so a kernel that lacks the option is no reason to refuse the client.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(crate::limits::UNSENT_BYTES);
        let start = first_bytes(&stream).await?;
        let socket = Socket::new(stream);
        // No HTTP/1 method starts as HTTP/2's preface does.
        let Some(tls) = &self.app.security.tls else { return Ok((Either::Left(socket), &start == b"PRI")) };
        if start[0] != TLS_HANDSHAKE {
            let refuse =
                |_| async { Ok(Refusal::invalid("this server speaks TLS; use https://").into_response()) }.boxed();
            turn_away::http1(Either::Left(socket), refuse).await;
            return Err(io::ErrorKind::InvalidData.into());
        }
        let stream = timeout(HANDSHAKE_WAIT, Box::pin(tls.get().acceptor.accept(socket))).await??;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Either::Right(Box::new(stream)), is_http2))
    }

    async fn turn_away(self: Arc<Self>, stream: TcpStream, _place: OwnedSemaphorePermit) -> io::Result<()> {
        // Clients take an answer before their request for a broken connection, so a silent one is just closed.
        let (connection, is_http2) = timeout(LINGER, self.open(stream)).await??;
        let answer = |request| self.clone().respond(request, Some(Full::Connections), None).boxed();
        if is_http2 {
            turn_away::http2(connection, answer).await;
        } else {
            turn_away::http1(connection, answer).await;
        }
        Ok(())
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, place: OwnedSemaphorePermit) -> io::Result<()> {
        // A token of its own, so that polling it does not contend with every other connection.
        let stopping = self.stopping.child_token();
        let Some(opened) =
            stopping.run_until_cancelled(timeout(self.app.capacity.idle_timeout, self.open(stream))).await
        else {
            return Ok(());
        };
        let (connection, is_http2) = opened??;
        if is_http2 {
            self.http2(connection, &stopping).await;
            return Ok(());
        }
        match self.http1(connection, &stopping).await {
            (connection, None) => drop(stopping.run_until_cancelled(socket::close_gently(connection)).await),
            (mut connection, Some((head, events))) => {
                let send = async move {
                    let _place = place;
                    socket::move_here(&mut connection)?;
                    socket::send_events(&mut connection, head, events).await
                };
                self.tasks.spawn_on(send, &self.fan_out);
            }
        }
        Ok(())
    }

    /// Serves requests until the connection ends, or until one asks for a stream.
    async fn http1(
        self: &Arc<Self>,
        socket: Connection,
        stopping: &CancellationToken,
    ) -> (Connection, Option<Takeover>) {
        let (takeovers, mut takeover) = mpsc::channel(1);
        let service = service_fn(|request| self.clone().respond(request, None, Some(takeovers.clone())).boxed());
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.app.capacity.idle_timeout).max_buf_size(HEAD_BYTES);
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

    async fn http2(self: &Arc<Self>, socket: Connection, stopping: &CancellationToken) {
        let (activity, idle_timeout) = (Activity::new(), self.app.capacity.idle_timeout);
        let service = service_fn(|request: Request<Incoming>| {
            let (server, permit) = (self.clone(), self.http2_places.clone().try_acquire_owned().ok());
            let full = permit.is_none().then_some(Full::Requests);
            let place = activity.begin(permit);
            async move {
                // Boxed, so that a request that is turned away costs little.
                let response = Box::pin(server.respond(request, full, None)).await?;
                Ok::<_, Infallible>(response.map(|body| place.hold_for(body)))
            }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(idle_timeout).max_concurrent_streams(HTTP2_STREAMS);
        builder.max_header_list_size(HEAD_BYTES as u32);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            _ = &mut connection => return,
            () = stopping.cancelled() => {}
            () = activity.idle(idle_timeout) => {}
        }
        connection.as_mut().graceful_shutdown();
        // A request may have crossed with the goodbye.
        tokio::select! {
            _ = connection => {}
            () = async { sleep(LINGER).await; activity.idle(LINGER).await } => {}
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        full: Option<Full>,
        takeovers: Option<mpsc::Sender<Takeover>>,
    ) -> Result<Response, Infallible> {
        let (method, is_chunkable) = (request.method().clone(), request.version() == Version::HTTP_11);
        let mut response = gate::admit(&self.app, request.map(Body::new), full, &self.routes).await;
        self.app.metrics.responded(response.status());
        // On HTTP/2, hyper would send the body of a refusal that no route has seen.
        if method == Method::HEAD {
            *response.body_mut() = Body::empty();
        }
        let Some(events) = events::detach(&mut response).filter(|_| method == Method::GET) else { return Ok(response) };
        if let Some(takeovers) = takeovers.filter(|_| is_chunkable) {
            let head = socket::head(&response.into_parts().0);
            let _ = takeovers.send((head, events)).await;
            // The connection now drops hyper, and this future with it.
            return std::future::pending().await;
        }
        Ok(response.map(|_| super::respond::streamed(&self.fan_out, events)))
    }
}

/// Looks at them without taking them.
async fn first_bytes(stream: &TcpStream) -> io::Result<[u8; 3]> {
    let mut start = [0; 3];
    loop {
        let count = stream.peek(&mut start).await?;
        if count == 0 || count == start.len() {
            return Ok(start);
        }
        // Peeked bytes leave the socket readable, so there is nothing to wait on.
        sleep(Duration::from_millis(50)).await;
    }
}
