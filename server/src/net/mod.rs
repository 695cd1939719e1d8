//! Sockets and what guards them: listeners, connection limits, TLS, and the secrets in files.

mod limiter;
mod listener;
mod secrets;
mod security;
mod socket;
mod tls;

pub(crate) use self::{
    limiter::{Accepted, ConnectionLimiter, Occupancy},
    listener::{listen, listen_udp, raise_file_limit},
    secrets::{SecretHash, Secrets, hash_secret, is_same, mac, random_bytes, random_id},
    security::{ANONYMOUS, ROOT, Security},
    socket::{Connection, Socket, close_gently, move_here},
    tls::{TlsFiles, server_name},
};
