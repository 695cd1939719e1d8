//! Reads the fields of a body or a service file as Consul does: in any letter case, with or without underscores.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{params::go_duration, refusals::unsupported};
use crate::{
    error::{ApiError, quoted},
    limits::MAX_CONSUL_BODY_BYTES,
};

/// The fields of an object that have not been taken yet.
#[derive(Clone)]
pub(crate) struct Fields(Vec<(String, Value)>);

/// Whether `value` is what a client sends for a field that its user has not set.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) => false,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        // An empty `SidecarService` asks for a sidecar with the default settings.
        Value::Object(fields) => fields
            .iter()
            .all(|(key, value)| value.is_null() || is_unset(value) && !is_spelling_of(key, "SidecarService")),
    }
}

fn is_spelling_of(key: &str, name: &str) -> bool {
    let letters = key.bytes().filter(|byte| *byte != b'_');
    letters
        .map(|byte| byte.to_ascii_lowercase())
        .eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
}

impl Fields {
    /// Parses a JSON object. An empty body has no fields.
    pub(super) fn parse(body: &[u8]) -> Result<Self, ApiError> {
        if body.len() > MAX_CONSUL_BODY_BYTES {
            return Err(ApiError::too_large("the body", MAX_CONSUL_BODY_BYTES, "bytes"));
        }
        if body.trim_ascii().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let fields: Option<Map<String, Value>> = serde_json::from_slice(body)
            .map_err(|error| ApiError::invalid(format!("the body is not a JSON object: {error}")))?;
        Ok(fields.unwrap_or_default().into())
    }

    fn take_value(&mut self, name: &str) -> Result<Option<Value>, ApiError> {
        let spellings = self.0.extract_if(.., |(key, _)| is_spelling_of(key, name));
        let mut found = Vec::from_iter(spellings.map(|(_, value)| value).filter(|value| !value.is_null()));
        if found.len() > 1 {
            return Err(ApiError::invalid(format!("the field {name} is given twice")));
        }
        Ok(found.pop())
    }

    /// Takes the field `name`, or the default if it is absent or null.
    pub(crate) fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, ApiError> {
        let value = self.take_value(name)?.map(serde_json::from_value).transpose();
        let value = value.map_err(|error| ApiError::invalid(format!("the field {name} is not valid: {error}")))?;
        Ok(value.unwrap_or_default())
    }

    /// Takes a text, or else returns `default` if that is absent or empty.
    pub(crate) fn text_or(&mut self, name: &str, default: &str) -> Result<String, ApiError> {
        let text: String = self.take(name)?;
        Ok(if text.is_empty() { default.into() } else { text })
    }

    pub(crate) fn required_text(&mut self, name: &str) -> Result<String, ApiError> {
        match self.take::<String>(name)? {
            text if text.is_empty() => Err(ApiError::invalid(format!("the field {name} is missing"))),
            text => Ok(text),
        }
    }

    /// Takes a duration, which is text such as `1.5s`, or a number of nanoseconds.
    pub(crate) fn duration(&mut self, name: &str) -> Result<Option<Duration>, ApiError> {
        let duration = match self.take_value(name)? {
            None => return Ok(None),
            Some(Value::String(text)) if text.is_empty() => return Ok(None),
            Some(Value::String(text)) => go_duration(&text),
            Some(other) => other.as_u64().map(Duration::from_nanos),
        };
        let wrong = || ApiError::invalid(format!("the field {name} must be a duration such as \"10s\""));
        duration.map(Some).ok_or_else(wrong)
    }

    /// Takes an object or a list of them, and leaves out those in which nothing is set.
    pub(crate) fn objects(&mut self, name: &str) -> Result<Vec<Self>, ApiError> {
        let items = match self.take_value(name)? {
            Some(Value::Array(items)) => items,
            other => Vec::from_iter(other),
        };
        let object = |item| match item {
            Value::Object(fields) => Ok(fields.into()),
            _ => Err(ApiError::invalid(format!("the field {name} must hold objects"))),
        };
        items.into_iter().filter(|item| !is_unset(item)).map(object).collect()
    }

    /// Takes the objects of the field `name`, and then those of its plural.
    pub(crate) fn one_or_many(&mut self, name: &str) -> Result<Vec<Self>, ApiError> {
        let mut objects = self.objects(name)?;
        objects.extend(self.objects(&format!("{name}s"))?);
        Ok(objects)
    }

    pub(crate) fn ignore(&mut self, names: &[&str]) {
        self.0
            .retain(|(key, _)| !names.iter().any(|name| is_spelling_of(key, name)));
    }

    /// Returns the names of the fields that are set and have not been taken.
    pub(crate) fn left(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(_, value)| !is_unset(value))
            .map(|(key, _)| &**key)
    }

    /// Fails if a field is set that has not been taken, since ignoring it would not do what was asked.
    pub(crate) fn finish(self) -> Result<(), ApiError> {
        self.left()
            .next()
            .map_or(Ok(()), |key| Err(unsupported(&format!("the field {}", quoted(key)))))
    }
}

impl From<Map<String, Value>> for Fields {
    fn from(fields: Map<String, Value>) -> Self {
        Self(fields.into_iter().collect())
    }
}
