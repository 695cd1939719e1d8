//! The values that describe a database's replication: its state, its position, and who may change its master.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// Whether an instance can serve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InstanceState {
    /// It serves.
    Up,
    /// It answers, but is still loading or copying its data.
    Syncing,
    /// Its sidecar says that it cannot serve.
    Down,
    /// Nobody reports for it.
    #[default]
    #[serde(other)]
    Unknown,
}

/// How far a database has got in its history of writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Position {
    /// Names the history: Redis's replication id, or the UUID of a Tarantool replicaset.
    pub lineage: String,
    /// The length of the history: Redis's offset, or the sum of the vector clock.
    pub offset: u64,
    /// Tarantool's vector clock: the number of writes from each instance, by its id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vclock: BTreeMap<String, u64>,
    /// The history that this one continues. Redis starts a new history at each promotion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_lineage: Option<String>,
    /// The offset at which it left that history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_offset: Option<u64>,
}

impl Position {
    /// A position in a history that continues no other.
    pub fn new(lineage: impl Into<String>, offset: u64) -> Self {
        Self {
            lineage: lineage.into(),
            offset,
            ..Self::default()
        }
    }

    /// Whether a database at this position certainly has every write of one at `other`.
    pub fn contains(&self, other: &Self) -> bool {
        if self.lineage == other.lineage {
            let has = |(id, count): (&String, &u64)| self.vclock.get(id).unwrap_or(&0) >= count;
            self.offset >= other.offset && other.vclock.iter().all(has)
        } else {
            self.parent_lineage.as_ref() == Some(&other.lineage) && self.parent_offset >= Some(other.offset)
        }
    }
}

impl fmt::Display for Position {
    /// Writes the start of the lineage and the offset, such as `3ff4c04e:1200`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.8}:{}", self.lineage, self.offset)
    }
}

/// Lets the sidecars of a replicaset change the roles of its instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Failover {
    /// Who decides to replace a master that is gone.
    pub mode: FailoverMode,
    /// How far a replica may fall behind and still replace the master. The default is 10 s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_lag_ms: Option<u64>,
    /// The least time between two automatic failovers. The default is 30 s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cooldown_ms: Option<u64>,
}

impl Failover {
    /// This mode, with the default limits.
    pub fn new(mode: FailoverMode) -> Self {
        Self {
            mode,
            max_lag_ms: None,
            cooldown_ms: None,
        }
    }

    /// [`Self::max_lag_ms`], or its default.
    pub fn max_lag(&self) -> Duration {
        Duration::from_millis(self.max_lag_ms.unwrap_or(10_000))
    }

    /// [`Self::cooldown_ms`], or its default.
    pub fn cooldown(&self) -> Duration {
        Duration::from_millis(self.cooldown_ms.unwrap_or(30_000))
    }
}

/// Who decides to replace a master that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailoverMode {
    /// The sidecars do.
    Auto,
    /// A person does, with `waypost failover`.
    Manual,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_compare_within_a_lineage_and_up_to_the_fork_from_its_parent() {
        let promoted = Position {
            parent_lineage: Some("a".into()),
            parent_offset: Some(50),
            ..Position::new("b", 90)
        };
        for (other, expected) in [
            (("b", 90), true),
            (("b", 91), false),
            (("a", 50), true),
            (("a", 51), false),
            (("c", 0), false),
        ] {
            assert_eq!(
                promoted.contains(&Position::new(other.0, other.1)),
                expected,
                "{other:?}"
            );
        }
        assert!(!Position::new("a", 99).contains(&promoted));

        let clock = |first, second| Position {
            vclock: [("1".into(), first), ("2".into(), second)].into(),
            ..Position::new("t", first + second)
        };
        assert!(clock(5, 9).contains(&clock(5, 0)) && !clock(5, 9).contains(&clock(6, 0)));
    }
}
