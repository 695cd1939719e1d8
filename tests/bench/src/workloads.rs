//! What is measured. Each workload checks its own results, and fails if any is missing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::ensure;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Notify, task::JoinSet, time::sleep};

use crate::{
    System, Watcher, Writer,
    group::Group,
    report::{Figure, percentile},
};

const VALUE_BYTES: usize = 256;
/// Writes to the watchers, after one that warms up.
const FAN_OUT_WRITES: usize = 21;
/// Lets one fan-out die down before the next.
const FAN_OUT_PAUSE: Duration = Duration::from_millis(100);
/// The keys that each writer goes round.
const KEYS_PER_WRITER: usize = 100;

/// A JSON string that differs for each seed, and compresses no better than hex does.
fn value(seed: usize) -> Bytes {
    let words =
        (0..VALUE_BYTES as u64 / 16).map(|word| (seed as u64 * 16 + word + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let hex: String = words.map(|word| format!("{word:016x}")).collect();
    format!("\"{}\"", &hex[..VALUE_BYTES - 2]).into()
}

fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Many watchers of one key, and one write at a time.
pub(crate) async fn fan_out<S: System>(group: &Group, count: usize) -> anyhow::Result<Vec<Figure>> {
    let mut writers: Vec<S::Writer> = stream::iter(0..3).then(|n| S::writer(group.address(n))).try_collect().await?;
    let idle_kib = group.resident_kib()?;
    let watchers: Vec<S::Watcher> = stream::iter(0..count)
        .map(|n| S::watcher(group.address(n), "watched"))
        .buffer_unordered(64)
        .try_collect()
        .await?;

    let delivered = Arc::new((AtomicUsize::new(0), Notify::new()));
    let mut tasks = JoinSet::new();
    for mut watcher in watchers {
        let delivered = delivered.clone();
        tasks.spawn(async move {
            let mut arrivals = Vec::with_capacity(FAN_OUT_WRITES + 1);
            for _ in 0..=FAN_OUT_WRITES {
                arrivals.push((watcher.next().await?, Instant::now()));
                if (delivered.0.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(count) {
                    delivered.1.notify_one();
                }
            }
            // The connection stays open, so that closing it is not measured.
            anyhow::Ok((arrivals, watcher))
        });
    }

    let (mut writes, mut cpu_before, mut finished) = (Vec::new(), 0.0, Vec::new());
    for number in 0..=FAN_OUT_WRITES {
        sleep(FAN_OUT_PAUSE).await;
        if number == 1 {
            cpu_before = group.cpu_seconds()?;
        }
        let sent = Instant::now();
        let version = writers[number % 3].put("watched", value(number)).await?;
        writes.push((version, sent, sent.elapsed()));
        loop {
            tokio::select! {
                () = delivered.1.notified() => break,
                Some(result) = tasks.join_next(), if number < FAN_OUT_WRITES => finished.push(result??),
            }
        }
    }
    let (cpu, kib) = (group.cpu_seconds()? - cpu_before, group.resident_kib()? - idle_kib);
    finished.extend(tasks.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?);

    let mut p99s = Vec::new();
    for (number, (version, sent, _)) in writes.iter().enumerate().skip(1) {
        ensure!(
            finished.iter().all(|(arrivals, _)| arrivals[number].0 == (*version, VALUE_BYTES)),
            "a watcher got the wrong event"
        );
        p99s.push(percentile(finished.iter().map(|(arrivals, _)| ms(arrivals[number].1 - *sent)), 99));
    }
    Ok(vec![
        Figure::new(format!("{count} watchers: p99 from write to delivery"), "ms", percentile(p99s, 50)),
        Figure::new("the servers' CPU for one delivery", "µs", cpu * 1e6 / (count * FAN_OUT_WRITES) as f64),
        Figure::new("memory for one watcher", "KiB", kib / count as f64),
        Figure::new(
            "that write's own acknowledgement",
            "ms",
            percentile(writes[1..].iter().map(|(.., took)| ms(*took)), 50),
        ),
    ])
}

/// Writers that each wait for one durable write before they send the next.
pub(crate) async fn writes<S: System>(group: &Group, count: usize, duration: Duration) -> anyhow::Result<Vec<Figure>> {
    let writers: Vec<S::Writer> = stream::iter(0..count).then(|n| S::writer(group.address(n))).try_collect().await?;
    let (cpu_before, started) = (group.cpu_seconds()?, Instant::now());
    let mut tasks = JoinSet::new();
    for (id, mut writer) in writers.into_iter().enumerate() {
        tasks.spawn(async move {
            let mut done = Vec::new();
            while started.elapsed() < duration {
                let (key, value) = (format!("w/{id}/{}", done.len() % KEYS_PER_WRITER), value(done.len() * count + id));
                let sent = Instant::now();
                done.push((writer.put(&key, value).await?, ms(sent.elapsed())));
            }
            anyhow::Ok(done)
        });
    }
    let mut done: Vec<(u64, f64)> = tasks.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?.concat();
    let (seconds, cpu) = (started.elapsed().as_secs_f64(), group.cpu_seconds()? - cpu_before);

    done.sort_unstable_by_key(|(version, _)| *version);
    ensure!(done.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1), "the writes did not each make one version");
    Ok(vec![
        Figure::new(format!("durable writes, {count} clients"), "/s", done.len() as f64 / seconds),
        Figure::new("the servers' CPU for one write", "µs", cpu * 1e6 / done.len() as f64),
        Figure::new("their latency, p99", "ms", percentile(done.iter().map(|(_, took)| *took), 99)),
    ])
}
