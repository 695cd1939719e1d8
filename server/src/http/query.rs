//! Reads names and parameters from a URL, strictly: whatever is not understood is refused.

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::http::Uri;
use percent_encoding::percent_decode_str;
use waypost_api::{Code, NameError, Prefix};

use crate::{
    error::{ApiError, quoted},
    limits::{MAX_POLL_WAIT, PREFIXES},
};

/// Decodes percent-escapes. Returns `None` for a stray `%`, or for bytes that are not UTF-8.
fn decode(text: &str) -> Option<String> {
    let escapes_hold = text.split('%').skip(1).all(|rest| {
        rest.as_bytes()
            .first_chunk::<2>()
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    });
    if !escapes_hold {
        return None;
    }
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

/// Returns the lease, member or token in a path. It is not decoded, because no valid one needs escaping.
pub(super) fn path_id(uri: &Uri) -> &str {
    let id = uri.path().split('/').nth(3).unwrap_or_default();
    &id[..id.floor_char_boundary(300)]
}

/// Parses a name or a prefix.
pub(super) fn name<T: FromStr<Err = NameError>>(text: &str) -> Result<T, ApiError> {
    name_with(text, str::parse)
}

pub(super) fn name_with<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, NameError>) -> Result<T, ApiError> {
    parse(text).map_err(|error| ApiError::invalid_name(text, error))
}

/// Returns what follows `/v1/{route}/` in the path, decoded once.
pub(super) fn path_tail(uri: &Uri) -> Result<String, ApiError> {
    let tail = uri.path().splitn(4, '/').nth(3).unwrap_or_default();
    decode(tail).ok_or_else(|| {
        ApiError::new(
            Code::InvalidName,
            format!("{} is not percent-encoded UTF-8; write a % as %25", quoted(tail)),
        )
    })
}

/// The parameters of a URL. A handler takes those that it knows, and [`Query::finish`] refuses the rest.
pub(super) struct Query {
    /// The parameters that have not been taken yet.
    pairs: Vec<(String, String)>,
    /// The keys that the handler has asked for, which an error lists.
    known: Vec<&'static str>,
}

impl Query {
    pub(super) fn parse(uri: &Uri) -> Result<Self, ApiError> {
        let pair = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let decoded = decode(&key.replace('+', " ")).zip(decode(&value.replace('+', " ")));
            decoded.ok_or_else(|| {
                ApiError::invalid(format!(
                    "the parameter {} is not percent-encoded UTF-8; write a % as %25",
                    quoted(key)
                ))
            })
        };
        let pairs = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(pair)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            pairs,
            known: Vec::new(),
        })
    }

    pub(super) fn all(&mut self, key: &'static str) -> Vec<String> {
        if self.pairs.is_empty() {
            return Vec::new();
        }
        self.known.push(key);
        self.pairs
            .extract_if(.., |(given, _)| given == key)
            .map(|(_, value)| value)
            .collect()
    }

    pub(super) fn text(&mut self, key: &'static str) -> Result<Option<String>, ApiError> {
        let mut values = self.all(key);
        if values.len() > 1 {
            Err(ApiError::invalid(format!(
                "the parameter {key} is given more than once"
            )))
        } else {
            Ok(values.pop())
        }
    }

    pub(super) fn parsed<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ApiError> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        parse(&text)
            .map(Some)
            .map_err(|why| ApiError::invalid(format!("{key}={} is not valid: {why}", quoted(&text))))
    }

    pub(super) fn flag(&mut self, key: &'static str) -> Result<Option<bool>, ApiError> {
        self.parsed(key, |text| text.parse().map_err(|_| "use true or false"))
    }

    pub(super) fn number(
        &mut self,
        key: &'static str,
        range: std::ops::RangeInclusive<u64>,
    ) -> Result<Option<u64>, ApiError> {
        self.parsed(key, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub(super) fn duration(
        &mut self,
        key: &'static str,
        range: std::ops::RangeInclusive<Duration>,
    ) -> Result<Option<Duration>, ApiError> {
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

    /// Takes the time for which a poll may wait.
    pub(super) fn wait(&mut self) -> Result<Duration, ApiError> {
        Ok(self
            .duration("wait", Duration::ZERO..=MAX_POLL_WAIT)?
            .unwrap_or_default())
    }

    pub(super) fn prefixes(&mut self) -> Result<Vec<Prefix>, ApiError> {
        let given = self.all("prefix");
        if given.len() > PREFIXES {
            return Err(ApiError::too_large("the request", PREFIXES, "prefixes"));
        }
        given.iter().map(|text| name(text)).collect()
    }

    pub(super) fn finish(self) -> Result<(), ApiError> {
        let Some((key, _)) = self.pairs.first() else {
            return Ok(());
        };
        let known = if self.known.is_empty() {
            "none".into()
        } else {
            self.known.join(", ")
        };
        Err(ApiError::invalid(format!(
            "unknown query parameter {}; this route takes {known}",
            quoted(key)
        )))
    }
}
