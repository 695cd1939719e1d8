//! A member's place in its group: founding, joining, leaving and recovering, and the checks that it still belongs.

mod backoff;
mod bootstrap;
mod changes;
mod commands;
mod config;
mod digests;
mod divergence;
mod features;
mod group;
mod health;
mod identity_check;
mod join;
mod local;
mod recovery;
mod roster;
mod skew;
mod status;

#[cfg(test)]
pub(crate) use self::bootstrap::first_entry;
pub(crate) use self::{config::MemberConfig, group::Group, local::LocalMember, recovery::Recovery};
