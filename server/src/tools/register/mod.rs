//! A sidecar that keeps a program's registration, or an instance's report, true.

mod checks;
mod health;
mod http;
mod sidecar;
mod unverified;

pub(crate) use self::{
    checks::Check,
    health::Health,
    http::{HttpCheck, HttpRequest, parse_url},
    sidecar::{Sidecar, Target, deregister},
};
