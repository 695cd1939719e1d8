//! One field of a large section changes, and many watchers must know.

use super::Rounds;
use crate::{
    group::Group,
    options::Options,
    report::{Figure, Target::AtMost, grouped},
    script::Script,
    systems::{Kind, System},
};

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let rounds = Rounds::new(options.rounds, |count| Script::large(count, options.large_kb * 1000));
    rounds.seed::<S>(group).await?;
    let audience = rounds.connect_watchers::<S>(group, options.large_watchers).await?;
    let outcome = rounds.play::<S>(group, &group.servers, audience).await?;
    let kb = options.large_kb;
    let watchers = grouped(options.large_watchers);
    let label = format!("one field of a {kb} KB section to {watchers} watchers: the last has it");
    Ok(vec![
        Figure::new(label, "ms", outcome.delivery_ms(100))
            .target(AtMost(&[(0.15, Kind::Etcd)]))
            .headline(format!("One field of {kb} KB to {watchers} watchers")),
        Figure::new("bytes to each watcher", "", outcome.bytes_per_delivery()).target(AtMost(&[(0.005, Kind::Etcd)])),
        Figure::new("the servers' CPU for one delivery", "µs", outcome.cpu_us_per_delivery()),
    ])
}
