//! The Wasm OCI artifact layout: an image manifest, a small config, and one layer of plain wasm. A script
//! has the same layout, with media types of its own.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::digest_of;
use super::reference::is_digest;
use crate::plugin::code::ComponentNames;
use crate::plugin::{Code, MAX_PLUGIN_BYTES};
use crate::util::units::Size;

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
const SCRIPT_CONFIG_TYPE: &str = "application/vnd.kreflex.script.config.v1+json";
const SCRIPT_LAYER_TYPE: &str = "application/vnd.kreflex.script.v1+json";
/// The media types of wasm layers from tools that predate the layout.
const OTHER_LAYER_TYPES: [&str; 2] =
    ["application/vnd.wasm.content.layer.v1+wasm", "application/vnd.module.wasm.content.layer.v1+wasm"];

pub struct Artifact {
    pub(super) blobs: [Bytes; 2],
    pub(super) manifest: Vec<u8>,
}

impl Artifact {
    /// The artifact depends only on `wasm`, so pushing the same plugin again gives the same digest.
    pub fn new(wasm: Bytes, code: &Code) -> Self {
        let layer = digest_of(&wasm);
        let mut config =
            json!({"created": "1970-01-01T00:00:00Z", "architecture": "wasm", "os": "wasip1", "layerDigests": [layer]});
        if let Some(ComponentNames { imports, exports }) = code.component_names() {
            config["os"] = json!("wasip2");
            config["component"] = json!({"imports": imports, "exports": exports});
        }
        Self::with_layer(Bytes::from(config.to_string()), CONFIG_TYPE, wasm, LAYER_TYPE, "plugin.wasm")
    }

    /// Takes a script's plugin file.
    pub fn of_script(script: Bytes) -> Self {
        Self::with_layer("{}".into(), SCRIPT_CONFIG_TYPE, script, SCRIPT_LAYER_TYPE, "script.json")
    }

    fn with_layer(config: Bytes, config_type: &str, layer: Bytes, layer_type: &str, title: &str) -> Self {
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": {"mediaType": config_type, "digest": digest_of(&config), "size": config.len()},
            "layers": [{
                "mediaType": layer_type,
                "digest": digest_of(&layer),
                "size": layer.len(),
                // Generic tools save a layer only if it has a title.
                "annotations": {"org.opencontainers.image.title": title},
            }],
        });
        Self { blobs: [layer, config], manifest: manifest.to_string().into() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Layer {
    media_type: String,
    pub digest: String,
    pub size: usize,
}

/// Returns the digest of the entry for wasm, or `None` if `document` is no index.
pub(super) fn wasm_manifest(document: &[u8]) -> Result<Option<String>, String> {
    let document: Value = serde_json::from_slice(document).unwrap_or_default();
    let Some(entries) = document["manifests"].as_array() else { return Ok(None) };
    let of_architecture = |wanted: Value| entries.iter().find(|entry| entry["platform"]["architecture"] == wanted);
    let entry = of_architecture("wasm".into())
        .or_else(|| of_architecture("wasm32".into()))
        .or_else(|| of_architecture(Value::Null));
    match entry.and_then(|entry| entry["digest"].as_str()) {
        Some(digest) if is_digest(digest) => Ok(Some(digest.to_owned())),
        _ => Err("its index has no entry for the architecture wasm; upload the plugin with `kreflex push`".into()),
    }
}

/// Returns a manifest's only wasm layer, after checking its size and the form of its digest.
pub(super) fn wasm_layer(manifest: &[u8]) -> Result<Layer, String> {
    #[derive(Deserialize)]
    struct Manifest {
        #[serde(default)]
        layers: Vec<Layer>,
    }

    let Manifest { mut layers } =
        serde_json::from_slice(manifest).map_err(|_| "the registry's response is not a manifest; check the host")?;
    layers.retain(|layer| {
        [LAYER_TYPE, SCRIPT_LAYER_TYPE].contains(&&*layer.media_type) || OTHER_LAYER_TYPES.contains(&&*layer.media_type)
    });
    let [layer] = <[Layer; 1]>::try_from(layers).map_err(|layers| {
        format!(
            "it has {} layers of the type {LAYER_TYPE}, where a plugin has one; upload it with `kreflex push`",
            layers.len()
        )
    })?;
    if layer.size > MAX_PLUGIN_BYTES {
        return Err(format!("it is larger than the limit of {}", Size(MAX_PLUGIN_BYTES as u64)));
    }
    if !is_digest(&layer.digest) {
        return Err("its layer has no SHA-256 digest; upload it with `kreflex push`".into());
    }
    Ok(layer)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size_of(media_type: &str, digest: &str, size: usize) -> Result<usize, String> {
        let manifest = json!({"layers": [{"mediaType": media_type, "digest": digest, "size": size}]});
        wasm_layer(manifest.to_string().as_bytes()).map(|layer| layer.size)
    }

    #[test]
    fn an_index_gives_its_entry_for_wasm() {
        let entry = |architecture: &str| json!({"digest": digest_of(architecture.as_bytes()), "platform": {"architecture": architecture}});
        let chosen = |entries: Value| wasm_manifest(json!({"manifests": entries}).to_string().as_bytes());
        assert_eq!(chosen(json!([entry("amd64"), entry("unknown"), entry("wasm")])), Ok(Some(digest_of(b"wasm"))));
        assert_eq!(chosen(json!([entry("unknown"), {"digest": digest_of(b"")}])), Ok(Some(digest_of(b""))));
        assert!(chosen(json!([entry("amd64")])).is_err() && chosen(json!([{"digest": "../x"}])).is_err());
        assert_eq!(chosen(Value::Null), Ok(None));
    }

    #[test]
    fn a_layer_is_checked_before_it_is_downloaded() {
        let digest = digest_of(b"");
        assert_eq!(size_of(OTHER_LAYER_TYPES[0], &digest, 8), Ok(8));
        assert_eq!(
            size_of(LAYER_TYPE, &digest, MAX_PLUGIN_BYTES + 1).unwrap_err(),
            "it is larger than the limit of 64Mi"
        );
        assert!(size_of(LAYER_TYPE, "sha256:../../x", 8).unwrap_err().contains("no SHA-256 digest"));
        assert!(size_of("application/vnd.oci.image.layer.v1.tar", &digest, 8).unwrap_err().contains("has 0 layers"));
    }
}
