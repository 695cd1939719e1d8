//! Tells systemd when a server or a sidecar is ready. Under any other supervisor, this does nothing.

use std::sync::Once;

use sd_notify::{NotifyState, notify};

/// Says that the program has done what those that depend on it wait for. Only the first call counts. A failure is
/// ignored, since the program works without its supervisor.
pub(crate) fn notify_ready() {
    static NOTIFIED: Once = Once::new();
    NOTIFIED.call_once(|| drop(notify(&[NotifyState::Ready])));
}
