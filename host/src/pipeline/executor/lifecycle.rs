//! What a rule keeps for an object beyond one event: adds and removes the finalizer, and cleans up once the object has gone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::k8s::{KindError, Selection};
use crate::model::contract::EventType;
use crate::model::event::{Event, log_event};
use crate::model::failure::{Failure, FailureKind};
use crate::model::kinds::Resource;
use crate::model::object::{Object, finalizer_of};
use crate::pipeline::action::{self, Owner};
use crate::pipeline::backend::{ObjectReader, QueryBackend};
use crate::pipeline::context::EventContext;
use crate::pipeline::history::{ActionRecord, ActionResult, Recorder};
use crate::pipeline::journal::{Entry, Purpose, records};
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::source::{EventSink, InformerSpec};
use crate::pipeline::timers::TimerId;
use crate::pipeline::tracked_reads::TrackedReads;
use crate::pipeline::waiting::release;
use crate::rule::{Globs, Rule, Watch};
use crate::store::keys;
use crate::util::clock;

/// How often a cleanup is repeated while no event will say that it can finish, as for a parent that has left the watch.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(30);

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
    pub recorder: &'a Recorder<'a>,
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

    /// The same for a requeue, which also goes on waiting for the deletion of an object that has left the watch.
    pub async fn fetch_for_requeue(&self) -> Result<Option<Object>, Failure> {
        match self.fetch_from_source().await? {
            None if self.has_finalizer_record()? => {
                Ok(fetch(self.services, self.entry).await?.filter(|object| object.awaits_finalizer(&self.rule.name)))
            }
            found => Ok(found),
        }
    }

    fn has_finalizer_record(&self) -> Result<bool, Failure> {
        Ok(self.services.store.get(&keys::finalizer(&self.rule.name, self.entry.parent()))?.is_some())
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
            let all = Selection::all(Resource::assume("v1", "Namespace", false), None);
            let selection = Selection { labels: watch.namespace_selector.to_string(), ..all };
            if self.services.find(&selection, namespace).await?.is_none() {
                return Ok(None);
            }
        }
        let mut selection = Selection::all(resource, object.namespace());
        selection.fields = watch.field_selector.clone().into();
        selection.labels = watch.label_selector.to_string();
        selection.metadata_only = watch.metadata_only;
        selection.secret_data = watch.secret_data.clone();
        Ok(self.services.find(&selection, &object.name).await?.filter(|found| found.uid == object.uid))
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
        // A finalizer that was there before belongs to a lasting host, and must stay when this one stops.
        if self.services.is_temporary && current.finalizers().contains(&finalizer_of(&self.rule.name)) {
            return Ok(true);
        }
        // The record is saved first, so that no crash can leave a finalizer that the host does not know of.
        if !is_recorded {
            let commit = store.write(|batch| batch.put(key, records::encode_entry(&self.entry.cleanup())));
            store.wait_until_saved(commit).await;
        }
        self.add_finalizer_to(origin, &current).await
    }

    async fn add_finalizer_to(&self, origin: &Selection, object: &Object) -> Result<bool, Failure> {
        let started = Instant::now();
        let added = action::add_finalizer(&self.services.cluster, origin, object, &self.rule.name).await;
        if !object.finalizers().contains(&finalizer_of(&self.rule.name)) && !matches!(added, Ok(false)) {
            self.record("addFinalizer", object, started, added.as_ref().err());
        }
        added
    }

    fn record(&self, action: &str, object: &Object, started: Instant, failure: Option<&Failure>) {
        let record = ActionRecord::new(action, object.into(), started, failure.map_or(Ok(ActionResult::Done), Err));
        self.recorder.add(&self.entry.event, record.with_paths(&[["metadata", "finalizers"].into()]));
    }

    pub async fn remove_finalizer(&self) -> Result<(), Failure> {
        let (Some(object), Some(origin)) = (&self.entry.event.object, &self.entry.origin) else { return Ok(()) };
        let store = &self.services.store;
        store.verify_writer().await;
        let started = Instant::now();
        let removed = action::remove_finalizer(&self.services.cluster, origin, object, &self.rule.name).await;
        if object.finalizers().contains(&finalizer_of(&self.rule.name)) {
            self.record("removeFinalizer", object, started, removed.as_ref().err());
        }
        removed?;
        store.write(|batch| batch.delete(keys::finalizer(&self.rule.name, &object.uid)));
        Ok(())
    }

    /// Removes the finalizer once a `Left` has been delivered, unless the rule still watches the object.
    pub async fn release_unless_watched(&self) -> Result<(), Failure> {
        let release = async {
            if self.has_finalizer_record()?
                && let Some(entry) = self.with_current_object().await?
            {
                let current = Lifecycle { entry: &entry, ..*self };
                if !current.is_watched().await? {
                    current.remove_finalizer().await?;
                }
            }
            Ok(())
        };
        match release.await {
            Err(failure) if is_out_of_reach(self.rule, self.entry, &failure) => Ok(()),
            result => result,
        }
    }

    async fn with_current_object(&self) -> Result<Option<Entry>, Failure> {
        let Some(current) = fetch(self.services, self.entry).await? else { return Ok(None) };
        let mut entry = self.entry.clone();
        entry.event.object = Some(Arc::new(current));
        Ok(Some(entry))
    }

    /// Finds out whether the object was deleted, is no longer watched or is still watched, and acts on that.
    pub async fn clean_up(&self) -> Result<(), Failure> {
        let _parent = self.runtime.parents.acquire(self.entry.parent()).await;
        if self.entry.purpose == Purpose::Prune {
            self.prune_unlisted().await;
            return Ok(());
        }
        match self.try_clean_up().await {
            Err(failure) if is_out_of_reach(self.rule, self.entry, &failure) => {
                if self.has_finalizer_record()? {
                    let event = &self.entry.event;
                    log_event!(
                        warn,
                        event,
                        "cannot follow an object that has the finalizer ({failure}); `kreflex release` takes that off"
                    );
                }
                self.runtime.dependencies.borrow_mut().retain(self.entry.parent(), |_| false)?;
                self.repeat_cleanup_later();
                Ok(())
            }
            result => result,
        }
    }

    /// A failure is retried by a timer, so that it holds up no event of the parent.
    async fn prune_unlisted(&self) {
        let event = &self.entry.event;
        let (context, reads) = self.owner_parts(event.type_);
        let owner = self.owner(&context, &reads);
        if let Err(failure) = owner.prune_unlisted().await {
            log_event!(warn, event, "tried again in {PRUNE_INTERVAL:?}: {failure}");
            let id = TimerId::prune(self.entry.parent());
            let mut timers = self.runtime.timers.borrow_mut();
            self.services.store.write(|batch| timers.set(id, clock::millis(PRUNE_INTERVAL), self.entry, batch));
        }
    }

    fn owner<'a>(&'a self, context: &'a EventContext, reads: &'a TrackedReads) -> Owner<'a> {
        Owner { services: self.services, context, reads, recorder: self.recorder, parent: self.entry.parent() }
    }

    fn owner_parts(&self, type_: EventType) -> (EventContext, Arc<TrackedReads>) {
        let event = Event { type_, ..self.entry.event.clone() };
        let context = EventContext::new(self.rule.clone(), event, QueryBackend::new(self.services));
        (context, TrackedReads::new(self.services, self.runtime, None))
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
        let has_finalizer = self.has_finalizer_record()?;

        // With no finalizer and no owned objects, only dependencies are dropped, whether or not the object exists.
        let must_look = self.entry.event.type_ != EventType::Deleted && (has_finalizer || has_owned_objects);
        let entry = if must_look { self.with_current_object().await? } else { None };
        let Some(entry) = entry else {
            return self.clean_up_deleted().await;
        };
        let current = Lifecycle { entry: &entry, ..*self };

        let is_watched = current.is_watched().await?;
        let is_followed = has_finalizer && current.keep_finalizer(is_watched).await?;
        if !is_followed {
            store.write(|batch| batch.delete(keys::followed(&self.rule.name, parent)));
        }
        if !is_watched {
            self.runtime.dependencies.borrow_mut().retain(parent, |_| false)?;
            if has_owned_objects || is_followed {
                current.repeat_cleanup_later();
            } else {
                store.write(|batch| self.runtime.timers.borrow_mut().cancel(TimerId::cleanup(parent), batch));
            }
        }
        Ok(())
    }

    /// Sees to it that the rule's cleanup still runs for an object that exists. Returns whether it has to be followed.
    async fn keep_finalizer(&self, is_watched: bool) -> Result<bool, Failure> {
        let (Some(object), Some(origin)) = (&self.entry.event.object, &self.entry.origin) else { return Ok(false) };
        let is_on_object = object.finalizers().contains(&finalizer_of(&self.rule.name));
        if !self.rule.finalizer || (!is_watched && !is_on_object) {
            self.remove_finalizer().await?;
        } else if is_watched {
            // It was removed if the rule has been away.
            self.add_finalizer_to(origin, object).await?;
        } else {
            self.follow(object, origin).await?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Waits for the deletion of an object that no watch selects. A read cache with no selectors reports its beginning,
    /// which queues this cleanup again.
    async fn follow(&self, object: &Object, origin: &Selection) -> Result<(), Failure> {
        let Self { services, runtime, rule, entry, .. } = *self;
        let key = keys::followed(&rule.name, &object.uid);
        services.store.write(|batch| batch.put(key, records::encode_entry(&entry.cleanup())));

        let mut is_terminating = object.is_terminating();
        if !is_terminating && let Some(resource) = services.cluster.served_version(&origin.resource).await? {
            let all = Selection { metadata_only: true, ..Selection::all(resource, origin.namespace.as_deref()) };
            let spec = InformerSpec::new(rule.account.clone(), all, &Globs::default(), &Globs::default());
            let sink: Arc<dyn EventSink> = runtime.clone();
            // A cache that is failing goes on trying, and then reports every object.
            if let Ok(cache) = services.sources.read_cache(&rule.name, spec, &sink).await {
                let cached = cache.get(object.namespace(), &object.name)?;
                is_terminating = cached.is_some_and(|cached| cached.uid == object.uid && cached.is_terminating());
            }
        }
        if is_terminating {
            services.store.write(|batch| runtime.enqueue_follow_up(entry.deleting(), batch));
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
        let (context, reads) = self.owner_parts(EventType::Deleted);
        let are_all_pruned = self.owner(&context, &reads).prune_all().await?;
        if !are_all_pruned {
            self.repeat_cleanup_later();
            return Ok(());
        }
        if self.rule.finalizer {
            self.services.store.clear(&keys::rule_meta(&self.rule.name, &release::prefix(parent))).await?;
        }
        self.services.store.write(|batch| {
            batch.delete(keys::finalizer(&self.rule.name, parent));
            batch.delete(keys::parent(&self.rule.name, parent));
            batch.delete(keys::followed(&self.rule.name, parent));
        });
        Ok(())
    }
}
