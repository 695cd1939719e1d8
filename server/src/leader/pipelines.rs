//! Remembers what the patches on their way through the log will leave in their sections.
//!
//! The next patch is resolved against that value, so patches to one section share log entries instead of taking a round
//! each. Nothing here needs to be right: a patch is guarded by the value that it read, and is prepared again if that is wrong.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use waypost_api::{Json, Name};

#[derive(Default)]
pub(super) struct Pipelines {
    /// The latest patch of each section, while that is on its way.
    latest: Mutex<HashMap<Name, Pending>>,
    patches: AtomicU64,
}

/// The expected result of a patch.
#[derive(Clone)]
pub(super) struct Pending {
    pub(super) value: Json,
    /// The number of this patch.
    patch: u64,
    /// The number of the first patch in its pipeline, which was resolved against the applied state.
    pipeline: u64,
}

/// A patch on its way. Dropping this without [`Self::confirm`] ends its pipeline, since the later patches will fail too.
pub(super) struct InPipeline<'a> {
    pipelines: &'a Pipelines,
    name: Name,
    patch: u64,
    pipeline: u64,
    has_applied: bool,
}

impl Pipelines {
    pub(super) fn latest(&self, name: &str) -> Option<Pending> {
        self.latest.lock().get(name).cloned()
    }

    /// Records a patch that leaves `value`, and that was resolved against `previous`. Hold the section's lock meanwhile.
    pub(super) fn add(&self, name: &str, value: &str, previous: Option<&Pending>) -> InPipeline<'_> {
        let name = Name::trusted(name);
        let patch = self.patches.fetch_add(1, Ordering::Relaxed);
        let pipeline = previous.map_or(patch, |previous| previous.pipeline);
        let value = Json::trusted(value);
        self.latest
            .lock()
            .insert(name.clone(), Pending { value, patch, pipeline });
        InPipeline {
            pipelines: self,
            name,
            patch,
            pipeline,
            has_applied: false,
        }
    }
}

impl InPipeline<'_> {
    pub(super) fn confirm(mut self) {
        self.has_applied = true;
    }
}

impl Drop for InPipeline<'_> {
    fn drop(&mut self) {
        let mut latest = self.pipelines.latest.lock();
        let is_over =
            |last: &Pending| last.patch == self.patch || (last.pipeline == self.pipeline && !self.has_applied);
        if latest.get(&self.name).is_some_and(is_over) {
            latest.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_patch_ends_its_own_pipeline_and_no_later_one() {
        let pipelines = Pipelines::default();
        let add = |value| pipelines.add("a", value, pipelines.latest("a").as_ref());
        let latest = || pipelines.latest("a").map(|pending| pending.value.to_string());
        let [applies, fails, doomed] = ["1", "2", "3"].map(add);
        applies.confirm();
        assert_eq!(latest().unwrap(), "3");
        drop(fails);
        assert_eq!(latest(), None);
        let fresh = add("4");
        drop(doomed);
        assert_eq!(latest().unwrap(), "4");
        fresh.confirm();
        assert_eq!(latest(), None);
    }
}
