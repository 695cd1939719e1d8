//! A pool's live connections, and which of them a call gets.

use std::sync::Arc;

use super::line::Line;
use crate::servers::{Health, Hedge, Request};

/// A live connection.
pub(super) struct Link<T> {
    pub(super) id: u64,
    pub(super) connection: Arc<T>,
    pub(super) line: Arc<Line>,
    /// The health of its server, which all links to that server share.
    pub(super) health: Arc<Health>,
}

/// What a call asks of its connection.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs<'a> {
    /// Whether the call can go to another server if this one turns out to be silent.
    pub(crate) is_repeatable: bool,
    /// The call's branches, whose servers are left out.
    pub(crate) hedge: Option<&'a Hedge>,
}

/// Chooses a link, and starts a request on its server. A trial that is due comes first, and then the
/// servers that answer, in turn. Suspected servers come last, and only if `allows_suspected`.
pub(super) fn choose<'a, T>(
    links: &'a [Link<T>],
    turn: usize,
    needs: Needs<'_>,
    allows_suspected: bool,
) -> Option<(&'a Link<T>, Request)> {
    // A call that has already met a silent server has no time for a trial.
    let hedge = needs.hedge.filter(|hedge| hedge.awaits_any());
    if hedge.is_none() {
        for link in links {
            if let Some(trial) = link.health.begin_trial(needs.is_repeatable) {
                return Some((link, trial));
            }
        }
    }
    let free = || {
        links
            .iter()
            .filter(|link| hedge.is_none_or(|hedge| !hedge.awaits(&link.health)))
    };
    let answering = || free().filter(|link| !link.health.is_suspected());
    let link = match answering().nth(turn % answering().count().max(1)) {
        Some(link) => link,
        None if allows_suspected => {
            let first = turn % free().count().max(1);
            let in_turn = free().skip(first).chain(free().take(first));
            in_turn.min_by_key(|link| link.health.strikes())?
        }
        None => return None,
    };
    Some((link, link.health.begin()))
}
