//! The handle through which a program reads a mirror.

use std::{fmt, sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};
use waypost_api::{AckMarks, Cursor, Epoch, Section};

use super::{MirrorState, NewGroup, Sections, acks::Acks, cache::Cache, copy::LocalCopy};
use crate::{Client, Error, task::Task};

/// How long [`Mirror::wait_for`] gives a commit to arrive by itself before it asks for it.
const ARRIVAL_GRACE: Duration = Duration::from_millis(5);

/// A local copy of the sections under some prefixes, always as they were at one cursor.
///
/// It follows the group in the background, moves to another member when one fails, and stops when
/// its last clone is dropped. Reading it takes no lock and never waits.
///
/// ```no_run
/// # async fn run(client: waypost_client::Client) -> Result<(), waypost_client::Error> {
/// let mirror = client.mirror("config").await?;
///
/// let written = client.put("config/motd", "hello").await?;
/// mirror.wait_for(written.cursor).await?;
/// assert!(mirror.get("config/motd").is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Mirror(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) client: Client,
    pub(super) first_prefix: String,
    pub(super) copy: Arc<LocalCopy>,
    pub(super) cache: Option<Cache>,
    pub(super) sync_requests: watch::Sender<u64>,
    pub(super) acks: Option<Acks>,
    pub(super) _tasks: Vec<Task>,
}

impl Mirror {
    /// The copy as it is now. What is read from it is all at one cursor.
    pub fn sections(&self) -> Sections {
        self.0.copy.sections()
    }

    /// One section as it is now.
    pub fn get(&self, name: impl AsRef<str>) -> Option<Section> {
        self.0.copy.sections.load().as_ref()?.get(name).cloned()
    }

    /// The cursor that the copy has reached.
    pub fn cursor(&self) -> Cursor {
        self.0.copy.cursor().unwrap_or_default()
    }

    /// Whether the copy is live, or since when it has been stale.
    pub fn state(&self) -> MirrorState {
        self.0.copy.health.borrow().state
    }

    /// Why the mirror is stale, if it is.
    pub fn last_error(&self) -> Option<Error> {
        let health = self.0.copy.health.borrow();
        match &health.new_group {
            // This matters more than the failure of whichever member was tried last.
            Some(group) => Some(Error::Unavailable(format!("{group}, so the mirror keeps its copy"))),
            None => health.last_error.clone(),
        }
    }

    /// The group that the mirror does not follow, because it was founded anew and lacks the mirror's data.
    pub fn new_group(&self) -> Option<NewGroup> {
        self.0.copy.health.borrow().new_group.clone()
    }

    /// Lets the [new group](Mirror::new_group) with this epoch replace the copy, whatever it lacks.
    /// That happens at the mirror's next try, within a few seconds.
    pub fn accept_epoch(&self, epoch: Epoch) {
        *self.0.copy.accepted_epoch.lock() = Some(epoch);
    }

    /// Returns the last error in reading or saving the cache. The mirror works regardless.
    pub fn cache_error(&self) -> Option<Error> {
        self.0.copy.health.borrow().cache_error.clone()
    }

    /// Says that this [subscriber](super::MirrorBuilder::subscriber) has applied `version` of the
    /// section `name`. That stands until the next acknowledgement or refusal for that section, or
    /// until the mirror stops.
    ///
    /// If Waypost is unavailable this fails, and the mirror still sends it when it can.
    pub async fn acknowledge(&self, name: impl AsRef<str>, version: u64) -> Result<(), Error> {
        self.ack(name.as_ref(), version, None).await
    }

    /// Like [`Mirror::acknowledge`], but says that the version could not be applied, and why.
    pub async fn refuse(&self, name: impl AsRef<str>, version: u64, reason: impl Into<String>) -> Result<(), Error> {
        self.ack(name.as_ref(), version, Some(reason.into())).await
    }

    /// Whether the mirror follows the candidates of staged rollouts. It does not if its token or its relay lacks them.
    #[doc(hidden)]
    pub fn has_candidates(&self) -> bool {
        self.0.copy.has_candidates()
    }

    async fn ack(&self, name: &str, version: u64, error: Option<String>) -> Result<(), Error> {
        let marks = AckMarks {
            stages: self.has_candidates(),
            ..AckMarks::default()
        };
        match &self.0.acks {
            Some(acks) => acks.send(name, &marks.ack(version, error)).await,
            None => Err(Error::Invalid(
                "to acknowledge, a mirror needs a subscriber name".into(),
            )),
        }
    }

    /// Waits until `holds` returns true for the copy and the mirror's state.
    pub(crate) async fn wait_until(&self, holds: impl Fn(&Sections, MirrorState) -> bool) {
        // The sender lives in the copy, so this cannot fail.
        let _ = self
            .0
            .copy
            .health
            .subscribe()
            .wait_for(|health| holds(&self.sections(), health.state))
            .await;
    }

    /// Asks the background task to sync with the group, and returns the number of this request.
    fn request_sync(&self) -> u64 {
        let mut request = 0;
        self.0.sync_requests.send_modify(|requests| {
            *requests += 1;
            request = *requests;
        });
        request
    }

    /// Waits, for as long as it takes, until the copy holds every write that was acknowledged before
    /// the call. Calls that wait together share one request.
    #[doc(hidden)]
    pub async fn sync(&self) {
        let request = self.request_sync();
        let _ = self
            .0
            .copy
            .health
            .subscribe()
            .wait_for(|health| health.synced >= request)
            .await;
    }

    /// Brings the cache up to date now.
    #[doc(hidden)]
    pub async fn save(&self) {
        if let Some(cache) = &self.0.cache {
            cache.save_copy(&self.0.copy).await;
        }
    }

    /// Waits, up to the client's timeout, until the copy has reached `cursor`. That is prompt even
    /// if the commit is outside the mirror's prefixes. A cursor of another epoch is met by
    /// catching up with the group.
    pub async fn wait_for(&self, cursor: Cursor) -> Result<(), Error> {
        let mut health = self.0.copy.health.subscribe();
        if timeout(ARRIVAL_GRACE, health.wait_for(|_| self.cursor() >= cursor))
            .await
            .is_ok()
        {
            return Ok(());
        }
        let request = self.request_sync();
        let reached = health.wait_for(|health| {
            self.cursor() >= cursor || (self.cursor().epoch() != cursor.epoch() && health.synced >= request)
        });
        let timed_out = timeout(self.0.client.timeout(), reached).await.is_err();
        if timed_out {
            Err(Error::Unavailable(format!(
                "the mirror is at {}, and has not reached {cursor}",
                self.cursor()
            )))
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mirror")
            .field("cursor", &self.cursor())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
