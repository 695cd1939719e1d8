//! Saves the sections of the last good render, so that a renderer can start while the group is down.
//!
//! A mirror's own cache would not do, because it also saves values that the check has refused.

use std::{
    fs::{self, DirBuilder},
    io::{ErrorKind, Write},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use waypost_api::{Cursor, Prefix, Section};
use waypost_client::{Sections, files};
use xxhash_rust::xxh3::Xxh3;

use super::templates::Reads;

const FORMAT: u32 = 1;

pub(super) struct Cache {
    dir: PathBuf,
    path: PathBuf,
}

/// The JSON of the cache's file.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    format: u32,
    pub(super) saved_at: SystemTime,
    /// The prefixes that the render read. Nothing is known of any other name.
    pub(super) prefixes: Vec<Prefix>,
    cursor: Cursor,
    sections: Vec<Section>,
}

impl Saved {
    pub(super) fn sections(&self) -> Sections {
        Sections::new(self.cursor, self.sections.clone())
    }
}

impl Cache {
    /// Names the cache of the renderer that writes `dests`. Several renderers can share `dir`.
    pub(super) fn new(dir: &Path, dests: &[PathBuf]) -> anyhow::Result<Self> {
        let mut hasher = Xxh3::new();
        for dest in dests {
            hasher.update(std::path::absolute(dest)?.as_os_str().as_bytes());
            hasher.update(&[0]);
        }
        Ok(Self {
            dir: dir.into(),
            path: dir.join(format!("render-{:016x}.json", hasher.digest())),
        })
    }

    /// Reads the file, and returns `None` if there is none.
    pub(super) fn load(&self) -> anyhow::Result<Option<Saved>> {
        let read = || {
            let bytes = match fs::read(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                bytes => bytes?,
            };
            // The parser's own message could quote a value.
            let saved: Saved = waypost_api::from_slice(&bytes).ok().context("it is damaged")?;
            ensure!(
                saved.format == FORMAT,
                "it has format {}, and this release reads {FORMAT}",
                saved.format
            );
            Ok(Some(saved))
        };
        read().with_context(|| format!("cannot read the cache {}", self.path.display()))
    }

    /// Replaces the file, which only its owner can read.
    pub(super) fn save(&self, reads: &Reads) -> anyhow::Result<()> {
        let saved = Saved {
            format: FORMAT,
            saved_at: SystemTime::now(),
            prefixes: reads.prefixes.iter().cloned().collect(),
            cursor: reads.sections.cursor(),
            sections: reads.sections.iter().cloned().collect(),
        };
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.dir)?;
            draft.write_all(&serde_json::to_vec(&saved)?)?;
            files::rename_into_place(draft.as_file(), draft.path(), &self.path)
        };
        write().with_context(|| format!("cannot save the cache {}", self.path.display()))
    }
}
