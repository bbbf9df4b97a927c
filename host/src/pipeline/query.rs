//! Answers a plugin's queries, within what its rule allows.

use std::collections::BTreeMap;

use crate::k8s::{Selection, check_segment};
use crate::model::contract::{Http, ListQuery, Query, Target};
use crate::model::failure::{Failure, FailureKind};
use crate::model::object::Object;
use crate::pipeline::action;
use crate::pipeline::context::EventContext;
use crate::plugin::QueryHandler;
use crate::rule::{Access, FieldSelector, LabelSelector, Verb};
use crate::util::text;

/// The most that a list may answer with.
const LARGEST_LIST: usize = 32 << 20;

pub fn check_list_size(bytes: usize) -> Result<(), Failure> {
    match bytes > LARGEST_LIST {
        true => Err(Failure::invalid(format!(
            "the list is larger than the limit of {} MiB; narrow it with a selector",
            LARGEST_LIST >> 20
        ))),
        false => Ok(()),
    }
}

#[async_trait::async_trait]
impl QueryHandler for EventContext {
    async fn handle(&self, request: &str) -> Result<String, String> {
        let query =
            serde_json::from_str(request).map_err(|error| format!("invalid: {}", text::explain_json_error(&error)))?;
        let answer = match query {
            Query::Get(target) => get(self, &target).await,
            Query::List(query) => list(self, &query).await,
            Query::State(query) => self.world.state(&self.rule.name, &query.key).map(|value| value.to_string()),
            Query::Http(request) => http(self, request).await,
        };
        answer.map_err(|failure| match failure.kind {
            FailureKind::Denied => failure.message,
            FailureKind::Invalid | FailureKind::Fault => format!("invalid: {failure}"),
            FailureKind::Unavailable | FailureKind::Conflict => format!("unavailable: {failure}"),
        })
    }
}

async fn get(scope: &EventContext, target: &Target) -> Result<String, Failure> {
    let resource = scope.resolve(&target.api_version, &target.kind).await?;
    let namespace = scope.namespace_for(&resource, target.namespace.as_deref())?;
    let namespace = namespace.as_deref();
    let entries = scope
        .permit(Access { verb: Verb::Get, resource: &resource, namespace, name: Some(&target.name), subresource: None })
        .await?;
    let selection =
        Selection { secret_data: entries.iter().any(|entry| entry.secret_data), ..Selection::all(resource, namespace) };
    let listable =
        entries.iter().find(|entry| entry.verbs.contains(&Verb::List) && entry.secret_data == selection.secret_data);
    let found = match listable {
        Some(entry) => scope.world.watched(&selection, Some(&target.name), entry).await?.pop(),
        None => scope.world.get(&selection, &target.name).await?,
    };
    let found = found.filter(|object| target.uid.as_ref().is_none_or(|uid| *uid == object.uid));
    Ok(found.as_ref().map_or("null", Object::json).to_owned())
}

async fn list(scope: &EventContext, query: &ListQuery) -> Result<String, Failure> {
    let resource = scope.resolve(&query.api_version, &query.kind).await?;
    let namespace = query.namespace.as_deref().filter(|namespace| resource.namespaced && !namespace.is_empty());
    namespace.map_or(Ok(()), |namespace| check_segment("namespace", namespace)).map_err(Failure::invalid)?;
    let labels: LabelSelector =
        query.label_selector.as_deref().unwrap_or_default().parse().map_err(Failure::invalid)?;
    let fields: FieldSelector =
        query.field_selector.as_deref().unwrap_or_default().parse().map_err(Failure::invalid)?;
    let mut entries = scope
        .permit(Access { verb: Verb::List, resource: &resource, namespace, name: None, subresource: None })
        .await?;
    // Where entries overlap, the one that keeps Secret values has the last word.
    entries.sort_by_key(|entry| entry.secret_data);

    let mut found = BTreeMap::new();
    for entry in entries {
        let namespaces = match entry.namespaces.exact().filter(|_| resource.namespaced && namespace.is_none()) {
            Some(names) => names.into_iter().map(Some).collect(),
            None => vec![namespace.map(str::to_owned)],
        };
        for namespace in namespaces {
            let selection = Selection {
                labels: labels.to_string(),
                fields: fields.clone().into(),
                secret_data: entry.secret_data,
                ..Selection::all(resource.clone(), namespace.as_deref())
            };
            let allowed = |object: &Object| {
                entry.names.matches(&object.name)
                    && object.namespace().is_none_or(|name| entry.namespaces.matches(name))
            };
            let listed = scope.world.watched(&selection, None, entry).await?.into_iter().filter(allowed);
            found.extend(listed.map(|object| ((object.namespace.clone(), object.name.clone()), object)));
            check_list_size(found.values().map(|object| object.json().len()).sum())?;
        }
    }
    Ok(format!("[{}]", found.values().map(Object::json).collect::<Vec<_>>().join(",")))
}

async fn http(scope: &EventContext, mut request: Http) -> Result<String, Failure> {
    let method = request.method.get_or_insert_with(|| "GET".to_owned()).to_uppercase();
    action::wrap_cloud_event(&mut request, &scope.event, &scope.event.id)?;
    let endpoint = action::check_http(&scope.rule, &request)?;
    if !endpoint.query_methods.contains(&method) {
        return Err(Failure::denied(format!(
            "{method} is not among the `queryMethods` of the endpoint `{}`",
            request.endpoint
        )));
    }
    if request.save_as.is_some() || request.success_when.is_some() {
        return Err(Failure::invalid("`saveAs` and `successWhen` are for the action; a query returns the response"));
    }
    Ok(serde_json::json!(scope.world.http(endpoint, &request).await?).to_string())
}
