//! Words errors as Consul does, since its clients decide by the status and the first words whether to retry.

use axum::http::StatusCode;
use waypost_api::Code;

use crate::error::ApiError;

/// Returns the status and the text for `error`.
pub(crate) fn refusal(error: &ApiError) -> (StatusCode, String) {
    let (status, start) = match error.code() {
        Code::Unauthenticated => (StatusCode::FORBIDDEN, "ACL not found: "),
        Code::Forbidden => (StatusCode::FORBIDDEN, "Permission denied: "),
        // Consul answers 500 while it has no leader. Some clients retry that, and give up on a 503.
        Code::Unavailable | Code::OutcomeUnknown => (StatusCode::INTERNAL_SERVER_ERROR, ""),
        // Patroni makes a new session when it reads these words.
        Code::LeaseNotFound => (StatusCode::INTERNAL_SERVER_ERROR, "invalid session: "),
        _ => (
            StatusCode::from_u16(error.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            "",
        ),
    };
    (status, format!("{start}{}", error.0.detail))
}

/// Returns the error for a part of Consul's API that Waypost lacks. It is never a 404, which would mean "no such key".
pub(crate) fn unsupported(what: &str) -> ApiError {
    ApiError::invalid(format!(
        "Waypost's Consul API does not support {what}; docs/consul.md lists what it does"
    ))
}
