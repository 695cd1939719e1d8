//! The [`Agent`], which its API and its tasks share.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};
use waypost_api::{Code, Name};
use waypost_client::Client;

use super::{
    definitions::Definitions,
    files, node_address,
    registry::Registry,
    saved::{Progress, Saved},
};
use crate::{consul::Node, error::ApiError, runtime::blocking};

/// How long a request waits for its change to reach the group. The change stands either way.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct AgentConfig {
    pub(crate) node: String,
    /// The node's address, or `None` for the one from which it reaches `upstream`.
    pub(crate) address: Option<String>,
    pub(crate) upstream: Vec<String>,
    /// The client with the agent's own token, which writes every registration.
    pub(crate) client: Client,
    pub(crate) data_dir: PathBuf,
    pub(crate) services_dir: Option<PathBuf>,
    /// The TTL of the lease that holds the registrations.
    pub(crate) ttl: Duration,
}

/// How far the publisher has got.
#[derive(Default)]
pub(super) struct Published {
    /// It has tried to write this revision of the registry.
    pub(super) revision: u64,
    /// Why the group has refused some registrations or drains, by their names.
    pub(super) refusals: BTreeMap<String, ApiError>,
    /// The registrations that this run or an earlier one may have left in the group.
    pub(super) names: BTreeSet<Name>,
}

pub(crate) struct Agent {
    pub(crate) node: Node,
    pub(super) client: Client,
    pub(super) ttl: Duration,
    services_dir: Option<PathBuf>,
    /// Subscribers are woken when the registry's revision rises.
    pub(super) registry: watch::Sender<Registry>,
    pub(super) published: watch::Sender<Published>,
    /// An edit of the definitions holds this lock, so the file gets the edits in order.
    saved: Arc<Mutex<Saved>>,
}

impl Agent {
    /// Reads what was saved, and the service files. It blocks.
    pub(crate) fn load(config: AgentConfig) -> anyhow::Result<Arc<Self>> {
        let mut saved = Saved::open(&config.data_dir)?;
        let (mut definitions, last_address) = saved.load()?;
        let routed = || Some(node_address::towards(&config.upstream)?.to_string());
        let address = config.address.or_else(routed).or(last_address);
        let address =
            address.context("cannot tell this host's address, since no upstream has a route; pass --node-address")?;
        let files = config
            .services_dir
            .as_ref()
            .map(|dir| files::read_folder(dir, &config.node));
        definitions.replace_files(files.transpose()?.unwrap_or_default());
        let progress = Some(saved.progress.clone())
            .filter(|it| it.node == config.node)
            .unwrap_or_default();
        saved
            .save(&definitions, &address, progress.clone())
            .with_context(|| format!("cannot write in {:?}", config.data_dir))?;
        let mut registry = Registry::default();
        registry.define(definitions, Instant::now());
        progress.failures.iter().for_each(|check| registry.restore(check));
        Ok(Arc::new(Self {
            node: Node {
                name: config.node,
                address,
            },
            client: config.client,
            ttl: config.ttl,
            services_dir: config.services_dir,
            registry: watch::Sender::new(registry),
            published: watch::Sender::new(Published {
                names: progress.names,
                ..Published::default()
            }),
            saved: Arc::new(Mutex::new(saved)),
        }))
    }

    pub(super) fn log_services(&self) {
        let Definitions { services, ignored, .. } = &*self.definitions();
        if !ignored.is_empty() {
            tracing::warn!(settings = ?ignored, "ignoring what is neither a service nor a check");
        }
        let Node { name, address } = &self.node;
        tracing::info!(
            node = name,
            address,
            services = services.len(),
            "read the host's services"
        );
    }

    pub(super) fn definitions(&self) -> Arc<Definitions> {
        self.registry.borrow().definitions().clone()
    }

    /// Runs `change` on the registry, and wakes the tasks if that leaves something to do.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Registry, Instant) -> T) -> T {
        let mut result = None;
        self.registry.send_if_modified(|registry| {
            let before = registry.revision;
            result = Some(change(registry, Instant::now()));
            registry.revision != before
        });
        result.expect("the closure has run")
    }

    /// Edits the definitions, and saves them. If either fails, nothing changes.
    pub(super) async fn edit<T>(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut Definitions) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let mut saved = self.saved.clone().lock_owned().await;
        let old = self.definitions();
        let mut new = Definitions::clone(&old);
        let result = edit(&mut new)?;
        if new == *old {
            return Ok(result);
        }
        let agent = self.clone();
        // Both steps are on one thread, so a caller that leaves cannot part the file from the registry.
        let commit = blocking(move || {
            saved.save(&new, &agent.node.address, agent.progress())?;
            agent.update(|registry, now| registry.define(new, now));
            std::io::Result::Ok(())
        });
        let unsaved = |error| ApiError::new(Code::Unknown, format!("the agent cannot save its services: {error}"));
        commit.await.map(|()| result).map_err(unsaved)
    }

    fn progress(&self) -> Progress {
        let failures = self.registry.borrow().failures();
        let names = self.published.borrow().names.clone();
        Progress {
            node: self.node.name.clone(),
            failures,
            names,
        }
    }

    /// Saves the progress if it has changed. A failure is only logged, since the group must get the statuses all the same.
    pub(super) async fn save_progress(self: &Arc<Self>) {
        let mut saved = self.saved.clone().lock_owned().await;
        let progress = self.progress();
        if progress != saved.progress {
            let agent = self.clone();
            if let Err(error) = blocking(move || saved.save(&agent.definitions(), &agent.node.address, progress)).await
            {
                tracing::warn!(%error, "cannot save the statuses of the checks");
            }
        }
    }

    /// Reads the service files again. If one is bad, nothing changes.
    pub(super) async fn reload(self: &Arc<Self>) -> Result<(), ApiError> {
        let Some(dir) = self.services_dir.clone() else {
            return Ok(());
        };
        let node = self.node.name.clone();
        let files = blocking(move || files::read_folder(&dir, &node)).await;
        let files = files.map_err(|error| ApiError::invalid(format!("{error:#}")))?;
        let replace = |definitions: &mut Definitions| {
            definitions.replace_files(files);
            Ok(())
        };
        self.edit(replace).await?;
        self.log_services();
        Ok(())
    }

    /// Waits a moment for the changes so far to reach the group, so that the caller's next read shows them.
    pub(super) async fn settle(&self) {
        let revision = self.registry.borrow().revision;
        let mut published = self.published.subscribe();
        let _ = timeout(PUBLISH_TIMEOUT, published.wait_for(|it| it.revision >= revision)).await;
    }
}
