//! The sizes and the times of a staged rollout.

use std::{fmt, str::FromStr, time::Duration};

/// Says how a rollout proceeds.
#[derive(Clone)]
pub(crate) struct Schedule {
    pub(crate) stages: Stages,
    /// How long each stage must stay healthy once its subscribers have applied the values.
    pub(crate) bake: Duration,
    /// How long a subscriber may take to answer, and how long `verify` may run.
    pub(crate) timeout: Duration,
    /// A shell command that must pass at the end of each stage.
    pub(crate) verify: Option<String>,
}

/// The sizes of the stages. The last is always 100%.
#[derive(Clone)]
pub(crate) struct Stages(pub(super) Vec<Size>);

/// How many subscribers have the new values in one stage, including those of the earlier stages.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Size {
    Count(usize),
    Percent(usize),
}

impl Size {
    pub(super) const ALL: Self = Self::Percent(100);

    /// Returns this size as a number of `total` subscribers. A share is rounded up, so that no stage is empty.
    pub(super) fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count.min(total),
            Self::Percent(percent) => (total * percent).div_ceil(100),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl FromStr for Stages {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sizes: Vec<Size> = Vec::new();
        for word in text.split(',').map(str::trim) {
            let size = match word
                .strip_suffix('%')
                .map_or((word.parse(), false), |number| (number.parse(), true))
            {
                (Ok(percent @ 1..=100), true) => Size::Percent(percent),
                (Ok(count @ 1..), false) => Size::Count(count),
                _ => {
                    return Err(format!(
                        "{word:?} is no count from 1 up, and no share from 1% to 100%; try 1,25%,100%"
                    ));
                }
            };
            let is_as_large = |earlier: &&Size| match (**earlier, size) {
                (Size::Count(earlier), Size::Count(this)) | (Size::Percent(earlier), Size::Percent(this)) => {
                    earlier >= this
                }
                (earlier, _) => earlier == Size::ALL,
            };
            if let Some(earlier) = sizes.iter().find(is_as_large) {
                return Err(format!(
                    "{size} cannot follow {earlier}: each stage includes those before it, so it must be larger"
                ));
            }
            sizes.push(size);
        }
        if sizes.last() != Some(&Size::ALL) {
            sizes.push(Size::ALL);
        }
        Ok(Self(sizes))
    }
}
