//! A mirror's copy on disk.
//!
//! The file is a line `waypost cache, format 1, crc32c XXXXXXXX`, and then the JSON of
//! [`Contents`], which the checksum covers.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use waypost_api::{Cursor, Prefix, Prefixes, Section};

use super::{MirrorState, copy::LocalCopy, sections::Sections};
use crate::Error;

const FORMAT: u32 = 1;
const LABEL: &str = "waypost cache, format ";
/// The least time between saves. A large copy waits longer, so that saving takes at most a tenth of
/// the time.
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait after a save has failed.
const SAVE_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How often a copy whose sections have not changed is saved, so that its cursor does not expire.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Contents {
    prefixes: Vec<Prefix>,
    cursor: Cursor,
    /// When the copy was last known to be current, in Unix time.
    current_at_ms: u64,
    /// Whether `sections` includes the candidates of those prefixes.
    #[serde(default)]
    has_candidates: bool,
    sections: Vec<Section>,
}

/// A copy as it was saved.
#[derive(Debug)]
pub(super) struct Saved {
    pub(super) sections: Sections,
    /// When the copy was last known to be current.
    pub(super) current_at: SystemTime,
    pub(super) has_candidates: bool,
}

#[derive(Clone)]
pub(super) struct Cache {
    path: PathBuf,
    prefixes: Vec<Prefix>,
}

impl Cache {
    /// Names the cache of `prefixes` in `dir`. Each set of prefixes has a file of its own, so
    /// mirrors can share a directory.
    pub(super) fn new(dir: &Path, prefixes: &Prefixes) -> Self {
        let key = prefixes.iter().flat_map(|prefix| prefix.as_str().bytes().chain([0]));
        let fnv1a = key.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        Self {
            path: dir.join(format!("mirror-{fnv1a:016x}.cache")),
            prefixes: prefixes.iter().cloned().collect(),
        }
    }

    /// Reads the copy. Returns `None` if there is no file. This blocks.
    pub(super) fn load(&self) -> Result<Option<Saved>, Error> {
        let ignored = |why: &str| Error::File(format!("the cache {:?} is ignored: {why}", self.path));
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| ignored(&error.to_string()))?,
        };
        let parts = str::from_utf8(&bytes)
            .ok()
            .and_then(|text| text.strip_prefix(LABEL)?.split_once('\n'));
        let (header, body) = parts.ok_or_else(|| ignored("it is damaged"))?;
        let format = header.split(',').next().and_then(|format| format.parse::<u32>().ok());
        if let Some(format) = format
            && format != FORMAT
        {
            return Err(ignored(&format!(
                "it has format {format}, and this release reads format {FORMAT}"
            )));
        }
        if header != Self::header(body.as_bytes()) {
            return Err(ignored("it is damaged"));
        }
        let contents: Contents = waypost_api::from_slice(body.as_bytes()).map_err(|_| ignored("it is damaged"))?;
        if contents.prefixes != self.prefixes {
            return Err(ignored("it holds other prefixes"));
        }
        let current_at = SystemTime::UNIX_EPOCH + Duration::from_millis(contents.current_at_ms);
        Ok(Some(Saved {
            sections: Sections::new(contents.cursor, contents.sections),
            current_at,
            has_candidates: contents.has_candidates,
        }))
    }

    fn header(body: &[u8]) -> String {
        format!("{FORMAT}, crc32c {:08x}", crc32c::crc32c(body))
    }

    /// Replaces the file atomically. This blocks.
    fn save(&self, saved: &Saved) -> io::Result<()> {
        let current_at_ms = saved
            .current_at
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as u64;
        let contents = Contents {
            prefixes: self.prefixes.clone(),
            cursor: saved.sections.cursor(),
            current_at_ms,
            has_candidates: saved.has_candidates,
            sections: saved.sections.iter().cloned().collect(),
        };
        let body = serde_json::to_vec(&contents)?;

        if let Some(dir) = self.path.parent() {
            fs::create_dir_all(dir)?;
        }
        // Other processes may mirror the same prefixes into the same directory.
        let lock = File::create(self.path.with_extension("lock"))?;
        lock.lock()?;
        let header = format!("{LABEL}{}\n", Self::header(&body));
        let write = |file: &mut File| {
            io::Write::write_all(file, header.as_bytes())?;
            io::Write::write_all(file, &body)
        };
        crate::files::replace(&self.path, &self.path.with_extension("new"), write).map(drop)
    }

    /// Saves the copy, and returns the sections that are now on disk. Returns `None` if nothing was
    /// saved, and reports a failure through the copy.
    pub(super) async fn save_copy(&self, copy: &LocalCopy) -> Option<Sections> {
        copy.cursor()?;
        let current_at = match copy.health.borrow().state {
            MirrorState::Stale { since } => since,
            MirrorState::Live => SystemTime::now(),
        };
        let cache = self.clone();
        let has_candidates = copy.has_candidates();
        let saved = Saved {
            sections: copy.stored(),
            current_at,
            has_candidates,
        };
        match tokio::task::spawn_blocking(move || cache.save(&saved).map(|()| saved.sections))
            .await
            .ok()?
        {
            Ok(sections) => Some(sections),
            Err(error) => {
                report(
                    copy,
                    Error::File(format!("the cache {:?} cannot be saved: {error}", self.path)),
                );
                None
            }
        }
    }

    /// Saves the copy whenever it differs from `saved`.
    pub(super) async fn keep_saving(self, copy: Arc<LocalCopy>, mut saved: Option<Sections>) {
        let mut changes = copy.health.subscribe();
        let _ = changes.wait_for(|_| copy.cursor().is_some()).await;
        let mut saved_at = Instant::now();
        loop {
            // If only the cursor has moved, the save can wait, except during an outage, when
            // readers will ask for that cursor.
            let is_stale = !copy.health.borrow().state.is_live();
            let is_due = |saved: &Sections| {
                let now = copy.stored();
                !saved.has_same_sections(&now)
                    || (is_stale && saved.cursor() != now.cursor())
                    || saved_at.elapsed() >= IDLE_SAVE_INTERVAL
            };
            if saved.as_ref().is_none_or(is_due) {
                saved_at = Instant::now();
                saved = self.save_copy(&copy).await;
                let pause = if saved.is_some() {
                    MIN_SAVE_INTERVAL.max(9 * saved_at.elapsed())
                } else {
                    SAVE_RETRY_INTERVAL
                };
                sleep(pause).await;
            } else {
                let _ = tokio::time::timeout(IDLE_SAVE_INTERVAL, changes.changed()).await;
            }
        }
    }
}

/// Records and logs a failure of the cache, unless it repeats the last one.
pub(super) fn report(copy: &LocalCopy, error: Error) {
    if copy.health.borrow().cache_error.as_ref() != Some(&error) {
        tracing::warn!("{error}");
        copy.health.send_modify(|health| health.cache_error = Some(error));
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::Epoch;

    use super::*;

    fn saved(dir: &Path) -> Cache {
        let cache = Cache::new(dir, &"app".parse::<Prefix>().unwrap().into());
        let section = Section::new("app/x".parse().unwrap(), 3, r#"{"z":1.10,"a":null}"#.parse().unwrap());
        cache
            .save(&Saved {
                sections: Sections::new(Cursor::new(Epoch::from_bits(1), 4), vec![section]),
                current_at: SystemTime::UNIX_EPOCH,
                has_candidates: false,
            })
            .unwrap();
        cache
    }

    #[test]
    fn a_cache_loads_exactly_or_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let cache = saved(dir.path());
        let sections = cache.load().unwrap().unwrap().sections;
        assert_eq!(
            (
                sections.cursor().commit(),
                sections.get("app/x").unwrap().value.as_str()
            ),
            (4, r#"{"z":1.10,"a":null}"#)
        );

        let bytes = fs::read(&cache.path).unwrap();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            for damaged in [&changed[..], &bytes[..at]] {
                fs::write(&cache.path, damaged).unwrap();
                assert!(matches!(cache.load(), Err(Error::File(_))), "at byte {at}");
            }
        }
    }

    #[test]
    fn a_cache_of_other_prefixes_or_a_later_format_says_so() {
        let dir = tempfile::tempdir().unwrap();
        let cache = saved(dir.path());
        let other = Cache::new(dir.path(), &Prefixes::default());
        assert!(other.load().unwrap().is_none());
        fs::copy(&cache.path, &other.path).unwrap();
        assert!(
            other
                .load()
                .unwrap_err()
                .to_string()
                .ends_with("it holds other prefixes")
        );
        fs::write(&cache.path, format!("{LABEL}2\n")).unwrap();
        assert!(cache.load().unwrap_err().to_string().contains("it has format 2"));
    }

    #[test]
    fn fuzz_caches_under_a_right_checksum() {
        let dir = tempfile::tempdir().unwrap();
        let cache = saved(dir.path());
        let text = fs::read_to_string(&cache.path).unwrap();
        waypost_fuzz::fuzz(&[text.split_once('\n').unwrap().1], |body| {
            fs::write(
                &cache.path,
                [LABEL.as_bytes(), Cache::header(body).as_bytes(), b"\n", body].concat(),
            )
            .unwrap();
            cache.load().is_ok()
        });
    }
}
