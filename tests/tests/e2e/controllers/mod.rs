//! The example plugins that stand in for controllers, with their rules as shipped.
//!
//! Those rules watch every namespace, so they get a cluster that other tests do not share.

mod config_reloader;
mod github_job;
mod replicator;
mod task_controller;
mod ttl_reaper;
mod wait_for_all;
mod warning_events;

use std::sync::{Arc, LazyLock};

use kreflex_e2e::*;

static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::private);

/// Posts to one of the host's webhooks, and returns the status.
fn call_webhook(host: &Host, path: &str, headers: &[(&str, &str)], body: &str) -> u16 {
    let listening = host.wait_for_log("listening for webhooks");
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let request = agent.post(format!("http://{}{path}", listening.text("/address")));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    request.content_type("application/json").send(body).unwrap().status().as_u16()
}

fn annotation(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

fn job(name: &str) -> Value {
    let pod_spec = pod("")["spec"].take().with(json!({"restartPolicy": "Never"}));
    object("batch/v1", "Job", name).with(json!({"spec": {"template": {"spec": pod_spec}}}))
}

/// Waits until the object has this value at a JSON pointer, and returns the object.
#[track_caller]
fn wait_for_field(api: &Api, object: &Value, pointer: &str, wanted: impl Into<Value>) -> Value {
    let wanted = wanted.into();
    wait_for(&format!("{} in {} to have {wanted} at {pointer}", object.name(), api.namespace()), || {
        api.get(object).filter(|found| found.pointer(pointer) == Some(&wanted))
    })
}
