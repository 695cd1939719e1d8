//! What is measured. Each workload checks its own results, and fails if any is missing or wrong.

mod blocking;
mod burst;
mod discovery;
mod failover;
mod fan_out;
mod growth;
mod large;
mod latency;
mod leases;
mod masters;
mod patches;
mod prefixes;
mod reads;
mod relays;
mod rounds;
mod router;
mod views;
mod writes;

use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use tokio::time::{sleep, timeout};

pub(crate) use self::rounds::Rounds;
use crate::{
    group::Group,
    options::Options,
    report::{Figure, Report, Target},
    systems::{Consul, Kind, System, Tuning, Waypost},
};

/// No workload takes nearly this long unless something hangs.
const WORKLOAD_TIMEOUT: Duration = Duration::from_secs(900);
/// The time that every replica is given to apply a write, where a read does not wait for that.
const REPLICATION_DELAY: Duration = Duration::from_millis(300);
const IDLE_TIME: Duration = Duration::from_secs(2);

/// The workloads, in the order in which they run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    /// A member's memory, with nothing to do
    Idle,
    /// One client's durable writes
    Latency,
    /// Many clients' linearizable reads
    Reads,
    /// Many clients' durable writes
    Writes,
    /// One write at a time to many watchers
    FanOut,
    /// Many quick writes to many watchers
    Burst,
    /// One field of a large section to many watchers
    Large,
    /// The gap in writes at kill -9 of the leader
    Failover,
    /// The same, with etcd at Waypost's timeouts
    FailoverMatched,
    /// The same, with SIGSTOP
    FailoverSilent,
    /// The gap in writes at SIGTERM of the leader
    Handover,
    /// Registration, DNS and long polls of a service
    Discovery,
    /// Many blocking queries of one service, through Consul's API
    Blocking,
    /// Readers of Waypost's large views, beside plain watchers
    Views,
    /// Many clients' patches to one of Waypost's sections
    Patches,
    /// Waypost with ever more sections
    Growth,
    /// Waypost's writes beside many watchers of other prefixes
    Prefixes,
    /// Watchers through Waypost's relays
    Relays,
    /// Waypost's leases, renewing and lapsing
    Leases,
    /// The router in Waypost's client
    Router,
    /// Failovers and switchovers of Redis, by Waypost's sidecars and by Sentinel
    Masters,
}

impl Workload {
    pub(crate) fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }

    /// Returns whether the system has a fair equivalent of what this workload measures.
    pub(crate) fn applies_to(self, kind: Kind) -> bool {
        match self {
            Self::FanOut => true,
            Self::Idle | Self::Latency | Self::Writes | Self::Large | Self::Failover | Self::Handover => {
                kind != Kind::Floor
            }
            // NATS has no linearizable read.
            Self::Reads => matches!(kind, Kind::Waypost | Kind::Etcd | Kind::Consul),
            // Consul's blocking queries skip versions.
            Self::Burst => matches!(kind, Kind::Waypost | Kind::Etcd | Kind::Nats),
            Self::FailoverMatched | Self::FailoverSilent => matches!(kind, Kind::Waypost | Kind::Etcd),
            Self::Discovery | Self::Blocking => matches!(kind, Kind::Waypost | Kind::Consul),
            Self::Views
            | Self::Patches
            | Self::Growth
            | Self::Prefixes
            | Self::Relays
            | Self::Leases
            | Self::Router
            | Self::Masters => kind == Kind::Waypost,
        }
    }

    /// Returns the key by which the table is sorted. It begins with what matters most, and not with what runs first.
    pub(crate) fn place_in_table(self) -> (u8, usize) {
        let part = match self {
            Self::FanOut | Self::Burst | Self::Large => 0,
            Self::Writes => 1,
            Self::Latency
            | Self::Reads
            | Self::Failover
            | Self::FailoverMatched
            | Self::FailoverSilent
            | Self::Handover => 2,
            _ => 3,
        };
        (part, self as usize)
    }

    /// Returns whether this workload measures Waypost beside another system.
    pub(crate) fn compares(self) -> bool {
        self.applies_to(Kind::Etcd) || self.applies_to(Kind::Consul)
    }

    fn tuning(self) -> Tuning {
        match self {
            Self::Idle | Self::Latency | Self::Reads | Self::Writes | Self::Failover | Self::Handover => {
                Tuning::Durable
            }
            Self::FailoverMatched | Self::FailoverSilent => Tuning::QuickElections,
            Self::Discovery => Tuning::Dns,
            Self::Blocking => Tuning::ConsulApi,
            _ => Tuning::Usual,
        }
    }

    /// Returns whether this workload leaves so little behind that the next one can use the same group.
    fn leaves_group_reusable(self) -> bool {
        matches!(self, Self::Idle | Self::Latency | Self::Reads)
    }

    /// Returns whether every election during this workload is needless. The other workloads stop or pause members, and
    /// count their own elections where that means something.
    fn needs_no_election(self) -> bool {
        !matches!(
            self,
            Self::Failover
                | Self::FailoverMatched
                | Self::FailoverSilent
                | Self::Handover
                | Self::Growth
                | Self::Leases
        )
    }
}

async fn figures<S: System>(
    workload: Workload,
    group: &mut Group,
    options: &Options,
    sections: usize,
) -> anyhow::Result<Vec<Figure>> {
    match workload {
        Workload::Idle => {
            sleep(IDLE_TIME).await;
            let figure = Figure::new("an idle member's memory", "MiB", group.servers.mean_resident_mib()?);
            let anonymous = Figure::new(
                "of that, not mapped from files",
                "MiB",
                group.servers.mean_anonymous_mib()?,
            );
            Ok(vec![figure.target(Target::AtMost(&[(1.0, Kind::Etcd)])), anonymous])
        }
        Workload::Latency => latency::run::<S>(group, options).await,
        Workload::Reads => reads::run::<S>(group, options).await,
        Workload::Writes => writes::run::<S>(group, options).await,
        Workload::FanOut => fan_out::run::<S>(group, options).await,
        Workload::Burst => burst::run::<S>(group, options).await,
        Workload::Large => large::run::<S>(group, options).await,
        Workload::Failover => failover::killed::<S>(group, options).await,
        Workload::FailoverMatched => failover::killed_at_matched_timeouts::<S>(group, options).await,
        Workload::FailoverSilent => failover::frozen::<S>(group, options).await,
        Workload::Handover => failover::terminated::<S>(group, options).await,
        Workload::Discovery if S::KIND == Kind::Consul => discovery::run::<Consul>(group, options).await,
        Workload::Discovery => discovery::run::<Waypost>(group, options).await,
        Workload::Blocking => blocking::run(group, S::KIND, options).await,
        Workload::Views => views::run(group, options).await,
        Workload::Patches => patches::run(group, options).await,
        Workload::Growth => growth::run(group, options, sections).await,
        Workload::Prefixes => prefixes::run(group, options).await,
        Workload::Relays => relays::run(group, options).await,
        Workload::Leases => leases::run(group, options.leases).await,
        Workload::Router => router::run(group).await,
        Workload::Masters => masters::run(group, options).await,
    }
}

/// Runs `measure` within the time limit, and once more if it fails on a peer.
///
/// One lost message in a peer should not cost the whole run. Waypost gets no second try, since that could hide a bug.
async fn attempt<T>(
    workload: Workload,
    kind: Kind,
    mut measure: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut may_repeat = !matches!(kind, Kind::Waypost | Kind::Floor);
    loop {
        let result = timeout(WORKLOAD_TIMEOUT, measure())
            .await
            .unwrap_or_else(|late| Err(late.into()));
        match result.with_context(|| format!("{} failed on {}", workload.name(), kind.name())) {
            Err(error) if may_repeat => eprintln!("{error:#}; trying once more"),
            result => return result,
        }
        may_repeat = false;
    }
}

/// Runs once each chosen workload that applies to the system.
pub(crate) async fn run<S: System>(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let mut reusable = None;
    for workload in options.workloads(S::KIND) {
        let sizes = if workload == Workload::Growth {
            &options.sections[..]
        } else {
            &[0]
        };
        for sections in sizes {
            let measure = async || {
                let mut group = match reusable.take().filter(|(tuning, _)| *tuning == workload.tuning()) {
                    Some((_, group)) => group,
                    None => Group::start::<S>(options, workload.tuning()).await?,
                };
                let counts_elections = S::KIND == Kind::Waypost && workload.needs_no_election();
                let term = if counts_elections {
                    Some(Waypost::term(&group).await?)
                } else {
                    None
                };
                let mut figures = figures::<S>(workload, &mut group, options, *sections).await?;
                if let Some(term) = term {
                    figures.push(Figure::elections(Waypost::term(&group).await? - term));
                }
                if workload.leaves_group_reusable() {
                    reusable = Some((workload.tuning(), group));
                }
                anyhow::Ok(figures)
            };
            report.add(workload, S::KIND, attempt(workload, S::KIND, measure).await?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_workload_that_hangs_is_repeated_once_on_a_peer_and_never_on_waypost() {
        for (kind, hangs, expected) in [
            (Kind::Nats, 1, Some(2)),
            (Kind::Nats, 2, None),
            (Kind::Waypost, 1, None),
        ] {
            let mut tries = 0;
            let measure = async || {
                tries += 1;
                if tries <= hangs {
                    std::future::pending::<()>().await;
                }
                Ok(tries)
            };
            assert_eq!(attempt(Workload::Large, kind, measure).await.ok(), expected);
        }
    }
}
