//! Sections that exist while this program does.

mod ownership;
mod reconciler;

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use serde::Serialize;
use waypost_api::{Json, Name};

use self::reconciler::Reconciler;
use crate::{Client, Error, error::parse_name, task::Task, write::encode};

/// Keeps sections in place under a lease, for as long as this program runs.
///
/// It renews the lease, and puts the sections back if it was lost or somebody deleted them. If the
/// program dies they go within the TTL. [`Presence::stop`] removes them at once, and dropping it
/// tries to. Each loss and return of contact, of the lease and of a section is logged with `tracing`.
///
/// ```no_run
/// # use std::time::Duration;
/// # use waypost_client::api::Registration;
/// # async fn run(client: waypost_client::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let presence = client.presence(Duration::from_secs(10));
/// presence.put("services/api/a1", &Registration::new("10.0.0.5:8080".parse()?)).await?;
/// // Serve, and then:
/// presence.stop().await?;
/// # Ok(())
/// # }
/// ```
pub struct Presence {
    reconciler: Arc<Reconciler>,
    task: OnceLock<Task>,
}

impl Client {
    /// Starts a presence whose sections outlast a crash by `ttl`, from 1 s to 24 h. It takes its
    /// lease at the first put.
    pub fn presence(&self, ttl: Duration) -> Presence {
        Presence {
            reconciler: Arc::new(Reconciler::new(self.clone(), ttl)),
            task: OnceLock::new(),
        }
    }
}

impl Presence {
    /// Writes a section, and keeps it there.
    ///
    /// If the group refuses it, nothing changes. If the group is unavailable this fails too, but
    /// the section is still written once it can be.
    ///
    /// It does not replace a section that has no lease, or a registration or report that another
    /// program holds at another address. It then fails with [`Code::Conflict`](crate::Code::Conflict),
    /// and writes the section once the name is free, unless you [delete](Presence::delete) it first.
    /// Any other leased section is taken over, so that a restart leaves no gap.
    pub async fn put(&self, name: impl AsRef<str>, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.set(parse_name(name.as_ref())?, Some(encode(value)?)).await
    }

    /// Removes one of its sections, unless another program has written it since.
    pub async fn delete(&self, name: impl AsRef<str>) -> Result<(), Error> {
        self.set(parse_name(name.as_ref())?, None).await
    }

    async fn set(&self, name: Name, value: Option<Json>) -> Result<(), Error> {
        self.task.get_or_init(|| Task::spawn(self.reconciler.clone().run()));
        self.reconciler.set(name, value).await
    }

    /// Returns the error that keeps some section from being in place, if there is one.
    pub fn last_error(&self) -> Option<Error> {
        self.reconciler.last_error.lock().clone()
    }

    /// Returns how long the lease certainly lasts from now, which is zero if there is none.
    #[doc(hidden)]
    pub fn time_left(&self) -> Duration {
        self.reconciler.time_left()
    }

    /// Removes the sections. If this fails, they go within the TTL.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.task);
        match self.reconciler.take_lease().await {
            Some(lease) => lease.revoke().await,
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Presence")
            .field("ttl", &self.reconciler.ttl)
            .finish_non_exhaustive()
    }
}
