//! Shares one of this server's resources among tokens.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use waypost_api::Code;

use super::principal::Principal;
use crate::{
    error::{ApiError, largest_holders},
    limits::SHARE_RATIO,
    workers::{KeyedSemaphores, key_of},
};

/// A fixed amount of something, such as bytes or connections, of which no token gets all.
///
/// A token may hold up to [`SHARE_RATIO`] times as much as it leaves free. So it takes no configuration, and wastes little
/// while one token is alone. In a group without tokens, all callers are one, and may take everything.
pub(super) struct Budget {
    /// What is counted, in the plural.
    unit: &'static str,
    capacity: u64,
    /// Returns the limit that a caller has in the place of its share.
    own_limit: fn(&Principal) -> Option<u64>,
    ledger: Mutex<Ledger>,
    released: Notify,
    /// A token's callers queue here, so that only the first of them is woken by each release.
    waiters: KeyedSemaphores,
}

#[derive(Default)]
struct Ledger {
    /// The sum of `by_token`.
    used: u64,
    /// No amount in here is zero.
    by_token: HashMap<Box<str>, u64>,
}

/// A part of a [`Budget`], which returns to it when this is dropped.
pub(crate) struct Permit {
    budget: Arc<Budget>,
    who: Principal,
    amount: u64,
}

impl Budget {
    pub(super) fn new(unit: &'static str, capacity: usize, own_limit: fn(&Principal) -> Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            unit,
            capacity: capacity as u64,
            own_limit,
            ledger: Mutex::default(),
            released: Notify::new(),
            waiters: KeyedSemaphores::new(1),
        })
    }

    /// Takes `amount` for `who`, or says which limit is in the way and who holds the resource.
    pub(super) fn take(self: &Arc<Self>, who: &Principal, amount: usize) -> Result<Permit, ApiError> {
        let mut permit = Permit {
            budget: self.clone(),
            who: who.clone(),
            amount: 0,
        };
        permit.grow_to(amount)?;
        Ok(permit)
    }

    /// Waits until `amount` can be taken. It has no timeout, and waits for ever if that is more than the capacity.
    pub(super) async fn wait_for(self: &Arc<Self>, who: &Principal, amount: usize) -> Permit {
        let _first_in_line = self.waiters.acquire(key_of(who.name()), 1).await;
        loop {
            let released = self.released.notified();
            if let Ok(permit) = self.take(who, amount) {
                return permit;
            }
            released.await;
        }
    }

    /// Returns how much each token holds.
    pub(super) fn by_token(&self) -> HashMap<Box<str>, u64> {
        self.ledger.lock().by_token.clone()
    }

    /// Names the tokens that hold most.
    pub(super) fn holders(&self) -> String {
        self.ledger.lock().holders()
    }

    fn add(&self, who: &Principal, more: u64) -> Result<(), ApiError> {
        let Self { unit, capacity, .. } = *self;
        let name = who.name();
        let mut ledger = self.ledger.lock();
        let held = ledger.by_token.get(name).copied().unwrap_or(0);
        let available = capacity - (ledger.used - held);
        let share = available - available.div_ceil(u64::from(SHARE_RATIO) + 1);
        let (limit, why) = match (self.own_limit)(who) {
            Some(limit) if held + more > limit => {
                (limit, format!("the token {name:?} is at its limit of {limit} {unit}"))
            }
            _ if held + more > available => (capacity, format!("this server is at its limit of {capacity} {unit}")),
            // A token that holds nothing gets whatever fits, or else the last of the resource would go to nobody.
            None if held > 0 && held + more > share && !who.is_anonymous() => (
                share,
                format!("the token {name:?} is at its share of {share} {unit} on this server"),
            ),
            _ => {
                ledger.used += more;
                match ledger.by_token.get_mut(name) {
                    Some(held) => *held += more,
                    None => drop(ledger.by_token.insert(name.into(), more)),
                }
                return Ok(());
            }
        };
        let detail = format!("{why}; retry shortly. Of those, {}", ledger.holders());
        Err(ApiError::new(Code::Overloaded, detail).with_limit(limit))
    }
}

impl Ledger {
    fn holders(&self) -> String {
        largest_holders(self.by_token.iter().map(|(name, amount)| (&**name, *amount)))
    }
}

impl Permit {
    /// Makes the permit cover `amount`. Call it as a body arrives, so that announcing a large one reserves nothing.
    pub(crate) fn grow_to(&mut self, amount: usize) -> Result<(), ApiError> {
        let amount = amount as u64;
        if amount > self.amount {
            self.budget.add(&self.who, amount - self.amount)?;
            self.amount = amount;
        }
        Ok(())
    }

    /// Whether it counts against the same token as `who`.
    pub(crate) fn is_held_by(&self, who: &Principal) -> bool {
        self.who.name() == who.name()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let mut ledger = self.budget.ledger.lock();
        ledger.used -= self.amount;
        match ledger.by_token.get_mut(self.who.name()) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(ledger.by_token.remove(self.who.name())),
        }
        drop(ledger);
        self.budget.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::service::principal::Proof;

    fn take_all(budget: &Arc<Budget>, who: &Principal) -> Vec<Permit> {
        std::iter::from_fn(|| budget.take(who, 1).ok()).collect()
    }

    #[test]
    fn each_greedy_token_leaves_a_fifth_of_what_it_found_and_is_named_in_the_refusal() {
        let budget = Budget::new("seats", 1000, |_| None);
        let [a, b, c] = ["a", "b", "c"].map(Principal::for_test);
        let held = [&a, &b].map(|who| take_all(&budget, who));
        assert_eq!([held[0].len(), held[1].len()], [800, 160]);
        let refusal = budget.take(&b, 1).err().unwrap().0.detail;
        assert!(refusal.contains(r#""b" is at its share of 160 seats"#), "{refusal}");
        assert!(refusal.contains(r#""a" holds 800, "b" holds 160"#), "{refusal}");
        assert!(budget.take(&c, 41).is_err() && budget.take(&c, 40).is_ok());
        drop(held);
        assert!(budget.ledger.lock().by_token.is_empty());
        assert_eq!(take_all(&budget, &Principal(Proof::Anonymous)).len(), 1000);
    }

    #[test]
    fn a_limit_takes_the_place_of_the_share_but_not_of_the_capacity() {
        let budget = Budget::new("seats", 1000, |who| who.name().parse().ok());
        let taken = ["0", "5", "900", "2000"].map(|limit| take_all(&budget, &Principal::for_test(limit)).len());
        assert_eq!(taken, [0, 5, 900, 1000]);
    }

    #[tokio::test]
    async fn a_waiter_gets_what_is_released_and_holds_up_no_other_token() {
        let budget = Budget::new("seats", 10, |_| None);
        let [greedy, modest] = ["greedy", "modest"].map(Principal::for_test);
        let mut held = take_all(&budget, &greedy);
        let mut waiting = Box::pin(budget.wait_for(&greedy, 1));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(budget.wait_for(&modest, 1).now_or_never().is_some());
        held.pop();
        assert!(waiting.now_or_never().is_some());
    }
}
