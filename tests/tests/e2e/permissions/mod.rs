//! RBAC: what `rbac` prints, what `check` reports, and how a running host waits for permissions.

mod check;
mod rbac;
mod run;

use kreflex_e2e::*;

/// Creates a Secret with a generated name for each event.
fn receipt() -> Value {
    json!({"create": {"object": {"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "receipt-"}}}})
}

/// Forwards each event, and then creates a Secret for it.
fn maker(env: &TestEnv) -> Rule {
    let allow = json!({"kind": "Secret", "verbs": ["create"], "namespaces": [env.namespace]});
    env.rule("maker").allow(allow).actions(json!([forward_event(), receipt()]))
}

fn is_review(request: &Request) -> bool {
    request.path().ends_with("/selfsubjectaccessreviews")
}

/// The manifest at the end of a command's output.
#[track_caller]
fn manifest_in(output: &str) -> &str {
    &output[output.find("---\n").unwrap_or_else(|| panic!("no manifest in:\n{output}"))..]
}
