//! Makes a case's event, and the world that its queries see.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::spec::{Answer, Case, EventSpec, Manifest};
use crate::authoring::offline::{Fixtures, Recording, Splitter};
use crate::model::contract::{EventType, Http, HttpResponse, SetState};
use crate::model::event::Event;
use crate::model::object::Object;
use crate::rule::yaml::{Document, Located, Problem, TextOr};
use crate::rule::{Rule, yaml};
use crate::util::text;
use crate::util::text::count;

/// Fixed, so that a case gives the same result on every day.
const DEFAULT_TIME: &str = "2026-01-01T00:00:00Z";

/// Where a case stands.
pub struct Setting<'a> {
    pub folder: &'a Path,
    pub document: &'a Document,
    pub rule: &'a Rule,
}

impl Setting<'_> {
    pub fn event(&self, Located { value: case, line }: &Located<Case>) -> Result<Event, Problem> {
        let is_inline = case.type_.is_some() || case.object.is_some() || case.old_object.is_some();
        match (&case.event, is_inline) {
            (None, true) => {
                self.written(EventSpec::of(case.type_, case.object.clone(), case.old_object.clone()), *line)
            }
            (None, false) => Err(self.document.problem(*line, "the case has no event; give `object` or `event`")),
            (Some(event), true) => {
                let cause = "give either `event`, or `type`, `object` and `oldObject`; not both";
                Err(self.document.problem(event.line, cause))
            }
            (Some(Located { value: TextOr::Map(spec), line }), false) => self.written(spec.clone(), *line),
            (Some(Located { value: TextOr::Text(reference), line }), false) => {
                self.recorded(reference).map_err(|cause| self.document.problem(*line, cause))
            }
        }
    }

    pub fn fixtures(&self, case: &Case) -> Result<Fixtures, Problem> {
        let mut fixtures = Fixtures::default();
        for manifest in &case.objects {
            fixtures.objects.extend(self.objects(manifest)?);
        }
        fixtures.answers = case.http.iter().map(|answer| self.answer(answer)).collect::<Result<_, _>>()?;
        for (key, value) in &case.state {
            fixtures.set_state(&self.rule.name, &SetState { key: key.clone(), value: value.clone(), ttl: None });
        }
        Ok(fixtures)
    }

    fn written(&self, spec: EventSpec, line: usize) -> Result<Event, Problem> {
        let wrong = |cause: String| Err(self.document.problem(line, cause));
        let type_ =
            spec.type_.unwrap_or(if spec.old_object.is_some() { EventType::Modified } else { EventType::Added });
        match (matches!(type_, EventType::Schedule | EventType::Webhook | EventType::Startup), &spec.object) {
            // A requeue has an object only if the event that asked for it had one.
            (false, None) if type_ != EventType::Resync => {
                return wrong(format!("the {type_} event has no `object`; give one"));
            }
            (true, Some(_)) => return wrong(format!("a {type_} event has no object; remove `object`")),
            _ => {}
        }
        if spec.old_object.is_some() && type_ != EventType::Modified {
            return wrong(format!("only a Modified event has an `oldObject`; remove it, or `type: {type_}`"));
        }
        let known: Vec<&str> = self.rule.sources.iter().map(|source| &*source.name).collect();
        if let Some(source) = spec.source.as_deref().filter(|source| !known.contains(source)) {
            return wrong(text::unknown("source", source, &known));
        }
        if let Some(time) = spec.time.as_ref().filter(|time| time.parse::<jiff::Timestamp>().is_err()) {
            return wrong(format!("`{time}` is not a time; write it like {DEFAULT_TIME}"));
        }
        Ok(Event {
            id: spec.id.unwrap_or_default(),
            caused_by: None,
            type_,
            rule: self.rule.name.clone(),
            source: spec.source.unwrap_or_default().into(),
            time: spec.time.unwrap_or_else(|| DEFAULT_TIME.to_owned()),
            attempt: spec.attempt.unwrap_or(1),
            recovered: spec.recovered,
            data: spec.data,
            object: spec.object.map(|manifest| self.object(&manifest)).transpose()?,
            old_object: spec.old_object.map(|manifest| self.object(&manifest)).transpose()?,
        })
    }

    /// `reference` is a path, perhaps followed by `#` and an event's number or id.
    fn recorded(&self, reference: &str) -> Result<Event, String> {
        let (name, wanted) = match reference.rsplit_once('#') {
            Some((name, wanted)) if !self.folder.join(reference).exists() => (name, Some(wanted)),
            _ => (reference, None),
        };
        let path = self.folder.join(name);
        let (mut recording, mut read, mut only) = (Recording::default(), 0, None);
        for item in events_in(&path)? {
            let (line, json) = item.map_err(|problem| problem.in_file(path.display()))?;
            let event = recording.read(&json).map_err(|cause| Problem::new(line, cause).in_file(path.display()))?;
            let Some(event) = event else { continue };
            read += 1;
            match wanted {
                Some(wanted) if wanted.parse() == Ok(read) || (!wanted.is_empty() && wanted == event.id) => {
                    return Ok(with_fixed_time(event, &json));
                }
                Some(_) => {}
                None if read == 1 => only = Some(with_fixed_time(event, &json)),
                None => return Err(format!("{name} holds several events; choose one, as in `{name}#2`")),
            }
        }
        only.ok_or_else(|| match wanted {
            Some(wanted) => format!("{name} holds {}, and none has the number or id `{wanted}`", count(read, "event")),
            None => format!("{name} holds no event; record it again"),
        })
    }

    fn object(&self, manifest: &Manifest) -> Result<Arc<Object>, Problem> {
        match <[Object; 1]>::try_from(self.objects(manifest)?) {
            Ok([object]) => Ok(Arc::new(object)),
            Err(objects) => {
                let cause = format!("this holds {}; an event needs exactly one", count(objects.len(), "object"));
                Err(self.document.problem(manifest.line, cause))
            }
        }
    }

    fn objects(&self, manifest: &Manifest) -> Result<Vec<Object>, Problem> {
        let objects = match &manifest.value {
            TextOr::Map(fields) => unpack(&json!(fields)),
            TextOr::Text(path) => objects_in(&self.folder.join(path)),
        };
        objects.map_err(|cause| self.document.problem(manifest.line, cause))
    }

    fn answer(&self, Located { value: answer, line }: &Located<Answer>) -> Result<(Http, HttpResponse), Problem> {
        if !self.rule.endpoints.contains_key(&answer.endpoint) {
            let known: Vec<&str> = self.rule.endpoints.keys().map(String::as_str).collect();
            return Err(self.document.problem(*line, text::unknown("endpoint", &answer.endpoint, &known)));
        }
        let (endpoint, method, path) = (answer.endpoint.clone(), answer.method.clone(), answer.path.clone());
        let headers = answer.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        let response = HttpResponse { status: answer.status.unwrap_or(200), headers, body: answer.body.clone() };
        Ok((Http { endpoint, method, path, ..Http::default() }, response))
    }
}

fn with_fixed_time(event: Event, json: &str) -> Event {
    let has_time = serde_json::from_str::<Value>(json).is_ok_and(|written| written["time"].is_string());
    if has_time { event } else { Event { time: DEFAULT_TIME.to_owned(), ..event } }
}

type Texts = Box<dyn Iterator<Item = Result<(usize, String), Problem>>>;

/// Each event as JSON, with its line.
fn events_in(path: &Path) -> Result<Texts, String> {
    if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
        let as_json = |document: Document| Ok((document.problem(1, "").line, document.parse::<Value>()?.to_string()));
        return Ok(Box::new(yaml::documents(&super::read_text(path)?).into_iter().map(as_json)));
    }
    super::require_file(path)?;
    let file = File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(Box::new(Splitter::new(BufReader::new(file))))
}

fn objects_in(path: &Path) -> Result<Vec<Object>, String> {
    let mut objects = Vec::new();
    for document in yaml::documents(&super::read_text(path)?) {
        let found = document.parse().and_then(|value| unpack(&value).map_err(|cause| document.problem(1, cause)));
        objects.extend(found.map_err(|problem| problem.in_file(path.display()))?);
    }
    Ok(objects)
}

/// `kubectl get` prints several objects as a List.
fn unpack(manifest: &Value) -> Result<Vec<Object>, String> {
    let items = manifest["items"].as_array().filter(|_| manifest["kind"] == "List");
    let manifests = items.map_or(std::slice::from_ref(manifest), Vec::as_slice);
    manifests.iter().map(|manifest| Object::parse(&manifest.to_string()).map_err(|error| error.to_string())).collect()
}
