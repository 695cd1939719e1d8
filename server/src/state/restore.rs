//! Starts a new epoch, from a backup or from the state as it is.
//!
//! A backup goes through the log in pieces, which only pile up on disk. One last command then applies them all, so a
//! restore that stops anywhere before that has changed nothing. That command reads a piece at a time, and keeps only what
//! the state always has in memory: the sections, and the index of their history.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use waypost_api::{Code, Cursor, Epoch, EventKind, Json, Name, Section};

use super::{
    backup_item::{BackupItem, Saved},
    command::{Context, RestoreEnd},
    data::Data,
    event::Event,
    event_log::EventLog,
    history::VersionSummary,
    outcome::Outcome,
    output::Effect,
    quota::{over_quota, with_reserve},
    records::Token,
    restore_pieces::PendingRestore,
    restored::{ReadPiece, Restored},
    sections::{Origin, Stored},
    update::Update,
    usage::Holding,
};
use crate::{error::ApiError, limits::PLAIN_SECTION_OVERHEAD_BYTES};

/// Replaces the state with the backup whose pieces have arrived. If that is refused, only the pieces go.
pub(super) fn finish(
    update: &mut Update<'_>,
    pending: &mut PendingRestore,
    read_piece: ReadPiece<'_>,
    end: RestoreEnd,
    origin: Origin,
) -> Result<Outcome, ApiError> {
    let pieces = pending.take(end.id, end.pieces, &mut update.output.effects)?;
    check_restorable(update.data, end.force)?;
    let plan = RestorePlan::of(pieces.items(read_piece), update.data, update.context);
    plan.check_quota(update.data, update.context.quota_bytes)?;

    let RestorePlan {
        kept,
        fences,
        tokens,
        events,
        ..
    } = plan;
    // A group that has not got as far as the backup is a new one, and does not know what has happened since.
    if update.data.cursor.commit() < end.saved_commit {
        update.forget_events();
    }
    let cursor = first_cursor(update, end.epoch, end.saved_commit);
    let mut data = update.data.without_sections();
    data.cursor = cursor;
    for stored in kept.iter().filter_map(|name| update.data.sections.get(name)) {
        data.insert(stored.clone());
    }
    let origin = Arc::new(Origin {
        note: Some(end.note),
        ..origin
    });
    let items = pieces.items(read_piece).filter(|item| !kept.contains(&*item.name));
    let versions = add_sections(&mut data, items, &origin);
    for stored in update.data.walk("clusters").all() {
        update.masters.update(stored.section.name.as_str(), None);
    }
    for stored in data.walk("clusters").all() {
        update
            .masters
            .update(stored.section.name.as_str(), Some(&stored.section));
    }
    *update.data = data;

    update.history.forget_all_but(&kept);
    let sections = update.data.sections.clone();
    update
        .output
        .effects
        .push(Effect::Restore(Box::new(Restored { kept, sections, pieces })));
    update.forget_deletions();
    for version in versions {
        let name = version.name.clone();
        update.history.enter(version);
        update.limit_history(&name, update.data.sections.contains_key(&name));
    }
    for (name, term) in fences {
        if update.data.fence_term(&name) < Some(term) {
            update.set_fence(name, Some(term), "");
        }
    }
    add_tokens(update, tokens);
    update
        .events
        .merge(events.kept(), update.context, &mut update.output.effects);
    let detail = origin.note.as_deref().unwrap_or_default();
    update.record(Event::new(EventKind::Restored, &cursor.to_string(), &origin, detail));
    update.record_masters(&origin);
    update.output.start_epoch(cursor, origin.time_ms);
    Ok(update.outcome(true))
}

/// Refuses a restore that would replace sections, unless it is forced.
pub(crate) fn check_restorable(data: &Data, force: bool) -> Result<(), ApiError> {
    if !force && let Some(stored) = data.sections.values().find(|stored| stored.section.holder().is_none()) {
        let name = &stored.section.name;
        let detail = format!("the group holds sections, such as {name:?}; to replace them, restore with force");
        return Err(ApiError::new(Code::Conflict, detail));
    }
    Ok(())
}

/// Starts a new epoch with the sections as they are.
pub(super) fn recover(update: &mut Update<'_>, epoch: u64, origin: &Origin) -> Outcome {
    let detail = format!("went on from {}", update.data.cursor);
    let cursor = first_cursor(update, epoch, 0);
    update.data.cursor = cursor;
    update.forget_deletions();
    // The members that were lost may have had later commits.
    update.forget_events();
    update.record(Event::new(EventKind::Recovered, &cursor.to_string(), origin, &detail));
    update.output.start_epoch(cursor, origin.time_ms);
    update.outcome(true)
}

/// Returns the first cursor of a new epoch. Its number is above the Unix time in milliseconds, and so above that of any
/// commit that was lost. That way no version repeats.
fn first_cursor(update: &Update<'_>, epoch: u64, saved_commit: u64) -> Cursor {
    Cursor::new(
        Epoch::from_bits(epoch),
        update
            .data
            .cursor
            .commit()
            .max(saved_commit)
            .max(update.context.time_ms)
            + 1,
    )
}

/// What a first reading of a backup finds.
#[derive(Default)]
struct RestorePlan {
    /// The names that the restore leaves alone. A leased or locked section says who is alive now, and a fence that is higher than
    /// the backup's says who is master now.
    kept: HashSet<Name>,
    fences: BTreeMap<Name, u64>,
    tokens: BTreeMap<String, Token>,
    events: EventLog,
    /// What the sections and fences would count as after the restore.
    plain_bytes: u64,
}

/// A restore counts bytes as feature level 0 does, so that every backup fits the quota that it was taken under.
fn plain_bytes_of_section(stored: &Arc<Stored>) -> u64 {
    Holding::of_section(&stored.section, None, 0).bytes
}

fn plain_bytes_of_fence(name: &Name) -> u64 {
    Holding::of_fence(name, 0).bytes
}

impl RestorePlan {
    fn of(items: impl Iterator<Item = BackupItem>, old: &Data, context: &Context) -> Self {
        let mut plan = Self::default();
        let leased = old.sections.values().filter(|stored| stored.section.holder().is_some());
        plan.kept.extend(leased.map(|stored| stored.section.name.clone()));
        // The sizes of the backup's sections that a fence may yet keep out.
        let mut fenced = Vec::new();
        for BackupItem { name, saved } in items {
            match saved {
                Some(Saved::Fence(term)) => drop(plan.fences.insert(Name::trusted(&name), term)),
                Some(Saved::Token(token)) => drop(plan.tokens.insert(name, token)),
                Some(Saved::Event(event)) => plan.events.record(event, context, &mut Vec::new()),
                Some(Saved::EventsForgotten(time_ms)) => plan.events.forget_through(Some(time_ms)),
                Some(Saved::Section(version)) if !plan.kept.contains(&*name) => {
                    let bytes = (name.len() + version.value.map_or(0, |value| value.len())) as u64;
                    let bytes = bytes + PLAIN_SECTION_OVERHEAD_BYTES;
                    if old.fences.contains_key(&*name) {
                        fenced.push((name, bytes));
                    } else {
                        plan.plain_bytes += bytes;
                    }
                }
                _ => {}
            }
        }
        let higher = old
            .fences
            .iter()
            .filter(|(name, fence)| Some(&fence.term) > plan.fences.get(*name));
        plan.kept.extend(higher.map(|(name, _)| name.clone()));

        let restored = fenced.iter().filter(|(name, _)| !plan.kept.contains(&**name));
        let staying = plan.kept.iter().filter_map(|name| old.sections.get(name));
        let new_fences = plan.fences.keys().filter(|name| !old.fences.contains_key(*name));
        plan.plain_bytes += restored.map(|(_, bytes)| bytes).sum::<u64>()
            + staying.map(plain_bytes_of_section).sum::<u64>()
            + old
                .fences
                .keys()
                .chain(new_fences)
                .map(plain_bytes_of_fence)
                .sum::<u64>();
        plan
    }

    /// Refuses a restore that grows the data past the quota. The reserve counts too, since the group that made the backup
    /// may have been using it.
    fn check_quota(&self, old: &Data, quota_bytes: u64) -> Result<(), ApiError> {
        let old_bytes = || {
            let sections = old.sections.values().map(plain_bytes_of_section);
            sections.chain(old.fences.keys().map(plain_bytes_of_fence)).sum::<u64>()
        };
        if self.plain_bytes > with_reserve(quota_bytes) && self.plain_bytes > old_bytes() {
            return Err(over_quota(self.plain_bytes, quota_bytes));
        }
        Ok(())
    }
}

/// Puts the sections among `items` into `data`, as versions of its cursor. Returns every version for history, oldest
/// first. The current ones are among those, since they have just been given a new version.
fn add_sections(data: &mut Data, items: impl Iterator<Item = BackupItem>, origin: &Arc<Origin>) -> Vec<VersionSummary> {
    let mut versions: Vec<VersionSummary> = Vec::new();
    for BackupItem { name, saved } in items {
        let is_current = matches!(saved, Some(Saved::Section(_)));
        let Some(Saved::Section(version) | Saved::Historical(version)) = saved else {
            continue;
        };
        // The versions of one section follow each other, and share one string for their name.
        let name = match versions.last() {
            Some(last) if last.name.as_str() == name => last.name.clone(),
            _ => Name::trusted(&name),
        };
        if is_current && let Some(value) = &version.value {
            let mut section = Section::new(name.clone(), data.cursor.commit(), Json::trusted(value));
            section.term = version.term;
            section.consul = version.consul.as_ref().map(|record| record.unlocked().to_key());
            data.insert(Arc::new(Stored {
                section,
                origin: origin.clone(),
            }));
        }
        versions.push(VersionSummary::new(
            name,
            version.version,
            version.value.as_deref(),
            &version.origin,
        ));
    }
    // Of two items for one version the later counts, as it does on disk.
    versions.reverse();
    versions.sort_by(|a, b| (a.version, &a.name).cmp(&(b.version, &b.name)));
    versions.dedup_by(|a, b| (a.version, &a.name) == (b.version, &b.name));
    versions
}

/// Adds the backup's tokens, unless the group has tokens of its own. It may then have revoked the backup's.
fn add_tokens(update: &mut Update<'_>, tokens: BTreeMap<String, Token>) {
    if update.data.tokens.values().all(|token| token.no_backup) {
        for (name, token) in tokens {
            if !update.data.tokens.contains_key(&name) {
                update.set_token(name, Some(Arc::new(token)));
            }
        }
    }
}
