//! A rule's share of the store, and a store that is full.

use std::collections::BTreeMap;

use super::*;

const SHARE: &str = "share of the store";

fn start(env: &TestEnv) -> Host {
    env.launch().args(&["--state-limit", "4Mi", "--webhook-listen", "127.0.0.1:0"]).ready()
}

fn refuse(env: &TestEnv, rule: &'static str, status: u16) {
    env.endpoint
        .respond_with(move |request| Response::status(if request.json()["rule"] == rule { status } else { 200 }));
}

/// Changes the ConfigMap `big` until the rule `behind` is past its share.
fn fill_share(env: &TestEnv, host: &Host) {
    env.api.create(config_map("big"));
    for round in 0..30 {
        env.api.patch(&config_map("big"), bulk(round));
    }
    wait_until("the rule to pass its share", || host.rule("behind").text("/message").contains(SHARE));
}

/// Waits until the events of `behind` add up to the ConfigMaps that exist. Each must make sense after those before it.
fn expect_right_state(env: &TestEnv, host: &Host) {
    let version = |object: &Value| (object.text("/metadata/uid").to_owned(), object["metadata"]["labels"].clone());
    let actual = env.api.list("v1", "ConfigMap");
    let actual: BTreeMap<_, _> = actual.iter().map(|object| (object.name().to_owned(), version(object))).collect();
    wait_until("the rule to know the state", || {
        let mut known = BTreeMap::<String, (String, Value)>::new();
        for event in env.endpoint.events("behind") {
            let (name, now) = (event["object"].name().to_owned(), version(&event["object"]));
            let before = if event["type"] == "Deleted" { known.remove(&name) } else { known.insert(name, now.clone()) };
            match event.text("/type") {
                "Added" => assert_eq!(before, None, "{event}"),
                "Modified" => assert_eq!(before, Some((now.0, event["oldLabels"].clone())), "{event}"),
                _ => assert!(before.is_none_or(|(uid, _)| uid == now.0), "{event}"),
            }
        }
        known == actual
    });
    host.wait_for_state("behind", "Running");
}

#[test]
fn a_rule_that_is_behind_gets_net_changes_and_holds_up_no_other() {
    let env = TestEnv::new();
    env.add_rule(brief(&env, "behind"));
    env.add_rule(brief(&env, "same-watch"));
    env.add_rule(plain(&env));
    let host = start(&env);
    let [deleted, edited, replaced] = ["deleted", "edited", "replaced"].map(config_map);
    for object in [&deleted, &edited, &replaced] {
        env.api.create(object.clone());
    }
    env.expect(&host, "behind", &["Added deleted", "Added edited", "Added replaced"]);
    refuse(&env, "behind", 503);

    fill_share(&env, &host);
    for round in ["1", "2"] {
        env.api.patch(&deleted, label("round", round));
        env.api.patch(&edited, label("round", round));
    }
    env.api.delete(&deleted);
    env.api.delete(&replaced);
    env.api.create(replaced);
    env.api.delete(&env.api.create(config_map("brief")));

    probe_plain(&env, "a");
    env.endpoint.wait_for("same-watch", "Deleted brief");
    host.wait_for_queued("same-watch", 0);
    assert_eq!(env.endpoint.events("same-watch").len(), 3 + 31 + 4 + 5);
    assert_eq!(host.rule("behind")["state"], "Degraded");
    let exceeded = |rule| host.metric(&format!("kreflex_store_share_exceeded{{rule=\"{rule}\"}}"));
    assert_eq!([exceeded("behind"), exceeded("plain")], [Some(1.0), Some(0.0)]);

    host.stop();
    let host = start(&env);
    env.endpoint.accept_all();
    expect_right_state(&env, &host);
    let events = env.endpoint.events("behind");
    let of = |wanted: &str| events.iter().filter(|event| summary(event) == wanted).collect::<Vec<_>>();
    assert_eq!(of("Modified edited").iter().map(|event| &event["recovered"]).collect::<Vec<_>>(), [true]);
    assert_eq!(["Deleted deleted", "Deleted replaced", "Deleted brief"].map(|wanted| of(wanted).len()), [1; 3]);
    assert!(of("Modified big").len() < 30);
    assert_eq!(host.metric("kreflex_store_bytes{rule=\"behind\"}"), Some(0.0));
}

#[test]
fn net_changes_outlast_an_edit_of_the_source() {
    let env = TestEnv::new();
    env.add_rule(brief(&env, "behind"));
    refuse(&env, "behind", 503);
    let host = start(&env);
    host.wait_for_state("behind", "Running");
    fill_share(&env, &host);
    env.api.create(config_map("new"));
    env.api.patch(&config_map("big"), label("round", "last"));

    env.add_rule(brief(&env, "behind").watch(json!({"labelSelector": "!excluded"})));
    host.wait_for_log("rule reloaded");
    env.endpoint.accept_all();

    expect_right_state(&env, &host);
}

#[test]
fn dead_letters_fill_only_their_rules_share_and_the_mended_rule_catches_up() {
    let env = TestEnv::new();
    env.add_rule(brief(&env, "behind"));
    env.add_rule(plain(&env));
    refuse(&env, "behind", 400);
    let host = start(&env);
    host.wait_for_state("behind", "Running");
    fill_share(&env, &host);
    for round in 30..60 {
        env.api.patch(&config_map("big"), bulk(round));
    }
    probe_plain(&env, "a");
    assert!(env.dead_letters("behind").len() < 20);

    env.endpoint.accept_all();
    env.add_rule(brief(&env, "behind").cel("true"));

    let is_last = |event: &Value| event["object"]["metadata"]["labels"]["round"] == "59";
    wait_until("the last change", || env.endpoint.events("behind").iter().any(is_last));
    env.control(&["dead", "drop", "--all"]).succeeds();
    host.wait_for_state("behind", "Running");
}

#[test]
fn only_the_webhook_of_a_rule_that_is_behind_is_refused() {
    let env = TestEnv::new();
    for name in ["behind", "other"] {
        env.add_rule(
            env.rule(name).spec(json!({"sources": [{"webhook": {"path": format!("/{name}"), "token": "t"}}]})),
        );
    }
    refuse(&env, "behind", 503);
    let host = start(&env);
    let address = host.wait_for_log("listening for webhooks").text("/address").to_owned();
    let call = |path: &str| {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
        let request = config.new_agent().post(format!("http://{address}/{path}")).header("authorization", "Bearer t");
        request.send(bulk(0).to_string()).unwrap().status().as_u16()
    };

    let accepted = (0..60).take_while(|_| call("behind") == 202).count();

    assert!((10..40).contains(&accepted), "{accepted}");
    assert_eq!([call("behind"), call("other")], [503, 202]);
    env.endpoint.accept_all();
    host.wait_for_queued("behind", 0);
    assert_eq!((env.endpoint.events("behind").len(), call("behind")), (accepted, 202));
}

#[test]
fn a_store_full_of_objects_answers_queries_from_the_server_and_takes_deletions() {
    let env = TestEnv::new();
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount"}});
    let report = json!({"http": {"endpoint": "sink", "body": {"rule": "reader", "found": QUERY_RESPONSE}}});
    env.write("p.wasm", Plugin::acting(json!([report])).querying(list).wasm());
    let allow = json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [env.namespace]});
    let reader = env.rule("reader").watch(json!({"kind": "Secret"})).plugin("p.wasm");
    env.add_rule(reader.clone().delivery(json!({"attempts": 1})));
    env.add_rule(env.rule("hoard").watch(json!({"events": ["Deleted"]})));
    let host = start(&env);
    host.wait_for_state("hoard", "Running");
    host.wait_for_state("reader", "Running");
    env.api.create(secret("go", "x"));
    env.wait_for_dead_letters("reader", 1);
    let hoard: Vec<_> = (0..60).map(|n| env.api.create(config_map(&format!("c{n}")).with(bulk(n)))).collect();
    host.wait_for_log("state store is full");

    env.api.create(service_account("late"));
    env.add_rule(reader.allow(allow));
    host.wait_for_log("rule reloaded");
    env.control(&["dead", "retry", "--all"]).succeeds();
    assert_eq!(wait_for("the report", || env.endpoint.events("reader").pop())["found"][0].name(), "late");

    for object in &hoard[..50] {
        env.api.delete(object);
    }
    host.wait_for_log("takes events again");
    env.endpoint.wait_for("hoard", "Deleted c0");
    env.api.create(secret("again", "x"));
    wait_until("the next report", || env.endpoint.events("reader").len() == 2);
}

#[test]
fn resyncs_of_objects_that_share_a_key_do_not_pile_up() {
    let env = TestEnv::new();
    for name in ["a", "b", "c"] {
        env.api.create(config_map(name));
    }
    refuse(&env, "keyed", 503);
    env.add_rule(
        env.rule("keyed").watch(json!({"resync": "1s"})).delivery(json!({"key": "object.metadata.namespace"})),
    );

    for _ in 0..2 {
        let host = env.start();
        wait_until("some periods", || host.metric("kreflex_events_merged_total{rule=\"keyed\"}") >= Some(5.0));
        assert!(host.rule("keyed")["queued"].as_u64() <= Some(4), "{}", host.rule("keyed"));
        host.stop();
    }
}
