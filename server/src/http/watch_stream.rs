//! Sends a watch on an HTTP/1.1 connection that has been taken over from hyper.
//!
//! While the watch is idle, its task leaves the connection to the feed's [`Courier`], which writes small commits straight to
//! the socket. The task takes over for all else: snapshots, heartbeats, large commits, and a reader that is slow.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::{chunked, watch_encoder::Encoder};
use crate::{
    net::Connection,
    service::{Chunks, Courier},
};

/// The task holds this lock unless the watch is idle.
struct Shared(Mutex<WatchStream>);

struct WatchStream {
    connection: Connection,
    encoder: Encoder,
    /// When the last event went out.
    sent_at: Instant,
    /// The rest of a chunk that the courier has begun. It is empty if only the flush is left.
    unsent: Option<Vec<u8>>,
}

/// Sends `head` and then the watch, until either side ends it.
pub(super) fn send(connection: Connection, head: Vec<u8>, encoder: Encoder) -> impl Future<Output = io::Result<()>> {
    let shared = Arc::new(Shared(Mutex::new(WatchStream {
        connection,
        encoder,
        sent_at: Instant::now(),
        unsent: None,
    })));
    async move {
        Box::pin(async { chunked::begin(&mut shared.0.lock().await.connection, head).await }).await?;
        // The work is boxed, so that an idle stream holds no memory for it.
        while let Some((woken, heartbeat_at)) = Box::pin(shared.work()).await? {
            let (woken, timer) = (pin!(woken), pin!(sleep_until(heartbeat_at)));
            tokio::select! {
                biased;
                () = woken => {}
                () = timer => {}
                closed = poll_fn(|context| shared.poll_closed(context)) => return closed,
            }
        }
        Ok(())
    }
}

impl Shared {
    /// Sends all that there is to send. Returns what to wait for next, or `None` at the end of the stream.
    async fn work(self: &Arc<Self>) -> io::Result<Option<(impl Future<Output = ()> + use<>, Instant)>> {
        let stream = &mut *self.0.lock().await;
        if let Some(rest) = stream.unsent.take() {
            stream.connection.write_all(&rest).await?;
        }
        stream.connection.flush().await?;
        while !stream.encoder.has_ended {
            if let Some(chunks) = stream.encoder.step(stream.heartbeat_at()).await {
                chunked::send_chunk(&mut stream.connection, chunks).await?;
                stream.connection.flush().await?;
                stream.sent_at = Instant::now();
            }
            if stream.encoder.is_idle() {
                let watch = &stream.encoder.watch;
                watch.set_courier(Arc::<Self>::downgrade(self));
                return Ok(Some((watch.next_wake(), stream.heartbeat_at())));
            }
        }
        chunked::end(&mut stream.connection).await.map(|()| None)
    }

    /// Discards what the reader sends, and is ready once the reader has closed the connection.
    fn poll_closed(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Ok(mut stream) = self.0.try_lock() else {
            // The courier holds the lock for one write.
            context.waker().wake_by_ref();
            return Poll::Pending;
        };
        loop {
            let mut ignored = [0; 32];
            let mut buffer = ReadBuf::new(&mut ignored);
            ready!(Pin::new(&mut stream.connection).poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl WatchStream {
    fn heartbeat_at(&self) -> Instant {
        self.sent_at + self.encoder.heartbeat
    }

    /// Writes as much of `chunks` as the socket takes at once, and returns what is left. The task meets any error again.
    fn try_send(&mut self, chunks: &Chunks) -> Option<Vec<u8>> {
        let mut chunk = chunked::joined(chunks);
        let context = &mut Context::from_waker(Waker::noop());
        let mut connection = Pin::new(&mut self.connection);
        if let Poll::Ready(Ok(written)) = connection.as_mut().poll_write(context, &chunk) {
            chunk.drain(..written);
        }
        let is_sent = chunk.is_empty() && matches!(connection.poll_flush(context), Poll::Ready(Ok(())));
        (!is_sent).then_some(chunk)
    }
}

impl Courier for Shared {
    fn deliver(&self) -> bool {
        let Ok(mut stream) = self.0.try_lock() else {
            return false;
        };
        if stream.unsent.is_some() || !stream.encoder.is_idle() {
            return false;
        }
        let Some(entries) = stream.encoder.watch.ready_commits() else {
            return false;
        };
        if !entries.is_empty() {
            let chunks = stream.encoder.commits(&entries);
            stream.unsent = stream.try_send(&chunks);
            stream.sent_at = Instant::now();
        }
        stream.unsent.is_none() && stream.encoder.is_idle()
    }
}
