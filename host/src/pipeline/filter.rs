//! Decides whether an event goes on to the rule's triggers.

use std::sync::Arc;

use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::pipeline::context::{EventContext, write_log};
use crate::rule::{Filter, Rule};

pub enum Verdict<'a> {
    Pass,
    StoppedBy(&'a Filter),
}

fn filters_for<'a>(rule: &'a Rule, event: &Event) -> Result<impl Iterator<Item = &'a Filter> + use<'a>, Failure> {
    let own = rule
        .source(&event.source)
        .map(|source| &source.filters)
        .ok_or_else(|| Failure::invalid(format!("the rule no longer has the source `{}`", event.source)))?;
    Ok(own.iter().chain(&rule.filters).take(if event.skips_filters() { 0 } else { usize::MAX }))
}

/// Whether the verdict could depend on the event's old object.
pub fn reads_old_object(rule: &Rule, event: &Event) -> bool {
    filters_for(rule, event).into_iter().flatten().any(|filter| match filter {
        Filter::Cel(expression) => expression.reads_old_object(),
        Filter::Plugin(used) => used.gets_old_object,
    })
}

/// Runs the filters in order, for as long as they take.
pub async fn screen(scope: &Arc<EventContext>) -> Result<Verdict<'_>, Failure> {
    for filter in filters_for(&scope.rule, &scope.event)? {
        let passes = match filter {
            Filter::Cel(expression) => expression.is_true_for(&scope.event).map_err(|failure| failure.at("filter"))?,
            Filter::Plugin(used) => {
                let call = used.plugin()?.filter(used.input_for(&scope.event), scope.clone()).await;
                scope.keep_logs(&used.path, call.logs);
                call.result.map_err(|failure| failure.at(format_args!("filter {}", used.path)))?
            }
        };
        if !passes {
            return Ok(Verdict::StoppedBy(filter));
        }
    }
    Ok(Verdict::Pass)
}

/// The verdict, if it can be had without waiting or failing. Otherwise it is as if no filter had run.
pub fn screen_now<'a>(rule: &'a Rule, event: &Event) -> Option<Verdict<'a>> {
    let mut logs = Vec::new();
    let mut verdict = Verdict::Pass;
    for filter in filters_for(rule, event).ok()? {
        let passes = match filter {
            Filter::Cel(expression) => expression.is_true_for(event).ok()?,
            Filter::Plugin(used) => {
                let (passes, lines) = used.plugin().ok()?.filter_now(|| used.input_for(event))?;
                logs.extend(lines.into_iter().map(|line| (&used.path, line)));
                passes
            }
        };
        if !passes {
            verdict = Verdict::StoppedBy(filter);
            break;
        }
    }
    logs.iter().for_each(|(plugin, line)| write_log(event, Some(plugin), line.level, &line.text));
    Some(verdict)
}
