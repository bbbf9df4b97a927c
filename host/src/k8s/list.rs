//! Lists objects a page at a time.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::selection::skimmer_of;
use super::{ApiError, Cluster, JSON, NamespaceState, Request, Selection, UnreadableObject};
use crate::model::failure::Failure;
use crate::model::object::{Object, Redactor};
use crate::util::json::Malformed;

const MAX_PAGE_ITEMS: usize = 500;
const ACCEPT_METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// One page of a list. By default, each item is an object's JSON.
pub struct Page<T = Bytes> {
    pub resource_version: String,
    /// The token that requests the next page. Empty on the last page.
    pub continue_token: String,
    pub items: Vec<T>,
}

/// A page of parsed objects. An unreadable object does not affect the others.
pub type ObjectPage = Page<Result<Object, UnreadableObject>>;

/// A list in progress, from [`Cluster::list`].
pub struct Pager<'a> {
    cluster: &'a Cluster,
    selection: &'a Selection,
    redactor: &'a Redactor,
    /// Empty before the first page, and `None` after the last.
    continue_token: Option<String>,
}

impl Pager<'_> {
    /// Fetches the next page. Returns `None` once the list is complete.
    pub async fn next_page(&mut self) -> Result<Option<ObjectPage>, ApiError> {
        let Some(token) = &self.continue_token else { return Ok(None) };
        let body = self.cluster.fetch_page(self.selection, token).await?;
        let page = parse_objects(&body, self.selection, self.redactor)?;
        self.continue_token = if page.continue_token.is_empty() { None } else { Some(page.continue_token.clone()) };
        Ok(Some(page))
    }
}

impl Cluster {
    /// Prepares to list the objects of `selection`. Nothing is sent until the first page is asked for.
    pub fn list<'a>(&'a self, selection: &'a Selection, redactor: &'a Redactor) -> Pager<'a> {
        Pager { cluster: self, selection, redactor, continue_token: Some(String::new()) }
    }

    /// Fetches one page and leaves its items as JSON. An empty `continue_token` requests the first page.
    pub async fn list_page(&self, selection: &Selection, continue_token: &str) -> Result<Page, ApiError> {
        let body = self.fetch_page(selection, continue_token).await?;
        parse_with_serde(&body, |item| body.slice_ref(item.as_bytes()))
    }

    /// Returns the server's latest resource version, or 0 if its resource versions are not numbers.
    pub async fn latest_resource_version(&self, selection: &Selection) -> Result<u64, ApiError> {
        // Permissions can depend on the field selector, but never on the label selector, which is slow to match.
        let any = Selection { labels: String::new(), metadata_only: true, ..selection.clone() };
        let body = self.fetch_items(&any, "", 1).await?;
        Ok(parse_with_serde(&body, |_| ())?.resource_version.parse().unwrap_or(0))
    }

    /// Returns the object that now has `object`'s name, whatever its labels and fields, in a version that is served.
    /// The request is a `list`, so that a watch's own permissions are enough. `None` means that there surely is none.
    pub async fn look_up(
        &self,
        selection: &Selection,
        object: &Object,
        redactor: &Redactor,
    ) -> Result<Option<Object>, Failure> {
        let mut named = Selection { namespace: object.namespace().map(str::to_owned), ..selection.named(&object.name) };
        let mut response = self.fetch_items(&named, "", MAX_PAGE_ITEMS).await;
        if response.as_ref().is_err_and(ApiError::kind_missing) {
            let Some(served) = self.served_version(&named.resource).await? else { return Ok(None) };
            named.resource = served;
            response = self.fetch_items(&named, "", MAX_PAGE_ITEMS).await;
        }
        let is_forbidden = response.as_ref().is_err_and(|error| error.forbidden().is_some());
        if is_forbidden && self.namespace_state(object.namespace()).await == NamespaceState::Gone {
            return Ok(None);
        }
        let page = parse_with_serde(&response?, |item| named.read(item, redactor))?;
        Ok(page.items.into_iter().next().transpose().map_err(ApiError::garbled)?)
    }

    /// Fetches a page, asking for fewer items for as long as the response is over the size limit.
    async fn fetch_page(&self, selection: &Selection, continue_token: &str) -> Result<Bytes, ApiError> {
        let mut limit = MAX_PAGE_ITEMS;
        loop {
            match self.fetch_items(selection, continue_token, limit).await {
                Err(ApiError::TooLarge(_)) if limit > 1 => limit = limit.div_ceil(10),
                body => return body,
            }
        }
    }

    async fn fetch_items(&self, selection: &Selection, continue_token: &str, limit: usize) -> Result<Bytes, ApiError> {
        let url = selection.url().with("limit", &limit.to_string()).with("continue", continue_token);
        let accept = if selection.metadata_only { ACCEPT_METADATA_LIST } else { JSON };
        Ok(self.fetch(Request::get(url).accept(accept)).await?.into_body())
    }
}

impl<T> Page<T> {
    fn new(metadata: ListMeta, items: Vec<T>) -> Self {
        Self {
            resource_version: metadata.resource_version.unwrap_or_default(),
            continue_token: metadata.continue_.unwrap_or_default(),
            items,
        }
    }
}

/// Parses a page of objects. The skimmer reads a regular page in one pass. Any other page goes to serde, which can
/// tell an unreadable object from a garbled response.
fn parse_objects(body: &[u8], selection: &Selection, redactor: &Redactor) -> Result<ObjectPage, ApiError> {
    let text = str::from_utf8(body).map_err(ApiError::garbled)?;
    match skim_objects(text, selection, redactor) {
        Ok(page) => Ok(page),
        Err(Malformed) => parse_with_serde(body, |item| selection.read_item(item, redactor)),
    }
}

fn skim_objects(body: &str, selection: &Selection, redactor: &Redactor) -> Result<ObjectPage, Malformed> {
    let mut skimmer = skimmer_of(body)?;
    let mut metadata = None;
    let mut items = Vec::new();
    skimmer.enter(b'{')?;
    while let Some(key) = skimmer.key()? {
        match &*key {
            "metadata" => metadata = serde_json::from_str(skimmer.value()?).ok(),
            "items" => {
                skimmer.enter(b'[')?;
                while skimmer.has_more_before(b']')? {
                    items.push(Ok(selection.skim_item(&mut skimmer, redactor)?));
                }
            }
            _ => {
                skimmer.value()?;
            }
        }
    }
    skimmer.end()?;
    Ok(Page::new(metadata.ok_or(Malformed)?, items))
}

/// Parses a page, passing the JSON of each item to `read_item`.
fn parse_with_serde<T>(body: &[u8], read_item: impl Fn(&str) -> T) -> Result<Page<T>, ApiError> {
    #[derive(Deserialize)]
    struct RawList<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }

    let body = str::from_utf8(body).map_err(ApiError::garbled)?;
    let RawList { metadata, items } = serde_json::from_str(body).map_err(ApiError::garbled)?;
    Ok(Page::new(metadata, items.into_iter().flatten().map(|item| read_item(item.get())).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kinds::Resource;

    /// Parses a page of the Pod `a` and `second`, and describes each item.
    fn describe_page_with(second: &str) -> Result<Vec<String>, ApiError> {
        let selection = Selection::all(Resource::assume("v1", "Pod", true), None);
        let body = format!(r#"{{"metadata":{{"continue":"c"}},"items":[{{"metadata":{{"name":"a"}}}},{second}]}}"#);
        let page = parse_objects(body.as_bytes(), &selection, &Redactor::new(b"key"))?;
        assert_eq!(page.continue_token, "c");
        let describe = |item: Result<Object, UnreadableObject>| match item {
            Ok(object) => object.to_string(),
            Err(unreadable) => format!("unreadable {}/{}", unreadable.namespace, unreadable.name),
        };
        Ok(page.items.into_iter().map(describe).collect())
    }

    #[test]
    fn an_unreadable_object_does_not_affect_the_rest_of_its_page() {
        assert_eq!(describe_page_with(r#"{"metadata":{"name":"b"}}"#).unwrap(), ["Pod a", "Pod b"]);
        for nameless in [r#"{"metadata":7}"#, r#"{"metadata":{}}"#, "null"] {
            assert_eq!(describe_page_with(nameless).unwrap(), ["Pod a", "unreadable /"]);
        }
        let named = r#"{"metadata":{"namespace":"n","name":"b","uid":7}}"#;
        assert_eq!(describe_page_with(named).unwrap(), ["Pod a", "unreadable n/b"]);
    }

    #[test]
    fn a_page_that_is_not_json_is_garbled() {
        assert!(matches!(describe_page_with("{"), Err(ApiError::Garbled(_))));
    }
}
