//! `catalog/register` and `catalog/deregister`, which keep the services of hosts that have no agent.

use axum::response::Response;
use waypost_api::{Code, Json};

use super::{
    call::{Call, Node, encode, json_response},
    fields::Fields,
    refusals::unsupported,
    services::{ServiceDefinition, section_name},
};
use crate::{
    error::{ApiError, quoted},
    service::{CheckStatus, ListedCheck, ListedEndpoint, ReadOptions, TxnOp, Verb},
};

/// Takes the fields that both routes have, and returns the node's name.
fn take_node(call: &Call<'_>, fields: &mut Fields) -> Result<String, ApiError> {
    let datacenter = fields.text_or("Datacenter", &call.config.datacenter)?;
    // A request that a relay has forwarded has been checked there, and has no datacenter to compare.
    if !call.config.datacenter.is_empty() && *datacenter != *call.config.datacenter {
        return Err(unsupported(&format!("the datacenter {}", quoted(&datacenter))));
    }
    fields.required_text("Node")
}

fn parse_check(mut fields: Fields, service: &ServiceDefinition) -> Result<ListedCheck, ApiError> {
    let name: String = fields.take("Name")?;
    let id = fields.text_or("CheckID", &name)?;
    let status = fields.text_or("Status", "critical")?;
    let status = CheckStatus::from_word(&status)
        .ok_or_else(|| ApiError::invalid("a check's Status is passing, warning or critical"))?;
    if id.is_empty() || fields.take::<String>("ServiceID")? != service.id {
        return Err(ApiError::invalid(
            "a check needs a CheckID, and the ServiceID of the service beside it",
        ));
    }
    let check = ListedCheck {
        notes: fields.take("Notes")?,
        output: fields.take("Output")?,
        ..ListedCheck::new(id, name, status)
    };
    fields.ignore(&[
        "Node",
        "ServiceName",
        "ServiceTags",
        "Type",
        "CreateIndex",
        "ModifyIndex",
    ]);
    fields.finish().map(|()| check)
}

pub(super) async fn register(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut fields = call.fields()?;
    let node = Node {
        name: take_node(call, &mut fields)?,
        address: fields.required_text("Address")?,
    };
    Node::check_host(&node.address)?;
    let mut described = fields
        .objects("Service")?
        .pop()
        .ok_or_else(|| unsupported("a node without a Service"))?;
    let service = ServiceDefinition::take(&mut described, "Service")?;
    described.finish()?;
    let checks = fields.one_or_many("Check")?.into_iter();
    let checks = checks
        .map(|check| parse_check(check, &service))
        .collect::<Result<_, _>>()?;
    fields.finish()?;
    if let Some(proxy) = call.service.proxy() {
        return call.forward(&proxy).await;
    }
    let value = Json::parse(&encode(&service.registration(&node, checks)))?;
    let name = service.section_name(&node.name)?;
    let mut ops = vec![TxnOp::new(Verb::Put, name.as_str(), value.as_str())];
    // An id names one service on its node, so this one replaces another service with that id.
    for listing in call.service.listings(call.who).all().await? {
        let is_same = |it: &ListedEndpoint| !it.is_native && it.consul.node == node.name && it.consul.id == service.id;
        if listing.name != service.name && listing.endpoints.iter().any(is_same) {
            let other = section_name(&listing.name, &service.id, &node.name)?;
            ops.push(TxnOp::new(Verb::Delete, other.as_str(), ""));
        }
    }
    check_no_agent_holds(call, &ops).await?;
    call.write(ops).await?;
    Ok(json_response(&true))
}

/// Fails if an op would change a service that an agent keeps, whose checks would then no longer count.
///
/// It reads the local copy, so the request must have made a read with a quorum already.
async fn check_no_agent_holds(call: &Call<'_>, ops: &[TxnOp]) -> Result<(), ApiError> {
    let copy = call.service.copy(call.who, ReadOptions::LOCAL).await?;
    for op in ops {
        call.who.check_write(&op.name)?;
        if copy
            .sections
            .get(&*op.name)
            .is_some_and(|it| it.section.lease.is_some())
        {
            let detail = format!("an agent keeps {}; change it through that agent", quoted(&op.name));
            return Err(ApiError::new(Code::Conflict, detail));
        }
    }
    Ok(())
}

/// Removes the service with some id from a node, or with no id all the node's services that the caller may see.
pub(super) async fn deregister(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut fields = call.fields()?;
    let node = take_node(call, &mut fields)?;
    let id: String = fields.take("ServiceID")?;
    fields.ignore(&["Address"]);
    fields.finish()?;
    if let Some(proxy) = call.service.proxy() {
        return call.forward(&proxy).await;
    }
    let listings = call.service.listings(call.who).all().await?;
    let mut ops = Vec::new();
    for listing in &listings {
        let on_node = listing.endpoints.iter().filter(|it| it.consul.node == node);
        for endpoint in on_node.filter(|it| id.is_empty() || it.consul.id == id) {
            if endpoint.is_native {
                let id = quoted(&endpoint.consul.id);
                return Err(unsupported(&format!(
                    "removing {id}, which was registered through Waypost's own API"
                )));
            }
            let name = section_name(&listing.name, &endpoint.consul.id, &node)?;
            ops.push(TxnOp::new(Verb::Delete, name.as_str(), ""));
        }
    }
    if !ops.is_empty() {
        call.write(ops).await?;
    }
    Ok(json_response(&true))
}
