//! Applies log entries to the state, then to the disk, and then to the feed.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use bytes::Bytes;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};
use prost::Message;
use waypost_api::Epoch;

use super::applied::AppliedState;
use crate::{
    feed::{self, Feed, Snapshot},
    limits::{MAX_REMOVED_MEMBERS, MAX_TERM_STARTS},
    metrics,
    runtime::fatal,
    state::{Action, BackBuffer, Batch, Command, Committed, Context, Effect, Outcome, Output, State, features},
    storage::{
        OrStop, Retention, Staging, StateWriter, Store,
        records::{Applied, LogEntry, LogId, Membership, Payload},
    },
};

/// The one owner of the state. Its methods block.
pub(crate) struct Applier {
    pub(super) state: State,
    /// Between batches, this holds the same sections as `state`.
    back_buffer: BackBuffer,
    pub(super) writer: StateWriter,
    feed: Arc<Feed>,
    published: Arc<AppliedState>,
    restore_pieces: Gauge<f64, std::sync::atomic::AtomicU64>,
    apply_seconds: Histogram,
    leases_expired: Counter,
}

impl Applier {
    /// Reads the state from disk, and publishes it. A state with nothing applied has the epoch `first_epoch`.
    pub(crate) fn load(
        store: Arc<Store>,
        retention: Retention,
        first_epoch: Epoch,
        feed: Arc<Feed>,
        published: Arc<AppliedState>,
    ) -> Self {
        let (writer, state) = StateWriter::load(store, retention, first_epoch).or_stop();
        let help = "What has arrived of a restore, in pieces of about 1 MiB";
        let restore_pieces = metrics::register("restore_pieces", help, Gauge::default());
        let back_buffer = BackBuffer::new(&state.data.sections);
        let applier = Self {
            state,
            back_buffer,
            writer,
            feed,
            published,
            restore_pieces,
            apply_seconds: metrics::register(
                "apply_seconds",
                "Applying and saving one batch of log entries",
                metrics::seconds_histogram(),
            ),
            leases_expired: metrics::counter("leases_expired", "Leases that were not renewed in time"),
        };
        applier.publish(Vec::new(), Feed::reset);
        applier
    }

    /// Returns the state that this applier keeps current for other threads.
    pub(crate) fn published(&self) -> &Arc<AppliedState> {
        &self.published
    }

    /// Says how much of the log the state reflects.
    pub(crate) fn applied(&self) -> &Applied {
        self.writer.applied()
    }

    /// Applies `entries` with one write to the disk.
    ///
    /// As soon as readers can see them, it calls `respond` with the outcomes of each entry's commands. An outcome is
    /// `None` if a guard failed.
    pub(crate) fn apply(&mut self, entries: Vec<LogEntry>, respond: impl FnOnce(Vec<Vec<Option<Outcome>>>)) {
        let watchdog = self.published.watchdog.clone();
        let started = Instant::now();
        watchdog.batches.track(|| self.apply_and_publish(entries, respond));
        let took = started.elapsed();
        watchdog.record_batch(took);
        self.apply_seconds.observe(took.as_secs_f64());
        watchdog.batch_records.store(0, Relaxed);
    }

    fn apply_and_publish(&mut self, entries: Vec<LogEntry>, respond: impl FnOnce(Vec<Vec<Option<Outcome>>>)) {
        let entries: Vec<Decoded> = entries.into_iter().map(decode).collect();
        if entries.iter().any(Decoded::may_start_epoch) {
            let watchdog = &self.published.watchdog;
            watchdog.batch_records.fetch_add(self.writer.missing_rows(), Relaxed);
            let write_rows = || self.writer.write_all_rows(&self.state).or_stop();
            watchdog.state_writes.track(write_rows);
        }
        let purges = self.state.data.purges;
        let mut output = Output::with_capacity(entries.iter().map(|entry| entry.commands.len()).sum());
        let outcomes = entries
            .into_iter()
            .map(|entry| self.apply_entry(entry, &mut output))
            .collect();
        if self.state.data.purges != purges {
            // Trimming the purged commits gives their other versions rows.
            self.published
                .watchdog
                .batch_records
                .fetch_add(self.writer.missing_rows(), Relaxed);
        }
        let state_writes = &self.published.watchdog.state_writes;
        state_writes.track(|| self.writer.save(&self.state, &output).or_stop());

        let Output {
            effects,
            commits,
            changed,
            new_epoch,
            leases_expired,
        } = output;
        self.leases_expired.inc_by(leases_expired);
        self.publish(effects, |feed, snapshot| {
            if new_epoch.is_some() {
                tracing::info!(cursor = %snapshot.cursor, "a restore or a recovery has begun a new epoch");
                feed.reset(snapshot);
            } else {
                feed.publish(snapshot, commits.into_iter().map(feed_entry).collect());
            }
        });
        respond(outcomes);

        if new_epoch.is_some() {
            self.back_buffer = BackBuffer::new(&self.state.data.sections);
        } else {
            self.back_buffer.swap(&mut self.state.data.sections, changed);
        }
    }

    /// Replaces the state with a snapshot that has fully arrived, and whose last entry is `last`.
    pub(crate) fn install(&mut self, staging: Staging, last: Option<LogId>) {
        self.state = self.writer.install(staging).or_stop();
        self.back_buffer = BackBuffer::new(&self.state.data.sections);
        assert!(
            self.applied().last == last,
            "a snapshot holds the state that it is labelled with"
        );
        self.published.digests().clear();
        self.publish(Vec::new(), Feed::reset);
        tracing::info!(cursor = %self.state.data.cursor, "installed a snapshot from the leader");
    }

    fn apply_entry(&mut self, entry: Decoded, output: &mut Output) -> Vec<Option<Outcome>> {
        let Decoded {
            id,
            membership,
            context,
            commands,
        } = entry;
        let applied = self.writer.applied_mut();
        if applied.last.is_none_or(|last| last.term != id.term) {
            applied.term_starts.push(id);
            keep_last(&mut applied.term_starts, MAX_TERM_STARTS);
        }
        applied.last = Some(id);
        if let Some(membership) = membership {
            apply_membership(applied, membership);
        }
        let mut outcomes = Vec::with_capacity(commands.len());
        for command in commands {
            let records = self.state.records_changed_by(&command);
            self.published.watchdog.batch_records.fetch_add(records, Relaxed);
            let read_piece = |number| self.writer.restore_piece(number).or_stop();
            outcomes.push(self.state.apply(&context, id.term, command, &read_piece, output));
        }
        self.published.digests().record(id.index, &self.state.data);
        outcomes
    }

    /// Shows the state to other threads. `fill` gives the new snapshot to the feed.
    fn publish(&self, effects: Vec<Effect>, fill: impl FnOnce(&Feed, Snapshot)) {
        let data = &self.state.data;
        let snapshot = Snapshot {
            events: self.state.events.kept().clone(),
            ..Snapshot::of(data, self.writer.oldest())
        };
        let changed_leases = effects.into_iter().filter_map(|effect| match effect {
            Effect::SetLease(id, _) => Some(id),
            _ => None,
        });
        self.restore_pieces.set(self.state.restore.pieces() as f64);
        self.published
            .publish(data, self.applied(), changed_leases, || fill(&self.feed, snapshot));
    }
}

/// A log entry, with its commands decoded. An entry has a membership, or commands, or neither.
#[derive(Default)]
struct Decoded {
    id: LogId,
    membership: Option<Membership>,
    context: Context,
    commands: Vec<Command>,
}

impl Decoded {
    fn may_start_epoch(&self) -> bool {
        let mut actions = self.commands.iter().filter_map(|command| command.action.as_ref());
        actions.any(Action::may_start_epoch)
    }
}

fn decode(LogEntry { id, payload }: LogEntry) -> Decoded {
    let mut decoded = Decoded {
        id,
        ..Decoded::default()
    };
    match payload {
        Some(Payload::Batch(bytes)) => {
            let batch = Batch::decode(bytes).unwrap_or_else(|_| stop_at_unknown_command(id));
            let command = |bytes: &Bytes| {
                let known = Command::decode(&bytes[..]).ok().filter(features::is_understood);
                known.unwrap_or_else(|| stop_at_unknown_command(id))
            };
            decoded.context = batch.context;
            decoded.commands = batch.commands.iter().map(command).collect();
        }
        Some(Payload::Membership(membership)) => decoded.membership = Some(membership),
        None => {}
    }
    decoded
}

fn stop_at_unknown_command(id: LogId) -> ! {
    fatal(format_args!(
        "log entry {} has a command that this release does not know; upgrade this member",
        id.index
    ))
}

fn keep_last<T>(list: &mut Vec<T>, count: usize) {
    list.drain(..list.len().saturating_sub(count));
}

fn apply_membership(applied: &mut Applied, membership: Membership) {
    applied.removed.extend(
        applied
            .membership
            .nodes
            .keys()
            .filter(|id| !membership.nodes.contains_key(id)),
    );
    keep_last(&mut applied.removed, MAX_REMOVED_MEMBERS);
    applied.membership_entry = applied.last;
    applied.membership = membership;
}

/// Pairs a commit with the values that it overwrote, from which the feed can make deltas.
fn feed_entry(
    Committed {
        commit, successions, ..
    }: Committed,
) -> feed::Entry {
    let overwritten =
        commit
            .changes
            .iter()
            .zip(&successions)
            .map(|(change, succession)| match (&change.value, &succession.old) {
                (Some(_), Some(old)) => Some(old.section.value.clone()),
                _ => None,
            });
    let overwritten = overwritten.collect();
    feed::Entry::new(commit, overwritten)
}
