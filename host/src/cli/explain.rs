//! `kreflex explain`: says what each rule would do with a live object, or what stops it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::args::dns_label;
use super::args::loading::{self, CacheOption};
use super::args::object_name::ObjectName;
use super::{CommandResult, Exit};
use crate::authoring::cluster_check::ClusterChecker;
use crate::authoring::explain::{Explainer, Explanation, Question, Verdict};
use crate::authoring::terminal::{Lines, Style};
use crate::k8s::{Cluster, Connection, Selection};
use crate::model::contract::EventType::{self, Added, Deleted, Deleting, Existing, Left, Modified, Resync};
use crate::model::kinds::Resource;
use crate::model::names::{Instance, ServiceAccount};
use crate::model::object::{Object, Redactor};
use crate::pipeline::backend::ObjectReader;
use crate::rule::{Rule, yaml};
use crate::util::output::{print, print_json};
use crate::util::{text, text_file};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules and plugins
    dir: PathBuf,
    /// The object, as kubectl names it, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    object: ObjectName,
    /// The object's namespace [default: that of the kubeconfig's context]
    #[arg(long, short, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    /// Only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// The type of event to try [default: Added, Modified and Existing]
    #[arg(long, value_name = "TYPE", value_parser = event_type)]
    event: Option<EventType>,
    /// The object before a change, in YAML or JSON, to try that change
    #[arg(long, value_name = "FILE", conflicts_with = "event")]
    old: Option<PathBuf>,
    /// Review this service account's permissions instead of your own
    #[arg(long, env = "KREFLEX_SERVICE_ACCOUNT", value_name = "NS:NAME")]
    service_account: Option<ServiceAccount>,
    /// Take the rules as Rule objects in this namespace
    #[arg(long, value_name = "NS", value_parser = dns_label)]
    tenant: Option<String>,
    /// Cover only the rules that a host with this id takes [default: every rule]
    #[arg(long, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    cache: CacheOption,
}

fn event_type(name: &str) -> Result<EventType, String> {
    let types = [Added, Modified, Existing, Resync, Deleted, Left, Deleting];
    let found = types.into_iter().find(|type_| type_.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| text::suggest(name, &types.map(EventType::name)))
}

pub async fn run(args: Args) -> CommandResult {
    let name = args.object.in_namespace(args.namespace)?;
    let runtime = args.cache.runtime(&args.dir)?;
    let mut loaded = loading::load_for(args.instance_id.as_ref(), args.tenant.as_deref(), &args.dir, &runtime).await?;
    for error in &loaded.errors {
        tracing::error!("{error}");
    }
    if let Some(wanted) = &args.rule {
        let known: Vec<_> = loaded.rules.iter().map(|rule| &*rule.name).collect();
        anyhow::ensure!(known.contains(&wanted.as_str()), text::unknown("rule", wanted, &known));
        loaded.rules.retain(|rule| *rule.name == **wanted);
    }
    let cluster = Cluster::connect(args.connection, REQUEST_TIMEOUT).await?;
    let explainer = Explainer::open(cluster.clone())?;
    let resource = name.resolve(&cluster).await?;
    let namespace = resource.namespaced.then(|| name.namespace.as_deref().unwrap_or(cluster.default_namespace()));
    let object = explainer.services.get(&Selection::all(resource.clone(), namespace), &name.name).await?;
    let object = Arc::new(object.with_context(|| {
        let place = namespace.map(|namespace| format!(" in the namespace {namespace} (-n names another)"));
        let (kind, place) = (&resource.kind, place.unwrap_or_default());
        format!("there is no {kind} {}{place}; `kreflex history --object {name}` covers deleted objects", name.name)
    })?);
    let old_object = args.old.map(|file| read_object(&file, &resource, &explainer.services.redactor)).transpose()?;
    let question = Question { resource, object, old_object, type_: args.event };

    let mut checker = ClusterChecker::new(cluster, args.service_account);
    for rule in &loaded.rules {
        let explanations = explainer.explain(rule, &question).await?;
        let is_watched = explanations.iter().any(|explanation| explanation.source.is_some());
        let warnings = if is_watched { warnings(rule, &mut checker).await } else { Vec::new() };
        if args.json {
            print_as_json(rule, &question.object, &warnings, &explanations);
        } else {
            print_as_text(rule, &warnings, &explanations);
        }
    }
    Ok(Exit::failure_unless(loaded.errors.is_empty()))
}

fn read_object(file: &Path, resource: &Resource, redactor: &Redactor) -> anyhow::Result<Arc<Object>> {
    let unreadable = || format!("cannot read the object in {}", file.display());
    let text = text_file::read(std::fs::File::open(file).with_context(unreadable)?).with_context(unreadable)?;
    let [document] = &yaml::documents(file, &text)[..] else {
        anyhow::bail!("{} must have one object, as `kubectl get -o yaml` prints it", file.display());
    };
    let json = document.parse::<Value>().map_err(|error| anyhow::anyhow!("{error}"))?.to_string();
    Ok(Arc::new(Object::receive(&json, resource, Some(redactor)).with_context(unreadable)?))
}

/// Returns what keeps the rule as a whole from doing as explained.
async fn warnings(rule: &Rule, checker: &mut ClusterChecker) -> Vec<String> {
    let mut warnings = match checker.check(rule).await {
        Ok(errors) => errors.iter().map(|error| format!("a host would wait, and deliver nothing: {error}")).collect(),
        Err(error) => vec![format!("permissions are not checked: {error}")],
    };
    if rule.suspend {
        warnings.push("it has `suspend: true`, so its events stay in the queue".to_owned());
    }
    if rule.reads_secret_data() {
        warnings.push("it gets placeholders here for the Secret values that a host would give it".to_owned());
    }
    warnings
}

fn print_as_json(rule: &Rule, object: &Object, warnings: &[String], explanations: &[Explanation]) {
    for Explanation { source, types, verdict, actions, lines } in explanations {
        let line = json!({
            "rule": rule.name, "object": object.to_string(), "source": source, "types": types, "outcome": verdict,
            "detail": lines.plain().trim_end(), "actions": actions, "warnings": warnings,
        });
        print_json(&line.to_string());
    }
}

fn print_as_text(rule: &Rule, warnings: &[String], explanations: &[Explanation]) {
    print(Style::Bold.on(&*rule.name));
    let mut heading = Lines::default();
    warnings.iter().for_each(|warning| heading.add(Style::Red, warning));
    heading.print(2);
    for Explanation { source, types, verdict, lines, .. } in explanations {
        let Some(source) = source else {
            lines.print(2);
            continue;
        };
        let types = if types.is_empty() { vec!["Any event"] } else { types.iter().map(|type_| type_.name()).collect() };
        let source = if rule.sources.len() > 1 { format!(" from the source {source}") } else { String::new() };
        let (style, verdict) = match verdict {
            Verdict::Unselected => (Style::Yellow, "not selected"),
            Verdict::Filtered => (Style::Yellow, "filtered"),
            Verdict::Failed => (Style::Red, "would fail"),
            Verdict::Delivered => (Style::Green, "would be delivered"),
        };
        print(format_args!("  {}", style.on(format!("{}{source}: {verdict}", types.join(", ")))));
        lines.print(4);
    }
}
