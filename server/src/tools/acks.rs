//! Finds the acks that concern some sections.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use waypost_api::{AckMarks, Code, Name, Section};
use waypost_client::{Client, Error};

use super::edits::MAX_CONCURRENT_REQUESTS;

/// Reads the acks of `names` and of the prefixes above them, as far up as the token may read. Returns the prefixes that
/// it read, and the acks.
///
/// It asks for the first segment of each name, and adds a segment wherever that is forbidden.
pub(super) async fn read_around(client: &Client, names: &[&Name]) -> Result<(Vec<Name>, Vec<Section>), Error> {
    let mut prefixes = Vec::new();
    let mut acks = Vec::new();
    let mut unread = names.to_vec();
    for depth in 1.. {
        let top = |name: &Name| name.as_str().split('/').take(depth).collect::<Vec<_>>().join("/");
        let tops: BTreeSet<String> = unread.iter().map(|name| top(name)).collect();
        // This gives `None` for a prefix that the token may not read.
        let read = async |top: String| {
            // A name may be too long to have acks.
            let Ok(prefix) = format!("acks/{top}").parse::<Name>() else {
                return Ok((top, Some(Vec::new())));
            };
            match client.snapshot([prefix]).await {
                Err(error)
                    if error.code() == Some(Code::Forbidden) && !names.iter().any(|name| name.as_str() == top) =>
                {
                    Ok((top, None))
                }
                snapshot => Ok::<_, Error>((top, Some(snapshot?.sections))),
            }
        };
        let found: BTreeMap<_, _> = stream::iter(tops)
            .map(read)
            .buffered(MAX_CONCURRENT_REQUESTS)
            .try_collect()
            .await?;
        unread.retain(|name| found[&top(name)].is_none());
        for (top, sections) in found {
            if let Some(sections) = sections {
                prefixes.extend(format!("acks/{top}").parse::<Name>());
                acks.extend(sections);
            }
        }
        if unread.is_empty() {
            break;
        }
    }
    Ok((prefixes, acks))
}

/// Returns those of the sorted `names` for which an ack of `section`, with these marks, shows a running subscriber.
pub(super) fn covered_by<'a>(names: &[&'a Name], section: &str, marks: AckMarks) -> Vec<&'a Name> {
    let from = names.partition_point(|name| name.as_str() < section);
    let near = names[from..]
        .iter()
        .copied()
        .take_while(|name| name.as_str().starts_with(section));
    let is_covered = |name: &&Name| {
        let rest = &name.as_str()[section.len()..];
        !marks.once && (rest.is_empty() || (marks.prefix && rest.starts_with('/')))
    };
    near.filter(is_covered).collect()
}
