//! The filter `tojson`.

use minijinja::{
    Error, ErrorKind, Value,
    value::{Kwargs, ValueKind},
};
use waypost_api::{Json, JsonError, limits::VALUE_DEPTH};

use super::values::{Spelled, defined_text};

const MAX_INDENT: usize = 16;

/// Encodes `value` as JSON. Unlike the library's filter, it keeps numbers' digits and refuses a misspelt field. Its
/// text is safe inside HTML, as Jinja's is.
pub(super) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    options.assert_all_used()?;
    let json = to_json(value)?;
    let mut text = match indent {
        None => json.to_string(),
        Some(width) => {
            let reindent = |line: &str| {
                let level = (line.len() - line.trim_start().len()) / 2;
                " ".repeat(level * width.min(MAX_INDENT)) + line.trim_start()
            };
            json.pretty().lines().map(reindent).collect::<Vec<_>>().join("\n")
        }
    };
    for mark in ['<', '>', '&', '\''] {
        text = text.replace(mark, &format!("\\u{:04x}", mark as u32));
    }
    Ok(text)
}

/// Converts a template's value to JSON, with its numbers' digits.
pub(super) fn to_json(value: &Value) -> Result<Json, Error> {
    compact(value, 0)?.parse().map_err(|error: JsonError| {
        Error::new(
            ErrorKind::InvalidOperation,
            format!("it cannot be JSON: {}", error.reason),
        )
    })
}

fn compact(value: &Value, depth: usize) -> Result<String, Error> {
    let list = |item: &dyn Fn(Value) -> Result<String, Error>| {
        Ok::<_, Error>(value.try_iter()?.map(item).collect::<Result<Vec<_>, _>>()?.join(","))
    };
    let string = |value: &Value| defined_text(value).map(|text| Json::string(&text).to_string());
    match value.kind() {
        _ if depth > VALUE_DEPTH => Err(Error::new(
            ErrorKind::InvalidOperation,
            "it is nested too deeply for JSON",
        )),
        _ if Spelled::is(value) => defined_text(value),
        ValueKind::Bool | ValueKind::None | ValueKind::Number => defined_text(value),
        ValueKind::Seq | ValueKind::Iterable => Ok(format!("[{}]", list(&|item| compact(&item, depth + 1))?)),
        ValueKind::Map => {
            let member = |key: Value| {
                Ok(format!(
                    "{}:{}",
                    string(&key)?,
                    compact(&value.get_item(&key)?, depth + 1)?
                ))
            };
            Ok(format!("{{{}}}", list(&member)?))
        }
        _ => string(value),
    }
}
