//! Knows which ConfigMaps the host takes its rules from. Whoever writes one has all of the host's permissions, so they
//! are out of a rule's reach unless its `allow` names them.

mod edit;

use std::collections::BTreeSet;
use std::path::Path;

use parking_lot::Mutex;
use serde_json::Value;

use self::edit::Edit;
use crate::model::object::Object;
use crate::plugin::has_plugin_extension;
use crate::rule::pack::is_pack_file;
use crate::rule::{API_VERSION, LabelSelector, Verb, is_rule_file};

/// They are all in the host's namespace, since it can neither select nor mount a ConfigMap in any other.
#[derive(Default)]
pub struct RuleConfigMaps {
    selector: Option<LabelSelector>,
    selected: Mutex<BTreeSet<String>>,
    /// The mounted ConfigMaps, if the host has been told their names.
    mounted: Vec<String>,
    /// The files that the kubelet has put in the rules directory, or `None` if that is no volume.
    volume_files: Mutex<Option<BTreeSet<String>>>,
}

impl RuleConfigMaps {
    pub fn new(selector: Option<LabelSelector>, mounted: Vec<String>) -> Self {
        Self { selector, mounted, ..Self::default() }
    }

    pub fn set_selected(&self, names: BTreeSet<String>) {
        *self.selected.lock() = names;
    }

    pub fn set_volume_files(&self, names: Option<BTreeSet<String>>) {
        *self.volume_files.lock() = names;
    }

    pub fn includes_name(&self, name: &str) -> bool {
        self.mounted.iter().any(|mounted| mounted == name) || self.selected.lock().contains(name)
    }

    /// A volume does not show which ConfigMaps it is made of. Without their names, they are known by their content.
    pub fn needs_content(&self) -> bool {
        self.mounted.is_empty() && self.volume_files.lock().is_some()
    }

    /// `config_map` must be in the host's namespace.
    pub fn includes(&self, config_map: &Object) -> bool {
        if self.includes_name(&config_map.name) || self.selector.as_ref().is_some_and(|own| own.matches(config_map)) {
            return true;
        }
        if !self.needs_content() {
            return false;
        }
        let keys = Edit::of(&serde_json::from_str(config_map.json()).unwrap_or_default()).keys;
        let has_mounted_file = self.volume_files.lock().iter().flatten().any(|file| keys.contains(file));
        has_mounted_file || config_map.json().contains(API_VERSION)
    }

    /// Whether a manifest or a patch may turn a ConfigMap in the host's namespace into one of them. The answer does not
    /// depend on that ConfigMap, which another write could change meanwhile.
    pub fn may_gain(&self, verb: Verb, body: &Value) -> bool {
        let edit = Edit::of(body);
        let is_loaded =
            |key: &String| is_rule_file(Path::new(key)) || has_plugin_extension(Path::new(key)) || is_pack_file(key);
        if self.needs_content() && (edit.is_opaque || edit.keys.iter().any(is_loaded)) {
            return true;
        }
        let Some(selector) = &self.selector else { return false };
        let labels = edit.labels.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect();
        let creates_match = verb != Verb::Patch && selector.matches_labels(&labels);
        let meets_requirement = edit.is_opaque
            || edit.labels.iter().any(|(key, value)| selector.has_requirement_met_by(key, value.as_deref()))
            || (edit.clears_labels && selector.excludes_any_label());
        creates_match || (verb != Verb::Create && meets_requirement)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labels(labels: Value) -> Value {
        json!({"metadata": {"labels": labels}})
    }

    #[test]
    fn no_series_of_writes_makes_a_config_map_match_the_selector() {
        let maps = RuleConfigMaps::new(Some("rules=true,team=a,!off".parse().unwrap()), Vec::new());
        let operation = |op: &str, path: &str, value: Value| json!([{"op": op, "path": path, "value": value}]);
        for (verb, body, may_gain) in [
            (Verb::Create, labels(json!({"rules": "true", "team": "a"})), true),
            (Verb::Create, labels(json!({"team": "a"})), false),
            (Verb::Apply, labels(json!({"team": "a"})), true),
            (Verb::Apply, labels(json!({"team": "b", "app": "web"})), false),
            (Verb::Patch, labels(json!({"off": null})), true),
            (Verb::Patch, labels(json!({"$patch": "replace"})), true),
            (Verb::Patch, labels(Value::Null), true),
            (Verb::Patch, json!({"data": {"rule.yaml": ""}}), false),
            (Verb::Patch, operation("add", "/metadata/labels/rules", json!("true")), true),
            (Verb::Patch, operation("add", "x/metadata/labels/rules", json!("true")), true),
            (Verb::Patch, operation("replace", "/metadata", labels(json!({}))), true),
            (Verb::Patch, operation("remove", "/metadata/labels/off", Value::Null), true),
            (Verb::Patch, json!([{"op": "copy", "from": "/data/a", "path": "/metadata/labels/rules"}]), true),
            (Verb::Patch, json!([{"op": "move", "from": "/metadata/labels/off", "path": "/data/a"}]), true),
            (Verb::Patch, operation("add", "/metadata/labels/app", json!("web")), false),
            (Verb::Patch, operation("add", "/metadata/annotations/rules", json!("true")), false),
        ] {
            assert_eq!(maps.may_gain(verb, &body), may_gain, "{verb} {body}");
        }
    }

    #[test]
    fn a_volume_of_unknown_config_maps_gets_no_file_that_would_load() {
        let maps = RuleConfigMaps::new(None, Vec::new());
        let rule_file = json!({"binaryData": {"wider.YML": ""}});
        assert!(!maps.may_gain(Verb::Create, &rule_file));

        maps.set_volume_files(Some(BTreeSet::new()));
        assert!(maps.may_gain(Verb::Create, &rule_file));
        assert!(maps.may_gain(Verb::Patch, &json!([{"op": "move", "from": "/data/a", "path": "/data/p.wat"}])));
        assert!(maps.may_gain(Verb::Patch, &json!([{"op": "copy", "from": "/metadata/annotations", "path": "/data"}])));
        assert!(!maps.may_gain(Verb::Create, &json!({"data": {"mode": "fast"}})));
    }
}
