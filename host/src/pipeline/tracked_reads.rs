//! Answers reads from read caches, and records each read as a dependency of the trigger that made it.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backend::ObjectReader;
use super::dependencies::Read;
use super::field_check::FieldCheck;
use super::journal::Entry;
use super::query::Listing;
use super::runtime::RuleRuntime;
use super::services::Services;
use super::source::{EventSink, InformerSpec, ReadCache};
use crate::k8s::Selection;
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::rule::{Allow, FieldSelector, Globs, LabelSelector, TriggerId};
use crate::store::StoreError;
use crate::util::memory::Reservation;

/// The trigger that runs again when something that it has read changes.
pub struct Dependent {
    pub entry: Entry,
    pub trigger: TriggerId,
}

/// The reads of one run of a filter or a trigger. Each takes the allow entry that covers it, which
/// decides how wide the read cache may be.
pub struct TrackedReads {
    services: Arc<Services>,
    runtime: Arc<RuleRuntime>,
    /// `None` if reads are not recorded.
    dependent: Option<Dependent>,
    /// The ids of the reads recorded so far.
    recorded: Mutex<HashSet<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum MadeBy {
    Query,
    OwnAction,
}

impl TrackedReads {
    pub fn new(services: &Arc<Services>, runtime: &Arc<RuleRuntime>, dependent: Option<Dependent>) -> Arc<Self> {
        Arc::new(Self { services: services.clone(), runtime: runtime.clone(), dependent, recorded: Mutex::default() })
    }

    pub async fn get(&self, selection: &Selection, name: &str, entry: &Allow) -> Result<Option<Object>, Failure> {
        self.get_as(MadeBy::Query, selection, name, entry).await
    }

    pub async fn get_owned(&self, selection: &Selection, name: &str, entry: &Allow) -> Result<Option<Object>, Failure> {
        self.get_as(MadeBy::OwnAction, selection, name, entry).await
    }

    async fn get_as(
        &self,
        made_by: MadeBy,
        selection: &Selection,
        name: &str,
        entry: &Allow,
    ) -> Result<Option<Object>, Failure> {
        if !selection.resource.can_watch() {
            return self.services.find(selection, name).await;
        }
        let cache = self.open_cache(selection, entry).await?;
        self.record(read_of(&cache, selection, name, made_by)?);
        if !cache.is_fresh() {
            return self.services.find(selection, name).await;
        }
        Ok(cache.get(selection.namespace.as_deref(), name)?)
    }

    pub async fn list(
        &self,
        selection: &Selection,
        entry: &Allow,
        memory: &Reservation,
    ) -> Result<Vec<Object>, Failure> {
        if !selection.resource.can_watch() {
            return self.services.list(selection, memory).await;
        }
        let cache = self.open_cache(selection, entry).await?;
        let read = read_of(&cache, selection, "", MadeBy::Query)?;
        self.record(read.clone());
        if !cache.is_fresh() {
            return self.services.list(selection, memory).await;
        }
        let mut listing = Listing::new(memory);
        let fields = FieldCheck::new(&read.fields, &selection.resource);
        let mut after = String::new();
        loop {
            let mut page = cache.page(selection.namespace.as_deref(), &mut after)?;
            if page.is_empty() {
                fields.finish(&self.services.cluster).await?;
                return Ok(listing.objects);
            }
            page.retain(|object| read.labels.matches(object) && fields.matches(object));
            listing.extend(page).await?;
            tokio::task::yield_now().await;
        }
    }

    /// Makes the trigger depend on a Namespace, if its reads are recorded and the host may watch Namespaces.
    /// Returns whether that Namespace is known to exist and not to be terminating.
    pub async fn depend_on_namespace(&self, name: &str) -> Result<bool, Failure> {
        if self.dependent.is_none() {
            return Ok(false);
        }
        let namespaces =
            Selection { metadata_only: true, ..Selection::all(Resource::assume("v1", "Namespace", false), None) };
        for verb in ["list", "watch"] {
            if !self.services.reviewer.allows(verb, &namespaces.resource, None, "", None).await.unwrap_or(false) {
                return Ok(false);
            }
        }
        let spec =
            InformerSpec::new(self.services.account.clone(), namespaces.clone(), &Globs::default(), &Globs::default());
        let sink: Arc<dyn EventSink> = self.runtime.clone();
        let cache = self.services.sources.read_cache(&self.runtime.name, spec, &sink).await?;
        self.record(read_of(&cache, &namespaces, name, MadeBy::Query)?);
        Ok(self.services.find(&namespaces, name).await?.is_some_and(|namespace| !namespace.is_terminating()))
    }

    /// Drops those of `reader`'s dependencies that are `obsolete`, unless this run has read them too.
    pub fn drop_unrepeated(&self, reader: &str, obsolete: impl Fn(&Read) -> bool) -> Result<(), StoreError> {
        let recorded = self.recorded.lock();
        self.runtime.dependencies.borrow_mut().retain(reader, |read| !obsolete(read) || recorded.contains(&read.id()))
    }

    /// One informer serves all reads under an allow entry, or one for each namespace if the entry lists them by name.
    async fn open_cache(&self, selection: &Selection, entry: &Allow) -> Result<ReadCache, Failure> {
        let namespace = if entry.namespaces.exact().is_some() { selection.namespace.as_deref() } else { None };
        let secret_data = selection.secret_data.only_if(selection.resource.is_secret());
        let all = Selection { secret_data, ..Selection::all(selection.resource.clone(), namespace) };
        let spec = InformerSpec::new(self.services.account.clone(), all, &entry.namespaces, &entry.names);
        let sink: Arc<dyn EventSink> = self.runtime.clone();
        self.services.sources.read_cache(&self.runtime.name, spec, &sink).await
    }

    fn record(&self, read: Read) {
        if let Some(Dependent { entry, trigger }) = &self.dependent {
            self.recorded.lock().insert(read.id());
            self.runtime.dependencies.borrow_mut().add(entry, trigger, &read);
        }
    }
}

fn read_of(cache: &ReadCache, selection: &Selection, name: &str, made_by: MadeBy) -> Result<Read, Failure> {
    Ok(Read {
        informer: cache.id().to_owned(),
        namespace: selection.namespace.clone().unwrap_or_default(),
        name: name.to_owned(),
        labels: selection.labels.parse::<LabelSelector>().map_err(Failure::invalid)?,
        fields: selection.fields.parse::<FieldSelector>().map_err(Failure::invalid)?,
        owned: made_by == MadeBy::OwnAction,
    })
}
