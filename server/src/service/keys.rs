//! Reads sections as the keys of Consul's API: one by its name, or all that start with some bytes.

use std::{ops::Bound, sync::Arc};

use waypost_api::{Name, Prefix, Prefixes, Section};

use super::{
    answers::{Answer, AnswerKey, Answers, Source},
    backend::Backend,
    principal::Principal,
    turns::Turns,
    waiting::Wait,
};
use crate::{
    error::{ApiError, quoted},
    feed::{Snapshot, Watcher},
    limits::{MAX_INLINE_KEYS, SMALL_ANSWER_BYTES},
    state::{NameRange, Stem, TxnOp, Verb, Walk},
};

/// The keys that a request is about. The text need not be a valid name, and then selects nothing.
pub(crate) enum Keys {
    One(String),
    StartingWith(String),
}

/// The part of some [`Keys`] that a caller may use.
#[derive(Hash)]
enum Scope<'a> {
    One(&'a str),
    Stem(&'a str),
    /// The caller's grants do not cover a stem, and these lie within it.
    Granted(Prefixes),
}

impl Scope<'_> {
    fn ranges(&self) -> Vec<NameRange> {
        match self {
            Self::One(name) => vec![(Bound::Included((*name).into()), Bound::Included((*name).into()))],
            Self::Stem(stem) => Stem(stem).ranges(),
            Self::Granted(prefixes) => prefixes.ranges(),
        }
    }
}

/// Returns those of `prefixes` that lie within `stem`, or `None` if none do.
fn within<'a>(stem: &str, prefixes: impl Iterator<Item = &'a Prefix>) -> Option<Prefixes> {
    let mut found = prefixes.filter(|prefix| Stem(stem).matches(prefix.as_str())).peekable();
    found.peek()?;
    Some(found.cloned().collect())
}

/// Returns the ops that delete all keys that start with `stem`, and that the caller may write.
pub(crate) fn deletion_of_stem(who: &Principal, stem: &str) -> Result<Vec<TxnOp>, ApiError> {
    if who.check_write(Stem(stem).parent()).is_ok() {
        return Ok(vec![TxnOp::new(Verb::DeleteStem, stem, "")]);
    }
    let granted = within(stem, who.describe().write.iter());
    let granted = granted.ok_or_else(|| who.forbidden(&format!("write {}", quoted(stem))))?;
    let delete = |prefix: &Prefix| TxnOp::new(Verb::DeletePrefix, prefix.as_str(), "");
    Ok(granted.iter().map(delete).collect())
}

/// Encodes sections, which come in the order of their names.
pub(crate) trait KeyEncoder: Fn(&mut dyn Iterator<Item = &Section>) -> Result<Vec<u8>, ApiError> {}

impl<F: Fn(&mut dyn Iterator<Item = &Section>) -> Result<Vec<u8>, ApiError>> KeyEncoder for F {}

/// One caller's access to the keys.
pub(crate) struct KeyApi<'a> {
    pub(super) backend: &'a Backend,
    pub(super) answers: &'a Answers,
    pub(super) turns: &'a Turns,
    pub(super) who: &'a Principal,
}

impl KeyApi<'_> {
    /// Returns the keys as `encode` writes them, and a commit since which they have been the same. Each `format` must have
    /// one `encode`, since requests for the same format share one answer.
    pub(crate) async fn read(
        &self,
        keys: &Keys,
        wait: Wait,
        format: &str,
        encode: impl KeyEncoder + Send + Sync + 'static,
    ) -> Result<(u64, Answer<Vec<u8>>), ApiError> {
        let scope = self.scope(keys)?;
        let mut snapshot = wait.read_options().snapshot(self.backend, self.who).await?;
        let mut changed_at = self.changed_at(&scope, &snapshot).await?;
        if wait.is_needed(changed_at) {
            let at_start = (snapshot.cursor.epoch(), changed_at);
            let mut watcher = self.watcher(&scope, &snapshot);
            while (snapshot.cursor.epoch(), changed_at) == at_start && !wait.is_over() {
                drop(snapshot);
                snapshot = wait.next(&mut watcher, self.who, self.turns).await?;
                changed_at = self.changed_at(&scope, &snapshot).await?;
            }
        }
        if let Scope::One(name) = scope {
            let section = snapshot.sections.get(name).map(|stored| &stored.section);
            if section.is_none_or(|section| section.value.as_str().len() < SMALL_ANSWER_BYTES / 2) {
                return Ok((changed_at, Answer::from_state(encode(&mut section.into_iter())?)));
            }
        }
        let key = AnswerKey::new(("keys", format, &scope, snapshot.cursor.at(changed_at)));
        let ranges = scope.ranges();
        let work = move |_: &_| {
            let all = Walk::over(&snapshot.sections, ranges.clone()).all();
            encode(&mut all.iter().map(|stored| &stored.section))
        };
        Ok((
            changed_at,
            self.answers.build(self.who, Source::Memory, Some(key), work).await?,
        ))
    }

    /// Fails if the caller may read none of `keys`, or if this server holds only some of those that it may.
    fn scope<'k>(&self, keys: &'k Keys) -> Result<Scope<'k>, ApiError> {
        match keys {
            Keys::One(name) => {
                self.who.check_read(name)?;
                self.backend.check_holds(name)?;
                Ok(Scope::One(name))
            }
            Keys::StartingWith(stem) if self.who.may_read(Stem(stem).parent()) => {
                self.backend.check_holds(Stem(stem).parent())?;
                Ok(Scope::Stem(stem))
            }
            Keys::StartingWith(stem) => {
                let token = self.who.describe();
                let granted = within(stem, token.read.iter().chain(&token.write));
                let granted = granted.ok_or_else(|| self.who.forbidden(&format!("read {}", quoted(stem))))?;
                self.backend.check_holds_all(&granted)?;
                Ok(Scope::Granted(granted))
            }
        }
    }

    fn watcher(&self, scope: &Scope<'_>, snapshot: &Snapshot) -> Watcher {
        let feed = self.backend.feed().clone();
        match scope {
            Scope::One(name) => Watcher::new(feed, Prefix::from(Name::trusted(name)).into(), snapshot.cursor),
            Scope::Stem(stem) => Watcher::of_stem(feed, Stem(stem), snapshot.cursor),
            Scope::Granted(prefixes) => Watcher::new(feed, prefixes.clone(), snapshot.cursor),
        }
    }

    /// Returns a commit since which the keys have been the same. For one key that exists, it is the key's version.
    async fn changed_at(&self, scope: &Scope<'_>, snapshot: &Arc<Snapshot>) -> Result<u64, ApiError> {
        if let Scope::One(name) = scope {
            let version = snapshot.sections.get(*name).map(|stored| stored.section.version);
            return Ok(version.unwrap_or_else(|| snapshot.marks.of_name(name)));
        }
        let ranges = scope.ranges();
        let changed_at = match snapshot.last_change_if_few(&ranges, MAX_INLINE_KEYS) {
            Some(commit) => commit,
            None => {
                let key = AnswerKey::new(("last change", scope, snapshot.cursor));
                let snapshot = snapshot.clone();
                let work = move |_: &_| Ok(LastChange(snapshot.last_change(&ranges)));
                self.answers.build(self.who, Source::Memory, Some(key), work).await?.0
            }
        };
        Ok(changed_at.max(self.who.grants_changed_at(snapshot.cursor.commit())))
    }
}

/// The number of a commit, as an answer that readers of the same keys share.
struct LastChange(u64);

impl super::answers::Content for LastChange {
    fn bytes(&self) -> &[u8] {
        &[]
    }
}
