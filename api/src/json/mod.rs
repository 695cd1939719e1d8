//! JSON that keeps its key order and the digits of its numbers.
//!
//! `serde_json::Value` keeps neither, so values stay text here, and patches work on that text.

pub(crate) mod diff;
mod fold;
mod patch;
mod scan;
mod serde_text;
#[cfg(test)]
mod tests;
pub(crate) mod tree;

use std::{fmt, str::FromStr, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser,
};

use self::tree::Node;
pub use self::{fold::Part, patch::PatchError, scan::JsonError, serde_text::from_slice};
use crate::limits::VALUE_DEPTH;

/// The most levels of nesting that a request wraps around a value: a txn, its ops, one op, its
/// patch, and one step of that patch.
const ENVELOPE_DEPTH: usize = 5;

/// One JSON value, kept as the text that was written, without its insignificant white space.
/// Cloning is cheap, and two values are equal when their text is.
///
/// It serializes and deserializes with `serde_json` only.
///
/// ```
/// # use waypost_api::Json;
/// let value: Json = r#"{ "z": 1.10, "a": 9007199254740993 }"#.parse()?;
/// assert_eq!(value.as_str(), r#"{"z":1.10,"a":9007199254740993}"#);
/// # Ok::<(), waypost_api::JsonError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Value, description = "Any JSON value."))]
pub struct Json(Arc<str>);

impl Json {
    /// Checks and compacts `bytes`, dropping a leading byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, JsonError> {
        scan::compact(bytes, VALUE_DEPTH).map(|text| Self(text.into()))
    }

    /// Like [`Json::parse`], with room for the levels that a request wraps around its values.
    #[doc(hidden)]
    pub fn parse_envelope(bytes: &[u8]) -> Result<Self, JsonError> {
        scan::compact(bytes, VALUE_DEPTH + ENVELOPE_DEPTH).map(|text| Self(text.into()))
    }

    /// Wraps text that was checked and compacted when it was first written.
    #[doc(hidden)]
    pub fn trusted(text: &str) -> Self {
        Self(text.into())
    }

    /// Serializes `value`.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, serde_json::Error> {
        Self::parse_envelope(&serde_json::to_vec(value)?).map_err(ser::Error::custom)
    }

    /// The JSON string that holds `text`.
    pub fn string(text: &str) -> Self {
        Self(tree::quote(text).into())
    }

    /// Deserializes the value as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        from_slice(self.0.as_bytes())
    }

    /// The compact text, which never has a line break.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text indented for people, with every key and digit as it is.
    pub fn pretty(&self) -> String {
        let mut out = String::new();
        tree::write_pretty(&self.0, 0, &mut out);
        out
    }

    /// The result of an RFC 7396 merge patch. Keys stay in place, and new ones go last.
    #[must_use]
    pub fn merged(&self, patch: &Self) -> Self {
        let mut root = Node::Text(&self.0);
        patch::merge(&mut root, &patch.0);
        root.into()
    }

    /// The result of an RFC 6902 patch. Keys stay in place, and new ones go last.
    pub fn patched(&self, patch: &Patch) -> Result<Self, PatchError> {
        patch::apply(&self.0, patch.0.as_str()).map(Self::from)
    }

    /// A patch of at most `max_bytes` that turns this value into `new`, if one is found.
    ///
    /// Applying it gives `new` byte for byte.
    #[doc(hidden)]
    pub fn diff(&self, new: &Self, max_bytes: usize) -> Option<Patch> {
        diff::diff(&self.0, &new.0, max_bytes).map(|text| Patch(Self(text.into())))
    }

    /// Builds a `T` by calling `build` for each part of the value, innermost first.
    #[doc(hidden)]
    pub fn fold<T>(&self, mut build: impl FnMut(Part<'_, T>) -> T) -> T {
        fold::fold(&self.0, &mut build)
    }
}

impl From<Node<'_>> for Json {
    fn from(root: Node<'_>) -> Self {
        let mut out = String::new();
        root.write(&mut out);
        Self(out.into())
    }
}

impl FromStr for Json {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        Self::parse(text.as_bytes())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_text::serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_text::deserialize(deserializer, Self::parse_envelope)
    }
}

/// A well-formed JSON Patch (RFC 6902).
///
/// ```
/// # use waypost_api::{Json, Patch};
/// let patch = Patch::try_from(r#"[{"op":"add","path":"/b","value":2.50}]"#.parse::<Json>()?)?;
/// assert_eq!(r#"{"z":1}"#.parse::<Json>()?.patched(&patch)?.as_str(), r#"{"z":1,"b":2.50}"#);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Vec<Object>, description = "A JSON Patch (RFC 6902)."))]
pub struct Patch(Json);

impl Patch {
    /// The patch as JSON.
    pub fn as_json(&self) -> &Json {
        &self.0
    }
}

impl TryFrom<Json> for Patch {
    type Error = PatchError;

    fn try_from(json: Json) -> Result<Self, PatchError> {
        patch::check(json.as_str())?;
        Ok(Self(json))
    }
}

impl<'de> Deserialize<'de> for Patch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Json::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
    }
}
