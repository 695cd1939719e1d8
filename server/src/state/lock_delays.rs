//! Keeps keys from being locked again just after their session has ended.
//!
//! The delay gives the old holder time to notice that it has lost the lock, and to stop its work.

use waypost_api::Name;

use super::output::Effect;
use crate::limits::MAX_SWEPT_RECORDS;

/// When each key may be locked again, by the group's elapsed time. Cloning copies pointers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LockDelays {
    until_ms: imbl::OrdMap<Name, u64>,
    /// The same pairs, earliest first.
    by_time: imbl::OrdSet<(u64, Name)>,
}

impl LockDelays {
    /// Sets when the delay of `name` ends, or with `None` forgets it.
    pub(crate) fn set(&mut self, name: &Name, until_ms: Option<u64>) {
        if let Some(old_ms) = self.until_ms.remove(name) {
            self.by_time.remove(&(old_ms, name.clone()));
        }
        if let Some(until_ms) = until_ms {
            self.until_ms.insert(name.clone(), until_ms);
            self.by_time.insert((until_ms, name.clone()));
        }
    }

    pub(super) fn is_delayed(&self, name: &str, now_ms: u64) -> bool {
        self.until_ms.get(name).is_some_and(|until_ms| now_ms < *until_ms)
    }

    /// Forgets some of the delays that are over.
    pub(super) fn sweep(&mut self, now_ms: u64, effects: &mut Vec<Effect>) {
        for _ in 0..MAX_SWEPT_RECORDS {
            match self.by_time.get_min().cloned() {
                Some((until_ms, name)) if until_ms <= now_ms => {
                    self.set(&name, None);
                    effects.push(Effect::SetLockDelay(name, None));
                }
                _ => return,
            }
        }
    }
}
