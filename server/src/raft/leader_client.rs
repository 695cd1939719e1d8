//! Takes a request to the leader, wherever that is, and tries again until a leader answers.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    limits::{COMMIT_TIMEOUT, SMALL_BODY_BYTES},
    transport::{
        Dialer, PeerClient, PeerError,
        messages::{Peer, Request, Response},
    },
};

/// The first pause between attempts. It is short, because a new leader is ready after one round trip.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// How long a leader that has been replaced may still take to say what became of a write.
const DEPOSED_LEADER_TIMEOUT: Duration = Duration::from_millis(250);

/// Why a member refuses a request that is meant for the leader.
pub(crate) const NOT_LEADER: &str = "that member does not lead";

/// The leader as far as this member knows. It is `None` while this member knows no leader.
pub(super) type KnownLeader = watch::Receiver<Option<Arc<Peer>>>;

/// The kind of a request. The kind decides which connection the request takes, and whether it may be sent twice.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CallKind {
    /// A small request that is safe to repeat: a read index, or a lease renewal. It is abandoned and sent again as soon
    /// as the leader changes.
    Query,
    /// A command for the log. If it may have been applied, it is sent again only if it has an idempotency key.
    Write { has_key: bool },
    /// A change of members, which is safe to repeat. It may itself move the leadership, so it is never abandoned.
    Admin,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// No leader took the request, for this reason.
    #[error("{0}")]
    NotDone(String),
    /// The leader has not carried the request out, and the caller should send it again.
    #[error("the leader is busy")]
    Busy,
    /// A leader may have acted on the request.
    #[error("the leader was lost before it answered")]
    OutcomeUnknown,
}

/// This member's connections to one leader. There are three, so that nothing small waits behind a large write.
struct Connections {
    leader: Peer,
    queries: PeerClient,
    small_writes: PeerClient,
    large_writes: PeerClient,
}

pub(super) struct LeaderClient {
    own_id: u64,
    leader: KnownLeader,
    dialer: Arc<Dialer>,
    /// Forwarded writes are sent from this runtime, so that copying their bytes does not hold up Raft's thread.
    client_runtime: Handle,
    /// The connections to the leader that was last called.
    connections: Mutex<Option<Connections>>,
}

impl LeaderClient {
    pub(super) fn new(own_id: u64, leader: KnownLeader, dialer: Arc<Dialer>, client_runtime: Handle) -> Self {
        Self {
            own_id,
            leader,
            dialer,
            client_runtime,
            connections: Mutex::new(None),
        }
    }

    /// Starts one request.
    pub(super) fn call(&self, kind: CallKind) -> LeaderCall<'_> {
        LeaderCall {
            client: self,
            kind,
            leader: self.leader.clone(),
            pause: MIN_PAUSE,
            may_have_applied: false,
            was_served_here: false,
            attempted_at: None,
        }
    }

    fn connection(&self, leader: &Peer, kind: CallKind, request: &Request) -> PeerClient {
        if kind == CallKind::Admin {
            return self.dialer.client(leader);
        }
        let mut connections = self.connections.lock();
        connections.take_if(|connections| connections.leader != *leader);
        let connections = connections.get_or_insert_with(|| Connections {
            leader: leader.clone(),
            queries: self.dialer.client(leader),
            small_writes: self.dialer.client_on(&self.client_runtime, leader, COMMIT_TIMEOUT),
            large_writes: self.dialer.client_on(&self.client_runtime, leader, COMMIT_TIMEOUT),
        });
        if kind == CallKind::Query {
            connections.queries.clone()
        } else if request.encoded_len() <= SMALL_BODY_BYTES {
            connections.small_writes.clone()
        } else {
            connections.large_writes.clone()
        }
    }
}

/// One request on its way to the leader, across all of its attempts.
///
/// Its methods take the request in two forms. `request` builds the message for a leader on another member, and
/// `serve_here` does the work if this member leads. An error from `serve_here` must mean that nothing was done.
pub(crate) struct LeaderCall<'a> {
    client: &'a LeaderClient,
    kind: CallKind,
    /// Watches who leads. Each attempt marks its leader as seen, so that `changed` returns when another takes over.
    leader: KnownLeader,
    /// The next pause, from [`MIN_PAUSE`] to [`MAX_PAUSE`].
    pause: Duration,
    /// Whether the outcome of some attempt is unknown. Once it is set, it stays set.
    may_have_applied: bool,
    /// Whether the last attempt found this member to be the leader.
    was_served_here: bool,
    /// When the last attempt that found a leader began.
    attempted_at: Option<Instant>,
}

impl LeaderCall<'_> {
    /// Makes attempts until one gets a response. It makes at least one, and gives up when one fails after `deadline`.
    /// It also gives up on a write that may have applied and has no idempotency key.
    pub(crate) async fn send<F: Future<Output = anyhow::Result<Response>>>(
        &mut self,
        deadline: Instant,
        request: impl Fn() -> Request,
        serve_here: impl Fn() -> F,
    ) -> Result<Response, CallError> {
        loop {
            let error = match self.attempt(&request, &serve_here).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let could_apply_twice = self.may_have_applied && self.kind == CallKind::Write { has_key: false };
            if could_apply_twice || Instant::now() >= deadline {
                return Err(if self.may_have_applied {
                    CallError::OutcomeUnknown
                } else {
                    error
                });
            }
            Box::pin(self.pause()).await;
        }
    }

    /// Whether a leader may have acted on an attempt that got no response.
    pub(crate) fn may_have_applied(&self) -> bool {
        self.may_have_applied
    }

    pub(crate) fn attempted_at(&self) -> Option<Instant> {
        self.attempted_at
    }

    pub(crate) fn was_served_here(&self) -> bool {
        self.was_served_here
    }

    /// Sends the request once, to the member that leads now.
    pub(crate) async fn attempt<F: Future<Output = anyhow::Result<Response>>>(
        &mut self,
        request: impl Fn() -> Request,
        serve_here: impl Fn() -> F,
    ) -> Result<Response, CallError> {
        let Some(leader) = self.leader.borrow_and_update().clone() else {
            return Err(CallError::NotDone("there is no leader".into()));
        };
        let is_here = leader.id == self.client.own_id;
        self.was_served_here = is_here;
        self.attempted_at = Some(Instant::now());
        let exchange = async {
            if is_here {
                serve_here().await.map_err(|why| PeerError::NotDone(why.to_string()))
            } else {
                let request = request();
                self.client.connection(&leader, self.kind, &request).call(request).await
            }
        };
        let result = tokio::select! {
            biased;
            result = exchange => result,
            () = time_to_give_up(self.kind, is_here, &mut self.leader) => Err(PeerError::Lost),
        };
        match result {
            Ok(Response::Pending(())) => Err(CallError::Busy),
            Err(PeerError::NotDone(why)) => Err(CallError::NotDone(why)),
            Ok(Response::OutcomeUnknown(())) | Err(PeerError::Lost) => {
                self.may_have_applied = true;
                Err(CallError::OutcomeUnknown)
            }
            Ok(response) => Ok(response),
        }
    }

    /// Waits before the next attempt. Each pause is twice the one before, and a change of leader ends it at once.
    pub(crate) async fn pause(&mut self) {
        let has_new_leader = timeout(self.pause, self.leader.changed()).await.is_ok();
        self.pause = if has_new_leader {
            MIN_PAUSE
        } else {
            (self.pause * 2).min(MAX_PAUSE)
        };
    }
}

/// Waits until it is time to abandon an attempt. `is_here` says whether this member is the leader that serves it.
async fn time_to_give_up(kind: CallKind, is_here: bool, leader: &mut KnownLeader) {
    match kind {
        CallKind::Query => leader_changed(leader).await,
        // This member's own Raft says what became of the write, even after it has lost the leadership.
        CallKind::Write { .. } if is_here => sleep(COMMIT_TIMEOUT).await,
        CallKind::Write { .. } => {
            let deposed = async {
                leader_changed(leader).await;
                Box::pin(sleep(DEPOSED_LEADER_TIMEOUT)).await;
            };
            let _ = timeout(COMMIT_TIMEOUT, deposed).await;
        }
        CallKind::Admin => std::future::pending().await,
    }
}

/// Waits until the leader changes. It leaves the change marked as unseen, so that the next pause ends at once.
async fn leader_changed(leader: &mut KnownLeader) {
    let _ = leader.changed().await;
    leader.mark_changed();
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::net::Security;

    /// Sends a request to a leader on this member, which gives `responses` in turn and then repeats the last.
    async fn send(kind: CallKind, responses: &[Response]) -> (Result<Response, CallError>, usize) {
        let (_sender, leader) = watch::channel(Some(Arc::new(Peer::default())));
        let security = Arc::new(Security::load(None, None, None).unwrap());
        let dialer = Arc::new(Dialer::new(security, Default::default(), None, Handle::current()));
        let client = LeaderClient::new(0, leader, dialer, Handle::current());
        let attempts = AtomicUsize::new(0);
        let serve_here =
            || async { Ok(responses[attempts.fetch_add(1, Ordering::Relaxed).min(responses.len() - 1)].clone()) };
        let deadline = Instant::now() + Duration::from_secs(1);
        let result = client.call(kind).send(deadline, || unreachable!(), serve_here).await;
        (result, attempts.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_may_have_applied_is_repeated_only_under_a_key() {
        let responses = [Response::OutcomeUnknown(()), Response::Done(())];
        let unkeyed = send(CallKind::Write { has_key: false }, &responses).await;
        assert!(matches!(unkeyed, (Err(CallError::OutcomeUnknown), 1)));
        let keyed = send(CallKind::Write { has_key: true }, &responses).await;
        assert!(matches!(keyed, (Ok(Response::Done(())), 2)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_later_refusal_does_not_hide_an_unknown_outcome() {
        let kind = CallKind::Write { has_key: true };
        let (result, _) = send(kind, &[Response::OutcomeUnknown(()), Response::Pending(())]).await;
        assert!(matches!(result, Err(CallError::OutcomeUnknown)));
        assert!(matches!(
            send(kind, &[Response::Pending(())]).await.0,
            Err(CallError::Busy)
        ));
    }
}
