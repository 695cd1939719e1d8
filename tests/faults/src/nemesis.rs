//! The members' faults. They come in episodes, in which a few faults overlap and then all are healed.
//!
//! Raft promises nothing if most disks are lost. So an episode loses at most one disk or changes one member, and the
//! group is healthy before and after such an episode.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use waypost_slow::{Delays, STALL};

use crate::{
    group::{Group, RECOVERY_TIMEOUT},
    lab::{self, PEER_PORT, name},
    load::{Load, be_greedy, read_every_pair},
    progress::watch_writes,
};

/// A fault that loses nothing that was synced.
#[derive(Clone, Copy, Debug)]
enum Fault {
    KillOne,
    KillMajority,
    KillAll,
    PauseOne,
    Pause,
    Restart,
    PowerLoss,
    PowerLossEverywhere,
    CutOff,
    OneWay,
    /// The group is partitioned in two, except for one member that reaches both sides.
    Bridge,
    PacketLoss,
    FullDisk,
    MoveLead,
    /// One disk finishes no write and no sync.
    StalledDisk,
    /// One disk takes writes, and finishes no sync.
    StalledSyncs,
    /// Every sync on every member takes up to 500 ms.
    SlowDisks,
    SlowLookups,
    DeadDns,
}

/// How long writes may pause when a majority is healthy.
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// The same when the leader is lost while every sync takes 500 ms. Each split vote then costs another second.
const MAX_PAUSE_ON_SLOW_DISKS: Duration = Duration::from_secs(8);
/// The same when links work one way only, or some members reach more than others.
const MAX_PAUSE_ON_BAD_LINKS: Duration = Duration::from_secs(20);

/// The faults that an episode picks from. `Pause` covers `PauseOne`.
const OVERLAPPING_FAULTS: [Fault; 18] = {
    use Fault::*;
    [
        KillOne,
        KillMajority,
        KillAll,
        Pause,
        Restart,
        PowerLoss,
        PowerLossEverywhere,
        CutOff,
        OneWay,
        Bridge,
        PacketLoss,
        FullDisk,
        MoveLead,
        StalledDisk,
        StalledSyncs,
        SlowDisks,
        SlowLookups,
        DeadDns,
    ]
};

/// A fault that changes who the members are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum MembershipFault {
    WipedDisk,
    ChangedByte,
    JoinAndRemove,
}

/// Inflicts faults on the members, and heals them.
pub(crate) struct Nemesis<'a> {
    pub(crate) group: &'a mut Group,
    pub(crate) load: &'a Arc<Load>,
    pub(crate) rng: fastrand::Rng,
    /// For each host, the rules by which it now drops packets.
    pub(crate) drops: [Vec<String>; lab::MEMBER_HOSTS],
}

impl Nemesis<'_> {
    async fn sleep_up_to(&mut self, max_ms: u64) {
        sleep(Duration::from_millis(self.rng.u64(..max_ms))).await;
    }

    /// Returns the members' hosts in a random order, with the leader first two times in three.
    async fn victims(&mut self) -> Vec<usize> {
        let mut hosts: Vec<usize> = self.group.hosts.iter().copied().collect();
        self.rng.shuffle(&mut hosts);
        if self.rng.u8(..3) > 0 {
            let leader = self.group.leader(self.load).await;
            hosts.sort_by_key(|host| Some(*host) != leader);
        }
        hosts
    }

    /// Runs one random episode. One in four has a [`MembershipFault`].
    pub(crate) async fn episode(&mut self) -> anyhow::Result<()> {
        let membership_fault = match self.rng.usize(..12) {
            0 => MembershipFault::WipedDisk,
            1 => MembershipFault::ChangedByte,
            2 => MembershipFault::JoinAndRemove,
            _ => {
                return match self.rng.usize(..=3) {
                    0 => self.outlast_a_fault().await,
                    count => self.inflict_heal_and_wait(count).await,
                };
            }
        };
        self.group.wait_until_healthy(self.load).await?;
        let victim = self.victims().await[0];
        let count = self.rng.usize(..=2);
        self.load.record_fault(format!("{membership_fault:?} {victim}"));
        match membership_fault {
            MembershipFault::WipedDisk => self.wipe(victim)?,
            MembershipFault::ChangedByte => self.change_a_byte(victim).await?,
            MembershipFault::JoinAndRemove => return self.join_and_remove(victim, count).await,
        }
        self.sleep_up_to(600).await;
        self.inflict_heal_and_wait(count).await?;
        self.group.wait_until_healthy(self.load).await
    }

    /// Leaves some members without a leader for so long that they refuse writes.
    pub(crate) async fn outage(&mut self) -> anyhow::Result<()> {
        let fault = if self.rng.bool() {
            Fault::KillMajority
        } else {
            Fault::CutOff
        };
        let victims = self.victims().await;
        self.load.record_fault(format!("{fault:?} {victims:?}"));
        self.inflict(fault, &victims).await?;
        sleep(Duration::from_secs(7)).await;
        self.heal_and_wait().await
    }

    /// Deposes the leader while it is paused and its followers' answers are on their way to it. When it resumes, it
    /// gets those answers and some reads from clients, but no request from another member.
    pub(crate) async fn late_answers(&mut self) -> anyhow::Result<()> {
        self.group.wait_until_healthy(self.load).await?;
        let Some(leader) = self.group.leader(self.load).await else {
            return Ok(());
        };
        let rest: Vec<usize> = self
            .group
            .hosts
            .iter()
            .copied()
            .filter(|host| *host != leader)
            .collect();
        self.load.record_fault(format!("LateAnswers {leader}"));
        // Only packets with data are dropped. Bare TCP acknowledgements pass, so the leader keeps sending. TCP
        // retransmits after 0.2, 0.6, 1.4 and 3 s. So half of the answers arrive a little before the others, and commit
        // the entries that the others are about.
        let data = |port| format!("tcp {port} {PEER_PORT} tcp flags psh");
        for half in rest.chunks(rest.len().div_ceil(2)) {
            self.drop_at(&[leader], half, &data("sport"))?;
            sleep(Duration::from_millis(30)).await;
        }
        self.group.processes.signal(leader, Signal::STOP);
        let peer_requests = format!("tcp dport {PEER_PORT}");
        self.drop_at(&[leader], &rest, &peer_requests)?;
        sleep(Duration::from_millis(1000)).await;
        self.drop_at(&rest, &[leader], &data("dport"))?;
        self.drops[leader].clear();
        self.drop_at(&[leader], &rest, &peer_requests)?;
        let reads = read_every_pair(self.load, &mut self.rng, leader, Duration::from_secs(1));
        self.group.processes.signal(leader, Signal::CONT);
        reads.join_all().await;
        self.heal_and_wait().await
    }

    /// Inflicts one fault that leaves a majority healthy, and watches the writes before it is healed.
    async fn outlast_a_fault(&mut self) -> anyhow::Result<()> {
        use Fault::*;
        let faults = [
            KillOne,
            PauseOne,
            CutOff,
            OneWay,
            OneWay,
            Bridge,
            StalledDisk,
            StalledSyncs,
        ];
        let fault = faults[self.rng.usize(..faults.len())];
        self.group.wait_until_healthy(self.load).await?;
        let victims = self.victims().await;
        self.outlast(&[fault], &victims).await
    }

    /// Stalls the leader's disk. Then it kills the next leader while all disks are slow, or DNS is slow or dead.
    pub(crate) async fn slow_leaders(&mut self) -> anyhow::Result<()> {
        use Fault::*;
        let slowness = [SlowDisks, SlowDisks, SlowLookups, DeadDns][self.rng.usize(..4)];
        for faults in [&[StalledDisk][..], &[slowness, KillOne]] {
            self.group.wait_until_healthy(self.load).await?;
            let leader = self.group.leader(self.load).await;
            let mut victims = self.victims().await;
            victims.sort_by_key(|host| Some(*host) != leader);
            self.outlast(faults, &victims).await?;
        }
        Ok(())
    }

    /// Lets a token take all that it can, and watches the writes of another.
    pub(crate) async fn greedy_client(&mut self) -> anyhow::Result<()> {
        self.group.wait_until_healthy(self.load).await?;
        let fault = format!("GreedyClient {:?}", self.group.hosts);
        self.load.record_fault(fault);
        let greedy = be_greedy(self.load).await?;
        watch_writes(self.load, "[GreedyClient]".into(), MAX_PAUSE).await;
        drop(greedy);
        self.heal_and_wait().await
    }

    /// Inflicts `faults`, records how long writes pause under them, and heals them.
    async fn outlast(&mut self, faults: &[Fault], victims: &[usize]) -> anyhow::Result<()> {
        for fault in faults {
            self.load.record_fault(format!("{fault:?} {victims:?}"));
            self.inflict(*fault, victims).await?;
        }
        let allowed = match faults[0] {
            Fault::OneWay | Fault::Bridge => MAX_PAUSE_ON_BAD_LINKS,
            Fault::SlowDisks => MAX_PAUSE_ON_SLOW_DISKS,
            _ => MAX_PAUSE,
        };
        watch_writes(self.load, format!("{faults:?}"), allowed).await;
        self.heal_and_wait().await
    }

    /// Kills the host's member, and starts a new one on an empty disk.
    fn wipe(&mut self, host: usize) -> anyhow::Result<()> {
        self.group.processes.kill(&[host])?;
        self.group.processes.may_stop.remove(&host);
        lab::new_disk(host)?;
        self.group.start(host)
    }

    /// Corrupts one byte of the member's database, restarts it, and tries to make it the leader. The member may serve
    /// and lead for a while, or refuse to. It is then replaced, as its message advises.
    async fn change_a_byte(&mut self, host: usize) -> anyhow::Result<()> {
        self.group.processes.kill(&[host])?;
        let files = fs::read_dir(lab::data_dir(host).join("rocksdb"))?.filter_map(|file| Some(file.ok()?.path()));
        let is_read = |path: &std::path::PathBuf| {
            path.file_name().is_some_and(|name| {
                !["LOG", "OPTIONS"]
                    .iter()
                    .any(|unread| name.to_string_lossy().starts_with(unread))
            })
        };
        let mut files: Vec<_> = files
            .filter(is_read)
            .filter(|path| path.metadata().is_ok_and(|file| file.len() > 0))
            .collect();
        files.sort();
        let path = self.rng.choice(files).context("the member has no files")?;
        let mut bytes = fs::read(&path)?;
        // Half of the time the byte is near the end, where damage is hardest to tell from a crash.
        let from = if self.rng.bool() {
            bytes.len().saturating_sub(2000)
        } else {
            0
        };
        let at = self.rng.usize(from..bytes.len());
        bytes[at] ^= self.rng.u8(1..);
        fs::write(path, bytes)?;
        self.group.processes.may_stop.insert(host);
        self.group.start(host)?;
        sleep(Duration::from_secs(1)).await;
        self.load
            .admin(host, "POST", &format!("/v1/members/{}/lead", name(host)))
            .await;
        sleep(Duration::from_secs(1)).await;
        self.wipe(host)
    }

    /// Adds a member on a spare host and then removes `leaver`, with up to `faults` faults during the two changes.
    async fn join_and_remove(&mut self, leaver: usize, faults: usize) -> anyhow::Result<()> {
        let joiner = (0..lab::MEMBER_HOSTS)
            .find(|host| !self.group.hosts.contains(host))
            .context("no host is spare")?;
        self.group.hosts.insert(joiner);
        self.load.set_members(&self.group.hosts);
        self.wipe(joiner)?;
        self.inflict_heal_and_wait(faults / 2).await?;
        self.group.wait_until_healthy(self.load).await?;

        self.group.processes.may_stop.insert(leaver);
        let load = self.load;
        let deadline = Instant::now() + 2 * RECOVERY_TIMEOUT;
        let remove = async {
            while !matches!(
                load.admin(joiner, "DELETE", &format!("/v1/members/{}", name(leaver)))
                    .await,
                Some(200 | 404)
            ) {
                ensure!(Instant::now() < deadline, "{} cannot be removed", name(leaver));
                sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        tokio::try_join!(remove, self.inflict_and_heal(faults.min(1)))?;
        self.group.hosts.remove(&leaver);
        self.load.set_members(&self.group.hosts);
        self.group.processes.kill(&[leaver])?;
        self.group.processes.may_stop.remove(&leaver);
        self.group.wait_until_healthy(self.load).await
    }

    async fn inflict_heal_and_wait(&mut self, count: usize) -> anyhow::Result<()> {
        self.inflict_and_heal(count).await?;
        self.sleep_up_to(2000).await;
        self.group.processes.check_exits()
    }

    async fn heal_and_wait(&mut self) -> anyhow::Result<()> {
        self.inflict_heal_and_wait(0).await
    }

    /// Inflicts `count` random faults one after another, and then heals every fault, including earlier ones.
    pub(crate) async fn inflict_and_heal(&mut self, count: usize) -> anyhow::Result<()> {
        let could_stop_before = self.group.processes.may_stop.clone();
        for _ in 0..count {
            let fault = OVERLAPPING_FAULTS[self.rng.usize(..OVERLAPPING_FAULTS.len())];
            let victims = self.victims().await;
            self.load.record_fault(format!("{fault:?} {victims:?}"));
            self.inflict(fault, &victims).await?;
            // A fault mostly lasts about as long as an election, and sometimes longer than the 3 s that end a watch.
            let max_ms = if self.rng.u8(..4) == 0 { 5000 } else { 1200 };
            self.sleep_up_to(max_ms).await;
        }
        self.load.record_fault("Heal".into());
        for host in 0..lab::MEMBER_HOSTS {
            self.group.processes.signal(host, Signal::CONT);
            self.group.speed_up(host)?;
            if !std::mem::take(&mut self.drops[host]).is_empty() {
                lab::set_drops(host, &[])?;
            }
        }
        // A member whose disk was full may be about to stop, so it is restarted now.
        let filled: Vec<usize> = self
            .group
            .processes
            .may_stop
            .difference(&could_stop_before)
            .copied()
            .collect();
        self.group.processes.kill(&filled)?;
        self.group.processes.may_stop = could_stop_before;
        for &host in &self.group.hosts {
            lab::unfill_disk(host);
        }
        for host in self.group.hosts.clone() {
            self.group.start(host)?;
        }
        Ok(())
    }

    /// Makes `hosts` drop the packets that come from the hosts `from` and match the nftables expression `packets`.
    fn drop_at(&mut self, hosts: &[usize], from: &[usize], packets: &str) -> anyhow::Result<()> {
        for host in hosts {
            self.drops[*host].extend(from.iter().map(|peer| format!("ip saddr {} {packets}", lab::ip(*peer))));
            lab::set_drops(*host, &self.drops[*host])?;
        }
        Ok(())
    }

    fn slow_down(&self, hosts: &[usize], delays: Delays) -> std::io::Result<()> {
        hosts.iter().try_for_each(|host| self.group.slow[*host].set(delays))
    }

    fn partition(&mut self, these: &[usize], those: &[usize]) -> anyhow::Result<()> {
        self.drop_at(these, those, "")?;
        self.drop_at(those, these, "")
    }

    /// Inflicts the fault on as many of the hosts `all` as it needs, beginning with the first.
    ///
    /// Clients always reach every member, so that a member that is cut off has the chance to give wrong answers.
    async fn inflict(&mut self, fault: Fault, all: &[usize]) -> anyhow::Result<()> {
        let first = &all[..1];
        let rest = &all[1..];
        let half = all.len() / 2;
        match fault {
            Fault::KillOne => self.group.processes.kill(first)?,
            Fault::KillMajority => self.group.processes.kill(&all[..=half])?,
            Fault::KillAll => self.group.processes.kill(all)?,
            Fault::PauseOne => self.group.processes.signal(all[0], Signal::STOP),
            Fault::Pause => {
                for &host in &all[..self.rng.usize(1..=half + 1)] {
                    self.group.processes.signal(host, Signal::STOP);
                }
            }
            Fault::Restart => {
                // A member cannot stop while it waits for its disk to open.
                self.group.speed_up(all[0])?;
                self.group.processes.stop(all[0]).await?;
                self.group.start(all[0])?;
            }
            Fault::PowerLoss | Fault::PowerLossEverywhere => {
                let hosts = if matches!(fault, Fault::PowerLoss) {
                    &all[..self.rng.usize(1..=half + 1)]
                } else {
                    all
                };
                self.group.processes.kill(hosts)?;
                hosts.iter().try_for_each(|host| lab::cut_power(*host))?;
            }
            Fault::CutOff => {
                let (minority, majority) = all.split_at(self.rng.usize(1..=half));
                self.partition(minority, majority)?;
            }
            Fault::OneWay => {
                // Either packets go one way only, or connections can be made one way only.
                let packets = if self.rng.bool() {
                    String::new()
                } else {
                    format!("tcp dport {PEER_PORT}")
                };
                if self.rng.bool() {
                    self.drop_at(first, rest, &packets)?
                } else {
                    self.drop_at(rest, first, &packets)?
                }
            }
            Fault::Bridge => self.partition(&all[..half], &all[half + 1..])?,
            Fault::PacketLoss => {
                let packets = format!("numgen random mod 100 < {}", self.rng.u8(5..40));
                self.drop_at(all, all, &packets)?;
            }
            Fault::FullDisk => {
                self.group.processes.may_stop.insert(all[0]);
                lab::fill_disk(all[0], self.rng.u64(..200_000))?;
                if self.rng.bool() {
                    self.group.processes.kill(first)?;
                    self.group.start(all[0])?;
                } else {
                    // These writes use up the space that RocksDB has set aside.
                    self.load.write_bulk(all[1], 12).await;
                }
            }
            Fault::StalledDisk => self.slow_down(
                first,
                Delays {
                    write: STALL,
                    sync: STALL,
                    ..Delays::default()
                },
            )?,
            Fault::StalledSyncs => self.slow_down(
                first,
                Delays {
                    sync: STALL,
                    ..Delays::default()
                },
            )?,
            Fault::SlowDisks => {
                let sync = Duration::from_millis(self.rng.u64(100..=600).min(500));
                self.slow_down(
                    all,
                    Delays {
                        sync,
                        ..Delays::default()
                    },
                )?;
            }
            Fault::SlowLookups => {
                let lookup = Duration::from_millis(self.rng.u64(170..10_000));
                self.slow_down(
                    all,
                    Delays {
                        lookup,
                        ..Delays::default()
                    },
                )?;
            }
            Fault::DeadDns => all.iter().try_for_each(|host| self.group.slow[*host].set_hosts([]))?,
            Fault::MoveLead => {
                _ = self
                    .load
                    .admin(all[0], "POST", &format!("/v1/members/{}/lead", name(all[1])))
                    .await
            }
        }
        Ok(())
    }
}
