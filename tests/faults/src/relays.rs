//! The relays: how they are chained, and what they must hold in the end.

use std::{fs, path::Path, time::Duration};

use anyhow::ensure;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Changes, Snapshot, Status};

use crate::{
    group::RECOVERY_TIMEOUT,
    history::is_under,
    lab::{self, data_dir, name},
    load::{Load, sections},
    processes::Processes,
};

/// The relay that follows the members, and [`TWIN`] if it reaches none of them.
pub(crate) const FIRST: usize = lab::RELAY_HOSTS.start;
/// The relay that follows [`FIRST`], and the members if it cannot reach that. It has no data directory.
pub(crate) const TWIN: usize = FIRST + 1;
/// The relay that follows the other two and never a member. It holds only some prefixes.
pub(crate) const LEAF: usize = FIRST + 2;

fn prefixes(host: usize) -> &'static [&'static str] {
    if host == LEAF {
        &["registers/0", "registers/1", "elections"]
    } else {
        &[""]
    }
}

/// Returns whether the host, which may be a member's, holds this name or this whole prefix.
pub(crate) fn holds(host: usize, name: &str) -> bool {
    prefixes(host).iter().any(|prefix| is_under(name, prefix))
}

pub(crate) struct Relays {
    pub(crate) processes: Processes,
}

impl Relays {
    /// Starts each relay with no data, and waits until it is ready.
    pub(crate) async fn new(program: &Path, logs: &Path, load: &Load) -> anyhow::Result<Self> {
        let mut relays = Self {
            processes: Processes::new(program, logs),
        };
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        for host in lab::RELAY_HOSTS {
            lab::set_drops(host, &[])?;
            relays.wipe(host)?;
            relays.start(host, load)?;
            while !load.is_ready(host).await {
                relays.processes.check_exits()?;
                ensure!(
                    Instant::now() < deadline,
                    "{} is not ready {RECOVERY_TIMEOUT:?} after its start",
                    name(host)
                );
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(relays)
    }

    /// Starts the host's relay, unless it already runs.
    pub(crate) fn start(&mut self, host: usize, load: &Load) -> anyhow::Result<()> {
        let upstream = match host {
            FIRST => [load.members(), vec![TWIN]].concat(),
            TWIN => [vec![FIRST], load.members()].concat(),
            _ => vec![FIRST, TWIN],
        };
        let upstream: Vec<String> = upstream.into_iter().map(|host| load.access.url(host)).collect();
        let mut arguments = vec!["relay".into(), format!("--upstream={}", upstream.join(","))];
        if host != TWIN {
            arguments.push(format!("--data-dir={}", data_dir(host).display()));
        }
        if host == LEAF {
            arguments.push("--no-discovery".into());
            arguments.extend(prefixes(host).iter().map(|prefix| format!("--prefix={prefix}")));
        }
        arguments.extend(load.access.flags(host));
        self.processes.start(host, &arguments, Vec::new())
    }

    /// Kills the host's relay, and deletes its data directory.
    pub(crate) fn wipe(&mut self, host: usize) -> anyhow::Result<()> {
        self.processes.kill(&[host])?;
        if data_dir(host).exists() {
            fs::remove_dir_all(data_dir(host))?;
        }
        Ok(())
    }
}

/// Checks that the relay is ready, holds its part of `end`, and continues any cursor that the members must keep.
pub(crate) async fn check_settled(host: usize, load: &Load, end: &Snapshot) -> Result<(), String> {
    let name = name(host);
    let retained = load.history.lock().retained;
    let status = load
        .get::<Status>(host, "/v1/status")
        .await
        .filter(|status| status.cursor == end.cursor);
    let status = status.ok_or(format!("{name} is not at {}", end.cursor))?;
    if !load.is_ready(host).await {
        return Err(format!("{name} is not ready"));
    }
    if holds(host, "") {
        load.history
            .lock()
            .digests
            .push((status.name, status.cursor.to_string(), status.digest));
    }
    let held: String = prefixes(host)
        .iter()
        .map(|prefix| format!("&prefix={prefix}"))
        .collect();
    let copy = load
        .get::<Snapshot>(host, &format!("/v1/snapshot?consistency=local{held}"))
        .await;
    let wanted = sections(end.sections.iter().filter(|section| holds(host, section.name.as_str())));
    if copy.is_none_or(|copy| sections(&copy.sections) != wanted) {
        return Err(format!("{name} does not hold the members' sections"));
    }
    // The cursor is at most half way back, because one request has no time to read the ballast at the start.
    let old = end
        .cursor
        .at(end.cursor.commit() - retained.min(end.cursor.commit() / 2));
    let changes = load
        .get::<Changes>(host, &format!("/v1/changes?cursor={old}{held}"))
        .await;
    changes.map(drop).ok_or(format!("{name} does not continue {old}"))
}
