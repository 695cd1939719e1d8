//! Reads the routes for one call, and corrects them from the faults that the call meets.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::timeout;
use waypost_api::Cursor;

use super::{
    Mode, Storage,
    owners::ReplicasetId,
    shared::{MIN_SEARCH_INTERVAL, Shared},
    table::{Node, Route},
};
use crate::{
    Error,
    attempts::Attempts,
    pool::Fault,
    servers::{Hedge, Request},
};

/// How long a call waits for the router's view to reach the cursor in a redirect. The wait is
/// limited because Waypost may have just become unreachable.
const VIEW_CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// The bucket and the mode that a call is routed by. Its methods read the routes, and correct them.
pub(super) struct Target<'a, S: Storage> {
    pub(super) shared: &'a Shared<S>,
    pub(super) bucket: u32,
    pub(super) mode: Mode,
}

impl<S: Storage> Target<'_, S> {
    /// Waits until there is an instance to send the call to, and requests the checks that could find
    /// one. It records in `attempts` what it is waiting for, in case the deadline comes first.
    /// For a read, it also starts the request on that instance.
    pub(super) async fn wait_for_destination(
        &self,
        hedge: &Hedge,
        attempts: &Mutex<Attempts>,
    ) -> (ReplicasetId, Arc<Node<S>>, Option<Request>) {
        let Self { shared, bucket, .. } = *self;
        loop {
            let mut changes = shared.changed.subscribe();
            let found = shared
                .table
                .load()
                .route(bucket)
                .map(|(id, route)| (id, self.pick(route, hedge)));
            match found {
                Some((id, Some((node, request)))) => return (id, node, request),
                // Another branch has the only instance that there is to read from.
                Some((_, None)) if hedge.awaits_any() => {}
                Some((id, None)) => {
                    let name = shared.state.lock().replicasets[id].name.clone();
                    attempts.lock().last_failure = Some(format!("{name} has no master"));
                    shared.request_master_search(id);
                    // The replicaset may have been shut down after its buckets were moved away.
                    shared.request_discovery();
                }
                None => {
                    attempts.lock().last_failure = Some(format!("no replicaset has bucket {bucket}"));
                    shared.request_bucket_lookup(bucket);
                }
            }
            let _ = timeout(MIN_SEARCH_INTERVAL, changes.changed()).await;
        }
    }

    /// Picks an instance that no branch of the call is waiting for. For a read, it starts the request.
    fn pick(&self, route: &Route<S>, hedge: &Hedge) -> Option<(Arc<Node<S>>, Option<Request>)> {
        if self.mode == Mode::Write {
            return Some((route.master()?.clone(), None));
        }
        // A call that has already met a silent instance has no time for a trial.
        if !hedge.awaits_any()
            && let Some((node, trial)) = route.begin_trial(self.mode)
        {
            return Some((node.clone(), Some(trial)));
        }
        let node = route.pick_among(self.mode, |node| !hedge.awaits(&node.health))?;
        Some((node.clone(), Some(node.health.begin())))
    }

    /// Whether `node` is where a write to the bucket would go now.
    pub(super) fn is_master(&self, node: &Arc<Node<S>>) -> bool {
        let table = self.shared.table.load();
        let master = table.route(self.bucket).and_then(|(_, route)| route.master());
        master.is_some_and(|master| Arc::ptr_eq(master, node))
    }

    /// Whether `node` is down, and the call could go to another instance.
    pub(super) fn can_fail_over_from(&self, node: &Arc<Node<S>>) -> bool {
        if !node.is_down.load(Relaxed) {
            return false;
        }
        let table = self.shared.table.load();
        let next = table.route(self.bucket).and_then(|(_, route)| route.pick(self.mode));
        next.is_some_and(|next| !Arc::ptr_eq(next, node))
    }

    /// Corrects the routes from the fault that `node`, of the replicaset `id`, gave the call. Returns
    /// an error if the fault ends the call.
    pub(super) async fn correct_routes(
        &self,
        id: ReplicasetId,
        node: &Arc<Node<S>>,
        fault: Fault,
    ) -> Result<(), Error> {
        let shared = self.shared;
        match fault {
            Fault::Failed(cause) => return Err(Error::Failed(cause)),
            Fault::NotMaster { master, cursor } => {
                self.catch_up_view(cursor).await;
                let master = master.and_then(|master| self.instance_name(id, &master));
                shared.update_tracker(id, |tracker| {
                    tracker.apply_redirect(&node.name, master.as_deref(), cursor)
                });
                shared.request_master_search(id);
            }
            Fault::WrongBucket {
                bucket,
                destination,
                cursor,
            } => {
                let bucket = bucket.unwrap_or(self.bucket);
                shared.validate_bucket(bucket)?;
                self.catch_up_view(cursor).await;
                // Buckets seldom move alone, so others have likely moved too.
                shared.request_discovery();
                let has_moved = shared
                    .state
                    .lock()
                    .apply_bucket_redirect(bucket, id, destination.as_deref(), cursor);
                if !has_moved {
                    shared.request_bucket_lookup(bucket);
                } else if bucket != self.bucket {
                    // The call is a batch that now spans two replicasets, which only the caller can split.
                    return Err(Error::BucketMoved(bucket));
                }
            }
            Fault::NotSent(_) | Fault::Broken(_) | Fault::NotReady(_) => {
                shared.set_down(node, true);
                // A read that was refused as not ready requests no search. The instance would answer the
                // role check at once and be marked as up, and the read would go to it again.
                let is_refused_read = matches!(fault, Fault::NotReady(_)) && self.mode != Mode::Write;
                if !is_refused_read {
                    shared.request_master_search(id);
                }
                if self.is_master(node) {
                    // The replicaset may have been shut down after its buckets were moved away.
                    shared.request_discovery();
                }
            }
        }
        Ok(())
    }

    /// Waits for the router's view to reach `cursor`, which is the position of the view that a
    /// storage uses. It does nothing unless the router follows Waypost and is in touch with it.
    async fn catch_up_view(&self, cursor: Option<Cursor>) {
        if let Some(cursor) = cursor
            && let Some(live) = &self.shared.live_view
            && live.mirror().state().is_live()
        {
            let _ = timeout(VIEW_CATCH_UP_TIMEOUT, live.mirror().wait_for(cursor)).await;
            let _ = self.shared.apply_live_view();
        }
    }

    /// Finds an instance of the replicaset `id` by the name or the address in a redirect, and
    /// returns its name.
    fn instance_name(&self, id: ReplicasetId, name_or_address: &str) -> Option<String> {
        let table = self.shared.table.load();
        let nodes = &table.routes.get(id)?.as_ref()?.nodes;
        let node = nodes
            .iter()
            .find(|node| node.name == name_or_address || node.address.as_str() == name_or_address)?;
        Some(node.name.clone())
    }
}
