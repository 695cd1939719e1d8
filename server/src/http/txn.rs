//! `/v1/txn`

use axum::{
    body::Body,
    extract::State,
    http::{header, request::Parts},
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor},
};
use utoipa::ToSchema;
use waypost_api::{Code, Json, Name, Patch, Written};

use super::{
    app::{AppState, HttpResult},
    body::{fields, present, receive},
    headers::request_key,
    query::{self, Query},
    write::write_or_try,
};
use crate::{
    error::ApiError,
    limits::{TXN_BYTES, TXN_OPS, VALUE_DEPTH},
    service::{Principal, TxnOp, Verb, WriteRequest, check_op_count},
};

/// Ops that apply as one commit, or not at all.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Txn)]
struct TxnBody {
    /// Conditions see the state before the txn, and a name is written at most once.
    #[schema(value_type = Vec<OpBody>)]
    #[serde(deserialize_with = "first_ops")]
    ops: Vec<Json>,
    /// Kept in history.
    note: Option<String>,
    /// Checks everything and changes nothing.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TxnOpKind)]
enum OpKind {
    Put,
    Patch,
    Delete,
    Check,
}

/// A put has `value`; a patch has `merge` or `patch`; a check has `if_version`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = TxnOp)]
struct OpBody {
    #[serde(deserialize_with = "word")]
    op: OpKind,
    name: String,
    #[serde(default, deserialize_with = "present")]
    value: Option<Json>,
    /// A merge patch (RFC 7396).
    #[serde(default, deserialize_with = "present")]
    merge: Option<Json>,
    #[schema(value_type = Option<Patch>)]
    #[serde(default, deserialize_with = "present")]
    patch: Option<Json>,
    /// Only if the section is at this version. 0 means absent.
    #[serde(default, deserialize_with = "present")]
    #[schema(nullable = false)]
    if_version: Option<u64>,
    /// The section goes when this lease does.
    #[serde(default, deserialize_with = "present")]
    #[schema(nullable = false)]
    lease: Option<String>,
    /// Raises the name's fence to this.
    #[serde(default, deserialize_with = "present")]
    #[schema(nullable = false, minimum = 1)]
    term: Option<u64>,
    /// Drops the name's fence.
    #[serde(default)]
    clear_fence: bool,
    /// Lets a topology change its `bucket_count`.
    #[serde(default)]
    force: bool,
}

/// Reads one op more than a txn may have, and skips the rest. Millions of tiny ones would take many times the body's size.
fn first_ops<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Json>, D::Error> {
    struct FirstOps;

    impl<'de> Visitor<'de> for FirstOps {
        type Value = Vec<Json>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a sequence")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Json>, A::Error> {
            let mut ops = Vec::new();
            while ops.len() <= TXN_OPS {
                let Some(op) = items.next_element()? else {
                    return Ok(ops);
                };
                ops.push(op);
            }
            while items.next_element::<IgnoredAny>()?.is_some() {}
            Ok(ops)
        }
    }

    deserializer.deserialize_seq(FirstOps)
}

/// Reads an enum only from a string. serde by itself would also take `{"put":null}`.
fn word<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    T::deserialize(serde::de::value::StringDeserializer::new(String::deserialize(
        deserializer,
    )?))
}

fn parse_op(json: &str) -> Result<TxnOp, ApiError> {
    let OpBody {
        op,
        name,
        value,
        merge,
        patch,
        if_version,
        lease,
        term,
        clear_fence,
        force,
    } = fields("the op", json)?;
    let name: Name = query::name(&name)?;
    let (verb, value) = match (op, value, merge, patch) {
        (OpKind::Put, Some(value), None, None) => (Verb::Put, Some(value)),
        (OpKind::Put, ..) => return Err(ApiError::invalid("a put takes a value, and no merge or patch")),
        (OpKind::Patch, None, Some(merge), None) => (Verb::Merge, Some(merge)),
        (OpKind::Patch, None, None, Some(patch)) => (Verb::Patch, Some(Patch::try_from(patch)?.as_json().clone())),
        (OpKind::Patch, ..) => return Err(ApiError::invalid("a patch takes either merge or patch, and no value")),
        (OpKind::Delete, None, None, None) => (Verb::Delete, None),
        (OpKind::Delete, ..) => return Err(ApiError::invalid("a delete takes no value, merge or patch")),
        (OpKind::Check, None, None, None) if if_version.is_some() => (Verb::Check, None),
        (OpKind::Check, ..) => {
            return Err(ApiError::invalid(
                "a check takes if_version, and no value, merge or patch",
            ));
        }
    };
    let value = value.as_ref().map_or("", Json::as_str);
    // The body's depth limit includes the levels around its values, so each value is checked by itself.
    if matches!(verb, Verb::Put | Verb::Merge) && Json::parse(value.as_bytes()).is_err() {
        return Err(ApiError::new(
            Code::InvalidJson,
            format!("the value is nested more than {VALUE_DEPTH} levels deep"),
        ));
    }
    Ok(TxnOp {
        if_version,
        lease,
        term,
        clear_fence,
        force,
        ..TxnOp::new(verb, name.as_str(), value)
    })
}

/// Change several sections in one commit
///
/// A refusal carries `op`, the index of the op at fault.
#[utoipa::path(post, path = "/v1/txn", operation_id = "run_txn", tag = "sections",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = TxnBody,
    responses((status = 200, description = "Every op applied, and the commit is durable.", body = Written)))]
pub(super) async fn txn(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    Query::parse(&request.uri)?.finish()?;
    if [header::IF_MATCH, header::IF_NONE_MATCH]
        .iter()
        .any(|name| request.headers.contains_key(name))
    {
        return Err(ApiError::invalid(
            "a txn takes no If-Match or If-None-Match; give its ops an if_version",
        ));
    }
    let body = receive(&app, &who, &request, body, TXN_BYTES).await?;
    let TxnBody { ops, note, dry_run } = fields("the txn", Json::parse_envelope(&body.bytes)?.as_str())?;
    // Counting first saves parsing the ops of a txn that is too long.
    check_op_count(ops.len())?;
    let parse_at = |(index, json): (usize, &Json)| parse_op(json.as_str()).map_err(|error| error.at_op(index));
    let ops = ops.iter().enumerate().map(parse_at).collect::<Result<_, _>>()?;
    let write = WriteRequest {
        ops,
        note,
        key: request_key(&request, &body.bytes)?,
        permit: &body.permit,
    };
    write_or_try(&app, &who, write, dry_run, false).await
}
