//! Answers a plugin's queries, within its rule's `allow` and `endpoints`.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::action;
use super::context::EventContext;
use super::thread::PipelineThread;
use crate::k8s::{self, Selection, check_segment};
use crate::model::contract::{Http, ListQuery, LogsQuery, Query, Target};
use crate::model::failure::{Failure, FailureKind};
use crate::model::object::Object;
use crate::plugin::QueryHandler;
use crate::rule::http_request::check_http;
use crate::rule::{AccessRequest, Allow, FieldSelector, LabelSelector, Verb};
use crate::util::memory::Reservation;
use crate::util::text;

const MAX_LIST_BYTES: usize = 32 << 20;
const YIELD_BYTES: usize = 1 << 20;
const DEFAULT_TAIL_LINES: u32 = 100;

/// Collects the objects of a list, within the limits on its size and on the host's memory.
pub struct Listing<'a> {
    pub objects: Vec<Object>,
    bytes: usize,
    memory: &'a Reservation,
}

impl<'a> Listing<'a> {
    pub fn new(memory: &'a Reservation) -> Self {
        Self { objects: Vec::new(), bytes: 0, memory }
    }

    pub async fn extend(&mut self, objects: Vec<Object>) -> Result<(), Failure> {
        let bytes: usize = objects.iter().map(|object| object.json().len()).sum();
        self.bytes += bytes;
        check_list_size(self.bytes)?;
        // The response is a second copy.
        self.memory.grow(bytes * 2 + size_of_val(&objects[..]) * 3).await;
        self.objects.extend(objects);
        Ok(())
    }
}

fn check_list_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_LIST_BYTES {
        let limit = MAX_LIST_BYTES >> 20;
        return Err(Failure::invalid(format!(
            "the list is larger than the limit of {limit} MiB; narrow it with a selector"
        )));
    }
    Ok(())
}

/// Takes the queries of one plugin call.
pub struct Queries {
    context: Arc<EventContext>,
    thread: PipelineThread,
    /// The namespace of the last query that got a 403.
    forbidden_in: Mutex<Option<String>>,
}

impl Queries {
    pub fn new(context: &Arc<EventContext>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), thread: PipelineThread::current(), forbidden_in: Mutex::default() })
    }

    /// Adds what is known of the cause to the call's failure, since a plugin may report a failed query in any form.
    pub fn explain(&self, failure: Failure) -> Failure {
        Failure { forbidden_in: self.forbidden_in.lock().take(), ..failure }
    }
}

#[async_trait::async_trait]
impl QueryHandler for Queries {
    async fn handle(&self, request: &str, memory: Arc<Reservation>) -> Result<String, String> {
        let query =
            serde_json::from_str(request).map_err(|error| format!("invalid: {}", text::explain_json_error(&error)))?;
        // A long call moves to another thread, even in the middle of a query, and a read changes pipeline state.
        let context = self.context.clone();
        let response = self
            .thread
            .run(k8s::for_rule(context.rule.name.clone(), async move { respond(&context, query, &memory).await }))
            .await;
        let response = response.unwrap_or_else(|| Err(Failure::unavailable("the host is stopping")));
        if let Err(Failure { forbidden_in: Some(namespace), .. }) = &response {
            *self.forbidden_in.lock() = Some(namespace.clone());
        }
        response.map_err(|failure| match failure.kind {
            FailureKind::Denied => failure.message,
            FailureKind::Invalid | FailureKind::Fault => format!("invalid: {failure}"),
            FailureKind::Unavailable | FailureKind::Conflict => format!("unavailable: {failure}"),
        })
    }
}

/// Returns the response as JSON.
async fn respond(context: &EventContext, query: Query, memory: &Reservation) -> Result<String, Failure> {
    match query {
        Query::Get(target) => get(context, &target).await,
        Query::List(query) => list(context, &query, memory).await,
        Query::State(query) => Ok(context.backend.state.state(&context.rule.name, &query.key)?.to_string()),
        Query::Http(request) => http(context, request).await,
        Query::Logs(query) => logs(context, query, memory).await,
    }
}

async fn get(context: &EventContext, target: &Target) -> Result<String, Failure> {
    let resource = context.resolve(&target.api_version, &target.kind).await?;
    let namespace = context.namespace_for(&resource, target.namespace.as_deref())?;
    let namespace = namespace.as_deref();
    let access =
        AccessRequest { verb: Verb::Get, resource: &resource, namespace, name: Some(&target.name), subresource: None };
    let entries = context.check_allowed(access).await?;

    let widest = entries.iter().map(|entry| &entry.secret_data).max_by_key(|kept| kept.key_count());
    let selection =
        Selection { secret_data: widest.cloned().unwrap_or_default(), ..Selection::all(resource, namespace) };
    let listable =
        entries.iter().find(|entry| entry.verbs.contains(&Verb::List) && entry.secret_data == selection.secret_data);
    let found = match (listable, &context.backend.read_caches) {
        (Some(entry), Some(caches)) => caches.get(&selection, &target.name, entry).await?,
        (Some(_), None) => context.backend.objects.find(&selection, &target.name).await?,
        (None, _) => context.backend.objects.get(&selection, &target.name).await?,
    };
    match found {
        Some(object) if target.uid.as_ref().is_none_or(|uid| *uid == object.uid) => {
            context.seen_pods.add(&context.rule, &object);
            Ok(object.json().to_owned())
        }
        _ => Ok("null".to_owned()),
    }
}

async fn list(context: &EventContext, query: &ListQuery, memory: &Reservation) -> Result<String, Failure> {
    let resource = context.resolve(&query.api_version, &query.kind).await?;
    let namespace = query.namespace.as_deref().filter(|namespace| resource.namespaced && !namespace.is_empty());
    if let Some(namespace) = namespace {
        check_segment("namespace", namespace).map_err(Failure::invalid)?;
    }
    let labels: LabelSelector =
        query.label_selector.as_deref().unwrap_or_default().parse().map_err(Failure::invalid)?;
    let fields: FieldSelector =
        query.field_selector.as_deref().unwrap_or_default().parse().map_err(Failure::invalid)?;
    fields.check_metadata().map_err(Failure::invalid)?;
    let access = AccessRequest { verb: Verb::List, resource: &resource, namespace, name: None, subresource: None };
    let mut entries = context.check_allowed(access).await?;
    // Where allow entries overlap, the one that keeps most Secret values comes last, and so wins.
    entries.sort_by_key(|entry| entry.secret_data.key_count());

    let mut found = BTreeMap::new();
    let mut bytes = 0;
    for entry in entries {
        let namespaces = match entry.namespaces.exact() {
            Some(names) if resource.namespaced && namespace.is_none() => names.into_iter().map(Some).collect(),
            _ => vec![namespace.map(str::to_owned)],
        };
        for namespace in namespaces {
            let selection = Selection {
                labels: labels.to_string(),
                fields: fields.clone().into(),
                secret_data: entry.secret_data.clone(),
                ..Selection::all(resource.clone(), namespace.as_deref())
            };
            let listed = match &context.backend.read_caches {
                Some(caches) => caches.list(&selection, entry, memory).await?,
                None => context.backend.objects.list(&selection, memory).await?,
            };
            for object in listed {
                if is_covered(entry, &object) && !context.hides(&resource, &object) {
                    bytes += object.json().len();
                    let replaced = found.insert((object.namespace.clone(), object.name.clone()), object);
                    bytes -= replaced.map_or(0, |object: Object| object.json().len());
                }
            }
            check_list_size(bytes)?;
        }
    }
    let mut response = String::with_capacity(bytes + found.len() + 2) + "[";
    for (index, object) in found.into_values().enumerate() {
        context.seen_pods.add(&context.rule, &object);
        response.extend([if index > 0 { "," } else { "" }, object.json()]);
        // Copying many megabytes at once would hold up the other rules.
        if response.len() / YIELD_BYTES > (response.len() - object.json().len()) / YIELD_BYTES {
            tokio::task::yield_now().await;
        }
    }
    Ok(response + "]")
}

fn is_covered(entry: &Allow, object: &Object) -> bool {
    entry.names.matches(&object.name) && object.namespace().is_none_or(|name| entry.namespaces.matches(name))
}

async fn logs(context: &EventContext, mut query: LogsQuery, memory: &Reservation) -> Result<String, Failure> {
    let pod = context.check_pod(Verb::Logs, &query.target).await?;
    if query.since_seconds == Some(0) {
        return Err(Failure::invalid("`sinceSeconds` must be 1 or more"));
    }
    query.tail_lines.get_or_insert(DEFAULT_TAIL_LINES);
    let response = serde_json::json!(context.backend.objects.logs(&pod, &query).await?).to_string();
    memory.grow(response.len()).await;
    Ok(response)
}

async fn http(context: &EventContext, mut request: Http) -> Result<String, Failure> {
    let method = request.method.get_or_insert_with(|| "GET".to_owned()).to_uppercase();
    action::wrap_cloud_event(&mut request, &context.event, &context.event.id)?;
    let endpoint = check_http(&context.rule.endpoints, &request)?;
    if !endpoint.query_methods.contains(&method) {
        return Err(Failure::denied(format!(
            "{method} is not among the `queryMethods` of the endpoint `{}`",
            request.endpoint
        )));
    }
    if request.save_as.is_some() || request.success_when.is_some() {
        return Err(Failure::invalid("`saveAs` and `successWhen` are for the action; a query returns the response"));
    }
    Ok(serde_json::json!(context.backend.http.call(endpoint, &request).await?).to_string())
}
