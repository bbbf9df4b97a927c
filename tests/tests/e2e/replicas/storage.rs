//! What the logs in JetStream can store, and how large they grow.

use super::*;

#[test]
fn an_object_near_the_limit_of_kubernetes_outlasts_a_handover() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.api.install(crd(&env.group(), "Blob", "blobs"));
    let blob = object(&format!("{}/v1", env.group()), "Blob", "large");
    env.add_rule(env.rule("all").watch(json!({"apiVersion": blob["apiVersion"], "kind": "Blob"})));
    let contents = [noise(1_550_000), noise(1_550_000)];
    env.endpoint.respond_with(|_| Response::status(503).header("retry-after", "1"));
    let first = env.start();

    env.api.create(blob.clone().with(json!({"content": contents[0]})));
    env.api.patch(&blob, json!({"content": contents[1]}));
    first.wait_for_queued("all", 2);
    first.stop();
    env.endpoint.accept_all();
    env.api.delete(&blob);

    let events = env.expect(&env.start(), "all", &["Added large", "Modified large", "Deleted large"]);
    for (event, field, content) in [(0, "object", 0), (1, "oldObject", 0), (1, "object", 1), (2, "object", 1)] {
        assert!(events[event][field]["content"] == contents[content], "the {field} of event {event} differs");
    }
}

#[test]
fn the_log_does_not_grow_with_history_and_keeps_what_is_live() {
    const CHANGES: usize = 120;
    let nats = Nats::single();
    let env = env_on(&nats);
    let report = json!([{"http": {"endpoint": "sink", "body": {"rule": "busy"}}}]);
    env.add_rule(env.rule("busy").watch(json!({"names": ["busy"]})).actions(report));
    env.add_rule(env.rule("quiet").watch(json!({"names": ["dead", "pending", "known"]})));
    env.endpoint.respond_with(|request| match request.json()["object"]["metadata"]["name"].as_str() {
        Some("dead") => Response::status(400),
        Some("pending") => Response::status(503),
        _ => Response::status(200),
    });
    let first = env.start();
    let [.., known, busy] = ["dead", "pending", "known", "busy"].map(|name| env.api.create(config_map(name)));
    env.api.patch(&known, data("before"));
    env.wait_for_dead_letters("quiet", 1);

    // 24 MB in all, of which 200 kB is live at the end.
    for change in 1..=CHANGES {
        env.api.patch(&busy, data(noise(200_000)));
        wait_until("the change to be delivered", || env.endpoint.events("busy").len() > change);
    }

    let state = || nats.stream("kreflex_default_default")["state"].take();
    wait_until("the log to be compacted", || state()["bytes"].as_u64().unwrap() < 7 << 20);
    assert!(state()["first_seq"].as_u64().unwrap() > 1);
    first.stop();
    env.api.patch(&known, data("after"));
    env.endpoint.accept_all();
    let second = env.start();
    env.control(&["dead", "retry", "--all"]).succeeds();
    let wanted = ["Added known", "Modified known", "Modified known", "Added pending", "Added dead"];
    assert_eq!(env.expect(&second, "quiet", &wanted)[2]["oldObject"]["data"]["value"], "before");
    assert_eq!(env.endpoint.events("busy").len(), CHANGES + 1);
}

#[test]
fn a_secret_has_one_digest_on_every_replica() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(env.rule("all").watch(json!({"kind": "Secret"})));
    let first = env.start();
    let secret = env.api.create(secret("s", "hunter2"));
    env.expect(&first, "all", &["Added s"]);
    first.stop();

    let second = env.start();
    env.api.patch(&secret, label("seen", "again"));

    let events = env.expect(&second, "all", &["Added s", "Modified s"]);
    assert!(events[0].text("/object/data/password").starts_with("redacted:"));
    assert_eq!(events[1]["object"]["data"], events[0]["object"]["data"]);
}

#[test]
fn the_next_leader_prunes_what_the_last_leader_owned() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let own = json!([{"own": {"objects": [service_account("${object.data.value}")]}}]);
    let allow = json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [env.namespace]});
    env.add_rule(env.rule("owner").allow(allow).actions(own));
    let children = || Vec::from_iter(env.api.list("v1", "ServiceAccount").iter().map(|child| child.name().to_owned()));
    let first = env.start();
    let parent = env.api.create(config_map("parent").with(data("old")));
    wait_until("the first child", || children() == ["old"]);

    first.stop();
    env.api.patch(&parent, data("new"));
    let _second = env.start();

    wait_until("the second child alone", || children() == ["new"]);
}

#[test]
fn more_copies_than_nats_has_servers_are_named_as_the_cause() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(env.rule("all"));

    let misconfigured = env.launch().args(&["--nats-replicas", "3"]).spawn();

    wait_until("the cause", || {
        misconfigured.rules().iter().any(|rule| rule.text("/message").contains("--nats-replicas 3"))
    });
    misconfigured.stop();

    let _host = env.start();
    assert_eq!(nats.state_streams(), ["kreflex_default", "kreflex_default_default"]);
    assert_eq!(nats.stream("kreflex_default_default")["config"]["num_replicas"], 1);
}

#[test]
fn a_purged_log_is_refused_and_not_taken_for_an_empty_one() {
    let nats = Nats::single();
    let env = env_on(&nats);
    add_rule_per_shard(&env, &["a", "b"]);
    env.start().stop();

    nats.purge("kreflex_default_a");
    env.api.create(config_map("x"));
    let host = env.launch().spawn();

    env.expect(&host, "b", &["Added x"]);
    wait_until("the cause", || host.rule("a").text("/message").contains("kreflex_default_a is damaged"));
    assert_eq!(host.rule("a")["state"], "Waiting");
}
