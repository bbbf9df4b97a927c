//! The conformance plugin in Rust. ../README.md says what it must do.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use kreflex_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    label: String,
}

type WidgetEvent = Event<Value, Config>;

fn count(export: &str, calls: &AtomicU32) {
    let call = calls.fetch_add(1, Relaxed);
    if call.is_multiple_of(1000) {
        info!("{export} call {call}");
    }
}

fn task(event: &WidgetEvent) -> &str {
    let annotations = &event.object["metadata"]["annotations"];
    annotations["do"].as_str().unwrap_or_default()
}

fn misbehave(event: &WidgetEvent, export: &str) -> Result<()> {
    match task(event).strip_prefix(export) {
        Some("-error") => bail!("no luck: blåbær"),
        Some("-panic") => bail!("{}", event.id.as_bytes()[7000]),
        _ => Ok(()),
    }
}

fn filter(event: WidgetEvent) -> Result<bool> {
    static CALLS: AtomicU32 = AtomicU32::new(1);
    count("filter", &CALLS);
    misbehave(&event, "filter")?;
    let labels = &event.object["metadata"]["labels"];
    Ok(labels.get(&event.config.label).is_some())
}

fn trigger(e: WidgetEvent) -> Result<Outcome> {
    static CALLS: AtomicU32 = AtomicU32::new(1);
    count("trigger", &CALLS);
    misbehave(&e, "trigger")?;
    Ok(match task(&e) {
        "" => save(&e)?,
        "actions" => every_action(&e.object)?,
        "queries" => every_query()?,
        "denied" => {
            let response = query::get::<Value>(Target::new("v1", "Secret", "key"));
            report(response.is_err_and(|error| error.kind() == query::ErrorKind::Denied))
        }
        "denied-uncaught" => report(query::http(Http::new("elsewhere"))?.body),
        "event" => {
            let old = &e.old_object.context("no old object")?["spec"];
            let Config { label } = e.config;
            let (attempt, recovered) = (e.attempt, e.recovered);
            report(json!([
                e.id, e.type_, e.rule, e.source, e.time, attempt, recovered, old, e.data, label
            ]))
        }
        "send" => Http::new("api").body(e.object["spec"].clone()).into(),
        "increment" => report(e.object["spec"]["n"].as_i64().context("no integer")? + 1),
        "logs" => {
            debug!("at debug");
            info!("at info");
            warn!("at warn");
            error!("at error");
            // wasm32-unknown-unknown has no standard output.
            info!("printed");
            Outcome::new()
        }
        "fail" => Outcome::fail("beyond repair"),
        _ => Outcome::new(),
    })
}

fn report(value: impl Into<Value>) -> Outcome {
    SetState::new("report", value).into()
}

fn save(event: &WidgetEvent) -> Result<Outcome> {
    let name = event.name();
    let mut outcome = Outcome::from(SetState::new(name, event.object["spec"].clone()));
    match query::state::<Value>(name)? {
        Some(saved) => outcome.push(SetState::new(format!("{name}/previous"), saved)),
        None => info!("saving {name}"),
    }
    Ok(outcome)
}

fn pod() -> Target {
    Target::new("v1", "Pod", "web")
}

fn every_action(widget: &Value) -> Result<Outcome> {
    let child = || json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "child"}});
    let target = || Target::new("v1", "ConfigMap", "child");
    let remove = json!([{"op": "remove", "path": "/status"}]);
    let request = Http::new("api")
        .method("PUT")
        .path("/x?y=1")
        .header("x-a", "b")
        .body(json!({"snake_case": 1}))
        .cloud_event(true)
        .success_when("response.status < 500")
        .save_as("reply");
    Ok(Outcome::new()
        .with(Create::new(child()))
        .with(Create::new(child()).skip_if_exists())
        .with(Apply::new(child()))
        .with(Apply::new(child()).force())
        .with(Patch::merge(target(), json!({"data": null})))
        .with(Patch::strategic(target(), json!({})))
        .with(Patch::json(Target::of(widget)?, remove).subresource("status"))
        .with(Delete::new(target()))
        .with(Delete::new(target()).propagation(Propagation::Orphan))
        .with(Evict::new([]))
        .with(Evict::new([pod()]))
        .with(Own::new([]))
        .with(Own::new([child()]).set("children").once())
        .with(
            Own::new([child()])
                .set("copies")
                .exact()
                .adopt()
                .namespaces(["a", "b"]),
        )
        .with(Own::new([child()]).set("none").namespaces([""; 0]))
        .with(KubeEvent::normal("Seen", "fine"))
        .with(KubeEvent::warning("Seen", "odd"))
        .with(Http::new("api").text("plain"))
        .with(request)
        .with(SetState::delete("gone"))
        .with(SetState::new("kept", false).ttl(Duration::from_millis(1500)))
        .with(Metric::counter("seen", 1.5))
        .with(Metric::gauge("depth", -0.5).label("a", "b"))
        .with(Metric::histogram("size", 0.25))
        .with(Log::new("fine"))
        .with(Log::new("odd").level(Level::Warn))
        .requeue_after(Duration::from_secs(30)))
}

fn every_query() -> Result<Outcome> {
    let found = query::get::<Value>(Target::new("v1", "ConfigMap", "a").namespace("shop"))?;
    let absent = query::get::<Value>(Target::new("v1", "ConfigMap", "absent"))?;
    let listed = query::list::<Value>(
        ListQuery::new("v1", "ConfigMap")
            .namespace("shop")
            .label_selector("tier=web")
            .field_selector("metadata.name!=b"),
    )?;
    let response = query::http(Http::new("api").path("/tea"))?;
    let earlier = LogsQuery::new(pod()).container("app").previous();
    let names: Vec<_> = listed.iter().map(|o| &o["metadata"]["name"]).collect();
    Ok(report(json!([
        found.context("no object")?["metadata"]["labels"],
        absent,
        names,
        response.status,
        response.headers.get("x-pot"),
        response.body,
        query::logs(LogsQuery::new(pod()))?,
        query::logs(earlier.tail_lines(2).since_seconds(60))?
    ])))
}

export!(filter, trigger);
