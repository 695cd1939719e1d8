//! Says what each request asks for, and answers it.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{HeaderValue, Method, Uri, header},
    response::Response,
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::time::Instant;
use waypost_api::Member;

use super::{
    catalog::{self, Form},
    params::Params,
    refusals::unsupported,
    shapes::{CRITICAL, PASSING},
};
use crate::{
    error::{ApiError, quoted},
    service::{Consistency, ListingQuery, Principal, ReadOptions, Service},
};

pub(crate) struct ConsulApi {
    service: Arc<Service>,
    datacenter: Arc<str>,
    /// When an answer last found this server in touch with a quorum. The true time is no earlier.
    last_contact: Mutex<Instant>,
}

impl ConsulApi {
    pub(crate) fn new(service: Arc<Service>, datacenter: &str) -> Self {
        Self {
            service,
            datacenter: datacenter.into(),
            last_contact: Mutex::new(Instant::now()),
        }
    }

    /// Answers a request of the authenticated caller `who`.
    pub(crate) async fn answer(&self, who: &Principal, method: &Method, uri: &Uri) -> Result<Response, ApiError> {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        let no_route = || unsupported(&format!("{method} {}", quoted(&path)));
        let route = path.strip_prefix("/v1/").ok_or_else(no_route)?;
        if !matches!(*method, Method::GET | Method::HEAD) {
            return Err(no_route());
        }
        let mut params = Params::parse(uri, &self.datacenter)?;
        let tags = std::mem::take(&mut params.tags);
        let only_passing = params.only_passing;
        let (name, form) = match route.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["agent", "self"] => return Ok(plain(&self.describe())),
            ["status", "leader"] => return Ok(plain(&self.leader(who).await?.into())),
            ["status", "peers"] => return Ok(plain(&self.peers(who).await?.into())),
            ["catalog", "datacenters"] => return Ok(plain(&json!([*self.datacenter]))),
            ["catalog", "services"] => (None, Form::Services),
            ["catalog", "nodes"] => (None, Form::Nodes),
            ["catalog", "node", node] => (None, Form::Node(node.into())),
            ["catalog", "service", name] => (Some(name), Form::Instances(tags)),
            ["health", "service", name] => (Some(name), Form::Health { tags, only_passing }),
            ["health", "checks", name] => (Some(name), Form::Checks),
            ["health", "node", node] => (None, Form::ChecksOnNode(node.into())),
            ["health", "state", "any"] => (None, Form::Checks),
            ["health", "state", status @ (PASSING | "warning" | CRITICAL)] => {
                (None, Form::ChecksWithStatus(status.into()))
            }
            _ => return Err(no_route()),
        };
        self.read_listings(who, name, form, &params).await
    }

    /// Answers a read that can block. An index is a commit's number plus one, because Consul's are never 0.
    async fn read_listings(
        &self,
        who: &Principal,
        name: Option<&str>,
        form: Form,
        params: &Params,
    ) -> Result<Response, ApiError> {
        let query = ListingQuery {
            name: name.map(Into::into),
            after: params.index.checked_sub(1),
            wait: params.wait(),
            read: params.read_options(),
        };
        let format = format!("consul {form:?}");
        let datacenter = self.datacenter.clone();
        let encode = move |listings: &[_]| form.encode(&datacenter, listings);
        let (changed_at, answer) = self.service.listings(who, &query, &format, encode).await?;

        let mut response = json_response(answer.into_bytes());
        let (knows_leader, silent_ms) = self.contact();
        let headers = response.headers_mut();
        headers.insert("x-consul-index", (changed_at + 1).into());
        headers.insert("x-consul-knownleader", HeaderValue::from_static(knows_leader));
        headers.insert("x-consul-lastcontact", silent_ms.into());
        Ok(response)
    }

    /// Says whether this server is in touch with a quorum, and for how many milliseconds it may not have been.
    fn contact(&self) -> (&'static str, u64) {
        if self.service.check_ready().is_ok() {
            *self.last_contact.lock() = Instant::now();
            ("true", 0)
        } else {
            ("false", self.last_contact.lock().elapsed().as_millis() as u64)
        }
    }

    fn describe(&self) -> Value {
        let status = self.service.status();
        json!({
            "Config": {
                "Datacenter": *self.datacenter,
                "NodeName": status.name,
                "Server": !self.service.is_relay(),
                "Version": status.release,
            },
            "Member": {"Name": status.name},
        })
    }

    async fn members(&self, who: &Principal) -> Result<Vec<Member>, ApiError> {
        let read = ReadOptions {
            consistency: Consistency::Local,
            min_cursor: None,
        };
        Ok(self.service.members(who)?.list(read, false).await?.1.members)
    }

    /// Returns the leader's peer address, or nothing if there is no leader. A relay gives its own name for the leader's.
    async fn leader(&self, who: &Principal) -> Result<String, ApiError> {
        if self.service.check_ready().is_err() {
            return Ok(String::new());
        }
        let status = self.service.status();
        if self.service.is_relay() {
            return Ok(status.name);
        }
        let mut members = self.members(who).await?.into_iter();
        let leader = members.find(|member| Some(&member.name) == status.leader.as_ref());
        Ok(leader.map(|leader| leader.peer_address).unwrap_or_default())
    }

    async fn peers(&self, who: &Principal) -> Result<Vec<String>, ApiError> {
        let voters = self.members(who).await?.into_iter().filter(|member| member.voter);
        Ok(voters.map(|member| member.peer_address).collect())
    }
}

/// Builds the response of a route that cannot block.
fn plain(value: &Value) -> Response {
    json_response(catalog::json(value))
}

fn json_response(json: impl Into<Body>) -> Response {
    let mut response = Response::new(json.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // Users' text must not be taken for a page.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
