//! What a view is of.

use waypost_api::{Candidate, ClusterQuery, Name, Prefixes, RolloutQuery, ServiceQuery, ViewQuery};

use super::summary::Visible;
use crate::{
    feed::{Entry, Snapshot},
    state::has_any_under,
};

/// What a view is of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Service(ServiceQuery),
    Cluster(ClusterQuery),
    Rollout(RolloutQuery),
    /// The summary of these services.
    Services(Visible),
    /// The summary of these clusters.
    Clusters(Visible),
}

impl Subject {
    /// Returns the name of the field that holds the view in an answer.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Service(_) => "service",
            Self::Cluster(_) => "cluster",
            Self::Rollout(_) => "rollout",
            Self::Services(_) | Self::Clusters(_) => "summary",
        }
    }

    /// Returns the prefix that a caller must be allowed to read. A summary needs none, since it is filtered.
    pub(super) fn grant_needed(&self) -> Option<String> {
        match self {
            Self::Service(query) => Some(format!("services/{}", query.name())),
            Self::Cluster(query) => Some(format!("clusters/{}", query.name())),
            Self::Rollout(query) => Some(query.name().to_string()),
            Self::Services(_) | Self::Clusters(_) => None,
        }
    }

    pub(super) fn prefixes(&self) -> Prefixes {
        match self {
            Self::Service(query) => query.prefixes(),
            Self::Cluster(query) => query.prefixes(),
            Self::Rollout(query) => query.prefixes(),
            Self::Services(visible) => visible.prefixes(&["services", "drains"]),
            Self::Clusters(visible) => visible.prefixes(&["clusters"]),
        }
    }

    /// For a service that is filtered by tags, returns the same without that filter.
    pub(super) fn without_tags(&self) -> Option<Self> {
        let Self::Service(query) = self else { return None };
        (!query.tags.is_empty()).then(|| {
            let mut whole = query.clone();
            whole.tags = Vec::new();
            Self::Service(whole)
        })
    }

    /// Returns about how much memory its lists take, which are as long as the caller makes them.
    pub(super) fn footprint(&self) -> usize {
        let texts = match self {
            Self::Service(query) => &query.tags[..],
            Self::Services(visible) | Self::Clusters(visible) => visible.names(),
            Self::Cluster(_) | Self::Rollout(_) => &[],
        };
        texts.iter().map(|text| 2 * size_of::<String>() + text.len()).sum()
    }

    /// Whether a section under its prefixes is one of its own.
    pub(super) fn owns(&self, name: &Name) -> bool {
        if let Self::Rollout(query) = self {
            query.concerns(name)
        } else {
            true
        }
    }

    /// Whether a commit that touches its prefixes changes one of its sections.
    pub(super) fn is_changed_by(&self, entry: &Entry) -> bool {
        entry.commit.changes.iter().any(|change| self.owns(&change.name))
    }

    /// Whether the cluster, or the section that is rolled out or staged, is there at all.
    pub(super) fn exists(&self, snapshot: &Snapshot) -> bool {
        match self {
            Self::Service(_) | Self::Services(_) | Self::Clusters(_) => true,
            Self::Cluster(query) => has_any_under(&snapshot.sections, "clusters", query.name()),
            Self::Rollout(query) => {
                let is_there = |name: &Name| snapshot.sections.contains_key(name);
                is_there(query.name()) || Candidate::name_for(query.name().as_str()).is_some_and(|it| is_there(&it))
            }
        }
    }
}
