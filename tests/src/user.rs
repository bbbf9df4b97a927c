//! Users with limited permissions.

use serde_json::{Value, json};

use crate::api::Api;
use crate::objects::{Json, object, service_account};
use crate::wait::wait_until;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A service account that starts with no permissions.
pub struct User {
    api: Api,
    account: Value,
}

impl User {
    pub fn new(api: &Api, name: &str) -> Self {
        let account = api.create(service_account(name));
        let api = api.clone();
        Self { api, account }
    }

    /// Issues a new bearer token.
    pub fn token(&self) -> String {
        let path = format!("{}/token", self.api.path(&self.account));
        let issued = self.api.request("POST", &path, Some(&json!({"spec": {}})));
        issued.text("/status/token").into()
    }

    /// Grants verbs on a resource of any group in the user's namespace, and waits for them to take effect.
    pub fn grant(&self, verbs: &[&str], resource: &str) {
        let name = self.account.name();
        let namespace = self.api.namespace();
        let role = format!("{name}-{}-{resource}", verbs.join("-"));
        let rules = json!([{"apiGroups": ["*"], "resources": [resource], "verbs": verbs}]);
        self.api.create(object(RBAC, "Role", &role).with(json!({"rules": rules})));
        self.api.create(object(RBAC, "RoleBinding", &role).with(json!({
            "roleRef": {"kind": "Role", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        })));
        let review = object("authorization.k8s.io/v1", "SubjectAccessReview", "").with(json!({
            "spec": {
                "user": format!("system:serviceaccount:{namespace}:{name}"),
                "resourceAttributes": {"namespace": namespace, "resource": resource, "verb": verbs[0]},
            },
        }));
        wait_until("the permission to take effect", || self.api.create(review.clone())["status"]["allowed"] == true);
    }
}
