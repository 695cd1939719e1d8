//! Limits how many clients are connected at once.

use std::{sync::Arc, time::Duration};

use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use crate::limits::{REFUSED_CONNECTIONS, RESERVED_FILES};

/// How long to wait after `accept` has failed, as it does while there are no files left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A listener that admits a limited number of connections.
///
/// It accepts a few more, so that those clients can be told to go elsewhere. Any further ones wait in the kernel's queue.
pub(crate) struct ConnectionLimiter {
    listener: TcpListener,
    capacity: usize,
    admitted: Arc<Semaphore>,
    refused: Arc<Semaphore>,
}

/// Says how full a [`ConnectionLimiter`] is, without keeping its listener open.
#[derive(Clone)]
pub(crate) struct Occupancy {
    capacity: usize,
    admitted: Arc<Semaphore>,
}

impl Occupancy {
    /// Whether at most an eighth of the connections is left.
    pub(crate) fn is_crowded(&self) -> bool {
        self.admitted.available_permits() <= self.capacity / 8
    }
}

/// A new connection. Hold its permit until it closes.
pub(crate) enum Accepted {
    Admitted(TcpStream, OwnedSemaphorePermit),
    OverLimit(TcpStream, OwnedSemaphorePermit),
}

impl ConnectionLimiter {
    /// Admits up to `max_connections`, or fewer if the open-file limit allows no more.
    pub(crate) fn new(listener: TcpListener, max_connections: usize) -> Self {
        let file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
        let files = file_limit.saturating_sub(RESERVED_FILES).max(file_limit / 4) as usize;
        let admitted = files.min(max_connections);
        let refused = (files - admitted).clamp(*REFUSED_CONNECTIONS.start(), *REFUSED_CONNECTIONS.end());
        Self {
            listener,
            capacity: admitted,
            admitted: Arc::new(Semaphore::new(admitted)),
            refused: Arc::new(Semaphore::new(refused)),
        }
    }

    /// Returns a limiter for another listener. The connections of both count against the one limit.
    pub(crate) fn shared_with(&self, listener: TcpListener) -> Self {
        Self {
            listener,
            capacity: self.capacity,
            admitted: self.admitted.clone(),
            refused: self.refused.clone(),
        }
    }

    /// Returns how many connections it admits at once.
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn occupancy(&self) -> Occupancy {
        Occupancy {
            capacity: self.capacity,
            admitted: self.admitted.clone(),
        }
    }

    pub(crate) async fn accept(&self) -> Accepted {
        let stream = loop {
            match self.listener.accept().await {
                Ok((stream, _)) => break stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        };
        tokio::select! {
            biased;
            Ok(permit) = self.admitted.clone().acquire_owned() => Accepted::Admitted(stream, permit),
            Ok(permit) = self.refused.clone().acquire_owned() => Accepted::OverLimit(stream, permit),
        }
    }
}
