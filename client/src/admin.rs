//! Requests that need an admin: tokens, members and purges.

use std::time::{Duration, SystemTime};

use http::Method;
use serde_json::json;
use waypost_api::{Token, TokenList, TokenSecret, Written};

use crate::{
    Client, Error, Read,
    endpoints::Endpoint,
    token_edit::{MAX_REQUEST_BYTES, TokenEdit, millis},
    transport::{Call, Failure},
    write::{bodyless_write_call, write_call},
};

/// How long a member may work on a change of members, or look for a quorum before it recovers.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a member may take to drop a full commit log.
const PURGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Builds the path for a token or a member. It refuses a name that would turn the path into another
/// route.
fn path(route: &str, name: &str, rest: &str) -> Result<String, Error> {
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains('/') {
        Ok(format!("/v1/{route}/{name}{rest}"))
    } else {
        Err(Error::Invalid(format!(
            "{name:?} cannot be the name of a token or a member"
        )))
    }
}

impl Client {
    /// Makes a token, and returns its secret, which cannot be read again.
    ///
    /// ```no_run
    /// # async fn run(client: waypost_client::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut token = waypost_client::api::Token::new("shop");
    /// token.read.push("config/shop".parse()?);
    /// let secret = client.create_token(&token).await?.secret;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn create_token(&self, token: &Token) -> Result<TokenSecret, Error> {
        let mut body = json!({"name": token.name, "admin": token.admin, "read": token.read, "write": token.write});
        // A field that is not needed is left out, because a member of an older release refuses it.
        if token.no_backup {
            body["no_backup"] = true.into();
        }
        if !token.limits.is_empty() {
            body["limits"] = json!(token.limits);
        }
        if let Some(time) = token.expires_at {
            body["expires_in_ms"] = millis(time.duration_since(SystemTime::now()).unwrap_or_default()).into();
        }
        self.call(&write_call(
            Method::POST,
            "/v1/tokens",
            body.to_string(),
            MAX_REQUEST_BYTES,
        )?)
        .await
    }

    /// Changes a token's grants, limits or expiry. Its secret and its leases stay.
    ///
    /// ```no_run
    /// # async fn run(client: waypost_client::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let month = std::time::Duration::from_secs(30 * 24 * 3600);
    /// client.edit_token("shop").read(["config/shop".parse()?]).expires_in(Some(month)).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn edit_token(&self, name: &str) -> TokenEdit {
        TokenEdit::new(self.clone(), path("tokens", name, ""))
    }

    /// Gives a token a new secret. The old secret works for `grace` longer, and the token's leases
    /// stay.
    pub async fn rotate_token(&self, name: &str, grace: Duration) -> Result<TokenSecret, Error> {
        let body = format!(r#"{{"grace_ms":{}}}"#, grace.as_millis());
        self.call(&write_call(
            Method::POST,
            &path("tokens", name, "/rotate")?,
            body,
            usize::MAX,
        )?)
        .await
    }

    /// Revokes a token, which ends its streams.
    pub async fn revoke_token(&self, name: &str) -> Result<Written, Error> {
        self.call(&bodyless_write_call(Method::DELETE, &path("tokens", name, "")?)?)
            .await
    }

    /// Lists the tokens and their grants.
    pub fn tokens(&self) -> Read<TokenList> {
        self.read(Ok(Call::get("/v1/tokens")))
    }

    /// Removes the old values of the section `name` from history, from the commits that watchers resume from, and from
    /// later backups. Its present value stays, so replace or delete that first.
    pub async fn purge(&self, name: impl AsRef<str>) -> Result<Written, Error> {
        self.call(&Call {
            wait: PURGE_TIMEOUT,
            ..bodyless_write_call(Method::DELETE, &crate::read::path("history", name.as_ref())?)?
        })
        .await
    }

    /// Removes a member, unless the rest would have no quorum.
    pub async fn remove_member(&self, name: &str) -> Result<Written, Error> {
        self.call(&Call {
            wait: MEMBERSHIP_TIMEOUT,
            ..bodyless_write_call(Method::DELETE, &path("members", name, "")?)?
        })
        .await
    }

    /// Makes a member the leader.
    pub async fn make_leader(&self, name: &str) -> Result<Written, Error> {
        self.call(&Call {
            wait: MEMBERSHIP_TIMEOUT,
            ..bodyless_write_call(Method::POST, &path("members", name, "/lead")?)?
        })
        .await
    }

    /// Makes the member at `endpoint`, which has no quorum, the only voter of a new group. Writes
    /// that it never got are lost.
    pub async fn recover(&self, endpoint: &str) -> Result<Written, Error> {
        let call = Call {
            wait: MEMBERSHIP_TIMEOUT,
            ..bodyless_write_call(Method::POST, "/v1/recover")?
        };
        let reply = self
            .open(&Endpoint::parse(endpoint)?, &call, 0)
            .await
            .map_err(Failure::into_write_error)?;
        reply.json(MEMBERSHIP_TIMEOUT).await.map_err(Failure::into_write_error)
    }
}
