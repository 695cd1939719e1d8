//! A view with no Waypost: assembled from what each instance says of itself and of its peers.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use waypost_api::{Address, Cluster, ClusterQuery, InstanceRole, Json, Name, Report, Section, ViewQuery};

use super::{InstanceStatus, Storage, shared::Shared};
use crate::{Error, Pool, pool::State};

/// The view's name, since no instance gives one.
const NAME: &str = "seeded";

/// What has been heard from each address.
pub(super) struct Hearsay {
    seeds: Vec<Address>,
    /// Each instance's last answer, and whether it has been silent since.
    heard: BTreeMap<Address, (InstanceStatus, bool)>,
}

impl Hearsay {
    pub(super) fn new(seeds: Vec<Address>) -> Self {
        Self { seeds, heard: BTreeMap::new() }
    }

    fn named_by_peers(&self) -> impl Iterator<Item = &Address> {
        self.heard.values().filter(|(_, is_silent)| !is_silent).flat_map(|(status, _)| &status.peers)
    }

    fn to_ask(&self) -> std::collections::BTreeSet<Address> {
        self.seeds.iter().chain(self.heard.keys()).chain(self.named_by_peers()).cloned().collect()
    }

    fn note(&mut self, address: Address, answer: Option<InstanceStatus>) {
        match answer {
            Some(status) => drop(self.heard.insert(address, (status, false))),
            None => self.heard.get_mut(&address).into_iter().for_each(|(_, is_silent)| *is_silent = true),
        }
    }

    /// Forgets whoever is silent and named by nobody. If all are silent, the fault is likelier here.
    fn prune(&mut self) {
        let named: std::collections::BTreeSet<Address> = self.named_by_peers().cloned().collect();
        if self.heard.values().any(|(_, is_silent)| !is_silent) {
            self.heard.retain(|address, (_, is_silent)| !*is_silent || named.contains(address));
        }
    }

    /// Each answer stands for a report, so masters are resolved by the usual rules.
    fn view(&self) -> Result<Cluster, Error> {
        let report = |(address, (status, is_silent)): (&Address, &(InstanceStatus, bool))| {
            let name: Name =
                format!("clusters/{NAME}/instances/{}", status.name.as_deref().unwrap_or(address.as_str()))
                    .parse()
                    .ok()?;
            let mut report = Report::new(
                status.replicaset.clone()?,
                address.clone(),
                if *is_silent { InstanceRole::Replica } else { status.role },
            );
            (report.term, report.zone) = (status.term, status.zone.clone());
            Some(Section::new(name, 1, Json::encode(&report).ok()?))
        };
        let reports: Vec<Section> = self.heard.iter().filter_map(report).collect();
        let query = ClusterQuery::new(NAME).ok().filter(|_| !reports.is_empty());
        query
            .map(|query| query.compute(&reports))
            .ok_or_else(|| Error::Unavailable("no seed has answered with its replicaset".into()))
    }
}

pub(super) struct Assembler<S: Storage> {
    pub(super) hearsay: Hearsay,
    pub(super) pools: BTreeMap<Address, Pool<S>>,
}

impl<S: Storage> Assembler<S> {
    /// Asks everybody, and whomever they name, and applies the result.
    pub(super) async fn round(&mut self, shared: &Shared<S>) -> Result<(), Error> {
        let (mut asked, mut questions) = (BTreeMap::new(), FuturesUnordered::new());
        let mut to_ask: Vec<Address> = self.hearsay.to_ask().into_iter().collect();
        loop {
            for address in to_ask.drain(..) {
                if !asked.contains_key(&address) {
                    let pool = self
                        .pools
                        .remove(&address)
                        .filter(|pool| pool.state() != State::Disconnected)
                        .map_or_else(|| shared.pool_to(&address, 1), Ok)?;
                    asked.insert(address.clone(), pool.clone());
                    questions.push(async move { (address, shared.status(&pool).await) });
                }
            }
            let Some((address, answer)) = questions.next().await else { break };
            to_ask.extend(answer.iter().flat_map(|status| status.peers.clone()));
            self.hearsay.note(address, answer);
        }
        self.pools = asked;
        self.hearsay.prune();
        shared.apply(Arc::new(self.hearsay.view()?), None)
    }

    pub(super) async fn run(mut self, shared: Arc<Shared<S>>) {
        loop {
            tokio::time::sleep(shared.options.check_interval).await;
            if let Err(error) = self.round(&shared).await {
                tracing::warn!(reason = error.to_string(), "the router keeps its last view");
            }
        }
    }
}
