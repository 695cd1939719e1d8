//! Keeps files current from templates, and reloads the program that reads them.

mod access;
mod acks;
mod cache;
mod destination;
mod install;
mod notes;
mod protection;
mod redaction;
mod renderer;
mod sources;
mod spelling;
mod template_files;
mod templates;

pub(crate) use self::{
    access::{Access, Owner},
    install::Commands,
    renderer::{RenderOptions, Renderer},
};
