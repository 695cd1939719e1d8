//! Reads users' files as JSON values, keeping their key order and digits.

mod convert;
mod format;
mod json;
mod layers;
mod layout;
mod outline;
#[cfg(test)]
mod tests;
mod text;
mod toml;
mod tree;
mod yaml;

pub(crate) use self::{
    convert::OnlyText,
    format::{Format, parse_by_extension},
    layers::Layers,
    layout::Layout,
    text::{MAX_FILE_BYTES, decode, read_at_most, read_file},
};
pub(super) use self::{
    layout::{folders_of, why_no_file},
    tree::{Listed, Listing, Tree},
};
