//! The answering end of peer connections. A [`Handler`] gives the responses.

use std::{io, sync::Arc, time::Duration};

use prost::Message;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    frame::{Outgoing, Reader},
    handshake,
    messages::{Request, RequestFrame, Response, ResponseFrame},
};
use crate::{
    limits::{MAX_PEER_REQUESTS, PEER_CONNECT_TIMEOUT, RELOAD_INTERVAL},
    net::Security,
};

/// A request below this size takes microseconds to handle.
const SMALL_REQUEST_BYTES: usize = 4096;
/// Beyond this many requests under way, a connection's writes are a flood that Raft must not queue behind.
const MAX_STAYING_WRITES: usize = 256;

/// Answers the requests of other members. An error is sent as [`Response::Refused`], so it must mean that nothing was done.
pub(crate) trait Handler: Send + Sync + 'static {
    /// What the requests of one connection share.
    type Session: Default + Send + Sync;

    /// Notes that the connection of `session` has ended.
    fn closed(&self, session: &Self::Session);

    /// Answers a request that a member makes for itself, such as one of Raft's.
    fn handle(
        &self,
        frame: RequestFrame,
        session: &Self::Session,
    ) -> impl Future<Output = anyhow::Result<Response>> + Send;

    /// Answers a write or a lease request that a member forwards for one of its clients.
    fn handle_forwarded(&self, frame: RequestFrame) -> impl Future<Output = anyhow::Result<Response>> + Send;
}

/// Where the requests run that members forward for their clients, unless they are a few small writes.
#[derive(Clone)]
pub(crate) struct Runtimes {
    pub(crate) writes: Handle,
    pub(crate) leases: Handle,
}

/// Serves `listener` for ever, on the current runtime, which must have one thread.
pub(crate) async fn serve(
    listener: TcpListener,
    handler: Arc<impl Handler>,
    security: Arc<Security>,
    runtimes: Runtimes,
) {
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let connection = run_connection(stream, handler.clone(), security.clone(), runtimes.clone());
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%from, %error, "a peer connection ended");
            }
        });
    }
}

async fn run_connection<H: Handler>(
    socket: TcpStream,
    handler: Arc<H>,
    security: Arc<Security>,
    runtimes: Runtimes,
) -> io::Result<()> {
    let (stream, secret) = timeout(PEER_CONNECT_TIMEOUT, handshake::accept(socket, &security)).await??;
    let (reader, mut writer) = tokio::io::split(stream);
    let (responses, mut queue) = mpsc::channel::<ResponseFrame>(MAX_PEER_REQUESTS);
    let session = Arc::new(H::Session::default());

    let receive = async {
        let mut reader = Reader::new(reader);
        while let Ok(slot) = responses.clone().reserve_owned().await {
            let frame: RequestFrame = reader.next().await?;
            let handler = handler.clone();
            let serial = frame.serial;
            let respond = move |result: anyhow::Result<Response>| {
                let response = result.unwrap_or_else(|why| Response::Refused(why.to_string()));
                slot.send(ResponseFrame {
                    serial,
                    response: Some(response),
                });
            };
            if matches!(frame.request, Some(Request::Write(_) | Request::Lease(_))) {
                // Small writes stay on the thread that queues them for the log. Moving one costs more than handling it.
                let stays = frame.encoded_len() < SMALL_REQUEST_BYTES
                    && MAX_PEER_REQUESTS - responses.capacity() <= MAX_STAYING_WRITES;
                let is_lease = matches!(frame.request, Some(Request::Lease(_)));
                let task = async move { respond(handler.handle_forwarded(frame).await) };
                if is_lease {
                    runtimes.leases.spawn(task);
                } else if stays {
                    tokio::spawn(task);
                } else {
                    runtimes.writes.spawn(task);
                }
            } else {
                // This runtime has one thread and starts tasks in order, so appends stay in order.
                let session = session.clone();
                tokio::spawn(async move { respond(handler.handle(frame, &session).await) });
            }
        }
        Ok(())
    };
    let send = async {
        let mut ready = Vec::new();
        while queue.recv_many(&mut ready, 1024).await > 0 {
            let mut outgoing = Outgoing::default();
            for response in ready.drain(..) {
                outgoing.push(&response);
            }
            outgoing.send(&mut writer).await?;
        }
        Ok(())
    };
    let secret_withdrawn = async {
        while security.cluster_secret().accepts(&secret) {
            sleep(RELOAD_INTERVAL).await;
        }
    };
    let result = tokio::select! {
        () = secret_withdrawn => Err(io::Error::other("its cluster secret is no longer accepted")),
        result = receive => result,
        result = send => result,
    };
    handler.closed(&session);
    result
}
