//! What a pool needs from a protocol.

use std::{fmt, io, net::SocketAddr, sync::Arc};

use waypost_api::{Address, Cursor};

use crate::{
    Cause,
    servers::{ConnectError, Server},
};

/// Makes connections in some protocol. A connection closes when it is dropped.
pub trait Connector: Send + Sync + 'static {
    /// An open connection. Calls share it, so its methods take `&self`.
    type Connection: Send + Sync + 'static;

    /// Connects, handshake included. The pool drops the future if it takes too long, or is no
    /// longer wanted.
    fn connect(&self, target: Target) -> impl Future<Output = Result<Self::Connection, ConnectError>> + Send;

    /// Runs on each new connection before any call can use it, as to restore subscriptions.
    fn on_connect(&self, _connection: &Self::Connection) -> impl Future<Output = Result<(), ConnectError>> + Send {
        std::future::ready(Ok(()))
    }

    /// Returns when the connection has closed, cleanly or not, so that it is replaced at once.
    /// Without this, only a call can find that out.
    fn closed(&self, _connection: &Self::Connection) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// Where to connect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Target {
    /// The server, with its host name and whether it wants TLS.
    pub server: Server,
    /// One of the addresses that its host resolves to.
    pub socket: SocketAddr,
    /// Keep this if the protocol tells clients about other servers, and pass those to it.
    pub advertiser: Advertiser,
}

/// Tells the pool of the servers that a connection advertises.
#[derive(Clone)]
pub struct Advertiser(pub(super) Arc<dyn Fn(Vec<Address>) + Send + Sync>);

impl Advertiser {
    /// Gives the pool this server's whole list. Servers that were on its last list and are not on
    /// this one are removed.
    pub fn advertise(&self, servers: impl IntoIterator<Item = Address>) {
        (self.0)(servers.into_iter().collect());
    }
}

impl fmt::Debug for Advertiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Advertiser").finish_non_exhaustive()
    }
}

/// How your code failed on a connection, which decides what happens next. An I/O error converts
/// to [`Fault::Broken`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The connection is broken, and the call was certainly not sent. It goes to another.
    #[error("{0}")]
    NotSent(Cause),
    /// The connection is broken, and the call may have been sent. It goes to another only if it
    /// is idempotent.
    #[error("{0}")]
    Broken(Cause),
    /// The server answered with an error. The call fails with it, and the connection stays.
    #[error("{0}")]
    Failed(Cause),
    /// The server did nothing and cannot serve just now, as while it loads. The call is tried again.
    #[error("{0}")]
    NotReady(Cause),
    /// For a router: the instance did nothing, because it is not the master. See [`Fault::not_master`].
    #[error("the instance is not the master")]
    #[non_exhaustive]
    NotMaster {
        /// The name or the address of the instance that it takes to be master.
        master: Option<String>,
        /// The cursor of the view that the instance goes by.
        cursor: Option<Cursor>,
    },
    /// For a router: the instance did nothing, because its replicaset does not hold the bucket.
    /// See [`Fault::wrong_bucket`] and [`Fault::bucket_moved`].
    #[error("the replicaset does not hold the bucket")]
    #[non_exhaustive]
    WrongBucket {
        /// The bucket that it lacks, or `None` for that of the call.
        bucket: Option<u32>,
        /// The replicaset that it takes to hold it.
        destination: Option<String>,
        /// The cursor of the view that the instance goes by.
        cursor: Option<Cursor>,
    },
}

impl Fault {
    /// The instance is not the master. It may say who is, and the cursor of the view that it goes by.
    pub fn not_master(master: Option<&str>, cursor: Option<Cursor>) -> Self {
        Self::NotMaster {
            master: master.map(Into::into),
            cursor,
        }
    }

    /// The replicaset does not hold the bucket. It may say which does, and the cursor of its view.
    pub fn wrong_bucket(destination: Option<&str>, cursor: Option<Cursor>) -> Self {
        Self::WrongBucket {
            bucket: None,
            destination: destination.map(Into::into),
            cursor,
        }
    }

    /// As [`Fault::wrong_bucket`], for a call that spans several buckets: it names the one that the
    /// replicaset lacks. If that is not the bucket that the call was routed by, the call fails with
    /// [`Error::BucketMoved`](crate::Error::BucketMoved).
    pub fn bucket_moved(bucket: u32, destination: Option<&str>, cursor: Option<Cursor>) -> Self {
        Self::WrongBucket {
            bucket: Some(bucket),
            destination: destination.map(Into::into),
            cursor,
        }
    }

    /// Whether the connection has failed. Every other fault is a server's answer.
    pub(crate) fn breaks_connection(&self) -> bool {
        matches!(self, Self::NotSent(_) | Self::Broken(_))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.into())
    }
}

/// Resolves when the other end has confirmed a message that is already on its way.
#[cfg(any(feature = "outbox", feature = "standby"))]
pub type Confirmation = std::pin::Pin<Box<dyn Future<Output = Result<(), Fault>> + Send>>;
