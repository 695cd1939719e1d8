//! `waypost usage`

use std::{cmp::Reverse, collections::BTreeMap};

use futures_util::future::join_all;
use serde::Serialize;
use waypost_api::{Refusals, TokenUsage, Usage};

use super::{connect::Connect, output};

#[derive(clap::Args)]
#[command(after_help = "It asks every member. A token that may not read everything is told only of itself.")]
pub(super) struct ShowUsage {}

/// The accounts of several servers, added up.
#[derive(Serialize)]
struct Totals {
    /// The token that uses most of the quota comes first.
    tokens: Vec<TokenUsage>,
    /// The most recent come first.
    refusals: Vec<RefusalsOn>,
}

#[derive(Serialize)]
struct RefusalsOn {
    server: String,
    #[serde(flatten)]
    refusals: Refusals,
}

impl ShowUsage {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let first = client.usage().await?;
        let mut others = client.members().local().await?.members;
        others.retain(|member| member.name != first.server);
        let asked = others.iter().map(async |member| {
            let usage = connect.client_of(member)?.usage().await.ok()?;
            (usage.server == member.name).then_some(usage)
        });
        let mut accounts = vec![first];
        for (member, usage) in others.iter().zip(join_all(asked).await) {
            match usage {
                Some(usage) => accounts.push(usage),
                None => output::notify(&format!(
                    "{} does not answer at {}, so its connections and refusals are left out",
                    member.name, member.url
                )),
            }
        }
        let totals = add_up(accounts);
        if connect.json {
            output::json(&totals)
        } else {
            print(totals)
        }
    }
}

fn add_up(accounts: Vec<Usage>) -> Totals {
    let mut by_name = BTreeMap::<String, TokenUsage>::new();
    let mut all_refusals = Vec::new();
    for Usage {
        server,
        tokens,
        refusals,
        ..
    } in accounts
    {
        for token in tokens {
            let total = by_name.entry(token.name.clone()).or_default();
            total.name = token.name;
            // Every member knows the bytes and the leases of the whole group.
            total.used_bytes = total.used_bytes.max(token.used_bytes);
            total.leases = total.leases.max(token.leases);
            total.connections += token.connections;
            total.requests += token.requests;
        }
        all_refusals.extend(refusals.into_iter().map(|refusals| RefusalsOn {
            server: server.clone(),
            refusals,
        }));
    }
    let mut tokens: Vec<TokenUsage> = by_name.into_values().collect();
    tokens.sort_by_key(|token| Reverse(token.used_bytes));
    all_refusals.sort_by_key(|on| Reverse(on.refusals.time));
    Totals {
        tokens,
        refusals: all_refusals,
    }
}

fn print(Totals { tokens, refusals }: Totals) -> anyhow::Result<()> {
    let token_row = |token: TokenUsage| {
        let [bytes, leases, connections, requests] =
            [token.used_bytes, token.leases, token.connections, token.requests].map(|count| count.to_string());
        [token.name, bytes, leases, connections, requests]
    };
    output::table(
        ["TOKEN", "BYTES", "LEASES", "CONNECTIONS", "HTTP/2 REQUESTS"],
        tokens.into_iter().map(token_row),
    )?;
    output::line("")?;
    if refusals.is_empty() {
        return output::line("no request has been refused");
    }
    let refusal_row = |RefusalsOn { server, refusals }| {
        let Refusals {
            token,
            code,
            count,
            time,
            address,
            detail,
            ..
        } = refusals;
        [
            token.unwrap_or("(none)".into()),
            output::word(code),
            count.to_string(),
            server,
            output::time(time),
            address,
            detail,
        ]
    };
    output::table(
        ["REFUSED", "CODE", "COUNT", "SERVER", "LAST", "FROM", "DETAIL"],
        refusals.into_iter().map(refusal_row),
    )
}
