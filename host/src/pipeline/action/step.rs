//! An action that has been checked and is ready to be performed.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::k8s::ObjectRef;
use crate::model::contract::{
    Action, Apply, Create, Delete, Evict, Http, KubeEvent, Log, Metric, Own, Patch, SetState, Target,
};
use crate::model::event::Event;
use crate::model::object::Object;

#[derive(Clone, Debug)]
pub struct Step {
    /// The idempotency key. It stands for the event, the trigger and the action, and is the same on every attempt.
    pub key: String,
    pub operation: Operation,
}

/// An [`Action`] with its kinds resolved, and its namespaces and names filled in.
#[derive(Clone, Debug)]
pub enum Operation {
    /// A generated name is derived from the step's key, so an object that has it can only be ours.
    Create {
        action: Create,
        target: ObjectRef,
        has_generated_name: bool,
    },
    Apply {
        action: Apply,
        target: ObjectRef,
    },
    Patch {
        action: Patch,
        target: ObjectRef,
    },
    Delete {
        action: Delete,
        target: ObjectRef,
    },
    Evict(Vec<Eviction>),
    Own {
        action: Own,
        children: Vec<ListedChild>,
    },
    KubeEvent {
        action: KubeEvent,
        involved: Arc<Object>,
    },
    Http(Http),
    SetState(SetState),
    Metric(Metric),
    Log(Log),
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: ObjectRef,
    pub uid: Option<String>,
}

impl Eviction {
    pub fn target(&self) -> Target {
        let ObjectRef { resource, namespace, name } = self.pod.clone();
        Target {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace,
            name,
            uid: self.uid.clone(),
        }
    }
}

/// One of an `own` action's objects, in one namespace.
#[derive(Clone, Debug)]
pub struct ListedChild {
    pub target: ObjectRef,
    /// The index into the action's `objects`.
    pub(super) object: usize,
}

impl ListedChild {
    pub fn manifest(&self, action: &Own) -> Value {
        let mut manifest = action.objects[self.object].clone();
        if let Some(namespace) = &self.target.namespace {
            manifest["metadata"]["namespace"] = json!(namespace);
        }
        manifest
    }
}

impl Step {
    pub fn is_own(&self) -> bool {
        matches!(self.operation, Operation::Own { .. })
    }

    /// Whether the step changes anything outside the host, apart from its log.
    pub fn is_external(&self) -> bool {
        !matches!(self.operation, Operation::SetState(_) | Operation::Metric(_) | Operation::Log(_))
    }

    /// Returns the steps that this one is performed as, if it has any. Each succeeds or fails by itself.
    pub fn parts(&self) -> Option<impl Iterator<Item = Self>> {
        let Operation::Evict(evictions) = &self.operation else { return None };
        Some(evictions.iter().map(|eviction| Self {
            key: format!("{}/{}", self.key, eviction.pod),
            operation: Operation::Evict(vec![eviction.clone()]),
        }))
    }

    pub fn to_action(&self) -> Action {
        match self.operation.clone() {
            Operation::Create { action, .. } => Action::Create(action),
            Operation::Apply { action, .. } => Action::Apply(action),
            Operation::Patch { action, .. } => Action::Patch(action),
            Operation::Delete { action, .. } => Action::Delete(action),
            Operation::Evict(evictions) => {
                Action::Evict(Evict { targets: evictions.iter().map(Eviction::target).collect() })
            }
            Operation::Own { action, .. } => Action::Own(action),
            Operation::KubeEvent { action, .. } => Action::KubeEvent(action),
            Operation::Http(action) => Action::Http(action),
            Operation::SetState(action) => Action::SetState(action),
            Operation::Metric(action) => Action::Metric(action),
            Operation::Log(action) => Action::Log(action),
        }
    }

    /// The line that a dry run prints.
    pub fn to_json(&self, event: &Event) -> Value {
        json!({"rule": event.rule, "event": event.id, "type": event.type_, "object": event.subject(), "action": self.to_action()})
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.operation {
            Operation::Create { target, .. } => write!(f, "create {target}"),
            Operation::Apply { target, .. } => write!(f, "apply {target}"),
            Operation::Patch { target, .. } => write!(f, "patch {target}"),
            Operation::Delete { target, .. } => write!(f, "delete {target}"),
            Operation::Evict(evictions) => match evictions.as_slice() {
                [eviction] => write!(f, "evict {}", eviction.pod),
                all => write!(f, "evict {} Pods", all.len()),
            },
            Operation::Own { .. } => f.write_str("own"),
            Operation::KubeEvent { action, .. } => write!(f, "kubeEvent {}", action.reason),
            Operation::Http(action) => write!(f, "http {}", action.endpoint),
            Operation::SetState(_) => f.write_str("setState"),
            Operation::Metric(_) => f.write_str("metric"),
            Operation::Log(_) => f.write_str("log"),
        }
    }
}
