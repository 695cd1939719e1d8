//! Many quick writes under one prefix, all of which must reach each of many watchers.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::{
    audience::{Audience, Local, check, now_ms},
    group::Group,
    options::Options,
    report::{Figure, Target, grouped},
    script::Script,
    systems::{Client, Kind, Scope, System},
};

const PREFIX: &str = "burst";

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let Options {
        burst_watchers: watchers,
        burst_writes: count,
        burst_writers: writers,
        ..
    } = *options;
    let script = &Arc::new(Script::small(count));
    let watches = (0..watchers).map(|n| (group.address(n), Scope::Prefix(PREFIX.into())));
    let mut audience = Local::connect_watchers::<S>(watches, script, count).await?;
    let mut clients = group.clients::<S>(writers).await?;
    group.servers.settle().await?;

    let cpu_before = group.servers.cpu_seconds()?;
    let started = now_ms();
    let write = async |(first, client): (usize, &mut S::Client)| {
        let mut writes = Vec::new();
        for number in (first..count).step_by(writers) {
            // Each write has its own key, because NATS would drop an overwritten value before a slow watcher had it.
            writes.push((
                number,
                client.put(&format!("{PREFIX}/{number}"), script.whole(number)).await?,
            ));
        }
        anyhow::Ok(writes)
    };
    let mut writes = try_join_all(clients.iter_mut().enumerate().map(write)).await?.concat();
    for _ in 0..count {
        audience.round().await?;
    }
    let seconds = (now_ms() - started) / 1e3;
    let cpu = group.servers.cpu_seconds()? - cpu_before;

    writes.sort_unstable_by_key(|(_, version)| *version);
    check(&audience.arrivals_by_watcher().await?, &writes)?;
    let events = (count * watchers) as f64;
    let title = format!("{} quick writes to {} watchers", grouped(count), grouped(watchers));
    Ok(vec![
        Figure::new(
            format!("{title}, by {writers} clients: events delivered"),
            "/s",
            events / seconds,
        )
        .target(Target::AtLeast(&[(5.0, Kind::Etcd)]))
        .headline(format!("{title}: events")),
        Figure::new("the servers' CPU for one event", "µs", cpu * 1e6 / events),
    ])
}
