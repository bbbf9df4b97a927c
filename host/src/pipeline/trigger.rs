//! Asks a trigger what should be done. Nothing is done here.

use std::sync::Arc;

use crate::model::contract::Outcome;
use crate::model::failure::Failure;
use crate::pipeline::context::EventContext;
use crate::rule::Trigger;
use crate::util::text;

pub async fn ask(scope: &Arc<EventContext>, trigger: &Trigger) -> Result<Outcome, Failure> {
    match trigger {
        Trigger::Actions(literals) => {
            let actions = literals.iter().map(|literal| literal.render(&scope.event)).collect::<Result<_, _>>()?;
            Ok(Outcome { actions, ..Outcome::default() })
        }
        Trigger::Plugin(used) => {
            let call = used.plugin()?.trigger(used.input_for(&scope.event), scope.clone()).await;
            scope.keep_logs(&used.path, call.logs);
            call.result
                .and_then(|result| parse(&result))
                .map_err(|failure| failure.at(format_args!("trigger {}", used.path)))
        }
    }
}

fn parse(result: &str) -> Result<Outcome, Failure> {
    let invalid = |cause: &str| Failure::invalid(format!("its result is invalid: {cause}"));
    match result.trim() {
        "" => Ok(Outcome::default()),
        json if json.starts_with('{') => {
            match serde_json::from_str(json).map_err(|error| invalid(&text::explain_json_error(&error)))? {
                Outcome { fail: Some(reason), .. } => Err(Failure::invalid(reason)),
                outcome => Ok(outcome),
            }
        }
        _ => Err(invalid(r#"it must be a JSON object such as {"actions": []}"#)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_result_says_what_is_wrong() {
        let error = |result| parse(result).unwrap_err().message;
        assert_eq!(parse(" \n").unwrap(), Outcome::default());
        assert_eq!(error(r#"{"fail": "no owner"}"#), "no owner");
        assert_eq!(
            error(r#"{"actions": [{"crate": {}}]}"#),
            "its result is invalid: unknown name `crate`; did you mean `create`?"
        );
        assert_eq!(error("[]"), r#"its result is invalid: it must be a JSON object such as {"actions": []}"#);
    }
}
