//! Saves the appends that only announce a commit, where nobody waits for that news.
//!
//! They are half of the messages of a lone writer, and its next entry announces the same commit. A linearizable read on
//! the follower does not wait for one, because the heartbeat of its quorum round announces the commit too.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, timeout_at};

/// This covers the gap between two writes of one client on a local network.
const MAX_DELAY: Duration = Duration::from_millis(1);

/// Delays each request that `can_wait`, and drops it if the next request comes meanwhile.
pub(super) fn hold_back<T>(
    requests: impl Stream<Item = T> + Unpin,
    can_wait: impl Fn(&T) -> bool + Copy,
) -> impl Stream<Item = T> {
    stream::unfold(requests.fuse(), move |mut requests| async move {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + MAX_DELAY;
        while can_wait(&request)
            && let Ok(Some(later)) = timeout_at(deadline, requests.next()).await
        {
            request = later;
        }
        Some((request, requests))
    })
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use tokio_stream::wrappers::UnboundedReceiverStream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_commit_is_announced_by_the_next_entry_or_else_a_moment_later() {
        let (sender, requests) = mpsc::unbounded_channel();
        let mut sent = Box::pin(hold_back(UnboundedReceiverStream::new(requests), |request| {
            *request == "commit"
        }));
        let started = Instant::now();
        for request in ["one", "commit", "two", "commit"] {
            sender.send(request).unwrap();
        }
        assert_eq!([sent.next().await, sent.next().await], [Some("one"), Some("two")]);
        assert_eq!(started.elapsed(), Duration::ZERO);
        assert_eq!((sent.next().await, started.elapsed()), (Some("commit"), MAX_DELAY));

        sender.send("commit").unwrap();
        drop(sender);
        assert_eq!([sent.next().await, sent.next().await], [Some("commit"), None]);
    }
}
