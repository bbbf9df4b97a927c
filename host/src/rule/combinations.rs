//! Checks a rule's `delivery` against its other fields.

use super::{ErrorCode, Literal, Rule, RuleError};

pub(super) fn check(rule: &Rule) -> Result<(), RuleError> {
    if rule.delivery.for_.is_some() && rule.watches().next().is_none() {
        return Err(RuleError::in_field("for", "needs a `watch` source, whose objects it waits for")
            .with_hint("use `debounce` or `batch` to delay other events")
            .at_word("for:"));
    }
    if rule.delivery.batch.is_none() {
        return Ok(());
    }
    let others =
        [("debounce", rule.delivery.debounce.is_some()), ("reconcile", rule.reconcile), ("finalizer", rule.finalizer)];
    if let Some((field, _)) = others.iter().find(|(_, is_set)| *is_set) {
        return Err(RuleError::conflict(field, "does not go with `batch`").with_hint("remove one, or make two rules"));
    }
    for trigger in &rule.triggers {
        let literals = trigger.literals();
        if literals.iter().any(Literal::records_event) {
            return Err(RuleError::conflict("kubeEvent", "needs an object, and a `batch` has none")
                .with_hint("remove one of them"));
        }
        if literals.iter().any(Literal::reads_objects) || trigger.when.as_ref().is_some_and(|when| when.reads_objects())
        {
            return Err(RuleError::conflict(
                "batch",
                "gives the triggers no `object` or `oldObject`, but one reads them",
            )
            .with_hint("read `event.data.events`, each of which has its own"));
        }
    }
    Ok(())
}

pub(super) fn warning(rule: &Rule) -> Option<RuleError> {
    if rule.delivery.batch.is_none() || rule.key.is_some() || rule.watches().next().is_none() {
        return None;
    }
    let message = "`batch` has no `key` beside it, so each object gets a batch of its own";
    let hint = "set `key: object.metadata.namespace`, or `key: event.rule` for one batch";
    Some(RuleError::new(ErrorCode::Ignored, message).with_hint(hint).at_word("batch"))
}
