//! `--instance-id`

use super::*;

#[test]
fn hosts_on_one_folder_take_their_own_rules_and_keep_their_own_state() {
    let world = World::new();
    world.add_rule(world.rule("plain"));
    world.add_rule(world.rule("blue").label("kreflex.dev/instance", "blue"));
    world.add_rule(world.rule("broken").plugin("missing.wasm").label("kreflex.dev/instance", "green"));

    let plain = world.launch_with(&["rules"]).start();
    let blue = world.launch_with(&["rules", "--instance-id", "blue"]).start();
    assert_eq!([names(&plain), names(&blue)], [["plain"], ["blue"]]);
    world.api.create(config_map("a"));
    world.expect(&plain, "plain", &["Added a"]);
    world.expect(&blue, "blue", &["Added a"]);

    world.add_rule(world.rule("plain").label("kreflex.dev/instance", "blue"));
    wait_until("the rule to move", || names(&plain).is_empty() && names(&blue) == ["blue", "plain"]);
}

#[test]
fn a_host_that_would_have_no_rules_says_why_and_check_sees_them_all() {
    let site = Site::default();
    site.add_rule(Rule::new("blue").label("kreflex.dev/instance", "blue"));

    site.launch().finish().fails_with_line(&["is for another instance", "--instance-id"]);
    site.kreflex(&["run", "rules", "--instance-id", "a b"]).exits(2).says(&["label value"]);
    site.kreflex(&["run", "rules", "--instance-id", "blue", "--events", "-"]).succeeds();
    site.check().succeeds().says(&["ok: blue"]);
}
