//! Puts a service or a whole node into maintenance, which is a drain of each of its endpoints.

use waypost_api::{Code, Cursor, Drain, Name};
use waypost_client::{Client, Error};

use crate::{error::ApiError, service::Maintenance};

/// Returns the name of the drain that belongs to the registration `name`.
pub(super) fn drain_name(name: &Name) -> String {
    name.as_str().replacen("services", "drains", 1)
}

/// Turns a failure of the agent's own request into the answer to its caller.
pub(super) fn api_error(error: Error) -> ApiError {
    match error {
        Error::Refused(problem) => {
            ApiError(problem).with(|it| it.detail.insert_str(0, "the group refuses the agent: "))
        }
        other => ApiError::unavailable(&other.to_string()),
    }
}

/// Starts a service's own maintenance, or with no `reason` ends it. Returns the cursor after that.
///
/// `node_reason` is set while the whole node is in maintenance, which then goes on.
pub(super) async fn set_for_service(
    client: &Client,
    name: &Name,
    reason: Option<&str>,
    node_reason: Option<&str>,
) -> Result<Cursor, Error> {
    let write = match (reason, node_reason) {
        (Some(reason), _) => client.put(drain_name(name), &Maintenance::Service.drain(reason)),
        (None, Some(reason)) => client.put(drain_name(name), &Maintenance::Node.drain(reason)),
        (None, None) => client.delete(drain_name(name)),
    };
    Ok(write.await?.cursor)
}

/// Makes the drain of the registration `name` show the node's maintenance, which has a `reason` while it lasts. A drain for
/// any other cause stays as it is.
pub(super) async fn set_for_node(client: &Client, name: &Name, reason: Option<&str>) -> Result<(), Error> {
    let wanted = reason.map(|reason| Maintenance::Node.drain(reason));
    replace(client, name, wanted, |kind| kind == Some(Maintenance::Node)).await
}

/// Ends the maintenance of a service that has been deregistered. An operator's own drain stays.
pub(super) async fn clear(client: &Client, name: &Name) -> Result<(), Error> {
    replace(client, name, None, |kind| kind.is_some()).await
}

/// Writes or deletes a drain, unless one is in place whose kind is not the agent's to change.
async fn replace(
    client: &Client,
    name: &Name,
    wanted: Option<Drain>,
    may_change: fn(Option<Maintenance>) -> bool,
) -> Result<(), Error> {
    let name = drain_name(name);
    loop {
        // A snapshot needs only the right to read the service.
        let found = client.snapshot([&name]).await?.sections.pop();
        let drain: Option<Drain> = found.as_ref().map(|it| it.value.decode().unwrap_or_default());
        if drain == wanted || drain.is_some_and(|drain| !may_change(Maintenance::of(&drain))) {
            return Ok(());
        }
        let write = wanted
            .as_ref()
            .map_or_else(|| client.delete(&name), |drain| client.put(&name, drain));
        match write.if_version(found.map_or(0, |it| it.version)).await {
            Err(error) if error.code() == Some(Code::VersionMismatch) => {}
            result => return result.map(drop),
        }
    }
}
