use super::*;

fn approve(host: &Host, release: &str) {
    let token = format!("Bearer {}", Example::WEBHOOK_SECRET);
    let body = json!({"release": release}).to_string();
    assert_eq!(call_webhook(host, "/approvals", &[("Authorization", &token)], &body), 202);
}

fn start_migration(api: &Api, release: &str) -> Value {
    api.create(job(&format!("migrate-{release}")).with(label("kreflex.dev/release", release)))
}

/// Reports what the Job controller would.
fn finish(api: &Api, job: &Value) {
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
    let time = "2026-01-01T10:00:00Z";
    api.set_status(job, json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions}));
}

#[test]
fn a_release_fires_once_it_is_both_migrated_and_approved() {
    let example = Example::install(&CLUSTER, "wait-for-all");
    let api = &example.api;
    let host = example.start();
    let mut wanted = vec!["approved-first".to_owned(), "migrated-first".to_owned()];
    finish(api, &start_migration(api, "unapproved"));
    finish(api, &start_migration(api, "migrated-first"));
    start_migration(api, "unfinished");
    for release in ["unfinished", "unfinished", "approved-first"] {
        approve(&host, release);
    }

    // If the events of a pair were handled concurrently, each event would miss the other.
    for release in (0..8).map(|number| format!("together-{number}")) {
        let migration = start_migration(api, &release);
        std::thread::scope(|threads| {
            threads.spawn(|| finish(api, &migration));
            approve(&host, &release);
        });
        wanted.push(release);
    }
    example.endpoint.wait_for_requests(8);
    example.wait_until_idle(&host);

    host.stop();
    finish(api, &start_migration(api, "approved-first"));
    let host = example.start();
    approve(&host, "migrated-first");
    approve(&host, "migrated-first");
    example.endpoint.wait_for_requests(wanted.len());
    example.wait_until_idle(&host);

    let bodies = example.endpoint.bodies();
    let mut fired: Vec<_> = bodies.iter().map(|body| body.text("/key")).collect();
    fired.sort_unstable();
    assert_eq!(fired, wanted);
}
