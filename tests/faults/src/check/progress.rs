//! Checks that a healthy majority went on serving.

use super::{Verdict, require};
use crate::history::History;

pub(super) fn check(history: &History) -> Verdict {
    for pause in &history.pauses {
        require(pause.longest <= pause.allowed, || {
            format!(
                "under {}, no write was taken for {} ms",
                pause.fault,
                pause.longest / 1000
            )
        })?;
    }
    require(history.failed_renewals.is_empty(), || {
        history.failed_renewals.join("; ")
    })
}
