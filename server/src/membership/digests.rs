//! Compares this member's digest with those of the other members, so that a divergence cannot go unnoticed.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{divergence, local::LocalMember};
use crate::{
    limits::{DIGEST_DELAY, DIGEST_INTERVAL},
    transport::messages::{Digest, Request, Response},
};

/// What one round of comparisons says about this member's copy.
#[derive(Debug, PartialEq)]
enum Verdict {
    /// A majority or the leader holds the same.
    Sound,
    /// The leader holds something else, and too few voters answered to tell who is right.
    Disputed,
    /// A majority holds something else.
    Outvoted,
    Unknown,
}

/// Judges the value `mine`. `votes` has the value of each of the `voters` that answered, this member included if it
/// votes. `leaders` is the leader's value, if the leader answered.
fn verdict<T: PartialEq>(mine: &T, votes: &[T], voters: usize, leaders: Option<&T>) -> Verdict {
    let has_majority = |value: &&T| 2 * votes.iter().filter(|vote| vote == value).count() > voters;
    match (votes.iter().find(has_majority), leaders) {
        (Some(majority), _) if majority == mine => Verdict::Sound,
        (Some(_), _) => Verdict::Outvoted,
        (None, Some(leaders)) if leaders == mine => Verdict::Sound,
        (None, Some(_)) => Verdict::Disputed,
        (None, None) => Verdict::Unknown,
    }
}

pub(super) struct DigestChecker {
    member: Arc<LocalMember>,
    /// When this member's digest last differed from another's.
    mismatch_at: Mutex<Option<Instant>>,
}

impl DigestChecker {
    pub(super) fn new(member: Arc<LocalMember>) -> Self {
        Self {
            member,
            mismatch_at: Mutex::new(None),
        }
    }

    /// Whether this member has lately differed from another.
    pub(super) fn has_mismatch(&self) -> bool {
        self.mismatch_at
            .lock()
            .is_some_and(|at| at.elapsed() < 5 * DIGEST_INTERVAL)
    }

    /// Compares digests at each interval, and takes this member out of service if it differs from the group.
    ///
    /// A disputed member serves no client. It still votes, so that the group keeps its quorum.
    pub(super) async fn run(self: Arc<Self>) {
        let feed = &self.member.feed;
        loop {
            match self.compare().await {
                Verdict::Sound => {
                    if feed.set_withdrawn(false) {
                        tracing::info!("back in service: the group holds the same sections as this member");
                    }
                }
                Verdict::Disputed => {
                    if feed.set_withdrawn(true) {
                        tracing::error!("out of service until enough members answer to tell whose sections are right");
                    }
                }
                Verdict::Outvoted => divergence::stop(
                    &self.member,
                    "most members hold other sections after the same log entry",
                ),
                Verdict::Unknown => {}
            }
            sleep(DIGEST_INTERVAL).await;
        }
    }

    /// Answers another member's digest with this member's after the same entry, if it still knows that.
    pub(super) fn serve(&self, theirs: &Digest) -> Response {
        let Some(mine) = theirs.index.and_then(|index| self.digest_at(index)) else {
            return Response::Pending(());
        };
        self.report_if_different(&mine, theirs);
        Response::Digest(mine)
    }

    fn digest_at(&self, index: u64) -> Option<Digest> {
        let (cursor, digest) = self.member.applied.digests().at(index)?;
        let member = self.member.config.name.clone();
        Some(Digest {
            member,
            cursor: cursor.to_string(),
            digest: digest.into(),
            index: Some(index),
        })
    }

    fn report_if_different(&self, mine: &Digest, theirs: &Digest) {
        if mine.state() != theirs.state() {
            *self.mismatch_at.lock() = Some(Instant::now());
            tracing::error!(
                member = theirs.member,
                cursor = mine.cursor,
                their_cursor = theirs.cursor,
                "digest mismatch: that member and this one hold different sections after the same log entry"
            );
        }
    }

    /// Asks every other member for its digest after the last entry that this one has applied.
    async fn compare(&self) -> Verdict {
        let last_index = self.member.applied.digests().last_index();
        let Some(mine) = self.digest_at(last_index) else {
            return Verdict::Unknown;
        };
        sleep(DIGEST_DELAY).await;

        let requests = self.member.others().into_iter().map(|peer| {
            let client = self.member.dialer.lasting_client(&peer);
            let request = Request::Digest(mine.clone());
            async move {
                let sent_at = Instant::now();
                let response = timeout(DIGEST_INTERVAL, client.call(request)).await.ok()?.ok()?;
                Some((peer.id, sent_at.elapsed(), response))
            }
        });
        let responses: Vec<_> = join_all(requests).await.into_iter().flatten().collect();
        // A peer answers this request from memory, so it also shows how far away the peer is.
        *self.member.round_trips.lock() = responses.iter().map(|(id, took, _)| (*id, *took)).collect();
        let mut answers: Vec<(u64, Digest)> = Vec::new();
        for (id, _, response) in responses {
            if let Response::Digest(theirs) = response {
                answers.push((id, theirs));
            }
        }
        for (_, theirs) in &answers {
            self.report_if_different(&mine, theirs);
        }
        answers.push((self.member.id, mine.clone()));

        let raft = self.member.raft().await;
        let state_of = |member: u64| {
            answers
                .iter()
                .find(|(id, _)| *id == member)
                .map(|(_, digest)| digest.state())
        };
        let voters = raft.membership().voters();
        let votes: Vec<_> = voters.iter().filter_map(|id| state_of(*id)).collect();
        let leaders = raft.leader().and_then(|leader| state_of(leader.id));
        verdict(&mine.state(), &votes, voters.len(), leaders.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_decides_and_without_one_the_leader_does() {
        for (votes, voters, leaders, expected) in [
            ("aaa", 3, Some('a'), Verdict::Sound),
            ("aab", 3, Some('b'), Verdict::Sound),
            ("abb", 3, Some('a'), Verdict::Outvoted),
            ("abb", 3, None, Verdict::Outvoted),
            ("ab", 3, Some('a'), Verdict::Sound),
            ("ab", 3, Some('b'), Verdict::Disputed),
            ("abc", 3, Some('b'), Verdict::Disputed),
            ("abb", 5, Some('b'), Verdict::Disputed),
            ("ab", 3, None, Verdict::Unknown),
        ] {
            let votes: Vec<char> = votes.chars().collect();
            assert_eq!(
                verdict(&'a', &votes, voters, leaders.as_ref()),
                expected,
                "{votes:?} of {voters}"
            );
        }
    }
}
