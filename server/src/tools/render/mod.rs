//! Keeps files current from templates, and reloads the program that reads them.

mod acks;
mod destination;
mod install;
mod notes;
mod protection;
mod renderer;
mod sources;
mod spelling;
mod template_files;
mod templates;

pub(crate) use self::{
    install::Commands,
    renderer::{RenderOptions, Renderer},
};
