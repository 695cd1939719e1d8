//! An active/standby duplicate filter, with an [`Election`] in the place of a virtual IP.

mod winnow;

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use self::winnow::{Winnow, Work};
use crate::{
    Election, Error, Office,
    pool::{Confirmation, Fault},
    task::Task,
};

/// The first byte of a notice. Contenders ignore kinds that they do not know.
const CONFIRM: u8 = 1;
const TAKEOVER: u8 = 2;
const ASK: u8 = 3;
/// A standby asks the holder about inputs that it has held for between one and two of these.
const ASK_INTERVAL: Duration = Duration::from_secs(1);
/// Lets another contender win, after this one has failed in office.
const STAND_ASIDE: Duration = Duration::from_secs(1);

/// Where a [`Standby`] sends things. Emissions and notices must reach every contender, this one
/// included, in the order that they were sent.
pub trait Sink: Send + Sync + 'static {
    /// One input, with whatever it takes to acknowledge it.
    type Input: Send + Sync + 'static;

    /// Puts an input on the output. `fencing_token` is for sinks that can check it.
    fn emit(&self, input: &Self::Input, fencing_token: u64)
    -> impl Future<Output = Result<Confirmation, Fault>> + Send;

    /// Sends a few opaque bytes to the contenders, which pass them to [`Standby::notice`].
    fn notify(&self, notice: Bytes) -> impl Future<Output = Result<Confirmation, Fault>> + Send;

    /// Tells this contender's source that the input is dealt with.
    fn acknowledge(&self, input: &Self::Input) -> impl Future<Output = ()> + Send;
}

/// One contender of a filter that passes each key once, and would rather repeat a message than lose it.
///
/// Every contender is given all the input, and all the output. Only the holder of the election emits.
/// The others hold each input until they see its key on the output, so a successor has whatever
/// the holder did not get out. Give each contender a durable input of its own, and nothing is lost.
///
/// ```no_run
/// # use waypost_client::{Client, Error, Standby, standby::Sink};
/// # async fn run<S: Sink>(client: Client, sink: S, input: S::Input) -> Result<(), Error> {
/// let standby = Standby::builder(client.election("winnow"), sink).build()?;
/// standby.input("order-17", input).await;
/// // And from another task, for everything on the output:
/// standby.output("order-17");
/// # Ok(())
/// # }
/// ```
pub struct Standby<S: Sink> {
    shared: Arc<Shared<S>>,
    _tasks: [Task; 3],
}

/// An input, and the room that it takes.
type Held<I> = Arc<(I, OwnedSemaphorePermit)>;

struct Shared<S: Sink> {
    sink: S,
    options: Options,
    room: Arc<Semaphore>,
    state: Mutex<State<S::Input>>,
    changed: watch::Sender<()>,
}

struct State<I> {
    winnow: Winnow<Held<I>>,
    /// The last takeover notice that has come round.
    takeover: Option<Bytes>,
    token: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Options {
    ttl: Duration,
    max_keys: usize,
    max_held: usize,
    window: usize,
    confirm_timeout: Duration,
}

/// How a contender stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StandbyInfo {
    /// The fencing token, while it is the holder.
    pub fencing_token: Option<u64>,
    /// Inputs that are not yet acknowledged.
    pub held: usize,
    /// Keys that it has forgotten before their TTL, for want of room, and so may repeat.
    pub keys_evicted: u64,
}

/// The options of a [`Standby`].
#[derive(Debug)]
#[must_use]
pub struct StandbyBuilder<S> {
    election: Election,
    sink: S,
    options: Options,
}

impl<S: Sink> StandbyBuilder<S> {
    /// How long after its last sighting a key is still a duplicate. The default is 300 s.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { options: Options { ttl, ..self.options }, ..self }
    }

    /// The most keys to remember. The default is a million.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { options: Options { max_keys, ..self.options }, ..self }
    }

    /// The most inputs to hold, after which [`Standby::input`] waits. The default is 100,000.
    pub fn max_held(self, max_held: usize) -> Self {
        Self { options: Options { max_held, ..self.options }, ..self }
    }

    /// The most emissions in flight, which is the most that one failover repeats. The default is 64.
    pub fn window(self, window: usize) -> Self {
        Self { options: Options { window, ..self.options }, ..self }
    }

    /// How long the output may take to confirm, before the holder resigns. The default is 5 s.
    pub fn confirm_timeout(self, confirm_timeout: Duration) -> Self {
        Self { options: Options { confirm_timeout, ..self.options }, ..self }
    }

    /// Starts campaigning in the background, on the current runtime.
    pub fn build(self) -> Result<Standby<S>, Error> {
        let Self { election, sink, options } = self;
        election.check()?;
        if options.max_keys == 0 || options.window == 0 || !(1..=Semaphore::MAX_PERMITS).contains(&options.max_held) {
            return Err(Error::Invalid(
                "a standby needs room for a key and an input, and a window of at least 1".into(),
            ));
        }
        crate::task::check_runtime()?;
        let state =
            Mutex::new(State { winnow: Winnow::new(options.ttl, options.max_keys), takeover: None, token: None });
        let shared = Arc::new(Shared {
            sink,
            options,
            room: Arc::new(Semaphore::new(options.max_held)),
            state,
            changed: watch::Sender::new(()),
        });
        Ok(Standby {
            _tasks: [
                Task::spawn(shared.clone().campaign(election)),
                Task::spawn(shared.clone().acknowledge()),
                Task::spawn(shared.clone().ask()),
            ],
            shared,
        })
    }
}

impl<S: Sink> Standby<S> {
    /// Starts a contender that stands in `election`.
    pub fn builder(election: Election, sink: S) -> StandbyBuilder<S> {
        let options = Options {
            ttl: Duration::from_secs(300),
            max_keys: 1_000_000,
            max_held: 100_000,
            window: 64,
            confirm_timeout: Duration::from_secs(5),
        };
        StandbyBuilder { election, sink, options }
    }

    /// Takes the next input. It waits while too many are held, so the output must be read by
    /// another task.
    pub async fn input(&self, key: impl AsRef<[u8]>, input: S::Input) {
        let key = Bytes::copy_from_slice(key.as_ref());
        if let Ok(room) = self.shared.room.clone().acquire_owned().await {
            self.shared.edit(|state| state.winnow.input(key, Arc::new((input, room)), Instant::now()));
        }
    }

    /// Takes the key of the next message on the output, whoever emitted it.
    pub fn output(&self, key: impl AsRef<[u8]>) {
        self.shared.edit(|state| state.winnow.output(&Bytes::copy_from_slice(key.as_ref()), Instant::now()));
    }

    /// Takes the next notice that a contender has [sent](Sink::notify).
    pub fn notice(&self, notice: &[u8]) {
        match notice {
            [CONFIRM, key @ ..] => self.output(key),
            [ASK, key @ ..] => {
                self.shared.edit(|state| state.winnow.asked(Bytes::copy_from_slice(key), Instant::now()))
            }
            [TAKEOVER, ..] => self.shared.edit(|state| state.takeover = Some(Bytes::copy_from_slice(notice))),
            _ => {}
        }
    }

    /// How it stands now.
    pub fn info(&self) -> StandbyInfo {
        let state = self.shared.state.lock();
        StandbyInfo {
            fencing_token: state.token,
            held: self.shared.options.max_held - self.shared.room.available_permits(),
            keys_evicted: state.winnow.evicted(),
        }
    }
}

impl<S: Sink> Shared<S> {
    fn edit<T>(&self, change: impl FnOnce(&mut State<S::Input>) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.send_replace(());
        result
    }

    async fn wait_until(&self, holds: impl Fn(&State<S::Input>) -> bool) {
        let _ = self.changed.subscribe().wait_for(|()| holds(&self.state.lock())).await;
    }

    async fn acknowledge(self: Arc<Self>) {
        loop {
            self.wait_until(|state| !state.winnow.released.is_empty()).await;
            let released = std::mem::take(&mut self.state.lock().winnow.released);
            for held in released {
                self.sink.acknowledge(&held.0).await;
            }
        }
    }

    async fn ask(self: Arc<Self>) {
        loop {
            sleep(ASK_INTERVAL).await;
            self.state.lock().winnow.tick();
            while self.ask_some().await.is_some() {}
        }
    }

    /// Asks about the next overdue keys. `None` unless the holder answers, and so may know more.
    async fn ask_some(&self) -> Option<()> {
        let overdue = self.state.lock().winnow.overdue(self.options.window);
        for key in &overdue {
            // One that is lost is asked again, so none waits for its confirmation.
            drop(self.in_time(self.sink.notify([&[ASK][..], key].concat().into())).await.ok()?);
        }
        let last = overdue.last()?;
        timeout(ASK_INTERVAL, self.wait_until(|state| !state.winnow.holds(last))).await.ok()
    }

    async fn campaign(self: Arc<Self>, election: Election) {
        loop {
            match election.campaign().await {
                Ok(office) => {
                    tokio::select! {
                        () = office.lost() => tracing::warn!("this standby has lost its office"),
                        Err(fault) = self.hold(&office) => tracing::warn!(reason = fault.to_string(), "this standby cannot emit, and resigns"),
                    }
                    self.edit(|state| {
                        state.token = None;
                        state.winnow.stand_down();
                    });
                }
                Err(error) => tracing::warn!(reason = error.to_string(), "this standby cannot campaign"),
            }
            sleep(STAND_ASIDE).await;
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        timeout(self.options.confirm_timeout, work)
            .await
            .unwrap_or_else(|_| Err(Fault::Broken("the output did not confirm in time".into())))
    }

    async fn hold(&self, office: &Office) -> Result<std::convert::Infallible, Fault> {
        // Once this has come round, so has all that the last holder got out before it.
        let marker = Bytes::from([&[TAKEOVER][..], &office.fencing_token().to_be_bytes()].concat());
        self.in_time(async {
            self.sink.notify(marker.clone()).await?.await?;
            self.wait_until(|state| state.takeover.as_ref() == Some(&marker)).await;
            Ok(())
        })
        .await?;
        self.edit(|state| {
            state.token = Some(office.fencing_token());
            state.winnow.take_office();
        });

        let mut in_flight = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(key) = in_flight.next() => {
                    let key = key?;
                    self.edit(|state| state.winnow.settle(&key, Instant::now()));
                }
                () = self.wait_until(|state| state.winnow.has_work()), if in_flight.len() < self.options.window && office.is_held() => {
                    let work = self.state.lock().winnow.next().filter(|_| office.is_held());
                    let (key, confirmation) = match work {
                        Some(Work::Emit(key, held)) => (key, self.in_time(self.sink.emit(&held.0, office.fencing_token())).await?),
                        Some(Work::Confirm(key)) => (key.clone(), self.in_time(self.sink.notify([&[CONFIRM][..], &key].concat().into())).await?),
                        None => continue,
                    };
                    in_flight.push_back(self.in_time(async move { confirmation.await.map(|()| key) }));
                }
                else => std::future::pending().await,
            }
        }
    }
}

impl<S: Sink> fmt::Debug for Standby<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Standby").field(&self.info()).finish()
    }
}
