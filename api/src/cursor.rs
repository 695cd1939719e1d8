//! Positions in a group's sequence of commits.

use std::{cmp::Ordering, fmt, str::FromStr};

/// Names one unbroken sequence of commits. It is drawn at random when a group is founded, restored or recovered.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Epoch(u64);

impl Epoch {
    /// The epoch made of the low 48 bits of `bits`.
    #[doc(hidden)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits & 0xffff_ffff_ffff)
    }

    /// The epoch as a number.
    #[doc(hidden)]
    pub const fn to_bits(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The state after one commit, written `EPOCH-N`.
///
/// Cursors are ordered only within an epoch: across epochs, `<` and `>=` are both false.
///
/// ```
/// # use waypost_api::Cursor;
/// let cursor: Cursor = "7f3a9c21d04e-42".parse()?;
/// assert!(cursor < cursor.at(43));
/// # Ok::<(), waypost_api::CursorError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, description = "The state after one commit: `EPOCH-N`, such as `7f3a9c21d04e-42`."))]
pub struct Cursor((Epoch, u64));

impl Cursor {
    /// The state after commit number `commit` of `epoch`.
    pub const fn new(epoch: Epoch, commit: u64) -> Self {
        Self((epoch, commit))
    }

    /// The epoch that this cursor belongs to.
    pub const fn epoch(self) -> Epoch {
        self.0.0
    }

    /// The number of the last commit included. It is also the version of what that commit wrote.
    pub const fn commit(self) -> u64 {
        self.0.1
    }

    /// Another position in the same epoch.
    #[must_use]
    pub const fn at(self, commit: u64) -> Self {
        Self::new(self.epoch(), commit)
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.epoch() == other.epoch()).then(|| self.commit().cmp(&other.commit()))
    }
}

/// The text is not a cursor.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a cursor is 12 hex digits, a dash and a number, such as 7f3a9c21d04e-42")]
#[non_exhaustive]
pub struct CursorError;

impl FromStr for Cursor {
    type Err = CursorError;

    fn from_str(text: &str) -> Result<Self, CursorError> {
        let (epoch, commit) = text.split_once('-').ok_or(CursorError)?;
        let well_formed = epoch.len() == 12
            && epoch.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
            && commit.bytes().all(|b| b.is_ascii_digit());
        match (u64::from_str_radix(epoch, 16), commit.parse()) {
            (Ok(epoch), Ok(commit)) if well_formed => Ok(Self::new(Epoch(epoch), commit)),
            _ => Err(CursorError),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch(), self.commit())
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

crate::as_text::serde_as_text!(Cursor);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for text in ["000000000000-0", "7f3a9c21d04e-42", "ffffffffffff-18446744073709551615"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in [
            "",
            "42",
            "7f3a9c21d04e-",
            "7f3a9c21d04-1",
            "+f3a9c21d04e-1",
            "7f3a9c21d04e-+1",
            "7F3A9C21D04E-1",
            "7f3a9c21d04e-18446744073709551616",
        ] {
            assert_eq!(text.parse::<Cursor>(), Err(CursorError), "{text}");
        }
    }

    #[test]
    fn cursors_of_two_epochs_have_no_order() {
        let a = Cursor::new(Epoch(1), 1);
        let b = Cursor::new(Epoch(2), 2);
        assert_eq!(a.partial_cmp(&b), None);
        assert!(a < a.at(2));
    }
}
