//! A typed watcher with a reflector. It reports each change to an alerting Pod to `$SINK_URL`, or patches the Pod.

use std::env;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt};
use reqwest::header::CONTENT_TYPE;
use serde_json::json;

// One thread, like the host's pipeline: handing events between threads would only cost it CPU.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    #[allow(deprecated, reason = "the same provider as the host's")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let sink: reqwest::Url = env::var("SINK_URL")?.parse()?;
    let (workers, patches) = (env::var("WORKERS")?.parse::<usize>()?, env::var("ACTION")? == "patch");
    let (http, client) = (reqwest::Client::new(), Client::try_default().await?);
    let (_cache, writer) = reflector::store();
    let events = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default()).default_backoff().reflect(writer);
    let alerting = events.filter_map(async |event| {
        match event {
            Ok(watcher::Event::Apply(pod)) if is_alerting(&pod) => return Some(pod),
            Ok(watcher::Event::InitDone) => println!("synced"),
            Ok(_) => {}
            Err(error) => eprintln!("{error}"),
        }
        None
    });
    let (http, client, sink) = (&http, &client, &sink);
    let act = |pod: Pod| async move {
        let result = if patches { patch(client, &pod).await } else { report(http, sink, &pod).await };
        if let Err(error) = result {
            eprintln!("{error}");
        }
    };
    alerting.for_each_concurrent(workers, act).await;
    Ok(())
}

fn is_alerting(pod: &Pod) -> bool {
    pod.labels().get("state").is_some_and(|state| state == "alert")
}

async fn report(http: &reqwest::Client, sink: &reqwest::Url, pod: &Pod) -> anyhow::Result<()> {
    let body = json!({"name": pod.name_any(), "change": pod.annotations().get("change")}).to_string();
    http.post(sink.clone()).header(CONTENT_TYPE, "application/json").body(body).send().await?.error_for_status()?;
    Ok(())
}

async fn patch(client: &Client, pod: &Pod) -> anyhow::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let patch = Patch::Merge(json!({"metadata": {"labels": {"state": "seen"}}}));
    pods.patch(&pod.name_any(), &PatchParams::default(), &patch).await?;
    Ok(())
}
