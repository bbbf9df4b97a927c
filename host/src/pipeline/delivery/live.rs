//! The far end of a running host: the real cluster, endpoints and state.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::loops::Loops;
use crate::k8s::{ApiError, Cluster, Request, Selection, Url};
use crate::model::contract::{Action, Http, HttpResponse, SetState};
use crate::model::event::{Event, log_event};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::{Object, Redactor};
use crate::pipeline::action::{HttpClients, Step, Written};
use crate::pipeline::context::{EventContext, QueryBackend, write_log};
use crate::pipeline::observer::{CustomMetrics, Tap};
use crate::pipeline::source::Sources;
use crate::pipeline::{action, query};
use crate::rule::Endpoint;
use crate::rule::rbac::Reviewer;
use crate::store::{BufferedStore, rule_state};
use crate::util::{digest, output, text};

const LONGEST_LOG_ACTION: usize = 16 << 10;

pub struct Services {
    pub cluster: Arc<Cluster>,
    pub store: Arc<BufferedStore>,
    pub redactor: Redactor,
    /// The watches that serve reads. Without them, every read asks the server.
    pub sources: OnceLock<Arc<Sources>>,
    pub tap: Arc<Tap>,
    pub metrics: CustomMetrics,
    pub(super) loops: Loops,
    pub(super) reviewer: Arc<Reviewer>,
    /// Tells this process's unfinished work from an earlier one's.
    pub(super) process: String,
    http: HttpClients,
    pub(super) dry_run: bool,
}

impl Services {
    pub fn new(cluster: Arc<Cluster>, store: Arc<BufferedStore>, redactor: Redactor, dry_run: bool) -> Arc<Self> {
        Arc::new(Self {
            reviewer: Reviewer::new(cluster.clone(), None),
            cluster,
            store,
            redactor,
            dry_run,
            tap: Arc::default(),
            metrics: CustomMetrics::default(),
            sources: OnceLock::new(),
            loops: Loops::default(),
            process: digest::nonce(),
            http: HttpClients::default(),
        })
    }

    /// Gives the state that the step asks to have saved at once.
    pub(super) async fn perform(
        &self,
        scope: &EventContext,
        step: &Step,
        in_doubt: bool,
    ) -> Result<Option<SetState>, Failure> {
        let event = &scope.event;
        if self.dry_run {
            if crate::pipeline::witness::get().is_none() {
                output::print(step.to_json(event));
            }
            return Ok(None);
        }
        let mut saved = None;
        match &step.action {
            Action::Log(log) => {
                write_log(event, None, log.level, &text::clip(&log.message, LONGEST_LOG_ACTION));
                return Ok(None);
            }
            Action::Metric(metric) => {
                self.metrics.update(event, metric);
                return Ok(None);
            }
            // Saved when the whole result is done.
            Action::SetState(_) => return Ok(None),
            Action::Http(request) => {
                let response = self.http.act(action::check_http(&scope.rule, request)?, request, &step.key).await?;
                saved = request.save_as.clone().map(|key| SetState { key, value: json!(response), ttl: None });
                saved.iter().try_for_each(rule_state::check).map_err(|cause| Failure::invalid(cause).at("saveAs"))?;
            }
            _ => action::write(&self.cluster, event, step, in_doubt)
                .await?
                .iter()
                .try_for_each(|written| self.note_write(event, written))?,
        }
        log_event!(info, event, "{}: {step}", event.type_);
        Ok(saved)
    }

    pub(super) fn note_write(&self, event: &Event, written: &Written) -> Result<(), Failure> {
        self.loops.record(event, written);
        let Written { kind, namespace, name, version, .. } = written;
        Ok(self
            .sources
            .get()
            .map_or(Ok(()), |sources| sources.expect_write(kind, namespace, name, version.as_deref()))?)
    }

    pub(super) fn read(&self, selection: &Selection, json: &[u8]) -> Result<Object, ApiError> {
        selection.read(&String::from_utf8_lossy(json), &self.redactor).map_err(ApiError::garbled)
    }
}

#[async_trait::async_trait]
impl QueryBackend for Services {
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        Ok(self.cluster.resolve(Some(api_version), kind).await?)
    }

    async fn means(&self, name: &str, resource: &Resource) -> Result<bool, Failure> {
        Ok(self.cluster.resolve(None, name).await?.same_kind(resource))
    }

    fn default_namespace(&self) -> &str {
        self.cluster.default_namespace()
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        match self
            .cluster
            .fetch(Request::get(Url::collection(&selection.resource, selection.namespace.as_deref()).join(name)))
            .await
        {
            Ok(response) => Ok(Some(self.read(selection, response.body())?)),
            Err(error) if error.object_missing() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn list(&self, selection: &Selection) -> Result<Vec<Object>, Failure> {
        let (mut objects, mut bytes, mut from) = (Vec::new(), 0, String::new());
        loop {
            let page = self.cluster.list_page(selection, &from).await?;
            for item in &page.items {
                let object = self.read(selection, item)?;
                bytes += object.json().len();
                objects.push(object);
            }
            query::check_list_size(bytes)?;
            from = page.continue_token;
            if from.is_empty() {
                return Ok(objects);
            }
        }
    }

    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure> {
        Ok(rule_state::get(&self.store, rule, key)?)
    }

    async fn http(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        self.http.query(endpoint, request).await
    }
}
