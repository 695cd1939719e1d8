//! The driver for Redis and Valkey.

use std::collections::HashMap;

use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError, aio::MultiplexedConnection};
use tokio_util::task::AbortOnDropHandle;
use waypost_api::{Address, Position};

use super::{Command, Follower, Link, Login, Observation, Probe, dialer::Stream};

/// A link counts as alive while its last heartbeat is at most this old. Both ends send one each second, and Redis
/// measures their age in whole seconds, so a lower value would raise false alarms.
const MAX_SILENCE_SECONDS: u64 = 2;
/// Redis has no read-only mode of its own. A replica of this address, where nothing can listen, is the nearest thing:
/// it keeps its data, refuses writes, and lets no replica copy it.
const NOWHERE: [&str; 2] = ["127.0.0.1", "0"];
const MIN_REPLICAS: &str = "min-replicas-to-write";
const INFO_SECTIONS: [&str; 5] = ["server", "persistence", "replication", "keyspace", "commandstats"];

pub(super) struct Redis {
    connection: MultiplexedConnection,
    _pump: AbortOnDropHandle<()>,
}

fn failure_of(error: RedisError) -> Probe {
    if error.is_io_error() || matches!(error.code(), Some("BUSY" | "LOADING")) {
        Probe::Silent(error.to_string())
    } else {
        Probe::Refused(error.to_string())
    }
}

/// Returns the settings of [`Command::Prepare`]. A replica announces its own `address`, so that its master's sidecar
/// can tell which instance it is.
fn settings(address: &Address) -> [(&'static str, String); 5] {
    [
        ("replica-read-only", "yes".into()),
        ("repl-ping-replica-period", "1".into()),
        ("min-replicas-max-lag", MAX_SILENCE_SECONDS.to_string()),
        ("replica-announce-ip", address.host().into()),
        ("replica-announce-port", address.port().to_string()),
    ]
}

impl Redis {
    pub(super) async fn log_in(stream: Box<dyn Stream>, login: &Login) -> Result<Self, Probe> {
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(user) = &login.user {
            info = info.set_username(user);
        }
        if let Some(password) = login.password() {
            info = info.set_password(&*password);
        }
        // The caller limits the time.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connected = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (connection, pump) = connected.map_err(failure_of)?;
        Ok(Self {
            connection,
            _pump: AbortOnDropHandle::new(tokio::spawn(pump)),
        })
    }

    pub(super) async fn inspect(&mut self, address: &Address, is_managed: bool) -> Result<Observation, Probe> {
        let mut pipeline = redis::pipe();
        for section in INFO_SECTIONS {
            pipeline.cmd("INFO").arg(section);
        }
        let sections: Vec<String> = pipeline.query_async(&mut self.connection).await.map_err(failure_of)?;
        let mut observation = parse_info(&sections.join("\n"))?;
        if is_managed {
            self.read_settings(address, &mut observation).await?;
        }
        Ok(observation)
    }

    async fn read_settings(&mut self, address: &Address, observation: &mut Observation) -> Result<(), Probe> {
        let wanted = settings(address);
        let mut get = redis::cmd("CONFIG");
        get.arg("GET")
            .arg(MIN_REPLICAS)
            .arg(&wanted.each_ref().map(|(name, _)| *name));
        let answer = get.query_async::<HashMap<String, String>>(&mut self.connection).await;
        match answer.map_err(failure_of) {
            Ok(found) => {
                observation.is_prepared = wanted.iter().all(|(name, value)| found.get(*name) == Some(value));
                observation.min_replicas = found
                    .get(MIN_REPLICAS)
                    .and_then(|count| count.parse().ok())
                    .unwrap_or(0);
            }
            Err(Probe::Refused(why)) => {
                observation.obstacle = Some(format!("failover needs Redis 7 or later, and CONFIG GET failed: {why}"));
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    pub(super) async fn run(&mut self, command: &Command, address: &Address) -> Result<(), Probe> {
        const CLOSE_LINK: [&str; 3] = ["KILL", "TYPE", "master"];
        let mut pipeline = redis::pipe();
        match command {
            // A replica announces its address only when it connects.
            Command::Prepare => pipeline
                .cmd("CONFIG")
                .arg("SET")
                .arg(&settings(address))
                .cmd("CLIENT")
                .arg(&CLOSE_LINK),
            Command::Detach => pipeline.cmd("REPLICAOF").arg(&NOWHERE),
            Command::Promote => {
                pipeline.cmd("CONFIG").arg(("SET", MIN_REPLICAS, 0));
                pipeline.cmd("REPLICAOF").arg(&["NO", "ONE"])
            }
            Command::Follow(master) => pipeline.cmd("REPLICAOF").arg(master.host()).arg(master.port()),
            Command::Retry(_) => return Ok(()),
            Command::Reconnect => pipeline.cmd("CLIENT").arg(&CLOSE_LINK),
            Command::RequireReplicas(count) => pipeline.cmd("CONFIG").arg(("SET", MIN_REPLICAS, count)),
        };
        pipeline.exec_async(&mut self.connection).await.map_err(failure_of)
    }
}

fn join_address(host: &str, port: &str) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Parses an entry such as `ip=10.0.0.6,port=6379,state=online,offset=50,lag=0`, if that replica counts as a follower.
fn parse_follower(entry: &str) -> Option<Follower> {
    let fields: HashMap<&str, &str> = entry.split(',').filter_map(|field| field.split_once('=')).collect();
    let silence: u64 = fields.get("lag")?.parse().ok()?;
    let follower = Follower {
        id: join_address(fields.get("ip")?, fields.get("port")?),
        offset: fields.get("offset")?.parse().ok()?,
    };
    (*fields.get("state")? == "online" && silence <= MAX_SILENCE_SECONDS).then_some(follower)
}

fn parse_info(info: &str) -> Result<Observation, Probe> {
    let fields: HashMap<&str, &str> = info.lines().filter_map(|line| line.split_once(':')).collect();
    let text = |name: &str| fields.get(name).copied().unwrap_or_default();
    // Redis gives -1 for a number that it does not have.
    let number = |name: &str| text(name).parse::<u64>().ok();
    let has_numbered = |name: &str, prefix| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| rest.parse::<u32>().is_ok())
    };
    if !matches!(text("role"), "master" | "slave" | "replica") {
        return Err(Probe::Refused(
            "its INFO has no role, so it is not a Redis that holds data".into(),
        ));
    }
    let is_master = text("role") == "master";
    let is_loading = text("loading") == "1" || text("async_loading") == "1";
    let is_linked = text("master_link_status") == "up";
    let has_never_synced = !is_master && !is_linked && number("master_link_down_since_seconds").is_none();

    let mut position = Position::new(text("master_replid"), number("master_repl_offset").unwrap_or(0));
    // This is the first offset of the new history, and not the last of the old one.
    if let Some(first_offset) = number("second_repl_offset") {
        position.parent_lineage = Some(text("master_replid2").into());
        position.parent_offset = Some(first_offset.saturating_sub(1));
    }
    let upstream = [text("master_host"), text("master_port")];
    let link = match number("master_last_io_seconds_ago") {
        _ if !is_linked => Link::Down,
        Some(silence) if silence > MAX_SILENCE_SECONDS => Link::Silent,
        _ => Link::Up,
    };
    let is_copying = text("master_sync_in_progress") == "1";
    // A replica that its master turns away also starts a copy, again and again, and never gets a byte of it.
    let is_receiving = is_loading || (is_copying && number("master_sync_read_bytes") > Some(0));
    let advice = "unless it waits for a full copy, check the network, masterauth and tls-replication";
    let replicas = fields.iter().filter(|(name, _)| has_numbered(name, "slave"));
    let commands = ["cmdstat_replicaof", "cmdstat_slaveof", "cmdstat_failover"];
    Ok(Observation {
        run: text("run_id").into(),
        is_master,
        was_promoted: commands.iter().any(|name| fields.contains_key(name)),
        is_syncing: is_loading || is_copying || has_never_synced,
        is_empty: !fields.keys().any(|name| has_numbered(name, "db")),
        position: (!is_loading).then_some(position),
        upstream: (!is_master && upstream[1] != NOWHERE[1]).then(|| join_address(upstream[0], upstream[1])),
        link,
        link_error: (!is_receiving).then(|| advice.into()),
        lag_seconds: number("master_link_down_since_seconds"),
        followers: replicas.filter_map(|(_, entry)| parse_follower(entry)).collect(),
        obstacle: (text("redis_mode") == "cluster" || text("server_mode") == "cluster")
            .then(|| "it runs in cluster mode, which has a failover of its own".into()),
        ..Observation::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_that_is_loading_is_syncing_and_has_no_position() {
        let loading = parse_info("role:master\r\nloading:1\r\nmaster_replid:a\r\nmaster_repl_offset:0\r\n").unwrap();
        assert!(loading.is_master && loading.is_syncing && loading.position.is_none());
    }

    #[test]
    fn only_a_replica_that_is_online_and_heard_is_a_follower() {
        let info = "role:master\r\nslave_priority:100\r\nslave0:ip=::1,port=1,state=online,offset=7,lag=2\r\n\
            slave1:ip=h,port=2,state=online,offset=7,lag=3\r\nslave2:ip=h,port=3,state=wait_bgsave,offset=0,lag=0\r\n";
        let followers = parse_info(info).unwrap().followers;
        assert_eq!(
            Vec::from_iter(followers.iter().map(|it| (&*it.id, it.offset))),
            [("[::1]:1", 7)]
        );
    }
}
