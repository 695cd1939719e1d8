//! Section names, and the prefixes that select them.

use std::{borrow::Borrow, fmt, ops::Bound, str::FromStr};

use smol_str::SmolStr;

use crate::limits::NAME_BYTES;

/// The name of a section: 1 to 512 bytes of UTF-8 in `/`-separated segments, compared byte for
/// byte.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, example = "config/limits"))]
pub struct Name(
    // A short name is stored inline, so a search among names follows no pointers.
    SmolStr,
);

/// Why some text is not a name or a prefix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The text is empty.
    #[error("a name cannot be empty")]
    Empty,
    /// The text is over 512 bytes.
    #[error("a name is at most {NAME_BYTES} bytes")]
    TooLong,
    /// A slash leads, trails or is doubled.
    #[error("a name cannot have an empty segment: remove the leading, trailing or doubled slash")]
    EmptySegment,
    /// A segment is `.` or `..`, which URLs cannot carry.
    #[error("a segment cannot be . or ..")]
    DotSegment,
    /// The text has a control character.
    #[error("a name cannot have a control character")]
    Control,
    /// A segment starts or ends with white space.
    #[error("a segment cannot start or end with white space")]
    WhiteSpace,
    /// The first segment starts with `_`.
    #[error("names that start with _ are reserved")]
    Reserved,
    /// The text must be one segment, and has a slash.
    #[error("this name is one segment, so it cannot have a slash")]
    Slash,
}

impl Name {
    /// Wraps text that was checked when it was first written, perhaps by another release.
    #[doc(hidden)]
    pub fn trusted(text: &str) -> Self {
        Self(text.into())
    }

    /// Checks that `text` can be one segment after the first, as the name of a service, an
    /// endpoint, a cluster, a replicaset, an instance or a subscriber must.
    pub fn check_segment(text: &str) -> Result<(), NameError> {
        if text.is_empty() {
            return Err(NameError::Empty);
        }
        if text.contains('/') {
            return Err(NameError::Slash);
        }
        format!("x/{text}").parse::<Self>().map(drop)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text of every prefix that matches this name, from `""` to the name itself.
    #[doc(hidden)]
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        let parents = self.0.match_indices('/').map(|(at, _)| &self.0[..at]);
        std::iter::once("").chain(parents).chain([self.as_str()])
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if text.is_empty() {
            return Err(NameError::Empty);
        }
        if text.len() > NAME_BYTES {
            return Err(NameError::TooLong);
        }
        if text.contains(char::is_control) {
            return Err(NameError::Control);
        }
        if text.starts_with('_') {
            return Err(NameError::Reserved);
        }
        for segment in text.split('/') {
            match segment {
                "" => return Err(NameError::EmptySegment),
                "." | ".." => return Err(NameError::DotSegment),
                _ if segment.trim().len() != segment.len() => return Err(NameError::WhiteSpace),
                _ => {}
            }
        }
        Ok(Self(text.into()))
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::as_text::serde_as_text!(Name);

/// Whole leading segments of a name. `app` (or `app/`) matches `app` and `app/x`, never `app2`.
/// The empty prefix, which is the default, matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Prefix(Option<Name>);

impl Prefix {
    /// The prefix as text, with no trailing slash.
    pub fn as_str(&self) -> &str {
        self.0.as_ref().map_or("", Name::as_str)
    }

    /// Whether `name` is this prefix or lies under it.
    pub fn matches(&self, name: &str) -> bool {
        Self::text_matches(self.as_str(), name)
    }

    /// Like [`Prefix::matches`], for a prefix that is held as the text from [`Prefix::as_str`].
    #[doc(hidden)]
    pub fn text_matches(prefix: &str, name: &str) -> bool {
        prefix.is_empty()
            || name
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl From<Name> for Prefix {
    fn from(name: Name) -> Self {
        Self(Some(name))
    }
}

impl FromStr for Prefix {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match text {
            "" => Ok(Self(None)),
            "/" => Err(NameError::EmptySegment),
            _ => text.strip_suffix('/').unwrap_or(text).parse::<Name>().map(Self::from),
        }
    }
}

impl AsRef<str> for Prefix {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

crate::as_text::serde_as_text!(Prefix);

/// A set of prefixes, sorted, of which none lies under another. Collecting no prefixes at all
/// gives the set that matches everything, as a request without `prefix=` does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Prefixes {
    /// The prefixes, sorted. The list is never empty, and none of them lies under another.
    prefixes: Box<[Prefix]>,
    /// The prefixes that match only the names below them, and not their own.
    below_only: Box<[Prefix]>,
}

impl Prefixes {
    /// The prefixes, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Prefix> {
        self.prefixes.iter()
    }

    /// Makes each prefix that `is_hidden` picks match only the names below it.
    #[doc(hidden)]
    pub fn hiding(self, is_hidden: impl Fn(&Prefix) -> bool) -> Self {
        Self {
            below_only: self.iter().filter(|prefix| is_hidden(prefix)).cloned().collect(),
            ..self
        }
    }

    /// Whether any of the prefixes matches `name`.
    pub fn matches(&self, name: &Name) -> bool {
        if self.below_only.iter().any(|prefix| prefix.as_str() == name.as_str()) {
            return false;
        }
        match &*self.prefixes {
            [only] => only.matches(name.as_str()),
            all => name
                .ancestors()
                .any(|text| all.binary_search_by(|p| p.as_str().cmp(text)).is_ok()),
        }
    }

    /// The matching names as ascending, disjoint ranges, for walking a map that is sorted by name.
    ///
    /// A prefix is two ranges and not one, because `app-x` sorts between `app` and `app/x`.
    #[doc(hidden)]
    pub fn ranges(&self) -> Vec<(Bound<String>, Bound<String>)> {
        let mut ranges = Vec::new();
        for prefix in &self.prefixes {
            if prefix.0.is_none() {
                return vec![(Bound::Unbounded, Bound::Unbounded)];
            }
            if !self.below_only.contains(prefix) {
                ranges.push((prefix.to_string(), Bound::Included(prefix.to_string())));
            }
            // '0' is the byte after '/'.
            ranges.push((format!("{prefix}/"), Bound::Excluded(format!("{prefix}0"))));
        }
        ranges.sort_by(|a, b| a.0.cmp(&b.0));
        ranges
            .into_iter()
            .map(|(start, end)| (Bound::Included(start), end))
            .collect()
    }
}

impl Default for Prefixes {
    fn default() -> Self {
        Prefix::default().into()
    }
}

impl From<Prefix> for Prefixes {
    fn from(prefix: Prefix) -> Self {
        Self {
            prefixes: Box::new([prefix]),
            below_only: Box::default(),
        }
    }
}

impl FromIterator<Prefix> for Prefixes {
    fn from_iter<I: IntoIterator<Item = Prefix>>(prefixes: I) -> Self {
        let mut sorted: Vec<Prefix> = prefixes.into_iter().collect();
        sorted.sort();
        let mut kept: Vec<Prefix> = Vec::new();
        for prefix in sorted {
            if !kept.iter().any(|wider| wider.matches(prefix.as_str())) {
                kept.push(prefix);
            }
        }
        if kept.is_empty() {
            Self::default()
        } else {
            Self {
                prefixes: kept.into(),
                below_only: Box::default(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_bad_name_gets_its_cause() {
        let long = "é".repeat(257);
        let cases = [
            ("", NameError::Empty),
            (&long, NameError::TooLong),
            ("a//b", NameError::EmptySegment),
            ("/a", NameError::EmptySegment),
            ("a/", NameError::EmptySegment),
            ("a/../b", NameError::DotSegment),
            (".", NameError::DotSegment),
            ("a\nb", NameError::Control),
            ("a\u{85}b", NameError::Control),
            ("a/ b", NameError::WhiteSpace),
            ("a\u{a0}/b", NameError::WhiteSpace),
            ("_a/b", NameError::Reserved),
        ];
        for (text, cause) in cases {
            assert_eq!(text.parse::<Name>(), Err(cause), "{text:?}");
        }
        for text in ["a b", "a/_b", "...", "a%2Fb", &long[2..]] {
            assert_eq!(text.parse::<Name>().unwrap().as_str(), text);
        }
    }

    #[test]
    fn a_prefix_matches_whole_segments() {
        for text in ["app", "app/"] {
            let prefix: Prefix = text.parse().unwrap();
            assert_eq!(
                ["app", "app/x", "app2", "ap"].map(|n| prefix.matches(n)),
                [true, true, false, false]
            );
        }
    }

    #[test]
    fn ranges_and_matching_agree_with_trying_each_prefix() {
        let mut rng = fastrand::Rng::with_seed(1);
        let name = |rng: &mut fastrand::Rng| -> Name {
            let segments: Vec<_> = (0..rng.usize(1..4))
                .map(|_| rng.choice(["a", "a-", "a0", "a.b", "b"]).unwrap())
                .collect();
            segments.join("/").parse().unwrap()
        };
        let names: BTreeSet<Name> = (0..300).map(|_| name(&mut rng)).collect();
        for _ in 0..500 {
            let given: Vec<Prefix> = (0..rng.usize(0..5)).map(|_| name(&mut rng).into()).collect();
            let prefixes: Prefixes = given.iter().cloned().collect();
            let expected: Vec<_> = names
                .iter()
                .filter(|n| given.is_empty() || given.iter().any(|p| p.matches(n.as_str())))
                .collect();
            assert_eq!(
                names.iter().filter(|n| prefixes.matches(n)).collect::<Vec<_>>(),
                expected
            );
            let mut walked = Vec::new();
            for (start, end) in prefixes.ranges() {
                walked.extend(
                    names.range::<str, _>((start.as_ref().map(String::as_str), end.as_ref().map(String::as_str))),
                );
            }
            assert_eq!(walked, expected);
        }
    }
}
