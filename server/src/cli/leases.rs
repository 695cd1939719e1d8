//! `waypost leases`

use std::{collections::BTreeMap, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use waypost_api::{LeaseList, ListedLease};

use super::{connect::Connect, output};

#[derive(clap::Args)]
pub(super) struct Leases {
    /// Only the leases of this token
    #[arg(long, value_name = "TOKEN", value_parser = NonEmptyStringValueParser::new())]
    owner: Option<String>,
    /// Print how many leases and leased sections each token has, and not each lease
    #[arg(long, conflicts_with = "revoke")]
    summary: bool,
    /// End all leases of --owner, and delete their sections
    #[arg(long, requires = "owner")]
    revoke: bool,
}

impl Leases {
    pub(super) fn only_reads(&self) -> bool {
        !self.revoke
    }

    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        if self.revoke
            && let Some(owner) = &self.owner
        {
            let written = client.revoke_leases_of(owner).await?;
            if written.leases == Some(0) {
                output::notify("that name has no lease; `waypost leases --summary` lists the tokens that have some");
            }
            let count = written.leases.map_or("the".into(), |count| count.to_string());
            return connect.print(&written, format_args!("ended {count} leases of {owner}"));
        }
        let mut all: LeaseList = client.leases(self.owner.as_deref(), None).await?;
        while all.more {
            let last = all.leases.last().map(|lease| &lease.id);
            let mut page = client.leases(self.owner.as_deref(), last).await?;
            all.leases.append(&mut page.leases);
            all.more = page.more;
        }
        if self.summary {
            return print_summary(connect, &all.leases);
        }
        if connect.json {
            return output::json(&all);
        }
        let row = |lease: ListedLease| {
            let ttl = humantime::format_duration(Duration::from_millis(lease.ttl_ms));
            [
                lease.id.to_string(),
                lease.owner,
                ttl.to_string(),
                lease.section_count.to_string(),
            ]
        };
        output::table(["LEASE", "OWNER", "TTL", "SECTIONS"], all.leases.into_iter().map(row))
    }
}

#[derive(Default, serde::Serialize)]
struct Totals {
    leases: u64,
    sections: u64,
}

fn print_summary(connect: &Connect, leases: &[ListedLease]) -> anyhow::Result<()> {
    let mut by_owner = BTreeMap::<&str, Totals>::new();
    for lease in leases {
        let totals = by_owner.entry(&lease.owner).or_default();
        totals.leases += 1;
        totals.sections += lease.section_count;
    }
    if connect.json {
        return output::json(&by_owner);
    }
    let row = |(owner, totals): (&str, Totals)| [owner.into(), totals.leases.to_string(), totals.sections.to_string()];
    output::table(["OWNER", "LEASES", "SECTIONS"], by_owner.into_iter().map(row))
}
