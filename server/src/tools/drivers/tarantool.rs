//! The driver for Tarantool. Each exchange runs `tarantool.lua` in the instance.

use std::collections::BTreeMap;

use rmpv::Value;
use serde::Deserialize;
use waypost_api::Position;

use super::{Command, Follower, Link, Login, Observation, Probe, dialer::Stream, iproto::Iproto};

const SCRIPT: &str = include_str!("tarantool.lua");

pub(super) struct Tarantool {
    iproto: Iproto,
    /// The user and the password, until the instance has finished loading and has taken them.
    pending_login: Option<(String, String)>,
    /// Whether the password can stand in a replication URI. Tarantool has no way to escape a character there.
    is_password_plain: bool,
}

/// What the script's `inspect` returns.
#[derive(Deserialize)]
struct State {
    run: Option<String>,
    uuid: String,
    replicaset_uuid: String,
    id: Option<u32>,
    term: Option<u64>,
    is_master: bool,
    was_promoted: bool,
    is_running: bool,
    is_empty: bool,
    vclock: BTreeMap<String, u64>,
    upstreams: Vec<String>,
    is_linked: bool,
    link_error: Option<String>,
    lag: Option<u64>,
    /// Each follower's offset, by its UUID.
    followers: BTreeMap<String, u64>,
    min_replicas: usize,
    is_prepared: bool,
}

impl Tarantool {
    pub(super) async fn log_in(stream: Box<dyn Stream>, login: &Login) -> Result<Self, Probe> {
        let password = login.password().as_deref().cloned().unwrap_or_default();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+=!$".contains(&byte);
        Ok(Self {
            iproto: Iproto::start(stream).await?,
            is_password_plain: password.bytes().all(is_plain),
            pending_login: login.user.clone().map(|user| (user, password)),
        })
    }

    /// Runs one of the script's functions. Returns `None` if the instance is still loading.
    async fn call(&mut self, function: &str, argument: Value) -> Result<Option<String>, Probe> {
        if let Some((user, password)) = &self.pending_login
            && !self.iproto.log_in(user, password).await?
        {
            return Ok(None);
        }
        self.pending_login = None;
        self.iproto.eval(SCRIPT, vec![function.into(), argument]).await
    }

    pub(super) async fn inspect(&mut self, is_managed: bool) -> Result<Observation, Probe> {
        let Some(json) = self.call("inspect", is_managed.into()).await? else {
            return Ok(Observation {
                run: "loading".into(),
                is_syncing: true,
                ..Observation::default()
            });
        };
        let unreadable = |error| Probe::Refused(format!("its state cannot be read: {error}"));
        let state: State = serde_json::from_str(&json).map_err(unreadable)?;
        let offset = state
            .vclock
            .values()
            .fold(0, |sum: u64, count| sum.saturating_add(*count));
        let mut position = Position::new(&state.replicaset_uuid, offset);
        position.vclock = state.vclock;
        let obstacle = if state.term.is_some() {
            Some("it holds elections of its own; set election_mode = 'off'".into())
        } else if !self.is_password_plain {
            Some("its password must fit in a replication URI; use only letters, digits and -._~+=!$".into())
        } else {
            None
        };
        let followers = state.followers.into_iter();
        Ok(Observation {
            run: state.run.unwrap_or_default(),
            uuid: Some(state.uuid),
            replicaset_uuid: Some(state.replicaset_uuid),
            vclock_id: state.id.map(|id| id.to_string()),
            term: state.term,
            is_master: state.is_master,
            was_promoted: state.was_promoted,
            is_syncing: !state.is_running,
            is_empty: state.is_empty,
            position: Some(position),
            upstream: (!state.upstreams.is_empty()).then(|| state.upstreams.join(",")),
            // Tarantool closes a silent link by itself.
            link: if state.is_linked { Link::Up } else { Link::Down },
            link_error: state
                .link_error
                .or_else(|| Some("check the network and its log".into())),
            lag_seconds: state.lag,
            followers: followers.map(|(id, offset)| Follower { id, offset }).collect(),
            min_replicas: state.min_replicas,
            is_prepared: state.is_prepared,
            obstacle,
        })
    }

    pub(super) async fn run(&mut self, command: &Command, login: &Login) -> Result<(), Probe> {
        let (function, argument) = match command {
            Command::Prepare => ("prepare", Value::Nil),
            Command::Detach => ("detach", Value::Nil),
            Command::Promote => ("promote", Value::Nil),
            // A replica logs in to its master as the sidecar's user.
            Command::Follow(master) | Command::Retry(master) => match (&login.user, login.password()) {
                (Some(user), Some(password)) => ("follow", format!("{user}:{password}@{master}").into()),
                (Some(user), None) => ("follow", format!("{user}@{master}").into()),
                (None, _) => ("follow", master.as_str().into()),
            },
            Command::Reconnect => return Ok(()),
            Command::RequireReplicas(count) => ("require_replicas", (*count).into()),
        };
        let answer = self.call(function, argument).await?;
        answer
            .map(drop)
            .ok_or_else(|| Probe::Silent("it is still loading".into()))
    }
}
