//! What the logs in JetStream can hold, and how large they grow.

use super::*;

#[test]
fn an_object_near_the_limit_of_kubernetes_outlasts_a_handover() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.api.install(crd(&world.group(), "Blob", "blobs"));
    let blob = object(&format!("{}/v1", world.group()), "Blob", "large");
    world.add_rule(world.rule("all").watch(json!({"apiVersion": blob["apiVersion"], "kind": "Blob"})));
    let contents = [noise(1_550_000), noise(1_550_000)];
    world.sink.answer(|_| Reply::status(503).header("retry-after", "1"));
    let first = world.start();

    world.api.create(blob.clone().with(json!({"content": contents[0]})));
    world.api.patch(&blob, json!({"content": contents[1]}));
    first.wait_for_queued("all", 2);
    first.stop();
    world.sink.accept_all();
    world.api.delete(&blob);

    let events = world.expect(&world.start(), "all", &["Added large", "Modified large", "Deleted large"]);
    for (event, field, content) in [(0, "object", 0), (1, "oldObject", 0), (1, "object", 1), (2, "object", 1)] {
        assert!(events[event][field]["content"] == contents[content], "the {field} of event {event} differs");
    }
}

#[test]
fn the_log_does_not_grow_with_history_and_keeps_what_is_live() {
    const CHANGES: usize = 120;
    let nats = Nats::single();
    let world = world_on(&nats);
    let report = json!([{"http": {"endpoint": "sink", "body": {"rule": "busy"}}}]);
    world.add_rule(world.rule("busy").watch(json!({"names": ["busy"]})).actions(report));
    world.add_rule(world.rule("quiet").watch(json!({"names": ["dead", "pending", "known"]})));
    world.sink.answer(|request| match request.json()["object"]["metadata"]["name"].as_str() {
        Some("dead") => Reply::status(400),
        Some("pending") => Reply::status(503),
        _ => Reply::status(200),
    });
    let first = world.start();
    let [.., known, busy] = ["dead", "pending", "known", "busy"].map(|name| world.api.create(config_map(name)));
    world.api.patch(&known, data("before"));
    world.wait_for_dead_letters("quiet", 1);

    // 24 MB in all, of which 200 kB is live at the end.
    for change in 1..=CHANGES {
        world.api.patch(&busy, data(noise(200_000)));
        wait_until("the change to be delivered", || world.sink.events("busy").len() > change);
    }

    let state = || nats.stream("kreflex_default_default")["state"].take();
    wait_until("the log to be compacted", || state()["bytes"].as_u64().unwrap() < 7 << 20);
    assert!(state()["first_seq"].as_u64().unwrap() > 1);
    first.stop();
    world.api.patch(&known, data("after"));
    world.sink.accept_all();
    let second = world.start();
    world.control(&["dead", "retry", "--all"]).succeeds();
    let wanted = ["Added known", "Modified known", "Modified known", "Added pending", "Added dead"];
    assert_eq!(world.expect(&second, "quiet", &wanted)[2]["oldObject"]["data"]["value"], "before");
    assert_eq!(world.sink.events("busy").len(), CHANGES + 1);
}

#[test]
fn a_secret_has_one_digest_on_every_replica() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(world.rule("all").watch(json!({"kind": "Secret"})));
    let first = world.start();
    let secret = world.api.create(secret("s", "hunter2"));
    world.expect(&first, "all", &["Added s"]);
    first.stop();

    let second = world.start();
    world.api.patch(&secret, label("seen", "again"));

    let events = world.expect(&second, "all", &["Added s", "Modified s"]);
    assert!(events[0].text("/object/data/password").starts_with("redacted:"));
    assert_eq!(events[1]["object"]["data"], events[0]["object"]["data"]);
}

#[test]
fn the_next_holder_prunes_what_the_last_one_owned() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let own = json!([{"own": {"objects": [service_account("${object.data.value}")]}}]);
    let allow = json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [world.namespace]});
    world.add_rule(world.rule("owner").allow(allow).actions(own));
    let children =
        || Vec::from_iter(world.api.list("v1", "ServiceAccount").iter().map(|child| child.name().to_owned()));
    let first = world.start();
    let parent = world.api.create(config_map("parent").with(data("old")));
    wait_until("the first child", || children() == ["old"]);

    first.stop();
    world.api.patch(&parent, data("new"));
    let _second = world.start();

    wait_until("the second child alone", || children() == ["new"]);
}

#[test]
fn more_copies_than_nats_has_servers_are_named_as_the_cause() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(world.rule("all"));

    let greedy = world.launch().args(&["--nats-replicas", "3"]).spawn();

    wait_until("the cause", || greedy.rules().iter().any(|rule| rule.text("/message").contains("--nats-replicas 3")));
    greedy.stop();

    let _host = world.start();
    assert_eq!(nats.streams(), ["kreflex_default", "kreflex_default_default"]);
    assert_eq!(nats.stream("kreflex_default_default")["config"]["num_replicas"], 1);
}

#[test]
fn a_purged_log_is_refused_and_not_taken_for_an_empty_one() {
    let nats = Nats::single();
    let world = world_on(&nats);
    add_rule_per_shard(&world, &["a", "b"]);
    world.start().stop();

    nats.purge("kreflex_default_a");
    world.api.create(config_map("x"));
    let host = world.launch().spawn();

    world.expect(&host, "b", &["Added x"]);
    wait_until("the cause", || host.rule("a").text("/message").contains("kreflex_default_a is damaged"));
    assert_eq!(host.rule("a")["state"], "Waiting");
}
