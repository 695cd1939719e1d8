//! Packs consecutive records into one row, since RocksDB's cost is mostly per row.
//!
//! A segment is a zero byte, and then each record after its length as a varint. A row that starts with any other byte is
//! a single record, as every row of format 1 is. No Protocol Buffers message starts with a zero.

use prost::Message;

use super::error::{Result, StorageError};
use crate::limits::SEGMENT_BYTES;

const MARK: u8 = 0;

/// A row that is being filled.
pub(super) struct Segment {
    bytes: Vec<u8>,
    /// Without this, the row is full after one record.
    is_packed: bool,
}

impl Segment {
    pub(super) fn new(is_packed: bool) -> Self {
        Self {
            bytes: Vec::new(),
            is_packed,
        }
    }

    /// Returns a row that holds these encoded records.
    pub(super) fn of(records: &[&[u8]]) -> Vec<u8> {
        let mut bytes = vec![MARK];
        for record in records {
            prost::encode_length_delimiter(record.len(), &mut bytes).expect("a vector has room");
            bytes.extend_from_slice(record);
        }
        bytes
    }

    /// Adds a record, and returns its size.
    pub(super) fn push(&mut self, record: &impl Message) -> u64 {
        let length = record.encoded_len();
        self.bytes.reserve(length + 16);
        if self.is_packed {
            if self.bytes.is_empty() {
                self.bytes.push(MARK);
            }
            prost::encode_length_delimiter(length, &mut self.bytes).expect("a vector has room");
        }
        record.encode_raw(&mut self.bytes);
        length as u64
    }

    /// Passes the row to `write` and starts the next one, if the row is full or `is_last` is set.
    pub(super) fn write_if_full(&mut self, is_last: bool, write: impl FnOnce(&[u8])) {
        if is_last || !self.is_packed || self.bytes.len() >= SEGMENT_BYTES {
            write(&self.bytes);
            self.bytes.clear();
        }
    }
}

/// Returns the encoded records in a row, in order.
pub(super) fn records(row: &[u8]) -> Result<Vec<&[u8]>> {
    let Some(mut rest) = row.strip_prefix(&[MARK]) else {
        return Ok(vec![row]);
    };
    let mut records = Vec::new();
    while !rest.is_empty() {
        let length = prost::decode_length_delimiter(&mut rest)?;
        let record = rest.split_off(..length);
        records.push(record.ok_or(StorageError::Damaged("a segment is cut short".into()))?);
    }
    Ok(records)
}
