//! A rule's sources of events.

use std::sync::Arc;

use super::{Filter, Schedule, Watch, Webhook};
use crate::model::contract::EventType;

#[derive(Clone)]
pub struct Source {
    pub name: Arc<str>,
    pub kind: SourceKind,
    pub filters: Vec<Filter>,
}

#[derive(Clone)]
pub enum SourceKind {
    Watch(Box<Watch>),
    Schedule(Box<Schedule>),
    Webhook(Webhook),
    Startup,
}

impl Source {
    pub fn watch(&self) -> Option<&Watch> {
        if let SourceKind::Watch(watch) = &self.kind { Some(watch) } else { None }
    }

    pub fn webhook(&self) -> Option<&Webhook> {
        if let SourceKind::Webhook(webhook) = &self.kind { Some(webhook) } else { None }
    }
}

impl SourceKind {
    /// Returns the type of the source's events, or `None` for a watch, which has several types.
    pub fn event_type(&self) -> Option<EventType> {
        match self {
            Self::Watch(_) => None,
            Self::Schedule(_) => Some(EventType::Schedule),
            Self::Webhook(_) => Some(EventType::Webhook),
            Self::Startup => Some(EventType::Startup),
        }
    }

    /// Returns the name of a source that has no `name`.
    pub(super) fn default_name(&self) -> &str {
        match self {
            Self::Watch(watch) => &watch.kind,
            Self::Schedule(_) => "schedule",
            Self::Webhook(_) => "webhook",
            Self::Startup => "startup",
        }
    }
}
