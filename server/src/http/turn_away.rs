//! Gives a connection that cannot stay a short answer in its own protocol, and closes it.

use std::convert::Infallible;

use axum::{http::Request, response::Response};
use futures_util::future::BoxFuture;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{sync::Notify, time::timeout};

use super::socket::{self, Connection};
use crate::limits::{HEAD_BYTES, LINGER, REFUSED_STREAMS};

type Reply = BoxFuture<'static, Result<Response, Infallible>>;

pub(super) async fn http1(connection: Connection, answer: impl Fn(Request<Incoming>) -> Reply) {
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(HEAD_BYTES);
    let mut connection = builder.serve_connection(TokioIo::new(connection), service_fn(answer));
    if timeout(LINGER, &mut connection).await.is_ok() {
        socket::close_gently(connection.into_parts().io.into_inner()).await;
    }
}

/// It says goodbye after the first request. Those that cross with that are answered too.
pub(super) async fn http2(connection: Connection, answer: impl Fn(Request<Incoming>) -> Reply) {
    let asked = Notify::new();
    let service = service_fn(|request| {
        asked.notify_one();
        answer(request)
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(REFUSED_STREAMS).max_header_list_size(HEAD_BYTES as u32);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(connection), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(LINGER, asked.notified()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LINGER, connection).await;
}
