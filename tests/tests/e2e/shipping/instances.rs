//! `--instance-id`

use super::*;

#[test]
fn hosts_on_one_directory_take_their_own_rules_and_keep_their_own_state() {
    let env = TestEnv::new();
    env.add_rule(env.rule("plain"));
    env.add_rule(env.rule("blue").label("kreflex.dev/instance", "blue"));
    env.add_rule(env.rule("broken").plugin("missing.wasm").label("kreflex.dev/instance", "green"));

    let plain = env.launch_with(&["rules"]).start();
    let blue = env.launch_with(&["rules", "--instance-id", "blue"]).start();
    assert_eq!([names(&plain), names(&blue)], [["plain"], ["blue"]]);
    env.api.create(config_map("a"));
    env.expect(&plain, "plain", &["Added a"]);
    env.expect(&blue, "blue", &["Added a"]);

    env.add_rule(env.rule("plain").label("kreflex.dev/instance", "blue"));
    wait_until("the rule to move", || names(&plain).is_empty() && names(&blue) == ["blue", "plain"]);
}

#[test]
fn a_host_that_would_have_no_rules_says_why_and_check_sees_them_all() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("blue").label("kreflex.dev/instance", "blue"));

    home.launch().finish().fails_with_line(&["is for another instance", "--instance-id"]);
    home.kreflex(&["run", "rules", "--instance-id", "a b"]).exits(2).prints(&["label value"]);
    home.kreflex(&["run", "rules", "--instance-id", "blue", "--events", "-"]).succeeds();
    home.check().succeeds().prints(&["ok: blue"]);
}
