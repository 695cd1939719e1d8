//! Talks to a database for its sidecar: asks how it replicates, and changes its role. Nothing here decides anything.

mod dialer;
mod driver;
mod iproto;
mod observation;
mod redis;
mod tarantool;

pub(super) use self::observation::{Command, Follower, Link, Observation, Probe};
pub(crate) use self::{
    dialer::{Dialer, Login, Tls},
    driver::{Driver, Kind},
};
