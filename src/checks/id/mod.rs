//! What kind of finding it is, and what follows from that.

mod table;

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use table::Id;

use crate::model::Text;

struct IdRow {
    /// Among findings of one severity, the order in which they are shown and in which causes claim symptoms.
    position: usize,
    waivability: Waivability,
    resolved_when: ResolvedWhen,
    category: Category,
    /// The title for several at once, with `{n}` for their number.
    many: &'static str,
}

impl IdRow {
    fn not_a_check(waivability: Waivability) -> Self {
        let many = "{n} findings of one kind";
        Self { position: usize::MAX, waivability, resolved_when: ResolvedWhen::Never, category: Category::Other, many }
    }
}

#[derive(PartialEq)]
enum Waivability {
    Waivable,
    /// It guards the order of an upgrade.
    NoWaiver,
}

/// What must hold at a plan's end for the upgrade itself to resolve the finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResolvedWhen {
    Never,
    /// The kubelets that it names are within the skew policy.
    KubeletsSupported,
    /// Those kubelets could stay where they are for another minor.
    KubeletsClearOfLimit,
    /// Every kubelet is on the API servers' minor.
    KubeletsLevel,
    /// The API servers have reached the patch of the kubelets that it names.
    ApiServersCatchUp,
    /// The API servers are on one minor.
    ApiServersLevel,
    /// The pods that it names have been replaced, or the API servers have caught up with them.
    ComponentsLevel,
}

/// What is in trouble, which decides how a run weighs the finding when it appears between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    ControlPlane,
    /// A node's condition.
    Node,
    SystemPod,
    /// Left to the drain and to the watch on workloads and storage, which judge it where and when it matters.
    Workload,
    Other,
}

impl Id {
    pub fn named(name: &str) -> Self {
        let known = Self::ALL.iter().find(|known| known.as_str() == name);
        known.cloned().unwrap_or_else(|| Self::Unrecognized(name.into()))
    }

    pub fn is_waivable(&self) -> bool {
        self.row().waivability == Waivability::Waivable
    }

    pub fn resolved_when(&self) -> ResolvedWhen {
        self.row().resolved_when
    }

    pub fn category(&self) -> Category {
        self.row().category
    }

    pub(super) fn position(&self) -> usize {
        self.row().position
    }

    pub(super) fn many(&self) -> &'static str {
        self.row().many
    }
}

/// By name, since a run's baseline is stored sorted and must still be so when another version reads it.
impl Ord for Id {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Id {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::named(&Text::deserialize(deserializer)?))
    }
}

/// Tests spell the name out, since that is what users rely on.
#[cfg(test)]
impl PartialEq<&str> for Id {
    fn eq(&self, name: &&str) -> bool {
        self.as_str() == *name
    }
}
