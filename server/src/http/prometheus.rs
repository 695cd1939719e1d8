//! Endpoints in the form of Prometheus's HTTP service discovery.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;
use waypost_api::{Address, Endpoint, ServiceQuery};

use crate::service::Catalog;

/// One endpoint, for Prometheus.
#[derive(Serialize, ToSchema)]
pub(super) struct TargetGroup {
    targets: Vec<Address>,
    /// `__meta_waypost_` and then `service`, `id`, `zone`, `tags`, `healthy` and `draining`.
    labels: BTreeMap<String, String>,
}

/// Lists every endpoint of every service as JSON, whether it is in use or not. Only one service is parsed at a time.
pub(super) fn encode(catalog: &Catalog, external: bool) -> Vec<u8> {
    let mut json = vec![b'['];
    for mut query in catalog
        .names("services")
        .iter()
        .filter_map(|name| ServiceQuery::new(name).ok())
    {
        query.all = true;
        query.external = external;
        let service = catalog.view(&query);
        for endpoint in service.endpoints {
            if json.len() > 1 {
                json.push(b',');
            }
            serde_json::to_writer(&mut json, &group(&service.name, endpoint)).expect("wire types serialize");
        }
    }
    json.extend(b"]\n");
    json
}

fn group(service: &str, endpoint: Endpoint) -> TargetGroup {
    // With a comma at each end too, `.*,canary,.*` matches a tag wherever it stands.
    let tags = if endpoint.tags.is_empty() {
        String::new()
    } else {
        format!(",{},", endpoint.tags.join(","))
    };
    let labels = [
        ("service", service.into()),
        ("id", endpoint.id),
        ("zone", endpoint.zone.unwrap_or_default()),
        ("tags", tags),
        ("healthy", endpoint.healthy.to_string()),
        ("draining", endpoint.draining.to_string()),
    ];
    let labels = labels
        .map(|(label, value)| (format!("__meta_waypost_{label}"), value))
        .into();
    TargetGroup {
        targets: vec![endpoint.address],
        labels,
    }
}
