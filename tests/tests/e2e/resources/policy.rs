//! `--tenant-policy`

use super::*;

#[test]
fn with_no_entry_a_tenant_has_no_endpoints_or_registries_and_the_default_limits() {
    let env = Tenancy::new();
    env.set_policy(json!({"namespaces": [env.a.namespace()], "endpoints": [env.endpoint.url()]}));
    let _host = env.start();
    let plain = |name| env.own(Rule::new(name)).watch(json!({"namespaces": [env.b.namespace()]}));
    env.run(&env.a, env.rule(&env.a, "listed"));
    env.run(&env.b, plain("plain"));

    for (rule, words) in [
        (plain("endpoint").endpoint("sink", json!({"url": env.endpoint.url()})), "not among the `endpoints`"),
        (
            plain("secret").endpoint("sink", json!({"url": {"secretKeyRef": {"name": "a", "key": "b"}}})),
            "not among the `endpoints`",
        ),
        (plain("registry").plugin("oci://127.0.0.1:1/plugins/a"), "not among the `registries`"),
        (plain("timeout").spec(json!({"limits": {"timeout": "9m"}})), "`timeout` is 9m"),
        (plain("memory").spec(json!({"limits": {"memory": "4Gi"}})), "`memory` is 4Gi"),
        (plain("concurrency").delivery(json!({"concurrency": 9})), "allows this namespace 8"),
    ] {
        let name = rule.name().to_owned();
        put(&env.b, rule);
        wait_for_message(&env.b, &name, "Failed", words);
    }
}

#[test]
fn no_secret_path_redirect_or_token_url_leads_to_an_address_that_is_not_listed() {
    let env = Tenancy::new();
    let url = |path: &str| format!("{}{path}", env.endpoint.url().trim_end_matches('/'));
    env.set_policy(json!({"endpoints": [url("/listed/")]}));
    let elsewhere = url("/private");
    env.endpoint.respond_with(move |_| Response::status(307).header("location", &elsewhere));
    let _host = env.start();
    env.b.create(secret("url", &url("/private")));
    let from_secret = json!({"secretKeyRef": {"name": "url", "key": "password"}});
    let oauth2 = |url: Value| json!({"auth": {"oauth2": {"tokenUrl": url, "clientId": "a", "clientSecret": "b"}}});
    let base =
        |name| env.rule(&env.b, name).endpoint("sink", json!({"url": url("/listed")})).delivery(json!({"attempts": 1}));

    put(&env.b, base("token").endpoint("sink", oauth2(url("/private").into())));
    put(&env.b, base("sibling").endpoint("sink", json!({"url": url("/listed-too")})));
    let calling = [
        (base("secret").endpoint("sink", json!({"url": from_secret})), "`url` is not among"),
        (base("secret-token").endpoint("sink", oauth2(from_secret.clone())), "`tokenUrl` is not among"),
        (base("path").actions(json!([{"http": {"endpoint": "sink", "path": "${object.data.value}"}}])), "would leave"),
        (base("redirect"), "307"),
    ];
    calling.iter().for_each(|(rule, _)| env.run(&env.b, rule.clone()));
    env.b.create(config_map("a").with(data("/%2e%2e/private")));

    wait_for_message(&env.b, "token", "Failed", "`tokenUrl` is not among");
    wait_for_message(&env.b, "sibling", "Failed", "`url` is not among");
    for (rule, words) in calling {
        let letters = env.wait_for_dead_letters(&id(&env.b, rule.name()), 1);
        assert!(letters[0].text("/error").contains(words), "{}", letters[0]);
    }
    assert_eq!(env.endpoint.requests().iter().map(Request::path).collect::<Vec<_>>(), ["/listed"]);
}

#[test]
fn a_tighter_policy_stops_a_running_rule_and_a_broken_one_changes_nothing() {
    let env = Tenancy::new();
    let host = env.start();
    let rule = env.rule(&env.a, "held");
    env.run(&env.a, rule.clone());
    put(&env.a, rule.clone().cel("object.("));
    wait_for_state(&env.a, "held", "Degraded");

    env.write_home("policy.yaml", "tenants: [{namespace: [a]}]");
    assert!(host.wait_for_state("policy.yaml", "Failed").contains("the last good tenant policy stays"));
    env.a.create(config_map("a"));
    env.events_until(&env.a, "held", "Added a");

    env.set_policy(json!({}));
    wait_for_state(&env.a, "held", "Failed");
    env.a.create(config_map("b"));
    host.wait_for_queued(&id(&env.a, "held"), 1);
    assert_eq!(env.endpoint.accepted(), 1);

    put(&env.a, rule);
    env.set_policy(json!({"endpoints": [env.endpoint.url()]}));
    assert_eq!(env.events_until(&env.a, "held", "Added b"), ["Added a", "Added b"]);
    host.stop();
    env.write_home("policy.yaml", "tenants: [{namespace: [a]}]");
    env.launch().finish().fails_with_line(&["policy.yaml:1", "did you mean `namespaces`"]);
}

#[test]
fn the_newest_rules_wait_for_room_and_a_low_ceiling_lowers_the_default() {
    let env = Tenancy::new();
    env.set_policy(json!({"max": {"rules": 1, "concurrency": 1, "memory": "32Mi"}}));
    let _host = env.start();
    let plain = |name| env.own(Rule::new(name)).watch(json!({"namespaces": [env.a.namespace()]}));
    env.run(&env.a, plain("older"));

    put(&env.a, plain("a-newer"));

    wait_for_message(&env.a, "a-newer", "Failed", "`rules` allows this namespace 1");
    env.a.delete(&rule_object("older"));
    wait_for_state(&env.a, "a-newer", "Running");
}

#[test]
fn a_tenants_rules_share_its_part_of_the_store() {
    let env = Tenancy::new();
    env.set_policy(json!({"endpoints": [env.endpoint.url()], "max": {"store": "100Ki"}}));
    let host = env.start();
    let save = json!([{"setState": {"key": "${object.metadata.name}", "value": "${object.data.value}"}}]);
    env.run(&env.a, env.rule(&env.a, "behind").spec(json!({"suspend": true})));
    env.run(&env.b, env.rule(&env.b, "saver").actions(save));
    env.run(&env.b, env.rule(&env.b, "plain"));

    for number in 0..20 {
        env.a.create(config_map(&format!("c{number}")).with(data("x".repeat(30_000))));
    }
    for number in 0..4 {
        env.b.create(config_map(&format!("c{number}")).with(data("x".repeat(30_000))));
        env.events_until(&env.b, "plain", &format!("Added c{number}"));
    }

    wait_for_message(&env.a, "behind", "Degraded", "share of the store");
    assert!(host.rule(&id(&env.a, "behind"))["queued"].as_u64() < Some(6));
    assert!(env.wait_for_dead_letters(&id(&env.b, "saver"), 1)[0].text("/error").contains("`store` of 100Ki"));
}
