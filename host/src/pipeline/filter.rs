//! Decides whether an event goes on to the rule's triggers.

use std::sync::Arc;

use super::context::EventContext;
use super::observer::{PipelineObserver, Stage};
use super::query::Queries;
use crate::model::event::{Event, log_event};
use crate::model::failure::Failure;
use crate::rule::cel::Meter;
use crate::rule::{Filter, Rule};

type Filters<'a> = [&'a [Filter]; 2];

#[derive(Clone, Copy)]
pub enum Verdict<'a> {
    Pass,
    StoppedBy(&'a Filter),
}

/// Returns the filters of the event's source, and then the rule's.
fn all_filters<'a>(rule: &'a Rule, event: &Event) -> Result<Filters<'a>, Failure> {
    match rule.source(&event.source) {
        Some(source) => Ok([&source.filters, &rule.filters]),
        None => Err(Failure::invalid(format!("the rule no longer has the source `{}`", event.source))),
    }
}

/// Returns the filters that apply to `event`.
fn filters_for<'a>(rule: &'a Rule, event: &Event) -> Result<Filters<'a>, Failure> {
    let filters = all_filters(rule, event)?;
    Ok(if event.skips_filters() { [&[], &[]] } else { filters })
}

/// Returns whether the verdict could depend on the event's old object.
pub fn reads_old_object(rule: &Rule, event: &Event) -> bool {
    let Ok(filters) = filters_for(rule, event) else { return false };
    filters.into_iter().flatten().any(Filter::reads_old_object)
}

/// Runs the filters for as long as they take.
pub async fn run<'a>(context: &'a Arc<EventContext>, observer: &dyn PipelineObserver) -> Result<Verdict<'a>, Failure> {
    run_waiting(filters_for(&context.rule, &context.event)?, context, observer).await
}

/// Like [`run`], even for an event that skips the filters.
pub async fn run_all<'a>(
    context: &'a Arc<EventContext>,
    observer: &dyn PipelineObserver,
) -> Result<Verdict<'a>, Failure> {
    run_waiting(all_filters(&context.rule, &context.event)?, context, observer).await
}

async fn run_waiting<'a>(
    filters: Filters<'a>,
    context: &'a Arc<EventContext>,
    observer: &dyn PipelineObserver,
) -> Result<Verdict<'a>, Failure> {
    let event = &context.event;
    for filter in filters.into_iter().flatten() {
        let passes = match filter {
            Filter::Cel(expression) => {
                let (expression, shared) = (expression.clone(), context.clone());
                let verdict = context.rule.cel.run(move |meter| expression.is_true_for(&shared.event, meter)).await;
                verdict.map_err(|failure| failure.at("filter"))?
            }
            Filter::Plugin(used) => {
                let queries = Queries::new(context);
                let call = used.plugin()?.filter(used.input_for(event), queries.clone()).await;
                for line in call.logs {
                    observer.plugin_logged(event, &used.path, line);
                }
                call.result.map_err(|failure| queries.explain(failure).at(format_args!("filter {}", used.path)))?
            }
        };
        if !passes {
            return Ok(Verdict::StoppedBy(filter));
        }
        // A rule may have very many filters, and other tasks must get to run.
        tokio::task::coop::consume_budget().await;
    }
    Ok(Verdict::Pass)
}

/// Runs the filters without waiting. Returns `None` if one fails, is slow or makes a query. Nothing
/// is logged in that case, since delivery runs them all again.
pub fn run_without_waiting<'a>(rule: &'a Rule, event: &Event, observer: &dyn PipelineObserver) -> Option<Verdict<'a>> {
    let mut logs = Vec::new();
    let run = |meter: &mut Meter| {
        for filter in filters_for(rule, event).ok()?.into_iter().flatten() {
            let passes = match filter {
                Filter::Cel(expression) => expression.is_true_for(event, meter).ok()?,
                Filter::Plugin(used) => {
                    let (passes, lines) = used.plugin().ok()?.try_filter_inline(|| used.input_for(event))?;
                    logs.extend(lines.into_iter().map(|line| (&used.path, line)));
                    passes
                }
            };
            if !passes {
                return Some(Verdict::StoppedBy(filter));
            }
        }
        Some(Verdict::Pass)
    };
    let verdict = rule.cel.try_inline(run)??;
    for (plugin, line) in logs {
        observer.plugin_logged(event, plugin, line);
    }
    Some(verdict)
}

pub fn report_stopped(event: &Event, filter: &Filter, observer: &dyn PipelineObserver) {
    observer.reached(event, Stage::Filtered(filter));
    log_event!(debug, event, "{} stopped by the filter {filter}", event.type_);
}
