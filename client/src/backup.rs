//! Taking a backup, and restoring one. Both need an admin.

use std::{fmt, io, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use http::Method;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use waypost_api::{Cursor, Written};

use crate::{
    Client, Error,
    endpoints::Endpoint,
    transport::{Call, Failure, Reply},
    write::bodyless_write_call,
};

/// How long a backup may make no progress, or a member that is restoring one may be silent.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A backup that is taken when this is awaited. The result is the cursor of the state that was
/// saved.
#[must_use = "nothing is sent until it is awaited"]
pub struct Backup<'a> {
    client: &'a Client,
    call: Call,
    out: Box<dyn AsyncWrite + Send + Unpin + 'a>,
}

impl Backup<'_> {
    /// Takes the backup from one member's copy, with or without a quorum.
    pub fn local(self) -> Self {
        Self {
            call: Call {
                min_cursor: self.client.highest_cursor(),
                ..self.call.local()
            },
            ..self
        }
    }
}

impl<'a> IntoFuture for Backup<'a> {
    type Output = Result<Cursor, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.client.download(self.call, self.out))
    }
}

/// A restore that starts when this is awaited.
#[must_use = "nothing is sent until it is awaited"]
pub struct Restore<'a> {
    client: &'a Client,
    backup: Box<dyn AsyncRead + Send + Unpin + 'a>,
    force: bool,
}

impl Restore<'_> {
    /// Replaces any sections that the group holds. Without this, a group that has sections refuses
    /// the restore.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }
}

impl<'a> IntoFuture for Restore<'a> {
    type Output = Result<Written, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.client.upload(self.backup, self.force))
    }
}

impl fmt::Debug for Backup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").finish_non_exhaustive()
    }
}

impl fmt::Debug for Restore<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restore")
            .field("force", &self.force)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Writes a backup to `out`. After an error, discard what was written.
    pub fn backup<'a>(&'a self, out: impl AsyncWrite + Send + Unpin + 'a) -> Backup<'a> {
        Backup {
            client: self,
            call: Call::get("/v1/backup"),
            out: Box::new(out),
        }
    }

    /// Loads a backup into the group, whole or not at all, as the start of a new epoch. `backup`
    /// can be read only once, so the restore is not retried.
    pub fn restore<'a>(&'a self, backup: impl AsyncRead + Send + Unpin + 'a) -> Restore<'a> {
        Restore {
            client: self,
            backup: Box::new(backup),
            force: false,
        }
    }

    async fn download(&self, call: Call, mut out: impl AsyncWrite + Unpin) -> Result<Cursor, Error> {
        let mut reply: Reply = self.call_with(&call, |reply, _| std::future::ready(Ok(reply))).await?;
        let unwritten = |error: io::Error| Error::File(format!("cannot write the backup: {error}"));
        while let Some(piece) = timeout(STALL_TIMEOUT, reply.piece())
            .await
            .map_err(|_| reply.broken("the backup has stalled"))??
        {
            out.write_all(&piece).await.map_err(unwritten)?;
        }
        out.flush().await.map_err(unwritten)?;
        Ok(reply
            .cursor
            .ok_or_else(|| reply.broken("the answer is not Waypost's"))?)
    }

    /// Returns once the member has given no sign of life for [`STALL_TIMEOUT`]. A large restore can take longer than
    /// that, and a member that lives will say what became of it.
    async fn until_silent(&self, member: &Endpoint) {
        let call = Call::get("/v1/status");
        let mut heard_at = Instant::now();
        while heard_at.elapsed() < STALL_TIMEOUT {
            sleep(STALL_TIMEOUT / 12).await;
            if self.open(member, &call, 0).await.is_ok() {
                heard_at = Instant::now();
            }
        }
    }

    async fn upload(&self, mut backup: impl AsyncRead + Unpin, force: bool) -> Result<Written, Error> {
        let endpoint = self
            .call_with(&Call::get("/v1/members"), |reply, _| {
                std::future::ready(Ok(reply.endpoint))
            })
            .await?;
        let call = bodyless_write_call(Method::POST, "/v1/restore")?.with("force", force);
        let (pieces, body) = mpsc::channel::<Bytes>(1);
        let member = &endpoint;
        let send = async move {
            loop {
                let mut piece = BytesMut::with_capacity(64 << 10);
                match backup.read_buf(&mut piece).await {
                    Err(error) => return Error::File(format!("cannot read the backup: {error}")),
                    Ok(0) => break,
                    Ok(_) => {}
                }
                match timeout(STALL_TIMEOUT, pieces.send(piece.freeze())).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => break,
                    Err(_) => return Error::Unavailable("the member has stopped taking the backup".into()),
                }
            }
            drop(pieces);
            self.until_silent(member).await;
            Error::OutcomeUnknown("the member has not said what became of the restore".into())
        };
        let answer = async {
            self.transport()
                .upload(&endpoint, &call, body)
                .await?
                .json::<Written>(STALL_TIMEOUT)
                .await
        };
        tokio::select! {
            written = answer => written.inspect(|written| self.observe_cursor(written.cursor, true)).map_err(Failure::into_write_error),
            error = send => Err(error),
        }
    }
}
