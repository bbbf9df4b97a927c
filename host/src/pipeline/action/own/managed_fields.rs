//! Edits an object's `managedFields`. A server-side apply removes a field only if no other manager has it, so to make
//! the server remove a field, we first become its only manager.

use serde_json::{Map, Value, json};

/// One set of fields, in the server's `fieldsV1` encoding: a tree in which an empty map marks a member, and the key
/// `.` marks a member that also has members below it.
type FieldSet = Map<String, Value>;

pub struct ManagedFields {
    ours: Value,
    others: Vec<Value>,
    has_changed: bool,
}

impl ManagedFields {
    /// `manager` is ours, and applies objects of this `api_version`.
    pub fn of(metadata: &Value, manager: &str, api_version: &str) -> Self {
        let mut others = metadata["managedFields"].as_array().cloned().unwrap_or_default();
        let ours = others.extract_if(.., |entry| entry["manager"] == manager && entry["operation"] == "Apply").next();
        let ours = ours.unwrap_or_else(|| {
            json!({"manager": manager, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": {}})
        });
        Self { ours, others, has_changed: false }
    }

    pub fn our_fields(&self) -> &Value {
        &self.ours["fieldsV1"]
    }

    /// Returns the managers, other than ours, that apply the object.
    pub fn other_appliers(&self) -> impl Iterator<Item = &str> {
        self.others.iter().filter(|entry| entry["operation"] == "Apply").filter_map(|entry| entry["manager"].as_str())
    }

    /// Makes us the only manager of the fields that we have.
    pub fn stop_sharing(&mut self) {
        let Some(ours) = self.ours["fieldsV1"].as_object() else { return };
        for theirs in self.others.iter_mut().filter_map(fields_of) {
            self.has_changed |= subtract(theirs, ours);
        }
    }

    /// Takes all the fields that the managers for which `is_wanted` holds have applied.
    pub fn take_applied_by(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.take(|entry, _| entry["operation"] == "Apply" && entry["manager"].as_str().is_some_and(&is_wanted));
    }

    /// Takes every field outside `metadata` and `status`.
    pub fn take_content(&mut self) {
        self.take(|_, field| field != "f:metadata" && field != "f:status");
    }

    /// Takes the keys of a Secret's `data` that we have set through `stringData`.
    pub fn take_string_data(&mut self) {
        let Some(ours) = fields_of(&mut self.ours) else { return };
        if let Some(keys) = ours.remove("f:stringData") {
            merge(ours, FieldSet::from_iter([("f:data".to_owned(), keys)]));
            self.has_changed = true;
        }
    }

    /// `is_wanted` is given a manager's entry and one of its top-level fields.
    fn take(&mut self, is_wanted: impl Fn(&Value, &str) -> bool) {
        let Some(ours) = fields_of(&mut self.ours) else { return };
        for entry in &mut self.others {
            let all = fields_of(entry).map(std::mem::take).unwrap_or_default();
            let (taken, left): (FieldSet, FieldSet) = all.into_iter().partition(|(field, _)| is_wanted(entry, field));
            entry["fieldsV1"] = left.into();
            self.has_changed |= !taken.is_empty();
            merge(ours, taken);
        }
    }

    /// Returns the new `managedFields`, unless nothing has changed.
    pub fn into_change(self) -> Option<Vec<Value>> {
        let others = self.others.into_iter().filter(|entry| entry["fieldsV1"] != json!({}));
        self.has_changed.then(|| others.chain([self.ours]).collect())
    }
}

fn fields_of(entry: &mut Value) -> Option<&mut FieldSet> {
    entry.get_mut("fieldsV1")?.as_object_mut()
}

fn merge(into: &mut FieldSet, from: FieldSet) {
    for (element, below) in from {
        let Value::Object(below) = below else { continue };
        let Some(Value::Object(existing)) = into.get_mut(&element) else {
            into.insert(element, below.into());
            continue;
        };
        if existing.is_empty() != below.is_empty() {
            existing.insert(".".into(), json!({}));
        }
        merge(existing, below);
    }
}

/// Returns whether anything was removed.
fn subtract(from: &mut FieldSet, members: &FieldSet) -> bool {
    let mut has_changed = false;
    from.retain(|element, below| {
        let (Some(below), Some(Value::Object(removed))) = (below.as_object_mut(), members.get(element)) else {
            return true;
        };
        if below.is_empty() {
            let is_member = removed.is_empty() || removed.contains_key(".");
            has_changed |= is_member;
            return !is_member;
        }
        has_changed |= subtract(below, removed);
        !below.is_empty()
    });
    has_changed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns each manager's fields after `edit`.
    fn after(edit: fn(&mut ManagedFields)) -> Option<Value> {
        let entry =
            |manager, operation, fields| json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        let metadata = json!({"managedFields": [
            entry("tool", "Update", json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:metadata": {"f:labels": {}}})),
            entry("old", "Apply", json!({"f:data": {"f:c": {}}})),
            entry("us", "Apply", json!({"f:data": {"f:a": {}}})),
        ]});
        let mut fields = ManagedFields::of(&metadata, "us", "v1");
        edit(&mut fields);
        Some(
            fields
                .into_change()?
                .iter()
                .map(|entry| (entry["manager"].as_str().unwrap(), entry["fieldsV1"].clone()))
                .collect(),
        )
    }

    #[test]
    fn fields_move_to_us_and_none_is_left_without_a_manager() {
        assert_eq!(after(|fields| fields.take_string_data()), None);
        let sole = after(ManagedFields::stop_sharing).unwrap();
        assert_eq!(sole["tool"]["f:data"], json!({".": {}, "f:b": {}}));
        let inherited = after(|fields| fields.take_applied_by(|_| true)).unwrap();
        assert_eq!((&inherited["us"], &inherited["old"]), (&json!({"f:data": {"f:a": {}, "f:c": {}}}), &Value::Null));
        assert_eq!(
            after(ManagedFields::take_content).unwrap(),
            json!({"tool": {"f:metadata": {"f:labels": {}}}, "us": {"f:data": {".": {}, "f:a": {}, "f:b": {}, "f:c": {}}}})
        );
    }
}
