//! Creates, edits, rotates and revokes tokens.

use std::sync::Arc;

use waypost_api::Code;

use super::{
    command::{LimitChange, TokenChange, TokenCommand, TokenEdit},
    outcome::Outcome,
    records::{Token, TokenLimits},
    update::Update,
};
use crate::error::ApiError;

pub(super) fn apply(update: &mut Update<'_>, command: TokenCommand) -> Result<Outcome, ApiError> {
    let TokenCommand {
        name,
        hash,
        salt,
        change,
    } = command;
    let Update { context, data, .. } = &update;
    let token = match (change, data.tokens.get(&name)) {
        (Some(TokenChange::Create(_)), Some(_)) => {
            let detail = format!("there is already a token {name:?}; rotate it, or revoke it first");
            return Err(ApiError::new(Code::Conflict, detail));
        }
        (Some(TokenChange::Create(_)), None) if data.tokens.len() >= context.tokens as usize => {
            let detail = format!(
                "the group has {} tokens, which is its limit; revoke some",
                context.tokens
            );
            return Err(ApiError::new(Code::QuotaExceeded, detail));
        }
        (Some(TokenChange::Create(grants)), None) => Some(Token { hash, ..grants }),
        (Some(TokenChange::Rotate(grace_ms)), Some(old)) => Some(Token {
            hash,
            old_hash: old.hash.clone(),
            // With no grace the old secret must stop at once, also on a member whose clock is behind.
            old_until_ms: if grace_ms == 0 {
                0
            } else {
                context.time_ms.saturating_add(grace_ms)
            },
            ..Token::clone(old)
        }),
        (Some(TokenChange::Edit(edit)), Some(old)) => Some(edited(old, &edit)),
        (Some(TokenChange::Revoke(())) | None, Some(_)) => None,
        (_, None) => {
            return Err(ApiError::new(
                Code::NotFound,
                format!("there is no token {name:?}; check the name"),
            ));
        }
    };
    update.set_token(name, token.map(Arc::new));
    let mut outcome = update.outcome(true);
    outcome.salt = salt;
    Ok(outcome)
}

fn edited(token: &Token, edit: &TokenEdit) -> Token {
    let old = token.limits.unwrap_or_default();
    let changed = |old: Option<u64>, change: Option<LimitChange>| change.map_or(old, |change| change.to);
    let limits = TokenLimits {
        quota_bytes: changed(old.quota_bytes, edit.quota_bytes),
        leases: changed(old.leases, edit.leases),
        connections: changed(old.connections, edit.connections),
    };
    Token {
        limits: limits.if_any(),
        ..token.clone()
    }
}
