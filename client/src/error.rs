//! What can go wrong.

use waypost_api::{Code, NameError, Problem};

/// Why a call failed. For a write, [`Error::may_have_applied`] says what became of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong, such as a name or an endpoint. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The group refused the request, and would refuse it again.
    #[error("{0}")]
    Refused(Box<Problem>),
    /// No member served the call in time. Check the endpoints, or raise
    /// [`ClientBuilder::timeout`](crate::ClientBuilder::timeout).
    #[error("Waypost is unavailable: {0}")]
    Unavailable(String),
    /// A member may have taken the write, and none has said what became of it.
    #[error("the write may or may not have applied: {0}")]
    OutcomeUnknown(String),
    /// A value does not parse as the type that it was asked for as.
    #[error("{0}")]
    Decode(String),
    /// A file of the client's could not be read or written, or holds something else.
    #[error("{0}")]
    File(String),
}

impl Error {
    /// The code of a refusal.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
    }

    /// Whether the write that failed may have applied, or may yet. If not, it certainly did not.
    pub fn may_have_applied(&self) -> bool {
        matches!(self, Self::OutcomeUnknown(_))
    }
}

/// Parses a name or a prefix that the user gave.
pub(crate) fn parse_name<T: std::str::FromStr<Err = NameError>>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|why| Error::Invalid(format!("{text:?} is not a name: {why}")))
}
