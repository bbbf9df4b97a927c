//! The `evict` action, for one Pod.

use super::{Done, Eviction, KubernetesActions, Written};
use crate::model::failure::{Failure, FailureKind};

impl KubernetesActions<'_> {
    pub async fn evict(&self, Eviction { pod, uid }: &Eviction) -> Result<Done, Failure> {
        let Err(error) = self.writer.evict(pod, uid.as_deref()).await else {
            return Ok(Done { written: Some(Written::deleted(pod)), own_object: None });
        };
        let is_gone = match uid {
            _ if error.object_missing() => true,
            // The server asks the budget before it compares the UID, so a refusal may be about a successor.
            Some(uid) if matches!(error.code(), Some(409 | 429)) => {
                match self.services.cluster.has_uid(pod, uid).await? {
                    Some(has_uid) => !has_uid,
                    None => error.conflicts_on_pod(),
                }
            }
            _ => false,
        };
        if is_gone {
            return Ok(self.skip(pod, "it is gone or has been replaced"));
        }
        // The namespace's deletion removes the Pod, and admission refuses to create an Eviction in it.
        if error.namespace_terminating() {
            return Ok(self.skip(pod, "its namespace is terminating"));
        }
        let budget = error.disruption_budget().map(|cause| format!(" {cause}"));
        let mut failure = Failure::from(error);
        failure.message.extend(budget);
        // The trigger has read nothing that a conflict shows to be out of date.
        if failure.kind == FailureKind::Conflict {
            failure.kind = FailureKind::Unavailable;
        }
        Err(failure)
    }
}
