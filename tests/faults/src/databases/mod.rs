//! Real Redis and Tarantool replicasets under faults, with their sidecars and a group of three members.
//!
//! Each seed runs every [`Episode`](episodes::Episode) on both replicasets at once. After each, the faults are healed,
//! and the replicasets must recover with the writes that they may not lose.

mod episodes;
mod record;
mod recovery;
mod replicaset;
mod writers;

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use self::{
    episodes::{Episode, endure, fault_members, heal_members},
    replicaset::{Kind, Replicaset, Settings},
};
use crate::{access::Access, group::Group, history::History, load::Load, processes::Processes};

/// What one seed found.
#[derive(Default)]
pub struct Findings {
    /// The name of each check that failed, and why it did.
    pub violations: Vec<(&'static str, String)>,
    pub counts: BTreeMap<String, usize>,
}

/// Runs one seed. Redis saves its data on even seeds, and one seed in four has the default TTL and cool-down.
pub async fn run(program: &Path, logs: &Path, seed: u64) -> anyhow::Result<Findings> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let access = Arc::new(Access::open());
    let mut group = Group::found(Processes::new(program, logs), 3, Vec::new(), access.clone())?;
    let load = Load::new(History::default(), access.clone())?;
    group.wait_until_healthy(&load).await?;
    let (ttl, cooldown) = if seed.is_multiple_of(4) { (10, 30) } else { (3, 2) };
    let settings = Settings {
        program: program.into(),
        logs: logs.into(),
        client: access.client(0..3, "").build()?,
        endpoints: Vec::from_iter((0..3).map(|host| access.url(host))).join(","),
        ttl: Duration::from_secs(ttl),
        cooldown: Duration::from_secs(cooldown),
        redis_persists: seed.is_multiple_of(2),
    };
    let (mut redis, mut tarantool) = tokio::try_join!(
        Replicaset::found(Kind::Redis, [3, 4, 5], &settings, rng.fork()),
        Replicaset::found(Kind::Tarantool, [6, 7, 8], &settings, rng.fork())
    )?;

    let mut episodes = Episode::OF_A_SEED;
    rng.shuffle(&mut episodes);
    let outcome = async {
        tokio::try_join!(recovery::recover(&mut redis), recovery::recover(&mut tarantool))?;
        for episode in episodes {
            tokio::try_join!(
                endure(&mut redis, episode),
                endure(&mut tarantool, episode),
                fault_members(&mut group, episode, &settings, &mut rng)
            )?;
            heal_members(&mut group)?;
            tokio::try_join!(
                recovery::recover(&mut redis),
                recovery::recover(&mut tarantool),
                group.wait_until_healthy(&load)
            )?;
        }
        anyhow::Ok(())
    };
    let mut findings = Findings::default();
    if let Err(error) = outcome.await {
        findings.violations.push(("recovery", format!("{error:#}")));
    }
    for replicaset in [redis, tarantool] {
        let name = replicaset.kind.name();
        let mut record = replicaset.record.lock();
        record.check_one_master();
        fs::write(logs.join(format!("{name}-faults.log")), record.diary.join("\n"))?;
        let named = record
            .violations
            .iter()
            .map(|(check, why)| (*check, format!("{name}: {why}")));
        findings.violations.extend(named);
        findings
            .counts
            .insert(format!("{name}: acknowledged writes"), record.acks.len());
        findings.counts.extend(
            record
                .counts
                .iter()
                .map(|(what, count)| (format!("{name}: {what}"), *count)),
        );
    }
    Ok(findings)
}
