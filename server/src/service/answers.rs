//! Bounds the threads and the memory that go into answers which must be built, such as lists and old versions.
//!
//! An answer is built by a bounded number of workers, and readers of the same thing share it. A large one then counts
//! against its readers' tokens until its last byte has gone. If a token has no room for it, the answer is dropped, and built
//! again once there is. So a request that waits holds no memory, and a small answer never waits for room.

use std::{
    any::Any,
    collections::{HashMap, VecDeque},
    hash::Hash,
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::sleep;
use waypost_api::{Code, Section};
use xxhash_rust::xxh3::Xxh3;

use super::{
    budget::{Budget, Permit},
    principal::Principal,
};
use crate::{
    error::ApiError,
    limits::{MAX_ANSWER_BYTES_IN_FLIGHT, MAX_RECENT_ANSWERS, QUEUE_TIMEOUT, SMALL_ANSWER_BYTES},
    workers::{KeyedSemaphores, Workers},
};

/// Something that an answer can be made of.
pub(crate) trait Content: Send + Sync + 'static {
    /// Returns the part that is sent, and that takes up the memory.
    fn bytes(&self) -> &[u8];
}

impl Content for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Content for Section {
    fn bytes(&self) -> &[u8] {
        self.value.as_str().as_bytes()
    }
}

/// Content that any number of readers may share.
pub(super) struct Shared<T> {
    pub(super) content: T,
    /// One permit for each token that is being sent the content.
    permits: Mutex<Vec<Weak<Permit>>>,
}

impl<T> Shared<T> {
    pub(super) fn new(content: T) -> Arc<Self> {
        Arc::new(Self {
            content,
            permits: Mutex::default(),
        })
    }
}

fn is_small<T: Content>(shared: &Shared<T>) -> bool {
    shared.content.bytes().len() < SMALL_ANSWER_BYTES
}

/// Content on its way to one reader.
pub(crate) struct Answer<T> {
    shared: Arc<Shared<T>>,
    _permit: Option<Arc<Permit>>,
}

impl<T: Content> Answer<T> {
    /// Wraps content that is small, or that the state holds anyway.
    pub(super) fn from_state(content: T) -> Self {
        Self {
            shared: Shared::new(content),
            _permit: None,
        }
    }

    /// Returns the content's bytes. They count against the reader's token until the last copy of them is dropped.
    pub(crate) fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// Like [`Self::into_bytes`], and keeps the answer that this one was made from available to other readers as long.
    pub(super) fn into_bytes_holding<S: Content>(self, source: Answer<S>) -> Bytes {
        Bytes::from_owner(Derived {
            answer: self,
            _source: source,
        })
    }
}

/// An answer, and the one that it was made from.
struct Derived<T, S> {
    answer: Answer<T>,
    _source: Answer<S>,
}

impl<T: Content, S> AsRef<[u8]> for Derived<T, S> {
    fn as_ref(&self) -> &[u8] {
        self.answer.as_ref()
    }
}

impl<T> Deref for Answer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.shared.content
    }
}

impl<T: Content> AsRef<[u8]> for Answer<T> {
    fn as_ref(&self) -> &[u8] {
        self.shared.content.bytes()
    }
}

/// Tells long work that its caller has left.
#[derive(Clone, Default)]
pub(super) struct Caller(Arc<AtomicBool>);

impl Caller {
    pub(super) fn has_left(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The caller's own end of a [`Caller`].
struct Presence(Caller);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.0.store(true, Relaxed);
    }
}

/// Where the work on an answer spends its time. Each has its own workers, so a slow disk holds up no list.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Memory,
    Disk,
}

/// Names an answer that is the same for all who may read it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct AnswerKey(u128);

impl AnswerKey {
    /// `parts` must be all that the answer depends on, and start with what kind of answer it is.
    pub(super) fn new(parts: impl Hash) -> Self {
        let mut hasher = Xxh3::new();
        parts.hash(&mut hasher);
        Self(hasher.digest128())
    }
}

pub(super) struct Answers {
    budget: Arc<Budget>,
    memory_workers: Workers,
    disk_workers: Workers,
    /// The answers that somebody is being sent.
    in_use: Mutex<HashMap<AnswerKey, Weak<dyn Any + Send + Sync>>>,
    /// The latest small answers, oldest first. This keeps them in `in_use`.
    recent: Mutex<VecDeque<Arc<dyn Any + Send + Sync>>>,
    /// A key's lock is held while its answer is built, so that its other readers wait for that result.
    building: KeyedSemaphores,
}

impl Answers {
    pub(super) fn new() -> Self {
        Self {
            budget: Budget::new("bytes of answers under way", MAX_ANSWER_BYTES_IN_FLIGHT, |_| None),
            memory_workers: Workers::default(),
            disk_workers: Workers::default(),
            in_use: Mutex::default(),
            recent: Mutex::default(),
            building: KeyedSemaphores::new(1),
        }
    }

    /// Builds an answer with `work`, which may block, and may be run again. Requests with the same `key` share one answer.
    pub(super) async fn build<T: Content>(
        &self,
        who: &Principal,
        source: Source,
        key: Option<AnswerKey>,
        work: impl Fn(&Caller) -> Result<T, ApiError> + Send + Sync + 'static,
    ) -> Result<Answer<T>, ApiError> {
        if let Some(shared) = key.and_then(|key| self.find(key)).filter(|shared| is_small(shared)) {
            return Ok(Answer { shared, _permit: None });
        }
        let work = Arc::new(work);
        let presence = Presence(Caller::default());
        let build = || {
            let work = work.clone();
            let caller = presence.0.clone();
            self.find_or_build(who, source, key, move || work(&caller))
        };
        tokio::select! {
            biased;
            answer = self.charge(who, build) => answer,
            () = sleep(QUEUE_TIMEOUT) => Err(self.queue_refusal()),
        }
    }

    /// Returns the error for a request that has queued for too long.
    pub(super) fn queue_refusal(&self) -> ApiError {
        let detail = format!(
            "the request has waited {} s for a thread, or for room among the {MAX_ANSWER_BYTES_IN_FLIGHT} bytes of answers under way; retry shortly. Of those, {}",
            QUEUE_TIMEOUT.as_secs(),
            self.budget.holders()
        );
        ApiError::new(Code::Overloaded, detail)
    }

    /// Gets content from `make`, and counts it against `who`. If there is no room, it waits, and calls `make` again.
    pub(super) async fn charge<T: Content, E, F: Future<Output = Result<Arc<Shared<T>>, E>>>(
        &self,
        who: &Principal,
        make: impl Fn() -> F,
    ) -> Result<Answer<T>, E> {
        let mut reserved = None;
        loop {
            let shared = make().await?;
            // An answer that is larger than the budget must still be possible, one at a time.
            let bytes = shared.content.bytes().len().min(MAX_ANSWER_BYTES_IN_FLIGHT / 2);
            if is_small(&shared) {
                return Ok(Answer { shared, _permit: None });
            }
            if let Some(permit) = self.permit_for(&shared, who, bytes, reserved.take()) {
                return Ok(Answer {
                    shared,
                    _permit: Some(permit),
                });
            }
            drop(shared);
            reserved = Some(Box::pin(self.budget.wait_for(who, bytes)).await);
        }
    }

    /// Returns the permit that the token has for `shared` already, or else the `reserved` one, or else a new one.
    fn permit_for<T>(
        &self,
        shared: &Shared<T>,
        who: &Principal,
        bytes: usize,
        reserved: Option<Permit>,
    ) -> Option<Arc<Permit>> {
        let mut permits = shared.permits.lock();
        permits.retain(|permit| permit.strong_count() > 0);
        if let Some(permit) = permits
            .iter()
            .filter_map(Weak::upgrade)
            .find(|permit| permit.is_held_by(who))
        {
            return Some(permit);
        }
        let permit = Arc::new(reserved.or_else(|| self.budget.take(who, bytes).ok())?);
        permits.push(Arc::downgrade(&permit));
        Some(permit)
    }

    fn find<T: Content>(&self, key: AnswerKey) -> Option<Arc<Shared<T>>> {
        self.in_use.lock().get(&key)?.upgrade()?.downcast().ok()
    }

    async fn find_or_build<T: Content>(
        &self,
        who: &Principal,
        source: Source,
        key: Option<AnswerKey>,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<Arc<Shared<T>>, ApiError> {
        let workers = match source {
            Source::Memory => &self.memory_workers,
            Source::Disk => &self.disk_workers,
        };
        let Some(key) = key else {
            return workers.run(who.name(), work).await.0.map(Shared::new);
        };
        let find = || self.find(key);
        if let Some(shared) = find() {
            return Ok(shared);
        }
        let turn = workers.turn(who.name()).await;
        let _building = self.building.acquire(key.0 as u64, 1).await;
        if let Some(shared) = find() {
            return Ok(shared);
        }
        let shared = Shared::new(turn.run(work).await.0?);
        if is_small(&shared) {
            let mut recent = self.recent.lock();
            if recent.len() == MAX_RECENT_ANSWERS {
                recent.pop_front();
            }
            recent.push_back(shared.clone());
        }
        let mut in_use = self.in_use.lock();
        in_use.retain(|_, answer| answer.strong_count() > 0);
        in_use.insert(key, Arc::downgrade(&shared) as _);
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    const LARGE: usize = MAX_ANSWER_BYTES_IN_FLIGHT / 8;

    async fn build(answers: &Answers, token: &str, key: u32, bytes: usize) -> Result<Answer<Vec<u8>>, ApiError> {
        let key = Some(AnswerKey::new(key));
        answers
            .build(&Principal::for_test(token), Source::Memory, key, move |_| {
                Ok(vec![0; bytes])
            })
            .await
    }

    #[tokio::test(start_paused = true)]
    async fn unread_answers_hold_up_only_further_large_ones_of_their_own_token() {
        let answers = Answers::new();
        let mut unread = Vec::new();
        for key in 0..6 {
            unread.push(build(&answers, "slow", key, LARGE).await.unwrap());
        }
        let refusal = build(&answers, "slow", 6, LARGE).await.err().unwrap();
        assert!(
            refusal.0.detail.contains(&format!(r#""slow" holds {}"#, 6 * LARGE)),
            "{refusal:?}"
        );
        build(&answers, "slow", 7, 100).await.unwrap();
        build(&answers, "other", 8, LARGE).await.unwrap();
        let same = build(&answers, "slow", 0, LARGE).await.unwrap();
        assert_eq!(same.as_ptr(), unread[0].as_ptr());
        unread.pop();
        build(&answers, "slow", 6, LARGE).await.unwrap();
    }

    #[tokio::test]
    async fn a_token_with_a_backlog_holds_up_no_other_reader_of_the_same_answer() {
        let answers = Answers::new();
        let turns: Vec<_> = std::iter::from_fn(|| answers.memory_workers.turn("greedy").now_or_never()).collect();
        let mut queued = Box::pin(build(&answers, "greedy", 1, 100));
        assert!(queued.as_mut().now_or_never().is_none());
        let built = build(&answers, "modest", 1, 100).await.unwrap();
        drop(turns);
        assert_eq!(queued.await.unwrap().as_ptr(), built.as_ptr());
    }

    #[tokio::test]
    async fn work_learns_that_its_caller_has_left() {
        let answers = Answers::new();
        let who = Principal::for_test("a");
        let (stopped, has_stopped) = mpsc::channel();
        let work = move |caller: &Caller| {
            while !caller.has_left() {
                std::thread::yield_now();
            }
            stopped.send(()).unwrap();
            Ok(Vec::new())
        };
        assert!(answers.build(&who, Source::Disk, None, work).now_or_never().is_none());
        has_stopped.recv().unwrap();
    }
}
