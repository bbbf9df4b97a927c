//! Asks a trigger for its outcome: the actions that it wants. Nothing is performed here.

use std::sync::Arc;

use super::context::EventContext;
use super::observer::PipelineObserver;
use super::query::Queries;
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::rule::cel::Meter;
use crate::rule::{Rule, Trigger, TriggerKind};
use crate::util::text;

/// Evaluates the trigger's `when`.
pub async fn is_wanted(rule: &Rule, trigger: &Trigger, event: &Event) -> Result<bool, Failure> {
    let Some(when) = trigger.when.clone() else { return Ok(true) };
    let event = event.clone();
    rule.cel.run(move |meter| when.is_true_for(&event, meter)).await.map_err(|failure| failure.at("when"))
}

pub async fn run(
    context: &Arc<EventContext>,
    trigger: &Trigger,
    observer: &dyn PipelineObserver,
) -> Result<Outcome, Failure> {
    let event = &context.event;
    match &trigger.kind {
        TriggerKind::Actions(literals) => {
            let (literals, shared) = (literals.clone(), context.clone());
            let render =
                move |meter: &mut Meter| literals.iter().map(|literal| literal.render(&shared.event, meter)).collect();
            Ok(Outcome { actions: context.rule.cel.run(render).await?, ..Outcome::default() })
        }
        TriggerKind::Plugin(used) => {
            let queries = Queries::new(context);
            let call = used.plugin()?.trigger(used.input_for(event), queries.clone()).await;
            for line in call.logs {
                observer.plugin_logged(event, &used.path, line);
            }
            let outcome = call.result.and_then(|json| parse_outcome(&json));
            outcome.map_err(|failure| queries.explain(failure).at(format_args!("trigger {}", used.path)))
        }
    }
}

fn parse_outcome(json: &str) -> Result<Outcome, Failure> {
    let invalid = |cause: &str| {
        Failure::invalid(format!("its outcome is invalid: {cause}")).with_summary("its outcome is invalid")
    };
    let json = json.trim();
    if json.is_empty() {
        return Ok(Outcome::default());
    }
    // serde would also take a list for a struct.
    if !json.starts_with('{') {
        return Err(invalid(r#"it must be a JSON object such as {"actions": []}"#));
    }
    let outcome: Outcome = serde_json::from_str(json).map_err(|error| invalid(&text::explain_json_error(&error)))?;
    match outcome.fail {
        Some(reason) => Err(Failure::invalid(reason).with_summary("the plugin returned `fail`")),
        None => Ok(outcome),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_outcome_says_what_is_wrong() {
        let error = |json| parse_outcome(json).unwrap_err().message;
        assert_eq!(parse_outcome(" \n").unwrap(), Outcome::default());
        assert_eq!(error(r#"{"fail": "no owner"}"#), "no owner");
        assert_eq!(
            error(r#"{"actions": [{"crate": {}}]}"#),
            "its outcome is invalid: unknown name `crate`; did you mean `create`?"
        );
        assert_eq!(error("[]"), r#"its outcome is invalid: it must be a JSON object such as {"actions": []}"#);
    }
}
