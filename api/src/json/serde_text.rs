//! Carries a value's text through serde_json unchanged.
//!
//! serde_json marks raw text with a private key, and refuses any object that starts with that key.
//! It is still JSON that a user may store, and one such section must not break every reader.

use std::borrow::Cow;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser::SerializeStruct,
};
use serde_json::value::RawValue;

use super::Json;

const PRIVATE_KEY: &str = "$serde_json::private::RawValue";
/// The start of that key in JSON, and another spelling of it that serde_json lets through.
const PLAIN: &str = r#""$serde_json::"#;
const DISGUISED: &str = r#""\u0024serde_json\u003A\u003a"#;

fn respell<'a>(text: &'a str, from: &str, to: &str) -> Cow<'a, str> {
    if text.contains(from) { text.replace(from, to).into() } else { text.into() }
}

/// Like `serde_json::from_slice`, for a type that holds [`Json`] values. It takes every value that
/// Waypost does, which serde_json alone does not.
pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, serde_json::Error> {
    serde_json::from_str(&respell(str::from_utf8(bytes).map_err(de::Error::custom)?, PLAIN, DISGUISED))
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse_envelope(respell(raw.get(), DISGUISED, PLAIN).as_bytes()).map_err(de::Error::custom)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(raw) = serde_json::from_str::<&RawValue>(self.as_str()) {
            return raw.serialize(serializer);
        }
        // What `RawValue` itself does.
        let mut raw = serializer.serialize_struct(PRIVATE_KEY, 1)?;
        raw.serialize_field(PRIVATE_KEY, self.as_str())?;
        raw.end()
    }
}
