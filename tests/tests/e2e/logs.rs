//! The `logs` query, through the API server to a stand-in for the kubelet.

use kreflex_e2e::*;

/// Posts the end of the response to the query in the ConfigMap, or its error.
const ASK: &str = r#"import { query } from "kreflex-sdk";
    export function trigger({ object }) {
      let body;
      try {
        const text = query.logs(JSON.parse(object.data.value));
        body = [text.length, text.slice(-20)];
      } catch (error) {
        body = error.message;
      }
      return [{ http: { endpoint: "sink", body } }];
    }"#;

#[test]
fn a_query_passes_its_options_and_stays_within_its_limit_and_its_allow() {
    let env = TestEnv::new();
    let kubelet = Https::start(&Certificates::default(), None, |request| match request.parameter("tailLines") {
        Some("9999") => Response::status(200).body("x".repeat(3 << 20)),
        Some("1") => Response::status(400).body("previous terminated container not found"),
        _ => Response::status(200).body("one\ntwö\n"),
    });
    kubelet.add_node(&env.api, &env.namespace);
    let web = env.api.create(pod("web").with(json!({"spec": {"nodeName": env.namespace}})));
    let allow =
        json!({"kind": "Pod", "verbs": ["logs", "get"], "namespaces": [env.namespace], "names": ["web", "gone"]});
    env.add_rule(env.rule("logs").allow(allow).spec(json!({"triggers": [{"script": ASK}]})));
    env.use_service_account();
    env.apply_printed_roles("rules");
    let _host = env.start();
    let ask = |options: Value| {
        let count = env.endpoint.accepted();
        let query = json!({"target": {"apiVersion": "v1", "kind": "Pod", "name": "web"}}).with(options);
        env.api.create(config_map(&format!("q{count}")).with(data(query)));
        wait_for("the answer", || env.endpoint.bodies().get(count).cloned())
    };

    assert_eq!(ask(json!({"target": {"uid": web["metadata"]["uid"]}})), json!([8, "one\ntwö\n"]));
    ask(json!({"container": "main", "previous": true, "tailLines": 5, "sinceSeconds": 60}));
    let [plain, with_options] = &kubelet.requests()[..] else { panic!() };
    assert_eq!(plain.path(), format!("/containerLogs/{}/web/main", env.namespace));
    let options = |request: &Request| {
        ["previous", "tailLines", "sinceSeconds"].map(|name| request.parameter(name).unwrap_or("-").to_owned())
    };
    assert_eq!([options(plain), options(with_options)], [["-", "100", "-"], ["true", "5", "60"]]);

    assert_eq!(ask(json!({"tailLines": 9999}))[0], 1 << 20);
    for (options, start) in [
        (json!({"tailLines": 1}), "invalid: previous terminated"),
        (json!({"container": "other"}), "invalid: container other"),
        (json!({"target": {"name": "gone"}}), "invalid: pods"),
        (json!({"target": {"uid": "an earlier one"}}), "invalid: Pod"),
        (json!({"target": {"kind": "Node"}}), "invalid: `logs` takes Pods"),
        (json!({"target": {"name": "db"}}), "denied:"),
    ] {
        let answer = ask(options);
        assert!(answer.as_str().is_some_and(|error| error.starts_with(start)), "{answer}");
    }
}
