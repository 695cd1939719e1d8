//! Changes that a command has worked out: reading what they replace, comparing the two, and committing them.

mod commit;
mod diff;
mod edit;
mod faults;
mod options;
mod secrets;

pub(super) use self::edit::{MAX_CONCURRENT_REQUESTS, belongs_to_a_program};
pub(crate) use self::{
    commit::commit,
    diff::{Secrets, has_secrets, unified_diff},
    edit::{Edit, Present},
    faults::list as list_faults,
    options::CommitOptions,
    secrets::{is_secret_key, is_secret_section},
};
