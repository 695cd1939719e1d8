//! Clients that read and write a few registers in every way, so that they often collide.

use std::{sync::Arc, time::Duration};

use http::request::Builder;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::Instant};

use super::{Load, Silence, request, rest};
use crate::{
    history::{Answer, Edit, Read, Register, Write, register_name},
    relays::holds,
};

const PAIRS: usize = 3;
const WRITERS: usize = 12;
const READERS: usize = 6;
/// How long a keyed write is repeated, until it has an outcome.
const PERSISTENCE: Duration = Duration::from_secs(8);
/// A member waits 5 s for a leader, and then 5 s for the commit.
const LONGEST_ANSWER: Duration = Duration::from_secs(11);

pub(super) fn start(load: &Arc<Load>, rng: &mut fastrand::Rng, tasks: &mut JoinSet<()>) {
    for number in 0..WRITERS + READERS {
        let mut client = Client::new(load, rng, number);
        tasks.spawn(async move {
            while client.load.goes_on() {
                rest(&mut client.rng, 60).await;
                let (pair, side) = (client.rng.usize(..PAIRS), client.rng.usize(..2));
                if number >= WRITERS || client.rng.u8(..4) == 0 {
                    _ = client.read(pair, side).await
                } else {
                    client.write(pair, side).await
                }
            }
        });
    }
    tasks.spawn(write_patiently(load.clone(), rng.fork()));
    let (load, mut rng) = (load.clone(), rng.fork());
    // Values that are large enough to be sent as deltas, and now and then to be shared by those who read them from disk.
    tasks.spawn(async move {
        while load.goes_on() {
            rest(&mut rng, 200).await;
            let padding = "x".repeat(if rng.u8(..20) == 0 { 140_000 } else { 400 });
            let value = json!({"number": load.next_id(), "padding": padding});
            load.call(
                load.any_host(&mut rng),
                "PUT",
                &format!("/v1/sections/large/{}", rng.u8(..4)),
                value.to_string(),
            )
            .await;
        }
    });
}

/// A member takes seconds to give up on a write. These wait for that, and keep coming meanwhile, so that some run out
/// of time just as a leader returns.
async fn write_patiently(load: Arc<Load>, mut rng: fastrand::Rng) {
    let mut writes = JoinSet::new();
    for turn in (0..).take_while(|_| load.goes_on()) {
        let (load, members) = (load.clone(), load.members());
        writes.spawn(async move {
            let (id, sent) = (load.next_id(), load.now());
            let request = request(members[turn % members.len()], "PUT", &format!("/v1/sections/patient?note={id}"));
            let attempts = vec![attempt(&load, request, json!({"put": id}).to_string(), LONGEST_ANSWER).await];
            // Nothing reads them, so each counts as a pair of its own.
            let (pair, edits) = (PAIRS + id as usize, vec![(0, Edit::Put)]);
            let write = Write { id, pair, sent, answered: load.now(), condition: None, edits, attempts };
            load.history.lock().writes.push(write);
        });
        rest(&mut rng, 100).await;
    }
    writes.join_all().await;
}

/// Asks one host for every pair at once, and waits that long for the answers.
pub(crate) fn read_every_pair(
    load: &Arc<Load>,
    rng: &mut fastrand::Rng,
    host: usize,
    patience: Duration,
) -> JoinSet<()> {
    let read = |pair| {
        let mut client = Client::new(load, rng, 0);
        async move { _ = client.read_from(host, patience, pair, 0).await }
    };
    (0..PAIRS).map(read).collect()
}

struct Client {
    load: Arc<Load>,
    rng: fastrand::Rng,
    number: usize,
    /// As it last saw them.
    versions: [[u64; 2]; PAIRS],
}

fn register(section: &Value) -> Register {
    Some((section["version"].as_u64()?, serde_json::from_value(section["value"].clone()).ok()?))
}

impl Client {
    fn new(load: &Arc<Load>, rng: &mut fastrand::Rng, number: usize) -> Self {
        Self { load: load.clone(), rng: rng.fork(), number, versions: [[0; 2]; PAIRS] }
    }

    /// Mostly short, so that one stuck member does not hold every client. Sometimes long enough for a 503 or a 504.
    fn patience(&mut self) -> Duration {
        Duration::from_millis(if self.rng.u8(..6) == 0 { 7000 } else { self.rng.u64(100..800) })
    }

    async fn read(&mut self, pair: usize, side: usize) -> Option<()> {
        let (host, patience) = (self.load.any_host(&mut self.rng), self.patience() / 4);
        self.read_from(host, patience, pair, side).await
    }

    async fn read_from(&mut self, host: usize, patience: Duration, pair: usize, side: usize) -> Option<()> {
        let is_of_both = self.rng.bool();
        let target = if is_of_both {
            format!("/v1/snapshot?prefix=registers/{pair}")
        } else {
            format!("/v1/sections/{}", register_name(pair, side))
        };
        let (sent, is_held) = (self.load.now(), holds(host, &register_name(pair, side)));
        let seen = match self.load.send(request(host, "GET", &target), String::new(), patience).await.ok()? {
            (403, body) if !is_held && body["relay"].is_string() => {
                self.load.note_served(host, "refusals of unheld prefixes");
                return None;
            }
            (status @ (200 | 403 | 404), body) if status == 403 || !is_held => {
                self.load.note_incident(format!("host {host} answered {target} with {status}: {body}"));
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
        seen.iter().for_each(|(side, register)| {
            self.versions[pair][*side] = register.as_ref().map_or(0, |(version, _)| *version)
        });
        self.load.history.lock().reads.push(Read { host, pair, sent, answered: self.load.now(), seen });
        self.load.note_served(host, "reads");
        Some(())
    }

    async fn write(&mut self, pair: usize, side: usize) {
        let (id, field) = (self.load.next_id(), format!("client{}", self.number));
        let is_conditional = self.rng.u8(..3) == 0 && self.read(pair, side).await.is_some();
        let (name, version) = (register_name(pair, side), self.versions[pair][side]);
        let options = if is_conditional { format!("?note={id}&if_version={version}") } else { format!("?note={id}") };
        let (mut target, mut content_type) = (format!("/v1/sections/{name}{options}"), "application/json");
        let (method, body, edits) = match self.rng.u8(..12) {
            0 => ("DELETE", String::new(), vec![(side, Edit::Delete)]),
            1..=3 => ("PUT", json!({"put": id}).to_string(), vec![(side, Edit::Put)]),
            4..=6 => ("PATCH", json!({&field: id}).to_string(), vec![(side, Edit::Patch(field))]),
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
                ops.extend(is_conditional.then(|| json!({"op": "check", "name": name, "if_version": version})));
                ("POST", json!({"note": id.to_string(), "ops": ops}).to_string(), vec![(0, Edit::Put), (1, Edit::Put)])
            }
        };

        let (is_keyed, deadline) = (self.rng.bool(), Instant::now() + PERSISTENCE);
        let condition = is_conditional.then_some((side, version));
        let mut write = Write { id, pair, sent: self.load.now(), answered: 0, condition, edits, attempts: Vec::new() };
        loop {
            let host = self.load.any_host(&mut self.rng);
            let request = request(host, method, &target).header("content-type", content_type);
            let request = if is_keyed { request.header("idempotency-key", id) } else { request };
            let patience = self.patience();
            let answer = attempt(&self.load, request, body.clone(), patience).await;
            if !write.attempts.iter().any(|earlier| earlier.is_final()) {
                write.answered = self.load.now();
            }
            write.attempts.push(answer);
            self.load.note_served(host, answer.label());
            // One in five is repeated although it has its answer.
            if !is_keyed || Instant::now() > deadline || (answer.is_final() && self.rng.u8(..5) > 0) {
                break;
            }
            rest(&mut self.rng, 100).await;
        }
        self.load.history.lock().writes.push(write);
    }
}

async fn attempt(load: &Load, request: Builder, body: String, patience: Duration) -> Answer {
    match load.send(request, body, patience).await {
        Ok((200, body)) if body["changed"] == true => Answer::Applied(
            body["cursor"].as_str().and_then(|cursor| cursor.split_once('-')?.1.parse().ok()).unwrap_or(0),
        ),
        Ok((200 | 404, _)) => Answer::Absent,
        Ok((412, _)) => Answer::Mismatch,
        Ok((429 | 503, _)) => Answer::Refused,
        Err(Silence::NotSent) => Answer::NotSent,
        Ok((504, _)) | Err(Silence::Lost) => Answer::Unknown,
        Ok((status, body)) => {
            load.note_incident(format!("a write was answered with {status}: {body}"));
            Answer::Unknown
        }
    }
}
