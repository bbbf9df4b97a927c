//! Remembers which requests were answered with 403, so that permissions are reviewed only when there is cause.

use std::collections::HashMap;
use std::time::Instant;

use tokio::sync::watch;

use super::{ApiError, Cluster, Url};
use crate::util::bounded;

const MAX_TARGETS: usize = 10_000;

#[derive(Default)]
pub struct ForbiddenResponses {
    times: HashMap<Target, Instant>,
    latest: Option<Instant>,
}

#[derive(PartialEq, Eq, Hash)]
struct Target {
    group: String,
    plural: String,
    /// `None` stands for any namespace.
    namespace: Option<String>,
}

impl Target {
    fn new(group: &str, plural: &str, namespace: Option<&str>) -> Self {
        Self { group: group.to_owned(), plural: plural.to_owned(), namespace: namespace.map(str::to_owned) }
    }
}

impl ForbiddenResponses {
    /// Returns the time of the last 403 for a resource in `namespace`, or in any namespace if that is `None`.
    pub fn last(&self, group: &str, plural: &str, namespace: Option<&str>) -> Option<Instant> {
        self.times.get(&Target::new(group, plural, namespace)).copied()
    }

    /// Returns the time of the last 403 for any resource.
    pub fn latest(&self) -> Option<Instant> {
        self.latest
    }

    fn insert(&mut self, group: &str, plural: &str, namespace: Option<&str>) {
        bounded::clear_if_full(&mut self.times, MAX_TARGETS);
        let now = Instant::now();
        self.latest = Some(now);
        self.times.insert(Target::new(group, plural, None), now);
        self.times.insert(Target::new(group, plural, namespace), now);
    }
}

impl Cluster {
    pub fn forbidden_responses(&self) -> watch::Ref<'_, ForbiddenResponses> {
        self.forbidden_responses.borrow()
    }

    pub fn subscribe_to_forbidden(&self) -> watch::Receiver<ForbiddenResponses> {
        self.forbidden_responses.subscribe()
    }

    pub(super) fn record_if_forbidden(&self, url: &Url, error: &ApiError) {
        let Some((group, plural)) = error.forbidden() else { return };
        // A forbidden access review must not cause another review.
        if plural.starts_with("selfsubject") {
            return;
        }
        self.forbidden_responses.send_modify(|responses| responses.insert(group, plural, url.namespace()));
    }
}
