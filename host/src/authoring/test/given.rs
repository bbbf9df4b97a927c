//! Builds a case's event, and the fixtures that its queries read.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::spec::{Case, EventSpec, HttpFixture, Manifest};
use super::{case_error, files};
use crate::authoring::offline::{Fixtures, Recording, Splitter};
use crate::model::contract::{EventType, Http, HttpResponse, SetState};
use crate::model::event::{Event, never_has_object};
use crate::model::object::Object;
use crate::rule::yaml::{Document, Located, TextOr};
use crate::rule::{Diagnostic, Rule, RuleError, yaml};
use crate::util::text::count;

/// Fixed, so that a case gives the same result on every day.
pub const DEFAULT_TIME: &str = "2026-01-01T00:00:00Z";

/// One step of a case's `then`.
pub struct GivenStep {
    pub wait: Duration,
    pub objects: Option<Vec<Arc<Object>>>,
    pub event: Option<Event>,
    /// The case names the event's type.
    pub has_type: bool,
}

/// Resolves a case's inputs against its test file and its rule.
pub struct CaseInputs<'a> {
    /// Paths in the case are relative to this.
    pub directory: &'a Path,
    pub document: &'a Document,
    pub rule: &'a Rule,
}

impl CaseInputs<'_> {
    pub fn event(&self, Located { value: case, line }: &Located<Case>) -> Result<Event, Diagnostic> {
        let inline = EventSpec::of(case.type_, case.object.clone(), case.old_object.clone());
        let error = || case_error("the case has no event").with_hint("give `object` or `event`");
        self.given_event(inline, case.event.as_ref(), *line)?.ok_or_else(|| self.document.diagnostic(*line, error()))
    }

    pub fn steps(&self, case: &Case) -> Result<Vec<GivenStep>, Diagnostic> {
        let mut steps = Vec::new();
        for Located { value: step, line } in &case.then {
            let inline = EventSpec::of(step.type_, step.object.clone(), step.old_object.clone());
            let event = self.given_event(inline, step.event.as_ref(), *line)?;
            if step.wait.is_none() && step.objects.is_none() && event.is_none() {
                let error = case_error("the step is empty").with_hint("give `wait`, `objects` or an event");
                return Err(self.document.diagnostic(*line, error));
            }
            let has_type = match step.event.as_ref().map(|event| &event.value) {
                Some(TextOr::Map(spec)) => spec.type_.is_some(),
                Some(TextOr::Text(_)) => true,
                None => step.type_.is_some(),
            };
            let objects = step.objects.as_deref().map(|manifests| self.all_objects(manifests)).transpose()?;
            steps.push(GivenStep { wait: step.wait.map_or(Duration::ZERO, |wait| wait.0), objects, event, has_type });
        }
        Ok(steps)
    }

    fn given_event(
        &self,
        inline: EventSpec,
        whole: Option<&Located<TextOr<EventSpec>>>,
        line: usize,
    ) -> Result<Option<Event>, Diagnostic> {
        let is_inline = inline.type_.is_some() || inline.object.is_some() || inline.old_object.is_some();
        let Some(event) = whole else { return is_inline.then(|| self.written_event(inline, line)).transpose() };
        if is_inline {
            let error = case_error("give either `event`, or `type`, `object` and `oldObject`; not both");
            return Err(self.document.diagnostic(event.line, error));
        }
        match &event.value {
            TextOr::Map(spec) => self.written_event(spec.clone(), event.line).map(Some),
            TextOr::Text(reference) => {
                self.recorded_event(reference).map(Some).map_err(|error| self.document.diagnostic(event.line, error))
            }
        }
    }

    fn all_objects(&self, manifests: &[Manifest]) -> Result<Vec<Arc<Object>>, Diagnostic> {
        let mut objects = Vec::new();
        for manifest in manifests {
            objects.extend(self.objects(manifest)?.into_iter().map(Arc::new));
        }
        Ok(objects)
    }

    pub fn fixtures(&self, case: &Case) -> Result<Fixtures, Diagnostic> {
        let mut fixtures = Fixtures::default();
        *fixtures.objects.get_mut() = self.all_objects(&case.objects)?;
        fixtures.responses = case.http.iter().map(|fixture| self.http_fixture(fixture)).collect::<Result<_, _>>()?;
        fixtures.logs.clone_from(&case.logs);
        for (key, value) in &case.state {
            fixtures.set_state(&self.rule.name, &SetState { key: key.clone(), value: value.clone(), ttl: None });
        }
        Ok(fixtures)
    }

    fn check_event(&self, spec: &EventSpec, type_: EventType) -> Result<(), RuleError> {
        if never_has_object(type_) && spec.object.is_some() {
            return Err(case_error(format!("a {type_} event has no object")).with_hint("remove `object`"));
        }
        // A requeue has an object only if the event that asked for it had one.
        if !never_has_object(type_) && type_ != EventType::Resync && spec.object.is_none() {
            return Err(case_error(format!("the {type_} event has no `object`")).with_hint("give one"));
        }
        if spec.old_object.is_some() && type_ != EventType::Modified {
            return Err(case_error("only a Modified event has an `oldObject`")
                .with_hint(format!("remove it, or `type: {type_}`")));
        }
        if let Some(source) = &spec.source
            && self.rule.source(source).is_none()
        {
            let known: Vec<&str> = self.rule.sources.iter().map(|source| &*source.name).collect();
            return Err(RuleError::unknown("source", source, &known));
        }
        if let Some(time) = &spec.time
            && time.parse::<jiff::Timestamp>().is_err()
        {
            return Err(RuleError::is_not(time, "a time").with_hint(format!("write it like {DEFAULT_TIME}")));
        }
        Ok(())
    }

    fn written_event(&self, spec: EventSpec, line: usize) -> Result<Event, Diagnostic> {
        let default_type = if spec.old_object.is_some() { EventType::Modified } else { EventType::Added };
        let type_ = spec.type_.unwrap_or(default_type);
        self.check_event(&spec, type_).map_err(|error| self.document.diagnostic(line, error))?;
        Ok(Event {
            id: spec.id.unwrap_or_default(),
            caused_by: None,
            type_,
            rule: self.rule.name.clone(),
            source: spec.source.unwrap_or_default().into(),
            time: spec.time.unwrap_or_else(|| DEFAULT_TIME.to_owned()),
            attempt: spec.attempt.unwrap_or(1),
            recovered: spec.recovered,
            data: spec.data.into(),
            object: spec.object.map(|manifest| self.object(&manifest)).transpose()?,
            old_object: spec.old_object.map(|manifest| self.object(&manifest)).transpose()?,
        })
    }

    /// `reference` is a path, perhaps followed by `#` and an event's number or id.
    fn recorded_event(&self, reference: &str) -> Result<Event, RuleError> {
        let (name, wanted) = match reference.rsplit_once('#') {
            Some((name, wanted)) if !self.directory.join(reference).exists() => (name, Some(wanted)),
            _ => (reference, None),
        };
        let path = self.directory.join(name);
        let mut recording = Recording::default();
        let mut events_read = 0;
        let mut only_event = None;
        for item in events_in(&path)? {
            let RecordedJson { line, json } = item.map_err(case_error)?;
            let event = recording.read(&json).map_err(|cause| case_error(diagnostic_at(&path, line, cause)))?;
            let Some(event) = event else { continue };
            events_read += 1;
            match wanted {
                Some(wanted) if wanted.parse() == Ok(events_read) || (!wanted.is_empty() && wanted == event.id) => {
                    return Ok(with_fixed_time(event, &json));
                }
                Some(_) => {}
                None if events_read == 1 => only_event = Some(with_fixed_time(event, &json)),
                None => {
                    let hint = format!("choose one, as in `{name}#2`");
                    return Err(case_error(format!("{name} holds several events")).with_hint(hint));
                }
            }
        }
        only_event.ok_or_else(|| match wanted {
            Some(wanted) => {
                let events = count(events_read, "event");
                case_error(format!("{name} holds {events}, and none has the number or id `{wanted}`"))
            }
            None => case_error(format!("{name} holds no event")).with_hint("record it again"),
        })
    }

    fn object(&self, manifest: &Manifest) -> Result<Arc<Object>, Diagnostic> {
        match <[Object; 1]>::try_from(self.objects(manifest)?) {
            Ok([object]) => Ok(Arc::new(object)),
            Err(objects) => {
                let error = case_error(format!("this holds {}", count(objects.len(), "object")));
                Err(self.document.diagnostic(manifest.line, error.with_hint("an event needs exactly one")))
            }
        }
    }

    fn objects(&self, manifest: &Manifest) -> Result<Vec<Object>, Diagnostic> {
        let objects = match &manifest.value {
            TextOr::Map(fields) => parse_objects(&json!(fields)),
            TextOr::Text(path) => objects_in(&self.directory.join(path)),
        };
        objects.map_err(|error| self.document.diagnostic(manifest.line, error))
    }

    /// Returns the request to match, and the response to it.
    fn http_fixture(&self, fixture: &Located<HttpFixture>) -> Result<(Http, HttpResponse), Diagnostic> {
        let HttpFixture { endpoint, method, path, status, headers, body } = &fixture.value;
        if !self.rule.endpoints.contains_key(endpoint) {
            let known: Vec<&str> = self.rule.endpoints.keys().map(String::as_str).collect();
            return Err(self.document.diagnostic(fixture.line, RuleError::unknown("endpoint", endpoint, &known)));
        }
        let request =
            Http { endpoint: endpoint.clone(), method: method.clone(), path: path.clone(), ..Http::default() };
        let headers = headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        Ok((request, HttpResponse { status: status.unwrap_or(200), headers, body: body.clone() }))
    }
}

/// Sets the time of an event that was recorded without one to [`DEFAULT_TIME`].
fn with_fixed_time(event: Event, json: &str) -> Event {
    let has_time = serde_json::from_str::<Value>(json).is_ok_and(|written| written["time"].is_string());
    if has_time { event } else { Event { time: DEFAULT_TIME.to_owned(), ..event } }
}

/// One event of a recording, not yet parsed.
struct RecordedJson {
    line: usize,
    json: String,
}

type RecordedEvents<'a> = Box<dyn Iterator<Item = Result<RecordedJson, Diagnostic>> + 'a>;

/// Reads the events of a YAML file, or of a stream of JSON objects.
fn events_in(path: &Path) -> Result<RecordedEvents<'_>, RuleError> {
    if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
        let as_json = |document: Document| {
            Ok(RecordedJson { line: document.file_line(1), json: document.parse::<Value>()?.to_string() })
        };
        return Ok(Box::new(yaml::documents(path, &files::read_text(path)?).into_iter().map(as_json)));
    }
    // A recording is streamed, so it may be of any size.
    files::file_size(path)?;
    let file = File::open(path).map_err(|error| files::cannot_read(path, &error))?;
    Ok(Box::new(Splitter::new(file).map(|item| match item {
        Ok((line, json)) => Ok(RecordedJson { line, json }),
        Err(error) => Err(diagnostic_at(path, error.line, error.cause)),
    })))
}

fn diagnostic_at(path: &Path, line: usize, cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::at_line(path, line, case_error(cause))
}

fn objects_in(path: &Path) -> Result<Vec<Object>, RuleError> {
    let mut objects = Vec::new();
    for document in yaml::documents(path, &files::read_text(path)?) {
        let manifest = document.parse().map_err(case_error)?;
        objects.extend(parse_objects(&manifest).map_err(|error| case_error(document.diagnostic(1, error)))?);
    }
    Ok(objects)
}

/// Returns the manifest's object, or the items of a `List` such as `kubectl get` prints.
fn parse_objects(manifest: &Value) -> Result<Vec<Object>, RuleError> {
    let manifests = match manifest["items"].as_array() {
        Some(items) if manifest["kind"] == "List" => items.as_slice(),
        _ => std::slice::from_ref(manifest),
    };
    manifests.iter().map(|manifest| Object::parse(&manifest.to_string()).map_err(case_error)).collect()
}
