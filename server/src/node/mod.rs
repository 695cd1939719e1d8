//! Builds a running member, relay or agent from the layers below: its threads, its listeners, and the order of its shutdown.

mod frontend;
mod member;
mod memory;
mod peer_handler;
mod process_metrics;
mod relay;

pub(crate) use self::{
    frontend::{ConsulFrontend, FrontendConfig},
    member::{MemberOptions, run_member},
    memory::default_quota,
    relay::run_relay,
};
