//! What is behind the service: a member or a relay. This is where their differences end.

use std::sync::Arc;

use tokio::runtime::Handle;
use waypost_api::{Code, Cursor, Name, Prefixes, Section, Status};

use super::{
    member::MemberBackend,
    principal::{Principal, Proof, RelayedProof},
};
use crate::{error::ApiError, feed::Feed, relay::Relay, state::HistoricalVersion, storage::OrStop};

#[derive(Clone)]
pub(crate) enum Backend {
    Member(Arc<MemberBackend>),
    Relay(Arc<Relay>),
}

impl Backend {
    pub(crate) fn feed(&self) -> &Arc<Feed> {
        match self {
            Self::Member(backend) => &backend.group.member.feed,
            Self::Relay(relay) => relay.feed(),
        }
    }

    /// Returns the member, for the things that a relay cannot do itself.
    pub(super) fn member(&self) -> Result<&Arc<MemberBackend>, ApiError> {
        match self {
            Self::Member(backend) => Ok(backend),
            Self::Relay(relay) => Err(relay.forbidden("does not forward this; send it to a member")),
        }
    }

    /// Returns once the feed holds every write that was acknowledged before the call.
    pub(super) async fn read_barrier(&self, who: &Principal) -> Result<(), ApiError> {
        match self {
            Self::Member(backend) => backend.group.health.read_barrier().await,
            Self::Relay(relay) => {
                let proof = who.relayed()?;
                Box::pin(relay.read_barrier(&proof.token, &proof.path)).await
            }
        }
    }

    /// Returns once `is_enough` holds, whether or not there is a quorum. It is asked each time that the feed advances.
    pub(super) async fn wait_until(&self, is_enough: impl Fn() -> bool) {
        match self {
            Self::Member(backend) => backend.applied().wait_until(is_enough).await,
            Self::Relay(relay) => Box::pin(relay.wait_until(is_enough)).await,
        }
    }

    /// Whether the copy may be read without a quorum.
    pub(super) fn has_copy(&self) -> bool {
        match self {
            Self::Member(backend) => backend.group.member.has_copy(),
            Self::Relay(relay) => relay.has_copy(),
        }
    }

    /// Returns once the copy may be read without a quorum, which is never while it is withdrawn.
    pub(super) async fn wait_for_copy(&self) {
        match self {
            Self::Member(backend) => backend.group.member.wait_until_joined().await,
            Self::Relay(relay) => relay.wait_until(|| relay.has_copy()).await,
        }
        if !self.has_copy() {
            std::future::pending().await
        }
    }

    /// Fails while this is a member whose disk or apply loop has stalled. Otherwise it returns the server's warnings.
    pub(super) fn check_health(&self) -> Result<Vec<String>, ApiError> {
        match self {
            Self::Member(backend) if backend.applied().watchdog.stall().is_some() => {
                Err(backend.group.member.not_current())
            }
            Self::Member(backend) => Ok(backend.group.member.warnings()),
            Self::Relay(_) => Ok(Vec::new()),
        }
    }

    /// Returns the error for a server that is out of touch with a quorum.
    pub(super) fn not_current(&self) -> ApiError {
        match self {
            Self::Member(backend) => backend.group.member.not_current(),
            Self::Relay(_) => ApiError::no_quorum(),
        }
    }

    /// Fails while this is a member whose copy differs from the leader's.
    pub(super) fn check_in_service(&self) -> Result<(), ApiError> {
        match self {
            Self::Member(backend) => backend.group.member.check_in_service(),
            Self::Relay(_) => Ok(()),
        }
    }

    /// Fails unless the copy has all that is under `prefix`, which may be one name. A relay may hold only a part.
    pub(super) fn check_holds(&self, prefix: &str) -> Result<(), ApiError> {
        match self {
            Self::Member(_) => Ok(()),
            Self::Relay(relay) => relay.check_holds(prefix),
        }
    }

    /// Fails if this is a relay that cannot give the candidates among `prefixes`. A view needs no such check.
    pub(super) fn check_has_candidates(&self, prefixes: &Prefixes) -> Result<(), ApiError> {
        match self {
            Self::Member(_) => Ok(()),
            Self::Relay(relay) => relay.check_has_candidates(prefixes),
        }
    }

    pub(super) fn check_holds_all(&self, prefixes: &Prefixes) -> Result<(), ApiError> {
        prefixes.iter().try_for_each(|prefix| self.check_holds(prefix.as_str()))
    }

    /// Returns a relay's caller with its new grants, and all that it may read. It is `None` unless the relay holds that.
    pub(super) fn with_new_grants(&self, who: &Principal) -> Option<(Principal, Prefixes)> {
        let Self::Relay(relay) = self else { return None };
        let old = who.relayed().ok()?;
        let who = Principal(Proof::Relayed(Arc::new(RelayedProof {
            token: relay.successor_of(&old.token)?,
            path: old.path.clone(),
        })));
        let prefixes = who.readable(Vec::new()).ok()?;
        self.check_holds_all(&prefixes).ok()?;
        Some((who, prefixes))
    }

    /// Reads a version of a section from history, as that was at the cursor `seen`. It blocks.
    pub(super) fn past_version(
        &self,
        who: &Principal,
        name: &Name,
        version: u64,
        seen: Cursor,
    ) -> Result<Section, ApiError> {
        let not_kept = || {
            let detail = format!("no value of {name:?} is kept at version {version}; its history lists what is kept");
            ApiError::new(Code::NotFound, detail).about(name)
        };
        // The disk, or upstream, may be ahead of the copy.
        if version > seen.commit() {
            return Err(not_kept());
        }
        match self {
            Self::Member(backend) => {
                let kept = backend.applier()?.kept_versions(name)?;
                if !kept.past.contains(&version) {
                    return Err(not_kept());
                }
                let found = backend.archive().version(name, version).or_stop();
                found.and_then(HistoricalVersion::into_section).ok_or_else(not_kept)
            }
            Self::Relay(relay) => {
                let proof = who.relayed()?;
                Handle::current().block_on(relay.past_version(&proof.token, &proof.path, name, version, seen))
            }
        }
    }

    pub(super) fn status(&self) -> Status {
        match self {
            Self::Member(backend) => backend.group.status(),
            Self::Relay(relay) => relay.status(),
        }
    }
}
