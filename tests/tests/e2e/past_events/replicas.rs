//! History and the queue on NATS.

use super::*;

#[test]
fn any_replica_answers_for_all_shards_and_history_outlasts_them() {
    let (nats, env) = (Nats::single(), TestEnv::new());
    env.use_nats(&nats);
    for name in ["a", "b"] {
        env.add_rule(env.rule(name).shard(name).cel("object.metadata.name != 'skip'"));
    }
    env.endpoint.respond_with(|_| Response::status(503).header("Retry-After", "3600"));
    let hosts = [env.start(), env.start()];
    wait_for_spread(&hosts, 2);
    env.api.create(config_map("skip"));
    env.api.create(config_map("x"));
    let events = wait_for_queue(&env, |events| events.iter().filter(|event| event["attempts"] == 1).count() == 2);

    env.endpoint.accept_all();
    env.control(&["queue", "drop", &events[0].text("/id")[..8]]).succeeds().prints(&["dropped 1 "]);
    env.control(&["queue", "retry", "--all"]).succeeds().prints(&["retrying 1 "]);
    wait_for_history(&env, &["--object", "cm/x"], 2);
    env.control(&["resync", "b"]).succeeds();

    let records = wait_for_history(&env, &["--object", "cm/x"], 3);
    assert_eq!(outcomes(&records), ["Added x dropped", "Added x delivered", "Resync x delivered"]);
    assert_eq!(actions(&records[1]), ["http sink failed", "http sink done"]);
    hosts.into_iter().for_each(|host| drop(host.stop()));
    assert_eq!(history(&env, &["--object", "cm/skip"]).len(), 3);
}

#[test]
fn nats_discards_the_oldest_records_of_a_class() {
    let (nats, env) = (Nats::single(), TestEnv::new());
    env.use_nats(&nats);
    env.add_rule(labeller(&env));
    let _host = env.launch().args(&["--history-limit", "16Ki"]).start();
    env.api.create(config_map("written"));
    for n in 0..60 {
        env.api.create(config_map(&format!("skip-{n}")));
    }

    wait_for_history(&env, &["--object", "cm/skip-59"], 1);
    wait_for_history(&env, &["--object", "cm/written"], 1);
    assert_eq!(history(&env, &["--object", "cm/skip-0"]), [] as [Value; 0]);
}
