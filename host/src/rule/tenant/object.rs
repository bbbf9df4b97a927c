//! Reads a Rule object as the same text would be read from a file.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Ceilings, Tenant};
use crate::model::names::RuleAccount;
use crate::model::object::LAST_APPLIED;
use crate::rule::plugin_files::PluginFiles;
use crate::rule::reader::read_rule;
use crate::rule::yaml::Document;
use crate::rule::{ConfigMapFiles, Diagnostic, ErrorCode, ParsedRule, RuleError, RuleFiles};
use crate::util::{json, panics};

/// Stands where the path of a rule's file does.
pub fn file_of(rule: &str) -> PathBuf {
    format!("Rule {rule}").into()
}

/// Returns the parts of a Rule object that decide what its rule does. Unknown fields stay, so that they are refused.
pub fn document_of(mut object: Value) -> Value {
    let Some(fields) = object.as_object_mut() else { return object };
    fields.remove("status");
    let metadata = fields.remove("metadata").unwrap_or_default();
    fields.insert("metadata".into(), json!({"name": metadata["name"], "namespace": metadata["namespace"]}));
    // Client-side apply drops nulls, which may remove a label in a patch or show a template's gap. Its own record has them.
    let applied = metadata["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    let applied: &Value = &applied.unwrap_or(Value::Null)["spec"];
    let stripped = without_nulls(applied);
    if let Some(spec) = fields.get_mut("spec").filter(|spec| stripped != *applied && without_nulls(spec) == stripped) {
        spec.clone_from(applied);
    }
    object
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(name, field)| (name.clone(), without_nulls(field))).collect()
        }
        scalar => scalar.clone(),
    }
}

/// `document` is from [`document_of`]. `config_map` returns the ConfigMaps that its plugins are in.
pub fn read_object(
    mut document: Value,
    tenant: &Arc<Tenant>,
    config_map: impl FnMut(Option<&RuleAccount>, &str) -> Option<Result<ConfigMapFiles, RuleError>>,
) -> Result<ParsedRule, Diagnostic> {
    let name = format!("{}/{}", tenant.namespace, document["metadata"]["name"].as_str().unwrap_or_default());
    let file = file_of(&name);
    let read = || {
        json::check_depth(&document).map_err(|cause| Diagnostic::in_file(&file, RuleError::invalid(cause)))?;
        if let Some(policy) = tenant.policy() {
            lower_defaults(&mut document, policy.max);
        }
        let mut tree = NoFiles(config_map);
        read_rule(&Document::of_object(&file, &document), &mut PluginFiles::new(&mut tree), Some(tenant))
    };
    let panicked = |panicked| Err(Diagnostic::in_file(&file, RuleError::new(ErrorCode::UnreadableFile, panicked)));
    panics::contain(read).unwrap_or_else(panicked).map_err(|error| error.for_rule(&name))
}

/// A rule that sets no limit gets the ceiling, if that is below the default.
fn lower_defaults(document: &mut Value, max: Ceilings) {
    let default = Ceilings::default();
    let lowered = [
        (max.timeout.0 < default.timeout.0).then(|| ("limits", "timeout", json!(max.timeout))),
        (max.memory.0 < default.memory.0).then(|| ("limits", "memory", json!(max.memory.0.to_string()))),
        (max.concurrency < default.concurrency).then(|| ("delivery", "concurrency", json!(max.concurrency))),
    ];
    let Some(spec) = document.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    for (section, field, value) in lowered.into_iter().flatten() {
        if spec[section].is_null() {
            spec[section] = json!({});
        }
        if let Some(fields) = spec[section].as_object_mut() {
            fields.entry(field).or_insert(value);
        }
    }
}

/// A tree with ConfigMaps, and none of the host's files.
struct NoFiles<F>(F);

impl<F: FnMut(Option<&RuleAccount>, &str) -> Option<Result<ConfigMapFiles, RuleError>>> RuleFiles for NoFiles<F> {
    fn rule_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn contains(&self, _: &std::path::Path) -> bool {
        false
    }

    fn why_outside(&self) -> &'static str {
        "a Rule object has no files; put the script and its imports in a ConfigMap"
    }

    fn read(&mut self, _: &std::path::Path, _: usize) -> std::io::Result<bytes::Bytes> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn config_map(&mut self, account: Option<&RuleAccount>, name: &str) -> Option<Result<ConfigMapFiles, RuleError>> {
        self.0(account, name)
    }
}
