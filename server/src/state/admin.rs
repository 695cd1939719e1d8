//! Applies two commands of admins that change no section: a purge, and a change of the roster of members.

use std::sync::Arc;

use waypost_api::{EventKind, Name};

use super::{command::Roster, event::Event, outcome::Outcome, section_events, sections::Origin, update::Update};

/// Drops the history of the section `name`, and marks the commits that may hold its old values as not to be sent again.
pub(super) fn purge(update: &mut Update<'_>, name: &str, origin: &Origin) -> Outcome {
    let effects = &mut update.output.effects;
    let dropped = update.history.purge(&Name::trusted(name), effects);
    update.events.erase_details(&section_events::subject_of(name), effects);

    // The commit of the current version goes too, since its delta can show parts of the value before it.
    let current = update.data.section(name).map(|section| section.version);
    let purges = &mut update.data.purges;
    purges.count += 1;
    purges.through = purges.through.max(current.unwrap_or(update.data.cursor.commit()));

    update.record(Event::new(EventKind::Purged, name, origin, ""));
    let mut outcome = update.outcome(true);
    outcome.version = current.unwrap_or(0);
    outcome.purged = dropped;
    outcome
}

/// Records the members that have come and gone since the last roster. The first roster only sets the starting point.
pub(super) fn set_roster(update: &mut Update<'_>, new: Roster, origin: &Origin) -> Outcome {
    let new = Arc::new(new);
    let old = std::mem::replace(&mut update.data.roster, new.clone());
    if !old.voters.is_empty() {
        for (kind, having, lacking) in [
            (EventKind::MemberRemoved, &old, &new),
            (EventKind::MemberAdded, &new, &old),
        ] {
            for (_, name) in having.voters.iter().filter(|(id, _)| !lacking.voters.contains_key(id)) {
                update.record(Event::new(kind, name, origin, ""));
            }
        }
    }
    update.outcome(false)
}
