//! Turns the results of checks into a verdict that does not flap.

/// A reason that keeps changing, as one with a time in it does, is updated only every so many checks.
const CHECKS_PER_REASON: u32 = 10;

/// A program's health. `T` is what a passing check finds out, such as a role.
pub(crate) struct Health<T> {
    /// The number of passes in a row that make the program healthy.
    rise: u32,
    /// The number of failures in a row that make it unhealthy.
    fall: u32,
    /// What the program is while it is healthy, or why it is not. It is `None` until the first check, at which the
    /// program starts as unhealthy.
    pub(crate) verdict: Option<Result<T, String>>,
    /// What the last check found, if it passed.
    last_pass: Option<T>,
    /// How many checks in a row have passed, or have failed.
    streak: u32,
    /// Whether a streak has ever reached `rise` or `fall`. Until then the verdict is only a default.
    pub(crate) is_settled: bool,
    /// The number of checks that must run before the reason for being unhealthy may change.
    checks_until_new_reason: u32,
}

impl<T: Clone> Health<T> {
    pub(crate) fn new(rise: u32, fall: u32) -> Self {
        Self {
            rise,
            fall,
            verdict: None,
            last_pass: None,
            streak: 0,
            is_settled: false,
            checks_until_new_reason: 0,
        }
    }

    /// Goes on from the verdict of an earlier run of the sidecar, unless the checks have already decided.
    pub(super) fn resume(&mut self, earlier: Result<T, String>) {
        if !self.is_settled {
            // What a check has found since, such as a new role, is more recent.
            self.verdict = Some(earlier.map(|found| self.last_pass.clone().unwrap_or(found)));
        }
    }

    /// Takes in the result of one check.
    pub(crate) fn record(&mut self, result: Result<T, String>) {
        self.streak = if result.is_ok() == self.last_pass.is_some() {
            self.streak.saturating_add(1)
        } else {
            1
        };
        self.last_pass = result.clone().ok();
        let is_decisive = self.streak >= if result.is_ok() { self.rise } else { self.fall };
        self.is_settled |= is_decisive;
        self.checks_until_new_reason = self.checks_until_new_reason.saturating_sub(1);
        let verdict = self.verdict.get_or_insert_with(|| Err("starting".into()));
        let replaces_verdict = match (&*verdict, &result) {
            (Ok(_), Ok(_)) => true,
            (Ok(_), Err(_)) | (Err(_), Ok(_)) => is_decisive,
            (Err(old), Err(new)) => old != new && self.checks_until_new_reason == 0,
        };
        if replaces_verdict {
            *verdict = result;
            self.checks_until_new_reason = CHECKS_PER_REASON;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the verdict after each of `results`. Digits are what passing checks found, and letters are the reasons
    /// of failing ones. A `+` resumes from an earlier run that found 9.
    fn verdicts(results: &str) -> String {
        let mut health = Health::new(2, 3);
        let verdict = |result: char| {
            match result {
                '+' => health.resume(Ok('9')),
                '0'..='9' => health.record(Ok(result)),
                _ => health.record(Err(result.into())),
            }
            health
                .verdict
                .clone()
                .unwrap()
                .unwrap_or_else(|why| why.chars().next().unwrap())
        };
        results.chars().map(verdict).collect()
    }

    #[test]
    fn it_takes_a_run_of_results_to_change_the_verdict_but_a_new_role_counts_at_once() {
        assert_eq!(verdicts("1a11bb2bbb1b11"), "saa111222bbbb1");
    }

    #[test]
    fn an_earlier_runs_verdict_stands_until_the_checks_decide() {
        assert_eq!(
            ["+1", "1+1", "a+aa", "aaa+", "11+"].map(verdicts),
            ["91", "s11", "a99a", "aaaa", "s11"]
        );
    }

    #[test]
    fn a_reason_that_keeps_changing_is_seldom_updated() {
        assert_eq!(verdicts("abcdefghijkl"), "aaaaaaaaaakk");
    }
}
