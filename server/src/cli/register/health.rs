//! Turns the results of checks into a verdict that does not flap.

/// A reason that keeps changing, as one with a time in it does, is updated only every so many checks.
const CHECKS_PER_REASON: u32 = 10;

pub(super) struct Health<T> {
    rise: u32,
    fall: u32,
    /// What the last check found, or why it is down. It starts down.
    pub(super) verdict: Result<T, String>,
    /// Results in a row that disagree with the verdict.
    against: u32,
    /// Checks until the reason may change.
    reason_stands_for: u32,
}

impl<T> Health<T> {
    pub(super) fn new(rise: u32, fall: u32) -> Self {
        Self { rise, fall, verdict: Err("starting".into()), against: 0, reason_stands_for: 0 }
    }

    pub(super) fn note(&mut self, result: Result<T, String>) {
        self.against = if result.is_ok() == self.verdict.is_ok() { 0 } else { self.against + 1 };
        self.reason_stands_for = self.reason_stands_for.saturating_sub(1);
        let counts = match (&self.verdict, &result) {
            (Ok(_), Ok(_)) => true,
            (Ok(_), Err(_)) => self.against >= self.fall,
            (Err(_), Ok(_)) => self.against >= self.rise,
            (Err(old), Err(new)) => old != new && self.reason_stands_for == 0,
        };
        if counts {
            (self.verdict, self.against, self.reason_stands_for) = (result, 0, CHECKS_PER_REASON);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Digits are what passing checks found, and letters are the reasons of failing ones.
    fn verdicts(results: &str) -> String {
        let mut health = Health::new(2, 3);
        let verdict = |result: char| {
            health.note(if result.is_ascii_digit() { Ok(result) } else { Err(result.into()) });
            health.verdict.clone().unwrap_or_else(|why| why.chars().next().unwrap())
        };
        results.chars().map(verdict).collect()
    }

    #[test]
    fn it_takes_a_run_of_results_to_change_the_verdict_but_a_new_role_counts_at_once() {
        assert_eq!(verdicts("1a11bb2bbb1b11"), "saa111222bbbb1");
    }

    #[test]
    fn a_reason_that_keeps_changing_is_seldom_updated() {
        assert_eq!(verdicts("abcdefghijkl"), "aaaaaaaaaakk");
    }
}
