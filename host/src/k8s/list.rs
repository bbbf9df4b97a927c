//! Lists objects a page at a time.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;

use super::selection::skimmer_of;
use super::{ApiError, Cluster, JSON, MAX_RESPONSE_BYTES, NamespaceState, Request, Selection, UnreadableObject};
use crate::model::failure::Failure;
use crate::model::object::{Object, Redactor};
use crate::util::json::{self, Malformed};
use crate::util::memory;

/// Few enough to fit even if each object has the most that etcd takes.
const FIRST_PAGE_ITEMS: usize = 8;
const MAX_PAGE_ITEMS: usize = 500;
/// How many times more items a page may ask for than the last, and how many times too large it may turn out to be.
const PAGE_GROWTH: usize = 8;
const ACCEPT_METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// One page of a list.
pub struct Page<T> {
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
    limit: usize,
    accepts_gzip: bool,
}

impl Pager<'_> {
    /// A compressed page arrives in a few reads, in place of one for every 4 KiB. Unpacking it delays every rule for
    /// a moment, so this is not for a list that each event may repeat.
    pub fn accept_gzip(self) -> Self {
        Self { accepts_gzip: true, ..self }
    }

    /// Fetches the next page. Returns `None` once the list is complete.
    ///
    /// The API limits a page only by its number of items, so that number follows the size of the last page.
    pub async fn next_page(&mut self) -> Result<Option<ObjectPage>, ApiError> {
        let Some(token) = &self.continue_token else { return Ok(None) };
        let body = loop {
            // A server may ignore the limit, and then there is nothing smaller to ask for.
            let max_bytes = if self.limit > 1 { memory::for_a_page() * PAGE_GROWTH } else { MAX_RESPONSE_BYTES };
            let request = list_request(self.selection, token, self.limit).max_response_bytes(max_bytes);
            match self.cluster.fetch(Request { accepts_gzip: self.accepts_gzip, ..request }).await {
                Err(ApiError::TooLarge(_)) if self.limit > 1 => self.limit = self.limit.div_ceil(PAGE_GROWTH),
                response => break response?.into_body(),
            }
        };
        let page = parse_objects(&body, self.selection, self.redactor)?;
        self.limit = next_limit(self.limit, page.items.len(), body.len(), memory::for_a_page());
        self.continue_token = if page.continue_token.is_empty() { None } else { Some(page.continue_token.clone()) };
        Ok(Some(page))
    }
}

fn next_limit(limit: usize, items: usize, bytes: usize, wanted_bytes: usize) -> usize {
    let fitting = wanted_bytes * items.max(1) / bytes.max(1);
    fitting.clamp(1, MAX_PAGE_ITEMS.min(limit * PAGE_GROWTH))
}

fn list_request(selection: &Selection, continue_token: &str, limit: usize) -> Request {
    let url = selection.url().with("limit", &limit.to_string()).with("continue", continue_token);
    Request::get(url).accept(if selection.metadata_only { ACCEPT_METADATA_LIST } else { JSON })
}

impl Cluster {
    /// Prepares to list the objects of `selection`. Nothing is sent until the first page is asked for.
    pub fn list<'a>(&'a self, selection: &'a Selection, redactor: &'a Redactor) -> Pager<'a> {
        let continue_token = Some(String::new());
        Pager { cluster: self, selection, redactor, continue_token, limit: FIRST_PAGE_ITEMS, accepts_gzip: false }
    }

    /// Returns the JSON of the objects of a selection that names one.
    pub(super) async fn list_named(&self, selection: &Selection) -> Result<Vec<Bytes>, ApiError> {
        let body = self.fetch_items(selection, MAX_PAGE_ITEMS).await?;
        Ok(parse_with_serde(&body, |item| body.slice_ref(item.as_bytes()))?.items)
    }

    /// Returns the server's latest resource version, or 0 if its resource versions are not numbers.
    pub async fn latest_resource_version(&self, selection: &Selection) -> Result<u64, ApiError> {
        // Permissions can depend on the field selector, but never on the label selector, which is slow to match.
        let any = Selection { labels: String::new(), metadata_only: true, ..selection.clone() };
        let body = self.fetch_items(&any, 1).await?;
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
        let mut response = self.fetch_items(&named, MAX_PAGE_ITEMS).await;
        if response.as_ref().is_err_and(ApiError::kind_missing) {
            let Some(served) = self.served_version(&named.resource).await? else { return Ok(None) };
            named.resource = served;
            response = self.fetch_items(&named, MAX_PAGE_ITEMS).await;
        }
        let is_forbidden = response.as_ref().is_err_and(|error| error.forbidden().is_some());
        if is_forbidden && self.namespace_state(object.namespace()).await == NamespaceState::Gone {
            return Ok(None);
        }
        let page = parse_with_serde(&response?, |item| named.read(item, redactor))?;
        Ok(page.items.into_iter().next().transpose().map_err(ApiError::garbled)?)
    }

    async fn fetch_items(&self, selection: &Selection, limit: usize) -> Result<Bytes, ApiError> {
        Ok(self.fetch(list_request(selection, "", limit)).await?.into_body())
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
    let body = str::from_utf8(body).map_err(ApiError::garbled)?;
    let fields = json::fields_of(body).map_err(ApiError::garbled)?;
    let metadata = fields.get("metadata").ok_or_else(|| ApiError::garbled("a list has no metadata"))?;
    let items = json::items_of(fields.get("items").unwrap_or(&"[]")).map_err(ApiError::garbled)?;
    Ok(Page::new(
        serde_json::from_str(metadata).map_err(ApiError::garbled)?,
        items.into_iter().map(read_item).collect(),
    ))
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
    fn pages_grow_towards_their_size_and_shrink_at_once() {
        let limit_after = |items, item_bytes| next_limit(items, items, items * item_bytes, 1 << 20);
        assert_eq!([limit_after(8, 100), limit_after(64, 100), limit_after(64, 8 << 10)], [64, 500, 128]);
        assert_eq!([limit_after(500, 64 << 10), limit_after(8, 2 << 20)], [16, 1]);
        assert_eq!(next_limit(64, 0, 100, 1 << 20), 500);
    }

    #[test]
    fn a_page_that_is_not_json_is_garbled() {
        assert!(matches!(describe_page_with("{"), Err(ApiError::Garbled(_))));
    }
}
