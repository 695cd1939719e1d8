//! `waypost status`

use anyhow::Context;
use futures_util::future::join_all;
use waypost_api::{Member, PeerStatus};
use waypost_client::Client;

use super::{connect::Connect, output};
use crate::tools::{group_check, report::Faults};

#[derive(clap::Args)]
#[command(
    after_help = "SYNC and APPLY are the member's last ones. LAG, in log entries, and RTT are as the leader sees them. With --json alone, it prints the status of the first endpoint that answers. It fails if that member knows no leader."
)]
pub(super) struct Status {
    /// Fail, with each reason, if the group needs attention
    #[arg(long)]
    check: bool,
}

impl Status {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let first = client.status().await?;
        let has_leader = first
            .leader
            .as_ref()
            .map(drop)
            .with_context(|| format!("{} knows no leader", first.name));
        if connect.json && !self.check {
            return output::json(&first).and(has_leader);
        }
        let members = match client.members().local().await {
            Ok(answer) => answer.members,
            Err(error) if self.check => {
                return Err(error).with_context(|| format!("{} cannot list the members", first.name));
            }
            // A member that has not joined knows no members, and is then the only one.
            Err(_) => vec![Member::new(first.name.clone(), String::new(), String::new(), false)],
        };
        let members = fetch_statuses(connect, &client, members, first).await;
        let problems = group_check::problems(&members);
        if connect.json {
            output::json(&serde_json::json!({"members": members, "problems": problems}))?;
        } else {
            print_table(&members)?;
        }
        if self.check {
            return Ok(Faults::check(problems, "the group needs attention")?);
        }
        group_check::warnings(&members).for_each(|warning| output::notify(&warning));
        has_leader
    }
}

/// Adds to each member its status, if that can be had. `first` is the status of the endpoint that answered.
async fn fetch_statuses(
    connect: &Connect,
    client: &Client,
    mut members: Vec<Member>,
    first: waypost_api::Status,
) -> Vec<Member> {
    let asked = members.iter_mut().map(async |member| {
        member.status = if member.name == first.name {
            Some(first.clone())
        } else {
            connect.status_of(member).await
        };
    });
    join_all(asked).await;

    // The members' own URLs may be out of reach from here, as behind a proxy, while they still reach each other.
    if members.iter().any(|member| member.status.is_none())
        && let Ok(relayed) = client.members().with_status().local().await
    {
        for member in members.iter_mut().filter(|member| member.status.is_none()) {
            let same = relayed.members.iter().find(|relayed| relayed.name == member.name);
            member.status = same.and_then(|same| same.status.clone());
        }
    }
    members
}

fn print_table(members: &[Member]) -> anyhow::Result<()> {
    let leader = group_check::leader(members);
    let row = |member: &Member| {
        let own = |cell: fn(&waypost_api::Status) -> String| member.status.as_ref().map(cell).unwrap_or_default();
        let peer: Option<&PeerStatus> =
            leader.and_then(|leader| leader.peers.iter().find(|peer| peer.name == member.name));
        [
            member.name.clone(),
            member.url.clone(),
            member
                .status
                .as_ref()
                .map_or("unreachable".into(), |status| output::word(status.role)),
            own(|status| status.term.to_string()),
            own(|status| status.cursor.to_string()),
            own(|status| status.sections.to_string()),
            own(|status| status.watchers.to_string()),
            own(|status| millis(status.sync_us)),
            own(|status| millis(status.apply_us)),
            peer.and_then(|peer| peer.lag_entries)
                .map_or("-".into(), |lag| lag.to_string()),
            millis(peer.and_then(|peer| peer.round_trip_us)),
        ]
    };
    let heading = [
        "MEMBER", "URL", "ROLE", "TERM", "CURSOR", "SECTIONS", "WATCHERS", "SYNC", "APPLY", "LAG", "RTT",
    ];
    output::table(heading, members.iter().map(row))
}

fn millis(micros: Option<u64>) -> String {
    micros.map_or("-".into(), |micros| format!("{:.1}ms", micros as f64 / 1e3))
}
