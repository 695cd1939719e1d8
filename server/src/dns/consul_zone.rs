//! What the names under `consul.` stand for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{
    targets::Places,
    zone::{BRANCH, Found, missing},
};
use crate::service::{Directory, ListingLookup};

pub(super) struct ConsulZone {
    lookup: ListingLookup,
    /// The datacenter's name, in lower case.
    datacenter: String,
}

impl ConsulZone {
    pub(super) fn new(lookup: ListingLookup, datacenter: &str) -> Self {
        Self {
            lookup,
            datacenter: datacenter.to_ascii_lowercase(),
        }
    }

    /// Returns the host name for `ip`, such as `0a000005.addr.dc1.consul.`.
    pub(super) fn host_of(&self, ip: IpAddr) -> String {
        match ip {
            IpAddr::V4(ip) => format!("{:08x}.addr.{}.consul.", ip.to_bits(), self.datacenter),
            IpAddr::V6(ip) => format!("{:032x}.addr.{}.consul.", ip.to_bits(), self.datacenter),
        }
    }

    /// Looks up a name by its labels, which are in lower case and without `consul`. It may block.
    pub(super) fn find(&self, directory: &Directory, labels: &[String]) -> Found {
        let mut labels = Vec::from_iter(labels.iter().map(String::as_str));
        labels.pop_if(|last| *last == self.datacenter);
        match labels[..] {
            _ if !directory.has_copy() => Found::NoCopy,
            [] | ["service" | "node" | "addr"] => BRANCH,
            // This is the form of RFC 2782, in which the protocol stands for a tag.
            [name, tag] | [name, tag, "service"] if name.starts_with('_') && tag.starts_with('_') => {
                self.service(directory, &name[1..], if tag == "_tcp" { "" } else { &tag[1..] })
            }
            [tag] | [tag, "service"] if tag.starts_with('_') => BRANCH,
            [ref tag @ .., name, "service"] => self.service(directory, name, &tag.join(".")),
            [ref name @ .., "node"] => match self.lookup.node(&name.join(".")) {
                Some(address) => Found::Places(Places::Instances(vec![address])),
                None => missing(directory, "services"),
            },
            [hex, "addr"] => ip_of(hex).map_or(Found::NoSuchName, Found::Ip),
            _ => Found::NoSuchName,
        }
    }

    /// As in Consul, a service with no instance to give does not exist. An empty `tag` selects all.
    fn service(&self, directory: &Directory, name: &str, tag: &str) -> Found {
        let Some(listing) = self.lookup.listing(directory, name) else {
            return missing(directory, &format!("services/{name}"));
        };
        let places = Places::Listed(listing, tag.into());
        if places.targets().is_empty() {
            Found::NoSuchName
        } else {
            Found::Places(places)
        }
    }
}

fn ip_of(hex: &str) -> Option<IpAddr> {
    match hex.len() {
        8 => Some(Ipv4Addr::from_bits(u32::from_str_radix(hex, 16).ok()?).into()),
        32 => Some(Ipv6Addr::from_bits(u128::from_str_radix(hex, 16).ok()?).into()),
        _ => None,
    }
}
