//! The [`Agent`], which its API and its tasks share.

use std::{
    collections::BTreeMap,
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

use super::{definitions::Definitions, files, node_address, registry::Registry, saved::Saved};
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
    /// How long the registrations outlast the agent.
    pub(crate) ttl: Duration,
}

/// How far the publisher has got.
#[derive(Default)]
pub(super) struct Published {
    /// It has tried to write this revision of the registry.
    pub(super) revision: u64,
    /// Why the group has refused some services, by the names of their registrations.
    pub(super) refusals: BTreeMap<Name, ApiError>,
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
        let saved = Saved::open(&config.data_dir)?;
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
        saved
            .save(&definitions, &address)
            .with_context(|| format!("cannot write in {:?}", config.data_dir))?;
        let mut registry = Registry::default();
        registry.define(definitions, Instant::now());
        Ok(Arc::new(Self {
            node: Node {
                name: config.node,
                address,
            },
            client: config.client,
            ttl: config.ttl,
            services_dir: config.services_dir,
            registry: watch::Sender::new(registry),
            published: watch::Sender::default(),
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
        let saved = self.saved.clone().lock_owned().await;
        let old = self.definitions();
        let mut new = Definitions::clone(&old);
        let result = edit(&mut new)?;
        if new == *old {
            return Ok(result);
        }
        let agent = self.clone();
        // Both steps are on one thread, so a caller that leaves cannot part the file from the registry.
        let commit = blocking(move || {
            saved.save(&new, &agent.node.address)?;
            agent.update(|registry, now| registry.define(new, now));
            std::io::Result::Ok(())
        });
        let unsaved = |error| ApiError::new(Code::Unknown, format!("the agent cannot save its services: {error}"));
        commit.await.map(|()| result).map_err(unsaved)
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
