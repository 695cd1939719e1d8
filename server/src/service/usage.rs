//! Says what each token holds, and what this server has refused it.

use std::collections::BTreeMap;

use waypost_api::{TokenUsage, Usage};

use super::{admission::Admission, backend::Backend, principal::Principal, refusals::RefusalLog};

/// Whether `who` may learn about the token `name`. A token that may read everything may, so monitoring needs no admin.
pub(super) fn may_see(who: &Principal, name: Option<&str>) -> bool {
    who.may_read("") || name == Some(who.name())
}

/// Returns this server's account, as far as `who` may see it.
pub(super) fn usage(backend: &Backend, admission: &Admission, refusals: &RefusalLog, who: &Principal) -> Usage {
    let mut tokens = BTreeMap::<String, TokenUsage>::new();
    if let Backend::Member(member) = backend {
        for (name, held) in member.applied().peek().usage.by_token() {
            let token = tokens.entry(name.into()).or_default();
            token.used_bytes = held.bytes;
            token.leases = held.leases;
        }
    }
    for (name, connections) in admission.connections.by_token() {
        tokens.entry(name.into()).or_default().connections = connections;
    }
    for (name, requests) in admission.requests.by_token() {
        tokens.entry(name.into()).or_default().requests = requests;
    }

    let mut usage = Usage::default();
    usage.server = backend.status().name;
    for (name, mut token) in tokens {
        // A fence from a backup counts against no token.
        if !name.is_empty() && may_see(who, Some(&name)) {
            token.name = name;
            usage.tokens.push(token);
        }
    }
    usage.refusals = refusals.all();
    usage
        .refusals
        .retain(|refusals| may_see(who, refusals.token.as_deref()));
    usage
}
