//! Parses the values of flags.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use rustls::pki_types::ServerName;
use waypost_api::limits::LEASE_TTL;

pub(super) use crate::tools::report::Usage;

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let duration = crate::duration::parse(text)?;
    if duration > Duration::from_secs(365 * 24 * 3600) {
        Err("use a year or less".into())
    } else {
        Ok(duration)
    }
}

pub(super) fn positive(text: &str) -> Result<Duration, String> {
    let duration = duration(text)?;
    if duration.is_zero() {
        Err("use more than 0".into())
    } else {
        Ok(duration)
    }
}

pub(super) fn server_name(text: &str) -> Result<ServerName<'static>, &'static str> {
    ServerName::try_from(text.to_owned()).map_err(|_| "use a host name or an IP address")
}

pub(super) fn ttl(text: &str) -> Result<Duration, String> {
    let ttl = duration(text)?;
    if LEASE_TTL.contains(&ttl) {
        Ok(ttl)
    } else {
        Err("use 1s to 24h".into())
    }
}

/// Parses the name of a service, an endpoint, a cluster, a replicaset or an instance.
pub(super) fn segment(text: &str) -> Result<String, waypost_api::NameError> {
    waypost_api::Name::check_segment(text).map(|()| text.into())
}

/// Parses a prefix that is to be deleted or granted. It refuses a slash at the end, because `app/$NAME` with an unset
/// variable would otherwise mean all of `app`.
pub(super) fn whole_prefix(text: &str) -> Result<waypost_api::Prefix, String> {
    let prefix: waypost_api::Prefix = text
        .parse()
        .map_err(|error: waypost_api::NameError| error.to_string())?;
    if text.ends_with('/') {
        return Err(format!(
            "{text:?} ends with a slash, as if its last part were missing; for all of it, give {prefix}"
        ));
    }
    Ok(prefix)
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("", 1)];
    let bytes = units.iter().find_map(|(unit, factor)| {
        text.strip_suffix(unit)?
            .trim_end()
            .parse::<u64>()
            .ok()?
            .checked_mul(*factor)
    });
    bytes
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| "use a positive whole number of bytes, KiB, MiB or GiB, such as 256MiB".into())
}

pub(super) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text
        .to_socket_addrs()
        .map_err(|error| format!("{error}; use host:port, such as 127.0.0.1:7400"))?;
    addresses.next().ok_or_else(|| "the host has no address".into())
}

pub(super) fn member_name(text: &str) -> Result<String, String> {
    let is_valid = (1..=253).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_valid {
        Ok(text.into())
    } else {
        Err("a member's name is letters and digits, with -, _ and . after the first".into())
    }
}

pub(super) fn url(text: &str) -> Result<String, String> {
    let is_valid = text.contains("://") && waypost_client::Client::builder([text]).build().is_ok();
    if is_valid {
        Ok(text.trim().trim_end_matches('/').into())
    } else {
        Err("use a URL such as http://10.0.0.5:7400".into())
    }
}

/// Parses a list of `name=host:port`. Hosts are not looked up here, because a peer's name may resolve only once that
/// peer runs.
pub(super) fn peers(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut peers = BTreeMap::new();
    for peer in text.split(',').map(str::trim) {
        let has_host_and_port = |address: &&str| {
            address.parse::<axum::http::uri::Authority>().is_ok_and(|parsed| {
                !parsed.host().is_empty() && !address.contains('@') && parsed.port_u16().is_some_and(|port| port > 0)
            })
        };
        let (name, address) = peer
            .split_once('=')
            .filter(|(_, address)| has_host_and_port(address))
            .ok_or_else(|| format!("{peer:?} is not name=host:port"))?;
        if peers.values().any(|other| other == address) {
            return Err(format!("the address {address} is given twice"));
        }
        if peers.insert(member_name(name)?, address.to_owned()).is_some() {
            return Err(format!("the name {name} is given twice"));
        }
    }
    Ok(peers)
}

/// Parses the value of `--accept-epoch`.
pub(super) fn epoch(text: &str) -> Result<waypost_api::Epoch, &'static str> {
    let cursor = format!("{text}-0").parse::<waypost_api::Cursor>();
    cursor
        .map(waypost_api::Cursor::epoch)
        .map_err(|_| "an epoch is 12 hex digits: the part of a cursor before its dash")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(
            ["7", "2KiB", "3 MiB", "1GiB"].map(|text| size(text).unwrap()),
            [7, 2048, 3 << 20, 1 << 30]
        );
        for text in ["", "0", "1GB", "-1", "1.5GiB", "99999999999GiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn peers_are_distinct_names_with_hosts_and_ports() {
        assert_eq!(peers("a=[::1]:1, b=wp-1.wp:7401").unwrap().len(), 2);
        for text in [
            "",
            "a",
            "a=h",
            "a=:1",
            "a=h:0",
            "a=http://h:1",
            "=h:1",
            "a=h:1,a=i:1",
            "a=h:1,b=h:1",
            "a=h:1,",
        ] {
            assert!(peers(text).is_err(), "{text}");
        }
    }
}
