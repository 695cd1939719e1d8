//! `status/…` and `agent/self`

use serde_json::{Value, json};
use waypost_api::Member;

use super::call::Call;
use crate::{error::ApiError, service::ReadOptions};

pub(super) fn describe(call: &Call<'_>) -> Value {
    let status = call.service.status();
    let mut member = json!({"Name": status.name});
    if let Some(node) = &call.config.agent {
        member["Addr"] = node.address.as_str().into();
    }
    json!({
        "Config": {
            "Datacenter": *call.config.datacenter,
            "NodeName": status.name,
            "Server": !call.service.is_relay(),
            "Version": status.release,
        },
        "Member": member,
    })
}

async fn members(call: &Call<'_>) -> Result<Vec<Member>, ApiError> {
    Ok(call
        .service
        .members(call.who)?
        .list(ReadOptions::LOCAL, false)
        .await?
        .1
        .members)
}

/// Returns the leader's peer address, or nothing if there is no leader.
pub(super) async fn leader(call: &Call<'_>) -> Result<String, ApiError> {
    let name = call.service.status().leader;
    let leader = members(call)
        .await?
        .into_iter()
        .find(|member| Some(&member.name) == name.as_ref());
    Ok(leader.map(|leader| leader.peer_address).unwrap_or_default())
}

pub(super) async fn peers(call: &Call<'_>) -> Result<Vec<String>, ApiError> {
    let voters = members(call).await?.into_iter().filter(|member| member.voter);
    Ok(voters.map(|member| member.peer_address).collect())
}
