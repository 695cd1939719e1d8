//! The start of a peer connection: TLS if that is on, and then proof of the cluster secret.
//!
//! Each end sends the greeting and 32 random bytes. The caller then sends an HMAC of both under its
//! secret, and the callee answers with its own, or with zeros if it refuses.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use crate::net::{SecretHash, Secrets, Security, is_same, mac, random_bytes, server_name};

/// The last byte is the version of the handshake and the framing.
const GREETING: [u8; 8] = *b"waypost\x01";

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

type Nonce = [u8; 32];

/// Returns this end's nonce, and the other's.
async fn greet(stream: &mut Stream) -> io::Result<(Nonce, Nonce)> {
    let mine = random_bytes().map_err(io::Error::other)?;
    let mut greeting = [0; GREETING.len()];
    let mut theirs = [0; 32];
    send(stream, &[&GREETING[..], &mine].concat()).await?;
    if stream.read_exact(&mut greeting).await.is_err() || greeting != GREETING {
        return Err(io::Error::other(
            "the other end is not the peer port of a Waypost member, or only one end has TLS",
        ));
    }
    stream.read_exact(&mut theirs).await?;
    Ok((mine, theirs))
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Computes one end's proof of `secret`. The role is part of it, so that one end's proof cannot serve as the other's.
fn proof(secret: &SecretHash, role: &str, caller: &Nonce, callee: &Nonce) -> [u8; 32] {
    mac(secret, &[role.as_bytes(), caller, callee])
}

/// Reads the other end's proof, and returns the secret that it proves.
async fn check(
    stream: &mut Stream,
    secrets: &Secrets,
    role: &str,
    caller: &Nonce,
    callee: &Nonce,
) -> io::Result<Option<SecretHash>> {
    let mut theirs = [0; 32];
    stream.read_exact(&mut theirs).await?;
    Ok(secrets
        .iter()
        .find(|secret| is_same(&proof(secret, role, caller, callee), &theirs))
        .copied())
}

fn other_secret() -> io::Error {
    io::Error::new(
        io::ErrorKind::PermissionDenied,
        "the two members have different cluster secrets",
    )
}

/// Runs the caller's side of the handshake, on a socket that is connected to `address`.
pub(super) async fn connect(socket: TcpStream, address: &str, security: &Security) -> io::Result<Stream> {
    socket.set_nodelay(true)?;
    let mut stream = match &security.tls {
        Some(tls) => Either::Right(Box::new(
            tls.get().connector.connect(server_name(address)?, socket).await?.into(),
        )),
        None => Either::Left(socket),
    };
    let (caller, callee) = greet(&mut stream).await?;
    let secrets = security.cluster_secret();
    send(&mut stream, &proof(secrets.first(), "caller", &caller, &callee)).await?;
    check(&mut stream, &secrets, "callee", &caller, &callee)
        .await?
        .ok_or_else(other_secret)?;
    Ok(stream)
}

/// Runs the callee's side of the handshake. It also returns the secret that the caller proved.
pub(super) async fn accept(socket: TcpStream, security: &Security) -> io::Result<(Stream, SecretHash)> {
    socket.set_nodelay(true)?;
    // A peer that vanished sends no close, and its connection would otherwise stay for ever.
    rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
    let mut stream = match &security.tls {
        Some(tls) => Either::Right(Box::new(tls.get().acceptor.accept(socket).await?.into())),
        None => Either::Left(socket),
    };
    let (callee, caller) = greet(&mut stream).await?;
    let secrets = security.cluster_secret();
    let proven = check(&mut stream, &secrets, "caller", &caller, &callee).await?;
    send(
        &mut stream,
        &proven.map_or([0; 32], |secret| proof(&secret, "callee", &caller, &callee)),
    )
    .await?;
    Ok((stream, proven.ok_or_else(other_secret)?))
}
