//! The states of a mirror, and the things that happen to it.

use std::time::SystemTime;

use waypost_api::Commit;

use super::Sections;

/// Whether a mirror is in touch with its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MirrorState {
    /// It follows a member that has a quorum.
    Live,
    /// It serves what it has, and there may be later commits.
    #[non_exhaustive]
    Stale {
        /// When the copy was last known to be current.
        since: SystemTime,
    },
}

impl MirrorState {
    /// Whether this is [`MirrorState::Live`].
    pub fn is_live(self) -> bool {
        self == Self::Live
    }
}

/// One thing that happened to a mirror.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// Replace all that you hold with this. It comes first, and again wherever commits were
    /// missed: by the mirror, or by a reader that fell over 1,024 updates behind. A subscriber also
    /// gets one when it takes or drops the values of a staged rollout.
    Reset(Sections),
    /// The next commit. Each change is a put with its whole value, or a delete.
    Commit(Commit),
    /// The mirror became live or stale. One follows the first reset.
    State(MirrorState),
}
