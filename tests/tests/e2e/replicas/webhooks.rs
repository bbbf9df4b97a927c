//! Any replica takes a call for any shard.

use super::*;

fn bodies(world: &World, rule: &str) -> Vec<Value> {
    let events = first_arrivals(world).into_iter().map(|request| request.json());
    events.filter(|event| event["rule"] == rule).map(|mut event| event["data"]["body"].take()).collect()
}

#[test]
fn a_replica_passes_calls_on_to_the_holder_which_judges_them() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(hook(&world, "hook"));
    let holder = replica(&world, "holder").start();
    let standby = replica(&world, "standby").start();
    assert_eq!(wait_for_spread([&holder, &standby], 1)[0], ["default"]);
    let largest = noise(1 << 20);

    assert_eq!(Call::send(&standby, "/hook", "wrong", "refused").status(), 401);
    assert_eq!(call(&standby, "/other", "astray"), 404);
    assert_eq!(call(&standby, "/hook", &format!("{largest}x")), 413);
    assert_eq!(call(&standby, "/hook?env=a%20b", r#"{"n": 1}"#), 202);
    assert_eq!(call(&standby, "/hook", &largest), 202);
    assert_eq!(call(&holder, "/hook", "direct"), 202);

    wait_until("three events", || world.sink.accepted() >= 3);
    assert!(bodies(&world, "hook") == [json!({"n": 1}), json!(largest), json!("direct")]);
    let first = &world.sink.requests()[0];
    assert_eq!((first.header("x-replica"), first.json().text("/data/query/env")), ("holder", "a b"));
    assert!(!first.body.contains("sesame"));
}

#[test]
fn every_call_that_is_accepted_during_handovers_is_delivered_once_and_in_order() {
    let nats = Nats::single();
    let world = world_on(&nats);
    for name in ["a", "b"] {
        world.add_rule(hook(&world, name).shard(name));
    }
    let door = replica(&world, "door").start();
    let mut answers = Vec::new();

    std::thread::scope(|scope| {
        let handovers = scope.spawn(|| {
            for _ in 0..2 {
                let visitor = replica(&world, "visitor").ready();
                wait_for_spread([&door, &visitor], 2);
                visitor.stop();
                wait_for_spread([&door], 2);
            }
        });
        while !handovers.is_finished() {
            answers.push(["/a", "/b"].map(|path| call(&door, path, &json!({"n": answers.len()}).to_string())));
            // A quick machine would otherwise pass the webhook's rate limit.
            std::thread::sleep(std::time::Duration::from_millis(15));
        }
    });

    assert!(answers.concat().iter().all(|status| [202, 503].contains(status)), "{answers:?}");
    for (column, rule) in ["a", "b"].into_iter().enumerate() {
        let accepted: Vec<_> = (0..answers.len()).filter(|n| answers[*n][column] == 202).collect();
        assert!(accepted.len() > answers.len() / 2, "{answers:?}");
        wait_until_idle(&door, rule);
        // A call that was answered with 503 may have been journaled or not.
        let numbers = bodies(&world, rule).into_iter().map(|body| body["n"].as_u64().unwrap() as usize);
        assert_eq!(Vec::from_iter(numbers.filter(|n| answers[*n][column] == 202)), accepted);
    }
}

#[test]
fn a_call_is_not_accepted_while_a_rule_with_its_path_is_loading() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let registry = Sink::default();
    registry.answer(|_| Reply::Silence);
    let plugin = format!("{}/slow@sha256:{}", registry.url().replace("http://", "oci://"), sha256(b""));
    world.add_rule(hook(&world, "hook"));
    world.add_rule(hook(&world, "other"));
    let same_path = json!({"sources": [{"webhook": {"path": "/hook", "token": "sesame"}}]});
    world.add_rule(tagged(&world, "slow").spec(same_path).plugin(&plugin));
    let host = replica(&world, "lone").spawn();
    registry.wait_for_requests(1);
    for rule in ["hook", "other"] {
        host.wait_for_state(rule, "Running");
    }

    assert_eq!(call(&host, "/hook", "for both"), 503);

    assert_eq!(call(&host, "/other", "for one"), 202);
    assert_eq!(world.sink.events("hook"), [] as [Value; 0]);
}
