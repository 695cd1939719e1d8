//! Binds the sockets that a server listens on.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
};

use anyhow::anyhow;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

/// Listens on TCP. An error names `flag`, which gave the address.
pub(crate) fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // Thousands of watchers may come back at once. The kernel lowers this to its own limit.
        socket.listen(65_535)
    };
    bind().map_err(|error| cannot_listen(address, flag, &error))
}

pub(crate) fn listen_udp(address: SocketAddr, flag: &str) -> anyhow::Result<UdpSocket> {
    UdpSocket::bind(address).map_err(|error| cannot_listen(address, flag, &error))
}

fn cannot_listen(address: SocketAddr, flag: &str, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what is listening there, or pass another {flag}")
        }
        _ => anyhow!("cannot listen on {address}: {error}; pass another {flag}"),
    }
}

/// Lets this process open as many files as the system allows.
pub(crate) fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum.unwrap_or(1 << 20);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(maximum),
            maximum: Some(maximum),
        },
    );
}
