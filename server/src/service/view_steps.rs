//! Remembers how a view has changed lately, so that a reader of an earlier state can be sent a patch.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc};

use super::answers::Shared;
use crate::limits::MAX_VIEW_STEPS;

/// A view or a patch as JSON, which all its readers share.
pub(super) type Encoded = Arc<Shared<Vec<u8>>>;

/// How a view differs from an earlier state of it.
#[derive(Clone)]
pub(super) enum Difference {
    None,
    Patch(Encoded),
    /// It may differ, and there is no patch.
    Unknown,
}

/// One update of a view.
struct Step {
    /// The old state held before the first of these commits, and the new one holds from the last on. The states in
    /// between were never computed here, although another server may have sent them.
    commits: RangeInclusive<u64>,
    difference: Difference,
}

impl Step {
    fn patch(&self) -> Option<&Encoded> {
        match &self.difference {
            Difference::Patch(patch) => Some(patch),
            Difference::None | Difference::Unknown => None,
        }
    }

    fn bytes(&self) -> usize {
        self.patch().map_or(0, |patch| patch.content.len())
    }
}

pub(super) struct Steps {
    /// The commit from which the state before the first step held.
    start: u64,
    /// Oldest first.
    steps: VecDeque<Step>,
    patch_bytes: usize,
}

impl Steps {
    pub(super) fn starting_at(commit: u64) -> Self {
        Self {
            start: commit,
            steps: VecDeque::new(),
            patch_bytes: 0,
        }
    }

    /// Returns about how much memory it takes.
    pub(super) fn footprint(&self) -> usize {
        self.patch_bytes + self.steps.len() * 4 * size_of::<Step>()
    }

    /// Adds a step, and forgets the oldest until the patches fit in `max_bytes`.
    pub(super) fn push(&mut self, commits: RangeInclusive<u64>, difference: Difference, max_bytes: usize) {
        let step = Step { commits, difference };
        self.patch_bytes += step.bytes();
        self.steps.push_back(step);
        while (self.steps.len() > MAX_VIEW_STEPS || self.patch_bytes > max_bytes)
            && let Some(oldest) = self.steps.pop_front()
        {
            self.patch_bytes -= oldest.bytes();
            self.start = *oldest.commits.end();
        }
    }

    /// Notes that the view is the same after `commits`, which were not read. This extends the last step if that changed
    /// nothing either, so that a quiet view on a busy server gathers no steps.
    pub(super) fn skip(&mut self, commits: RangeInclusive<u64>, max_bytes: usize) {
        match self.steps.back_mut() {
            Some(last) if matches!(last.difference, Difference::None) => {
                last.commits = *last.commits.start()..=*commits.end()
            }
            _ => self.push(commits, Difference::None, max_bytes),
        }
    }

    /// Returns how many of the steps a reader has, whose view held throughout `known`. `head` is the view's own commit.
    fn position_of(&self, known: &RangeInclusive<u64>, head: u64) -> Option<usize> {
        (0..=self.steps.len()).rev().find(|&done| {
            let first = done
                .checked_sub(1)
                .map_or(self.start, |last| *self.steps[last].commits.end());
            let last = self.steps.get(done).map_or(head, |next| next.commits.start() - 1);
            first.max(*known.start()) <= last.min(*known.end())
        })
    }

    /// Returns how the view, which is at the commit `head`, differs from the one that held throughout `known`. No patch
    /// holds a value from before the commit `purged_through`.
    pub(super) fn since(&self, known: &RangeInclusive<u64>, head: u64, purged_through: u64) -> Difference {
        let Some(done) = self.position_of(known, head) else {
            return Difference::Unknown;
        };
        let mut patches = Vec::new();
        for step in self.steps.range(done..) {
            match &step.difference {
                Difference::None => {}
                Difference::Patch(patch) if *step.commits.end() >= purged_through => patches.push(patch),
                _ => return Difference::Unknown,
            }
        }
        match patches[..] {
            [] => Difference::None,
            [only] => Difference::Patch(only.clone()),
            _ => {
                let lists = patches.iter().map(|patch| &patch.content[1..patch.content.len() - 1]);
                Difference::Patch(Shared::new(
                    [b"[", &Vec::from_iter(lists).join(&b',')[..], b"]"].concat(),
                ))
            }
        }
    }
}
