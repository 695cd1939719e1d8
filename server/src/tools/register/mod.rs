//! A sidecar that keeps a program's registration, or an instance's report, true.

mod checks;
mod health;
mod http;
mod sidecar;

pub(crate) use self::{
    checks::Check,
    http::{HttpCheck, parse_url},
    sidecar::{Sidecar, Target, deregister},
};
