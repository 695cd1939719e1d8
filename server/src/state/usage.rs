//! Counts what the group holds, in all and by token.
//!
//! A section counts against the token that wrote it last, and a lease against the token that took it. The counts follow
//! from the rest of the state, so they are not stored.

use std::{
    ops::{Add, Sub},
    sync::Arc,
};

use waypost_api::{Name, Section};

use super::features;
use crate::{
    error::largest_holders,
    limits::{PLAIN_SECTION_OVERHEAD_BYTES, SECTION_OVERHEAD_BYTES},
};

/// An amount of the resources that the state rations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Holding {
    /// Bytes of the quota.
    pub(crate) bytes: u64,
    /// The part of `bytes` that may have come from the quota's reserve.
    pub(super) reserve_bytes: u64,
    pub(crate) leases: u64,
}

impl Holding {
    pub(super) const LEASE: Self = Self {
        bytes: 0,
        reserve_bytes: 0,
        leases: 1,
    };

    /// Returns what `section` counts as at the feature level `level`, if it was written with `note`.
    pub(super) fn of_section(section: &Section, note: Option<&str>, level: u32) -> Self {
        let note_bytes = if level >= features::SHARES {
            note.map_or(0, str::len)
        } else {
            0
        };
        let bytes = (section.name.as_str().len() + section.value.as_str().len() + note_bytes) as u64 + overhead(level);
        let may_be_in_reserve =
            section.lease.is_some() || section.term.is_some() || section.name.as_str().starts_with("drains/");
        Self {
            bytes,
            reserve_bytes: if may_be_in_reserve { bytes } else { 0 },
            leases: 0,
        }
    }

    pub(super) fn of_fence(name: &Name, level: u32) -> Self {
        let bytes = name.as_str().len() as u64 + overhead(level);
        Self {
            bytes,
            reserve_bytes: bytes,
            leases: 0,
        }
    }
}

fn overhead(level: u32) -> u64 {
    if level >= features::SHARES {
        SECTION_OVERHEAD_BYTES
    } else {
        PLAIN_SECTION_OVERHEAD_BYTES
    }
}

impl Add for Holding {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            reserve_bytes: self.reserve_bytes + other.reserve_bytes,
            leases: self.leases + other.leases,
        }
    }
}

impl Sub for Holding {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes - other.bytes,
            reserve_bytes: self.reserve_bytes - other.reserve_bytes,
            leases: self.leases - other.leases,
        }
    }
}

/// Cloning copies a pointer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    /// The sum of `by_token`.
    pub(crate) total: Holding,
    /// No holding in here is empty.
    by_token: imbl::OrdMap<Arc<str>, Holding>,
}

impl Usage {
    pub(super) fn of(&self, token: &str) -> Holding {
        self.by_token.get(token).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, token: &str, amount: Holding) {
        self.total = self.total + amount;
        match self.by_token.get_mut(token) {
            Some(held) => *held = *held + amount,
            None => drop(self.by_token.insert(token.into(), amount)),
        }
    }

    pub(super) fn subtract(&mut self, token: &str, amount: Holding) {
        self.total = self.total - amount;
        let held = self.by_token.get_mut(token).expect("what is subtracted was added");
        *held = *held - amount;
        if *held == Holding::default() {
            self.by_token.remove(token);
        }
    }

    /// Returns each token that holds something, in the order of their names.
    pub(crate) fn by_token(&self) -> impl Iterator<Item = (&str, Holding)> {
        self.by_token.iter().map(|(token, held)| (&**token, *held))
    }

    /// Names the tokens that hold most of `resource`.
    pub(super) fn largest(&self, resource: fn(&Holding) -> u64) -> String {
        largest_holders(self.by_token().map(|(token, held)| (token, resource(&held))))
    }
}
