//! The logic of the commands that do more than send one request.
//!
//! These modules are ordinary users of `waypost-client` and `waypost-api`, and use nothing else of this crate. They
//! parse no flags and print nothing: each takes plain options and a client, and returns values. What a tool has to say
//! along the way goes to a [`report::Notify`] callback, or to the log.

mod acks;
pub(crate) mod apply;
pub(crate) mod drain;
pub(crate) mod drivers;
pub(crate) mod edits;
pub(crate) mod elect;
pub(crate) mod export;
pub(crate) mod failover;
pub(crate) mod files;
pub(crate) mod group_check;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod register;
pub(crate) mod render;
pub(crate) mod report;
pub(crate) mod revert;
pub(crate) mod shell;
pub(crate) mod signals;
pub(crate) mod stages;
pub(crate) mod systemd;
pub(crate) mod validate;
