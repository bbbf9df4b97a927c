//! What an informer does while the store takes nothing new.
//!
//! Its watch is closed, and replays from the cursor afterwards. But deletions make room, so they must not wait for it:
//! the informer lists its objects' names now and then, and records those that have gone.

use std::time::Duration;

use super::informer::{Informer, object_key, object_key_of};
use super::list_watch::{ListedKeys, record_unlisted};
use crate::k8s::{ApiError, Selection};
use crate::store::StoreError;
use crate::util::clock;

const FIRST_CHECK_DELAY: Duration = Duration::from_secs(5);
const MAX_CHECK_DELAY: Duration = Duration::from_secs(60);

pub async fn wait_for_room(informer: &Informer) -> Result<(), StoreError> {
    let context = &informer.context;
    for checks in 1.. {
        let delay = clock::backoff(checks, FIRST_CHECK_DELAY, MAX_CHECK_DELAY);
        if !context.store.is_paused() || tokio::time::timeout(delay, context.store.wait_for_capacity()).await.is_ok() {
            break;
        }
        // A store that cannot be written gains nothing from deletions.
        if context.store.is_nearly_full()
            && let Ok(Some(listed)) = informer.in_turn(list_names(informer)).await
        {
            record_unlisted(informer, &listed).await?;
        }
    }
    Ok(())
}

/// Returns `None` if the stored objects are another cluster's.
async fn list_names(informer: &Informer) -> Result<Option<ListedKeys>, ApiError> {
    let Informer { context, spec, .. } = informer;
    if Some(context.binding.verify().await?) != informer.stored().binding_epoch {
        return Ok(None);
    }
    let selection = Selection { metadata_only: true, ..(*spec.selection).clone() };
    let mut listed = ListedKeys::default();
    let mut pager = informer.cluster.list(&selection, &context.redactor);
    while let Some(page) = pager.next_page().await? {
        informer.record_contact();
        for item in page.items {
            listed
                .insert(&item.map_or_else(|item| object_key(&item.namespace, &item.name), |item| object_key_of(&item)));
        }
    }
    Ok(Some(listed))
}
