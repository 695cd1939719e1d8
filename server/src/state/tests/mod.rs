//! A state machine for tests, which have a file for each subject.

mod history;
mod leases;
mod txns;

use std::{collections::BTreeSet, sync::Arc};

use waypost_api::{Code, Name};

use super::*;
use crate::error::ApiError;

/// The Raft term of the first entries.
const TERM: u64 = 3;

struct Machine {
    state: State,
    context: Context,
    term: u64,
    /// The names and versions that the effects have left on disk.
    kept: BTreeSet<(String, u64)>,
}

impl Machine {
    fn new() -> Self {
        Self {
            state: State::default(),
            context: Context::new(0, 1 << 30),
            term: TERM,
            kept: BTreeSet::new(),
        }
    }

    fn resolved(&self, ops: Vec<TxnOp>, key: Option<(u128, u128)>) -> Command {
        let mut txn = Txn {
            ops,
            note: None,
            schemas: 0,
        };
        resolve(&self.state.data, &mut txn);
        let key = key.map(|(id, request)| IdempotencyKey {
            id: id.into(),
            request: request.into(),
        });
        Command {
            author: "test".into(),
            key,
            action: Some(Action::Txn(txn)),
            ..Command::default()
        }
    }

    fn apply(&mut self, command: Command) -> Option<Result<Outcome, ApiError>> {
        let mut output = Output::default();
        let outcome = self
            .state
            .apply(&self.context, self.term, command, &|_| unreachable!(), &mut output);
        for effect in output.effects {
            match effect {
                Effect::PutSection(stored, _) => {
                    assert!(
                        self.kept
                            .insert((stored.section.name.to_string(), stored.section.version))
                    )
                }
                Effect::KeepVersion(_, past) => drop(self.kept.insert((past.name.to_string(), past.version))),
                Effect::DropVersion(name, version) => assert!(self.kept.remove(&(name.to_string(), version))),
                _ => {}
            }
        }
        outcome.map(Outcome::into_result)
    }

    fn run(&mut self, ops: Vec<TxnOp>) -> Result<Outcome, ApiError> {
        self.apply(self.resolved(ops, None)).unwrap()
    }

    fn keyed(&mut self, op: TxnOp, id: u128, request: u128) -> Result<Outcome, ApiError> {
        self.apply(self.resolved(vec![op], Some((id, request)))).unwrap()
    }

    fn versions(&self, name: &str) -> Vec<u64> {
        let current = self.state.data.section(name).map(|section| section.version);
        self.kept
            .iter()
            .filter(|(kept, version)| kept == name && Some(*version) != current)
            .map(|(_, version)| *version)
            .collect()
    }
}

fn put(name: &str, value: impl ToString) -> TxnOp {
    TxnOp::new(Verb::Put, name, &value.to_string())
}

fn delete(name: &str) -> TxnOp {
    TxnOp::new(Verb::Delete, name, "")
}

fn at(version: u64, op: TxnOp) -> TxnOp {
    TxnOp {
        if_version: Some(version),
        ..op
    }
}

fn with_term(term: u64, op: TxnOp) -> TxnOp {
    TxnOp { term: Some(term), ..op }
}

fn leased(lease: &str, op: TxnOp) -> TxnOp {
    TxnOp {
        lease: Some(lease.into()),
        ..op
    }
}

impl Machine {
    fn act(&mut self, action: Action) -> Result<Outcome, ApiError> {
        self.apply(Command {
            action: Some(action),
            ..Command::default()
        })
        .unwrap()
    }

    fn grant(&mut self, id: &str) -> Result<Outcome, ApiError> {
        self.act(Action::Grant(Grant {
            id: id.into(),
            ttl_ms: 1000,
            session: None,
        }))
    }

    fn code(&mut self, op: TxnOp) -> Option<Code> {
        self.run(vec![op]).err().map(|refusal| refusal.code())
    }
}
