//! Creates, edits, rotates, revokes and lists tokens. All of it needs an admin.

use waypost_api::{Cursor, Prefix, TokenList, TokenSecret, Written};

use super::{authentication::SECRET_PREFIX, reads::ReadOptions, request_key::RequestKey, session::Session};
use crate::{
    error::{ApiError, quoted},
    limits::{MAX_TOKEN_GRACE, MAX_TOKEN_LIFE, PREFIXES},
    net::{ANONYMOUS, ROOT, hash_secret, mac, random_bytes},
    state::{Action, Grants, LimitChange, Token, TokenChange, TokenCommand, TokenEdit, TokenLimits},
};

pub(crate) struct NewToken {
    pub(crate) name: String,
    pub(crate) admin: bool,
    pub(crate) read: Vec<String>,
    pub(crate) write: Vec<String>,
    pub(crate) no_backup: bool,
    pub(crate) limits: TokenLimits,
    pub(crate) life_ms: Option<u64>,
}

pub(crate) struct TokenApi<'a>(pub(super) Session<'a>);

impl TokenApi<'_> {
    /// Creates a token, and returns its secret. `own_secret` is the one that the caller sent.
    pub(crate) async fn create(
        &self,
        token: NewToken,
        own_secret: &str,
        key: Option<RequestKey<'_>>,
    ) -> Result<(Cursor, TokenSecret), ApiError> {
        let NewToken {
            name,
            admin,
            read,
            write,
            no_backup,
            limits,
            life_ms,
        } = token;
        if !waypost_api::Token::is_name(&name) || [ROOT, ANONYMOUS].contains(&&*name) {
            let rule = "use up to 64 letters and digits, with -, _ and . after the first, but not root or anonymous";
            return Err(ApiError::invalid(format!(
                "{} cannot name a token: {rule}",
                quoted(&name)
            )));
        }
        check_prefix_count(read.len() + write.len())?;
        check_life(life_ms)?;
        let grants = Token {
            admin,
            read: parse_grants(&read)?,
            write: parse_grants(&write)?,
            no_backup,
            limits: limits.if_any(),
            ..Token::default()
        };
        let command = TokenCommand {
            life_ms: life_ms.map(|life_ms| LimitChange { to: Some(life_ms) }),
            ..command_for(&name, TokenChange::Create(grants))
        };
        self.issue_secret(command, own_secret, key).await
    }

    /// Gives a token a new secret. The old one goes on working for `grace_ms`.
    pub(crate) async fn rotate(
        &self,
        name: &str,
        grace_ms: u64,
        own_secret: &str,
        key: Option<RequestKey<'_>>,
    ) -> Result<(Cursor, TokenSecret), ApiError> {
        let max_ms = MAX_TOKEN_GRACE.as_millis();
        if u128::from(grace_ms) > max_ms {
            return Err(ApiError::invalid(format!(
                "grace_ms must be {max_ms} (30 days) or less"
            )));
        }
        self.issue_secret(command_for(name, TokenChange::Rotate(grace_ms)), own_secret, key)
            .await
    }

    /// Commits `command` with a new secret for its token.
    ///
    /// A repeat under an idempotency key must get the same secret, although no secret is ever stored. So the secret is
    /// derived from three things: a salt, which the group remembers, and the key and the caller's own secret, which it
    /// does not.
    async fn issue_secret(
        &self,
        command: TokenCommand,
        own_secret: &str,
        key: Option<RequestKey<'_>>,
    ) -> Result<(Cursor, TokenSecret), ApiError> {
        self.0.who.check_admin()?;
        let name = command.name.clone();
        let random = || random_bytes::<32>().map_err(ApiError::no_randomness);
        let key_bytes = match &key {
            Some(key) => key.key.to_vec(),
            None => random()?.to_vec(),
        };
        let derive_secret = |salt: &[u8]| {
            let digits: String = mac(own_secret.as_bytes(), &[&key_bytes, salt])
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            format!("{SECRET_PREFIX}{name}.{digits}")
        };
        let salt = random()?.to_vec();
        let hash = hash_secret(derive_secret(&salt).as_bytes()).into();
        let command = TokenCommand { hash, salt, ..command };
        // The caller's secret counts as part of the request, since a repeat with another one would derive a wrong secret.
        let key = key.map(|key| {
            key.with_body(
                self.0.who,
                &[&hash_secret(own_secret.as_bytes())[..], key.body].concat(),
            )
        });
        let outcome = self
            .0
            .member
            .write(self.0.who, key, Action::Token(Box::new(command)))
            .await?;
        Ok((
            outcome.cursor(),
            TokenSecret::new(name.clone(), derive_secret(&outcome.salt)),
        ))
    }

    /// Changes a token's grants, limits or time to live. Its secret and its leases stay.
    pub(crate) async fn edit(
        &self,
        name: &str,
        mut edit: TokenEdit,
        life_ms: Option<LimitChange>,
        key: Option<RequestKey<'_>>,
    ) -> Result<Written, ApiError> {
        self.0.who.check_admin()?;
        check_life(life_ms.and_then(|life_ms| life_ms.to))?;
        for grants in [&mut edit.read, &mut edit.write].into_iter().flatten() {
            check_prefix_count(grants.prefixes.len())?;
            grants.prefixes = parse_grants(&grants.prefixes)?;
        }
        if let Some(old) = self.0.member.applied().peek().tokens.get(name) {
            let count = |new: &Option<Grants>, old: &[String]| new.as_ref().map_or(old.len(), |new| new.prefixes.len());
            check_prefix_count(count(&edit.read, &old.read) + count(&edit.write, &old.write))?;
        }
        self.change(
            TokenCommand {
                life_ms,
                ..command_for(name, TokenChange::Edit(edit))
            },
            key,
        )
        .await
    }

    pub(crate) async fn revoke(&self, name: &str, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.0.who.check_admin()?;
        self.change(command_for(name, TokenChange::Revoke(())), key).await
    }

    async fn change(&self, command: TokenCommand, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        let outcome = self
            .0
            .member
            .write(
                self.0.who,
                key.map(|key| key.for_caller(self.0.who)),
                Action::Token(Box::new(command)),
            )
            .await?;
        Ok(Written::new(outcome.cursor(), true))
    }

    pub(crate) async fn list(&self, read: ReadOptions) -> Result<(Cursor, TokenList), ApiError> {
        self.0.who.check_admin()?;
        self.0.snapshot(read).await?;
        let data = self.0.member.applied().data();
        let tokens = data.tokens.iter().map(|(name, stored)| stored.describe(name));
        Ok((data.cursor, TokenList::new(tokens.collect())))
    }
}

fn command_for(name: &str, change: TokenChange) -> TokenCommand {
    TokenCommand {
        name: name.into(),
        change: Some(change),
        ..TokenCommand::default()
    }
}

fn check_prefix_count(count: usize) -> Result<(), ApiError> {
    if count > PREFIXES {
        return Err(ApiError::too_large("the token", PREFIXES, "prefixes"));
    }
    Ok(())
}

fn check_life(life_ms: Option<u64>) -> Result<(), ApiError> {
    let max_ms = MAX_TOKEN_LIFE.as_millis() as u64;
    match life_ms {
        Some(life_ms) if !(1..=max_ms).contains(&life_ms) => Err(ApiError::invalid(format!(
            "expires_in_ms must be from 1 to {max_ms} (100 years), or null for a token that never expires"
        ))),
        _ => Ok(()),
    }
}

/// Checks that each grant is a prefix, and returns them in their usual spelling.
fn parse_grants(grants: &[String]) -> Result<Vec<String>, ApiError> {
    let parse = |grant: &String| {
        if grant.contains('*') {
            let rule = "* is no wildcard: a grant is a prefix, and already covers every name below it";
            return Err(ApiError::invalid(format!(
                "{} cannot be granted, since {rule}",
                quoted(grant)
            )));
        }
        let prefix: Prefix = grant.parse().map_err(|error| ApiError::invalid_name(grant, error))?;
        Ok(prefix.to_string())
    };
    grants.iter().map(parse).collect()
}
