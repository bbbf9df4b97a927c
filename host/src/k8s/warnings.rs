//! Logs the API server's warnings, such as those of Pod Security or about a deprecated version, once for each rule.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use http::HeaderMap;
use http::header::WARNING;
use parking_lot::Mutex;

use super::Cluster;
use crate::util::text;

/// A warning may name its object, so a rule could have any number of different ones.
const MAX_WARNINGS_PER_RULE: usize = 100;
const MAX_WARNING_BYTES: usize = 1024;

tokio::task_local! {
    static RULE: Arc<str>;
}

/// Runs `work`, and puts the warnings about its requests down to `rule`.
pub fn for_rule<T>(rule: Arc<str>, work: impl Future<Output = T>) -> impl Future<Output = T> {
    RULE.scope(rule, work)
}

/// The warnings that have been logged, by rule.
#[derive(Default)]
pub(super) struct LoggedWarnings(Mutex<HashMap<String, HashSet<String>>>);

/// Returns the texts of a response's `Warning` headers, each of which is like `299 - "text"`.
pub fn warnings_in(headers: &HeaderMap) -> Vec<String> {
    let text_of = |header: &http::HeaderValue| {
        let quoted = str::from_utf8(header.as_bytes()).ok()?.strip_prefix("299 ")?.split_once(' ')?.1;
        // The server escapes only quotes and backslashes, as JSON does.
        let text: String = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned());
        Some(text::clip(&text, MAX_WARNING_BYTES).into_owned())
    };
    headers.get_all(WARNING).iter().filter_map(text_of).collect()
}

impl Cluster {
    pub(super) fn log_warnings(&self, headers: &HeaderMap) {
        for warning in warnings_in(headers) {
            // A request that is made for no rule has nobody to tell.
            let _ = RULE.try_with(|rule| self.log_warning(rule, &warning));
        }
    }

    pub fn log_warning(&self, rule: &str, warning: &str) {
        let mut logged = self.logged_warnings.0.lock();
        let of_rule = logged.entry(rule.to_owned()).or_default();
        if of_rule.len() < MAX_WARNINGS_PER_RULE && of_rule.insert(warning.to_owned()) {
            tracing::warn!(%rule, "the API server warns: {warning}");
        }
    }
}
