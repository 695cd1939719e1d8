//! A value that is made from some files, and made again when they change.

use std::{
    fs::File,
    io::Read,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::limits::SECRET_FILE_BYTES;

/// Is given the contents of the files, in order.
type Parse<T> = Box<dyn Fn(&[Vec<u8>]) -> anyhow::Result<T> + Send + Sync>;

pub(crate) struct Reloaded<T> {
    what: &'static str,
    paths: Vec<PathBuf>,
    parse: Parse<T>,
    /// The last good one.
    value: ArcSwap<T>,
    /// What was last found, good or not, so that each change is reported once.
    found: Mutex<Result<Vec<Vec<u8>>, String>>,
    has_failed: AtomicBool,
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Vec<u8>>> {
    let read = |path: &PathBuf| {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(SECRET_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path:?}"))?;
        ensure!(bytes.len() as u64 <= SECRET_FILE_BYTES, "{path:?} is over {SECRET_FILE_BYTES} bytes");
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    paths.iter().map(read).collect()
}

impl<T> Reloaded<T> {
    pub(super) fn new(what: &'static str, paths: Vec<PathBuf>, parse: Parse<T>) -> anyhow::Result<Self> {
        let cannot = || format!("cannot load {what}");
        let found = read(&paths).with_context(cannot)?;
        let value = ArcSwap::from_pointee(parse(&found).with_context(cannot)?);
        Ok(Self { what, paths, parse, value, found: Mutex::new(Ok(found)), has_failed: AtomicBool::new(false) })
    }

    pub(crate) fn get(&self) -> Arc<T> {
        self.value.load_full()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub(super) fn reload(&self) {
        let found = read(&self.paths).map_err(|error| format!("{error:#}"));
        if std::mem::replace(&mut *self.found.lock(), found.clone()) == found {
            return;
        }
        let parsed = found.and_then(|contents| (self.parse)(&contents).map_err(|error| format!("{error:#}")));
        self.has_failed.store(parsed.is_err(), Relaxed);
        match parsed {
            Ok(value) => {
                self.value.store(Arc::new(value));
                tracing::info!("reloaded {}", self.what);
            }
            Err(reason) => tracing::error!(reason, "cannot reload {}; the last good one stays in use", self.what),
        }
    }
}
