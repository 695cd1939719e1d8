//! The backup file.
//!
//! It is the line `waypost backup, format 2`, then records, then four zero bytes and the SHA-256 of
//! all that came before. A record is its length (4 bytes, big-endian) and its contents. The first
//! is the cursor as text, and each of the rest is a [`BackupItem`] in protobuf.
//!
//! Format 1 differs only in having no events, and no tokens with limits or times. A group at feature level 0 writes it.

use bytes::{Buf, BytesMut};
use prost::Message;
use sha2::{Digest, Sha256};
use waypost_api::{Cursor, Json, Name, Prefix};

use super::{
    directory::MAX_FORMAT,
    error::OrStop,
    transfer::{Export, ItemPicker},
};
use crate::{
    limits::MAX_BACKUP_RECORD_BYTES,
    state::{BackupItem, Saved},
};

const LABEL: &str = "waypost backup, format ";
/// The length of the first line, in every format that this release reads.
const FIRST_LINE_BYTES: usize = LABEL.len() + 2;
/// Below this, commit numbers stay exact in every JSON parser, and far from overflow.
const HIGHEST_COMMIT: u64 = 1 << 53;

fn first_line(format: u32) -> Vec<u8> {
    format!("{LABEL}{format}\n").into()
}

/// Returns the bytes of a backup of `export`, a piece at a time. The iterator blocks while it reads the disk.
pub(crate) fn pieces(mut export: Export) -> impl Iterator<Item = Vec<u8>> {
    let mut items = ItemPicker::default();
    let mut unfinished = Some(Writer::new(export.format, export.cursor));
    std::iter::from_fn(move || {
        let writer = unfinished.as_mut()?;
        let mut add = |row| {
            if let Some(item) = items.push(row).or_stop() {
                writer.add(&item);
            }
        };
        if let Some(rows) = export.next() {
            rows.into_iter().map(Some).for_each(add);
            return Some(writer.take());
        }
        add(None);
        unfinished.take().map(Writer::finish)
    })
}

struct Writer {
    hasher: Sha256,
    bytes: Vec<u8>,
}

impl Writer {
    fn new(format: u32, cursor: Cursor) -> Self {
        let mut writer = Self {
            hasher: Sha256::new(),
            bytes: first_line(format),
        };
        writer.record(cursor.to_string().as_bytes());
        writer
    }

    fn record(&mut self, contents: &[u8]) {
        self.bytes.extend((contents.len() as u32).to_be_bytes());
        self.bytes.extend(contents);
    }

    fn add(&mut self, item: &BackupItem) {
        self.record(&item.encode_to_vec());
    }

    /// Returns the next bytes of the file.
    fn take(&mut self) -> Vec<u8> {
        self.hasher.update(&self.bytes);
        std::mem::take(&mut self.bytes)
    }

    /// Returns the last bytes of the file.
    fn finish(mut self) -> Vec<u8> {
        self.record(&[]);
        [self.take(), self.hasher.finalize().to_vec()].concat()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum BackupError {
    #[error("this is not a Waypost backup")]
    Foreign,
    #[error("the backup has a format that this release does not read")]
    Later,
    #[error("the backup is damaged")]
    Damaged,
    #[error("the backup is cut short")]
    Cut,
}

/// Parses a backup as it arrives. Nothing that it returns can be trusted until [`Reader::finish`] has succeeded.
#[derive(Default)]
pub(crate) struct Reader {
    hasher: Sha256,
    buffer: BytesMut,
    has_begun: bool,
    cursor: Option<Cursor>,
    has_ended: bool,
}

impl Reader {
    /// Takes the next bytes of the file, and returns the items that they complete.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<Vec<BackupItem>, BackupError> {
        self.buffer.extend_from_slice(bytes);
        let mut items = Vec::new();
        if !self.has_begun {
            match self.buffer.get(..FIRST_LINE_BYTES) {
                None => return Ok(items),
                Some(line) if (1..=MAX_FORMAT).any(|format| line == first_line(format)) => self.hasher.update(line),
                Some(line) if line.starts_with(LABEL.as_bytes()) => return Err(BackupError::Later),
                Some(_) => return Err(BackupError::Foreign),
            }
            self.buffer.advance(FIRST_LINE_BYTES);
            self.has_begun = true;
        }
        while !self.has_ended
            && let Some(length) = self
                .buffer
                .first_chunk()
                .map(|bytes| u32::from_be_bytes(*bytes) as usize)
        {
            if length > MAX_BACKUP_RECORD_BYTES {
                return Err(BackupError::Damaged);
            }
            if self.buffer.len() < 4 + length {
                break;
            }
            let record = self.buffer.split_to(4 + length);
            self.hasher.update(&record);
            match self.cursor {
                Some(_) if length == 0 => self.has_ended = true,
                Some(cursor) => items.push(
                    BackupItem::decode(&record[4..])
                        .ok()
                        .filter(|item| is_sound(item, cursor))
                        .ok_or(BackupError::Damaged)?,
                ),
                None => {
                    let cursor = str::from_utf8(&record[4..])
                        .ok()
                        .and_then(|text| text.parse::<Cursor>().ok());
                    self.cursor = Some(
                        cursor
                            .filter(|cursor| cursor.commit() < HIGHEST_COMMIT)
                            .ok_or(BackupError::Damaged)?,
                    );
                }
            }
        }
        if self.has_ended && self.buffer.len() > Sha256::output_size() {
            Err(BackupError::Damaged)
        } else {
            Ok(items)
        }
    }

    /// The cursor that the backup claims, once its start has been fed.
    pub(crate) fn cursor(&self) -> Option<Cursor> {
        self.cursor
    }

    /// Returns the backup's cursor and its checksum.
    pub(crate) fn finish(self) -> Result<(Cursor, [u8; 32]), BackupError> {
        let checksum: [u8; 32] = self.hasher.finalize().into();
        let is_complete = self.has_ended && self.buffer.len() == checksum.len();
        match self.cursor {
            Some(cursor) if is_complete && self.buffer[..] == checksum => Ok((cursor, checksum)),
            Some(_) if is_complete => Err(BackupError::Damaged),
            _ if self.has_begun
                || (!self.buffer.is_empty()
                    && (1..=MAX_FORMAT).any(|format| first_line(format).starts_with(&self.buffer))) =>
            {
                Err(BackupError::Cut)
            }
            _ => Err(BackupError::Foreign),
        }
    }
}

/// Checks an item's name and value, which the rest of the server trusts. A right checksum is not enough, since anybody
/// can compute one.
fn is_sound(BackupItem { name, saved }: &BackupItem, cursor: Cursor) -> bool {
    let is_json = |text: &String| Json::parse(text.as_bytes()).is_ok_and(|json| json.as_str() == text);
    match saved {
        Some(Saved::Token(token)) => {
            waypost_api::Token::is_name(name)
                && token
                    .read
                    .iter()
                    .chain(&token.write)
                    .all(|prefix| prefix.parse::<Prefix>().is_ok())
        }
        // An event's name is only text. That of a drain's event can be longer than a section's may.
        Some(Saved::Event(_) | Saved::EventsForgotten(_)) => true,
        _ if name.parse::<Name>().is_err() => false,
        Some(Saved::Section(version)) if version.value.is_none() => false,
        Some(Saved::Section(version) | Saved::Historical(version)) => {
            (1..=cursor.commit()).contains(&version.version) && version.value.as_ref().is_none_or(is_json)
        }
        Some(Saved::Fence(term)) => *term > 0,
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{self, Action, SavedVersion};

    fn section(name: &str, value: &str) -> BackupItem {
        let version = SavedVersion {
            version: 1,
            value: Some(value.into()),
            ..SavedVersion::default()
        };
        BackupItem {
            name: name.into(),
            saved: Some(Saved::Section(version)),
        }
    }

    fn write(items: &[BackupItem]) -> Vec<u8> {
        let mut writer = Writer::new(2, Cursor::default().at(5));
        items.iter().for_each(|item| writer.add(item));
        [writer.take(), writer.finish()].concat()
    }

    fn read(bytes: &[u8], at_a_time: usize) -> Result<Vec<BackupItem>, BackupError> {
        let mut reader = Reader::default();
        let items = bytes
            .chunks(at_a_time)
            .map(|bytes| reader.feed(bytes))
            .collect::<Result<Vec<_>, _>>()?;
        reader.finish().map(|_| items.concat())
    }

    #[test]
    fn a_file_reads_back_in_any_pieces_and_no_cut_changed_or_added_byte_passes() {
        let items = vec![
            section("a", "1.10"),
            BackupItem {
                name: "b".into(),
                saved: Some(Saved::Fence(3)),
            },
        ];
        let file = write(&items);
        for at in 1..file.len() {
            assert_eq!(
                (read(&file, at), read(&file[..at], 7)),
                (Ok(items.clone()), Err(BackupError::Cut))
            );
            let mut damaged = file.clone();
            damaged[at] ^= 1;
            assert!(read(&damaged, 7).is_err(), "at byte {at}");
        }
        assert_eq!(read(&[&file[..], b"x"].concat(), 7), Err(BackupError::Damaged));
        assert_eq!(
            [&b""[..], b"{}", b"waypost backup, format 3\n"].map(|file| read(file, 7).unwrap_err()),
            [BackupError::Foreign, BackupError::Foreign, BackupError::Later]
        );
    }

    #[test]
    fn a_right_checksum_does_not_let_a_bad_name_or_value_in() {
        for item in [section("a//b", "1"), section("a", "{"), section("a", "[1,\n2]")] {
            assert_eq!(read(&write(&[item]), 99), Err(BackupError::Damaged));
        }
    }

    #[test]
    fn fuzz_backups_through_to_a_restore() {
        let past = BackupItem {
            name: "a".into(),
            saved: Some(Saved::Historical(SavedVersion {
                version: 2,
                ..SavedVersion::default()
            })),
        };
        let token = BackupItem {
            name: "t".into(),
            saved: Some(Saved::Token(state::Token {
                read: vec!["a".into()],
                ..Default::default()
            })),
        };
        let items = vec![
            section("a", "{\"b\":1}"),
            past,
            token,
            BackupItem {
                name: "a".into(),
                saved: Some(Saved::Fence(3)),
            },
        ];
        waypost_fuzz::fuzz(&[write(&items)], |bytes| Reader::default().feed(bytes).is_ok());

        waypost_fuzz::fuzz(
            &[state::RestorePiece {
                items,
                ..Default::default()
            }
            .encode_to_vec()],
            |bytes| {
                let Some(items) = state::RestorePiece::decode(bytes)
                    .ok()
                    .and_then(|piece| read(&write(&piece.items), 99).ok())
                else {
                    return false;
                };
                let end = state::RestoreEnd {
                    pieces: (!items.is_empty()).into(),
                    saved_commit: 5,
                    force: true,
                    ..Default::default()
                };
                let steps = [
                    Action::RestorePiece(state::RestorePiece {
                        items,
                        ..Default::default()
                    }),
                    Action::RestoreEnd(end),
                ];
                let mut state = state::State::default();
                let mut output = state::Output::default();
                for action in steps.iter().chain(&steps).cloned() {
                    let command = state::Command {
                        action: Some(action),
                        ..Default::default()
                    };
                    state
                        .apply(
                            &state::Context::new(1, 1 << 20),
                            1,
                            command,
                            &|_| unreachable!(),
                            &mut output,
                        )
                        .unwrap()
                        .into_result()
                        .unwrap();
                }
                state
                    .data
                    .sections
                    .values()
                    .all(|stored| stored.origin.time() > std::time::UNIX_EPOCH)
            },
        );
    }
}
