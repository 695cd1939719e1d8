//! Errors as they travel: RFC 9457 problem details.

use serde::{Deserialize, Serialize};

use crate::Name;

/// Why a request was refused, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
#[error("{detail}")]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// The kind of problem, for people.
    pub title: String,
    /// The cause, and what to do.
    pub detail: String,
    /// The kind of problem, for programs.
    pub code: Code,
    /// The section at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The section's current version, or 0 if it is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// The section's fence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
    /// The limit that was passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    /// The index of the txn op at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<usize>,
    /// Each fault in an invalid section.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldError>,
    /// The relay that refused, if a member or another relay might not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<String>,
}

impl Problem {
    /// A problem with the status and title of its code, and no extra fields.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let (status, title) = code.status_and_title();
        Self {
            status,
            title: title.into(),
            detail: detail.into(),
            code,
            name: None,
            version: None,
            term: None,
            limit: None,
            op: None,
            errors: Vec::new(),
            relay: None,
        }
    }
}

/// One fault in a value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FieldError {
    /// Where, as a JSON Pointer.
    pub path: String,
    /// What is wrong there.
    pub message: String,
}

impl FieldError {
    /// A fault at `path`.
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            message: message.into(),
        }
    }
}

/// The kind of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A parameter, field or header is unknown, malformed or out of range.
    InvalidRequest,
    /// A name or prefix breaks the rules for names.
    InvalidName,
    /// The body is not JSON, has a duplicate key, or nests too deeply.
    InvalidJson,
    /// The token is missing or wrong.
    Unauthenticated,
    /// The caller may not do this.
    Forbidden,
    /// There is no such section, version or route.
    NotFound,
    /// The lease has ended, or never was.
    LeaseNotFound,
    /// The route does not take this method.
    MethodNotAllowed,
    /// The name is fenced at a higher term.
    StaleTerm,
    /// The JSON Patch is well formed but does not apply.
    PatchFailed,
    /// The present state rules the operation out.
    Conflict,
    /// The cursor cannot be continued. Take a new snapshot.
    CursorExpired,
    /// The section is not at the version that the condition names.
    VersionMismatch,
    /// The request is over a limit.
    TooLarge,
    /// The value breaks the rules for its name.
    InvalidSection,
    /// The idempotency key was used for a different request.
    IdempotencyMismatch,
    /// The member has too much to do. This attempt did not apply.
    Overloaded,
    /// The member cannot serve this now. This attempt did not apply.
    Unavailable,
    /// The write may yet apply. Retry with the same idempotency key.
    OutcomeUnknown,
    /// The write would take the sections over the group's quota.
    QuotaExceeded,
    /// The request needs a feature that some member's release lacks. The detail names that member.
    UpgradeNeeded,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

impl Code {
    fn status_and_title(self) -> (u16, &'static str) {
        match self {
            Self::InvalidRequest => (400, "Invalid request"),
            Self::InvalidName => (400, "Invalid name"),
            Self::InvalidJson => (400, "Invalid JSON"),
            Self::Unauthenticated => (401, "Unauthenticated"),
            Self::Forbidden => (403, "Forbidden"),
            Self::NotFound => (404, "Not found"),
            Self::LeaseNotFound => (404, "Lease not found"),
            Self::MethodNotAllowed => (405, "Method not allowed"),
            Self::StaleTerm => (409, "Stale term"),
            Self::PatchFailed => (409, "Patch failed"),
            Self::Conflict => (409, "Conflict"),
            Self::UpgradeNeeded => (409, "Upgrade needed"),
            Self::CursorExpired => (410, "Cursor expired"),
            Self::VersionMismatch => (412, "Version mismatch"),
            Self::TooLarge => (413, "Too large"),
            Self::InvalidSection => (422, "Invalid section"),
            Self::IdempotencyMismatch => (422, "Idempotency key reused"),
            Self::Overloaded => (429, "Overloaded"),
            Self::Unavailable => (503, "Unavailable"),
            Self::OutcomeUnknown => (504, "Outcome unknown"),
            Self::QuotaExceeded => (507, "Quota exceeded"),
            Self::Unknown => (500, "Unknown problem"),
        }
    }
}
