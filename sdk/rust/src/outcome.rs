//! Building what a trigger returns.

use std::time::Duration;

use crate::contract::*;

impl Outcome {
    /// No actions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the event a dead letter at once, where an `Err` would be retried.
    pub fn fail(reason: impl Into<String>) -> Self {
        Self { fail: Some(reason.into()), ..Self::default() }
    }

    /// Adds an action. Actions run in the order in which they were added.
    pub fn push(&mut self, action: impl Into<Action>) {
        self.actions.push(action.into());
    }

    /// Like [`push`](Self::push), for chaining.
    #[must_use]
    pub fn with(mut self, action: impl Into<Action>) -> Self {
        self.push(action);
        self
    }

    /// Asks for a `Resync` after this long.
    #[must_use]
    pub fn requeue_after(mut self, delay: Duration) -> Self {
        self.requeue_after = Some(duration_text(delay));
        self
    }
}

/// Rounds up to a millisecond, so that a timer never fires before the moment that it waits for.
pub(crate) fn duration_text(duration: Duration) -> String {
    match duration.subsec_nanos() {
        0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_nanos().div_ceil(1_000_000)),
    }
}

impl<A: Into<Action>> FromIterator<A> for Outcome {
    fn from_iter<I: IntoIterator<Item = A>>(actions: I) -> Self {
        Self { actions: actions.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

impl<A: Into<Action>> From<A> for Outcome {
    fn from(action: A) -> Self {
        Self::new().with(action)
    }
}

impl<A: Into<Action>> From<Option<A>> for Outcome {
    fn from(action: Option<A>) -> Self {
        action.into_iter().collect()
    }
}

impl<A: Into<Action>> From<Vec<A>> for Outcome {
    fn from(actions: Vec<A>) -> Self {
        actions.into_iter().collect()
    }
}

macro_rules! into_action {
    ($($action:ident),+) => {$(
        impl From<$action> for Action {
            fn from(action: $action) -> Self {
                Self::$action(action)
            }
        }
    )+};
}

into_action!(Create, Apply, Patch, Delete, Evict, Own, KubeEvent, Http, SetState, Metric, Log);
