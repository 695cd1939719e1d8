//! Keys, sessions and locks.

use serde_json::{Value, json};
use waypost_tests::{Consul, Http, Reply};

use crate::consul::{index, member_with, session};

const KEYS: [&str; 6] = ["app", "app/a", "app/b/c", "app/b/d", "app2/a", "other"];
const PREFIXES: [&str; 6] = ["", "app", "app/", "app/b", "app2/", "o"];

/// One of the two stores, with the ids that it has given to the test's sessions.
struct Store {
    http: Http,
    sessions: Vec<String>,
}

enum Step {
    Put {
        key: &'static str,
        query: String,
        value: &'static [u8],
    },
    /// A put or a delete at the key's present index, or if it `is_stale` at an earlier one.
    Conditional {
        method: &'static str,
        key: &'static str,
        is_stale: bool,
    },
    /// A put with `acquire` or `release`.
    Lock {
        verb: &'static str,
        key: &'static str,
        session: usize,
    },
    Delete(String),
    Create(Value),
    /// A renewal, or the end of a session.
    Session(&'static str, usize),
}

fn random_step(rng: &mut fastrand::Rng, sessions: usize) -> Step {
    let key = rng.choice(KEYS).unwrap();
    let session = rng.usize(sessions.saturating_sub(3)..sessions.max(1));
    match if sessions == 0 { 0 } else { rng.u8(..24) } {
        0 | 1 => Step::Create(
            json!({"name": "s", "ttl": "1h", "lockdelay": "0s", "behavior": rng.choice(["release", "delete"])}),
        ),
        2 => Step::Session("destroy", session),
        3 => Step::Session("renew", session),
        4..9 => Step::Put {
            key,
            query: format!("flags={}", rng.choice([0, 0, u64::MAX]).unwrap()),
            value: rng.choice([&b""[..], b"a", b"{ \"a\": 1 }", b"\xff"]).unwrap(),
        },
        9..12 => Step::Conditional {
            method: rng.choice(["PUT", "DELETE"]).unwrap(),
            key,
            is_stale: rng.bool(),
        },
        12..18 => Step::Lock {
            verb: "acquire",
            key,
            session,
        },
        18..21 => Step::Lock {
            verb: "release",
            key,
            session,
        },
        21 | 22 => Step::Delete(key.into()),
        _ => Step::Delete(format!("{}?recurse", rng.choice(PREFIXES).unwrap())),
    }
}

impl Store {
    /// Takes a step, and returns its status and what its answer has in common with the other store's.
    async fn take(&mut self, step: &Step) -> (u16, String) {
        let (method, target, value) = match step {
            Step::Put { key, query, value } => ("PUT", format!("kv/{key}?{query}"), *value),
            Step::Conditional { method, key, is_stale } => {
                let read = self.http.get(&format!("/v1/kv/{key}")).await;
                let cas = match (read.status, is_stale) {
                    (200, _) => index(&read) - u64::from(*is_stale),
                    (_, true) => 1,
                    (_, false) => 0,
                };
                (*method, format!("kv/{key}?cas={cas}"), &b"a"[..])
            }
            Step::Lock { verb, key, session } => {
                ("PUT", format!("kv/{key}?{verb}={}", self.sessions[*session]), &b"a"[..])
            }
            Step::Delete(target) => ("DELETE", format!("kv/{target}"), &b""[..]),
            Step::Session(verb, session) => ("PUT", format!("session/{verb}/{}", self.sessions[*session]), &b""[..]),
            Step::Create(settings) => {
                self.sessions.push(session(&self.http, settings.clone()).await);
                return (200, String::new());
            }
        };
        let reply = self.http.send(method, &format!("/v1/{target}"), value).await;
        let gist = ["true", "false", "invalid session"]
            .into_iter()
            .find(|it| reply.text.starts_with(it));
        (reply.status, gist.unwrap_or_default().into())
    }

    /// Returns an answer with a number in the place of each session's id, and without its indexes. Those come second.
    fn comparable(&self, reply: &Reply) -> (Value, Vec<u64>) {
        let numbered = |text: String, (number, id): (usize, &String)| text.replace(id, &number.to_string());
        let text = self.sessions.iter().enumerate().fold(reply.text.clone(), numbered);
        let mut answer = serde_json::from_str(&text).unwrap_or(Value::Null);
        let mut indexes = Vec::new();
        for entry in answer
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            indexes.extend(["CreateIndex", "ModifyIndex"].map(|field| entry.remove(field).unwrap().as_u64().unwrap()));
            entry.retain(|field, _| !field.ends_with("Checks") && field != "Node");
        }
        (json!([reply.status, answer]), indexes)
    }
}

/// Says which of some indexes have moved, and in which direction.
fn moves(old: &[u64], new: &[u64]) -> Vec<std::cmp::Ordering> {
    old.iter().zip(new).map(|(old, new)| new.cmp(old)).collect()
}

#[tokio::test]
async fn keys_and_sessions_behave_as_consuls_do() {
    let ((_member, address), consul) = tokio::join!(member_with(&[]), Consul::start());
    let mut stores = [consul.http.clone(), Http::new(address)].map(|http| Store {
        http,
        sessions: Vec::new(),
    });
    let lists = PREFIXES
        .iter()
        .flat_map(|it| [format!("{it}?recurse"), format!("{it}?keys&separator=/")]);
    let targets = Vec::from_iter(
        KEYS.map(String::from)
            .into_iter()
            .chain(lists)
            .map(|it| format!("/v1/kv/{it}")),
    );
    // For each target: the last answer, each store's indexes within it, and Waypost's index of the whole.
    let mut previous = vec![(Value::Null, [Vec::new(), Vec::new()], 0); targets.len()];
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..300 {
        let step = random_step(&mut rng, stores[0].sessions.len());
        assert_eq!(
            stores[1].take(&step).await,
            stores[0].take(&step).await,
            "step {number}"
        );
        let mut changed_keys = Vec::new();
        for (at, (target, previous)) in targets.iter().zip(&mut previous).enumerate() {
            let replies = [stores[0].http.get(target).await, stores[1].http.get(target).await];
            let [(expected, theirs), (answer, ours)] = [0, 1].map(|it| stores[it].comparable(&replies[it]));
            let context = format!("step {number}: {target}");
            assert_eq!(answer, expected, "{context}");
            let now = index(&replies[1]);
            let (old_answer, [old_theirs, old_ours], before) =
                std::mem::replace(previous, (answer.clone(), [theirs.clone(), ours.clone()], now));
            if let Some(key) = KEYS.get(at) {
                assert_eq!(moves(&old_ours, &ours), moves(&old_theirs, &theirs), "{context}");
                assert!(ours.last().is_none_or(|modified| *modified == now), "{context}");
                if theirs != old_theirs {
                    changed_keys.push(*key);
                }
            } else if number > 0 {
                // Consul's own index of a list may also rise for other keys.
                let prefix = PREFIXES[(at - KEYS.len()) / 2];
                assert_eq!(
                    now > before,
                    changed_keys.iter().any(|key| key.starts_with(prefix)),
                    "{context}"
                );
            }
            assert!(now > before || (now == before && answer == old_answer), "{context}");
        }
        let mut infos = Vec::new();
        for store in &stores {
            let reply = store
                .http
                .get(&format!("/v1/session/info/{}", store.sessions.last().unwrap()))
                .await;
            infos.push(store.comparable(&reply).0);
        }
        assert_eq!(infos[1], infos[0], "step {number}");
    }
}
