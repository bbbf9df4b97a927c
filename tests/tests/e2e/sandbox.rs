//! A plugin that misbehaves fails its own event and nothing else.

use kreflex_e2e::*;

/// Adds a rule for each form, named after it.
fn add_rules(env: &TestEnv, plugin: &Plugin, shape: impl Fn(Rule, &str) -> Rule) {
    for form in Form::ALL {
        let file = format!("{}.wasm", form.name());
        env.write(&file, plugin.clone().form(form).wasm());
        env.add_rule(shape(env.rule(form.name()), &file));
    }
}

/// Has a trigger of each form misbehave, asserts that only that event fails, and returns the dead letters.
fn contained(misbehaviour: Misbehaviour, spec: Value, cause: &str) -> Vec<Value> {
    let env = TestEnv::new();
    add_rules(&env, &Plugin::echo("v1").on_poison(misbehaviour), |rule, file| rule.plugin(file).spec(spec.clone()));
    let host = env.start();

    env.api.create(config_map(POISON));
    let letters = Form::ALL.map(|form| env.wait_for_dead_letters(form.name(), 1).remove(0));
    env.api.create(config_map("healthy"));

    for letter in &letters {
        assert!(letter.text("/error").contains(cause), "{letter}");
        env.expect(&host, letter.text("/rule"), &["Added healthy"]);
    }
    letters.into()
}

#[test]
fn a_trap_is_contained_and_gets_three_attempts() {
    for letter in contained(Misbehaviour::Trap, json!({}), "unreachable") {
        assert_eq!(letter["attempts"], 3);
    }
}

#[test]
fn a_returned_error_is_retried_for_longer_and_kept() {
    for letter in contained(Misbehaviour::Error, json!({"delivery": {"attempts": 5}}), "cannot digest this") {
        assert_eq!(letter["attempts"], 5);
    }
}

#[test]
fn a_spin_is_contained() {
    contained(Misbehaviour::Spin, json!({"limits": {"timeout": "100ms"}}), "100ms");
}

#[test]
fn a_sleep_is_contained() {
    contained(Misbehaviour::Sleep, json!({"limits": {"timeout": "500ms"}}), "500ms");
}

#[test]
fn endless_recursion_is_contained() {
    contained(Misbehaviour::Recurse, json!({}), "stack");
}

#[test]
fn a_huge_outcome_is_contained() {
    contained(Misbehaviour::Pad(64), json!({}), "MiB");
}

#[test]
fn growth_past_the_limit_is_contained() {
    contained(Misbehaviour::Grow(32), json!({"limits": {"memory": "16Mi"}}), "memory");
    contained(Misbehaviour::Grow(200), json!({}), "memory");
}

#[test]
fn growth_within_the_limit_is_allowed() {
    let env = TestEnv::new();
    let limits = json!({"limits": {"memory": "256Mi"}});
    add_rules(&env, &Plugin::echo("v1").on_poison(Misbehaviour::Grow(200)), |rule, file| {
        rule.plugin(file).spec(limits.clone())
    });
    let host = env.start();

    env.api.create(config_map(POISON));

    for form in Form::ALL {
        env.expect(&host, form.name(), &["Added poison"]);
    }
}

#[test]
fn a_filter_that_traps_makes_a_dead_letter_not_a_silent_drop() {
    let env = TestEnv::new();
    add_rules(&env, &Plugin::echo("v1").on_poison(Misbehaviour::Trap), |rule, file| {
        rule.filter(json!({"plugin": file}))
    });
    let host = env.start();

    let a = env.api.create(config_map("a").with(data(POISON)));
    env.api.delete(&env.api.create(config_map("b")));
    env.api.delete(&a);
    env.api.create(config_map("a"));

    for form in Form::ALL {
        env.expect(&host, form.name(), &["Added b", "Deleted b", "Added a"]);
        env.wait_for_dead_letters(form.name(), 2);
    }
}

#[test]
fn a_flood_of_log_lines_is_cut_short() {
    let env = TestEnv::new();
    add_rules(&env, &Plugin::echo("v1").on_poison(Misbehaviour::FloodLog(20_000)), Rule::plugin);
    let host = env.start();

    env.api.create(config_map(POISON));

    for form in Form::ALL {
        env.expect(&host, form.name(), &["Added poison"]);
    }
    let lines = host.stop().stderr.matches("flood").count();
    assert!((3..6000).contains(&lines), "{lines} lines were logged");
}

#[test]
fn a_start_function_that_spins_is_stopped() {
    let env = TestEnv::new();
    let limits = json!({"limits": {"timeout": "100ms"}});
    add_rules(&env, &Plugin::echo("v1").spinning_at_start(), |rule, file| rule.plugin(file).spec(limits.clone()));
    env.add_rule(env.rule("bystander"));
    let host = env.launch().ready();
    host.wait_for_state("bystander", "Running");

    env.api.create(config_map("a"));

    env.expect(&host, "bystander", &["Added a"]);
    for form in Form::ALL {
        let message = host.wait_for_state(form.name(), "Failed");
        assert!(message.contains("100ms"), "{message}");
    }
}

#[test]
fn plugins_that_are_stuck_block_neither_other_rules_nor_a_stop() {
    let env = TestEnv::new();
    let long_timeout = json!({"limits": {"timeout": "10m"}});
    for (name, misbehaviour) in [("spins", Misbehaviour::Spin), ("sleeps", Misbehaviour::Sleep)] {
        let file = format!("{name}.wasm");
        env.write(&file, Plugin::echo("v1").on_poison(misbehaviour).wasm());
        let rule = |role| env.rule(&format!("{role}-{name}")).spec(long_timeout.clone());
        env.add_rule(rule("filter").filter(json!({"plugin": file})));
        env.add_rule(rule("trigger").plugin(&file));
    }
    env.write("echo.wasm", Plugin::echo("v1").wasm());
    env.add_rule(env.rule("bystander").filter(json!({"plugin": "echo.wasm"})).plugin("echo.wasm"));
    let host = env.start();

    let mut wanted = Vec::new();
    for number in 0..10 {
        wanted.push(format!("Added {}", env.api.create(config_map(&format!("{POISON}-{number}"))).name()));
    }
    for rule in ["filter-spins", "filter-sleeps", "trigger-spins", "trigger-sleeps"] {
        host.wait_for_queued(rule, 10);
    }
    env.expect(&host, "bystander", &wanted);
    env.api.create(config_map("later"));
    wanted.push("Added later".into());

    env.expect(&host, "bystander", &wanted);
    host.stop();
}
