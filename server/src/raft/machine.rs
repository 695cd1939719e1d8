//! Implements openraft's state machine with the [`Applier`].

use std::{io, sync::Arc};

use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{SnapshotOf, StoredMembershipOf},
};

use super::types::{LogId, SnapshotMeta, Types};
use crate::{
    apply::{Applier, SharedApplier},
    limits::MAX_ENTRY_BYTES,
    runtime::blocking,
    storage::{Export, OrStop, Staging, Store},
};

pub(super) type Raft = openraft::Raft<Types, Machine>;
pub(super) type Snapshot = SnapshotOf<Types, SnapshotData>;

/// The contents of a Raft snapshot. They are read from one store and written into another, with no file in between.
pub(super) enum SnapshotData {
    Outgoing(Export),
    Arrived(Staging),
}

#[derive(Clone)]
pub(super) struct Machine {
    store: Arc<Store>,
    /// This is locked only on blocking threads, so that a large commit cannot delay a heartbeat.
    applier: SharedApplier,
}

impl Machine {
    pub(super) fn new(store: Arc<Store>, applier: SharedApplier) -> Self {
        Self { store, applier }
    }

    async fn with_applier<T: Send + 'static>(&self, work: impl FnOnce(&mut Applier) -> T + Send + 'static) -> T {
        let applier = self.applier.clone();
        blocking(move || work(&mut applier.lock())).await
    }
}

/// Applies consecutive entries. If this member proposed an entry, the entry's outcomes go to the task that awaits them.
fn apply_run(applier: &mut Applier, run: Vec<EntryResponder<Types>>) {
    let (entries, responders): (Vec<_>, Vec<_>) = run
        .into_iter()
        .map(|(entry, responder)| (entry.into(), responder))
        .unzip();
    applier.apply(entries, |outcomes| {
        for (responder, outcomes) in responders.into_iter().zip(outcomes) {
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
        }
    });
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = SnapshotMeta::try_from(self.with_applier(|applier| applier.applied().clone()).await)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    /// Applies the entries in runs of about [`MAX_ENTRY_BYTES`], so that a long backlog is never in memory whole.
    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut run = Vec::new();
        let mut run_bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            if let EntryPayload::Normal(batch) = &entry.payload {
                run_bytes += batch.0.len();
            }
            run.push((entry, responder));
            if run_bytes >= MAX_ENTRY_BYTES {
                let full = std::mem::take(&mut run);
                run_bytes = 0;
                self.with_applier(|applier| apply_run(applier, full)).await;
            }
        }
        if !run.is_empty() {
            self.with_applier(|applier| apply_run(applier, run)).await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: SnapshotData) -> io::Result<()> {
        let store = self.store.clone();
        let last = meta.last_log_id.map(Into::into);
        self.with_applier(move |applier| {
            let staging = match snapshot {
                SnapshotData::Arrived(staging) => staging,
                // Only openraft's own test suite hands a snapshot over without the network.
                SnapshotData::Outgoing(export) => {
                    let staging = Staging::new(store);
                    export.for_each(|rows| staging.add(&rows).or_stop());
                    staging
                }
            };
            applier.install(staging, last);
        })
        .await;
        Ok(())
    }

    /// Returns the state on disk as the snapshot. That state is always consistent, so no snapshot needs to be built in
    /// advance.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let store = self.store.clone();
        let Some(export) = blocking(|| Export::new(store)).await else {
            return Ok(None);
        };
        Ok(Some(Snapshot {
            meta: export.applied.clone().try_into()?,
            snapshot: SnapshotData::Outgoing(export),
        }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if let Some(snapshot) = self.get_current_snapshot().await? {
            return Ok(snapshot);
        }
        let nothing = SnapshotData::Arrived(Staging::new(self.store.clone()));
        Ok(Snapshot {
            meta: SnapshotMeta::default(),
            snapshot: nothing,
        })
    }
}
