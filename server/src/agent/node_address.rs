//! Finds the address at which other hosts reach this one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};

use axum::http::Uri;

/// Returns the address from which this host talks to the first of `upstream` that it has a route to. It sends nothing, but
/// may block on a name lookup.
pub(super) fn towards(upstream: &[String]) -> Option<IpAddr> {
    upstream.iter().find_map(|url| {
        let url: Uri = url.trim().parse().ok()?;
        let host = url.host()?.trim_matches(['[', ']']);
        (host, url.port_u16().unwrap_or(80))
            .to_socket_addrs()
            .ok()?
            .find_map(|target| {
                let any: IpAddr = if target.is_ipv4() {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                };
                let socket = UdpSocket::bind((any, 0)).ok()?;
                socket.connect(target).ok()?;
                Some(socket.local_addr().ok()?.ip())
            })
    })
}
