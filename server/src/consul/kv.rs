//! `kv/{key}`

use std::{collections::BTreeSet, sync::Arc};

use axum::{http::StatusCode, response::Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use waypost_api::{Code, ConsulKey, LeaseId, Name, Section, Standard};

use super::{
    call::{Call, JSON, empty_response, encode, json_response, typed_response},
    params::{commit_of, index_of},
    reads::Reads,
};
use crate::{
    error::{ApiError, quoted},
    limits::{MAX_KEY_LIST_BYTES, VALUE_BYTES},
    service::{KeyWrite, Keys, TxnOp, Verb, Wait, bytes_of_value, deletion_of_stem, value_of_bytes},
};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry<'a> {
    lock_index: u64,
    key: &'a str,
    flags: u64,
    /// The bytes in base64, or `None` if there are none.
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a LeaseId>,
    create_index: u64,
    modify_index: u64,
}

impl<'a> Entry<'a> {
    fn new(key: &'a str, section: &'a Section) -> Self {
        let record = ConsulKey::of(section);
        let bytes = bytes_of_value(&section.value);
        Self {
            lock_index: record.locks,
            key,
            flags: record.flags,
            value: (!bytes.is_empty()).then(|| BASE64_STANDARD.encode(bytes)),
            session: section.holder(),
            create_index: index_of(record.created),
            modify_index: index_of(section.version),
        }
    }
}

/// What a read shows of its keys.
#[derive(Clone, Debug)]
enum Form {
    Entries,
    /// The bytes of one key.
    Raw,
    /// Only the keys, each cut after the first separator that follows the first `skipped_bytes` of its name.
    Names {
        separator: String,
        skipped_bytes: usize,
    },
}

impl Form {
    /// Encodes `sections`, whose names start with `root`. The result is empty if there are none.
    ///
    /// With `is_fallback` they are from an old copy that the caller has not asked for, and a locked key fails the read. Its
    /// holder would take the answer as proof that it still has the lock, as Patroni does.
    fn encode(
        &self,
        root: &str,
        is_fallback: bool,
        sections: &mut dyn Iterator<Item = &Section>,
    ) -> Result<Vec<u8>, ApiError> {
        let mut out = Vec::new();
        let mut cut_names = BTreeSet::new();
        for section in sections {
            let name = section.name.as_str();
            if is_fallback && section.holder().is_some() && !matches!(self, Self::Names { .. }) {
                let why = format!(
                    "the group is out of reach, and {} is locked in this agent's copy",
                    quoted(name)
                );
                return Err(ApiError::unavailable(&why));
            }
            let item = match self {
                // The first byte tells an empty value from a missing key.
                Self::Raw => return Ok([b"=", &*bytes_of_value(&section.value)].concat()),
                Self::Entries => encode(&Entry::new(&name[root.len()..], section)),
                Self::Names {
                    separator,
                    skipped_bytes,
                } => match name[*skipped_bytes..].find(separator) {
                    Some(at) if !separator.is_empty() => {
                        let cut = &name[root.len()..skipped_bytes + at + separator.len()];
                        if !cut_names.insert(cut) {
                            continue;
                        }
                        encode(&cut)
                    }
                    _ => encode(&&name[root.len()..]),
                },
            };
            out.push(if out.is_empty() { b'[' } else { b',' });
            out.extend(item);
            if out.len() > MAX_KEY_LIST_BYTES {
                return Err(ApiError::too_large("the list of keys", MAX_KEY_LIST_BYTES, "bytes"));
            }
        }
        if !out.is_empty() {
            out.push(b']');
        }
        Ok(out)
    }
}

fn no_key() -> ApiError {
    ApiError::invalid("Missing key name")
}

pub(super) async fn read(call: &Call<'_>, reads: &Reads, key: &str) -> Result<Response, ApiError> {
    let (root, params) = (&call.config.key_root, &call.params);
    let name = format!("{root}{key}");
    let (form, keys) = if params.has("keys") {
        let form = Form::Names {
            separator: params.text("separator").unwrap_or_default().into(),
            skipped_bytes: name.len(),
        };
        (form, Keys::StartingWith(name))
    } else if params.has("recurse") {
        (Form::Entries, Keys::StartingWith(name))
    } else if key.is_empty() {
        return Err(no_key());
    } else {
        (
            if params.has("raw") { Form::Raw } else { Form::Entries },
            Keys::One(name),
        )
    };
    let (form, keys) = (&form, &keys);
    let read = |wait: Wait| async move {
        let is_fallback = wait.consistency != params.wait().consistency;
        let format = format!("consul {root:?} {form:?} {is_fallback}");
        let (root, for_encoder) = (Arc::clone(root), form.clone());
        let encode =
            move |sections: &mut dyn Iterator<Item = &Section>| for_encoder.encode(&root, is_fallback, sections);
        let (changed_at, answer) = call.service.keys(call.who).read(keys, wait, &format, encode).await?;
        let bytes = answer.into_bytes();
        let response = match form {
            Form::Names { .. } if bytes.is_empty() && key.is_empty() => typed_response(JSON, "[]"),
            _ if bytes.is_empty() => {
                let mut response = empty_response();
                *response.status_mut() = StatusCode::NOT_FOUND;
                response
            }
            Form::Raw => typed_response("text/plain", bytes.slice(1..)),
            _ => typed_response(JSON, bytes),
        };
        Ok((changed_at, response))
    };
    reads.answer(call, read).await
}

/// Returns the version that `cas` asks for, where 0 means absent.
fn condition(call: &Call<'_>) -> Result<Option<u64>, ApiError> {
    let version = |index| match commit_of(index) {
        None => 0,
        // No key has the index 1, and no section has this version.
        Some(0) => u64::MAX,
        Some(version) => version,
    };
    Ok(call.params.number("cas")?.map(version))
}

fn check_at_most_one(call: &Call<'_>, params: &[&str]) -> Result<(), ApiError> {
    let given = Vec::from_iter(params.iter().copied().filter(|param| call.params.has(param)));
    if given.len() > 1 {
        return Err(ApiError::invalid(format!("Conflicting flags: {}", given.join(" and "))));
    }
    Ok(())
}

/// Answers a PUT or a DELETE with whether its condition held.
pub(super) async fn write(call: &Call<'_>, key: &str) -> Result<Response, ApiError> {
    let name = format!("{}{key}", call.config.key_root);
    let is_put = call.method() == "PUT";
    if key.is_empty() && (is_put || !call.params.has("recurse")) {
        return Err(no_key());
    }
    if let Some(proxy) = call.service.proxy() {
        return call.forward_as(&proxy, &format!("kv/{name}"), call.body.clone()).await;
    }
    let has_held = if is_put {
        put(call, &name).await?
    } else {
        delete(call, &name).await?
    };
    Ok(json_response(&has_held))
}

async fn put(call: &Call<'_>, name: &str) -> Result<bool, ApiError> {
    check_at_most_one(call, &["cas", "acquire", "release"])?;
    let write = KeyWrite {
        flags: call.params.number("flags")?.unwrap_or(0),
        acquire: call.params.text("acquire").map(Into::into),
        release: call.params.text("release").map(Into::into),
    };
    let if_version = condition(call)?;
    // Consul's web page makes such keys to show an empty folder.
    if name.ends_with('/') && call.body.is_empty() && write == KeyWrite::default() && if_version.unwrap_or(0) == 0 {
        return call.who.check_write(name).map(|()| true);
    }
    let checked: Name = name.parse().map_err(|error| ApiError::invalid_name(name, error))?;
    let value = value_of_bytes(&call.body);
    if value.as_str().len() > VALUE_BYTES {
        return Err(ApiError::too_large("the value, as JSON,", VALUE_BYTES, "bytes"));
    }
    let op = TxnOp {
        if_version,
        key: Some(Box::new(write)),
        ..TxnOp::new(Verb::Put, checked.as_str(), value.as_str())
    };
    match call.write(vec![op]).await {
        Ok(_) => Ok(true),
        Err(error) if error.code() == Code::VersionMismatch => Ok(false),
        Err(error) if error.code() == Code::InvalidSection && Standard::of(name).is_some() => {
            let advice = ". That name has a meaning in Waypost; --consul-key-root keeps your keys apart";
            Err(error.with(|problem| problem.detail += advice))
        }
        Err(error) => Err(error),
    }
}

async fn delete(call: &Call<'_>, name: &str) -> Result<bool, ApiError> {
    check_at_most_one(call, &["cas", "recurse"])?;
    let ops = if call.params.has("recurse") {
        deletion_of_stem(call.who, name)?
    } else if name.parse::<Name>().is_ok() {
        vec![TxnOp {
            if_version: condition(call)?,
            ..TxnOp::new(Verb::Delete, name, "")
        }]
    } else {
        return call.who.check_write(name).map(|()| true);
    };
    match call.write(ops).await {
        Ok(_) => Ok(true),
        // In Consul, a key that is gone already passes any condition.
        Err(error) if error.code() == Code::VersionMismatch => Ok(error.0.version == Some(0)),
        Err(error) => Err(error),
    }
}
