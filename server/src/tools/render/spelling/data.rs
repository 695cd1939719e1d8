//! The filters `merge`, `b64encode` and `b64decode`.

use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::{Error, ErrorKind, Value};

use super::{
    json::to_json,
    values::{defined_text, value},
};

/// Merges `overlay` over `base` by RFC 7396, as `apply` merges its trees.
pub(super) fn merge(base: &Value, overlay: &Value) -> Result<Value, Error> {
    Ok(value(&to_json(base)?.merged(&to_json(overlay)?)))
}

pub(super) fn b64encode(value: &Value) -> Result<String, Error> {
    Ok(BASE64_STANDARD.encode(defined_text(value)?))
}

/// Decodes base64, which may have line breaks, into text. The error does not quote the value, which may be a secret.
pub(super) fn b64decode(value: &Value) -> Result<String, Error> {
    let wrong = |why| Error::new(ErrorKind::InvalidOperation, why);
    let encoded: String = defined_text(value)?.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| wrong("it is not base64"))?;
    String::from_utf8(bytes).map_err(|_| wrong("it does not decode to UTF-8 text"))
}
