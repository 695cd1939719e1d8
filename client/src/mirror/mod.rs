//! A local copy of some prefixes that keeps itself current.

mod acks;
mod baseline;
mod builder;
mod cache;
mod copy;
mod handle;
mod sections;
mod staging;
mod syncer;
mod typed;
mod update;
mod updates;

pub use self::{
    baseline::{Baseline, NewGroup},
    builder::MirrorBuilder,
    copy::Sink,
    handle::Mirror,
    sections::Sections,
    syncer::Delivery,
    typed::Typed,
    update::{MirrorState, Update},
    updates::Updates,
};
