//! Rules as custom resources. The host runs on what `kreflex rbac --custom-resources` prints, and tenants get what
//! `kreflex rbac --tenant` does.

mod boundary;
mod definition;
mod deletion;
mod plugins;
mod policy;
mod replicas;
mod status;

use std::ops::Deref;

use kreflex_e2e::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ACCOUNT: &str = "kreflex-rules";

/// A host's own namespace, and two tenants. The instance id keeps the Rules of other tests away.
struct Tenancy {
    env: TestEnv,
    a: Api,
    b: Api,
    host_user: User,
}

impl Deref for Tenancy {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.env
    }
}

impl Tenancy {
    fn new() -> Self {
        let tenancy = Self::without_crd(TestEnv::new());
        install_crd(&tenancy);
        tenancy
    }

    fn without_crd(env: TestEnv) -> Self {
        let host_user = env.use_service_account();
        env.apply(&env.kreflex(&["rbac", "--custom-resources", "--service-account", &env.account()]).succeeds().stdout);
        let tenancy = Self { a: env.other_namespace("a"), b: env.other_namespace("b"), host_user, env };
        tenancy.set_policy(json!({"endpoints": [tenancy.endpoint.url()]}));
        tenancy
    }

    /// Gives both tenants this entry.
    fn set_policy(&self, entry: Value) {
        let defaults = json!({"namespaces": [format!("{}-*", self.namespace)], "max": {"timeout": "30s"}});
        self.write_home("policy.yaml", json!({"tenants": [defaults.with(entry)]}).to_string());
    }

    fn launch(&self) -> Launch {
        let flags = ["--custom-resources", "--tenant-policy", "policy.yaml", "--instance-id", &self.namespace];
        self.env.launch().args(&flags)
    }

    fn start(&self) -> Host {
        let host = self.launch().ready();
        wait_until("the Rules to be listed", || host.rule("(Rules)").is_null());
        host
    }

    /// Forwards the events of the tenant's ConfigMaps.
    fn rule(&self, tenant: &Api, name: &str) -> Rule {
        self.own(self.env.rule(name).watch(json!({"namespaces": [tenant.namespace()]})))
    }

    fn own(&self, rule: Rule) -> Rule {
        rule.label("kreflex.dev/instance", &self.namespace)
    }

    /// Applies what `kreflex rbac` prints for the rule, under a name of the rule's own.
    fn grant(&self, tenant: &Api, rule: &Rule) {
        self.write_home("tenant/rule.yaml", rule.to_string());
        let printed = self.kreflex(&["rbac", "tenant", "--tenant", tenant.namespace(), "--name", rule.name()]);
        kubectl(self, &["apply", "-f", "-"], &printed.succeeds().stdout).succeeds();
    }

    /// Creates the Rule with its permissions, and waits until it is Ready.
    #[track_caller]
    fn run(&self, tenant: &Api, rule: Rule) {
        let name = rule.name().to_owned();
        self.grant(tenant, &rule);
        put(tenant, rule);
        wait_for_state(tenant, &name, "Running");
    }

    /// Waits until the Rule has forwarded this event, and returns the summaries of all that it has.
    #[track_caller]
    fn events_until(&self, tenant: &Api, rule: &str, last: &str) -> Vec<String> {
        self.endpoint.wait_for(&id(tenant, rule), last);
        self.endpoint.events(&id(tenant, rule)).iter().map(summary).collect()
    }
}

pub fn install_crd(env: &TestEnv) {
    let crd = env.kreflex(&["crd"]).succeeds().stdout;
    kubectl(env, &["apply", "--server-side", "-f", "-"], &crd).succeeds();
    wait_until("Rules to be served", || {
        matches!(env.api.send("GET", "/apis/kreflex.dev/v1/rules?limit=1", None), Ok((200, _)))
    });
}

fn kubectl(env: &TestEnv, arguments: &[&str], input: &str) -> Finished {
    Process::run(env.cluster.kubectl().args(arguments), input)
}

fn id(tenant: &Api, rule: &str) -> String {
    format!("{}/{rule}", tenant.namespace())
}

fn rule_object(name: &str) -> Value {
    object("kreflex.dev/v1", "Rule", name)
}

/// Creates the Rule, or replaces its `spec`.
#[track_caller]
fn put(tenant: &Api, rule: Rule) {
    let rule = rule.object();
    wait_until("a write with no conflict", || match tenant.get(&rule) {
        None => !tenant.create(rule.clone()).is_null(),
        Some(mut current) => {
            current["spec"] = rule["spec"].clone();
            let (status, response) = tenant.send("PUT", &tenant.path(&rule), Some(&current)).unwrap();
            assert!(matches!(status, 200 | 409), "{response}");
            status == 200
        }
    });
}

/// Waits until the status of the Rule's latest generation satisfies `is_wanted`, and returns it.
#[track_caller]
fn wait_for_status(tenant: &Api, rule: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("the status of {}", id(tenant, rule)), || {
        let mut found = tenant.get(&rule_object(rule))?;
        let is_current = found["status"]["observedGeneration"] == found["metadata"]["generation"];
        (is_current && is_wanted(&found["status"])).then(|| found["status"].take())
    })
}

/// Returns the message.
#[track_caller]
fn wait_for_state(tenant: &Api, rule: &str, state: &str) -> String {
    wait_for_status(tenant, rule, |status| status["state"] == state).text("/message").to_owned()
}

#[track_caller]
fn wait_for_message(tenant: &Api, rule: &str, state: &str, words: &str) -> String {
    let is_wanted = |status: &Value| status["state"] == state && status.text("/message").contains(words);
    wait_for_status(tenant, rule, is_wanted).text("/message").to_owned()
}

fn revoke(tenant: &Api, rule: &str) {
    tenant.delete(&object(RBAC, "RoleBinding", rule));
}

fn script(rule: Rule, text: &str) -> Rule {
    rule.spec(json!({"triggers": [{"script": text}]}))
}
