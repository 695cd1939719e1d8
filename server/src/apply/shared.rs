//! The applier, for the few readers that need more than the published state. Every method here blocks.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use waypost_api::Name;

use super::applier::Applier;
use crate::{
    error::ApiError,
    limits::LEADER_TIMEOUT,
    storage::{Export, OrStop},
};

/// How often a backup catches up with the commits in small steps, before it holds up writes to finish.
const CATCH_UP_ROUNDS: usize = 3;

#[derive(Clone)]
pub(crate) struct SharedApplier(Arc<Mutex<Applier>>);

/// The numbers of the versions that the state keeps of one section.
pub(crate) struct KeptVersions {
    /// These are oldest first.
    pub(crate) past: Vec<u64>,
    pub(crate) current: Option<u64>,
}

impl SharedApplier {
    pub(crate) fn new(applier: Applier) -> Self {
        Self(Arc::new(Mutex::new(applier)))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Applier> {
        self.0.lock()
    }

    /// Returns the versions of `name` as of the last batch. It fails if the applier stays busy, as during a large restore.
    pub(crate) fn kept_versions(&self, name: &Name) -> Result<KeptVersions, ApiError> {
        let applier = self
            .0
            .try_lock_for(LEADER_TIMEOUT)
            .ok_or_else(|| ApiError::unavailable("this member is applying a large commit, or its disk is stalled"))?;
        Ok(KeptVersions {
            past: applier.state.history.versions(name),
            current: applier.state.data.section(name.as_str()).map(|section| section.version),
        })
    }

    /// Exports what a backup needs.
    ///
    /// A backup is read in the order of the names, so every version first gets its row. Writes go on meanwhile. It is refused
    /// if those rows might fill the disk, which would stop the member.
    pub(crate) fn export_for_backup(&self) -> Result<Export, ApiError> {
        let mut applier = self.lock();
        let missing_mib = applier.writer.missing_space().div_ceil(1 << 20);
        if missing_mib > 0 {
            let why = format!("this member's disk needs {missing_mib} MiB more free space to prepare a backup");
            return Err(ApiError::unavailable(&why));
        }
        for _ in 0..CATCH_UP_ROUNDS {
            let goal = applier.state.data.cursor.commit();
            while applier.writer.rows_through() < goal {
                let Applier { writer, state, .. } = &mut *applier;
                writer.write_some_rows(state).or_stop();
                MutexGuard::bump(&mut applier);
            }
        }
        let Applier { writer, state, .. } = &mut *applier;
        let export = writer.export_for_backup(state).or_stop();
        export.ok_or_else(|| ApiError::unavailable("this member has no data yet"))
    }
}
