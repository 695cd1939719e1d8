//! Lists of servers that change by themselves.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use waypost_api::ServiceQuery;

use super::Server;
use crate::{Error, LiveBuilder};

/// After a source has failed.
pub(super) const RETRY: Duration = Duration::from_secs(1);

/// Is given each new list, or why there is none.
pub(super) type Sink = Box<dyn Fn(Result<Vec<Server>, Error>) + Send + Sync>;

/// Something for a pool to [follow](super::PoolBuilder::follow). It is made from a
/// [service](crate::Client::service), or with the `dns` feature from an `Srv`.
pub struct Source(pub(super) Result<Box<dyn FnOnce(Sink) -> BoxFuture<'static, ()> + Send>, Error>);

impl From<LiveBuilder<ServiceQuery>> for Source {
    fn from(service: LiveBuilder<ServiceQuery>) -> Self {
        // All of them, so that a drained server stays out even if the others advertise it.
        let (checked, service) = (service.query.clone(), service.all());
        let follow = async move |sink: Sink| -> () {
            loop {
                match service.clone().await {
                    Ok(mut live) => loop {
                        sink(Ok(live.get().endpoints.iter().map(Server::from).collect()));
                        live.changed().await;
                    },
                    Err(error) => sink(Err(error)),
                }
                tokio::time::sleep(RETRY).await;
            }
        };
        Self(checked.map(|_| Box::new(move |sink| async move { follow(sink).await }.boxed()) as _))
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
