//! The few fields of a Pod that matter here. The rest is skipped unparsed.

use std::time::UNIX_EPOCH;

use kreflex_sdk::Metadata;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
struct State {
    waiting: Option<Waiting>,
    terminated: Option<Run>,
}

#[derive(Deserialize)]
struct Waiting {
    reason: Option<String>,
}

/// A finished run of a container.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub exit_code: i32,
    pub reason: Option<String>,
    started_at: Option<String>,
    finished_at: Option<String>,
}

impl Pod {
    /// Names are unique across both lists. Ephemeral containers never restart.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        let status = &self.status;
        status.init_container_statuses.iter().chain(&status.container_statuses)
    }
}

impl Container {
    pub fn is_backing_off(&self) -> bool {
        let waiting = self.state.waiting.as_ref();
        waiting.and_then(|waiting| waiting.reason.as_deref()) == Some("CrashLoopBackOff")
    }

    /// The finished runs that the status still shows, newest first.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.state.terminated.iter().chain(&self.last_state.terminated)
    }

    pub fn last_run(&self) -> Option<&Run> {
        self.runs().next()
    }
}

impl Run {
    pub fn end(&self) -> Option<u64> {
        unix_seconds(self.finished_at.as_deref()?)
    }

    pub fn seconds(&self) -> Option<u64> {
        self.end()?.checked_sub(unix_seconds(self.started_at.as_deref()?)?)
    }
}

/// A container that could not start reports 1970 as its start time, which counts as unknown.
fn unix_seconds(time: &str) -> Option<u64> {
    let since_1970 = humantime::parse_rfc3339(time).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(since_1970.as_secs()).filter(|&seconds| seconds > 0)
}
