//! Says which handler each request goes to.

use std::sync::Arc;

use axum::{http::request::Parts, response::Response};
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;

use super::{
    call::{Call, ConsulConfig, json_response},
    catalog, kv,
    params::Params,
    reads::Reads,
    refusals::unsupported,
    register,
    sessions::{self, Wanted},
    status,
};
use crate::{
    error::{ApiError, quoted},
    service::{FORWARDED_ROOT, Permit, Principal, Service},
};

/// Answers the routes under `agent/` that only a host's agent has.
pub(crate) trait AgentRoutes: Send + Sync {
    fn answer<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<Response, ApiError>>;
}

pub(crate) struct ConsulApi {
    service: Arc<Service>,
    config: ConsulConfig,
    agent: Option<Arc<dyn AgentRoutes>>,
    /// What the paths of its requests start with.
    root: &'static str,
    reads: Reads,
}

impl ConsulApi {
    pub(crate) fn new(service: Arc<Service>, config: ConsulConfig, agent: Option<Arc<dyn AgentRoutes>>) -> Self {
        Self {
            service,
            config,
            agent,
            root: "/v1/",
            reads: Reads::new(),
        }
    }

    /// Returns the API that answers relays. They have checked the datacenter, and have added their own root to each key.
    pub(crate) fn for_relays(service: Arc<Service>) -> Self {
        Self {
            root: FORWARDED_ROOT,
            ..Self::new(service, ConsulConfig::default(), None)
        }
    }

    /// Answers a request of the authenticated caller `who`. A write comes with its body and its permit.
    pub(crate) async fn answer(
        &self,
        who: &Principal,
        head: &Parts,
        write: Option<(Vec<u8>, Permit)>,
    ) -> Result<Response, ApiError> {
        let path = percent_decode_str(head.uri.path()).decode_utf8();
        let path = path.map_err(|_| ApiError::invalid("the path is not UTF-8"))?;
        let (body, permit) = write.unzip();
        let call = &Call {
            service: &self.service,
            config: &self.config,
            who,
            head,
            route: path
                .strip_prefix(self.root)
                .ok_or_else(|| unsupported(&quoted(&path)))?,
            params: Params::parse(&head.uri, &self.config.datacenter)?,
            body: body.unwrap_or_default().into(),
            permit,
        };
        match (call.method(), call.route.split_once('/').unwrap_or((call.route, ""))) {
            ("GET", ("kv", key)) => Box::pin(kv::read(call, &self.reads, key)).await,
            ("GET", ("catalog", "datacenters")) => Ok(json_response(&[&*self.config.datacenter])),
            ("GET", ("catalog" | "health", _)) => Box::pin(catalog::read(call, &self.reads)).await,
            ("GET", ("agent", "self")) => Ok(json_response(&status::describe(call))),
            ("GET", ("status", "leader")) if self.service.check_ready().is_err() => Ok(json_response(&"")),
            ("PUT" | "DELETE", ("kv", key)) => Box::pin(kv::write(call, key)).await,
            ("PUT", ("catalog", "register")) => Box::pin(register::register(call)).await,
            ("PUT", ("catalog", "deregister")) => Box::pin(register::deregister(call)).await,
            ("PUT", ("session", "create")) => Box::pin(sessions::create(call)).await,
            ("GET", ("session", _)) if call.params.index > 0 => Err(unsupported("blocking on sessions; watch a key")),
            (_, ("session" | "status", _)) => match self.service.proxy() {
                Some(proxy) => Box::pin(call.forward(&proxy)).await,
                None => Box::pin(self.answer_on_member(call)).await,
            },
            (_, ("agent", _)) => match &self.agent {
                Some(agent) => agent.answer(call).await,
                None => Err(call
                    .no_route()
                    .with(|it| it.detail += ". Services and checks belong to `waypost agent`")),
            },
            _ => Err(call.no_route()),
        }
    }

    /// Answers the routes that a relay forwards as they are.
    async fn answer_on_member(&self, call: &Call<'_>) -> Result<Response, ApiError> {
        let wanted = match (call.method(), &call.route.splitn(3, '/').collect::<Vec<_>>()[..]) {
            ("GET", ["status", "leader"]) => return Ok(json_response(&status::leader(call).await?)),
            ("GET", ["status", "peers"]) => return Ok(json_response(&status::peers(call).await?)),
            ("PUT", ["session", "renew", id]) => return sessions::renew(call, (*id).into()).await,
            ("PUT", ["session", "destroy", id]) => return sessions::destroy(call, (*id).into()).await,
            ("GET", ["session", "info", id]) => Wanted::WithId((*id).into()),
            ("GET", ["session", "node", node]) => Wanted::OnNode((*node).into()),
            ("GET", ["session", "list"]) => Wanted::All,
            _ => return Err(call.no_route()),
        };
        sessions::read(call, &self.reads, wanted).await
    }
}
