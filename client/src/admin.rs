//! Requests that need an admin: tokens and members.

use std::time::Duration;

use http::Method;
use waypost_api::{Token, TokenLimits, TokenList, TokenSecret, Written};

use crate::{
    Client, Error, Read,
    endpoints::Endpoint,
    transport::{Call, Failure},
    write::{bodyless_write_call, encode, write_call},
};

/// How long a member may work on a change of members, or look for a quorum before it recovers.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(10);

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
        self.call(&write_call(
            Method::POST,
            "/v1/tokens",
            encode(token)?.to_string(),
            64 << 10,
        )?)
        .await
    }

    /// Replaces a token's limits. Its secret, its leases and its streams stay.
    pub async fn set_token_limits(&self, name: &str, limits: TokenLimits) -> Result<Written, Error> {
        let limits = serde_json::json!({
            "quota_bytes": limits.quota_bytes, "leases": limits.leases, "connections": limits.connections,
        });
        let body = serde_json::json!({ "limits": limits }).to_string();
        self.call(&write_call(
            Method::PATCH,
            &path("tokens", name, "")?,
            body,
            usize::MAX,
        )?)
        .await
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
