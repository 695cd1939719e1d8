//! Converts between the bytes of a Consul key and the JSON of its section.
//!
//! Text is a JSON string. Bytes that are not UTF-8 are `{"$bytes":"BASE64"}`. Any other JSON reads as its own text.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use waypost_api::Json;

const BYTES_START: &str = r#"{"$bytes":""#;
const BYTES_END: &str = r#""}"#;

pub(crate) fn value_of_bytes(bytes: &[u8]) -> Json {
    match str::from_utf8(bytes) {
        Ok(text) => Json::string(text),
        Err(_) => Json::trusted(&format!("{BYTES_START}{}{BYTES_END}", BASE64_STANDARD.encode(bytes))),
    }
}

pub(crate) fn bytes_of_value(value: &Json) -> Cow<'_, [u8]> {
    let json = value.as_str();
    let decoded = if json.starts_with('"') {
        value.decode::<String>().ok().map(String::into_bytes)
    } else {
        base64_in(json).and_then(|text| BASE64_STANDARD.decode(text).ok())
    };
    decoded.map_or(json.as_bytes().into(), Cow::Owned)
}

fn base64_in(json: &str) -> Option<&str> {
    json.strip_prefix(BYTES_START)?.strip_suffix(BYTES_END)
}

/// Whether `value` reads as its own JSON text.
fn is_structured(value: &Json) -> bool {
    !value.as_str().starts_with('"') && base64_in(value.as_str()).is_none()
}

/// Returns the JSON that the string `text` holds, if the section should have that in its place.
///
/// That is so if the `present` value is structured, so that its readers and its schema still get what they expect. A new
/// section that `has_rules` takes an object or an array too.
pub(super) fn as_structured(text: &Json, present: Option<&Json>, has_rules: bool) -> Option<Json> {
    if !present.map_or(has_rules, is_structured) {
        return None;
    }
    let parsed: Json = text.decode::<String>().ok()?.parse().ok()?;
    let is_container = parsed.as_str().starts_with(['{', '[']);
    (is_structured(&parsed) && (present.is_some() || is_container)).then_some(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_read_back_unless_they_are_json_over_json() {
        let structured: Json = "{}".parse().unwrap();
        let cases: [&[u8]; 7] = [
            b"",
            b"a\0\n",
            b"\xef\xbb\xbfa",
            b"\xff",
            b"\"a\"",
            br#"{"$bytes":"/w=="}"#,
            b"1.10",
        ];
        for bytes in cases {
            let value = value_of_bytes(bytes);
            assert_eq!(bytes_of_value(&value), bytes);
            let over_json = as_structured(&value, Some(&structured), false).unwrap_or(value);
            assert_eq!(bytes_of_value(&over_json), bytes);
        }
        let spaced = value_of_bytes(b"{ \"a\": 1 }");
        let stored = |present, has_rules| as_structured(&spaced, present, has_rules).map(|it| it.to_string());
        assert_eq!(stored(Some(&structured), false).as_deref(), Some(r#"{"a":1}"#));
        assert_eq!(stored(None, true).as_deref(), Some(r#"{"a":1}"#));
        let binary = value_of_bytes(b"\xff");
        assert_eq!(
            [
                stored(None, false),
                stored(Some(&spaced), true),
                stored(Some(&binary), true)
            ],
            [None, None, None]
        );
    }
}
