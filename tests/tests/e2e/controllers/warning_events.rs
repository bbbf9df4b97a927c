use super::*;

#[test]
fn each_occurrence_of_a_warning_becomes_a_cloud_event() {
    let example = Example::install(&CLUSTER, "warning-events");
    let api = &example.api;
    let about = json!({"kind": "Pod", "namespace": api.namespace(), "name": "web"});
    let report = |name, type_: &str| {
        api.create(object("v1", "Event", name).with(json!({
            "type": type_, "reason": "BackOff", "message": "it \"crashed\"", "involvedObject": about,
            "count": 1, "lastTimestamp": "2026-01-01T10:00:00Z", "source": {"component": "kubelet"},
        })))
    };
    let host = example.start();
    report("normal", "Normal");
    let warning = report("warning", "Warning");
    api.patch(&warning, label("read", "true"));
    api.patch(&warning, json!({"count": 2}));
    api.delete(&warning);
    let modern = api.create(object("events.k8s.io/v1", "Event", "modern").with(json!({
        "type": "Warning", "reason": "FailedScheduling", "note": "no nodes", "regarding": about,
        "eventTime": "2026-01-01T11:00:00.000000Z", "action": "Scheduling",
        "reportingController": "default-scheduler", "reportingInstance": "one",
    })));

    // The other examples cause warnings too.
    let exported = || {
        let mut requests = example.endpoint.requests();
        requests.retain(|request| request.json()["data"]["object"] == about);
        requests
    };
    wait_until("three CloudEvents", || exported().len() >= 3);
    example.wait_until_idle(&host);
    assert!(exported().iter().all(|request| request.header("content-type") == "application/cloudevents+json"));
    let mut events: Vec<_> = exported().iter().map(Request::json).collect();
    events.sort_by_key(|event| event.text("/time").to_owned());

    let id = |event: &Value, count| format!("{}.{count}", event.text("/metadata/uid"));
    let first = json!({
        "specversion": "1.0", "id": id(&warning, 1), "source": "/clusters/default",
        "type": "dev.kreflex.warning.BackOff", "subject": format!("Pod/{}/web", api.namespace()),
        "time": "2026-01-01T10:00:00Z", "datacontenttype": "application/json",
        "data": {"reason": "BackOff", "message": "it \"crashed\"", "count": 1, "object": about, "reporter": "kubelet"},
    });
    let second = first.clone().with(json!({"id": id(&warning, 2), "data": {"count": 2}}));
    let third = first.clone().with(json!({
        "id": id(&modern, 1), "type": "dev.kreflex.warning.FailedScheduling", "time": "2026-01-01T11:00:00.000000Z",
        "data": {"reason": "FailedScheduling", "message": "no nodes", "reporter": "default-scheduler"},
    }));
    assert_eq!(events, [first, second, third]);
}
