//! Exclusions in `namespaces`, `[*]` in `changed`, and `secretData` by key.

use kreflex_e2e::*;

#[test]
fn an_excluded_namespace_is_neither_watched_nor_written_and_rbac_says_what_it_cannot_do() {
    let env = TestEnv::new();
    let [kept, unwatched, unwritten] = ["a", "unwatched", "unwritten"].map(|suffix| env.other_namespace(suffix));
    let mark = json!({"create": {"object": service_account("mark")}});
    let watch = json!({"namespaces": [format!("{}-*", env.namespace), "!*-unwatched"]});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["create"], "namespaces": ["!*-unwritten"]});
    env.add_rule(env.rule("some").watch(watch).allow(allow).actions(json!([forward_event(), mark])));
    let rbac = || env.kreflex(&["rbac", "rules", "--service-account", "a:b"]).succeeds().stdout;
    assert!(rbac().starts_with("# rule `some`: RBAC cannot express the exclusion !*-unwatched"), "{}", rbac());
    let host = env.start();

    for api in [&unwatched, &unwritten, &kept] {
        api.create(config_map(api.namespace()));
    }

    env.expect(&host, "some", &[format!("Added {}", kept.namespace())]);
    assert!(env.wait_for_dead_letters("some", 1)[0].text("/error").contains("does not cover create"));
    env.add_rule(env.rule("some").watch(json!({"namespaces": ["shop", "kube-system", "!kube-*"]})));
    assert!(!rbac().contains("kube-") && !rbac().contains("ClusterRole"), "{}", rbac());
}

#[test]
fn a_wildcard_sees_a_change_in_any_item() {
    let env = TestEnv::new();
    env.add_rule(
        env.rule("images")
            .watch(json!({"kind": "Pod", "events": ["Modified"], "changed": ["spec.containers[*].image"]})),
    );
    let host = env.start();
    let images =
        |second: &str| json!({"spec": {"containers": [{"name": "a", "image": "a"}, {"name": "b", "image": second}]}});
    let web = env.api.create(pod("web").with(images("old")));

    let mut labelled = env.api.patch(&web, label("a", "b"));
    labelled["spec"]["containers"][1]["image"] = json!("new");
    env.api.patch(&web, labelled);

    assert_eq!(env.expect(&host, "images", &["Modified web"])[0]["object"]["spec"]["containers"][1]["image"], "new");
}

#[test]
fn only_the_listed_keys_of_a_secret_reach_a_rule_or_the_store() {
    let env = TestEnv::new();
    let script = r#"import { query, targetOf } from "kreflex-sdk";
        export const trigger = (event) => [{ http: { endpoint: "sink", body: { ...event, data: query.get(targetOf(event.object)).data } } }];"#;
    let rule = |watched: Value| {
        let allow = json!({"kind": "Secret", "verbs": ["list"], "namespaces": [env.namespace], "secretData": ["read"]});
        let rule = env.rule("keys").watch(json!({"kind": "Secret", "secretData": watched})).allow(allow);
        rule.spec(json!({"triggers": [{"script": script}]}))
    };
    env.add_rule(rule(json!(["watched", "later"])).spec(json!({"suspend": true})));
    let host = env.start();
    let values =
        json!({"watched": "d2F0Y2hlZA==", "read": "cmVhZA==", "later": "bGF0ZXI=", "never": "bmV2ZXIgc2Vlbg=="});
    env.api.create(object("v1", "Secret", "a").with(json!({"data": values})));
    host.wait_for_queued("keys", 1);

    env.add_rule(rule(json!(["watched"])));

    let event = env.expect(&host, "keys", &["Added a"]).remove(0);
    let shown = |data: &Value| {
        Vec::from_iter(
            data.as_object().unwrap().iter().filter(|(key, value)| values[*key] == **value).map(|(key, _)| key.clone()),
        )
    };
    assert_eq!([shown(&event["object"]["data"]), shown(&event["data"])], [["watched"], ["read"]]);
    host.stop();
    assert!(!env.state_contains("bmV2ZXIgc2Vlbg"));
}
