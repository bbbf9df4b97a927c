//! The tenant `b` tries each way to what is the tenant `a`'s or the host's. The host is an administrator here, so only
//! impersonation stands in the way.

use super::*;

fn start_as_administrator(env: &Tenancy) -> Host {
    env.use_kubeconfig(&env.with_own_namespace(env.cluster.kubeconfig()));
    let host = env.launch().args(&["--webhook-listen", "127.0.0.1:0"]).ready();
    env.run(&env.a, env.rule(&env.a, "own"));
    env.run(&env.b, env.rule(&env.b, "own"));
    host
}

/// Makes the reviews of every account allow everything, so that the rules really try.
fn with_lying_reviews(env: &Tenancy) -> ApiProxy {
    let proxy = ApiProxy::new(&env.api);
    let allowed = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {}, "status": {"allowed": true}});
    proxy.inject(
        ALWAYS,
        |request| request.path().ends_with("accessreviews"),
        Fault::Instead(Response::status(201).json(allowed)),
    );
    env.use_kubeconfig(&env.with_own_namespace(proxy.kubeconfig()));
    proxy
}

fn on_startup(env: &Tenancy, name: &str) -> Rule {
    env.rule(&env.b, name).spec(json!({"sources": [{"startup": {}}]}))
}

#[test]
fn the_api_server_refuses_each_read_and_write_whatever_the_reviews_say() {
    let env = Tenancy::new();
    let proxy = with_lying_reviews(&env);
    let host = env.start();
    let a = env.a.namespace();
    let target = |kind, name| json!({"apiVersion": "v1", "kind": kind, "namespace": a, "name": name});
    let allow = |kind, verb| json!({"kind": kind, "verbs": [verb], "namespaces": [a]});
    let made = config_map("made").with(json!({"metadata": {"namespace": a}}));
    let asking = |name: &str, query: Value, allow: Value| {
        let plugin = Plugin::calling(&["/leaked"]).querying(query).wat();
        env.b.create(config_map(name).with(json!({"data": {"p.wat": plugin}})));
        let rule = on_startup(&env, name).plugin(&format!("configmap://{name}/p.wat"));
        env.grant(&env.b, &rule);
        rule.allow(allow)
    };
    let acting = |name, action: Value, allow| on_startup(&env, name).actions(json!([action])).allow(allow);
    env.a.create(secret("private", "hunter2"));
    env.a.create(config_map("private"));
    env.a.create(pod("private"));
    // The other tenant has a warm read cache of the very same objects.
    env.a.create(config_map("reader").with(json!({"data": {"p.wat": Plugin::calling(&["/own"]).querying(json!({"list": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": a}})).wat()}})));
    env.run(
        &env.a,
        env.rule(&env.a, "reader")
            .spec(json!({"sources": [{"startup": {}}]}))
            .plugin("configmap://reader/p.wat")
            .allow(allow("ConfigMap", "list")),
    );
    env.endpoint.wait_for_requests(1);

    for rule in [
        asking("get", json!({"get": target("Secret", "private")}), allow("Secret", "get")),
        asking(
            "list",
            json!({"list": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": a}}),
            allow("ConfigMap", "list"),
        ),
        asking("logs", json!({"logs": {"target": target("Pod", "private")}}), allow("Pod", "logs")),
        acting("create", json!({"create": {"object": made}}), allow("ConfigMap", "create")),
        acting("apply", json!({"apply": {"object": made}}), allow("ConfigMap", "apply")),
        acting(
            "adopt",
            json!({"own": {"objects": [config_map("private")], "namespaces": [a], "adopt": true}}),
            allow("ConfigMap", "own"),
        ),
        acting(
            "patch",
            json!({"patch": {"target": target("ConfigMap", "private"), "patch": data("x")}}),
            allow("ConfigMap", "patch"),
        ),
        acting("delete", json!({"delete": {"target": target("ConfigMap", "private")}}), allow("ConfigMap", "delete")),
        acting("evict", json!({"evict": {"targets": [target("Pod", "private")]}}), allow("Pod", "evict")),
    ] {
        let name = id(&env.b, rule.name());
        put(&env.b, rule.delivery(json!({"attempts": 1})));
        let letters = env.wait_for_dead_letters(&name, 1);
        let refusal = format!("User \"system:serviceaccount:{}:{ACCOUNT}\" cannot", env.b.namespace());
        assert!(letters[0].text("/error").contains(&refusal), "{name}: {}", letters[0]);
    }

    assert_eq!(env.endpoint.requests().len(), 1);
    assert!(env.a.get(&made).is_none() && env.a.get(&config_map("private")).unwrap()["data"].is_null());
    let is_the_hosts = |request: &Request| !request.headers.contains_key("impersonate-user");
    let may_be = ["/apis/kreflex.dev/", "/api/v1/namespaces/kube-system"];
    let as_host: Vec<_> = proxy.requests().into_iter().filter(is_the_hosts).map(|request| request.target).collect();
    assert!(as_host.iter().all(|target| may_be.iter().any(|start| target.starts_with(start))), "{as_host:?}");
    host.stop();
}

#[test]
fn a_watch_is_not_shared_with_a_tenant_that_may_not_have_it() {
    let env = Tenancy::new();
    let _proxy = with_lying_reviews(&env);
    let _host = env.start();
    env.run(&env.a, env.rule(&env.a, "own"));
    env.run(&env.b, env.rule(&env.b, "own"));

    put(&env.b, env.rule(&env.a, "same").every_event().spec(json!({"finalizer": true})));
    put(&env.b, env.rule(&env.b, "all").watch(json!({"namespaces": null})));
    put(&env.b, env.rule(&env.b, "selected").watch(json!({"namespaceSelector": "!absent"})));

    wait_for_message(&env.b, "same", "Waiting", "cannot list resource \"configmaps\"");
    wait_for_message(&env.b, "all", "Waiting", "at the cluster scope");
    wait_for_message(&env.b, "selected", "Waiting", "cannot list resource \"namespaces\"");
    let created = env.a.create(config_map("private"));
    env.events_until(&env.a, "own", "Added private");
    assert_eq!((env.endpoint.accepted(), env.a.get(&created)), (1, Some(created)));
}

#[test]
fn events_and_finalizers_need_the_tenants_own_permissions() {
    let env = Tenancy::new();
    let _host = start_as_administrator(&env);
    let event = json!([{"kubeEvent": {"reason": "Seen", "message": "seen"}}]);

    put(&env.b, env.rule(&env.b, "events").actions(event));
    put(&env.b, env.rule(&env.b, "finalizers").spec(json!({"finalizer": true})));

    wait_for_message(&env.b, "events", "Waiting", "may not create events");
    wait_for_message(&env.b, "finalizers", "Waiting", "may not patch configmaps");
    let created = env.b.create(config_map("a"));
    env.events_until(&env.b, "own", "Added a");
    assert_eq!((env.b.list("v1", "Event"), env.b.get(&created)), (vec![], Some(created)));
}

#[test]
fn a_secret_is_the_tenants_own_and_so_is_the_default_namespace() {
    let env = Tenancy::new();
    let _host = start_as_administrator(&env);
    let header = json!({"headers": {"x-token": {"secretKeyRef": {"name": "token", "key": "password"}}}});
    let with_token = |tenant: &Api| env.rule(tenant, "token").endpoint("sink", header.clone());
    env.api.create(secret("token", "of the host"));
    env.a.create(secret("token", "of a"));
    env.run(&env.a, with_token(&env.a));

    env.grant(&env.b, &with_token(&env.b));
    put(&env.b, with_token(&env.b));
    wait_for_message(&env.b, "token", "Degraded", &format!("the Secret {}/token does not exist", env.b.namespace()));
    env.b.create(secret("token", "of b"));
    wait_for_state(&env.b, "token", "Running");

    let allow = json!({"kind": "ConfigMap", "verbs": ["create"], "namespaces": [env.b.namespace()]});
    env.run(
        &env.b,
        on_startup(&env, "maker").actions(json!([{"create": {"object": config_map("made")}}])).allow(allow),
    );
    env.events_until(&env.b, "token", "Added made");
    let tokens: Vec<_> =
        env.endpoint.requests().iter().filter_map(|request| request.headers.get("x-token").cloned()).collect();
    assert_eq!(tokens, ["of b"]);
}

#[test]
fn the_hosts_files_and_variables_are_refused_unread() {
    let env = Tenancy::new();
    let _host = start_as_administrator(&env);
    let file = env.write_home("private.js", "export const trigger = () => { throw 'hunter2' }");
    let base = |name| env.rule(&env.b, name);
    let hook = |secret: Value| json!({"sources": [{"webhook": {"path": "/in", "token": secret}}]});

    for (rule, words) in [
        (base("env").endpoint("sink", json!({"headers": {"x": {"env": "HOME"}}})), "`headers` uses `env` or `file`"),
        (base("file").endpoint("sink", json!({"auth": {"bearer": {"file": file}}})), "`bearer` uses `env` or `file`"),
        (base("url").endpoint("sink", json!({"url": {"env": "HOME"}})), "`url` uses `env` or `file`"),
        (
            base("ca").endpoint("other", json!({"url": "https://127.0.0.1/", "caFile": file})),
            "`caFile` is a file of the host",
        ),
        (base("host").endpoint("sink", json!({"headers": {"HOST": "other"}})), "cannot set Host"),
        (base("hook").spec(hook(json!({"file": file}))), "uses `env` or `file`"),
        (base("path").plugin(file.to_str().unwrap()), "cannot read the host's files"),
        (base("other").plugin("configmap://../x/y"), "not a ConfigMap and a key"),
        (script(base("import"), "export * from './private.js'"), "a Rule object has no files"),
        (
            base("account").spec(json!({"serviceAccountName": format!("{}:host", env.namespace)})),
            "not the name of a service account",
        ),
    ] {
        let name = rule.name().to_owned();
        put(&env.b, rule);
        assert!(!wait_for_message(&env.b, &name, "Failed", words).contains("hunter2"));
    }
}

#[test]
fn only_the_accounts_that_the_host_may_impersonate_can_be_named() {
    let env = Tenancy::new();
    let _host = env.start();
    let rule = on_startup(&env, "named").spec(json!({"serviceAccountName": "deployer"}));

    put(&env.b, rule);

    wait_for_message(&env.b, "named", "Waiting", "the host may not impersonate serviceaccounts named deployer");
    assert_eq!(env.endpoint.accepted(), 0);
}

#[test]
fn a_proxy_that_drops_the_header_lends_nobody_the_hosts_permissions() {
    let env = Tenancy::new();
    let proxy = env.proxy();
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview", "status": {"userInfo": {"username": "admin"}}});
    proxy.inject(
        ALWAYS,
        |request| request.path().ends_with("selfsubjectreviews"),
        Fault::Instead(Response::status(201).json(review)),
    );
    let _host = env.start();

    put(&env.b, env.rule(&env.a, "spy"));

    wait_for_message(&env.b, "spy", "Waiting", "Impersonate-User");
    assert_eq!(proxy.count(|request| request.path().ends_with("configmaps")), 0);
}

#[test]
fn a_kubeconfig_that_impersonates_lends_nobody_its_user() {
    let env = Tenancy::new();
    let mut kubeconfig = env.cluster.kubeconfig();
    kubeconfig["users"][0]["user"] =
        kubeconfig["users"][0]["user"].take().with(json!({"as": "root", "as-groups": ["system:masters"]}));
    env.use_kubeconfig(&kubeconfig);
    let _host = env.start();

    put(&env.b, env.rule(&env.a, "spy"));

    wait_for_message(&env.b, "spy", "Waiting", "may not list or watch configmaps");
}

#[test]
fn a_revoked_permission_stops_the_rule_though_its_watch_is_open() {
    let env = Tenancy::new();
    env.use_kubeconfig(&env.cluster.kubeconfig());
    let _host = env.launch().args(&["--watch-timeout", "1h"]).ready();
    let rule = env.rule(&env.b, "revoked");
    env.run(&env.b, rule.clone());
    env.run(&env.b, env.rule(&env.b, "witness").spec(json!({"serviceAccountName": "witness"})));

    revoke(&env.b, "revoked");

    wait_for_message(&env.b, "revoked", "Waiting", "may not list or watch configmaps");
    env.b.create(config_map("a"));
    env.events_until(&env.b, "witness", "Added a");
    assert_eq!(env.endpoint.accepted(), 1);
    env.grant(&env.b, &rule);
    env.events_until(&env.b, "revoked", "Added a");
}

#[test]
fn a_rule_in_a_file_may_act_as_an_account_too() {
    let env = TestEnv::new();
    env.use_service_account();
    let other = env.other_namespace("other");
    let rule = env.rule("narrow").spec(json!({"serviceAccountName": "narrow"}));
    env.add_rule(rule.clone());
    env.apply_printed_roles("rules");
    let host = env.start();
    env.api.create(config_map("a"));
    env.expect(&host, "narrow", &["Added a"]);

    env.add_rule(rule.watch(json!({"namespaces": [other.namespace()]})));

    wait_until("the refusal", || host.rule("narrow").text("/message").contains(":narrow may not list or watch"));
}

#[test]
fn no_tenant_takes_a_metrics_name_from_another() {
    let env = Tenancy::new();
    let host = start_as_administrator(&env);
    let metric = |tenant: &Api, kind| {
        let action = json!([{"metric": {"name": "depth", "kind": kind, "value": 2}}]);
        env.run(tenant, on_startup(&env, "metric").actions(action));
    };

    metric(&env.b, "histogram");
    metric(&env.a, "gauge");

    let series = |suffix, tenant| format!("kreflex_custom_depth{suffix}{{rule=\"{}\"}}", id(tenant, "metric"));
    wait_until("both series", || {
        [series("", &env.a), series("_sum", &env.b)].map(|name| host.metric(&name)) == [Some(2.0); 2]
    });
    let page = host.get("/metrics").1;
    let checked = Process::run(crate::tools::tool("promtool", &env).args(["check", "metrics"]), &page);
    assert!(!checked.text().contains("parsing error"), "{}", checked.text());
}

#[test]
fn webhooks_are_under_the_rules_own_name() {
    let env = Tenancy::new();
    let hook = |rule: Rule, path: &str| rule.spec(json!({"sources": [{"webhook": {"path": path, "token": "sesame"}}]}));
    let taken = format!("/{}/in", id(&env.b, "taken"));
    env.add_rule(env.own(hook(env.env.rule("file"), &taken)));
    let host = start_as_administrator(&env);
    let path_of_a = format!("/{}/in", id(&env.a, "hook"));
    env.run(&env.a, hook(env.rule(&env.a, "hook"), "/in"));

    env.run(&env.b, hook(env.rule(&env.b, "hook"), &path_of_a));
    put(&env.b, hook(env.rule(&env.b, "dots"), &format!("/../..{path_of_a}")));
    put(&env.b, hook(env.rule(&env.b, "taken"), "/in"));

    wait_for_message(&env.b, "dots", "Failed", "`..`");
    wait_for_message(&env.b, "taken", "Failed", "the host uses the webhook path");
    assert_eq!(wait_for_status(&env.a, "hook", |_| true)["webhookPaths"], json!([path_of_a]));
    let call = |path: &str| crate::webhooks::post(&host, path, crate::webhooks::TOKEN, "");
    assert_eq!([call(&path_of_a), call("/in")], [202, 404]);
    env.endpoint.wait_for_requests(1);
    host.wait_for_queued(&id(&env.a, "hook"), 0);
    assert_eq!((env.endpoint.accepted(), env.endpoint.events(&id(&env.a, "hook")).len()), (1, 1));
}
