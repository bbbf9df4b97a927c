//! Rules and entries for the pipeline's unit tests.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::journal::Entry;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::object::Object;
use crate::plugin::Runtime;
use crate::rule::{self, Rule, RuleDirectory};

/// A runtime is slow to set up, and these rules have no plugins.
static RUNTIME: LazyLock<Arc<Runtime>> = LazyLock::new(|| Runtime::new(None).unwrap());

/// Loads the rule `r`, which watches Pods, from a file. `spec` replaces fields of a spec with one trigger.
pub async fn rule(spec: Value) -> Rule {
    let mut whole = json!({"sources": [{"watch": {"kind": "Pod"}}], "triggers": triggers(1)});
    json_patch::merge(&mut whole, &spec);
    let document = json!({"apiVersion": "kreflex.dev/v1", "kind": "Rule", "metadata": {"name": "r"}, "spec": whole});
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("rule.yaml"), document.to_string()).unwrap();
    let mut scan = rule::scan(&mut RuleDirectory::open(directory.path()).unwrap());
    assert_eq!(scan.errors, []);
    scan.rules.remove(0).load(&RUNTIME).await.unwrap()
}

pub fn triggers(count: usize) -> Value {
    json!(vec![json!({"actions": [{"log": {"message": "hello"}}]}); count])
}

pub fn pod(name: &str, resource_version: u32) -> Value {
    let metadata = json!({"name": name, "uid": format!("uid-{name}"), "resourceVersion": resource_version.to_string()});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
}

pub fn object(json: &Value) -> Object {
    Object::parse(&json.to_string()).unwrap()
}

/// An entry of the rule `r`. Its key is the Pod's name, and its event's id is `NAME@VERSION`.
pub fn entry(type_: EventType, name: &str, resource_version: u32) -> Entry {
    let event = Event {
        id: format!("{name}@{resource_version}"),
        type_,
        rule: "r".into(),
        source: "Pod".into(),
        object: Some(Arc::new(object(&pod(name, resource_version)))),
        ..Event::default()
    };
    Entry { key: name.to_owned(), ..Entry::detached(event) }
}
