//! Each follower compares its digest with the leader's, so that a divergence cannot go unnoticed.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use waypost_api::Cursor;

use super::{
    Group,
    peer::messages::{Answer, Ask, Digest},
    replica::Replica,
};
use crate::{
    limits::{DIGEST_INTERVAL, DIGESTS},
    state::Data,
};

#[derive(Default)]
pub(super) struct Digests {
    /// After each recent log entry, which is where members' cursors meet. Oldest first.
    recent: Mutex<VecDeque<(Cursor, u128)>>,
    mismatch_at: Mutex<Option<Instant>>,
}

impl Digests {
    pub(super) fn note(&self, data: &Data) {
        let mut recent = self.recent.lock();
        if recent.back() != Some(&(data.cursor, data.digest)) {
            recent.push_back((data.cursor, data.digest));
        }
        if recent.len() > DIGESTS {
            recent.pop_front();
        }
    }
}

impl Group {
    /// Whether this member has lately differed from another.
    pub(crate) fn has_digest_mismatch(&self) -> bool {
        let at = self.replica.get().and_then(|replica| *replica.published.digests.mismatch_at.lock());
        at.is_some_and(|at| at.elapsed() < 5 * DIGEST_INTERVAL)
    }
}

impl Replica {
    fn describe(&self, (cursor, digest): (Cursor, u128)) -> Digest {
        Digest { member: self.settings.name.clone(), cursor: cursor.to_string(), digest: digest.into() }
    }

    /// Returns this member's digest at the same cursor, if it knows that.
    pub(super) fn compare_digest(&self, theirs: &Digest) -> Option<Digest> {
        let (digests, cursor) = (&self.published.digests, theirs.cursor.parse::<Cursor>().ok()?);
        let mine = self.describe(*digests.recent.lock().iter().rfind(|(at, _)| *at == cursor)?);
        if mine.digest != theirs.digest {
            *digests.mismatch_at.lock() = Some(Instant::now());
            tracing::error!(
                member = theirs.member, %cursor,
                "digest mismatch: that member and this one hold different sections at one cursor; empty the data directory of the one that differs from the rest"
            );
        }
        Some(mine)
    }

    pub(super) async fn compare_digests(self: Arc<Self>) {
        loop {
            sleep(DIGEST_INTERVAL).await;
            let Some(leader) = self.leader().filter(|leader| leader.id != self.id) else { continue };
            let data = self.published.data.load_full();
            let mine = self.describe((data.cursor, data.digest));
            drop(data);
            if let Ok(Answer::Digest(theirs)) = self.upstream(&leader).reads.ask(Ask::Digest(mine)).await {
                self.compare_digest(&theirs);
            }
        }
    }
}
