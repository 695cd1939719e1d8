//! Requests that need an admin: tokens, members and backups.

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use http::Method;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{sleep, timeout},
};
use waypost_api::{Cursor, Token, TokenList, TokenSecret, Written};

use crate::{
    Client, Error, Read,
    endpoints::Endpoint,
    transport::{Call, Failure, Reply},
    write::{encode, write_call},
};

/// How long a member may work on a change of members, or look for a quorum before it recovers.
const MEMBER_WAIT: Duration = Duration::from_secs(10);
/// How long a backup may make no progress. The last step of a large restore is the slowest.
const STALL: Duration = Duration::from_secs(60);

/// A name must not turn into another route.
fn path(route: &str, name: &str, rest: &str) -> Result<String, Error> {
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains('/') {
        Ok(format!("/v1/{route}/{name}{rest}"))
    } else {
        Err(Error::Invalid(format!("{name:?} cannot be the name of a token or a member")))
    }
}

fn bare(method: Method, path: &str) -> Result<Call, Error> {
    write_call(method, path, String::new(), 0)
}

/// For a write that gets one attempt.
fn outcome(failure: Failure) -> Error {
    if let Failure::Uncertain(why) = failure { Error::OutcomeUnknown(why) } else { failure.into() }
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
        self.call(&write_call(Method::POST, "/v1/tokens", encode(token)?.to_string(), 64 << 10)?).await
    }

    /// Gives a token a new secret. The old one works for `grace` more, and its leases stay.
    pub async fn rotate_token(&self, name: &str, grace: Duration) -> Result<TokenSecret, Error> {
        let body = format!(r#"{{"grace_ms":{}}}"#, grace.as_millis());
        self.call(&write_call(Method::POST, &path("tokens", name, "/rotate")?, body, usize::MAX)?).await
    }

    /// Revokes a token, which ends its streams.
    pub async fn revoke_token(&self, name: &str) -> Result<Written, Error> {
        self.call(&bare(Method::DELETE, &path("tokens", name, "")?)?).await
    }

    /// Lists the tokens and their grants.
    pub fn tokens(&self) -> Read<TokenList> {
        self.read(Ok(Call::get("/v1/tokens")))
    }

    /// Removes a member, unless the rest would have no quorum.
    pub async fn remove_member(&self, name: &str) -> Result<Written, Error> {
        self.call(&Call { wait: MEMBER_WAIT, ..bare(Method::DELETE, &path("members", name, "")?)? }).await
    }

    /// Makes a member the leader.
    pub async fn make_leader(&self, name: &str) -> Result<Written, Error> {
        self.call(&Call { wait: MEMBER_WAIT, ..bare(Method::POST, &path("members", name, "/lead")?)? }).await
    }

    /// Makes the member at `endpoint`, which has no quorum, the only voter of a new group. Writes
    /// that it never got are lost.
    pub async fn recover(&self, endpoint: &str) -> Result<Written, Error> {
        let call = Call { wait: MEMBER_WAIT, ..bare(Method::POST, "/v1/recover")? };
        let reply = self.open(&Endpoint::parse(endpoint)?, &call, 0).await.map_err(outcome)?;
        reply.json(STALL).await.map_err(outcome)
    }

    /// Writes a backup to `out`, and returns its cursor. After an error, discard what was written.
    pub async fn backup(&self, out: impl AsyncWrite + Unpin) -> Result<Cursor, Error> {
        self.download(Call::get("/v1/backup"), out).await
    }

    /// Like [`Client::backup`], from one member's copy, with or without a quorum.
    pub async fn backup_local(&self, out: impl AsyncWrite + Unpin) -> Result<Cursor, Error> {
        self.download(Call { min_cursor: self.seen(), ..Call::get("/v1/backup").local() }, out).await
    }

    async fn download(&self, call: Call, mut out: impl AsyncWrite + Unpin) -> Result<Cursor, Error> {
        let mut reply: Reply = self.call_with(&call, |reply, _| std::future::ready(Ok(reply))).await?;
        let unwritten = |error: io::Error| Error::File(format!("cannot write the backup: {error}"));
        while let Some(piece) =
            timeout(STALL, reply.piece()).await.map_err(|_| reply.broken("the backup has stalled"))??
        {
            out.write_all(&piece).await.map_err(unwritten)?;
        }
        out.flush().await.map_err(unwritten)?;
        Ok(reply.cursor.ok_or_else(|| reply.broken("the answer is not Waypost's"))?)
    }

    /// Loads a backup into the group, whole or not at all, as the start of a new epoch. If the
    /// group holds sections, that needs `force`. The file is read once, so there is one attempt.
    pub async fn restore(&self, mut backup: impl AsyncRead + Unpin, force: bool) -> Result<Written, Error> {
        let endpoint =
            self.call_with(&Call::get("/v1/members"), |reply, _| std::future::ready(Ok(reply.endpoint))).await?;
        let call = bare(Method::POST, "/v1/restore")?.with("force", force);
        let (pieces, body) = mpsc::channel::<Bytes>(1);
        let send = async move {
            loop {
                let mut piece = BytesMut::with_capacity(64 << 10);
                match backup.read_buf(&mut piece).await {
                    Err(error) => return Error::File(format!("cannot read the backup: {error}")),
                    Ok(0) => break,
                    Ok(_) => {}
                }
                match timeout(STALL, pieces.send(piece.freeze())).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => break,
                    Err(_) => return Error::Unavailable("the member has stopped taking the backup".into()),
                }
            }
            drop(pieces);
            sleep(STALL).await;
            Error::OutcomeUnknown("the member has not said what became of the restore".into())
        };
        let answer = async { self.transport().upload(&endpoint, &call, body).await?.json::<Written>(STALL).await };
        tokio::select! {
            written = answer => written.inspect(|written| self.saw(written.cursor, true)).map_err(outcome),
            error = send => Err(error),
        }
    }
}
