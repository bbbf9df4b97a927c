//! Lists objects a page at a time.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{ApiError, Cluster, JSON, Request, Url, skimmer_of};
use crate::model::kinds::Resource;
use crate::model::object::{Object, ObjectError, Outline, Redactor};
use crate::util::json::Malformed;

const PAGE: usize = 500;
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// What to ask the server for. Sources with equal selections share a watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
    pub secret_data: bool,
}

impl Selection {
    pub fn all(resource: Arc<Resource>, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| resource.namespaced).map(str::to_owned);
        Self {
            resource,
            namespace,
            labels: String::new(),
            fields: String::new(),
            metadata_only: false,
            secret_data: false,
        }
    }

    /// The object with this name, whatever its labels and fields.
    pub fn named(&self, name: &str) -> Self {
        let name = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { labels: String::new(), fields: format!("metadata.name={name}"), ..self.clone() }
    }

    /// Whether an object can leave it and live on.
    pub fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub fn read(&self, json: &str, redactor: &Redactor) -> Result<Object, ObjectError> {
        Object::receive(json, &self.resource, Some(redactor).filter(|_| !self.secret_data))
    }

    pub(super) fn read_outline(&self, outline: &Outline, redactor: &Redactor) -> Result<Object, ObjectError> {
        Object::receive_outline(outline, &self.resource, Some(redactor).filter(|_| !self.secret_data))
    }

    pub(super) fn url(&self) -> Url {
        Url::collection(&self.resource, self.namespace.as_deref())
            .with("labelSelector", &self.labels)
            .with("fieldSelector", &self.fields)
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.resource.qualified_plural())?;
        match &self.namespace {
            Some(namespace) => write!(f, " in the namespace {namespace}"),
            None if self.resource.namespaced => f.write_str(" in all namespaces"),
            None => Ok(()),
        }
    }
}

pub struct Page<T = Bytes> {
    pub resource_version: String,
    /// What to pass for the next page. Empty on the last.
    pub continue_token: String,
    /// By default, the JSON of each object.
    pub items: Vec<T>,
}

pub enum Item {
    Read(Object),
    /// The JSON of an object on a page where some cannot be read.
    Unread(String),
}

#[derive(Deserialize)]
struct List<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Position {
    #[serde(rename = "resourceVersion", default)]
    resource_version: String,
    #[serde(rename = "continue", default)]
    continue_token: String,
}

impl<T> Page<T> {
    /// `take` turns the JSON of each item into what the page holds.
    fn parse(body: &[u8], take: impl Fn(&str) -> T) -> Result<Self, ApiError> {
        let body = str::from_utf8(body).map_err(ApiError::garbled)?;
        let List { metadata, items } = serde_json::from_str(body).map_err(ApiError::garbled)?;
        let items = items.into_iter().flatten().map(|item| take(item.get())).collect();
        Ok(Self { resource_version: metadata.resource_version, continue_token: metadata.continue_token, items })
    }
}

impl Page {
    fn of_json(body: &Bytes) -> Result<Self, ApiError> {
        Self::parse(body, |item| body.slice_ref(item.as_bytes()))
    }
}

impl Page<Item> {
    fn of_objects(body: &[u8], selection: &Selection, redactor: &Redactor) -> Result<Self, ApiError> {
        Self::skim(body, selection, redactor).or_else(|Malformed| Self::parse(body, |item| Item::Unread(item.into())))
    }

    fn skim(body: &[u8], selection: &Selection, redactor: &Redactor) -> Result<Self, Malformed> {
        let (mut skimmer, mut position, mut items) = (skimmer_of(body)?, None, Vec::new());
        skimmer.enter(b'{')?;
        while let Some(key) = skimmer.key()? {
            match &*key {
                "metadata" => position = serde_json::from_str(skimmer.value()?).ok(),
                "items" => {
                    skimmer.enter(b'[')?;
                    while skimmer.has_more_before(b']')? {
                        let object = selection.read_outline(&Outline::read(&mut skimmer)?, redactor);
                        items.push(Item::Read(object.or(Err(Malformed))?));
                    }
                }
                _ => drop(skimmer.value()?),
            }
        }
        skimmer.end()?;
        let Position { resource_version, continue_token } = position.ok_or(Malformed)?;
        Ok(Self { resource_version, continue_token, items })
    }
}

impl Cluster {
    pub async fn list_page(&self, selection: &Selection, from: &str) -> Result<Page, ApiError> {
        Page::of_json(&self.fetch_page(selection, from).await?)
    }

    /// The same, with the page and its objects read in one pass.
    pub async fn list_objects(
        &self,
        selection: &Selection,
        from: &str,
        redactor: &Redactor,
    ) -> Result<Page<Item>, ApiError> {
        Page::of_objects(&self.fetch_page(selection, from).await?, selection, redactor)
    }

    async fn fetch_page(&self, selection: &Selection, from: &str) -> Result<Bytes, ApiError> {
        let mut limit = PAGE;
        loop {
            match self.fetch_some(selection, from, limit).await {
                Err(ApiError::TooLarge(_)) if limit > 1 => limit = limit.div_ceil(10),
                body => return body,
            }
        }
    }

    async fn fetch_some(&self, selection: &Selection, from: &str, limit: usize) -> Result<Bytes, ApiError> {
        let url = selection.url().with("limit", &limit.to_string()).with("continue", from);
        let request = Request::get(url).accept(if selection.metadata_only { METADATA_LIST } else { JSON });
        Ok(self.fetch(request).await?.into_body())
    }

    async fn list_some(&self, selection: &Selection, from: &str, limit: usize) -> Result<Page, ApiError> {
        Page::of_json(&self.fetch_some(selection, from, limit).await?)
    }

    /// The server's newest version, or 0 if its versions are not numbers.
    pub async fn latest_resource_version(&self, selection: &Selection) -> Result<u64, ApiError> {
        // Rights can depend on the field selector, but never on the labels, which are slow to match.
        let any = Selection { labels: String::new(), metadata_only: true, ..selection.clone() };
        Ok(self.list_some(&any, "", 1).await?.resource_version.parse().unwrap_or(0))
    }

    /// The object that now has `object`'s name, whatever its labels and fields. This is a list, so
    /// that a watch's own rights are enough.
    pub async fn look_up(
        &self,
        selection: &Selection,
        object: &Object,
        redactor: &Redactor,
    ) -> Result<Option<Object>, ApiError> {
        let named = Selection { namespace: object.namespace().map(str::to_owned), ..selection.named(&object.name) };
        let page = match self.list_some(&named, "", PAGE).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            page => page?,
        };
        page.items
            .first()
            .map(|item| named.read(&String::from_utf8_lossy(item), redactor).map_err(ApiError::garbled))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_cannot_be_read_costs_its_page_nothing_but_the_short_cut() {
        let selection = Selection::all(Resource::assume("v1", "Pod", true), None);
        let items = |second: &str| {
            let body = format!(r#"{{"metadata":{{"continue":"c"}},"items":[{{"metadata":{{"name":"a"}}}},{second}]}}"#);
            let page = Page::of_objects(body.as_bytes(), &selection, &Redactor::new(b"key")).ok()?;
            assert_eq!(page.continue_token, "c");
            let text = |item| match item {
                Item::Read(object) => object.to_string(),
                Item::Unread(json) => json,
            };
            Some(page.items.into_iter().map(text).collect::<Vec<_>>())
        };
        assert_eq!(items(r#"{"metadata":{"name":"b"}}"#).unwrap(), ["Pod a", "Pod b"]);
        for bad in [r#"{"metadata":7}"#, r#"{"metadata":{}}"#, "null"] {
            assert_eq!(items(bad).unwrap(), [r#"{"metadata":{"name":"a"}}"#, bad]);
        }
        assert_eq!(items("{"), None);
    }
}
