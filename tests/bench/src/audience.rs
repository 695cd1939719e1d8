//! Many watchers, each of which notes what reached it and when.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

use crate::{
    crowd::Crowd,
    script::Script,
    systems::{Scope, System, Watcher},
};

/// More would overflow a server's queue of connections to accept.
const CONNECTING_AT_ONCE: usize = 64;
/// After this long, an event counts as lost.
const DELIVERY_LIMIT: Duration = Duration::from_secs(120);

/// Milliseconds on a clock that all processes share, which an `Instant` cannot be sent between.
pub(crate) fn now_ms() -> f64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Arrival {
    /// The value's number in the script.
    pub(crate) number: usize,
    pub(crate) version: u64,
    pub(crate) at_ms: f64,
    /// All that the watcher's socket had received by then.
    pub(crate) bytes: u64,
}

/// Fails unless every watcher got just these numbers, in this order, with these versions where known.
pub(crate) fn check(heard: &[Vec<Arrival>], writes: &[(usize, Option<u64>)]) -> anyhow::Result<()> {
    let is_right = |(arrival, (number, version)): (&Arrival, &(usize, Option<u64>))| {
        arrival.number == *number && version.is_none_or(|version| version == arrival.version)
    };
    for arrivals in heard {
        ensure!(
            arrivals.len() == writes.len() && arrivals.iter().zip(writes).all(is_right),
            "a watcher did not get every write once and in order"
        );
    }
    Ok(())
}

pub(crate) trait Audience {
    /// Waits until there has been one more delivery for each watcher.
    async fn round(&mut self) -> anyhow::Result<()>;

    /// What each watcher got, once all the rounds are over.
    async fn heard(self) -> anyhow::Result<Vec<Vec<Arrival>>>;
}

/// Watchers in this process.
pub(crate) struct Local<W> {
    /// Each keeps its connection to the end, so that closing it is not measured.
    watchers: Crowd<(Vec<Arrival>, W)>,
    rounds: mpsc::UnboundedReceiver<anyhow::Result<()>>,
}

impl<W: Watcher> Local<W> {
    /// Returns once every watch is confirmed. Each watcher then waits for `events` events.
    pub(crate) async fn gather<S: System<Watcher = W>>(
        watches: impl Iterator<Item = (SocketAddr, Scope)>,
        script: &Arc<Script>,
        events: usize,
    ) -> anyhow::Result<Self> {
        let turns = Arc::new(Semaphore::new(CONNECTING_AT_ONCE));
        let connect = |(address, scope)| {
            let turns = turns.clone();
            async move {
                let _turn = turns.acquire().await?;
                S::watcher(address, &scope).await.context("a watcher could not start")
            }
        };
        let watchers = Crowd::start(watches.map(connect)).results().await?;

        let (count, deliveries) = (watchers.len(), Arc::new(AtomicUsize::new(0)));
        let (sender, rounds) = mpsc::unbounded_channel();
        let listen = |mut watcher: W| {
            let (script, deliveries, sender) = (script.clone(), deliveries.clone(), sender.clone());
            async move {
                let mut arrivals = Vec::with_capacity(events);
                while arrivals.len() < events {
                    match arrival(&mut watcher, &script).await {
                        Ok(arrival) => arrivals.push(arrival),
                        Err(error) => {
                            let _ = sender.send(Err(error));
                            break;
                        }
                    }
                    if (deliveries.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(count) {
                        let _ = sender.send(Ok(()));
                    }
                }
                Ok((arrivals, watcher))
            }
        };
        Ok(Self { watchers: Crowd::start(watchers.into_iter().map(listen)), rounds })
    }
}

async fn arrival(watcher: &mut impl Watcher, script: &Script) -> anyhow::Result<Arrival> {
    let (version, content) = watcher.next().await?;
    let at_ms = now_ms();
    Ok(Arrival { number: script.identify(&content)?, version, at_ms, bytes: watcher.bytes_received() })
}

impl<W: Watcher> Audience for Local<W> {
    async fn round(&mut self) -> anyhow::Result<()> {
        timeout(DELIVERY_LIMIT, self.rounds.recv()).await.ok().flatten().context("an event never arrived")?
    }

    async fn heard(self) -> anyhow::Result<Vec<Vec<Arrival>>> {
        Ok(self.watchers.results().await?.into_iter().map(|(arrivals, _)| arrivals).collect())
    }
}
