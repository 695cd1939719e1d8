//! Clients that read and write a few registers in every way, so that they often collide.

use std::{sync::Arc, time::Duration};

use http::request::Builder;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::Instant};

use super::{Load, SendError, sleep_up_to};
use crate::{
    history::{Answer, Edit, Read, Register, Write, register_name},
    relays::holds,
};

const PAIRS: usize = 3;
const WRITERS: usize = 12;
const READERS: usize = 6;
/// How long a keyed write is repeated, until it has an outcome.
const RETRY_TIMEOUT: Duration = Duration::from_secs(8);
/// A timeout that outlasts a member's slowest answer. A member waits 5 s for a leader, and then 5 s for the commit.
const SLOWEST_ANSWER_TIMEOUT: Duration = Duration::from_secs(11);

pub(super) fn start(load: &Arc<Load>, rng: &mut fastrand::Rng, tasks: &mut JoinSet<()>) {
    for number in 0..WRITERS + READERS {
        let mut client = RegisterClient::new(load, rng, number);
        tasks.spawn(async move {
            while client.load.is_running() {
                sleep_up_to(&mut client.rng, 60).await;
                let pair = client.rng.usize(..PAIRS);
                let side = client.rng.usize(..2);
                if number >= WRITERS || client.rng.u8(..4) == 0 {
                    _ = client.read(pair, side).await
                } else {
                    client.write(pair, side).await
                }
            }
        });
    }
    tasks.spawn(write_with_long_timeouts(load.clone(), rng.fork()));
    tasks.spawn(write_large_values(load.clone(), rng.fork()));
}

/// Writes values that are large enough to be sent as deltas. Some are so large that watchers who read them from
/// disk share one copy.
async fn write_large_values(load: Arc<Load>, mut rng: fastrand::Rng) {
    while load.is_running() {
        sleep_up_to(&mut rng, 200).await;
        let padding = "x".repeat(if rng.u8(..20) == 0 { 140_000 } else { 400 });
        let value = json!({"number": load.next_id(), "padding": padding});
        let host = load.any_host(&mut rng);
        load.call(
            host,
            "PUT",
            &format!("/v1/sections/large/{}", rng.u8(..4)),
            value.to_string(),
        )
        .await;
    }
}

/// Sends writes that wait for the seconds that a member takes to give up. New ones keep coming meanwhile, so some run
/// out of time just as a leader returns.
async fn write_with_long_timeouts(load: Arc<Load>, mut rng: fastrand::Rng) {
    let mut writes = JoinSet::new();
    for turn in (0..).take_while(|_| load.is_running()) {
        let load = load.clone();
        let members = load.members();
        writes.spawn(async move {
            let id = load.next_id();
            let sent = load.now();
            let request = load.request(
                members[turn % members.len()],
                "PUT",
                &format!("/v1/sections/patient?note={id}"),
            );
            let attempts = vec![attempt(&load, request, json!({"put": id}).to_string(), SLOWEST_ANSWER_TIMEOUT).await];
            // Nothing reads them, so each counts as a pair of its own.
            let pair = PAIRS + id as usize;
            let edits = vec![(0, Edit::Put)];
            let write = Write {
                id,
                pair,
                sent,
                answered: load.now(),
                condition: None,
                edits,
                attempts,
            };
            load.history.lock().writes.push(write);
        });
        sleep_up_to(&mut rng, 100).await;
    }
    writes.join_all().await;
}

/// Asks one host for every pair at once. Each read waits up to `time_limit` for its answer.
pub(crate) fn read_every_pair(
    load: &Arc<Load>,
    rng: &mut fastrand::Rng,
    host: usize,
    time_limit: Duration,
) -> JoinSet<()> {
    let read = |pair| {
        let mut client = RegisterClient::new(load, rng, 0);
        async move { _ = client.read_from(host, time_limit, pair, 0).await }
    };
    (0..PAIRS).map(read).collect()
}

struct RegisterClient {
    load: Arc<Load>,
    rng: fastrand::Rng,
    number: usize,
    /// The version of each register when this client last read it, or 0 if it was absent or never read.
    versions: [[u64; 2]; PAIRS],
}

fn register(section: &Value) -> Register {
    Some((
        section["version"].as_u64()?,
        serde_json::from_value(section["value"].clone()).ok()?,
    ))
}

impl RegisterClient {
    fn new(load: &Arc<Load>, rng: &mut fastrand::Rng, number: usize) -> Self {
        Self {
            load: load.clone(),
            rng: rng.fork(),
            number,
            versions: [[0; 2]; PAIRS],
        }
    }

    /// Picks how long to wait for an answer. The time is mostly short, so that one stuck member does not hold up every
    /// client, and sometimes long enough for a 503 or a 504.
    fn pick_time_limit(&mut self) -> Duration {
        Duration::from_millis(if self.rng.u8(..6) == 0 {
            7000
        } else {
            self.rng.u64(100..800)
        })
    }

    /// Reads from a random host, and records the read. Returns `None` if the read failed.
    async fn read(&mut self, pair: usize, side: usize) -> Option<()> {
        let host = self.load.any_host(&mut self.rng);
        let time_limit = self.pick_time_limit() / 4;
        self.read_from(host, time_limit, pair, side).await
    }

    async fn read_from(&mut self, host: usize, time_limit: Duration, pair: usize, side: usize) -> Option<()> {
        let is_of_both = self.rng.bool();
        let target = if is_of_both {
            format!("/v1/snapshot?prefix=registers/{pair}")
        } else {
            format!("/v1/sections/{}", register_name(pair, side))
        };
        let sent = self.load.now();
        let is_held = holds(host, &register_name(pair, side));
        let seen = match self
            .load
            .send(self.load.request(host, "GET", &target), String::new(), time_limit)
            .await
            .ok()?
        {
            (403, body) if !is_held && body["relay"].is_string() => {
                self.load.count_if_relayed(host, "refusals of unheld prefixes");
                return None;
            }
            (status @ (200 | 403 | 404), body) if status == 403 || !is_held => {
                self.load
                    .record_incident(format!("host {host} answered {target} with {status}: {body}"));
                return None;
            }
            (200, body) if is_of_both => {
                let find = |side| {
                    body["sections"]
                        .as_array()?
                        .iter()
                        .find(|section| section["name"] == register_name(pair, side))
                        .and_then(register)
                };
                vec![(0, find(0)), (1, find(1))]
            }
            (200 | 404, body) => vec![(side, register(&body))],
            _ => return None,
        };
        for (side, register) in &seen {
            self.versions[pair][*side] = register.as_ref().map_or(0, |(version, _)| *version);
        }
        self.load.history.lock().reads.push(Read {
            host,
            pair,
            sent,
            answered: self.load.now(),
            seen,
        });
        self.load.count_if_relayed(host, "reads");
        Some(())
    }

    async fn write(&mut self, pair: usize, side: usize) {
        let id = self.load.next_id();
        let field = format!("client{}", self.number);
        let is_conditional = self.rng.u8(..3) == 0 && self.read(pair, side).await.is_some();
        let name = register_name(pair, side);
        let version = self.versions[pair][side];
        let options = if is_conditional {
            format!("?note={id}&if_version={version}")
        } else {
            format!("?note={id}")
        };
        let mut target = format!("/v1/sections/{name}{options}");
        let mut content_type = "application/json";
        let (method, body, edits) = match self.rng.u8(..12) {
            0 => ("DELETE", String::new(), vec![(side, Edit::Delete)]),
            1..=3 => ("PUT", json!({"put": id}).to_string(), vec![(side, Edit::Put)]),
            4..=6 => (
                "PATCH",
                json!({&field: id}).to_string(),
                vec![(side, Edit::Patch(field))],
            ),
            7..=8 => {
                content_type = "application/json-patch+json";
                (
                    "PATCH",
                    json!([{"op": "add", "path": format!("/{field}"), "value": id}]).to_string(),
                    vec![(side, Edit::Patch(field))],
                )
            }
            _ => {
                target = "/v1/txn".into();
                let mut ops: Vec<Value> = (0..2)
                    .map(|side| json!({"op": "put", "name": register_name(pair, side), "value": {"put": id}}))
                    .collect();
                if is_conditional {
                    ops.push(json!({"op": "check", "name": name, "if_version": version}));
                }
                (
                    "POST",
                    json!({"note": id.to_string(), "ops": ops}).to_string(),
                    vec![(0, Edit::Put), (1, Edit::Put)],
                )
            }
        };

        let is_keyed = self.rng.bool();
        let deadline = Instant::now() + RETRY_TIMEOUT;
        let condition = is_conditional.then_some((side, version));
        let mut write = Write {
            id,
            pair,
            sent: self.load.now(),
            answered: 0,
            condition,
            edits,
            attempts: Vec::new(),
        };
        loop {
            let host = self.load.any_host(&mut self.rng);
            let request = self
                .load
                .request(host, method, &target)
                .header("content-type", content_type);
            let request = if is_keyed {
                request.header("idempotency-key", id)
            } else {
                request
            };
            let time_limit = self.pick_time_limit();
            let answer = attempt(&self.load, request, body.clone(), time_limit).await;
            if !write.attempts.iter().any(|earlier| earlier.is_final()) {
                write.answered = self.load.now();
            }
            write.attempts.push(answer);
            self.load.count_if_relayed(host, answer.label());
            // One keyed write in five is repeated although it has its outcome.
            if !is_keyed || Instant::now() > deadline || (answer.is_final() && self.rng.u8(..5) > 0) {
                break;
            }
            sleep_up_to(&mut self.rng, 100).await;
        }
        self.load.history.lock().writes.push(write);
    }
}

/// Sends a write once, and classifies the answer.
async fn attempt(load: &Load, request: Builder, body: String, time_limit: Duration) -> Answer {
    match load.send(request, body, time_limit).await {
        Ok((200, body)) if body["changed"] == true => Answer::Applied(
            body["cursor"]
                .as_str()
                .and_then(|cursor| cursor.split_once('-')?.1.parse().ok())
                .unwrap_or(0),
        ),
        Ok((200 | 404, _)) => Answer::Absent,
        Ok((412, _)) => Answer::Mismatch,
        Ok((429 | 503, _)) => Answer::Refused,
        Err(SendError::NotSent) => Answer::NotSent,
        Ok((504, _)) | Err(SendError::Lost) => Answer::Unknown,
        Ok((status, body)) => {
            load.record_incident(format!("a write was answered with {status}: {body}"));
            Answer::Unknown
        }
    }
}
