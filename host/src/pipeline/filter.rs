//! Decides whether an event goes on to the rule's triggers.

use std::sync::Arc;

use futures::FutureExt;

use super::context::EventContext;
use super::observer::{PipelineObserver, Stage};
use super::query::Queries;
use crate::model::event::{Event, log_event};
use crate::model::failure::Failure;
use crate::rule::{Filter, PluginUse, Rule};

#[derive(Clone, Copy)]
pub enum Verdict<'a> {
    Pass,
    StoppedBy(&'a Filter),
}

/// Returns the filters that apply to `event`: its source's, and then the rule's.
fn filters_for<'a>(rule: &'a Rule, event: &Event) -> Result<impl Iterator<Item = &'a Filter> + use<'a>, Failure> {
    let Some(source) = rule.source(&event.source) else {
        return Err(Failure::invalid(format!("the rule no longer has the source `{}`", event.source)));
    };
    let lists: [&[Filter]; 2] = if event.skips_filters() { [&[], &[]] } else { [&source.filters, &rule.filters] };
    Ok(lists.into_iter().flatten())
}

/// Returns whether the verdict could depend on the event's old object.
pub fn reads_old_object(rule: &Rule, event: &Event) -> bool {
    let Ok(mut filters) = filters_for(rule, event) else { return false };
    filters.any(|filter| match filter {
        Filter::Cel(expression) => expression.reads_old_object(),
        Filter::Plugin(plugin) => plugin.gets_old_object,
    })
}

/// Runs the filters for as long as they take.
pub async fn run<'a>(context: &'a Arc<EventContext>, observer: &dyn PipelineObserver) -> Result<Verdict<'a>, Failure> {
    let event = &context.event;
    let call_plugin = |used: &'a PluginUse| async move {
        let call = used.plugin()?.filter(used.input_for(event), Queries::new(context)).await;
        for line in call.logs {
            observer.plugin_logged(event, &used.path, line);
        }
        call.result.map_err(|failure| failure.at(format_args!("filter {}", used.path)))
    };
    run_in_order(&context.rule, event, call_plugin).await
}

/// Runs the filters without waiting. Returns `None` if one fails, is slow or makes a query. Nothing
/// is logged in that case, since delivery runs them all again.
pub fn run_without_waiting<'a>(rule: &'a Rule, event: &Event, observer: &dyn PipelineObserver) -> Option<Verdict<'a>> {
    let mut logs = Vec::new();
    let call_plugin = |used: &'a PluginUse| {
        let call = used.plugin().ok().and_then(|plugin| plugin.try_filter_inline(|| used.input_for(event)));
        let Some((passes, lines)) = call else {
            return std::future::ready(Err(Failure::unavailable("the filter has no verdict yet")));
        };
        logs.extend(lines.into_iter().map(|line| (&used.path, line)));
        std::future::ready(Ok(passes))
    };
    let verdict = run_in_order(rule, event, call_plugin).now_or_never()?.ok()?;
    for (plugin, line) in logs {
        observer.plugin_logged(event, plugin, line);
    }
    Some(verdict)
}

async fn run_in_order<'a, Call: Future<Output = Result<bool, Failure>>>(
    rule: &'a Rule,
    event: &Event,
    mut call_plugin: impl FnMut(&'a PluginUse) -> Call,
) -> Result<Verdict<'a>, Failure> {
    for filter in filters_for(rule, event)? {
        let passes = match filter {
            Filter::Cel(expression) => expression.is_true_for(event).map_err(|failure| failure.at("filter"))?,
            Filter::Plugin(used) => call_plugin(used).await?,
        };
        if !passes {
            return Ok(Verdict::StoppedBy(filter));
        }
    }
    Ok(Verdict::Pass)
}

pub fn report_stopped(event: &Event, filter: &Filter, observer: &dyn PipelineObserver) {
    observer.reached(event, Stage::Filtered(filter));
    log_event!(debug, event, "{} stopped by the filter {filter}", event.type_);
}
