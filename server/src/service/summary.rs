//! Picks the services or the clusters that a caller may see, and summarizes them.

use waypost_api::{Cluster, ClusterQuery, Name, Prefix, Prefixes, ServiceSummary};

use super::principal::Principal;
use crate::{
    feed::Snapshot,
    state::{compute, names_under},
};

/// The names under `services` or `clusters` that a caller may read, sorted. `None` is all of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Visible(Option<Vec<String>>);

impl Visible {
    pub(crate) fn to(who: &Principal, root: &str) -> Self {
        if who.may_read(root) {
            return Self(None);
        }
        let grants = who
            .token()
            .into_iter()
            .flat_map(|token| token.read.iter().chain(&token.write));
        let below = grants.filter_map(|grant| grant.strip_prefix(root)?.strip_prefix('/'));
        let mut names: Vec<String> = below.filter(|name| !name.contains('/')).map(String::from).collect();
        names.sort();
        Self(Some(names))
    }

    /// Returns the names, or none if all are visible.
    pub(super) fn names(&self) -> &[String] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0
            .as_ref()
            .is_none_or(|names| names.binary_search_by(|it| it.as_str().cmp(name)).is_ok())
    }

    /// Returns the prefixes of these names under each of `roots`.
    pub(super) fn prefixes(&self, roots: &[&str]) -> Prefixes {
        let texts: Vec<String> = match &self.0 {
            None => roots.iter().map(|root| (*root).into()).collect(),
            // An empty list would mean everything, so this uses a reserved name that no section has.
            Some(names) if names.is_empty() => vec!["_".into()],
            Some(names) => roots
                .iter()
                .flat_map(|root| names.iter().map(move |name| format!("{root}/{name}")))
                .collect(),
        };
        texts.iter().map(|text| Prefix::from(Name::trusted(text))).collect()
    }

    pub(super) fn services(&self, snapshot: &Snapshot, now_ms: u64) -> Vec<ServiceSummary> {
        snapshot.services.summary(now_ms, |name| self.contains(name))
    }

    /// Computes the clusters' views with their buckets, one at a time.
    pub(super) fn clusters(&self, snapshot: &Snapshot) -> impl Iterator<Item = Cluster> {
        let names = names_under(&snapshot.sections, "clusters").into_iter();
        names.filter(|name| self.contains(name)).filter_map(|name| {
            let mut query = ClusterQuery::new(&name).ok()?;
            query.buckets = true;
            Some(compute(&snapshot.sections, &query))
        })
    }
}
