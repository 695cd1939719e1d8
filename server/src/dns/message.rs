//! From the bytes of a query to those of its answer.

use std::{collections::HashSet, net::IpAddr};

use hickory_proto::{
    op::{Edns, Message, MessageType, OpCode, Query, ResponseCode},
    rr::{
        DNSClass, Name, RData, Record, RecordType,
        rdata::{CNAME, SOA, SRV},
    },
};
use waypost_api::dns::host_of;

use super::{
    consul_zone::ConsulZone,
    targets::{Target, ranks, shuffled},
    zone::{Found, Zone},
};
use crate::limits::{DNS_TTL_SECONDS, MAX_DNS_DATAGRAM_BYTES};

const HEADER_BYTES: usize = 12;
/// No record is shorter than an A record with a compressed name.
const MIN_RECORD_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Udp,
    Tcp,
}

/// The domains that a server answers for.
pub(super) struct Zones {
    pub(super) own: Zone,
    pub(super) consul: Option<ConsulZone>,
}

/// `None` for what is no query. Answering an answer could go on for ever.
pub(super) fn answer(zones: &Zones, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
    let header = bytes
        .first_chunk::<HEADER_BYTES>()
        .filter(|header| header[2] & 0x80 == 0)?;
    let Ok(request) = Message::from_vec(bytes) else {
        let id = u16::from_be_bytes([header[0], header[1]]);
        return Message::error_msg(id, OpCode::Query, ResponseCode::FormErr)
            .to_vec()
            .ok();
    };
    let mut response = Message::new();
    response
        .set_id(request.id())
        .set_message_type(MessageType::Response)
        .set_op_code(request.op_code());
    response
        .set_recursion_desired(request.recursion_desired())
        .add_queries(request.query().cloned());
    if request.extensions().is_some() {
        let mut edns = Edns::new();
        edns.set_max_payload(MAX_DNS_DATAGRAM_BYTES);
        response.set_edns(edns);
    }
    let room = if transport == Transport::Udp {
        request.max_payload().min(MAX_DNS_DATAGRAM_BYTES)
    } else {
        u16::MAX
    };
    // This many overflow the room, so making more would be wasted.
    let max_records = usize::from(room) / MIN_RECORD_BYTES + 1;
    let code = match request.queries() {
        _ if request.op_code() != OpCode::Query => ResponseCode::NotImp,
        _ if request.version() != 0 => ResponseCode::BADVERS,
        [query] => fill(zones, query, max_records, &mut response),
        _ => ResponseCode::FormErr,
    };
    response.set_response_code(code);
    fit(response, room.into(), transport)
}

fn record(name: &Name, data: RData) -> Record {
    Record::from_rdata(name.clone(), DNS_TTL_SECONDS, data)
}

/// It tells resolvers how long to remember that there was nothing.
fn soa(domain: &str) -> Option<Record> {
    let apex = Name::from_ascii(format!("{domain}.")).ok()?;
    Some(record(
        &apex,
        RData::SOA(SOA::new(
            apex.clone(),
            apex.clone(),
            1,
            3600,
            600,
            86_400,
            DNS_TTL_SECONDS,
        )),
    ))
}

fn fill(zones: &Zones, query: &Query, max_records: usize, response: &mut Message) -> ResponseCode {
    let name = query.name();
    let kind = query.query_type();
    let mut labels: Vec<String> = name
        .iter()
        .map(|label| String::from_utf8_lossy(label).to_ascii_lowercase())
        .collect();
    let is_transfer = matches!(kind, RecordType::AXFR | RecordType::IXFR);
    let domain = labels.pop().unwrap_or_default();
    let consul = zones.consul.as_ref().filter(|_| domain == "consul");
    if (domain != "waypost" && consul.is_none()) || query.query_class() != DNSClass::IN || is_transfer {
        return ResponseCode::Refused;
    }
    let mut code = ResponseCode::NoError;
    let found = match consul {
        Some(zone) => zone.find(&zones.own.0, &labels),
        None => zones.own.find(&labels.join(".")),
    };
    match found {
        Found::NoCopy => return ResponseCode::ServFail,
        Found::NotHeld => return ResponseCode::Refused,
        Found::NoSuchName => code = ResponseCode::NXDomain,
        Found::Ip(ip) => add_addresses(query, [ip], max_records, response),
        Found::Places(_) if labels.is_empty() && kind == RecordType::SOA => drop(response.add_answers(soa(&domain))),
        Found::Places(places) => {
            let mut targets = places.targets();
            let mut ranks = ranks(&mut targets);
            match kind {
                RecordType::SRV => add_services(name, ranks.flat_map(shuffled), consul, max_records, response),
                _ => add_hosts(query, ranks.next().unwrap_or_default(), max_records, response),
            }
        }
    }
    if response.answers().is_empty() {
        response.add_name_servers(soa(&domain));
    }
    response.set_authoritative(true);
    code
}

/// An IP address gets a name in the domain that was asked about, since a resolver may forward only that one.
fn host_name(target: Target<'_>, consul: Option<&ConsulZone>) -> Option<Name> {
    let host = match (target.ip(), consul) {
        (Some(ip), Some(zone)) => zone.host_of(ip),
        (Some(ip), None) => host_of(ip),
        (None, _) => format!("{}.", target.address.host().trim_end_matches('.')),
    };
    Name::from_ascii(host).ok()
}

/// Answers with `best`, the targets of the best priority. Only SRV records carry a priority, so a client could not tell a
/// standby from the rest.
///
/// If all of those have host names, the answer is a CNAME for one of them. DNS allows one CNAME, and no
/// address beside it.
fn add_hosts(query: &Query, best: &mut [Target<'_>], max_records: usize, response: &mut Message) {
    if best.iter().any(|target| target.ip().is_some()) {
        add_addresses(query, shuffled(best).filter_map(Target::ip), max_records, response);
    } else if matches!(query.query_type(), RecordType::A | RecordType::AAAA | RecordType::CNAME)
        && let Some(host) = shuffled(best).find_map(|target| host_name(target, None))
    {
        response.add_answer(record(query.name(), RData::CNAME(CNAME(host))));
    }
}

fn add_addresses(query: &Query, ips: impl IntoIterator<Item = IpAddr>, max_records: usize, response: &mut Message) {
    let is_wanted = |ip: &IpAddr| query.query_type() == if ip.is_ipv4() { RecordType::A } else { RecordType::AAAA };
    let mut seen = HashSet::new();
    let ips = ips.into_iter().filter(|ip| is_wanted(ip) && seen.insert(*ip));
    response.add_answers(ips.take(max_records).map(|ip| record(query.name(), ip.into())));
}

fn add_services<'a>(
    name: &Name,
    targets: impl Iterator<Item = Target<'a>>,
    consul: Option<&ConsulZone>,
    max_records: usize,
    response: &mut Message,
) {
    let mut addresses = HashSet::new();
    let mut ips = HashSet::new();
    let distinct = targets.filter(|target| addresses.insert(target.address));
    for (target, host) in distinct
        .filter_map(|target| Some((target, host_name(target, consul)?)))
        .take(max_records)
    {
        response.add_additionals(
            target
                .ip()
                .filter(|ip| ips.insert(*ip))
                .map(|ip| record(&host, ip.into())),
        );
        let service = SRV::new(target.priority, target.weight, target.address.port(), host);
        response.add_answer(record(name, RData::SRV(service)));
    }
}

/// Drops the additional records, and then answers from the end, until it fits. Over TCP there is
/// nothing better to retry with, so that is not marked as truncation.
fn fit(mut response: Message, room: usize, transport: Transport) -> Option<Vec<u8>> {
    loop {
        let bytes = response.to_vec().ok()?;
        // The encoder itself cuts a message at 64 KiB, and says so.
        let was_cut = bytes[2] & 0x02 != 0 && !response.truncated();
        if bytes.len() <= room && !was_cut {
            return Some(bytes);
        }
        if response.take_additionals().is_empty() {
            let answers = response.answers().len();
            let kept = (answers * room / bytes.len()).min(answers.checked_sub(1 + answers / 32)?);
            response
                .set_truncated(transport == Transport::Udp)
                .answers_mut()
                .truncate(kept);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_queries() {
        let feed = crate::feed::Feed::scripted(0);
        feed.commit("services/api/1", Some(&serde_json::json!({"address": "10.0.0.1:80"})));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let lookup = crate::service::ListingLookup::of(feed.clone(), runtime.handle().clone());
        let zone = Zones {
            own: Zone(crate::service::Directory::of(feed)),
            consul: Some(ConsulZone::new(lookup, "dc1")),
        };
        let seeds = [
            "api.service.waypost.",
            "master.a.b.cluster.waypost.",
            "1-2-3-4.addr.waypost.",
            "_api._tcp.service.dc1.consul.",
            "0a000001.addr.consul.",
        ]
        .map(|name| {
            let mut query = Message::new();
            query
                .add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A))
                .set_edns(Edns::new());
            query.to_vec().unwrap()
        });
        waypost_fuzz::fuzz(&seeds, |bytes| {
            answer(&zone, bytes, Transport::Udp).is_some_and(|answer| {
                assert!(answer.len() <= 512 && answer[..2] == bytes[..2] && answer[2] & 0x80 != 0);
                answer.len() > HEADER_BYTES
            })
        });
    }
}
