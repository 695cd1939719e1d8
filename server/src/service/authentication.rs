//! Finds out whose a secret is.

use std::sync::Arc;

use tokio::time::sleep;
use waypost_api::Code;

use super::{
    backend::Backend,
    member::MemberBackend,
    principal::{Principal, Proof, RelayedProof, RootProof, TokenProof},
};
use crate::{
    error::ApiError,
    limits::RELOAD_INTERVAL,
    net::{Security, hash_secret},
    relay::RelayPath,
    runtime::unix_time_ms,
};

/// A token's secret is this prefix, the token's name, a dot and 64 hex digits. Scanners for leaked secrets can match it.
pub(super) const SECRET_PREFIX: &str = "wpt_";

/// What a request says about who sent it.
pub(crate) struct Credentials<'a> {
    pub(crate) secret: Option<&'a str>,
    pub(crate) relay_path: RelayPath,
}

/// Returns the name of the token that `secret` says it is of. Only text in exactly the form of a secret has one, so the
/// result is safe to log.
pub(crate) fn claimed_name(secret: &str) -> Option<&str> {
    let (name, digits) = secret.strip_prefix(SECRET_PREFIX)?.rsplit_once('.')?;
    (digits.len() == 64 && waypost_api::Token::is_name(name)).then_some(name)
}

/// Hides whatever in `text` begins like a token's secret. A caller that mixes up its arguments sends one as a name, which
/// an error then quotes.
pub(super) fn without_secrets(text: &str) -> String {
    let mut parts = text.split(SECRET_PREFIX);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |shown, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "._-".contains(c));
        format!("{shown}{SECRET_PREFIX}…{rest}")
    })
}

fn no_secret() -> ApiError {
    ApiError::new(
        Code::Unauthenticated,
        "this group needs a token; send it as Authorization: Bearer, or give a command --token-file",
    )
}

pub(super) async fn authenticate(
    backend: &Backend,
    security: &Arc<Security>,
    credentials: Credentials<'_>,
) -> Result<Principal, ApiError> {
    let Credentials { secret, relay_path } = credentials;
    let proof = match backend {
        Backend::Member(member) => on_member(member, security, secret).await?,
        Backend::Relay(relay) => match Box::pin(relay.authenticate(secret.unwrap_or_default(), &relay_path)).await? {
            Some(token) => Proof::Relayed(Arc::new(RelayedProof {
                token,
                path: relay_path,
            })),
            None if secret.is_some() => return Err(ApiError::unknown_token()),
            None => return Err(no_secret()),
        },
    };
    Ok(Principal(proof))
}

async fn on_member(member: &MemberBackend, security: &Arc<Security>, secret: Option<&str>) -> Result<Proof, ApiError> {
    let Some(root_token) = &security.root_token else {
        return Ok(Proof::Anonymous);
    };
    let secret = secret.ok_or_else(no_secret)?;
    let hash = hash_secret(secret.as_bytes());
    if root_token.get().accepts(&hash) {
        return Ok(Proof::Root(Arc::new(RootProof {
            hash,
            security: security.clone(),
        })));
    }
    let name = claimed_name(secret).ok_or_else(ApiError::unknown_token)?;
    let applied = member.applied();
    let find = || applied.peek().token_with_secret(name, &hash, unix_time_ms()).cloned();
    let token = match find() {
        Ok(token) => token,
        Err(_) => {
            // The token may just have been made or extended through another member, or be in a copy that is still being loaded.
            let loaded = async {
                member.group.member.wait_until_joined().await;
                if find().is_err() {
                    std::future::pending().await
                }
            };
            Box::pin(async {
                tokio::select! {
                    confirmed = member.group.health.read_barrier() => confirmed,
                    () = loaded => Ok(()),
                }
            })
            .await?;
            find()?
        }
    };
    Ok(Proof::Token(Arc::new(TokenProof {
        name: name.into(),
        hash,
        token,
        applied: applied.clone(),
    })))
}

/// Wakes a member's watchers whenever a secret may have stopped working, so that an idle stream ends too. A busy stream
/// checks its secret before it sends anything.
pub(super) async fn wake_watchers_on_revocation(member: Arc<MemberBackend>, security: Arc<Security>) {
    let Some(root_token) = &security.root_token else { return };
    let mut old_root = root_token.get();
    let mut old_tokens = member.applied().peek().tokens.clone();
    let mut old_time_ms = unix_time_ms();
    loop {
        sleep(RELOAD_INTERVAL / 2).await;
        let root = root_token.get();
        let tokens = member.applied().peek().tokens.clone();
        let time_ms = unix_time_ms();
        let has_changed = !Arc::ptr_eq(&root, &old_root) || !tokens.ptr_eq(&old_tokens);
        let has_time_run_out = || {
            tokens
                .values()
                .flat_map(|token| [token.old_until_ms, token.expires_ms.unwrap_or(0)])
                .any(|end_ms| (old_time_ms..=time_ms).contains(&end_ms))
        };
        if has_changed || has_time_run_out() {
            member.group.member.feed.wake_all();
        }
        old_root = root;
        old_tokens = tokens;
        old_time_ms = time_ms;
    }
}
