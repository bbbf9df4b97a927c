//! Performs an `own` action as one of its outcome's sets. Each step applies its own set, and the last prunes them all.

use std::sync::Arc;

use super::lifecycle::fetch;
use crate::model::failure::Failure;
use crate::pipeline::action::{Operation, OwnSet, Owner, Pruning, Step};
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::Attempt;
use crate::pipeline::dependencies::Read;
use crate::pipeline::history::Recorder;
use crate::pipeline::journal::{Lane, Purpose, records};
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::tracked_reads::TrackedReads;
use crate::rule::Trigger;
use crate::store::keys;

pub async fn perform(
    services: &Arc<Services>,
    runtime: &RuleRuntime,
    reads: &Arc<TrackedReads>,
    recorder: &Recorder<'_>,
    attempt: &Attempt,
) -> Result<(), Failure> {
    let store = &services.store;
    let entry = attempt.entry();
    let Some(trigger) = attempt.trigger() else { return Ok(()) };
    let _parent = runtime.parents.acquire(entry.parent()).await;
    // Nothing would ever prune what is made for a parent that has been deleted.
    let is_deleted = if matches!(entry.purpose, Purpose::Requeue { is_gone: true, .. }) {
        fetch(services, entry).await?.is_none()
    } else {
        entry.is_deletion()
    };
    let backend = QueryBackend { read_caches: Some(reads.clone()), ..QueryBackend::new(services) };
    let context = EventContext::new(attempt.rule().clone(), entry.event.clone(), backend);
    let owner = Owner { services, context: &context, reads, recorder, parent: entry.parent() };

    // A refused child holds up only itself, so after a failure the sets that directly follow are applied too.
    let mut failed = Vec::new();
    let mut remaining = &attempt.steps()[attempt.next_action()..];
    while let Some(set) = remaining.first().and_then(|step| set_of(step, trigger)) {
        remaining = &remaining[1..];
        if !is_deleted {
            // This record lets a later version of the rule find the parent and clean up after it.
            let parent_key = keys::parent(&runtime.name, entry.parent());
            if entry.event.object.is_some() && !set.children.is_empty() && store.get(&parent_key)?.is_none() {
                store.write(|batch| batch.put(parent_key, records::encode_entry(&entry.cleanup())));
            }
            failed.extend(owner.apply_set(&set).await?);
        }
        if failed.is_empty() {
            break;
        }
    }
    if remaining.iter().any(Step::is_own) {
        return Owner::report(failed, Vec::new());
    }

    let sets: Vec<_> = attempt.steps().iter().filter_map(|step| set_of(step, trigger)).collect();
    let pruning = if !is_deleted && another_may_take_over(attempt, trigger) { Pruning::Later } else { Pruning::Now };
    let (unlisted, prune_failures) = owner.prune_sets(&sets, &failed, pruning).await?;
    if pruning == Pruning::Later && owner.has_unlisted()? {
        store.write(|batch| runtime.enqueue_follow_up(entry.prune(), batch));
    }
    Owner::report(failed, prune_failures)?;

    let retired = services.sources.retired_read_caches(&runtime.name);
    if !unlisted.is_empty() || !retired.is_empty() {
        let is_obsolete = |read: &Read| {
            read.owned
                && (retired.contains(&read.informer) || unlisted.contains(&(read.namespace.clone(), read.name.clone())))
        };
        reads.drop_unrepeated(&entry.reader(trigger.id()), is_obsolete)?;
    }
    Ok(())
}

fn set_of<'a>(step: &'a Step, trigger: &'a Trigger) -> Option<OwnSet<'a>> {
    let Operation::Own { action, children } = &step.operation else { return None };
    Some(OwnSet { trigger: trigger.id(), inventory: trigger.inventory_id(action.set.as_deref()), action, children })
}

/// Whether a trigger that has yet to run for this change could list a child that `trigger` drops. An event runs the
/// triggers in order, whereas requeues and lanes come in any.
fn another_may_take_over(attempt: &Attempt, trigger: &Trigger) -> bool {
    let is_other = |other: &&Trigger| other.id() != trigger.id();
    let triggers = attempt.rule().triggers.iter();
    if attempt.entry().purpose == Purpose::Event && attempt.entry().lane == Lane::Main {
        triggers.skip_while(is_other).skip(1).any(Trigger::may_own)
    } else {
        triggers.filter(is_other).any(Trigger::may_own)
    }
}
