//! The asking end of a peer connection.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    frame::{Outgoing, Reader},
    handshake::{self, Stream},
    messages::{Answer, Ask, Reply, Request},
};
use crate::{limits::PEER_CONNECT, security::Security};

/// A peer is given up on only if it is slower than this.
const SLOWEST_BYTES_PER_SECOND: usize = 1 << 20;

/// Who a link is to. The ids are zero for a probe.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) group: u64,
    pub(crate) id: u64,
    /// `host:port`, resolved afresh for each connection.
    pub(crate) address: String,
    pub(crate) security: Arc<Security>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LinkError {
    /// The peer certainly did nothing.
    #[error("{0}")]
    NotDone(String),
    /// The request may have arrived.
    #[error("the connection was lost before the answer came")]
    Lost,
}

struct Call {
    ask: Ask,
    reply: oneshot::Sender<Result<Answer, LinkError>>,
}

struct Waiting {
    reply: oneshot::Sender<Result<Answer, LinkError>>,
    give_up_at: Instant,
}

/// A connection that is made when it is needed, and made again after it breaks. Requests are
/// sent in the order of the calls.
#[derive(Clone)]
pub(crate) struct Link(mpsc::Sender<Call>);

impl Link {
    /// The connection is dropped once a request has gone unanswered for `patience`.
    pub(crate) fn new(runtime: &Handle, target: Target, patience: Duration) -> Self {
        let (calls, queue) = mpsc::channel(256);
        runtime.spawn(run(target, patience, queue));
        Self(calls)
    }

    pub(crate) async fn ask(&self, ask: Ask) -> Result<Answer, LinkError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Call { ask, reply }).await.map_err(|_| LinkError::NotDone("this member is stopping".into()))?;
        match answer.await.unwrap_or(Err(LinkError::Lost))? {
            Answer::Refused(why) => Err(LinkError::NotDone(why)),
            answer => Ok(answer),
        }
    }
}

async fn run(target: Target, patience: Duration, mut queue: mpsc::Receiver<Call>) {
    while let Some(first) = queue.recv().await {
        match connect(&target).await {
            Ok(stream) => {
                if let Err(error) = converse(stream, &target, patience, first, &mut queue).await {
                    tracing::debug!(address = target.address, %error, "lost a peer connection");
                }
            }
            Err(error) => {
                let error = LinkError::NotDone(format!("cannot reach {}: {error}", target.address));
                for call in std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
                    let _ = call.reply.send(Err(error.clone()));
                }
            }
        }
    }
}

async fn connect(target: &Target) -> io::Result<Stream> {
    timeout(PEER_CONNECT, handshake::connect(&target.address, &target.security)).await?
}

/// Returns when the link is dropped or the connection fails. Calls that still wait are then lost.
async fn converse(
    stream: Stream,
    target: &Target,
    patience: Duration,
    first: Call,
    queue: &mut mpsc::Receiver<Call>,
) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let waiting = Mutex::new(BTreeMap::<u64, Waiting>::new());

    let receive = async {
        let mut reader = Reader::new(reader);
        loop {
            let Reply { serial, answer } = reader.next().await?;
            if let Some(call) = waiting.lock().remove(&serial) {
                let _ = call.reply.send(answer.ok_or(LinkError::Lost));
            }
        }
    };
    let send = async {
        let (mut serial, mut next) = (0, Some(first));
        while next.is_some() {
            let mut outgoing = Outgoing::default();
            while let Some(Call { ask, reply }) = next {
                if !reply.is_closed() {
                    serial += 1;
                    let bytes =
                        outgoing.push(&Request { serial, group: target.group, recipient: target.id, ask: Some(ask) });
                    let give_up_at =
                        Instant::now() + patience + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
                    waiting.lock().insert(serial, Waiting { reply, give_up_at });
                }
                next = if outgoing.is_full() { None } else { queue.try_recv().ok() };
            }
            outgoing.send(&mut writer).await?;
            next = queue.recv().await;
        }
        Ok(())
    };
    let watch_for_silence = async {
        while waiting.lock().values().next().is_none_or(|oldest| oldest.give_up_at > Instant::now()) {
            sleep(patience / 4).await;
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
