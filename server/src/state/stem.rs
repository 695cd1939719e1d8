//! Selects names by their first bytes, as Consul's API does. A `Prefix` selects whole segments.

use std::ops::Bound;

use waypost_api::Standard;

/// A range of names.
pub(crate) type NameRange = (Bound<String>, Bound<String>);

/// The first bytes of some names: `app` selects `app`, `app/a` and `app2`.
///
/// A stem with no slash leaves out the standard sections. Otherwise deleting "all keys" would delete every service.
#[derive(Clone, Copy)]
pub(crate) struct Stem<'a>(pub(crate) &'a str);

impl<'a> Stem<'a> {
    pub(crate) fn matches(self, name: &str) -> bool {
        name.starts_with(self.0) && (self.0.contains('/') || Standard::of(name).is_none())
    }

    /// Returns the longest prefix of whole segments that covers the stem. It is empty at the top level.
    pub(crate) fn parent(self) -> &'a str {
        self.0.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    /// Returns the matching names as ascending, disjoint ranges.
    pub(crate) fn ranges(self) -> Vec<NameRange> {
        let mut ranges = Vec::new();
        let mut start = self.0.to_owned();
        for root in Standard::ROOTS.iter().filter(|root| root.starts_with(self.0)) {
            ranges.push((Bound::Included(start), Bound::Excluded(format!("{root}/"))));
            // '0' is the byte after '/'.
            start = format!("{root}0");
        }
        ranges.push((Bound::Included(start), self.end()));
        ranges
    }

    /// Returns the first text after all that start with the stem.
    fn end(self) -> Bound<String> {
        let mut end = self.0.to_owned();
        while let Some(last) = end.pop() {
            if let Some(next) = (last..=char::MAX).nth(1) {
                end.push(next);
                return Bound::Excluded(end);
            }
        }
        Bound::Unbounded
    }
}

/// Borrows a range in the form that a map of names takes.
pub(super) fn bounds((start, end): &NameRange) -> (Bound<&str>, Bound<&str>) {
    (start.as_ref().map(String::as_str), end.as_ref().map(String::as_str))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_ranges_of_a_stem_hold_exactly_the_names_that_it_matches() {
        let firsts = [
            "a",
            "acks",
            "acks-",
            "s",
            "services",
            "services2",
            "\u{d7ff}",
            "\u{10ffff}",
            "z",
        ];
        let paths = |first| ["/a", "/a/b", "/ab", "/\u{10ffff}x"].map(|rest| format!("{first}{rest}"));
        let names: BTreeSet<String> = firsts.into_iter().flat_map(paths).chain(["a".into()]).collect();
        let stems = names
            .iter()
            .flat_map(|name| name.char_indices().map(|(at, _)| &name[..at]));
        for stem in stems.map(Stem) {
            let ranges = stem.ranges();
            let walked = ranges.iter().flat_map(|range| names.range::<str, _>(bounds(range)));
            assert!(walked.eq(names.iter().filter(|name| stem.matches(name))), "{}", stem.0);
        }
        assert!(!Stem("").matches("services/a/b") && Stem("services/").matches("services/a/b"));
    }
}
