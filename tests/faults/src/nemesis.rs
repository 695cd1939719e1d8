//! The faults. They come in episodes: a few overlap, and then all are healed.
//!
//! Raft promises nothing if most disks are lost. So an episode loses at most one disk, or changes
//! one member, and the group is whole before and after.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use crate::{
    group::{Group, RECOVERY, name},
    lab::{self, PEER_PORT},
    load::{Load, read_every_pair},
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
    Bridge,
    PacketLoss,
    FullDisk,
    MoveLead,
}

const FAULTS: [Fault; 13] = {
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
    ]
};

/// What changes who the members are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Upheaval {
    WipedDisk,
    ChangedByte,
    JoinAndRemove,
}

pub(crate) struct Nemesis<'a> {
    pub(crate) group: &'a mut Group,
    pub(crate) load: &'a Arc<Load>,
    pub(crate) rng: fastrand::Rng,
    pub(crate) drops: [Vec<String>; lab::HOSTS],
}

impl Nemesis<'_> {
    async fn wait(&mut self, most_ms: u64) {
        sleep(Duration::from_millis(self.rng.u64(..most_ms))).await;
    }

    /// The hosts in a random order, with the leader first two times in three.
    async fn victims(&mut self) -> Vec<usize> {
        let mut hosts: Vec<usize> = self.group.hosts.iter().copied().collect();
        self.rng.shuffle(&mut hosts);
        if self.rng.u8(..3) > 0 {
            let leader = self.group.leader(self.load).await;
            hosts.sort_by_key(|host| Some(*host) != leader);
        }
        hosts
    }

    pub(crate) async fn episode(&mut self) -> anyhow::Result<()> {
        let upheaval =
            [Upheaval::WipedDisk, Upheaval::ChangedByte, Upheaval::JoinAndRemove].get(self.rng.usize(..12)).copied();
        let Some(upheaval) = upheaval else {
            let count = self.rng.usize(..=3);
            return if count == 0 { self.outlast_a_fault().await } else { self.faults(count).await };
        };
        self.group.whole(self.load).await?;
        let (victim, count) = (self.victims().await[0], self.rng.usize(..=2));
        self.load.note_fault(format!("{upheaval:?} {victim}"));
        match upheaval {
            Upheaval::WipedDisk => self.wipe(victim)?,
            Upheaval::ChangedByte => self.change_a_byte(victim).await?,
            Upheaval::JoinAndRemove => return self.join_and_remove(victim, count).await,
        }
        self.wait(600).await;
        self.faults(count).await?;
        self.group.whole(self.load).await
    }

    /// Leaves some members without a leader for so long that they refuse writes.
    pub(crate) async fn outage(&mut self) -> anyhow::Result<()> {
        let (fault, victims) =
            (if self.rng.bool() { Fault::KillMajority } else { Fault::CutOff }, self.victims().await);
        self.load.note_fault(format!("{fault:?} {victims:?}"));
        self.inflict(fault, &victims).await?;
        sleep(Duration::from_secs(7)).await;
        self.faults(0).await
    }

    /// Deposes the leader while it is paused with answers on their way to it. It then gets those, and reads, and no news.
    pub(crate) async fn late_answers(&mut self) -> anyhow::Result<()> {
        self.group.whole(self.load).await?;
        let Some(leader) = self.group.leader(self.load).await else { return Ok(()) };
        let rest: Vec<usize> = self.group.hosts.iter().copied().filter(|host| *host != leader).collect();
        self.load.note_fault(format!("LateAnswers {leader}"));
        // Bare acknowledgements pass, so the leader keeps sending. TCP sends the rest again after 0.2, 0.6, 1.4 and 3 s,
        // so half the answers arrive a little before the others, and commit what those are about.
        let data = |port| format!("tcp {port} {PEER_PORT} tcp flags psh");
        for half in rest.chunks(rest.len().div_ceil(2)) {
            self.drop_at(&[leader], half, &data("sport"))?;
            sleep(Duration::from_millis(30)).await;
        }
        self.group.signal(leader, Signal::STOP);
        let news = format!("tcp dport {PEER_PORT}");
        self.drop_at(&[leader], &rest, &news)?;
        sleep(Duration::from_millis(1000)).await;
        self.drop_at(&rest, &[leader], &data("dport"))?;
        self.drops[leader].clear();
        self.drop_at(&[leader], &rest, &news)?;
        let reads = read_every_pair(self.load, &mut self.rng, leader, Duration::from_secs(1));
        self.group.signal(leader, Signal::CONT);
        reads.join_all().await;
        self.faults(0).await
    }

    /// While most members can reach each other, writes must resume without any healing.
    async fn outlast_a_fault(&mut self) -> anyhow::Result<()> {
        self.group.whole(self.load).await?;
        let faults = [Fault::KillOne, Fault::PauseOne, Fault::CutOff, Fault::OneWay, Fault::OneWay, Fault::Bridge];
        let fault = faults[self.rng.usize(..faults.len())];
        let (victims, deadline) = (self.victims().await, Instant::now() + RECOVERY / 3);
        self.load.note_fault(format!("{fault:?} {victims:?}"));
        self.inflict(fault, &victims).await?;
        sleep(Duration::from_secs(1)).await;
        while !self.load.can_write().await {
            ensure!(Instant::now() < deadline, "no member takes a write under {fault:?} {victims:?}");
            sleep(Duration::from_millis(50)).await;
        }
        self.faults(0).await
    }

    fn wipe(&mut self, host: usize) -> anyhow::Result<()> {
        self.group.kill(&[host])?;
        self.group.may_stop.remove(&host);
        lab::new_disk(host).and_then(|()| self.group.start(host))
    }

    /// The member may serve and lead for a while, or refuse to. Then it is replaced, as its message advises.
    async fn change_a_byte(&mut self, host: usize) -> anyhow::Result<()> {
        self.group.kill(&[host])?;
        let files = fs::read_dir(lab::disk(host).join("data/rocksdb"))?.filter_map(|file| Some(file.ok()?.path()));
        let is_read = |path: &std::path::PathBuf| {
            path.file_name()
                .is_some_and(|name| !["LOG", "OPTIONS"].iter().any(|unread| name.to_string_lossy().starts_with(unread)))
        };
        let mut files: Vec<_> =
            files.filter(is_read).filter(|path| path.metadata().is_ok_and(|file| file.len() > 0)).collect();
        files.sort();
        let path = self.rng.choice(files).context("the member has no files")?;
        let mut bytes = fs::read(&path)?;
        // Half the time near the end, where damage is hardest to tell from a crash.
        let from = if self.rng.bool() { bytes.len().saturating_sub(2000) } else { 0 };
        let at = self.rng.usize(from..bytes.len());
        bytes[at] ^= self.rng.u8(1..);
        fs::write(path, bytes)?;
        self.group.may_stop.insert(host);
        self.group.start(host)?;
        sleep(Duration::from_secs(1)).await;
        self.load.admin(host, "POST", &format!("/v1/members/{}/lead", name(host))).await;
        sleep(Duration::from_secs(1)).await;
        self.wipe(host)
    }

    async fn join_and_remove(&mut self, leaver: usize, faults: usize) -> anyhow::Result<()> {
        let joiner = (0..lab::HOSTS).find(|host| !self.group.hosts.contains(host)).context("no host is spare")?;
        self.group.hosts.insert(joiner);
        self.load.aim_at(&self.group.hosts);
        self.wipe(joiner)?;
        self.faults(faults / 2).await?;
        self.group.whole(self.load).await?;

        self.group.may_stop.insert(leaver);
        let (load, deadline) = (self.load, Instant::now() + RECOVERY + RECOVERY);
        let remove = async {
            while !matches!(
                load.admin(joiner, "DELETE", &format!("/v1/members/{}", name(leaver))).await,
                Some(200 | 404)
            ) {
                ensure!(Instant::now() < deadline, "{} cannot be removed", name(leaver));
                sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        tokio::try_join!(remove, self.inflict_some(faults.min(1)))?;
        self.group.hosts.remove(&leaver);
        self.load.aim_at(&self.group.hosts);
        self.group.kill(&[leaver])?;
        self.group.may_stop.remove(&leaver);
        self.group.whole(self.load).await
    }

    async fn faults(&mut self, count: usize) -> anyhow::Result<()> {
        self.inflict_some(count).await?;
        self.wait(2000).await;
        self.group.notice_exits()
    }

    async fn inflict_some(&mut self, count: usize) -> anyhow::Result<()> {
        let excused = self.group.may_stop.clone();
        for _ in 0..count {
            let (fault, victims) = (FAULTS[self.rng.usize(..FAULTS.len())], self.victims().await);
            self.load.note_fault(format!("{fault:?} {victims:?}"));
            self.inflict(fault, &victims).await?;
            // Mostly around an election's length, and sometimes past the 3 s that end a watch.
            let most_ms = if self.rng.u8(..4) == 0 { 5000 } else { 1200 };
            self.wait(most_ms).await;
        }
        self.load.note_fault("Heal".into());
        for host in 0..lab::HOSTS {
            self.group.signal(host, Signal::CONT);
            if !std::mem::take(&mut self.drops[host]).is_empty() {
                lab::set_drops(host, &[])?;
            }
        }
        // One whose disk was full may be about to stop.
        let filled: Vec<usize> = self.group.may_stop.difference(&excused).copied().collect();
        self.group.kill(&filled)?;
        self.group.may_stop = excused;
        self.group.hosts.iter().for_each(|host| lab::free(*host));
        self.group.hosts.clone().into_iter().try_for_each(|host| self.group.start(host))
    }

    fn drop_at(&mut self, hosts: &[usize], from: &[usize], which: &str) -> anyhow::Result<()> {
        for host in hosts {
            self.drops[*host].extend(from.iter().map(|peer| format!("ip saddr {} {which}", lab::ip(*peer))));
            lab::set_drops(*host, &self.drops[*host])?;
        }
        Ok(())
    }

    fn partition(&mut self, these: &[usize], those: &[usize]) -> anyhow::Result<()> {
        self.drop_at(these, those, "").and_then(|()| self.drop_at(those, these, ""))
    }

    /// Clients always reach every member, so that one that is cut off can give wrong answers.
    async fn inflict(&mut self, fault: Fault, all: &[usize]) -> anyhow::Result<()> {
        let (first, rest, half) = (&all[..1], &all[1..], all.len() / 2);
        match fault {
            Fault::KillOne => self.group.kill(first)?,
            Fault::KillMajority => self.group.kill(&all[..=half])?,
            Fault::KillAll => self.group.kill(all)?,
            Fault::PauseOne => self.group.signal(all[0], Signal::STOP),
            Fault::Pause => {
                all[..self.rng.usize(1..=half + 1)].iter().for_each(|host| self.group.signal(*host, Signal::STOP))
            }
            Fault::Restart => {
                self.group.stop(all[0]).await?;
                self.group.start(all[0])?;
            }
            Fault::PowerLoss | Fault::PowerLossEverywhere => {
                let hosts = if matches!(fault, Fault::PowerLoss) { &all[..self.rng.usize(1..=half + 1)] } else { all };
                self.group.kill(hosts)?;
                hosts.iter().try_for_each(|host| lab::cut_power(*host))?;
            }
            Fault::CutOff => {
                let (minority, majority) = all.split_at(self.rng.usize(1..=half));
                self.partition(minority, majority)?;
            }
            Fault::OneWay => {
                // Either packets go one way only, or connections can be made one way only.
                let which = if self.rng.bool() { String::new() } else { format!("tcp dport {PEER_PORT}") };
                if self.rng.bool() { self.drop_at(first, rest, &which)? } else { self.drop_at(rest, first, &which)? }
            }
            Fault::Bridge => self.partition(&all[..half], &all[half + 1..])?,
            Fault::PacketLoss => {
                let which = format!("numgen random mod 100 < {}", self.rng.u8(5..40));
                self.drop_at(all, all, &which)?;
            }
            Fault::FullDisk => {
                self.group.may_stop.insert(all[0]);
                lab::fill(all[0], self.rng.u64(..200_000))?;
                if self.rng.bool() {
                    self.group.kill(first)?;
                    self.group.start(all[0])?;
                } else {
                    // Enough to use up the space that RocksDB has set aside.
                    self.load.write_bulk(all[1], 12).await;
                }
            }
            Fault::MoveLead => _ = self.load.admin(all[0], "POST", &format!("/v1/members/{}/lead", name(all[1]))).await,
        }
        Ok(())
    }
}
