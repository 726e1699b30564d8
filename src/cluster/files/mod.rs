//! A cluster in files: what `--from` reads and `upkeel snapshot` writes.

mod cluster_info;
mod collector_errors;
mod dump;
mod file_record;
mod gaps;
mod gzip;
mod index;
mod layouts;
mod limits;
mod logs;
mod normalize;
mod objects;
mod read;
#[cfg(test)]
mod tests;
mod text;
mod unpack;
mod walk;
mod write;

#[cfg(test)]
pub use tests::packing;
#[cfg(any(test, fuzzing))]
pub use {limits::Limits, read::read_bytes};

pub use read::read_files;
pub use walk::STANDARD_INPUT;
pub use write::write_files;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Custom, CustomKind, DeprecatedCall, HelmRelease, Key, List, ReadState, Reading, Text, Timestamp};

/// The `apiVersion` of what only upkeel writes.
const OURS: &str = "upkeel.io/v1";
const INDEX_FILE: &str = "snapshot.json";
const INDEX_KIND: &str = "UpkeelSnapshot";
const SCHEMA: u32 = 1;

/// What a snapshot knows beside its objects.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SnapshotIndex {
    kind: Text,
    schema: u32,
    /// By the server's clock.
    taken: Option<Timestamp>,
    /// By kind. A kind that a later release adds is skipped.
    kinds: BTreeMap<Text, Coverage>,
    /// By `plural.group`.
    custom: BTreeMap<Text, Coverage>,
    /// By kind, each as `namespace/name`. An early snapshot has none.
    names: Option<BTreeMap<Text, Reading<Vec<Text>>>>,
    failing_readyz: Reading<List<Text>>,
    deprecated_calls: Reading<List<DeprecatedCall>>,
    helm_releases: Reading<List<HelmRelease>>,
    unavailable_logs: Vec<(Key, Text)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Coverage {
    state: ReadState,
    /// How many objects were written, so that a lost file does not read as an empty cluster.
    count: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    undecodable: Vec<(Key, Text)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hidden: Option<usize>,
}

/// A custom object has lost its own shape, so it is stored as the fields that were kept.
pub fn custom_to_json(resource: &str, object: &Custom) -> Value {
    json!({
        "apiVersion": OURS, "kind": "Custom", "resource": resource,
        "metadata": object.metadata, "fields": object.fields,
    })
}

pub fn custom_from_json(object: &Value, kind: &CustomKind) -> serde_json::Result<Custom> {
    if object["apiVersion"] == OURS { Custom::deserialize(object) } else { Custom::extract(object, &kind.fields) }
}
