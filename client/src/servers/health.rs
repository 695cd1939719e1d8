//! Whether a server answers, and when one that does not may be tried again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::MIN_SILENCE_TIMEOUT;
use crate::Backoff;

/// The pauses between the trials of a suspected server.
const TRIAL_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));
/// How long a trial is kept for a request that can be repeated. After that any request takes it,
/// since otherwise a program with no such requests would never get the server back.
const UNREPEATABLE_TRIAL_DELAY: Duration = Duration::from_secs(10);

/// Tracks whether one server answers.
///
/// A server is *suspected* once it has had requests for some time and answered none. Requests then
/// go to other servers where they can, except for one *trial* at a time. Any answer ends the
/// suspicion. A new connection does not, because the kernel accepts those for a frozen process.
#[derive(Default)]
pub(crate) struct Health {
    /// It is written only under the lock of `state`, and is read without it.
    is_suspected: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many [`Request`]s exist.
    in_flight: usize,
    answered_at: Option<Instant>,
    /// How long the requests that were given up since the last answer had waited. Time in which
    /// several waited counts once.
    waited_in_vain: Duration,
    /// When a request was last given up.
    given_up_at: Option<Instant>,
    /// How many times since its last answer a suspected server's requests have all been given up.
    strikes: u32,
    /// When the next trial is due. It is `None` until the first strike.
    trial_at: Option<Instant>,
}

impl State {
    fn is_trial_due(&self, is_repeatable: bool) -> bool {
        let delay = if is_repeatable {
            Duration::ZERO
        } else {
            UNREPEATABLE_TRIAL_DELAY
        };
        self.in_flight == 0 && self.trial_at.is_some_and(|at| at + delay <= Instant::now())
    }
}

impl Health {
    pub(crate) fn is_suspected(&self) -> bool {
        self.is_suspected.load(Relaxed)
    }

    /// Whether some request still waits for this server.
    pub(crate) fn is_awaited(&self) -> bool {
        self.state.lock().in_flight > 0
    }

    /// Ranks suspected servers. The one with the fewest strikes is the likeliest to answer.
    pub(crate) fn strikes(&self) -> u32 {
        self.state.lock().strikes
    }

    /// Whether the server is suspected, and a request of this kind may try it now.
    pub(crate) fn is_trial_due(&self, is_repeatable: bool) -> bool {
        self.state.lock().is_trial_due(is_repeatable)
    }

    /// Starts a request, whether or not the server is suspected.
    pub(crate) fn begin(self: &Arc<Self>) -> Request {
        self.begin_locked(&mut self.state.lock())
    }

    /// Starts a request as the trial of a suspected server, if one is due.
    pub(crate) fn begin_trial(self: &Arc<Self>, is_repeatable: bool) -> Option<Request> {
        if !self.is_suspected() {
            return None;
        }
        let mut state = self.state.lock();
        state.is_trial_due(is_repeatable).then(|| self.begin_locked(&mut state))
    }

    fn begin_locked(self: &Arc<Self>, state: &mut State) -> Request {
        state.in_flight += 1;
        Request {
            health: self.clone(),
            started: Instant::now(),
        }
    }

    /// Ends any suspicion, and returns whether there was one.
    pub(crate) fn clear(&self) -> bool {
        let mut state = self.state.lock();
        *state = State {
            in_flight: state.in_flight,
            answered_at: Some(Instant::now()),
            ..State::default()
        };
        self.is_suspected.swap(false, Relaxed)
    }
}

/// A wait for a server's answer. Dropping it gives the wait up, unless the server has answered.
pub(crate) struct Request {
    health: Arc<Health>,
    started: Instant,
}

impl Request {
    pub(crate) fn health(&self) -> &Arc<Health> {
        &self.health
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits until the server has answered nobody for `timeout()`, and then suspects it. Returns
    /// whether that suspicion is new. A server that answers other requests is only busy with this one.
    pub(crate) async fn silence(&self, timeout: impl Fn() -> Duration) -> bool {
        loop {
            let timeout = timeout();
            let deadline = {
                let state = self.health.state.lock();
                let deadline = self.started.max(state.answered_at.unwrap_or(self.started)) + timeout;
                if deadline <= Instant::now() {
                    return !self.health.is_suspected.swap(true, Relaxed);
                }
                deadline
            };
            sleep_until(deadline).await;
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let mut state = self.health.state.lock();
        state.in_flight -= 1;
        let now = Instant::now();
        // Callers with short timeouts leave before any one of them has seen a silence, so their
        // waits are added up.
        if state.answered_at.is_none_or(|at| at < self.started) {
            let since = self.started.max(state.given_up_at.unwrap_or(self.started));
            state.waited_in_vain += now.saturating_duration_since(since);
            state.given_up_at = Some(now);
            if state.waited_in_vain >= MIN_SILENCE_TIMEOUT {
                self.health.is_suspected.store(true, Relaxed);
            }
        }
        if state.in_flight == 0 && self.health.is_suspected() {
            state.strikes = state.strikes.saturating_add(1);
            // One is added to skip the backoff's first delay, which is zero.
            let pause = TRIAL_BACKOFF.delay(state.strikes.saturating_add(1), &mut fastrand::Rng::new());
            state.trial_at = Some(now + pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn waits_that_are_given_up_add_up_and_those_at_the_same_time_count_once() {
        let health = Arc::new(Health::default());
        for expected in [false, false, false, true] {
            let requests = [(); 10].map(|()| health.begin());
            advance(SECOND / 4).await;
            drop(requests);
            assert_eq!(health.is_suspected(), expected);
            advance(60 * SECOND).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn in_any_history_a_trial_is_alone_and_after_a_pause_and_an_answer_ends_the_suspicion() {
        let mut trials = 0;
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let health = Arc::new(Health::default());
            let mut requests = Vec::new();
            let mut answered_at = Instant::now();
            let mut ended_at = Instant::now();
            for _ in 0..500 {
                match rng.u8(..20) {
                    0 => {
                        health.clear();
                        answered_at = Instant::now();
                    }
                    1..3 => requests.push(health.begin()),
                    3..8 if !requests.is_empty() => {
                        requests.swap_remove(rng.usize(..requests.len()));
                        ended_at = Instant::now();
                    }
                    8..12 => {
                        let is_repeatable = rng.bool();
                        if let Some(trial) = health.begin_trial(is_repeatable) {
                            let pause = if is_repeatable { SECOND } else { 11 * SECOND };
                            assert!(requests.is_empty() && ended_at.elapsed() >= pause, "seed {seed}");
                            requests.push(trial);
                            trials += 1;
                        }
                    }
                    12..14 if !requests.is_empty() => _ = requests[0].silence(|| SECOND).now_or_never(),
                    _ => advance(Duration::from_millis(rng.u64(..3000))).await,
                }
                assert!(!health.is_suspected() || answered_at.elapsed() >= SECOND, "seed {seed}");
                if health.is_suspected() && requests.is_empty() && ended_at.elapsed() >= 30 * SECOND {
                    assert!(health.is_trial_due(true), "seed {seed}");
                }
            }
        }
        assert!(trials > 100, "{trials}");
    }
}
