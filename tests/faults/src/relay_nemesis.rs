//! The relays' faults. They keep their own time, so they meet every state of the group, and take
//! no turn from the members' faults.

use std::time::Duration;

use rustix::process::Signal;
use tokio::time::sleep;

use crate::{lab, load::Load, relays::Relays};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Restart,
    Pause,
    /// It may still follow another relay.
    CutFromMembers,
    CutFromUpstream,
    WipedDirectory,
}

const FAULTS: [Fault; 6] = {
    use Fault::*;
    [Kill, Restart, Pause, CutFromMembers, CutFromUpstream, WipedDirectory]
};

/// One or two faults overlap, and then all are healed.
pub(crate) async fn episode(relays: &mut Relays, load: &Load, rng: &mut fastrand::Rng) -> anyhow::Result<()> {
    for _ in 0..rng.usize(1..=2) {
        let (fault, host) = (FAULTS[rng.usize(..FAULTS.len())], rng.usize(lab::RELAYS));
        load.note_fault(format!("Relay{fault:?} {host}"));
        match fault {
            Fault::Kill => relays.kill(host)?,
            Fault::Restart => relays.stop(host).await.and_then(|()| relays.start(host, load))?,
            Fault::Pause => relays.signal(host, Signal::STOP),
            Fault::CutFromMembers => cut(host, 0..lab::HOSTS)?,
            Fault::CutFromUpstream => cut(host, 0..lab::RELAYS.end)?,
            Fault::WipedDirectory => relays.wipe(host).and_then(|()| relays.start(host, load))?,
        }
        // Sometimes long enough for a relay to notice the silence, and to say `bye` 3 s later.
        let most_ms = if rng.u8(..4) == 0 { 9000 } else { 1200 };
        sleep(Duration::from_millis(rng.u64(..most_ms))).await;
    }
    load.note_fault("HealRelays".into());
    for host in lab::RELAYS {
        relays.signal(host, Signal::CONT);
        lab::set_drops(host, &[]).and_then(|()| relays.start(host, load))?;
    }
    sleep(Duration::from_millis(rng.u64(500..3000))).await;
    relays.notice_exits()
}

/// Clients still reach it. What it sends on an open connection still arrives, so a write may apply unanswered.
fn cut(host: usize, from: impl Iterator<Item = usize>) -> anyhow::Result<()> {
    lab::set_drops(host, &from.map(|peer| format!("ip saddr {}", lab::ip(peer))).collect::<Vec<_>>())
}
