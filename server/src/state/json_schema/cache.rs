//! Bounds the memory of compiled schemas. What it holds never changes a result, so members need not agree on it.

use std::{
    any::Any,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::limits::SCHEMA_CACHE_BYTES;

static CACHE: Mutex<Vec<Cached>> = Mutex::new(Vec::new());
/// Counts the uses of all slots, and so orders them.
static USES: AtomicU64 = AtomicU64::new(0);

struct Cached {
    /// This is the only lasting reference to the value.
    _value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    /// The slot's last use. It is gone if the slot is, as when its schema has been replaced.
    last_use: Weak<AtomicU64>,
}

/// The place of one schema's compiled form, which the cache may empty.
pub(super) struct Slot<T> {
    /// The lock is held while the value is made, so that it is made once.
    value: Mutex<Weak<T>>,
    last_use: Arc<AtomicU64>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self {
            value: Mutex::new(Weak::new()),
            last_use: Arc::default(),
        }
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    /// Returns the value. If it is not there, `make` gives it, with its size in bytes.
    pub(super) fn get_or_make(&self, make: impl FnOnce() -> (T, usize)) -> Arc<T> {
        self.last_use.store(USES.fetch_add(1, Relaxed) + 1, Relaxed);
        let mut slot = self.value.lock();
        if let Some(value) = slot.upgrade() {
            return value;
        }
        let (value, bytes) = make();
        let value = Arc::new(value);
        *slot = Arc::downgrade(&value);
        let mut cache = CACHE.lock();
        let evicted = make_room(&mut cache, bytes);
        cache.push(Cached {
            _value: value.clone(),
            bytes,
            last_use: Arc::downgrade(&self.last_use),
        });
        drop(cache);
        drop(evicted);
        value
    }
}

/// Takes the least recently used values out, until `bytes` more fit or none is left.
fn make_room(cache: &mut Vec<Cached>, bytes: usize) -> Vec<Cached> {
    let mut evicted: Vec<Cached> = cache
        .extract_if(.., |cached| cached.last_use.strong_count() == 0)
        .collect();
    let mut total = bytes + cache.iter().map(|cached| cached.bytes).sum::<usize>();
    if total > SCHEMA_CACHE_BYTES {
        cache.sort_by_cached_key(|cached| std::cmp::Reverse(cached.last_use.upgrade().map(|at| at.load(Relaxed))));
    }
    while total > SCHEMA_CACHE_BYTES
        && let Some(oldest) = cache.pop()
    {
        total -= oldest.bytes;
        evicted.push(oldest);
    }
    evicted
}
