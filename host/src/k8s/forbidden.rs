//! Remembers where the server has answered 403, so that rights are reviewed only when there is cause.

use std::collections::HashMap;
use std::time::Instant;

use tokio::sync::watch;

use super::{ApiError, Cluster, Url};

const MOST_REMEMBERED: usize = 10_000;

/// By group, plural and namespace. No namespace stands for any.
#[derive(Default)]
pub struct ForbiddenResponses {
    times: HashMap<(String, String, Option<String>), Instant>,
    latest: Option<Instant>,
}

impl ForbiddenResponses {
    pub fn last(&self, group: &str, plural: &str, namespace: Option<&str>) -> Option<Instant> {
        self.times.get(&(group.to_owned(), plural.to_owned(), namespace.map(str::to_owned))).copied()
    }

    pub fn latest(&self) -> Option<Instant> {
        self.latest
    }
}

impl Cluster {
    pub fn forbidden_responses(&self) -> watch::Ref<'_, ForbiddenResponses> {
        self.forbidden_responses.borrow()
    }

    pub fn subscribe_to_forbidden(&self) -> watch::Receiver<ForbiddenResponses> {
        self.forbidden_responses.subscribe()
    }

    pub(super) fn note_forbidden(&self, url: &Url, error: &ApiError) {
        // A refused review must not call for another.
        let Some((group, plural)) = error.forbidden().filter(|(_, plural)| !plural.starts_with("selfsubject")) else {
            return;
        };
        let namespace = url.as_str().split_once("/namespaces/").and_then(|(_, rest)| Some(rest.split_once('/')?.0));
        self.forbidden_responses.send_modify(|forbidden_responses| {
            if forbidden_responses.times.len() > MOST_REMEMBERED {
                forbidden_responses.times.clear();
            }
            let now = *forbidden_responses.latest.insert(Instant::now());
            for namespace in [None, namespace.map(str::to_owned)] {
                forbidden_responses.times.insert((group.to_owned(), plural.to_owned(), namespace), now);
            }
        });
    }
}
