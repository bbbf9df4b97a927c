//! Any replica takes a call for any shard.

use super::*;

fn bodies(env: &TestEnv, rule: &str) -> Vec<Value> {
    let events = first_arrivals(env).into_iter().map(|request| request.json());
    events.filter(|event| event["rule"] == rule).map(|mut event| event["data"]["body"].take()).collect()
}

#[test]
fn a_standby_forwards_calls_to_the_leader_which_validates_them() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(hook(&env, "hook"));
    let leader = replica(&env, "leader").start();
    let standby = replica(&env, "standby").start();
    assert_eq!(wait_for_spread([&leader, &standby], 1)[0], ["default"]);
    let large = noise(3 << 20);

    assert_eq!(Call::send(&standby, "/hook", "wrong", "refused").status(), 401);
    assert_eq!(call(&standby, "/other", "astray"), 404);
    assert_eq!(call(&standby, "/hook", &"x".repeat((25 << 20) + 1)), 413);
    assert_eq!(call(&standby, "/hook?env=a%20b", r#"{"n": 1}"#), 202);
    assert_eq!(call(&standby, "/hook", &large), 202);
    assert_eq!(call(&leader, "/hook", "direct"), 202);

    wait_until("three events", || env.endpoint.accepted() >= 3);
    assert!(bodies(&env, "hook") == [json!({"n": 1}), json!(large), json!("direct")]);
    let first = &env.endpoint.requests()[0];
    assert_eq!((first.header("x-replica"), first.json().text("/data/query/env")), ("leader", "a b"));
    assert!(!first.body.contains("sesame"));
}

#[test]
fn every_call_that_is_accepted_during_handovers_is_delivered_once_and_in_order() {
    let nats = Nats::single();
    let env = env_on(&nats);
    for name in ["a", "b"] {
        env.add_rule(hook(&env, name).shard(name));
    }
    let receiving = replica(&env, "receiving").start();
    let mut statuses = Vec::new();

    std::thread::scope(|scope| {
        let handovers = scope.spawn(|| {
            for _ in 0..2 {
                let temporary = replica(&env, "temporary").ready();
                wait_for_spread([&receiving, &temporary], 2);
                temporary.stop();
                wait_for_spread([&receiving], 2);
            }
        });
        while !handovers.is_finished() {
            statuses.push(["/a", "/b"].map(|path| call(&receiving, path, &json!({"n": statuses.len()}).to_string())));
            // A quick machine would otherwise pass the webhook's rate limit.
            std::thread::sleep(std::time::Duration::from_millis(15));
        }
    });

    assert!(statuses.concat().iter().all(|status| [202, 503].contains(status)), "{statuses:?}");
    for (column, rule) in ["a", "b"].into_iter().enumerate() {
        let accepted: Vec<_> = (0..statuses.len()).filter(|n| statuses[*n][column] == 202).collect();
        assert!(accepted.len() > statuses.len() / 2, "{statuses:?}");
        wait_until_idle(&receiving, rule);
        // A call that got a 503 may or may not be in the journal.
        let numbers = bodies(&env, rule).into_iter().map(|body| body["n"].as_u64().unwrap() as usize);
        assert_eq!(Vec::from_iter(numbers.filter(|n| statuses[*n][column] == 202)), accepted);
    }
}

#[test]
fn a_call_is_not_accepted_while_a_rule_with_its_path_is_loading() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let registry = Endpoint::default();
    registry.respond_with(|_| Response::Stall);
    let plugin = format!("{}/slow@sha256:{}", registry.url().replace("http://", "oci://"), sha256(b""));
    env.add_rule(hook(&env, "hook"));
    env.add_rule(hook(&env, "other"));
    let same_path = json!({"sources": [{"webhook": {"path": "/hook", "token": "sesame"}}]});
    env.add_rule(tagged(&env, "slow").spec(same_path).plugin(&plugin));
    let host = replica(&env, "single").spawn();
    registry.wait_for_requests(1);
    for rule in ["hook", "other"] {
        host.wait_for_state(rule, "Running");
    }

    assert_eq!(call(&host, "/hook", "for both"), 503);

    assert_eq!(call(&host, "/other", "for one"), 202);
    assert_eq!(env.endpoint.events("hook"), [] as [Value; 0]);
}
