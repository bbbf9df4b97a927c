//! Mistakes in the fields for waits, credentials, senders and evictions are found at load.

use kreflex_e2e::*;

#[test]
fn each_names_its_field_and_the_fix() {
    let home = HomeDir::default();
    let rule = || Rule::new("r").actions(json!([{"log": {"message": "hello"}}]));
    let batched = || rule().delivery(json!({"key": "event.rule", "batch": {"window": "1m"}}));
    let endpoint = |fields: Value| rule().endpoint("api", json!({"url": "https://api.test"}).with(fields));
    let webhook = |fields: Value| rule().spec(json!({"sources": [{"webhook": json!({"path": "/a"}).with(fields)}]}));
    let oauth2 = |fields: Value| {
        let oauth2 = json!({"tokenUrl": "https://login.test", "clientId": "a", "clientSecret": "b"}).with(fields);
        endpoint(json!({"auth": {"oauth2": oauth2}}))
    };
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": "a"});
    for (rule, words) in [
        (
            rule().then(json!({"when": "1 + 1", "script": "export const trigger = () => {}"})),
            &["`when`", "true or false"][..],
        ),
        (rule().delivery(json!({"for": "10"})), &["not a duration", "5m"]),
        (rule().delivery(json!({"for": "0s"})), &["`for`", "1ms"]),
        (webhook(json!({"token": "a"})).delivery(json!({"for": "1m"})), &["`for`", "`watch`"]),
        (rule().delivery(json!({"dedupe": {"key": "objet.a", "within": "1h"}})), &["`dedupe.key`", "`object`"]),
        (rule().delivery(json!({"dedupe": {"key": "object.a"}})), &["`within`", "add it"]),
        (batched().delivery(json!({"batch": {"size": 0}})), &["`size`", "from 1"]),
        (batched().delivery(json!({"debounce": "1s"})), &["`debounce`", "`batch`"]),
        (batched().spec(json!({"reconcile": true})), &["`reconcile`", "`batch`"]),
        (batched().spec(json!({"finalizer": true})), &["`finalizer`", "`batch`"]),
        (batched().actions(json!([{"log": {"message": "${object.kind}"}}])), &["`batch`", "event.data.events"]),
        (rule().watch(json!({"namespaces": ["!Kube-system"]})), &["`!Kube-system`", "lower case"]),
        (rule().watch(json!({"changed": ["spec.containers.*.image"]})), &["field path", "[*]"]),
        (rule().watch(json!({"kind": "Secret", "secretData": "tls.crt"})), &["`secretData`", "[tls.crt]"]),
        (rule().watch(json!({"kind": "Secret", "secretData": ["tls.*"]})), &["`secretData`", "no wildcard"]),
        (rule().allow(json!({"kind": "Node", "verbs": ["evict"]})), &["`evict`", "kind: Pod"]),
        (rule().actions(json!([{"evict": {"targets": [pod]}}])), &["`allow`", "verbs: [evict]"]),
        (endpoint(json!({"auth": {}})), &["`auth`", "exactly one"]),
        (endpoint(json!({"auth": {"bearer": " "}})), &["`bearer`", "empty"]),
        (endpoint(json!({"auth": {"bearer": "a"}, "headers": {"authorization": "b"}})), &["`auth`", "remove one"]),
        (oauth2(json!({"tokenUrl": "login.test"})), &["`tokenUrl`", "https://"]),
        (oauth2(json!({"params": {"scope": "a"}})), &["`params`", "`scopes`"]),
        (endpoint(json!({"tls": {"cert": {"file": "a"}}})), &["`tls`", "give both"]),
        (endpoint(json!({"tls": {"ca": "/etc/ca.pem"}})), &["`ca`", "{file: PATH}"]),
        (endpoint(json!({"url": "http://api.test", "tls": {"ca": {"file": "a"}}})), &["`tls`", "use https://"]),
        (endpoint(json!({"sign": {"hmacSha256": {"header": "Host", "secret": "a"}}})), &["`sign`", "choose another"]),
        (endpoint(json!({"retryOn": [200]})), &["`retryOn`", "400 to 599"]),
        (endpoint(json!({"url": {"secretKeyRef": {"name": "ns/a", "key": "b"}}})), &["`secretKeyRef`", "no namespace"]),
        (webhook(json!({"tokenHeader": "X-Token"})), &["`tokenHeader`", "add `token`"]),
        (webhook(json!({"signature": {"scheme": "stipe", "secret": "a"}})), &["`stipe`", "`stripe`"]),
        (webhook(json!({"signature": {"scheme": "standard", "secret": "whsec_!"}})), &["`secret`", "base64"]),
    ] {
        home.add_rule(rule);
        home.check().exits(1).prints(words);
    }
}

#[test]
fn a_value_that_yaml_leaves_empty_turns_nothing_off() {
    let home = HomeDir::default();
    for (watch, more, words) in [
        ("namespaces: [shop, !kube-system ]", "", "quotes"),
        ("namespaces:\n        - !kube-*", "", "quotes"),
        ("", "delivery: {for: }", "missing"),
        ("", "endpoints: {a: {url: 'https://a.test', auth: }}", "missing"),
    ] {
        let spec = format!(
            "  sources:\n  - watch:\n      kind: Pod\n      {watch}\n  triggers: [actions: [log: {{message: a}}]]\n  {more}\n"
        );
        home.write("r.yaml", format!("apiVersion: kreflex.dev/v1\nkind: Rule\nmetadata: {{name: r}}\nspec:\n{spec}"));
        home.check().exits(1).prints(&[words]);
    }
}
