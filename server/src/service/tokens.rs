//! Creates, edits, rotates, revokes and lists tokens. All of it needs an admin.

use waypost_api::{Cursor, Prefix, TokenList, TokenSecret, Written};

use super::{authentication::SECRET_PREFIX, reads::ReadOptions, request_key::RequestKey, session::Session};
use crate::{
    error::{ApiError, quoted},
    limits::{MAX_TOKEN_GRACE, PREFIXES},
    net::{ANONYMOUS, ROOT, hash_secret, mac, random_bytes},
    state::{Action, Token, TokenChange, TokenCommand, TokenEdit, TokenLimits},
};

pub(crate) struct NewToken {
    pub(crate) name: String,
    pub(crate) admin: bool,
    pub(crate) read: Vec<String>,
    pub(crate) write: Vec<String>,
    pub(crate) no_backup: bool,
    pub(crate) limits: TokenLimits,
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
        } = token;
        if !waypost_api::Token::is_name(&name) || [ROOT, ANONYMOUS].contains(&&*name) {
            let rule = "use up to 64 letters and digits, with -, _ and . after the first, but not root or anonymous";
            return Err(ApiError::invalid(format!(
                "{} cannot name a token: {rule}",
                quoted(&name)
            )));
        }
        if read.len() + write.len() > PREFIXES {
            return Err(ApiError::too_large("the token", PREFIXES, "prefixes"));
        }
        let grants = Token {
            admin,
            read: parse_grants(&read)?,
            write: parse_grants(&write)?,
            no_backup,
            limits: limits.if_any(),
            ..Token::default()
        };
        self.issue_secret(name, TokenChange::Create(grants), own_secret, key)
            .await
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
        self.issue_secret(name.into(), TokenChange::Rotate(grace_ms), own_secret, key)
            .await
    }

    /// Commits `change` with a new secret for the token `name`.
    ///
    /// A repeat under an idempotency key must get the same secret, although no secret is ever stored. So the secret is
    /// derived from three things: a salt, which the group remembers, and the key and the caller's own secret, which it
    /// does not.
    async fn issue_secret(
        &self,
        name: String,
        change: TokenChange,
        own_secret: &str,
        key: Option<RequestKey<'_>>,
    ) -> Result<(Cursor, TokenSecret), ApiError> {
        self.0.who.check_admin()?;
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
        let command = TokenCommand {
            name: name.clone(),
            hash,
            salt,
            change: Some(change),
        };
        // The caller's secret counts as part of the request, since a repeat with another one would derive a wrong secret.
        let key = key.map(|key| {
            key.with_body(
                self.0.who,
                &[&hash_secret(own_secret.as_bytes())[..], key.body].concat(),
            )
        });
        let outcome = self.0.member.write(self.0.who, key, Action::Token(command)).await?;
        Ok((
            outcome.cursor(),
            TokenSecret::new(name.clone(), derive_secret(&outcome.salt)),
        ))
    }

    /// Changes a token's limits. Its secret, its leases and its streams stay.
    pub(crate) async fn edit(
        &self,
        name: &str,
        edit: TokenEdit,
        key: Option<RequestKey<'_>>,
    ) -> Result<Written, ApiError> {
        self.change(name, TokenChange::Edit(edit), key).await
    }

    pub(crate) async fn revoke(&self, name: &str, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.change(name, TokenChange::Revoke(()), key).await
    }

    async fn change(&self, name: &str, change: TokenChange, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.0.who.check_admin()?;
        let command = TokenCommand {
            name: name.into(),
            change: Some(change),
            ..TokenCommand::default()
        };
        let outcome = self
            .0
            .member
            .write(
                self.0.who,
                key.map(|key| key.for_caller(self.0.who)),
                Action::Token(command),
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
