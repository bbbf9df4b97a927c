//! `status`, `dead` and `tap` reach every replica through NATS alone.

use super::*;

/// Two replicas with a shard each, and a home directory that has no kubeconfig and no rules.
fn two_replicas(env: &TestEnv) -> ([Host; 2], HomeDir) {
    add_rule_per_shard(env, &["a", "b"]);
    let hosts = [env.start(), env.start()];
    wait_for_spread(&hosts, 2);
    let elsewhere = HomeDir::default();
    elsewhere.use_state(&env.state());
    (hosts, elsewhere)
}

#[test]
fn status_and_dead_cover_all_replicas() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let ([first, second], elsewhere) = two_replicas(&env);
    env.endpoint.respond_with(|_| Response::status(400));
    // An event of this size does not fit in one NATS message.
    let object = env.api.create(config_map("x").with(data(noise(900_000))));
    let content = noise(900_000);
    env.api.patch(&object, data(&content));
    let letters = ["a", "b"].map(|rule| elsewhere.wait_for_dead_letters(rule, 2));

    elsewhere.control(&["status"]).succeeds().prints(&["Running", &first.replica(), &second.replica()]);
    let status = elsewhere.control(&["status", "--json"]).succeeds().json();
    let rules = status["rules"].as_array().unwrap().iter().map(|rule| json!([rule["shard"], rule["deadLetters"]]));
    assert_eq!(Value::from_iter(rules), json!([["a", 2], ["b", 2]]));
    let ids: Vec<_> = letters.iter().flatten().map(|letter| letter.text("/id")).collect();
    elsewhere.control(&["dead", "list"]).succeeds().prints(&ids);

    for of_rule in &letters {
        let id = |kind: &str| of_rule.iter().find(|letter| letter["type"] == kind).unwrap().text("/id");
        assert!(elsewhere.control(&["dead", "show", id("Modified")]).succeeds().stdout.contains(&content));
        elsewhere.control(&["dead", "drop", id("Modified")]).succeeds();
        elsewhere.control(&["dead", "retry", id("Modified")]).fails_with_line(&[id("Modified")]);
    }
    env.endpoint.accept_all();
    elsewhere.control(&["dead", "retry", "--all"]).succeeds();
    for rule in ["a", "b"] {
        env.expect(&first, rule, &["Added x"]);
    }
    assert_eq!(elsewhere.control(&["dead", "list", "--json"]).succeeds().json(), json!([]));

    first.stop();
    second.stop();
    elsewhere.control(&["status"]).exits(1).prints(&["no replica answers"]);
}

#[test]
fn tap_follows_all_replicas_and_ends_when_a_shard_moves() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let ([first, second], elsewhere) = two_replicas(&env);
    let tap = |arguments: &[&str]| {
        let tap = Process::spawn(elsewhere.command(&["tap", "--json", "--state", &nats.url()]).args(arguments));
        wait_until("the tap to attach", || tap.stderr().concat().contains("following"));
        tap
    };
    let all = tap(&[]);
    let only_a = tap(&["--rule", "a"]);
    let delivered = |tap: &Process, rule: &str, name: &str| {
        let mut lines = tap.stdout().into_iter().map(|line| line.parse::<Value>().unwrap());
        lines.any(|line| line["rule"] == rule && line["stage"] == "delivered" && line.text("/object").contains(name))
    };

    env.api.create(config_map("before"));
    for (tap, rule) in [(&all, "a"), (&all, "b"), (&only_a, "a")] {
        wait_until("the first event", || delivered(tap, rule, "/before"));
    }
    assert!(!delivered(&only_a, "b", "/"));
    elsewhere.control(&["tap", "--rule", "absent"]).fails_with_line(&["absent"]);

    // A tap that continued would silently miss events until it found the next leader.
    let [of_a, other] = if first.shards() == ["a"] { [first, second] } else { [second, first] };
    of_a.stop();
    all.finish().exits(1);
    only_a.finish().exits(1);
    wait_for_spread([&other], 2);
    let again = tap(&[]);
    env.api.create(config_map("after"));
    wait_until("events from the new leader", || delivered(&again, "a", "/after"));
}
