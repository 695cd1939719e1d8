//! Mutated requests and replies, from their frames through to what reads them.

use axum::response::IntoResponse;
use futures_util::FutureExt;
use prost::Message;
use waypost_api::{Cursor, Name, Status};
use xxhash_rust::xxh3::xxh3_64;

use super::{frame::Reader, messages::*};
use crate::{
    error::ApiError,
    membership::first_entry,
    raft::is_valid_entry,
    state::{Action, Command, Context, Grant, Outcome, Output, State, Txn, TxnOp, Verb, features},
    storage::records::Bootstrap,
};

/// Reads the bytes as a frame, and then as the message in a sound frame.
fn read<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    let _ = Reader::new(bytes).next::<M>().now_or_never().unwrap();
    let framed = [
        &(bytes.len() as u32).to_be_bytes()[..],
        bytes,
        &xxh3_64(bytes).to_be_bytes(),
    ]
    .concat();
    Reader::new(&framed[..]).next().now_or_never().unwrap().ok()
}

fn bootstrap() -> Bootstrap {
    Bootstrap {
        members: [(1, Default::default())].into(),
        ..Bootstrap::default()
    }
}

#[test]
fn fuzz_peer_requests_through_to_the_state() {
    let ops = [Verb::Put, Verb::DeletePrefix].map(|verb| TxnOp {
        term: Some(1),
        ..TxnOp::new(verb, "a/b", "1")
    });
    let write = |action| {
        Request::Write(
            Command {
                action: Some(action),
                ..Command::default()
            }
            .encode_to_vec()
            .into(),
        )
    };
    let requests = [
        write(Action::Txn(Txn {
            ops: ops[..1].into(),
            note: None,
            schemas: 0,
        })),
        write(Action::Txn(Txn {
            ops: ops[1..].into(),
            note: None,
            schemas: 0,
        })),
        write(Action::Grant(Grant {
            id: "l".into(),
            ttl_ms: 1000,
            session: None,
        })),
        Request::Append(Append {
            entries: vec![first_entry(&bootstrap())],
            ..Append::default()
        }),
    ];
    let mut state = State::default();
    waypost_fuzz::fuzz(
        &requests.map(|request| {
            RequestFrame {
                request: Some(request),
                ..RequestFrame::default()
            }
            .encode_to_vec()
        }),
        |bytes| match read::<RequestFrame>(bytes).and_then(|request| request.request) {
            Some(Request::Write(bytes))
                if let Some(command) = read::<Command>(&bytes).filter(features::is_understood) =>
            {
                state
                    .apply(
                        &Context::new(1, 1 << 16),
                        1,
                        command,
                        &|_| Default::default(),
                        &mut Output::default(),
                    )
                    .is_some()
            }
            Some(Request::Append(append)) => append.entries.into_iter().all(is_valid_entry),
            _ => false,
        },
    );
}

#[test]
fn fuzz_peer_replies_through_to_the_response() {
    let cursor: Cursor = "7f3a9c21d04e-42".parse().unwrap();
    let responses = [
        Response::Outcome(Outcome::new(cursor, true)),
        Response::Outcome(Outcome::from(&ApiError::version_mismatch(&Name::trusted("a/b"), 7))),
        Response::Status(serde_json::to_string(&Status::default()).unwrap()),
        Response::Digest(Digest {
            member: "n1".into(),
            cursor: cursor.to_string(),
            digest: 7.into(),
            index: Some(3),
        }),
        Response::Profile(Box::new(Profile {
            bootstrap: Some(bootstrap()),
            ..Profile::default()
        })),
    ];
    waypost_fuzz::fuzz(
        &responses.map(|response| {
            ResponseFrame {
                serial: 1,
                response: Some(response),
            }
            .encode_to_vec()
        }),
        |bytes| match read::<ResponseFrame>(bytes).and_then(|reply| reply.response) {
            Some(Response::Outcome(outcome)) => match outcome.into_result() {
                Ok(outcome) => outcome.cursor().to_string().parse::<Cursor>().is_ok(),
                Err(refusal) => refusal.into_response().status().is_client_error(),
            },
            Some(Response::Status(json)) => serde_json::from_str::<Status>(&json).is_ok(),
            Some(Response::Digest(digest)) => digest.cursor.parse::<Cursor>().is_ok(),
            Some(Response::Profile(profile)) => profile
                .bootstrap
                .is_some_and(|bootstrap| is_valid_entry(first_entry(&bootstrap))),
            _ => false,
        },
    );
}
