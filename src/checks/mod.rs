//! From a snapshot to findings, with a file for each family of check.

pub mod data;
mod finding;

pub use finding::*;

use crate::model::{CustomKind, Snapshot, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Namespaces whose pods count as system pods, beside `kube-system`.
    pub system_namespaces: Vec<Text>,
    pub waivers: Vec<Waiver>,
}

/// `target` is the version that the whole upgrade ends at, if one has been asked for.
pub fn diagnose(_snapshot: &Snapshot, _settings: &Settings, _target: Option<&Version>) -> Diagnosis {
    Diagnosis::default() // SKELETON
}

/// Whether a finding of this id may be waived. Those that guard the order of an upgrade may not.
pub fn can_waive(_id: &str) -> bool {
    true // SKELETON
}

/// The custom resources that the checks and storage waits read.
pub fn custom_kinds(_settings: &Settings) -> Vec<CustomKind> {
    Vec::new() // SKELETON
}

/// A storage object that is not healthy, by the built-in rules and the config's.
#[derive(Clone, Debug, PartialEq)]
pub struct UnhealthyStorage {
    pub object: crate::model::ObjectRef,
    /// As in `Longhorn volume pvc-1 is degraded`.
    pub summary: String,
}

pub fn unhealthy_storage(_snapshot: &Snapshot, _settings: &Settings) -> Vec<UnhealthyStorage> {
    Vec::new() // SKELETON
}
