//! `waypost status`

use anyhow::Context;
use futures_util::future::join_all;
use waypost_api::Member;

use super::{connect::Connect, output};

#[derive(clap::Args)]
#[command(
    after_help = "With --json, it prints the status of the first endpoint that answers. It fails if that member knows no leader."
)]
pub(super) struct Status {}

impl Status {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let first = client.status().await?;
        let has_leader = first
            .leader
            .as_ref()
            .map(drop)
            .with_context(|| format!("{} knows no leader", first.name));
        if connect.json {
            return output::json(&first).and(has_leader);
        }
        // A member that has not joined knows no members, and is then the only row.
        let alone = || vec![Member::new(first.name.clone(), String::new(), String::new(), false)];
        let members = client
            .members()
            .local()
            .await
            .map_or_else(|_| alone(), |answer| answer.members);
        let rows = members.into_iter().map(async |member| {
            let status = if member.name == first.name {
                Some(first.clone())
            } else {
                connect.status_of(&member).await
            };
            let warnings = status.iter().flat_map(|status| &status.warnings);
            let warnings: Vec<String> = warnings.map(|warning| format!("{}: {warning}", member.name)).collect();
            let [role, term, cursor, sections, watchers] = status.map_or_else(
                || ["unreachable", "", "", "", ""].map(String::from),
                |status| {
                    [
                        output::word(status.role),
                        status.term.to_string(),
                        status.cursor.to_string(),
                        status.sections.to_string(),
                        status.watchers.to_string(),
                    ]
                },
            );
            let row = [
                member.name.clone(),
                member.url.clone(),
                role,
                term,
                cursor,
                sections,
                watchers,
            ];
            (row, warnings)
        });
        let (rows, warnings): (Vec<_>, Vec<_>) = join_all(rows).await.into_iter().unzip();
        output::table(
            ["MEMBER", "URL", "ROLE", "TERM", "CURSOR", "SECTIONS", "WATCHERS"],
            rows,
        )?;
        warnings.iter().flatten().for_each(|warning| output::notify(warning));
        has_leader
    }
}
