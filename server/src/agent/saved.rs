//! The file in which an agent keeps what was registered through its API, and what its next run must know.
//!
//! It is JSON. Add fields with defaults; any other change needs a new format and a migration.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use waypost_api::Name;
use waypost_client::files;

use super::{
    checks::{CheckDefinition, Origin},
    definitions::{Definitions, LocalService},
};
use crate::{service::ListedCheck, storage::lock_directory};

const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct Label {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    /// The address that the node last had, for a start at which it cannot be found out.
    node_address: String,
    node_maintenance: Option<String>,
    services: Vec<LocalService>,
    checks: Vec<CheckDefinition>,
    progress: Progress,
}

/// What the next run could not learn from the group.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The node that this is about. A data directory may have been copied from another.
    pub(super) node: String,
    /// The checks whose last result was not a pass. The group may not have heard of it.
    pub(super) failures: Vec<ListedCheck>,
    /// The registrations that the agent may have left in the group, or whose drains it may have.
    pub(super) names: BTreeSet<Name>,
}

/// The agent's file, and the lock on its directory. Its methods block.
pub(super) struct Saved {
    path: PathBuf,
    /// The progress that is in the file.
    pub(super) progress: Progress,
    _lock: File,
}

impl Saved {
    pub(super) fn open(dir: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            path: dir.join("agent.json"),
            progress: Progress::default(),
            _lock: lock_directory(dir)?,
        })
    }

    /// Returns what was saved, and the node's last address if there is one.
    pub(super) fn load(&mut self) -> anyhow::Result<(Definitions, Option<String>)> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            read => read.with_context(|| format!("cannot read {:?}", self.path))?,
        };
        let damaged = || {
            format!(
                "{:?} is damaged; delete it, and have the host's programs register again",
                self.path
            )
        };
        let Label { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(
            format == FORMAT,
            "{:?} has format {format}; run a later release",
            self.path
        );
        let contents: Contents = serde_json::from_slice(&bytes).with_context(damaged)?;
        self.progress = contents.progress;
        let services = contents
            .services
            .into_iter()
            .map(|it| (it.definition.id.clone(), Arc::new(it)));
        let definitions = Definitions {
            services: services.collect(),
            checks: contents
                .checks
                .into_iter()
                .map(|it| (it.id.clone(), Arc::new(it)))
                .collect(),
            node_maintenance: contents.node_maintenance,
            ignored: Vec::new(),
        };
        Ok((definitions, Some(contents.node_address)))
    }

    /// Durably replaces the file. What came from service files is left out, since those are read at each start.
    pub(super) fn save(&mut self, definitions: &Definitions, node_address: &str, progress: Progress) -> io::Result<()> {
        let services = definitions.services.values().filter(|it| it.origin == Origin::Api);
        let checks = definitions.checks.values().filter(|it| it.origin == Origin::Api);
        let bytes = serde_json::to_vec(&Contents {
            format: FORMAT,
            node_address: node_address.into(),
            node_maintenance: definitions.node_maintenance.clone(),
            services: services.map(|it| LocalService::clone(it)).collect(),
            checks: checks.map(|it| CheckDefinition::clone(it)).collect(),
            progress: progress.clone(),
        })?;
        files::replace(&self.path, &self.path.with_extension("new"), |file| {
            file.write_all(&bytes)
        })?;
        self.progress = progress;
        Ok(())
    }
}
