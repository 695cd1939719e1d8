//! What applying a command answers. Add fields, and never reuse a tag.

use prost::Message;
use waypost_api::{Code, Cursor, Epoch};

use crate::error::ApiError;

/// A refusal of up to this size is always remembered whole.
const SHORT_REFUSAL_BYTES: usize = 320;

/// The answer to a command. It is stored under idempotency keys and sent between members.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Outcome {
    #[prost(uint64, tag = 1)]
    epoch: u64,
    #[prost(uint64, tag = 2)]
    commit: u64,
    #[prost(bool, tag = 3)]
    pub(crate) changed: bool,
    /// The version of the first op's section after the command, or 0 if it is absent.
    #[prost(uint64, tag = 4)]
    pub(crate) version: u64,
    /// The problem in JSON, if the command was refused. The other fields are then empty.
    #[prost(string, optional, tag = 5)]
    refusal: Option<String>,
    /// The id of the lease that was granted.
    #[prost(string, tag = 6)]
    pub(crate) lease: String,
    /// The salt from which the new token's secret is derived.
    #[prost(bytes = "vec", tag = 7)]
    pub(crate) salt: Vec<u8>,
    /// How many versions a purge removed from history.
    #[prost(uint64, tag = 8)]
    pub(crate) purged: u64,
}

impl Outcome {
    pub(crate) fn new(cursor: Cursor, changed: bool) -> Self {
        Self {
            epoch: cursor.epoch().to_bits(),
            commit: cursor.commit(),
            changed,
            ..Self::default()
        }
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor::new(Epoch::from_bits(self.epoch), self.commit)
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.refusal.is_some()
    }

    pub(super) fn refusal_bytes(&self) -> u64 {
        self.refusal.as_ref().map_or(0, String::len) as u64
    }

    /// Returns the same outcome, without the texts of a long refusal. What programs go by stays: the status, the code, the
    /// op, the version and the term.
    pub(super) fn shortened(self) -> Self {
        match &self.refusal {
            Some(json) if json.len() > SHORT_REFUSAL_BYTES => Self::from(&decode_refusal(json).with(|problem| {
                problem.detail = "the first attempt was refused; use a new Idempotency-Key to see why".into();
                problem.errors.clear();
                problem
                    .name
                    .take_if(|name| name.as_str().len() > SHORT_REFUSAL_BYTES / 4);
            })),
            _ => self,
        }
    }

    pub(crate) fn into_result(self) -> Result<Self, ApiError> {
        match &self.refusal {
            Some(json) => Err(decode_refusal(json)),
            None => Ok(self),
        }
    }
}

impl From<&ApiError> for Outcome {
    fn from(refusal: &ApiError) -> Self {
        Self {
            refusal: Some(encode_refusal(refusal)),
            ..Self::default()
        }
    }
}

pub(super) fn encode_refusal(refusal: &ApiError) -> String {
    let mut json = serde_json::to_string(&refusal.0).unwrap_or_default();
    json.shrink_to_fit();
    json
}

pub(super) fn decode_refusal(json: &str) -> ApiError {
    serde_json::from_str(json).map_or_else(|_| ApiError::new(Code::Unknown, json), ApiError)
}
