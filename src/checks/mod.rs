//! From a snapshot to findings. Each file under `families/` makes observations, and `group` turns them into findings.

pub mod add_ons;
mod admission;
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
mod keeper;
mod observation;
mod pdb_index;
mod remedy;
mod storage;
#[cfg(test)]
pub(crate) mod tests;

pub use admission::quota::refusal as quota_refusal;
pub use checker::Checker;
pub use error_line::error_line;
pub use families::coverage::absent_kinds;
pub use finding::*;
pub use fix::{Fix, FixLine, FixStep};
pub use id::{Category, Id, ResolvedWhen};
pub use remedy::{Edit, Remedy, RemedyTarget};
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

/// What the checks are told, beside the cluster.
#[derive(Clone, Copy)]
pub struct CheckInputs<'a> {
    pub settings: &'a Settings,
    /// The version that the whole upgrade ends at, if one has been asked for.
    pub target: Option<&'a Version>,
    /// Whether the driver makes new machines in place of the old.
    pub replaces_nodes: bool,
}

#[cfg(test)]
impl<'a> CheckInputs<'a> {
    pub fn in_place(settings: &'a Settings, target: Option<&'a Version>) -> Self {
        Self { settings, target, replaces_nodes: false }
    }
}

pub fn diagnose(snapshot: &Snapshot, inputs: CheckInputs) -> Diagnosis {
    Checker::default().diagnose(snapshot, inputs)
}

/// The custom resources that the checks and storage waits read.
pub fn custom_kinds(settings: &Settings) -> Vec<CustomKind> {
    let mut kinds = storage::kinds(settings);
    let others = [disruptors::node_claims()].into_iter().chain(families::last_replicas::kinds());
    for other in others.chain(families::upgraders::kinds()).chain(families::labels::kinds()) {
        match kinds.iter_mut().find(|kind| kind.resource == other.resource) {
            Some(kind) => kind.fields.extend(other.fields),
            None => kinds.push(other),
        }
    }
    kinds
}
