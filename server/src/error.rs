//! The error with which the server answers a request.

use waypost_api::{ByeReason, Code, JsonError, Name, NameError, PatchError, Problem};

use crate::limits::{MAX_DETAIL_BYTES, NAMED_HOLDERS, TXN_BYTES, TXN_OPS};

/// Quotes a user's text for an error message. It is escaped, and cut to a readable length.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(200)])
}

/// Names the tokens that hold most of a resource, as in `"a" holds 7, "b" holds 2`.
pub(crate) fn largest_holders<'a>(holdings: impl Iterator<Item = (&'a str, u64)>) -> String {
    let mut holdings: Vec<_> = holdings
        .filter(|(name, amount)| !name.is_empty() && *amount > 0)
        .collect();
    holdings.sort_unstable_by_key(|(name, amount)| (std::cmp::Reverse(*amount), *name));
    let named = holdings
        .iter()
        .take(NAMED_HOLDERS)
        .map(|(name, amount)| format!("{name:?} holds {amount}"));
    let list = named.collect::<Vec<_>>().join(", ");
    if list.is_empty() {
        "no token holds any".into()
    } else {
        list
    }
}

/// A [`Problem`] on its way to the caller. It is boxed, so that a `Result` stays small.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ApiError(pub(crate) Box<Problem>);

impl ApiError {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        let mut detail: String = detail.into();
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        Self(Box::new(Problem::new(code, detail)))
    }

    pub(crate) fn code(&self) -> Code {
        self.0.code
    }

    /// Sets the problem's optional fields.
    pub(crate) fn with(mut self, edit: impl FnOnce(&mut Problem)) -> Self {
        edit(&mut self.0);
        self
    }

    pub(crate) fn at_op(self, index: usize) -> Self {
        self.with(|problem| problem.op = Some(index))
    }

    pub(crate) fn about(self, name: &Name) -> Self {
        self.with(|problem| problem.name = Some(name.clone()))
    }

    pub(crate) fn with_limit(self, limit: u64) -> Self {
        self.with(|problem| problem.limit = Some(limit))
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    pub(crate) fn no_section(name: &Name) -> Self {
        Self::new(
            Code::NotFound,
            format!("there is no section {name:?}; check the name, or put it first"),
        )
        .about(name)
    }

    pub(crate) fn no_lease(id: &str) -> Self {
        let id = &id[..id.floor_char_boundary(64)];
        Self::new(
            Code::LeaseNotFound,
            format!("the lease {id:?} has ended, or never was; take a new one and write its sections again"),
        )
    }

    /// `version` is the section's current version, or 0 if it is absent.
    pub(crate) fn version_mismatch(name: &Name, version: u64) -> Self {
        let state = if version == 0 {
            "absent".into()
        } else {
            format!("at version {version}")
        };
        Self::new(
            Code::VersionMismatch,
            format!("{name:?} is {state}, which fails the condition; read it again before you retry"),
        )
        .about(name)
        .with(|problem| problem.version = Some(version))
    }

    pub(crate) fn too_large(what: &str, limit: usize, unit: &str) -> Self {
        Self::new(
            Code::TooLarge,
            format!("{what} is over the limit of {limit} {unit}; split it up"),
        )
        .with_limit(limit as u64)
    }

    pub(crate) fn unavailable(why: &str) -> Self {
        Self::new(Code::Unavailable, format!("{why}; retry, on another member if you can"))
    }

    /// The system gave no random bytes for an id or a secret.
    pub(crate) fn no_randomness(error: anyhow::Error) -> Self {
        Self::unavailable(&error.to_string())
    }

    pub(crate) fn invalid_name(text: &str, error: NameError) -> Self {
        Self::new(Code::InvalidName, format!("{} is not a name: {error}", quoted(text)))
    }

    pub(crate) fn unknown_token() -> Self {
        Self::new(
            Code::Unauthenticated,
            "the token is wrong, or has expired, or has been revoked or rotated; send a current one",
        )
    }

    pub(crate) fn expired_token(name: &str, time: &str) -> Self {
        let detail = format!("the token {name:?} expired at {time}; an admin can extend it with `waypost token edit`");
        Self::new(Code::Unauthenticated, detail)
    }

    /// The request was checked against grants that no longer hold.
    pub(crate) fn grants_changed() -> Self {
        Self::unavailable("the token's grants have just been edited")
    }

    pub(crate) fn no_quorum() -> Self {
        Self::unavailable("this server is not in touch with a quorum")
    }
}

impl From<PatchError> for ApiError {
    fn from(error: PatchError) -> Self {
        match error {
            PatchError::Failed(why) => Self::new(Code::PatchFailed, format!("{why}; read the section again")),
            PatchError::TooManySteps => Self::too_large("the patch", TXN_OPS, "steps"),
            PatchError::TooMuchWork => Self::too_large("what the patch copies, moves and tests", TXN_BYTES, "bytes"),
            PatchError::TooDeep => Self::new(Code::InvalidJson, error.to_string()),
            _ => Self::invalid(error.to_string()),
        }
    }
}

impl From<JsonError> for ApiError {
    fn from(error: JsonError) -> Self {
        Self::new(Code::InvalidJson, format!("the body is not valid JSON: {error}"))
    }
}

/// A long poll fails where a stream would end with `bye`.
impl From<ByeReason> for ApiError {
    fn from(reason: ByeReason) -> Self {
        match reason {
            ByeReason::ShuttingDown => Self::unavailable("this server is stopping"),
            ByeReason::Unauthenticated => Self::unknown_token(),
            ByeReason::GrantsChanged => Self::grants_changed(),
            _ => Self::no_quorum(),
        }
    }
}
