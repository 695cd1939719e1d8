//! Writes the state after a restore as a new generation, a little at a time.
//!
//! One batch for all of it would hold the whole backup in memory. The new generation comes into force only with the last
//! write, so a crash before that leaves the old state, and the restore is applied again from the log.

use std::sync::Arc;

use prost::Message;
use rocksdb::WriteBatch;
use waypost_api::Name;

use super::{
    database::Family,
    effects,
    error::{OrStop, Result},
    keys::{GENERATION_BYTES, Generation, Table, name_of},
    load::restore_piece,
    scan::{GO_ON, Order},
    store::Store,
    transfer::Staging,
    versions::VersionRecord,
};
use crate::{
    limits::MAX_ENTRY_BYTES,
    state::{Effect, History, Restored, Saved},
};

/// Writes `effects` up to the last restore among them, on top of the generation `in_force`, as a new generation with no
/// head record. Returns that, or `None` if there is no restore, and the effects that are left.
///
/// `history` is the index after all of the effects. Versions that it has dropped again are not written.
pub(super) fn stage<'e>(
    store: &Arc<Store>,
    in_force: Generation,
    mut effects: &'e [Effect],
    history: &History,
) -> Result<(Option<Staging>, &'e [Effect])> {
    let mut latest: Option<Staging> = None;
    while let Some((at, restored)) = first_restore(effects) {
        let staging = Staging::new(store.clone());
        let mut writer = RowWriter {
            store,
            generation: staging.generation,
            restored,
            batch: WriteBatch::default(),
        };
        writer.copy_from(latest.as_ref().map_or(in_force, |latest| latest.generation))?;
        for effect in &effects[..at] {
            let (key, record) = effects::row(writer.generation, effect);
            writer.carry_over(key, record.as_deref())?;
        }
        writer.add_backup(in_force, history)?;
        writer.flush()?;
        latest = Some(staging);
        effects = &effects[at + 1..];
    }
    Ok((latest, effects))
}

fn first_restore(effects: &[Effect]) -> Option<(usize, &Restored)> {
    effects.iter().enumerate().find_map(|(at, effect)| match effect {
        Effect::Restore(restored) => Some((at, &**restored)),
        _ => None,
    })
}

/// Fills the generation of one restore.
struct RowWriter<'a> {
    store: &'a Store,
    generation: Generation,
    restored: &'a Restored,
    batch: WriteBatch,
}

impl RowWriter<'_> {
    fn copy_from(&mut self, old: Generation) -> Result<()> {
        let store = self.store;
        for table in [
            Table::Emptied,
            Table::Events,
            Table::Fences,
            Table::Leases,
            Table::LockDelays,
            Table::Outcomes,
            Table::Tokens,
            Table::Versions,
        ] {
            store.scan(Family::State, old.table(table), Order::Ascending, |key, record| {
                self.carry_over(self.generation.key(table, &key[GENERATION_BYTES + 1..]), Some(record))?;
                GO_ON
            })?;
        }
        Ok(())
    }

    /// Writes a row from before the restore, unless the restore replaces it.
    fn carry_over(&mut self, key: Vec<u8>, record: Option<&[u8]>) -> Result<()> {
        let table = key[GENERATION_BYTES];
        let is_replaced = table == Table::Versions as u8 && !self.restored.kept.contains(&name_of(&key)?);
        if is_replaced || table == Table::RestorePieces as u8 || table == Table::Marks as u8 {
            return Ok(());
        }
        self.write(key, record)
    }

    /// Writes the restored sections and their history. The backup's pieces are in the generation `in_force`.
    fn add_backup(&mut self, in_force: Generation, history: &History) -> Result<()> {
        let Restored { kept, sections, pieces } = self.restored;
        for (name, stored) in sections.iter().filter(|(name, _)| !kept.contains(*name)) {
            let record = VersionRecord::from_restored(stored).encode_to_vec();
            self.write(self.generation.version(name, stored.section.version), Some(&record))?;
        }
        let store = self.store;
        for item in pieces.items(&|number| restore_piece(store, in_force, number).or_stop()) {
            if let Some(Saved::Section(version) | Saved::Historical(version)) = item.saved
                && !kept.contains(&*item.name)
                && let Some(serial) = history.serial_of(&item.name, version.version)
            {
                let key = self.generation.version(&Name::trusted(&item.name), version.version);
                self.write(key, Some(&VersionRecord::from_saved(serial, version).encode_to_vec()))?;
            }
        }
        Ok(())
    }

    fn write(&mut self, key: Vec<u8>, record: Option<&[u8]>) -> Result<()> {
        let family = self.store.family(Family::State);
        match record {
            Some(record) => self.batch.put_cf(family, key, record),
            None => self.batch.delete_cf(family, key),
        }
        if self.batch.size_in_bytes() >= MAX_ENTRY_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.store.db.write(std::mem::take(&mut self.batch))?)
    }
}
