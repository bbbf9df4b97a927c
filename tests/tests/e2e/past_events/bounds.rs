//! History keeps to its limit, and nothing that happens to it stops a delivery.

use std::fs;

use super::*;

#[test]
fn a_flood_of_filtered_events_pushes_out_no_write() {
    let env = TestEnv::new();
    env.add_rule(labeller(&env));
    for n in 0..20 {
        env.add_rule(env.rule(&format!("noisy-{n}")).cel("false"));
    }
    let host = env.launch().args(&["--history-limit", "64Ki"]).start();
    env.api.create(config_map("written"));
    wait_for_history(&env, &["--rule", "labeller"], 1);

    for n in 0..40 {
        env.api.create(config_map(&format!("skip-{n}")));
    }

    wait_for_history(&env, &["--object", "cm/skip-39"], 21);
    host.stop();
    assert_eq!(outcomes(&history(&env, &["--object", "cm/written"])), ["Added written delivered"]);
    let sizes = fs::read_dir(env.path("state/history")).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= 17 << 10);
}

#[test]
fn a_damaged_or_unwritable_history_stops_nothing() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let host = env.start();
    env.api.create(config_map("a"));
    wait_for_history(&env, &[], 1);
    let file = fs::read_dir(env.path("state/history")).unwrap().next().unwrap().unwrap().path();
    fs::write(&file, b"\xff\0 half a li").unwrap();

    env.api.create(config_map("b"));
    assert_eq!(outcomes(&wait_for_history(&env, &[], 1)), ["Added b delivered"]);
    env.control(&["history"]).succeeds().prints(&["damaged in 1 place"]);

    fs::remove_dir_all(env.path("state/history")).unwrap();
    fs::write(env.path("state/history"), "").unwrap();
    env.api.create(config_map("c"));
    host.wait_for_log("cannot write the history");
    env.control(&["history"]).fails_with_line(&["cannot read the history"]);

    fs::remove_file(env.path("state/history")).unwrap();
    env.api.create(config_map("d"));
    env.expect(&host, "all", &["Added a", "Added b", "Added c", "Added d"]);
    assert_eq!(outcomes(&wait_for_history(&env, &[], 1)), ["Added d delivered"]);
}

#[test]
fn a_limit_of_zero_turns_it_off() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let host = env.launch().args(&["--history-limit", "0"]).start();
    env.api.create(config_map("a"));
    env.expect(&host, "all", &["Added a"]);

    env.control(&["history"]).succeeds().prints(&["turned off"]);
    assert!(!env.path("state/history").exists());
    env.kreflex(&["history", "--state", "rules"]).fails_with_line(&["there is no state in rules"]);
}
