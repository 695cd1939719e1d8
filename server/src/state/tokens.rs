//! Creates, edits, rotates and revokes tokens.

use std::sync::Arc;

use waypost_api::{Code, EventKind};

use super::{
    command::{Grants, LimitChange, TokenChange, TokenCommand, TokenEdit},
    event::Event,
    features,
    outcome::Outcome,
    records::{Token, TokenLimits},
    sections::Origin,
    update::Update,
};
use crate::{error::ApiError, runtime::rfc3339};

pub(super) fn apply(update: &mut Update<'_>, command: TokenCommand, origin: &Origin) -> Result<Outcome, ApiError> {
    let TokenCommand {
        name,
        hash,
        salt,
        change,
        life_ms,
    } = command;
    let Update { context, data, .. } = &update;
    let old = data.tokens.get(&name).cloned();
    let (kind, mut token) = match (change, &old) {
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
        (Some(TokenChange::Create(grants)), None) => {
            let created_ms = (data.feature_level >= features::TOKEN_TIMES).then_some(context.time_ms);
            (
                EventKind::TokenCreated,
                Some(Token {
                    hash,
                    created_ms,
                    ..grants
                }),
            )
        }
        (Some(TokenChange::Rotate(grace_ms)), Some(old)) => (
            EventKind::TokenRotated,
            Some(rotated(old, hash, grace_ms, context.time_ms)),
        ),
        (Some(TokenChange::Edit(edit)), Some(old)) => {
            (EventKind::TokenChanged, Some(edited(old, edit, data.cursor.commit())))
        }
        (Some(TokenChange::Revoke(())) | None, Some(_)) => (EventKind::TokenRevoked, None),
        (_, None) => {
            return Err(ApiError::new(
                Code::NotFound,
                format!("there is no token {name:?}; check the name"),
            ));
        }
    };
    if let (Some(token), Some(life_ms)) = (&mut token, life_ms) {
        token.expires_ms = life_ms.to.map(|life_ms| context.time_ms.saturating_add(life_ms));
    }
    let detail = token
        .as_ref()
        .map(|new| differences(old.as_deref().unwrap_or(&Token::default()), new));
    update.record(Event::new(kind, &name, origin, &detail.unwrap_or_default()));
    update.set_token(name, token.map(Arc::new));
    let mut outcome = update.outcome(true);
    outcome.salt = salt;
    Ok(outcome)
}

fn rotated(old: &Token, hash: Vec<u8>, grace_ms: u64, time_ms: u64) -> Token {
    Token {
        hash,
        old_hash: old.hash.clone(),
        // With no grace the old secret must stop at once, also on a member whose clock is behind.
        old_until_ms: if grace_ms == 0 {
            0
        } else {
            time_ms.saturating_add(grace_ms)
        },
        ..old.clone()
    }
}

/// Returns `token` with `edit` applied. `commit` is the number of the group's last commit.
fn edited(token: &Token, edit: TokenEdit, commit: u64) -> Token {
    let old = token.limits.unwrap_or_default();
    let changed = |old: Option<u64>, change: Option<LimitChange>| change.map_or(old, |change| change.to);
    let limits = TokenLimits {
        quota_bytes: changed(old.quota_bytes, edit.quota_bytes),
        leases: changed(old.leases, edit.leases),
        connections: changed(old.connections, edit.connections),
    };
    let grants = |old: &Vec<String>, new: Option<Grants>| new.map_or_else(|| old.clone(), |new| new.prefixes);
    let mut new = Token {
        limits: limits.if_any(),
        admin: edit.admin.unwrap_or(token.admin),
        read: grants(&token.read, edit.read),
        write: grants(&token.write, edit.write),
        ..token.clone()
    };
    if (new.admin, &new.read, &new.write) != (token.admin, &token.read, &token.write) {
        new.grant_edits += 1;
        new.grants_edited_after = Some(commit);
    }
    new
}

/// Lists the settings in which `new` differs from `old`, with their new values.
fn differences(old: &Token, new: &Token) -> String {
    let settings = |token: &Token| {
        let limits = token.limits.unwrap_or_default();
        let limit = |limit: Option<u64>| limit.map_or("share".into(), |limit| limit.to_string());
        [
            format!("admin={}", token.admin),
            format!("expires={}", token.expires_ms.map_or("never".into(), rfc3339)),
            format!("quota_bytes={}", limit(limits.quota_bytes)),
            format!("leases={}", limit(limits.leases)),
            format!("connections={}", limit(limits.connections)),
            format!("write={:?}", token.write),
            format!("read={:?}", token.read),
        ]
    };
    let pairs = settings(old).into_iter().zip(settings(new));
    let changed: Vec<String> = pairs.filter(|(old, new)| old != new).map(|(_, new)| new).collect();
    changed.join(" ")
}
