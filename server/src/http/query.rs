//! Reads names and parameters from a URL, strictly: whatever is not understood is refused.

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::http::Uri;
use percent_encoding::percent_decode_str;
use waypost_api::{Code, NameError, Prefix};

use crate::{limits::PREFIXES, refusal::Refusal};

/// A user's text as an error message shows it: quoted, escaped, and not too long.
pub(super) fn shown(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(200)])
}

/// `None` for a stray `%`, or for bytes that are not UTF-8.
fn decode(text: &str) -> Option<String> {
    let escapes_hold = text
        .split('%')
        .skip(1)
        .all(|rest| rest.as_bytes().first_chunk::<2>().is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)));
    percent_decode_str(text).decode_utf8().ok().filter(|_| escapes_hold).map(Into::into)
}

/// Parses a name or a prefix.
/// The lease, member or token in a path. None has anything that needs escaping, so the rest is simply not found.
pub(super) fn path_id(uri: &Uri) -> &str {
    let id = uri.path().split('/').nth(3).unwrap_or_default();
    &id[..id.floor_char_boundary(300)]
}

pub(super) fn name<T: FromStr<Err = NameError>>(text: &str) -> Result<T, Refusal> {
    name_with(text, str::parse)
}

pub(super) fn name_with<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, NameError>) -> Result<T, Refusal> {
    parse(text).map_err(|error| Refusal::new(Code::InvalidName, format!("{} is not a name: {error}", shown(text))))
}

/// What follows `/v1/{route}/` in the path, decoded once.
pub(super) fn path_tail(uri: &Uri) -> Result<String, Refusal> {
    let tail = uri.path().splitn(4, '/').nth(3).unwrap_or_default();
    decode(tail).ok_or_else(|| {
        Refusal::new(Code::InvalidName, format!("{} is not percent-encoded UTF-8; write a % as %25", shown(tail)))
    })
}

/// A handler takes the parameters that it knows, and [`Query::finish`] refuses the rest.
pub(super) struct Query {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Query {
    pub(super) fn parse(uri: &Uri) -> Result<Self, Refusal> {
        let pair = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let decoded = decode(&key.replace('+', " ")).zip(decode(&value.replace('+', " ")));
            decoded.ok_or_else(|| {
                Refusal::invalid(format!("the parameter {} is not percent-encoded UTF-8; write a % as %25", shown(key)))
            })
        };
        let pairs = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(pair)
            .collect::<Result<_, _>>()?;
        Ok(Self { pairs, known: Vec::new() })
    }

    pub(super) fn all(&mut self, key: &'static str) -> Vec<String> {
        if self.pairs.is_empty() {
            return Vec::new();
        }
        self.known.push(key);
        self.pairs.extract_if(.., |(given, _)| given == key).map(|(_, value)| value).collect()
    }

    pub(super) fn text(&mut self, key: &'static str) -> Result<Option<String>, Refusal> {
        let mut values = self.all(key);
        if values.len() > 1 {
            Err(Refusal::invalid(format!("the parameter {key} is given more than once")))
        } else {
            Ok(values.pop())
        }
    }

    pub(super) fn parsed<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Refusal> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        parse(&text).map(Some).map_err(|why| Refusal::invalid(format!("{key}={} is not valid: {why}", shown(&text))))
    }

    pub(super) fn flag(&mut self, key: &'static str) -> Result<Option<bool>, Refusal> {
        self.parsed(key, |text| text.parse().map_err(|_| "use true or false"))
    }

    pub(super) fn number(
        &mut self,
        key: &'static str,
        range: std::ops::RangeInclusive<u64>,
    ) -> Result<Option<u64>, Refusal> {
        self.parsed(key, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub(super) fn duration(
        &mut self,
        key: &'static str,
        range: std::ops::RangeInclusive<Duration>,
    ) -> Result<Option<Duration>, Refusal> {
        self.parsed(key, |text| match crate::duration::parse(text) {
            Ok(duration) if range.contains(&duration) => Ok(duration),
            Ok(_) => Err(format!(
                "use {} to {}",
                humantime::format_duration(*range.start()),
                humantime::format_duration(*range.end())
            )),
            Err(why) => Err(why.into()),
        })
    }

    pub(super) fn prefixes(&mut self) -> Result<Vec<Prefix>, Refusal> {
        let given = self.all("prefix");
        if given.len() > PREFIXES {
            return Err(Refusal::too_large("the request", PREFIXES, "prefixes"));
        }
        given.iter().map(|text| name(text)).collect()
    }

    pub(super) fn finish(self) -> Result<(), Refusal> {
        let Some((key, _)) = self.pairs.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(Refusal::invalid(format!("unknown query parameter {}; this route takes {known}", shown(key))))
    }
}
