use serde_json::json;

use super::simulation::{Simulation, failing, seconds};
use crate::model::contract::EventType::Added;
use crate::model::failure::Failure;

async fn draining_host() -> Simulation {
    let mut host = Simulation::with_spec(json!({})).await;
    let targets = ["x", "y", "z"].map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
    let outcome = json!({"actions": [{"evict": {"targets": targets}}, {"log": {"message": "after"}}]});
    host.trigger = Box::new(move |_, _| Ok(serde_json::from_value(outcome.clone()).unwrap()));
    host.change(Added, "a", 1);
    host
}

#[tokio::test(start_paused = true)]
async fn each_pod_is_tried_and_a_refused_one_is_retried_alone() {
    let mut host = draining_host().await;
    host.target = failing("x", [Failure::unavailable(""), Failure::unavailable("")]);
    host.run_for(seconds(60)).await;
    assert_eq!(host.call_names(), ["x", "y", "z", "x", "x", "after"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_can_never_be_evicted_waits_for_those_that_can() {
    let mut host = draining_host().await;
    let mut refusing = failing("z", [Failure::unavailable("")]);
    host.target = Box::new(move |name| if name == "x" { Err(Failure::invalid("no")) } else { refusing(name) });
    host.run_for(seconds(60)).await;
    assert_eq!((host.call_names(), host.disk.dead_letters.len()), (vec!["x", "y", "z", "x", "z"], 1));
}

#[tokio::test(start_paused = true)]
async fn a_crash_repeats_one_eviction_at_most() {
    for crash_at in 0..14 {
        let mut host = draining_host().await;
        host.steps_until_crash = Some(crash_at);
        host.run_for(seconds(60)).await;
        let mut names = host.call_names();
        assert!(names.len() <= 5, "{names:?}");
        names.dedup();
        assert_eq!(names, ["x", "y", "z", "after"]);
    }
}
