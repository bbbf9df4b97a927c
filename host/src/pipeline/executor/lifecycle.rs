//! What a rule keeps for an object beyond one event: adds and removes the finalizer, and cleans up once the object has gone.

use std::sync::Arc;
use std::time::Duration;

use crate::k8s::{KindError, Selection};
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::failure::{Failure, FailureKind};
use crate::model::kinds::Resource;
use crate::model::object::{Object, finalizer_of};
use crate::pipeline::action::{self, Owner};
use crate::pipeline::backend::{ObjectReader, QueryBackend};
use crate::pipeline::context::EventContext;
use crate::pipeline::journal::{Entry, records};
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::timers::TimerId;
use crate::pipeline::tracked_reads::TrackedReads;
use crate::rule::{Rule, Watch};
use crate::store::keys;
use crate::util::clock;

/// How often a cleanup is repeated while no event will say that it can finish, as for a parent that has left the watch.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(600);

/// Fetches the entry's object again. Returns `None` if it is gone or has been replaced.
pub async fn fetch(services: &Services, entry: &Entry) -> Result<Option<Object>, Failure> {
    let (Some(object), Some(origin)) = (&entry.event.object, &entry.origin) else { return Ok(None) };
    services.look_up(origin, object).await.map_err(|failure| failure.at("looking up the object"))
}

/// Whether the failure is a refusal in a namespace that the rule no longer watches, as after that namespace's deletion.
/// Nobody is likely to grant the permission again.
pub fn is_out_of_reach(rule: &Rule, entry: &Entry, failure: &Failure) -> bool {
    let Some(namespace) = entry.event.object.as_ref().and_then(|object| object.namespace()) else { return false };
    let is_refused = failure.forbidden_in.as_deref() == Some(namespace) || failure.kind == FailureKind::Denied;
    is_refused && !rule.watches_namespace(namespace)
}

pub struct Lifecycle<'a> {
    pub services: &'a Arc<Services>,
    pub runtime: &'a Arc<RuleRuntime>,
    pub rule: &'a Arc<Rule>,
    pub entry: &'a Entry,
}

impl Lifecycle<'_> {
    /// Fetches the object as the event's source would show it now. Returns `None` if that no longer selects it.
    pub async fn fetch_from_source(&self) -> Result<Option<Object>, Failure> {
        match self.rule.watch(&self.entry.event.source) {
            Some(watch) => self.fetch_through(watch).await,
            None => Ok(None),
        }
    }

    async fn fetch_through(&self, watch: &Watch) -> Result<Option<Object>, Failure> {
        let (Some(object), Some(origin)) = (&self.entry.event.object, &self.entry.origin) else { return Ok(None) };
        if !watch.matches_name(object) {
            return Ok(None);
        }
        let cluster = &self.services.cluster;
        let resource = match cluster.resolve(watch.api_version(), &watch.kind).await {
            Ok(resource) => Some(resource).filter(|resource| resource.same_kind(&origin.resource)),
            Err(KindError::Api(error)) => return Err(error.into()),
            Err(_) if origin.resource.has_name(&watch.kind) => cluster.served_version(&origin.resource).await?,
            Err(_) => None,
        };
        let Some(resource) = resource else { return Ok(None) };
        if !watch.namespace_selector.is_empty()
            && let Some(namespace) = object.namespace()
        {
            let named = Selection::all(Resource::assume("v1", "Namespace", false), None).named(namespace);
            let selection = Selection { labels: watch.namespace_selector.to_string(), ..named };
            if self.services.list(&selection).await?.is_empty() {
                return Ok(None);
            }
        }
        let mut selection = Selection::all(resource, object.namespace()).named(&object.name);
        let fields = String::from(watch.field_selector.clone());
        if !fields.is_empty() {
            selection.fields += &format!(",{fields}");
        }
        selection.labels = watch.label_selector.to_string();
        selection.metadata_only = watch.metadata_only;
        selection.secret_data = watch.secret_data;
        Ok(self.services.list(&selection).await?.pop().filter(|found| found.uid == object.uid))
    }

    /// Returns whether triggers may run: the object has the finalizer, or the event has no object.
    pub async fn add_finalizer(&self) -> Result<bool, Failure> {
        let (Some(object), Some(origin)) = (&self.entry.event.object, &self.entry.origin) else { return Ok(true) };
        let store = &self.services.store;
        let key = keys::finalizer(&self.rule.name, &object.uid);
        let is_recorded = store.get(&key)?.is_some();
        if is_recorded && object.finalizers().contains(&finalizer_of(&self.rule.name)) {
            return Ok(true);
        }
        // The event may be old, and nothing would remove the finalizer from an object that is no longer watched.
        let Some(current) = self.fetch_from_source().await? else { return Ok(false) };
        // The record is saved first, so that no crash can leave a finalizer that the host does not know of.
        if !is_recorded {
            let commit = store.write(|batch| batch.put(key, records::encode_entry(&self.entry.cleanup())));
            store.wait_until_saved(commit).await;
        }
        action::add_finalizer(&self.services.cluster, origin, &current, &self.rule.name).await
    }

    pub async fn remove_finalizer(&self) -> Result<(), Failure> {
        let (Some(object), Some(origin)) = (&self.entry.event.object, &self.entry.origin) else { return Ok(()) };
        let store = &self.services.store;
        store.verify_writer().await;
        action::remove_finalizer(&self.services.cluster, origin, object, &self.rule.name).await?;
        store.write(|batch| batch.delete(keys::finalizer(&self.rule.name, &object.uid)));
        Ok(())
    }

    /// Finds out whether the object was deleted, is no longer watched or is still watched, and acts on that.
    pub async fn clean_up(&self) -> Result<(), Failure> {
        match self.try_clean_up().await {
            Err(failure) if is_out_of_reach(self.rule, self.entry, &failure) => {
                self.runtime.dependencies.borrow_mut().retain(self.entry.parent(), |_| false)?;
                self.repeat_cleanup_later();
                Ok(())
            }
            result => result,
        }
    }

    fn repeat_cleanup_later(&self) {
        let id = TimerId::cleanup(self.entry.parent());
        let mut timers = self.runtime.timers.borrow_mut();
        self.services
            .store
            .write(|batch| timers.set(id, clock::millis(CLEANUP_INTERVAL), &self.entry.cleanup(), batch));
    }

    async fn try_clean_up(&self) -> Result<(), Failure> {
        let store = &self.services.store;
        let parent = self.entry.parent();
        let has_owned_objects = store.get(&keys::parent(&self.rule.name, parent))?.is_some();
        let has_finalizer = store.get(&keys::finalizer(&self.rule.name, parent))?.is_some();

        // With no finalizer and no owned objects, only dependencies are dropped, whether or not the object exists.
        let must_look = self.entry.event.type_ != EventType::Deleted && (has_finalizer || has_owned_objects);
        let current = if must_look { fetch(self.services, self.entry).await? } else { None };
        let Some(current) = current else {
            return self.clean_up_deleted().await;
        };
        let mut entry = self.entry.clone();
        entry.event.object = Some(Arc::new(current));
        let current = Lifecycle { entry: &entry, ..*self };

        let is_watched = current.is_watched().await?;
        if has_finalizer && !(is_watched && self.rule.finalizer) {
            current.remove_finalizer().await?;
        }
        if !is_watched {
            self.runtime.dependencies.borrow_mut().retain(parent, |_| false)?;
            if has_owned_objects {
                current.repeat_cleanup_later();
            } else {
                store.write(|batch| self.runtime.timers.borrow_mut().cancel(TimerId::cleanup(parent), batch));
            }
        }
        Ok(())
    }

    async fn is_watched(&self) -> Result<bool, Failure> {
        for watch in self.rule.watches() {
            if self.fetch_through(watch).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn clean_up_deleted(&self) -> Result<(), Failure> {
        let parent = self.entry.parent();
        self.runtime.dependencies.borrow_mut().retain(parent, |_| false)?;
        let event = Event { type_: EventType::Deleted, ..self.entry.event.clone() };
        let context = EventContext { rule: self.rule.clone(), event, backend: QueryBackend::new(self.services) };
        let reads = TrackedReads::new(self.services, self.runtime, None);
        let are_all_pruned =
            Owner { services: self.services, context: &context, reads: &reads, parent }.prune_all().await?;
        if !are_all_pruned {
            self.repeat_cleanup_later();
            return Ok(());
        }
        self.services.store.write(|batch| {
            batch.delete(keys::finalizer(&self.rule.name, parent));
            batch.delete(keys::parent(&self.rule.name, parent));
        });
        Ok(())
    }
}
