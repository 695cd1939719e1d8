//! Keeps several appends in flight, without letting the answer to one pass for the answer to another.
//!
//! openraft takes a success as the answer to every request so far that ends at or before the same entry, and
//! confirms reads by when the last of those was sent. A request with no entries ends where the one before it does.
//! So a leader that wakes from a pause could take an answer from before it for proof that it still leads.

use std::{collections::VecDeque, future::ready, sync::Arc};

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;

use crate::limits::APPENDS_IN_FLIGHT;

/// Each append comes with where it ends, which never goes back. A success is left out while a later append
/// that ends at the same place is unanswered, since that one's answer says as much.
pub(super) fn answers<End: PartialEq, F: Future>(
    appends: impl Stream<Item = (End, F)>,
    is_success: fn(&F::Output) -> bool,
) -> impl Stream<Item = F::Output> {
    let unanswered = Arc::new(Mutex::new(VecDeque::new()));
    let sent = unanswered.clone();
    let in_flight = appends.map(move |(end, answer)| {
        sent.lock().push_back(end);
        answer
    });
    in_flight.buffered(APPENDS_IN_FLIGHT).filter(move |answer| {
        let mut unanswered = unanswered.lock();
        let end = unanswered.pop_front();
        ready(!is_success(answer) || end.as_ref() != unanswered.front())
    })
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use tokio::sync::oneshot;

    use super::*;

    /// Sends appends that end there, answers them in turn, and returns what came out after each answer.
    fn passed(appends: &[(u64, Result<u64, u64>)]) -> Vec<Option<Result<u64, u64>>> {
        let (senders, futures): (Vec<_>, Vec<_>) = appends.iter().map(|_| oneshot::channel()).unzip();
        let sent = appends.iter().zip(futures).map(|((end, _), answer)| (*end, answer.map(Result::unwrap)));
        let mut results = std::pin::pin!(answers(stream::iter(sent), Result::is_ok));
        let answer = |(sender, (_, answer)): (oneshot::Sender<_>, &(_, _))| {
            sender.send(*answer).unwrap();
            results.next().now_or_never().flatten()
        };
        senders.into_iter().zip(appends).map(answer).collect()
    }

    #[test]
    fn a_success_does_not_pass_for_a_later_append_that_ends_at_the_same_entry() {
        assert_eq!(passed(&[(7, Ok(1)), (7, Ok(2)), (8, Ok(3))]), [None, Some(Ok(2)), Some(Ok(3))]);
        assert_eq!(passed(&[(7, Ok(1)), (7, Err(2))]), [None, Some(Err(2))]);
    }

    #[test]
    fn other_answers_pass_at_once() {
        assert_eq!(passed(&[(7, Ok(1)), (8, Ok(2))]), [Some(Ok(1)), Some(Ok(2))]);
        assert_eq!(passed(&[(7, Err(1)), (7, Ok(2))]), [Some(Err(1)), Some(Ok(2))]);
    }
}
