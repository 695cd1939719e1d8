//! Notices when this member's data directory has no place among its peers.
//!
//! Raft cannot: the others simply refuse its messages. A directory that was once a group of one
//! would even lead, and acknowledge writes that the real group never sees.

use std::time::Duration;

use anyhow::{bail, ensure};

use super::{Group, founding::probe_peers, peer::messages::Profile};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

fn judge(me: &Profile, peers: &[Profile]) -> anyhow::Result<()> {
    let group_of = |profile: &Profile| profile.founding.as_ref().map(|founding| founding.group);
    for peer in peers.iter().filter(|peer| group_of(peer).is_some()) {
        if group_of(peer) != group_of(me) {
            let with_it = peers.iter().filter(|other| group_of(other) == group_of(peer)).count();
            ensure!(
                2 * with_it <= me.peers.len(),
                "the data directory belongs to another group than most of --peers; to join theirs, start with an empty one"
            );
        } else if let (Some(mine), Some(theirs)) = (&me.roster, &peer.roster)
            && theirs.index > mine.index
            && mine.ids.contains(&me.id)
            && !theirs.ids.contains(&me.id)
        {
            bail!(
                "this member has been removed from its group, or replaced; to join again, start with an empty data directory"
            );
        }
    }
    Ok(())
}

impl Group {
    pub(super) async fn check_belonging(&self) -> anyhow::Result<()> {
        let peers: Vec<Profile> =
            probe_peers(&self.settings).await.into_iter().filter_map(|(_, answer)| answer.ok()).collect();
        judge(&self.profile(), &peers)
    }

    /// Checks whenever there is cause for doubt, and returns only if the member must stop.
    pub(super) async fn keep_checking_belonging(&self) -> anyhow::Error {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let members = self.members().members;
            let knows_all = self.settings.peers.keys().all(|name| members.iter().any(|member| member.name == *name));
            if !(knows_all && self.is_ready())
                && let Err(error) = self.check_belonging().await
            {
                return error;
            }
        }
    }
}
