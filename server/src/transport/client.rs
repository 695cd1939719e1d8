//! The calling end of a peer connection.

use std::{collections::BTreeMap, io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::{self, Instant, sleep},
};

use super::{
    frame::{Outgoing, Reader},
    handshake::{self, Stream},
    messages::{Request, RequestFrame, Response, ResponseFrame},
    resolver::Resolver,
};
use crate::{limits::PEER_CONNECT_TIMEOUT, net::Security};

/// A large request gets extra time, as if the network were this slow.
const SLOWEST_BYTES_PER_SECOND: usize = 1 << 20;

/// The member that a client calls. Both ids are zero for a probe.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) group: u64,
    pub(super) id: u64,
    /// `host:port`
    pub(super) address: String,
    pub(super) resolver: Arc<Resolver>,
    pub(super) security: Arc<Security>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum PeerError {
    /// The peer certainly did nothing.
    #[error("{0}")]
    NotDone(String),
    /// The request may have arrived.
    #[error("the connection was lost before the answer came")]
    Lost,
}

struct Call {
    request: Request,
    reply: oneshot::Sender<Result<Response, PeerError>>,
}

/// A call that has been sent.
struct Pending {
    reply: oneshot::Sender<Result<Response, PeerError>>,
    give_up_at: Instant,
}

/// Sends requests to one member, in the order of the calls. It connects when it is first used, and again after the
/// connection breaks.
#[derive(Clone)]
pub(crate) struct PeerClient(mpsc::Sender<Call>);

impl PeerClient {
    /// Starts a client on `runtime`. Its connection is dropped once a request has gone unanswered for `timeout`.
    pub(super) fn new(runtime: &Handle, target: Target, timeout: Duration) -> Self {
        let (calls, queue) = mpsc::channel(256);
        runtime.spawn(run(target, timeout, queue));
        Self(calls)
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Response, PeerError> {
        let (reply, response) = oneshot::channel();
        self.0
            .send(Call { request, reply })
            .await
            .map_err(|_| PeerError::NotDone("this member is stopping".into()))?;
        match response.await.unwrap_or(Err(PeerError::Lost))? {
            Response::Refused(why) => Err(PeerError::NotDone(why)),
            response => Ok(response),
        }
    }
}

async fn run(target: Target, timeout: Duration, mut queue: mpsc::Receiver<Call>) {
    while let Some(first) = queue.recv().await {
        match connect(&target).await {
            Ok((stream, connected)) => {
                if let Err(error) = run_connection(stream, connected, &target, timeout, first, &mut queue).await {
                    tracing::debug!(address = target.address, %error, "lost a peer connection");
                }
            }
            Err(error) => {
                let error = PeerError::NotDone(format!("cannot reach {}: {error}", target.address));
                for call in std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
                    let _ = call.reply.send(Err(error.clone()));
                }
            }
        }
    }
}

/// Returns a connection to `target`, and the address that it is with.
pub(super) async fn connect(target: &Target) -> io::Result<(Stream, SocketAddr)> {
    let connecting = async {
        let socket = target.resolver.connect(&target.address).await?;
        let connected = socket.peer_addr()?;
        Ok((
            handshake::connect(socket, &target.address, &target.security).await?,
            connected,
        ))
    };
    time::timeout(PEER_CONNECT_TIMEOUT, connecting).await?
}

/// Sends calls and delivers their responses, until the client is dropped or the connection fails. Calls that are still
/// pending then fail with [`PeerError::Lost`].
async fn run_connection(
    stream: Stream,
    connected: SocketAddr,
    target: &Target,
    timeout: Duration,
    first: Call,
    queue: &mut mpsc::Receiver<Call>,
) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let pending = Mutex::new(BTreeMap::<u64, Pending>::new());

    let receive = async {
        let mut reader = Reader::new(reader);
        loop {
            let ResponseFrame { serial, response } = reader.next().await?;
            let is_refusal = matches!(response, Some(Response::Refused(_)));
            if let Some(call) = pending.lock().remove(&serial) {
                let _ = call.reply.send(response.ok_or(PeerError::Lost));
            }
            // Another member may have taken over the peer's last good address.
            if is_refusal && target.resolver.has_moved(&target.address, connected) {
                return Err(io::Error::other("the peer has moved"));
            }
        }
    };
    let send = async {
        let mut serial = 0;
        let mut next = Some(first);
        while next.is_some() {
            let mut outgoing = Outgoing::default();
            while let Some(Call { request, reply }) = next {
                if !reply.is_closed() {
                    serial += 1;
                    let bytes = outgoing.push(&RequestFrame {
                        serial,
                        group: target.group,
                        recipient: target.id,
                        request: Some(request),
                    });
                    let give_up_at =
                        Instant::now() + timeout + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
                    let earlier = pending.lock().insert(serial, Pending { reply, give_up_at });
                    debug_assert!(earlier.is_none(), "a serial is used once on a connection");
                }
                next = if outgoing.is_full() {
                    None
                } else {
                    queue.try_recv().ok()
                };
            }
            outgoing.send(&mut writer).await?;
            next = queue.recv().await;
        }
        Ok(())
    };
    let watch_for_silence = async {
        while pending
            .lock()
            .values()
            .next()
            .is_none_or(|oldest| oldest.give_up_at > Instant::now())
        {
            sleep(timeout / 4).await;
        }
        Err(io::ErrorKind::TimedOut.into())
    };
    // Reading comes first, so that a write is not sent into a connection known to be closed.
    tokio::select! {
        biased;
        result = receive => result,
        result = send => result,
        result = watch_for_silence => result,
    }
}
