//! Warns of tokens that will soon expire.

use std::{collections::HashMap, sync::Arc};

use tokio::time::{Instant, sleep};

use crate::{
    apply::AppliedState,
    limits::{STATUS_INTERVAL, TOKEN_EXPIRY_WARNING, TOKEN_WARNING_INTERVAL},
    metrics,
    runtime::{rfc3339, unix_time_ms},
};

const MAX_LINES_PER_ROUND: usize = 3;

/// Returns the tokens that will soon expire, each after its time of expiry, the soonest first.
fn expiring(applied: &AppliedState) -> Vec<(u64, String)> {
    let now_ms = unix_time_ms();
    let soon = now_ms..=now_ms + TOKEN_EXPIRY_WARNING.as_millis() as u64;
    let mut expiring = Vec::new();
    for (name, token) in &applied.peek().tokens {
        if let Some(expires_ms) = token.expires_ms
            && soon.contains(&expires_ms)
        {
            expiring.push((expires_ms, name.clone()));
        }
    }
    expiring.sort();
    expiring
}

/// Logs each such token when its warning time begins, and then once in each interval. It never returns.
pub(super) async fn warn_of_expiries(applied: Arc<AppliedState>) {
    let state = applied.clone();
    metrics::gauge("tokens_expiring", "Tokens that expire within a week", move || {
        expiring(&state).len() as u64
    });
    let mut warned_at = HashMap::<(u64, String), Instant>::new();
    loop {
        sleep(STATUS_INTERVAL).await;
        warned_at.retain(|_, time| time.elapsed() < TOKEN_WARNING_INTERVAL);
        let mut due = expiring(&applied);
        due.retain(|token| !warned_at.contains_key(token));
        // The rest are logged in the next rounds, which bounds the rate of the lines.
        for (expires_ms, token) in due.into_iter().take(MAX_LINES_PER_ROUND) {
            tracing::warn!(
                token,
                expires_at = rfc3339(expires_ms),
                "a token will soon expire; extend it with `waypost token edit`"
            );
            warned_at.insert((expires_ms, token), Instant::now());
        }
    }
}
