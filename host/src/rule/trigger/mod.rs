//! A rule's triggers, and the identity that each keeps from one version of the rule to the next.

mod table;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::table::TriggerTable;
use super::cel::Expression;
use super::{Literal, PluginUse};
use crate::plugin::oci::Reference;
use crate::util::digest;

/// How many of a trigger's values are remembered, to compare it with a later version's triggers.
const MAX_SAMPLED_VALUES: usize = 64;

#[derive(Clone)]
pub struct Trigger {
    pub kind: TriggerKind,
    pub when: Option<Arc<Expression>>,
    pub is_independent: bool,
    pub identity: TriggerIdentity,
    description: Description,
}

#[derive(Clone)]
pub enum TriggerKind {
    Actions(Arc<[Literal]>),
    Plugin(PluginUse),
}

/// What a trigger's progress, timers, reads and idempotency keys are stored under. It has no `/`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TriggerId(Arc<str>);

/// Assigned by a [`TriggerTable`]. This type is **stored**.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TriggerIdentity {
    pub id: TriggerId,
    /// Changes when it is in doubt that the trigger is still the same one. It then runs again for pending events.
    pub revision: String,
    /// What the names of the trigger's inventories are derived from.
    inventory: [String; 2],
}

/// What a trigger is recognised by in a later version. This type is **stored**.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Description {
    name: Option<String>,
    /// A digest of all that the trigger's text says, except its name and `independent`.
    content: String,
    /// The plugin's path, or its OCI repository.
    plugin: Option<String>,
    /// Checksums of some of its values, each with the name of its field.
    values: Vec<u32>,
}

impl Trigger {
    pub(super) fn new(name: Option<String>, kind: TriggerKind, when: Option<Expression>, is_independent: bool) -> Self {
        let (mut text, plugin) = match &kind {
            TriggerKind::Actions(literals) => {
                (json!({"actions": literals.iter().map(Literal::written).collect::<Vec<_>>()}), None)
            }
            TriggerKind::Plugin(PluginUse { inline: Some(text), config, .. }) => {
                (json!({"script": text.lines().collect::<Vec<_>>(), "config": config}), None)
            }
            TriggerKind::Plugin(used) => {
                let config: Value = serde_json::from_str(&used.config).unwrap_or_default();
                let plugin = used.path.parse::<Reference>().map_or_else(|_| used.path.clone(), |oci| oci.repository());
                (json!({"plugin": used.path, "config": config}), Some(plugin))
            }
        };
        if let Some(when) = &when {
            text["when"] = when.source().into();
        }
        text.sort_all_objects();
        let mut values = Vec::new();
        sample_values("", &text, &mut values);
        let description = Description { name, content: digest::id(&[&text.to_string()]), plugin, values };
        Self { kind, when: when.map(Arc::new), is_independent, identity: TriggerIdentity::default(), description }
    }

    pub fn id(&self) -> &TriggerId {
        &self.identity.id
    }

    /// Names the inventory of one of the trigger's `own` sets.
    pub fn inventory_id(&self, set: Option<&str>) -> String {
        let [first, second] = &self.identity.inventory;
        digest::id(&[first, second, set.unwrap_or_default()])
    }

    /// A plugin has none.
    pub(super) fn literals(&self) -> &[Literal] {
        if let TriggerKind::Actions(literals) = &self.kind { literals } else { &[] }
    }

    pub fn may_own(&self) -> bool {
        match &self.kind {
            TriggerKind::Actions(literals) => literals.iter().any(|literal| literal.written().get("own").is_some()),
            TriggerKind::Plugin(_) => true,
        }
    }

    fn plugin_path(&self) -> Option<&str> {
        if let TriggerKind::Plugin(PluginUse { path, inline: None, .. }) = &self.kind { Some(path) } else { None }
    }
}

fn sample_values(field: &str, value: &Value, found: &mut Vec<u32>) {
    if found.len() >= MAX_SAMPLED_VALUES {
        return;
    }
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                found.push(crc32fast::hash(name.as_bytes()));
                sample_values(name, value, found);
                found.truncate(MAX_SAMPLED_VALUES);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| sample_values(field, item, found)),
        _ => found.push(crc32fast::hash(format!("{field}={value}").as_bytes())),
    }
}

impl TriggerId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TriggerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
