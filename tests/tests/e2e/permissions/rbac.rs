//! `kreflex rbac`

use kreflex_e2e::*;

use super::*;

fn rbac(home: &HomeDir, more: &[&str]) -> Finished {
    home.kreflex(&[&["rbac", "rules", "--service-account", "ops:host"], more].concat())
}

/// Returns the permissions that kubectl reads in the output, as `NAMESPACE GROUP/RESOURCE[NAMES] VERBS` with `-` for the cluster.
fn permissions(printed: Finished) -> Vec<String> {
    let mut kubectl = Cluster::shared().kubectl();
    kubectl.args(["label", "--local", "--filename=-", "--output=json", "read=yes"]);
    let documents = Process::run(&mut kubectl, &printed.succeeds().stdout).succeeds().stdout;
    let words =
        |list: &Value| list.as_array().into_iter().flatten().map(|word| word.text("")).collect::<Vec<_>>().join(",");
    let mut permissions = Vec::new();
    for role in serde_json::Deserializer::from_str(&documents).into_iter::<Value>().map(Result::unwrap) {
        let location = role["metadata"].get("namespace").map_or("-", |name| name.text(""));
        for rule in role["rules"].as_array().into_iter().flatten() {
            let [group, resource, names, verbs] =
                ["apiGroups", "resources", "resourceNames", "verbs"].map(|field| words(&rule[field]));
            permissions.push(format!("{location} {group}/{resource}[{names}] {verbs}"));
        }
    }
    permissions
}

fn permissions_for(rules: impl IntoIterator<Item = Rule>) -> Vec<String> {
    let home = HomeDir::default();
    for rule in rules {
        home.add_rule(rule);
    }
    permissions(rbac(&home, &[]))
}

fn in_shop(name: &str) -> Rule {
    Rule::new(name).watch(json!({"namespaces": ["shop"]}))
}

#[test]
fn a_rule_in_one_namespace_gets_a_role_and_nothing_else() {
    let home = HomeDir::default();
    home.add_rule(in_shop("one"));

    let wanted = r#"---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "kreflex:ops:host"
  namespace: "shop"
rules:
- apiGroups: [""]
  resources: ["configmaps"]
  verbs: ["list", "watch"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "kreflex:ops:host"
  namespace: "shop"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "kreflex:ops:host"
subjects:
- kind: ServiceAccount
  name: "host"
  namespace: "ops""#;
    assert_eq!(rbac(&home, &[]).succeeds().stdout, wanted);
    assert_eq!(rbac(&home, &["--name", "mine"]).stdout, wanted.replace("kreflex:ops:host", "mine"));
}

#[test]
fn each_verb_of_allow_gets_what_it_takes() {
    let entries = [
        json!({"kind": "Secret", "verbs": ["get"]}),
        json!({"kind": "svc", "verbs": ["list"]}),
        json!({"kind": "Job", "verbs": ["create", "delete"]}),
        json!({"kind": "ResourceQuota", "verbs": ["apply"]}),
        json!({"kind": "Deployment", "verbs": ["patch"], "subresources": ["", "scale"]}),
        json!({"kind": "Pod", "verbs": ["patch"], "subresources": ["status"]}),
        json!({"kind": "Lease", "verbs": ["own"]}),
        json!({"kind": "Node", "verbs": ["patch"], "namespaces": null}),
    ];
    let narrowed = entries.map(|entry| json!({"namespaces": ["shop"], "names": ["b", "a"]}).with(entry));

    assert_eq!(
        permissions_for([narrowed.into_iter().fold(in_shop("all"), Rule::allow)]),
        [
            "- /nodes[a,b] patch",
            "shop /configmaps[] list,watch",
            "shop /pods/status[a,b] patch",
            "shop /resourcequotas[a,b] create,patch",
            "shop /secrets[a,b] get",
            "shop /services[] list,watch",
            "shop apps/deployments[a,b] patch",
            "shop apps/deployments/scale[a,b] patch",
            "shop batch/jobs[] create",
            "shop batch/jobs[a,b] delete",
            "shop coordination.k8s.io/leases[] list,watch",
            "shop coordination.k8s.io/leases[a,b] create,delete,patch",
        ]
    );
}

#[test]
fn globs_and_selectors_need_the_cluster_and_nothing_is_granted_twice() {
    let rules = [
        in_shop("narrow").allow(json!({"kind": "Secret", "verbs": ["get"], "names": ["tls-*"], "namespaces": ["a"]})),
        Rule::new("glob").watch(json!({"namespaces": ["team-*", "shop"]})),
        in_shop("selector").watch(json!({"kind": "Pod", "namespaceSelector": "env=prod"})),
    ];
    assert_eq!(
        permissions_for(rules),
        ["- /configmaps[] list,watch", "- /namespaces[] list,watch", "a /secrets[] get", "shop /pods[] list,watch"]
    );
}

#[test]
fn literal_actions_that_stay_beside_their_object_need_no_more() {
    let rule = in_shop("maker").allow(json!({"kind": "Secret", "verbs": ["create"]}));
    let elsewhere = receipt().with(json!({"create": {"object": {"metadata": {"namespace": "${object.data.to}"}}}}));

    let beside = permissions_for([rule.clone().actions(json!([receipt()]))]);
    assert_eq!(beside, ["shop /configmaps[] list,watch", "shop /secrets[] create"]);
    let sources = json!([{"watch": {"kind": "ConfigMap", "namespaces": ["shop"]}}, {"startup": {}}]);
    let at_startup = rule.clone().actions(json!([receipt()])).spec(json!({"sources": sources}));
    for anywhere in [rule.actions(json!([elsewhere])), at_startup] {
        assert_eq!(permissions_for([anywhere]), ["- /secrets[] create", "shop /configmaps[] list,watch"]);
    }
}

#[test]
fn events_are_granted_where_their_objects_are() {
    let note = json!([{"kubeEvent": {"reason": "Seen", "message": "seen"}}]);
    let rules = [in_shop("maps"), Rule::new("nodes").watch(json!({"kind": "Node"}))];
    assert_eq!(
        permissions_for(rules.map(|rule| rule.actions(note.clone()))),
        ["- /nodes[] list,watch", "default /events[] create", "shop /configmaps[] list,watch", "shop /events[] create"]
    );
}

#[test]
fn configmaps_adds_permissions_in_the_hosts_namespace_even_with_no_rules() {
    let home = HomeDir::default();
    assert_eq!(permissions(rbac(&home, &["--configmaps"])), ["ops /configmaps[] list,watch", "ops /events[] create"]);
    rbac(&home, &[]).fails_with_line(&["no rules"]);
}

#[test]
fn an_instance_gets_only_its_own_rules_permissions() {
    let home = HomeDir::default();
    home.add_rule(in_shop("plain"));
    home.add_rule(in_shop("blue").watch(json!({"kind": "Pod"})).label("kreflex.dev/instance", "blue"));

    assert_eq!(permissions(rbac(&home, &["--instance-id", "blue"])), ["shop /pods[] list,watch"]);
    assert_eq!(permissions(rbac(&home, &["--instance-id", ""])), ["shop /configmaps[] list,watch"]);
    assert_eq!(permissions(rbac(&home, &[])).len(), 2);
    home.kreflex(&["check", "rules", "--offline", "--instance-id", "blue"]).succeeds().prints(&["1 rule checked"]);
}

#[test]
fn a_rule_that_needs_no_permissions_gets_no_roles() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("hello").spec(json!({"sources": [{"startup": {}}]})));
    assert_eq!(rbac(&home, &[]).succeeds().prints(&["need no permissions"]).stdout, "");
}

#[test]
fn names_stay_text() {
    let names = ["0x1f", "1_0", "1e3", "a: b #c", "no", "null", "x\"\n- y"];
    let allow = json!({"kind": "Secret", "verbs": ["get"], "namespaces": ["007"], "names": names});
    assert_eq!(permissions_for([in_shop("odd").allow(allow)])[0], format!("007 /secrets[{}] get", names.join(",")));
}

#[test]
fn a_custom_kind_is_looked_up_or_else_guessed_with_a_warning() {
    let env = TestEnv::new();
    let group = env.group();
    env.api.install(crd(&group, "Mouse", "mice").with(json!({"spec": {"scope": "Cluster"}})));
    let watch = json!({"apiVersion": format!("{group}/v1"), "kind": "Mouse"});
    env.add_rule(Rule::new("mice").watch(watch.clone()));
    assert_eq!(permissions(rbac(&env, &[])), [format!("- {group}/mice[] list,watch")]);

    env.add_rule(in_shop("mice").watch(watch));
    rbac(&env, &[]).fails_with_line(&["rule `mice`", "cluster-scoped"]);
    let guessed = rbac(&env, &["--offline"]).prints(&["WARN", &format!("namespaced resource mouses.{group}")]);
    assert_eq!(permissions(guessed), [format!("shop {group}/mouses[] list,watch")]);

    env.add_rule(in_shop("mice").watch(json!({"kind": "Mouse"})));
    rbac(&env, &["--offline"]).fails_with_line(&["rule `mice`", "`Mouse` is not a built-in kind", "`apiVersion`"]);
}

#[test]
fn a_broken_rule_or_a_wrong_call_prints_no_roles() {
    let home = HomeDir::default();
    home.add_rule(in_shop("good"));
    for account in ["host", "Ops:host", "ops:", "ops:a:b"] {
        home.kreflex(&["rbac", "rules", "--service-account", account]).exits(2).prints(&["such as kreflex:host"]);
    }
    rbac(&home, &["--name", "a/b"]).exits(2);

    home.add_rule(in_shop("bad").watch(json!({"namespace": "shop"})));
    assert_eq!(rbac(&home, &[]).fails_with_line(&["bad.yaml", "`namespace`"]).stdout, "");
}
