//! Starts an Argo Workflow for each new Namespace with a given prefix.

use std::collections::BTreeMap;

use kreflex_sdk::prelude::*;
use serde::Deserialize;

/// Argo puts a Workflow's name in labels, which are limited to 63 characters. The plugin adds a
/// dash, and the host a suffix of 12 characters.
const NAME_ROOM: usize = 63 - 12 - 1;
const NAMESPACE_PARAMETER: &str = "namespace";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    prefix: String,
    template: String,
    #[serde(default)]
    cluster_scope: bool,
    run_in: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Namespace {
    metadata: Metadata,
}

fn trigger(event: Event<Namespace, Config>) -> Result<Option<Create>> {
    let (namespace, config) = (event.object.metadata, event.config);
    let is_new = matches!(event.type_, EventType::Added | EventType::Existing);
    // After downtime, a Namespace may already be terminating when it is first seen.
    let is_leaving = namespace.deletion_timestamp.is_some();
    if !is_new || is_leaving || !namespace.name.starts_with(&config.prefix) {
        return Ok(None);
    }

    let mut parameters = config.parameters;
    parameters.insert(NAMESPACE_PARAMETER.into(), json!(namespace.name));
    let parameters: Vec<_> =
        parameters.iter().map(|(name, value)| json!({"name": name, "value": parameter_text(value)})).collect();
    let stem: String = namespace.name.chars().take(NAME_ROOM).collect();

    // The host derives the generated name from the event, so a retry starts no second Workflow.
    Ok(Some(Create::new(json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {
            "generateName": format!("{stem}-"),
            "namespace": config.run_in.as_ref().unwrap_or(&namespace.name),
            "labels": {"kreflex.dev/namespace": namespace.name},
        },
        "spec": {
            "workflowTemplateRef": {"name": config.template, "clusterScope": config.cluster_scope},
            "arguments": {"parameters": parameters},
        },
    }))))
}

/// Argo's parameters are strings, but people write `replicas: 3`.
fn parameter_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

export!(trigger);

#[cfg(test)]
mod tests;
