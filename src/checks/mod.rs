//! From a snapshot to findings. Each file under `families/` makes observations, and `group` turns them into findings.

mod checker;
mod context;
pub mod data;
pub mod disruptors;
mod error_line;
mod families;
mod finding;
mod fix;
mod group;
mod id;
mod observation;
mod storage;
#[cfg(test)]
mod tests;

pub use checker::Checker;
pub use error_line::error_line;
pub use families::coverage::absent_kinds;
pub use finding::*;
pub use fix::{Fix, FixStep};
pub use id::{Area, Id, ResolvedWhen};
pub use storage::{StorageRule, StorageState, UnhealthyStorage, storage_unchecked_since, unhealthy_storage};

use crate::model::{CustomKind, Snapshot, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Namespaces whose pods count as system pods, beside `kube-system`.
    pub system_namespaces: Vec<Text>,
    pub waivers: Vec<Waiver>,
    /// More that must be healthy before a drain, beside the built-in rules.
    pub storage: Vec<StorageRule>,
}

/// `target` is the version that the whole upgrade ends at, if one has been asked for.
pub fn diagnose(snapshot: &Snapshot, settings: &Settings, target: Option<&Version>) -> Diagnosis {
    Checker::default().diagnose(snapshot, settings, target)
}

/// The custom resources that the checks and storage waits read.
pub fn custom_kinds(settings: &Settings) -> Vec<CustomKind> {
    let mut kinds = storage::kinds(settings);
    if !kinds.iter().any(|kind| kind.resource == disruptors::NODE_CLAIMS) {
        kinds.push(disruptors::node_claims());
    }
    kinds
}
