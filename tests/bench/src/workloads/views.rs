//! One section of a large view changes. Its readers should cost about what plain watchers of the same sections do.

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    group::Group,
    options::Options,
    report::{Figure, Target, grouped},
    systems::{Client, System, Waypost},
    wire::{EventStream, Http},
};

/// The changes in one measurement. So many are needed because the kernel counts CPU time in steps of 10 ms.
const CHANGES: usize = 200;

struct Case {
    title: &'static str,
    view: &'static str,
    prefix: &'static str,
    sections: usize,
    /// Returns the value of the section with this number, before or after its change.
    value: fn(usize, bool) -> Value,
}

fn address(number: usize, is_changed: bool) -> String {
    format!("h{number}:{}", 80 + u8::from(is_changed))
}

const CASES: [Case; 3] = [
    Case {
        title: "endpoints of a service",
        view: "services/large",
        prefix: "services/large",
        sections: 5000,
        value: |number, is_changed| json!({"address": address(number, is_changed)}),
    },
    Case {
        title: "instances of a cluster",
        view: "clusters/large",
        prefix: "clusters/large/instances",
        sections: 3000,
        value: |number, is_changed| {
            let role = if number % 3 == 0 { "master" } else { "replica" };
            json!({"replicaset": format!("r{}", number / 3), "address": address(number, is_changed), "role": role})
        },
    },
    // The section `ready` is a group's first write, and so is at version 1.
    Case {
        title: "acks of a rollout",
        view: "rollouts/ready",
        prefix: "acks/ready",
        sections: 10_000,
        value: |_, is_changed| json!({"version": if is_changed { 1 } else { 2 }}),
    },
];

impl Case {
    fn section(&self, number: usize, is_changed: bool) -> (String, Bytes) {
        (
            format!("{}/h{number}", self.prefix),
            (self.value)(number, is_changed).to_string().into(),
        )
    }

    /// Changes the sections from number `first` on, one at a time, while readers follow `target`. Returns the bytes, and
    /// the servers' CPU in µs, for one reader to learn of one change.
    async fn measure(&self, group: &Group, readers: usize, target: &str, first: usize) -> anyhow::Result<(f64, f64)> {
        let mut writer = Waypost::client(group.address(0)).await?;
        let latest = Http::connect(group.address(0))
            .await?
            .json("GET", "/v1/services", Value::Null)
            .await?;
        let cursor = latest["cursor"].as_str().context("an answer has no cursor")?;
        let connect = async |number| {
            Http::connect(group.address(number))
                .await?
                .events(&[target, "delta=true&cursor=", cursor])
                .await
        };
        let mut streams = try_join_all((0..readers).map(connect)).await?;
        let mut change = async |streams: &mut [EventStream], number: usize| {
            let (name, value) = self.section(number, true);
            writer.put(&name, &value).await?;
            let news = format!("h{number}");
            let read = async |stream: &mut EventStream| loop {
                let (kind, data) = stream.next().await?;
                if kind != "progress" {
                    ensure!(
                        memchr::memmem::find(&data, news.as_bytes()).is_some(),
                        "a reader of {target} has missed {name}"
                    );
                    return Ok(());
                }
            };
            try_join_all(streams.iter_mut().map(read)).await
        };
        change(&mut streams, first).await?;
        group.servers.settle().await?;

        let received = |streams: &[EventStream]| streams.iter().map(EventStream::bytes_received).sum::<u64>();
        let (bytes_before, cpu_before) = (received(&streams), group.servers.cpu_seconds()?);
        for number in first + 1..=first + CHANGES {
            change(&mut streams, number).await?;
        }
        let deliveries = (CHANGES * readers) as f64;
        let cpu_us = (group.servers.cpu_seconds()? - cpu_before) * 1e6 / deliveries;
        Ok(((received(&streams) - bytes_before) as f64 / deliveries, cpu_us))
    }
}

pub(super) async fn run(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    let readers = options.view_readers;
    for case in CASES {
        Waypost::load_sections(group.address(0), case.sections, |number| case.section(number, false)).await?;
        let (watch_bytes, watch_us) = case
            .measure(group, readers, &format!("/v1/watch?prefix={}&", case.prefix), 0)
            .await?;
        let (view_bytes, view_us) = case
            .measure(group, readers, &format!("/v1/{}?", case.view), CHANGES + 1)
            .await?;
        let title = format!("one of {} {}", grouped(case.sections), case.title);
        figures.extend([
            Figure::new(
                format!("{title}: bytes to each of {} view readers", grouped(readers)),
                "",
                view_bytes,
            ),
            Figure::new(format!("{title}: bytes to a plain watcher"), "", watch_bytes),
            Figure::new(format!("{title}: CPU for a view reader"), "µs", view_us),
            Figure::new(format!("{title}: CPU for a plain watcher"), "µs", watch_us),
            Figure::new(
                format!("{title}: the larger of the two ratios"),
                "",
                (view_bytes / watch_bytes).max(view_us / watch_us),
            )
            .target(Target::Under(2.0)),
        ]);
    }
    Ok(figures)
}
