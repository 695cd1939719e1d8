//! Accepts connections and speaks HTTP/1.1 or HTTP/2 on them, with or without TLS.
//!
//! Streams move to a runtime of their own, so a request never queues behind ten thousand wake-ups.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Instant};

use axum::{
    Router,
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
use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};
use tokio::{
    net::TcpStream,
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::{either::Either, sync::CancellationToken, task::TaskTracker};

use super::{
    admission::{Arrival, ConnectionOwner, Overload},
    app::{App, HttpConfig},
    chunked,
    events::{self, Events},
    foreign::ForeignApi,
    http2::Activity,
    middleware, respond, routes, turn_away, watch_stream,
};
use crate::{
    error::ApiError,
    limits::{
        LINGER_TIMEOUT, MAX_HEAD_BYTES, MAX_HTTP2_STREAMS, SHUTDOWN_TIMEOUT, TLS_HANDSHAKE_TIMEOUT,
        UNCLAIMED_CONNECTION_TIMEOUT,
    },
    metrics,
    net::{Accepted, Connection, ConnectionLimiter, Occupancy, Security, Socket, close_gently},
    service::Service,
};

/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

/// The head of a stream's response, and its events. The connection is taken from hyper to send them.
type Takeover = (Vec<u8>, Events);

#[derive(PartialEq)]
enum Protocol {
    Http1,
    Http2,
}

/// Cloning it shares its limits, its metrics and its tasks.
#[derive(Clone)]
pub(crate) struct Server {
    app: Arc<App>,
    router: Router,
    security: Arc<Security>,
    occupancy: Occupancy,
    /// Each open HTTP/2 request holds one permit.
    http2_requests: Arc<Semaphore>,
    /// The runtime that sends streams.
    fan_out: Handle,
    responses: Family<[(&'static str, u16); 1], Counter>,
    request_seconds: Family<[(&'static str, &'static str); 1], Histogram>,
    stopping: CancellationToken,
    /// The tasks of the connections that were admitted.
    tasks: TaskTracker,
}

impl Server {
    /// Serves the connections of `limiter` on the current runtime, and sends streams on `fan_out`.
    pub(crate) fn start(
        service: Arc<Service>,
        config: HttpConfig,
        foreign: ForeignApi,
        security: Arc<Security>,
        limiter: ConnectionLimiter,
        fan_out: Handle,
    ) -> Arc<Self> {
        let app = Arc::new(App {
            service,
            config,
            foreign: Arc::new(foreign),
            speaks_foreign: false,
        });
        let server = Arc::new(Self {
            router: routes::router(app.clone()),
            http2_requests: Arc::new(Semaphore::new(app.config.max_http2_requests)),
            app,
            security,
            occupancy: limiter.occupancy(),
            fan_out,
            responses: metrics::register("http_responses", "HTTP responses by status", Family::default()),
            request_seconds: metrics::register(
                "request_seconds",
                "From a request's head to its answer's, by route",
                Family::new_with_constructor(metrics::seconds_histogram),
            ),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        server.clone().start_accepting(limiter);
        server
    }

    /// Serves the foreign API on the connections of `limiter`, until this server stops.
    pub(crate) fn serve_foreign(&self, limiter: ConnectionLimiter) {
        let app = Arc::new(App {
            service: self.app.service.clone(),
            config: self.app.config.clone(),
            foreign: self.app.foreign.clone(),
            speaks_foreign: true,
        });
        Arc::new(Self { app, ..self.clone() }).start_accepting(limiter);
    }

    fn start_accepting(self: Arc<Self>, limiter: ConnectionLimiter) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(self.accept(limiter)));
    }

    /// Stops accepting, and gives the requests under way some time to finish.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = timeout(SHUTDOWN_TIMEOUT, self.tasks.wait()).await;
    }

    async fn accept(self: Arc<Self>, limiter: ConnectionLimiter) {
        loop {
            match limiter.accept().await {
                Accepted::Admitted(stream, permit) => self.tasks.spawn(self.clone().serve(stream, permit)),
                Accepted::OverLimit(stream, permit) => tokio::spawn(self.clone().turn_away(stream, permit)),
            };
        }
    }

    /// Runs the TLS handshake if TLS is on, and finds out which protocol the client speaks.
    async fn open(&self, stream: TcpStream) -> io::Result<(Connection, Protocol)> {
        let socket = Socket::open(stream).await?;
        let prefix = socket.prefix();
        let Some(tls) = &self.security.tls else {
            // No HTTP/1 method starts as HTTP/2's preface does.
            let protocol = if &prefix == b"PRI" {
                Protocol::Http2
            } else {
                Protocol::Http1
            };
            return Ok((Either::Left(socket), protocol));
        };
        if prefix[0] != TLS_HANDSHAKE {
            let refuse =
                |_| async { Ok(ApiError::invalid("this server speaks TLS; use https://").into_response()) }.boxed();
            turn_away::http1(Either::Left(socket), refuse).await;
            return Err(io::ErrorKind::InvalidData.into());
        }
        let stream = timeout(TLS_HANDSHAKE_TIMEOUT, Box::pin(tls.get().acceptor.accept(socket))).await??;
        let protocol = if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            Protocol::Http2
        } else {
            Protocol::Http1
        };
        Ok((Either::Right(Box::new(stream)), protocol))
    }

    /// Tells a client over the connection limit to go elsewhere, unless it probes, renews, or is an admin.
    async fn turn_away(self: Arc<Self>, stream: TcpStream, _permit: OwnedSemaphorePermit) -> io::Result<()> {
        let address = stream.peer_addr()?;
        // A client that sends nothing is just closed, since it would take an early answer for a broken connection.
        let (connection, protocol) = timeout(LINGER_TIMEOUT, self.open(stream)).await??;
        let answer = |request| {
            self.clone()
                .respond(request, address, Arrival::OverLimit(Overload::Connections), None)
                .boxed()
        };
        match protocol {
            Protocol::Http1 => turn_away::http1(connection, answer).await,
            Protocol::Http2 => turn_away::http2(connection, answer).await,
        }
        Ok(())
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, permit: OwnedSemaphorePermit) -> io::Result<()> {
        // The connection polls a token of its own, so that it does not contend with every other connection.
        let stopping = self.stopping.child_token();
        let owner = ConnectionOwner::default();
        tokio::select! {
            biased;
            served = self.serve_until(stream, permit, &owner, &stopping) => served,
            never = self.evict_if_unclaimed(&owner, &stopping) => match never {},
        }
    }

    /// Stops a connection that counts against no token, once connections are scarce. Otherwise a program that leaks
    /// connections before it uses them could take them all.
    async fn evict_if_unclaimed(&self, owner: &ConnectionOwner, stopping: &CancellationToken) -> Infallible {
        while !self.app.service.is_open() && !owner.is_known() && !stopping.is_cancelled() {
            Box::pin(sleep(UNCLAIMED_CONNECTION_TIMEOUT)).await;
            if !self.app.service.is_open() && !owner.is_known() && self.occupancy.is_crowded() {
                stopping.cancel();
            }
        }
        std::future::pending().await
    }

    async fn serve_until(
        self: &Arc<Self>,
        stream: TcpStream,
        permit: OwnedSemaphorePermit,
        owner: &ConnectionOwner,
        stopping: &CancellationToken,
    ) -> io::Result<()> {
        let address = stream.peer_addr()?;
        let opening = timeout(self.app.config.idle_timeout, self.open(stream));
        let Some(opened) = stopping.run_until_cancelled(opening).await else {
            return Ok(());
        };
        let (connection, protocol) = opened??;
        if protocol == Protocol::Http2 {
            self.http2(connection, address, owner, stopping).await;
            return Ok(());
        }
        match self.http1(connection, address, owner, stopping).await {
            (connection, None) => drop(stopping.run_until_cancelled(close_gently(connection)).await),
            (connection, Some((head, events))) => {
                let permits = (permit, owner.clone());
                match events {
                    Events::Watch(encoder) => self.stream(permits, watch_stream::send(connection, head, *encoder)),
                    Events::Other(events) => self.stream(permits, chunked::send_events(connection, head, events)),
                }
            }
        }
        Ok(())
    }

    /// Runs `send` on the runtime for streams, and holds `permits` meanwhile.
    fn stream(&self, permits: impl Send + 'static, send: impl Future<Output = io::Result<()>> + Send + 'static) {
        self.tasks.spawn_on(send.map(|_| drop(permits)), &self.fan_out);
    }

    /// Serves requests until the connection ends, or until one asks for a stream.
    async fn http1(
        self: &Arc<Self>,
        socket: Connection,
        address: SocketAddr,
        owner: &ConnectionOwner,
        stopping: &CancellationToken,
    ) -> (Connection, Option<Takeover>) {
        let (takeovers, mut takeover) = mpsc::channel(1);
        let service = service_fn(|request| {
            self.clone()
                .respond(request, address, Arrival::Alone(owner.clone()), Some(takeovers.clone()))
                .boxed()
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.app.config.idle_timeout)
            .max_buf_size(MAX_HEAD_BYTES);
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

    async fn http2(
        self: &Arc<Self>,
        socket: Connection,
        address: SocketAddr,
        owner: &ConnectionOwner,
        stopping: &CancellationToken,
    ) {
        let activity = Activity::new();
        let idle_timeout = self.app.config.idle_timeout;
        let service = service_fn(|request: Request<Incoming>| {
            let server = self.clone();
            let permit = self.http2_requests.clone().try_acquire_owned().ok();
            let has_room = permit.is_some();
            let open_request = activity.begin(permit);
            let arrival = if has_room {
                Arrival::Shared(owner.clone(), open_request.clone())
            } else {
                Arrival::OverLimit(Overload::Requests)
            };
            async move {
                // The future is boxed, so that a request that is turned away costs little memory.
                let response = Box::pin(server.respond(request, address, arrival, None)).await?;
                Ok::<_, Infallible>(response.map(|body| open_request.hold_for(body)))
            }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(idle_timeout)
            .max_concurrent_streams(MAX_HTTP2_STREAMS);
        builder.max_header_list_size(MAX_HEAD_BYTES as u32);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            _ = &mut connection => return,
            () = stopping.cancelled() => {}
            () = activity.idle(idle_timeout) => {}
        }
        connection.as_mut().graceful_shutdown();
        // The client may have sent a request before it saw the GOAWAY frame.
        tokio::select! {
            _ = connection => {}
            () = async { sleep(LINGER_TIMEOUT).await; activity.idle(LINGER_TIMEOUT).await } => {}
        }
    }

    /// Answers one request. On HTTP/1.1, a stream goes to `takeovers` instead, and this never returns.
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        address: SocketAddr,
        arrival: Arrival,
        takeovers: Option<mpsc::Sender<Takeover>>,
    ) -> Result<Response, Infallible> {
        let method = request.method().clone();
        let is_chunkable = request.version() == Version::HTTP_11;
        let pattern = if routes::is_foreign(&self.app, request.uri().path()) {
            self.app.foreign.label
        } else {
            routes::pattern_of(request.uri().path())
        };
        let started = Instant::now();
        let mut response = middleware::handle(
            &self.app,
            &self.router,
            request.map(Body::new),
            &arrival,
            address,
            pattern,
        )
        .await;
        self.request_seconds
            .get_or_create(&[("route", pattern)])
            .observe(started.elapsed().as_secs_f64());
        self.responses
            .get_or_create(&[("status", response.status().as_u16())])
            .inc();
        let events = events::detach(&mut response);
        if method == Method::HEAD {
            // On HTTP/2, hyper would send the body of an error that the middleware made.
            *response.body_mut() = Body::empty();
            return Ok(response);
        }
        let Some(events) = events else { return Ok(response) };
        if is_chunkable && let Some(takeovers) = takeovers {
            let head = chunked::head(&response.into_parts().0);
            let _ = takeovers.send((head, events)).await;
            // The connection now drops hyper, and this future with it.
            return std::future::pending().await;
        }
        Ok(response.map(|_| respond::streamed(&self.fan_out, events.into_stream())))
    }
}
