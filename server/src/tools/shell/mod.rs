//! Runs users' shell commands, and makes their output safe to publish.

mod command;
mod mask;

pub(super) use self::command::{code_and_output_of, first_line, output_of, run, sh, with_timeout};
pub(crate) use self::mask::mask_credentials;
