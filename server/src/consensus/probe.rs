//! Asks whoever is at an address who it is.

use std::time::Duration;

use anyhow::bail;
use futures_util::future::join_all;
use tokio::runtime::Handle;

use super::{
    Settings,
    peer::{
        Link, Target,
        messages::{Answer, Ask, Profile},
    },
};

const PROBE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn probe(settings: &Settings, address: &str) -> anyhow::Result<Profile> {
    let link = Link::new(
        &Handle::current(),
        Target { group: 0, id: 0, address: address.into(), security: settings.security.clone() },
        PROBE_PATIENCE,
    );
    match link.ask(Ask::Probe(())).await? {
        Answer::Profile(profile) => Ok(*profile),
        _ => bail!("{address} gave an answer of the wrong kind"),
    }
}

/// The answer of each other peer, by the name that it is listed under.
pub(super) async fn probe_peers(settings: &Settings) -> Vec<(String, anyhow::Result<Profile>)> {
    let others = settings.peers.iter().filter(|(name, _)| **name != settings.name);
    join_all(others.map(|(name, address)| async { (name.clone(), probe(settings, address).await) })).await
}

pub(super) async fn answers_as(settings: &Settings, address: &str, id: u64) -> bool {
    probe(settings, address).await.is_ok_and(|profile| profile.id == id)
}

pub(super) async fn confirm_quorum(leader: Target) -> anyhow::Result<()> {
    Link::new(&Handle::current(), leader, PROBE_PATIENCE).ask(Ask::ReadIndex(())).await?;
    Ok(())
}
