//! Many clients, each of which makes one linearizable read at a time, of a key of its own.

use std::time::Instant;

use anyhow::ensure;

use crate::{
    group::Group,
    options::Options,
    process::own_cpu_seconds,
    report::{Figure, Target},
    script::value,
    systems::{Client, Kind, System},
    tasks::Tasks,
};

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let count = options.readers;
    let duration = options.duration();
    let prepare = |id| {
        let client = S::client(group.address(id));
        let key = format!("r/{id}");
        let value = value(id);
        async move {
            let mut client = client.await?;
            client.put(&key, &value).await?;
            Ok((client, key, value))
        }
    };
    let readers = Tasks::start((0..count).map(prepare)).results().await?;
    group.servers.settle().await?;

    let cpu_before = group.servers.cpu_seconds()?;
    let own_cpu_before = own_cpu_seconds()?;
    let started = Instant::now();
    let reading = readers.into_iter().map(|(mut client, key, value)| async move {
        let mut reads = 0.0;
        while started.elapsed() < duration {
            ensure!(client.get(&key).await? == value, "a read gave the wrong value");
            reads += 1.0;
        }
        Ok(reads)
    });
    let reads: f64 = Tasks::start(reading).results().await?.into_iter().sum();
    let seconds = started.elapsed().as_secs_f64();
    let cpu = group.servers.cpu_seconds()? - cpu_before;
    let own_cpu = own_cpu_seconds()? - own_cpu_before;
    Ok(vec![
        Figure::new(format!("linearizable reads, {count} clients"), "/s", reads / seconds)
            .target(Target::AtLeast(&[(1.0, Kind::Etcd), (1.0, Kind::Consul)]))
            .headline(format!("Linearizable reads, {count} clients")),
        Figure::new("the servers' CPU for one read", "µs", cpu * 1e6 / reads)
            .target(Target::AtMost(&[(0.2, Kind::Etcd)])),
        Figure::new("the clients' CPU for one read", "µs", own_cpu * 1e6 / reads).target(Target::Under(15.0)),
    ])
}
