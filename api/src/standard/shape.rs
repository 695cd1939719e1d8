//! Checks a value against the shape that it should have, and collects every fault with its path.
//!
//! serde would stop at the first fault, and name no path.

use crate::{
    Address, FieldError, Name,
    json::tree::{child_path, items, members, unquote},
    limits::{BUCKETS, NAME_BYTES},
};

/// The most faults that are reported. That is more than anybody reads, and few enough for one
/// answer.
const MAX_ERRORS: usize = 1000;

#[derive(Default)]
pub(super) struct Errors(pub(super) Vec<FieldError>);

impl Errors {
    pub(super) fn add(&mut self, path: &str, message: impl Into<String>) {
        if self.0.len() < MAX_ERRORS {
            self.0.push(FieldError::new(path, message));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Any,
    Text,
    Boolean,
    /// A whole number between these two bounds, inclusive.
    Whole(u64, u64),
    /// Any number from 0 up.
    Amount,
    Address,
    /// Text that can be one segment of a name.
    Segment,
    OneOf(&'static [&'static str]),
    BucketRange,
    List(&'static Shape),
    /// An object with any keys. The first shape is that of its keys, and the second that of its
    /// values.
    Map(&'static Shape, &'static Shape),
    /// An object with these fields. Every such object also takes a free-form `meta` object.
    Object(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    name: &'static str,
    shape: Shape,
    is_required: bool,
}

pub(super) const fn required(name: &'static str, shape: Shape) -> Field {
    Field {
        name,
        shape,
        is_required: true,
    }
}

pub(super) const fn optional(name: &'static str, shape: Shape) -> Field {
    Field {
        name,
        shape,
        is_required: false,
    }
}

/// Returns the path of the member `quoted_key` of the object at `path`. A key that is longer than
/// any name is cut short, since every path below it repeats it.
pub(super) fn path_to(path: &str, quoted_key: &str) -> String {
    if quoted_key.len() <= NAME_BYTES + 2 {
        return child_path(path, quoted_key);
    }
    let key = unquote(quoted_key);
    child_path(
        path,
        crate::Json::string(&key[..key.floor_char_boundary(NAME_BYTES)]).as_str(),
    )
}

/// Returns the contents of `json`, if it is a string.
pub(super) fn text(json: &str) -> Option<String> {
    json.starts_with('"').then(|| unquote(json).into_owned())
}

/// Returns `json` as a number, if it is one and is not negative. It is parsed by serde, so that
/// whatever passes here also deserializes.
pub(super) fn amount(json: &str) -> Option<f64> {
    serde_json::from_str(json).ok().filter(|number: &f64| *number >= 0.0)
}

/// Returns `; did you mean "x"?`, if one of `known` is close to `given`.
pub(super) fn suggestion<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let given = given.get(..given.floor_char_boundary(64))?.to_lowercase();
    let scored = known.filter(|known| known.len() <= 128).take(256).map(|known| {
        (
            strsim::normalized_damerau_levenshtein(&given, &known.to_lowercase()),
            known,
        )
    });
    let (_, closest) = scored
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("; did you mean {closest:?}?"))
}

impl Shape {
    pub(super) fn check(self, path: &str, json: &str, errors: &mut Errors) {
        let whole = |json: &str, least: u64, most: u64| {
            json.parse::<u64>()
                .ok()
                .filter(|number| (least..=most).contains(number))
        };
        let expected = match self {
            Self::Text if !json.starts_with('"') => "a string".into(),
            Self::Boolean if !matches!(json, "true" | "false") => "true or false".into(),
            Self::Whole(least, most) if whole(json, least, most).is_none() => {
                format!("a whole number from {least} to {most}")
            }
            Self::Amount if amount(json).is_none() => "a number that is not negative".into(),
            Self::Address => match text(json).and_then(|text| text.parse::<Address>().ok()) {
                None => "host:port, with an IPv6 host in brackets".into(),
                Some(address) if address.is_unspecified() => {
                    "an address that clients can dial, and 0.0.0.0 and [::] are only for listening".into()
                }
                Some(_) => return,
            },
            Self::Segment if text(json).is_none_or(|text| Name::check_segment(&text).is_err()) => {
                "a name with no slash, no control character, and no white space at its ends".into()
            }
            Self::OneOf(words) if text(json).is_none_or(|text| !words.contains(&&*text)) => {
                format!("one of {}", words.join(", "))
            }
            Self::BucketRange => {
                let ends: Vec<_> = items(json).take(3).map(|end| whole(end, 1, BUCKETS.into())).collect();
                if json.starts_with('[') && matches!(ends[..], [Some(first), Some(last)] if first <= last) {
                    return;
                }
                format!("[first, last], in that order, with buckets from 1 to {BUCKETS}")
            }
            Self::List(_) if !json.starts_with('[') => "an array".into(),
            Self::Map(..) | Self::Object(_) if !json.starts_with('{') => "an object".into(),
            Self::List(item) => {
                for (at, json) in items(json).enumerate() {
                    item.check(&format!("{path}/{at}"), json, errors);
                }
                return;
            }
            Self::Map(keys, values) => {
                for (key, json) in members(json) {
                    let path = path_to(path, key);
                    keys.check(&path, key, errors);
                    values.check(&path, json, errors);
                }
                return;
            }
            Self::Object(fields) => return check_fields(fields, path, json, errors),
            _ => return,
        };
        errors.add(path, format!("must be {expected}"));
    }
}

fn check_fields(fields: &[Field], path: &str, object: &str, errors: &mut Errors) {
    let names = || fields.iter().map(|field| field.name).chain(["meta"]);
    let mut missing: Vec<&str> = fields
        .iter()
        .filter(|field| field.is_required)
        .map(|field| field.name)
        .collect();
    for (quoted, json) in members(object) {
        let key = unquote(quoted);
        let path = path_to(path, quoted);
        missing.retain(|name| *name != key);
        match fields.iter().find(|field| field.name == key) {
            Some(field) => field.shape.check(&path, json, errors),
            None if key == "meta" && json.starts_with('{') => {}
            None if key == "meta" => errors.add(&path, "must be an object"),
            None => {
                let known = || format!("; the fields here are {}", names().collect::<Vec<_>>().join(", "));
                errors.add(
                    &path,
                    format!("unknown field{}", suggestion(&key, names()).unwrap_or_else(known)),
                );
            }
        }
    }
    for name in missing {
        errors.add(&format!("{path}/{name}"), "is required");
    }
}
