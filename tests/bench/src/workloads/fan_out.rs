//! Many watchers of one key, and one write at a time.

use super::Rounds;
use crate::{
    group::Group,
    options::Options,
    report::{Figure, Target::AtMost, grouped},
    script::Script,
    systems::{Kind, System},
};

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let rounds = Rounds::new(options.rounds, Script::small);
    rounds.seed::<S>(group).await?;
    let idle_kib = group.servers.resident_kib()?;
    let audience = rounds.connect_watchers::<S>(group, options.watchers).await?;
    let outcome = rounds.play::<S>(group, &group.servers, audience).await?;
    let watchers = grouped(options.watchers);
    Ok(vec![
        Figure::new(
            format!("{watchers} watchers: p99 from write to delivery"),
            "ms",
            outcome.delivery_ms(99),
        )
        .target(AtMost(&[(1.1, Kind::Floor)]))
        .headline(format!("A change reaches {watchers} watchers, p99")),
        Figure::new("the servers' CPU for one delivery", "µs", outcome.cpu_us_per_delivery())
            .target(AtMost(&[(1.15, Kind::Floor)]))
            .headline("Server CPU for one delivery"),
        Figure::new("memory for one watcher", "KiB", outcome.kib_per_watcher(idle_kib))
            .target(AtMost(&[(0.2, Kind::Etcd)]))
            .headline("Server memory for one watcher"),
        Figure::new("that write's own acknowledgement", "ms", outcome.acknowledgement_ms())
            .target(AtMost(&[(0.1, Kind::Etcd)])),
    ])
}
