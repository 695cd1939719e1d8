//! Gives a connection that cannot stay a short answer in its own protocol, and closes it.

use std::{convert::Infallible, sync::Arc};

use axum::{http::Request, response::Response};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{sync::Notify, time::timeout};

use crate::{
    limits::{LAST_REQUEST_TIMEOUT, LINGER_TIMEOUT, MAX_HEAD_BYTES, MAX_REFUSED_STREAMS},
    net::{Connection, close_gently},
};

type Reply = BoxFuture<'static, Result<Response, Infallible>>;

pub(super) async fn http1(connection: Connection, answer: impl Fn(Request<Incoming>) -> Reply) {
    let mut builder = http1::Builder::new();
    builder
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(LINGER_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    let mut connection = builder.serve_connection(TokioIo::new(connection), service_fn(answer));
    if let Ok(Ok(())) = timeout(LAST_REQUEST_TIMEOUT, &mut connection).await {
        close_gently(connection.into_parts().io.into_inner()).await;
    }
}

/// Sends GOAWAY after the first request. Requests that the client sent before it saw that are answered too.
pub(super) async fn http2(connection: Connection, answer: impl Fn(Request<Incoming>) -> Reply) {
    let asked = Notify::new();
    // Each request that is being served holds a clone of this.
    let serving = Arc::new(());
    let service = service_fn(|request| {
        asked.notify_one();
        let serving = serving.clone();
        answer(request).inspect(move |_| drop(serving))
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .max_concurrent_streams(MAX_REFUSED_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(connection), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(LINGER_TIMEOUT, asked.notified()) => connection.as_mut().graceful_shutdown(),
    }
    while timeout(LINGER_TIMEOUT, &mut connection).await.is_err() && Arc::strong_count(&serving) > 1 {}
}
