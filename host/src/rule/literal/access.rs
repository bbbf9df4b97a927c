//! Refuses a literal action that the rule's `allow` or `endpoints` can never cover, whatever its expressions give.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::contract::Http;
use crate::model::kinds::{self, Resource};
use crate::rule::cel::Template;
use crate::rule::http_request::check_http;
use crate::rule::{Allow, Endpoint, RuleError, Verb};

/// What a rule's actions may reach.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub allow: &'a [Allow],
    pub endpoints: &'a BTreeMap<String, Endpoint>,
}

/// One write. A field is `None` if only an event decides it.
struct Write<'a> {
    verb: Verb,
    api_version: Option<&'a str>,
    kind: Option<&'a str>,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
    /// Empty for the object itself.
    subresource: Option<&'a str>,
}

impl Access<'_> {
    pub(super) fn check(self, action: &Template) -> Result<(), RuleError> {
        if let Some(http) = action.field("http") {
            return self.check_http(http);
        }
        match writes_of(action).into_iter().find(|write| !self.allow.iter().any(|entry| write.may_be_covered_by(entry)))
        {
            Some(write) => Err(write.not_covered()),
            None => Ok(()),
        }
    }

    fn check_http(self, http: &Template) -> Result<(), RuleError> {
        let Some(endpoint) = text_in(http, "endpoint") else { return Ok(()) };
        if !self.endpoints.contains_key(endpoint) {
            let known: Vec<_> = self.endpoints.keys().map(String::as_str).collect();
            let mut error = RuleError::unknown("endpoint", endpoint, &known);
            if let Some(hint) = &mut error.hint {
                if !hint.ends_with('?') {
                    hint.push('.');
                }
                hint.push_str(" Endpoints are declared under `spec.endpoints`.");
            }
            return Err(error);
        }
        let headers = match http.field("headers") {
            Some(Template::Map(headers)) => &headers[..],
            _ => &[],
        };
        // An expression alone may be an empty optional, which leaves its key out.
        let sent = headers.iter().filter(|(_, value)| !matches!(value, Template::Whole(_)));
        let fixed = Http {
            endpoint: endpoint.to_owned(),
            method: text_in(http, "method").map(str::to_owned),
            path: text_in(http, "path").map(str::to_owned),
            headers: sent
                .map(|(name, value)| (name.clone(), value.fixed_text().unwrap_or_default().to_owned()))
                .collect(),
            ..Http::default()
        };
        check_http(self.endpoints, &fixed).map(drop).map_err(RuleError::invalid)
    }
}

fn text_in<'a>(map: &'a Template, field: &str) -> Option<&'a str> {
    map.field(field)?.fixed_text().filter(|text| !text.is_empty())
}

fn writes_of(action: &Template) -> Vec<Write<'_>> {
    let Template::Map(fields) = action else { return Vec::new() };
    let Some((name, body)) = fields.first() else { return Vec::new() };
    let write = |verb, field| {
        let manifest = body.field(field);
        Write::new(
            verb,
            manifest,
            if field == "target" { manifest } else { manifest.and_then(|object| object.field("metadata")) },
        )
    };
    match name.as_str() {
        "create" => vec![write(Verb::Create, "object")],
        "apply" => vec![write(Verb::Apply, "object")],
        "delete" => vec![write(Verb::Delete, "target")],
        "patch" => {
            let subresource = match (body, body.field("subresource")) {
                (Template::Map(_), None | Some(Template::Fixed(Value::Null))) => Some(""),
                (_, written) => written.and_then(Template::fixed_text),
            };
            vec![Write { subresource, ..write(Verb::Patch, "target") }]
        }
        "evict" => match body.field("targets") {
            Some(Template::List(pods)) if !pods.is_empty() => {
                pods.iter().map(|pod| Write::new(Verb::Evict, Some(pod), Some(pod))).collect()
            }
            Some(Template::List(_)) => Vec::new(),
            _ => vec![Write { api_version: Some("v1"), kind: Some("Pod"), ..Write::new(Verb::Evict, None, None) }],
        },
        "own" => {
            let Some(Template::List(objects)) = body.field("objects") else { return Vec::new() };
            let written_out = objects.iter().filter(|object| matches!(object, Template::Map(_)));
            written_out.map(|object| Write::new(Verb::Own, Some(object), object.field("metadata"))).collect()
        }
        _ => Vec::new(),
    }
}

impl<'a> Write<'a> {
    fn new(verb: Verb, typed: Option<&'a Template>, named: Option<&'a Template>) -> Self {
        let text = |map: Option<&'a Template>, field| text_in(map?, field);
        Self {
            verb,
            api_version: text(typed, "apiVersion"),
            kind: text(typed, "kind"),
            namespace: text(named, "namespace"),
            name: text(named, "name"),
            subresource: None,
        }
    }

    fn may_be_covered_by(&self, entry: &Allow) -> bool {
        let has_subresource = |name: &str| match entry.subresources.as_slice() {
            [] => name.is_empty(),
            listed => listed.iter().any(|allowed| allowed == name),
        };
        entry.verbs.contains(&self.verb)
            && self.may_have_kind_of(entry)
            && self.namespace.is_none_or(|namespace| entry.namespaces.matches(namespace))
            && self.name.is_none_or(|name| entry.names.matches(name))
            && self.subresource.is_none_or(has_subresource)
    }

    fn may_have_kind_of(&self, entry: &Allow) -> bool {
        let group = self.api_version.map(kinds::group_of);
        if entry.api_version().zip(group).is_some_and(|(allowed, group)| kinds::group_of(allowed) != group) {
            return false;
        }
        let (Some(api_version), Some(kind)) = (self.api_version, self.kind) else { return true };
        let resource = Resource::assume(api_version, kind, true);
        if resource.has_name(&entry.kind) {
            return true;
        }
        // Only the cluster knows a custom kind's plural and short names. Those are written in lower case, or are short,
        // or begin as the kind does.
        let is_custom = |api_version, kind| kinds::builtin_named(api_version, kind).is_none();
        let start = |name: &str| name.to_lowercase().chars().take(3).collect::<String>();
        let may_be_other_name = |name: &str| name.len() <= 4 || !name.starts_with(char::is_uppercase);
        is_custom(Some(api_version), kind)
            && is_custom(entry.api_version(), &entry.kind)
            && (may_be_other_name(&entry.kind) || may_be_other_name(kind) || start(&entry.kind) == start(kind))
    }

    fn not_covered(&self) -> RuleError {
        let Self { verb, .. } = self;
        let kind = self.kind.unwrap_or("KIND");
        let mut target = self.kind.unwrap_or("any kind").to_owned();
        let mut entry = self.api_version.map(|version| format!("apiVersion: {version}, ")).unwrap_or_default();
        entry += &format!("kind: {kind}, verbs: [{verb}]");
        target.extend(self.name.map(|name| format!(" {name}")));
        target.extend(self.namespace.map(|namespace| format!(" in the namespace {namespace}")));
        if let Some(subresource) = self.subresource.filter(|name| !name.is_empty()) {
            target = format!("the {subresource} of {target}");
            entry += &format!(", subresources: [{subresource}]");
        }
        RuleError::invalid(format!("the rule's `allow` does not cover {verb} on {target}"))
            .with_hint(format!("if that is meant, add {{{entry}}}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn error_of(allow: &Value, action: &Value) -> Option<String> {
        let allow: Vec<Allow> = serde_json::from_value(json!([allow])).unwrap();
        let endpoints =
            serde_json::from_value(json!({"chat": {"url": "https://chat.test", "headers": {"X-Key": "k"}}})).unwrap();
        let checked = Access { allow: &allow, endpoints: &endpoints }.check(&Template::compile(action).unwrap());
        checked.err().map(|error| error.message)
    }

    #[test]
    fn a_write_is_refused_only_if_no_event_can_get_it_allowed() {
        let patch = |api_version: &str, kind: &str, namespace: &str, name: &str| json!({"patch": {"target": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name}}});
        let pods = json!({"kind": "po", "verbs": ["patch"], "namespaces": ["team-*"], "names": ["web"]});
        let status = json!({"kind": "Pod", "verbs": ["patch"], "subresources": ["status"]});
        let custom = |kind: &str| json!({"kind": kind, "verbs": ["patch"]});
        for (allow, action, is_covered) in [
            (&pods, patch("v1", "Pod", "team-a", "web"), true),
            (&pods, patch("${'v1'}", "${'Pod'}", "${'a'}", "${'b'}"), true),
            (&pods, json!({"patch": "${object}"}), true),
            (&pods, json!({"own": {"objects": "${[]}"}}), true),
            (&pods, patch("v1", "Secret", "team-a", "web"), false),
            (&pods, patch("v1", "Pod", "other", "web"), false),
            (&pods, patch("v1", "Pod", "team-a", "db"), false),
            (&pods, json!({"delete": {"target": "${object}"}}), false),
            (&pods, json!({"own": {"objects": [{"apiVersion": "v1", "kind": "Pod"}]}}), false),
            (&status, patch("v1", "Pod", "a", "b"), false),
            (&status, json!({"patch": {"target": "${object}", "subresource": "status"}}), true),
            (&status, json!({"patch": {"target": "${object}", "subresource": "resize"}}), false),
            (&custom("xrd"), patch("a.test/v1", "CompositeResourceDefinition", "", "a"), true),
            (&custom("Octopi"), patch("a.test/v1", "Octopus", "", "a"), true),
            (&custom("Gadget"), patch("a.test/v1", "Widget", "", "a"), false),
            (&custom("Pod"), patch("a.test/v1", "Widget", "", "a"), false),
            (&pods, json!({"http": {"endpoint": "chat", "path": "/${'a'}", "headers": {"X-Other": "1"}}}), true),
            (&pods, json!({"http": {"endpoint": "chat", "path": "../admin"}}), false),
            (&pods, json!({"http": {"endpoint": "chat", "headers": {"x-key": "mine"}}}), false),
        ] {
            assert_eq!(error_of(allow, &action).is_none(), is_covered, "{action} under {allow}");
        }
        let message = error_of(&pods, &patch("v1", "Pod", "other", "web")).unwrap();
        assert_eq!(message, "the rule's `allow` does not cover patch on Pod web in the namespace other");
    }
}
