//! What a view is of, and how it is computed.

use std::ops::Range;

use serde::Serialize;
use waypost_api::{
    ClusterQuery, ClusterSummary, Name, Prefix, Prefixes, RolloutQuery, Service, ServiceQuery, ViewQuery,
};
use xxhash_rust::xxh3::xxh3_128;

use super::{answers::Content, summary::Visible};
use crate::{
    feed::{Entry, Snapshot},
    state::{Walk, compute},
};

/// How the JSON of a service's view ends. `endpoints` is its last field.
const SERVICE_END: &[u8] = b"]}";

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

    /// For a service that is filtered by tags, returns the same without that filter, and the tags.
    pub(super) fn without_tags(&self) -> Option<(Self, Vec<String>)> {
        let Self::Service(query) = self else { return None };
        let mut query = query.clone();
        let tags = std::mem::take(&mut query.tags);
        (!tags.is_empty()).then_some((Self::Service(query), tags))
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

    /// Whether the cluster, or the section that is rolled out, is there at all.
    pub(super) fn exists(&self, snapshot: &Snapshot) -> bool {
        match self {
            Self::Service(_) | Self::Services(_) | Self::Clusters(_) => true,
            Self::Cluster(query) => {
                let everything = Prefix::from(Name::trusted(&format!("clusters/{}", query.name())));
                // A walk that takes nothing says whether there is anything to take.
                Walk::new(&snapshot.sections, &everything.into()).resume(|_| false)
            }
            Self::Rollout(query) => snapshot.sections.contains_key(query.name()),
        }
    }
}

/// A view as JSON.
pub(crate) struct View {
    json: Vec<u8>,
    /// The hash of `json`, which tells a reader whether it has this view already.
    pub(super) hash: u128,
    /// For a service, each endpoint's tags and its place in `json`. A filter by tags then needs to parse nothing.
    endpoints: Vec<(Vec<String>, Range<usize>)>,
}

impl Content for View {
    fn bytes(&self) -> &[u8] {
        &self.json
    }
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("wire types serialize")
}

impl View {
    fn new(mut json: Vec<u8>, endpoints: Vec<(Vec<String>, Range<usize>)>) -> Self {
        json.shrink_to_fit();
        Self {
            hash: xxh3_128(&json),
            json,
            endpoints,
        }
    }

    /// Computes the view of `subject` at `snapshot`, as it is at the Unix time `now_ms`.
    pub(super) fn compute(subject: &Subject, snapshot: &Snapshot, now_ms: u64) -> Self {
        let sections = &snapshot.sections;
        match subject {
            Subject::Service(query) => Self::of_service(compute(sections, query)),
            Subject::Cluster(query) => Self::new(to_json(&compute(sections, query)), Vec::new()),
            Subject::Rollout(query) => Self::new(to_json(&compute(sections, query)), Vec::new()),
            Subject::Services(visible) => Self::new(to_json(&visible.services(snapshot, now_ms)), Vec::new()),
            Subject::Clusters(visible) => {
                let lines = visible.clusters(snapshot).map(|cluster| ClusterSummary::from(&cluster));
                Self::new(to_json(&Vec::from_iter(lines)), Vec::new())
            }
        }
    }

    fn of_service(mut service: Service) -> Self {
        let endpoints = std::mem::take(&mut service.endpoints);
        let mut json = to_json(&service);
        json.truncate(json.len() - SERVICE_END.len());
        let mut places = Vec::with_capacity(endpoints.len());
        for endpoint in endpoints {
            if !places.is_empty() {
                json.push(b',');
            }
            let start = json.len();
            serde_json::to_writer(&mut json, &endpoint).expect("wire types serialize");
            places.push((endpoint.tags, start..json.len()));
        }
        json.extend(SERVICE_END);
        Self::new(json, places)
    }

    /// Returns the view of a service with only those endpoints that have all of `wanted`.
    pub(super) fn with_tags(&self, wanted: &[String]) -> Self {
        let head = self
            .endpoints
            .first()
            .map_or(self.json.len() - SERVICE_END.len(), |(_, place)| place.start);
        let mut json = self.json[..head].to_vec();
        for (_, place) in self
            .endpoints
            .iter()
            .filter(|(tags, _)| wanted.iter().all(|tag| tags.contains(tag)))
        {
            if json.len() > head {
                json.push(b',');
            }
            json.extend(&self.json[place.clone()]);
        }
        json.extend(SERVICE_END);
        Self::new(json, Vec::new())
    }

    /// Returns about how much memory it takes.
    pub(super) fn footprint(&self) -> usize {
        let of_tags = |tags: &[String]| {
            tags.iter()
                .map(|tag| 2 * size_of::<String>() + tag.len())
                .sum::<usize>()
        };
        self.json.len()
            + size_of_val(&self.endpoints[..])
            + self.endpoints.iter().map(|(tags, _)| of_tags(tags)).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::{Json, Section};

    use super::*;

    #[test]
    fn a_view_that_is_filtered_by_tags_equals_the_one_computed_with_them() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut some_tags = || -> Vec<String> {
                ["a", "b", "\"]}"]
                    .into_iter()
                    .filter(|_| rng.bool())
                    .map(String::from)
                    .collect()
            };
            let sections: Vec<Section> = (0..seed % 5)
                .map(|id| {
                    let value = Json::encode(&serde_json::json!({"address": "host:1", "tags": some_tags()})).unwrap();
                    Section::new(format!("services/web/{id}").parse().unwrap(), 1, value)
                })
                .collect();
            let mut query = ServiceQuery::new("web").unwrap();
            let whole = View::of_service(query.compute(&sections));
            assert_eq!(whole.json, to_json(&query.compute(&sections)));
            query.tags = some_tags();
            assert_eq!(
                whole.with_tags(&query.tags).json,
                to_json(&query.compute(&sections)),
                "seed {seed}"
            );
        }
    }
}
