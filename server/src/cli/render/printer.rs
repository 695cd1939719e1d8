//! A template's values as text, with the digits that they were stored with.

use std::collections::HashMap;

use minijinja::{Error, ErrorKind, Value, value::ValueKind};
use waypost_api::Json;

use crate::limits::VALUE_DEPTH;

#[derive(Default)]
pub(super) struct Printer {
    /// How each decimal was written, by its bits, so that 1.10 counts as a number and prints as it was.
    spellings: HashMap<u64, Option<String>>,
}

impl Printer {
    pub(super) fn number(&mut self, text: &str) -> Value {
        let whole = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<i128>().map(Value::from));
        whole.unwrap_or_else(|_| {
            let number = text.parse::<f64>().unwrap_or_default();
            let spelling = self.spellings.entry(number.to_bits()).or_insert_with(|| Some(text.into()));
            spelling.take_if(|other| other != text);
            number.into()
        })
    }

    /// Jinja's `True` and `None` are no use in most files.
    pub(super) fn text(&self, value: &Value) -> Result<String, Error> {
        let spelling = || self.spellings.get(&f64::try_from(value.clone()).ok()?.to_bits())?.clone();
        Ok(match value.kind() {
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::None => "null".into(),
            ValueKind::Number if !value.is_integer() => spelling().unwrap_or_else(|| value.to_string()),
            _ => value.to_string(),
        })
    }

    /// For a value that is passed on, where nothing else would notice that it is missing.
    pub(super) fn defined_text(&self, value: &Value) -> Result<String, Error> {
        if value.is_undefined() {
            return Err(Error::new(
                ErrorKind::UndefinedError,
                "a field is undefined; check its spelling, or use default",
            ));
        }
        self.text(value)
    }

    /// It is safe inside HTML too, as Jinja's is.
    pub(super) fn json(&self, value: &Value, indent: Option<usize>) -> Result<String, Error> {
        let invalid = |why| Error::new(ErrorKind::InvalidOperation, format!("it cannot be JSON: {why}"));
        let json: Json =
            self.compact(value, 0)?.parse().map_err(|error: waypost_api::JsonError| invalid(error.reason))?;
        let text = indent.map_or_else(
            || json.to_string(),
            |width| {
                let reindent = |line: &str| {
                    " ".repeat((line.len() - line.trim_start().len()) / 2 * width.min(16)) + line.trim_start()
                };
                json.pretty().lines().map(reindent).collect::<Vec<_>>().join("\n")
            },
        );
        Ok(['<', '>', '&', '\'']
            .iter()
            .fold(text, |text, &mark| text.replace(mark, &format!("\\u{:04x}", mark as u32))))
    }

    fn compact(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let list = |item: &dyn Fn(Value) -> Result<String, Error>| {
            Ok::<_, Error>(value.try_iter()?.map(item).collect::<Result<Vec<_>, _>>()?.join(","))
        };
        let string = |value: &Value| self.defined_text(value).map(|text| Json::string(&text).to_string());
        match value.kind() {
            _ if depth > VALUE_DEPTH => {
                Err(Error::new(ErrorKind::InvalidOperation, "it is nested too deeply for JSON"))
            }
            ValueKind::Bool | ValueKind::None | ValueKind::Number => self.text(value),
            ValueKind::Seq | ValueKind::Iterable => Ok(format!("[{}]", list(&|item| self.compact(&item, depth + 1))?)),
            ValueKind::Map => {
                let member =
                    |key: Value| Ok(format!("{}:{}", string(&key)?, self.compact(&value.get_item(&key)?, depth + 1)?));
                Ok(format!("{{{}}}", list(&member)?))
            }
            _ => string(value),
        }
    }
}
