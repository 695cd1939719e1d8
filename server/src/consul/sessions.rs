//! `session/…`. A session is a lease of twice its TTL, because Consul lets one last that long, and clients count on that.

use std::time::Duration;

use axum::{body::to_bytes, response::Response};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;
use waypost_api::{Code, LeaseId};

use super::{
    call::{Call, JSON, encode, forward, json_response, typed_response},
    params::{go_duration, index_of},
    reads::Reads,
    refusals::unsupported,
};
use crate::{
    error::{ApiError, quoted},
    limits::{MAX_LOCK_DELAY, MAX_SESSION_NAME_BYTES, SESSION_TTL, SMALL_BODY_BYTES},
    service::{ConsulSession, Principal, Proxy},
};

const DEFAULT_LOCK_DELAY: Duration = Duration::from_secs(15);
/// The TTL that an agent gives a session that has none. The agent renews it at half of that.
const KEPT_TTL: Duration = Duration::from_secs(10);
/// The check that ties a session to its node in Consul. Here the session's lease does that.
const NODE_CHECK: &str = "serfHealth";

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry<'a> {
    #[serde(rename = "ID")]
    id: &'a LeaseId,
    name: &'a str,
    node: &'a str,
    /// In nanoseconds.
    lock_delay: u64,
    behavior: &'static str,
    #[serde(rename = "TTL")]
    ttl: &'a str,
    create_index: u64,
    modify_index: u64,
}

fn entry<'a>((id, session): (&'a LeaseId, &'a ConsulSession)) -> Entry<'a> {
    Entry {
        id,
        name: &session.name,
        node: &session.node,
        lock_delay: session.lock_delay_ms * 1_000_000,
        behavior: behavior(session),
        ttl: &session.ttl,
        create_index: index_of(session.created),
        modify_index: index_of(session.created),
    }
}

fn behavior(session: &ConsulSession) -> &'static str {
    if session.deletes_keys { "delete" } else { "release" }
}

#[derive(Serialize, Deserialize)]
struct Created {
    #[serde(rename = "ID")]
    id: LeaseId,
}

fn parse(call: &Call<'_>) -> Result<ConsulSession, ApiError> {
    let mut fields = call.fields()?;
    let mut lock_delay = fields.duration("LockDelay")?.unwrap_or(DEFAULT_LOCK_DELAY);
    // Consul takes a small number for seconds, and not for nanoseconds.
    if lock_delay < Duration::from_micros(1) {
        lock_delay = Duration::from_secs(lock_delay.subsec_nanos().into());
    }
    let session = ConsulSession {
        name: fields.take("Name")?,
        node: fields.text_or("Node", &call.service.status().name)?,
        ttl: fields.take("TTL")?,
        deletes_keys: match &*fields.text_or("Behavior", "release")? {
            "release" => false,
            "delete" => true,
            other => {
                return Err(ApiError::invalid(format!(
                    "Behavior is {}; use release or delete",
                    quoted(other)
                )));
            }
        },
        lock_delay_ms: lock_delay.min(MAX_LOCK_DELAY).as_micros().div_ceil(1000) as u64,
        created: 0,
    };
    for field in ["Checks", "NodeChecks"] {
        if let Some(check) = fields.take::<Vec<String>>(field)?.iter().find(|id| *id != NODE_CHECK) {
            return Err(unsupported(&format!(
                "a session that ends with the check {}",
                quoted(check)
            )));
        }
    }
    fields.finish()?;
    if [&session.name, &session.node, &session.ttl]
        .iter()
        .any(|text| text.len() > MAX_SESSION_NAME_BYTES)
    {
        return Err(ApiError::too_large(
            "the session's Name, Node or TTL",
            MAX_SESSION_NAME_BYTES,
            "bytes",
        ));
    }
    Ok(session)
}

pub(super) async fn create(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut session = parse(call)?;
    let is_kept = go_duration(&session.ttl).is_some_and(|ttl| ttl.is_zero());
    if is_kept && call.config.agent.is_none() {
        return Err(unsupported(
            "a session with no TTL, except through `waypost agent`, since nothing would end it",
        ));
    } else if is_kept {
        session.ttl = format!("{KEPT_TTL:?}");
    }
    let Some(ttl) = go_duration(&session.ttl).filter(|ttl| SESSION_TTL.contains(ttl)) else {
        return Err(ApiError::invalid(format!(
            "Invalid Session TTL {}; use 1s to 24h",
            quoted(&session.ttl)
        )));
    };
    let Some(proxy) = call.service.proxy() else {
        let key = call.idempotency_key()?;
        let id = call
            .service
            .leases(call.who)?
            .grant_session(2 * ttl, session, call.request_key(&key))
            .await?;
        return Ok(json_response(&Created { id }));
    };
    let body = json!({
        "Name": session.name,
        "Node": session.node,
        "TTL": session.ttl,
        "Behavior": behavior(&session),
        "LockDelay": format!("{}ms", session.lock_delay_ms),
    });
    let response = call.forward_as(&proxy, call.route, encode(&body).into()).await?;
    let body = to_bytes(response.into_body(), SMALL_BODY_BYTES)
        .await
        .unwrap_or_default();
    let created: Created =
        serde_json::from_slice(&body).map_err(|_| ApiError::unavailable("upstream's answer did not arrive whole"))?;
    if is_kept {
        tokio::spawn(keep_alive(proxy, call.who.clone(), created.id.clone()));
    }
    Ok(json_response(&created))
}

/// Renews a session until it is destroyed, or its token stops working. So it ends soon after this agent does.
async fn keep_alive(proxy: Proxy, who: Principal, id: LeaseId) {
    let route = format!("session/renew/{id}");
    let mut pause = KEPT_TTL / 2;
    loop {
        sleep(pause).await;
        pause = match forward(&proxy, &who, "PUT", &route, "", Bytes::new()).await {
            Ok(_) => KEPT_TTL / 2,
            Err(error) if matches!(error.code(), Code::NotFound | Code::Unauthenticated | Code::Forbidden) => return,
            Err(_) => KEPT_TTL / 10,
        };
    }
}

pub(super) async fn renew(call: &Call<'_>, id: LeaseId) -> Result<Response, ApiError> {
    let leases = call.service.leases(call.who)?;
    let not_found = || ApiError::new(Code::NotFound, format!("Session id {} not found", quoted(id.as_str())));
    let session = leases.session(&id).await?.ok_or_else(not_found)?;
    match leases.renew(id.clone()).await {
        Ok(_) => Ok(json_response(&[entry((&id, &session))])),
        Err(error) if error.code() == Code::LeaseNotFound => Err(not_found()),
        Err(error) => Err(error),
    }
}

pub(super) async fn destroy(call: &Call<'_>, id: LeaseId) -> Result<Response, ApiError> {
    let key = call.idempotency_key()?;
    match call
        .service
        .leases(call.who)?
        .revoke(id, Some(call.request_key(&key)))
        .await
    {
        Err(error) if error.code() != Code::LeaseNotFound => Err(error),
        _ => Ok(json_response(&true)),
    }
}

/// Which sessions a read asks for.
pub(super) enum Wanted {
    All,
    WithId(LeaseId),
    OnNode(String),
}

pub(super) async fn read(call: &Call<'_>, reads: &Reads, wanted: Wanted) -> Result<Response, ApiError> {
    let leases = call.service.leases(call.who)?;
    let cursor = call
        .service
        .copy(call.who, call.params.wait().read_options())
        .await?
        .cursor;
    let mut response = match wanted {
        Wanted::WithId(id) => {
            let session = leases.session(&id).await?;
            json_response(&Vec::from_iter(session.iter().map(|it| entry((&id, it)))))
        }
        wanted => {
            let is_wanted =
                move |session: &ConsulSession| !matches!(&wanted, Wanted::OnNode(node) if *node != session.node);
            let list = leases.sessions(move |all| {
                let wanted = all.iter().copied().filter(|(_, session)| is_wanted(session));
                encode(&Vec::from_iter(wanted.map(entry)))
            });
            typed_response(JSON, list.await?.into_bytes())
        }
    };
    reads.add_headers(&mut response, cursor.commit(), call.service.check_ready().is_ok());
    Ok(response)
}
