//! Counts and logs the requests that this server turns away because of who sent them, or for lack of room.

use std::{
    collections::HashMap,
    net::SocketAddr,
    time::{Instant, SystemTime},
};

use parking_lot::Mutex;
use waypost_api::{Code, Refusals};

use super::authentication::without_secrets;
use crate::{
    error::ApiError,
    limits::{MAX_REFUSAL_KINDS, MAX_REFUSAL_LINES, REFUSAL_LOG_INTERVAL},
};

/// A request that was refused. Only the error may quote a secret.
pub(crate) struct Refused<'a> {
    /// The caller's token, or the one that it claims to have.
    pub(crate) token: Option<&'a str>,
    pub(crate) address: SocketAddr,
    /// The request's route, without the caller's own text.
    pub(crate) route: &'static str,
    pub(crate) error: &'a ApiError,
}

/// The refusals of one token for one reason.
struct Tally {
    refusals: Refusals,
    /// When one was last logged, and the count at that time.
    logged: Option<(Instant, u64)>,
}

#[derive(Default)]
struct Ledger {
    tallies: HashMap<(Option<String>, Code), Tally>,
    /// When the present interval began, and how many lines have been logged in it.
    interval: Option<(Instant, u32)>,
}

#[derive(Default)]
pub(crate) struct RefusalLog(Mutex<Ledger>);

impl RefusalLog {
    /// Counts `refused`, and logs it unless a line like it is recent. It ignores errors that are about the request itself,
    /// such as a failed condition.
    pub(crate) fn record(&self, refused: Refused<'_>) {
        use Code::{Forbidden, Overloaded, QuotaExceeded, TooLarge, Unauthenticated};
        if !matches!(
            refused.error.code(),
            Unauthenticated | Forbidden | Overloaded | QuotaExceeded | TooLarge
        ) {
            return;
        }
        let unlogged = self.0.lock().add(&refused, Instant::now());
        if let Some(unlogged) = unlogged {
            let Refused {
                token,
                address,
                route,
                error,
            } = refused;
            let detail = without_secrets(&error.0.detail);
            tracing::warn!(token, %address, route, status = error.0.status, detail, unlogged, "refused a request");
        }
    }

    /// Returns the counts, the most recent first.
    pub(super) fn all(&self) -> Vec<Refusals> {
        let mut all: Vec<Refusals> = self
            .0
            .lock()
            .tallies
            .values()
            .map(|tally| tally.refusals.clone())
            .collect();
        all.sort_by_key(|refusals| std::cmp::Reverse(refusals.time));
        all
    }
}

impl Ledger {
    /// Counts a refusal. If it is to be logged, this returns how many like it have been skipped since the last line.
    fn add(&mut self, refused: &Refused<'_>, now: Instant) -> Option<u64> {
        let key = (refused.token.map(String::from), refused.error.code());
        if self.tallies.len() >= MAX_REFUSAL_KINDS && !self.tallies.contains_key(&key) {
            self.make_room();
        }
        let tally = self.tallies.entry(key).or_insert_with_key(|(token, code)| Tally {
            refusals: Refusals::new(token.clone(), *code),
            logged: None,
        });
        let refusals = &mut tally.refusals;
        refusals.count += 1;
        refusals.time = SystemTime::now();
        refusals.address = refused.address.to_string();
        refusals.detail = without_secrets(&refused.error.0.detail);

        let is_recent = |time: Instant| now - time < REFUSAL_LOG_INTERVAL;
        self.interval.take_if(|(began, _)| !is_recent(*began));
        let (_, lines) = self.interval.get_or_insert((now, 0));
        if *lines >= MAX_REFUSAL_LINES || tally.logged.is_some_and(|(time, _)| is_recent(time)) {
            return None;
        }
        *lines += 1;
        let logged = tally.logged.replace((now, refusals.count));
        Some(refusals.count - 1 - logged.map_or(0, |(_, count)| count))
    }

    /// Drops one tally. Names that were only claimed go first, and of those the ones that were tried once. That way made-up
    /// names do not push out a real token that keeps trying.
    fn make_room(&mut self) {
        let rank = |Tally { refusals, .. }: &Tally| {
            (
                refusals.code != Code::Unauthenticated,
                refusals.count > 1,
                refusals.time,
            )
        };
        let victim = self.tallies.iter().min_by_key(|(_, tally)| rank(tally));
        if let Some(key) = victim.map(|(key, _)| key.clone()) {
            self.tallies.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(ledger: &mut Ledger, token: &str, code: Code, now: Instant) -> Option<u64> {
        let refused = Refused {
            token: Some(token),
            address: ([127, 0, 0, 1], 9).into(),
            route: "/",
            error: &ApiError::new(code, ""),
        };
        ledger.add(&refused, now)
    }

    #[test]
    fn a_flood_of_made_up_names_gives_few_lines_and_pushes_out_no_real_token() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let lines = [0; 5].map(|_| add(&mut ledger, "shop", Code::Forbidden, start));
        assert_eq!(lines, [Some(0), None, None, None, None]);
        let _ = [0; 2].map(|_| add(&mut ledger, "expired", Code::Unauthenticated, start));
        let flood = (0..3000).filter_map(|number| add(&mut ledger, &number.to_string(), Code::Unauthenticated, start));
        assert_eq!(flood.count() as u32, MAX_REFUSAL_LINES - 2);
        assert!(
            ledger
                .tallies
                .contains_key(&(Some("expired".into()), Code::Unauthenticated))
        );
        assert_eq!(ledger.tallies.len(), MAX_REFUSAL_KINDS);
        assert_eq!(
            add(&mut ledger, "shop", Code::Forbidden, start + REFUSAL_LOG_INTERVAL),
            Some(4)
        );
    }
}
