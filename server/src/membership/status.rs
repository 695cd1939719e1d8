//! Collects the status of every member. All clients that ask at about the same time share one round of requests.

use futures_util::future::join_all;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use waypost_api::{Members, Status};

use super::local::LocalMember;
use crate::{
    limits::STATUS_INTERVAL,
    transport::{
        PeerClient,
        messages::{Request, Response},
    },
};

/// The result of the last round, and when that ended. The lock is held for a whole round, so a client that waits for it
/// then finds that round's result.
#[derive(Default)]
pub(super) struct GroupStatus(Mutex<Option<(Instant, Members)>>);

impl GroupStatus {
    /// Returns the members, with the status of each that answers.
    pub(super) async fn get(&self, member: &LocalMember, own_status: impl Fn() -> Status) -> Members {
        let mut latest = self.0.lock().await;
        if let Some((at, members)) = &*latest
            && at.elapsed() < STATUS_INTERVAL / 2
        {
            return members.clone();
        }
        let requests = member
            .others()
            .into_iter()
            .map(|peer| request_status(member.dialer.lasting_client(&peer)));
        let mut statuses: Vec<Status> = join_all(requests).await.into_iter().flatten().collect();
        statuses.push(own_status());
        let mut members = member.members();
        for listed in &mut members.members {
            listed.status = statuses.iter().find(|status| status.name == listed.name).cloned();
        }
        *latest = Some((Instant::now(), members.clone()));
        members
    }
}

async fn request_status(client: PeerClient) -> Option<Status> {
    match timeout(STATUS_INTERVAL, client.call(Request::Status(()))).await {
        Ok(Ok(Response::Status(json))) => serde_json::from_str(&json).ok(),
        _ => None,
    }
}
