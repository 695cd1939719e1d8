//! The episodes of a seed: which faults come together, and what must happen while they last.

use std::time::Duration;

use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use super::replicaset::{Fault, NAMES, Replicaset, Settings};
use crate::{group::Group, lab};

/// A fault that lasts this much longer than the TTL has given the sidecars time to react in any way that they would.
const REACTION_TIME: Duration = Duration::from_secs(6);
/// How long a failover may take beyond the TTL and the cool-down.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Episode {
    /// Two switchovers, which must lose nothing.
    Switchovers,
    /// Waypost is down for longer than the TTL, which must change no role.
    WaypostAlone,
    /// The same for one sidecar.
    SidecarAlone,
    /// The master is killed, frozen, isolated or lost with its host. Another must take over.
    MasterGone,
    /// One replica falls behind, and then the master is killed. The other replica must take over.
    StaleReplica,
    /// The master's sidecar dies, and later the master loses its replicas. Only its own fence can stop it.
    LoneMaster,
    /// The sidecars of the master and of one replica die, and the other replica loses the master, which writes on.
    DeadSidecars,
    /// Up to four faults overlap, of databases, sidecars and members, and perhaps during a switchover.
    Random,
}

impl Episode {
    pub(super) const OF_A_SEED: [Self; 14] = {
        use Episode::*;
        [
            Switchovers,
            WaypostAlone,
            SidecarAlone,
            MasterGone,
            MasterGone,
            StaleReplica,
            LoneMaster,
            DeadSidecars,
            Random,
            Random,
            Random,
            Random,
            Random,
            Random,
        ]
    };
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [
        KillDatabase,
        RestartDatabase,
        PauseDatabase,
        KillSidecar,
        PauseSidecar,
        CutFromWaypost,
        CutFromDatabase,
        CutFromPeers,
        DeafToPeers,
        LoseHost,
        Isolate,
    ]
};

fn pick<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

async fn sleep_up_to(rng: &mut fastrand::Rng, limit: Duration) {
    sleep(limit.mul_f64(rng.f64())).await;
}

/// Inflicts the episode's faults on a replicaset that has just recovered, and leaves them in place.
pub(super) async fn endure(set: &mut Replicaset<'_>, episode: Episode) -> anyhow::Result<()> {
    use Fault::*;
    let master = set.master;
    let ttl = set.settings.ttl;
    let replica = (master + set.rng.usize(1..3)) % 3;
    let other_replica = 3 - master - replica;
    set.record.lock().note(
        &format!("episode {episode:?}"),
        &format!("with the master {}", NAMES[master]),
    );
    match episode {
        Episode::Switchovers => {
            for target in [replica, pick(&mut set.rng, &[master, other_replica])] {
                let output = set.command("switchover", &["--to", NAMES[target]]).await?;
                if !output.status.success() {
                    set.record
                        .lock()
                        .violate("switchovers", String::from_utf8_lossy(&output.stderr).into());
                }
                sleep(Duration::from_millis(1500)).await;
            }
        }
        Episode::WaypostAlone => set.record.lock().period.fixed_master = Some((master, set.term)),
        Episode::SidecarAlone => {
            let fault = pick(&mut set.rng, &[KillSidecar, PauseSidecar, CutFromWaypost]);
            let victim = pick(&mut set.rng, &[master, master, replica]);
            set.inflict(fault, victim)?;
            set.record.lock().period.fixed_master = Some((master, set.term));
            set.record.lock().period.unreachable.clear();
            sleep(ttl + REACTION_TIME).await;
        }
        Episode::MasterGone => {
            let fault = pick(&mut set.rng, &[KillDatabase, PauseDatabase, LoseHost, Isolate]);
            set.inflict(fault, master)?;
            await_failover(set).await;
        }
        Episode::StaleReplica => {
            set.cut(master, replica)?;
            sleep(Duration::from_secs(1)).await;
            set.inflict(KillDatabase, master)?;
            await_failover(set).await;
        }
        Episode::LoneMaster => {
            set.inflict(KillSidecar, master)?;
            sleep(ttl).await;
            let fault = pick(&mut set.rng, &[CutFromPeers, DeafToPeers]);
            set.inflict(fault, master)?;
            await_failover(set).await;
        }
        Episode::DeadSidecars => {
            set.inflict(KillSidecar, master)?;
            set.inflict(KillSidecar, replica)?;
            set.cut(master, other_replica)?;
            sleep(ttl + REACTION_TIME).await;
        }
        Episode::Random => random_faults(set).await?,
    }
    Ok(())
}

async fn random_faults(set: &mut Replicaset<'_>) -> anyhow::Result<()> {
    let longest = set.settings.ttl + REACTION_TIME;
    for _ in 0..set.rng.u8(1..=4) {
        let latest_writer = set.record.lock().acks.last().map_or(set.master, |ack| ack.instance);
        let victim = if set.rng.bool() {
            latest_writer
        } else {
            set.rng.usize(..3)
        };
        if set.rng.u8(..6) == 0 {
            // The command is killed at some point of the switchover, which the next fault then meets.
            set.record.lock().note("switchovers under faults", "");
            let patience = Duration::from_millis(set.rng.u64(20..120));
            let _ = tokio::time::timeout(patience, set.command("switchover", &[])).await;
        }
        let fault = pick(&mut set.rng, &FAULTS);
        set.inflict(fault, victim)?;
        let limit = pick(&mut set.rng, &[longest / 10, longest / 2, longest]);
        sleep_up_to(&mut set.rng, limit).await;
    }
    Ok(())
}

/// Waits until another instance than the old master takes writes, and a moment longer.
async fn await_failover(set: &Replicaset<'_>) {
    let allowed = set.settings.ttl + set.settings.cooldown + FAILOVER_TIMEOUT;
    let deadline = Instant::now() + allowed;
    while set
        .record
        .lock()
        .acks
        .last()
        .is_none_or(|ack| ack.instance == set.master)
    {
        if Instant::now() > deadline {
            return set
                .record
                .lock()
                .violate("failovers", format!("nobody took over within {allowed:?}"));
        }
        sleep(Duration::from_millis(5)).await;
    }
    set.record.lock().note("failovers that had to happen", "");
    sleep(Duration::from_millis(500)).await;
}

/// Inflicts the members' part of the episode, and leaves it in place.
pub(super) async fn fault_members(
    group: &mut Group,
    episode: Episode,
    settings: &Settings,
    rng: &mut fastrand::Rng,
) -> anyhow::Result<()> {
    let outage = settings.ttl + REACTION_TIME;
    let (hosts, duration) = match episode {
        Episode::WaypostAlone => (vec![0, 1, 2], outage),
        Episode::Random if rng.bool() => {
            sleep_up_to(rng, outage / 2).await;
            let mut hosts = vec![0, 1, 2];
            rng.shuffle(&mut hosts);
            hosts.truncate(rng.usize(1..=3));
            (hosts, outage.mul_f64(rng.f64() / 2.0))
        }
        _ => return Ok(()),
    };
    match rng.u8(..3) {
        0 => group.processes.kill(&hosts)?,
        1 => hosts
            .iter()
            .for_each(|host| group.processes.signal(*host, Signal::STOP)),
        _ => hosts
            .iter()
            .try_for_each(|host| lab::set_drops(*host, &["iifname eth0".into()]))?,
    }
    sleep(duration).await;
    Ok(())
}

pub(super) fn heal_members(group: &mut Group) -> anyhow::Result<()> {
    for host in 0..3 {
        group.processes.signal(host, Signal::CONT);
        lab::set_drops(host, &[])?;
        group.start(host)?;
    }
    Ok(())
}
