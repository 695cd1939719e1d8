//! Makes a value print as it was written: `1.10`, `12345e7`, `true` and `null`.
//!
//! minijinja would print those as `1.1`, `123450000000.0`, `True` and `None`, and its numbers have
//! no room for a spelling. So a number that it would print differently becomes an object that holds
//! both its text and its value. Whatever makes text takes the text, and whatever computes or
//! compares takes the value. Filters and tests are wrapped to do so. Operators cannot be, so the
//! template's source gets a filter on each of their operands.

mod data;
mod environment;
mod filters;
mod json;
mod operands;
mod ordering;
#[cfg(test)]
mod tests;
mod tokens;
mod values;
mod yaml;

pub(super) use self::{
    environment::{add_template, environment, prepare},
    values::value,
};
