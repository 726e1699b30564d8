//! The cluster's state in slim types of our own, and the facts that follow from it. Nothing here does IO.

mod collections;
mod control_plane;
pub mod credentials;
mod distribution;
pub mod encoding;
mod failure;
pub mod image;
pub mod k3os;
mod kinds;
pub mod kured;
pub mod marks;
pub mod merge_patch;
mod objects;
mod quantity;
mod skew;
mod snapshot;
mod table;
pub mod text;
pub mod time;
mod traffic;
mod version;

pub use collections::{Labels, List, Map};
pub use control_plane::*;
pub use distribution::{Distribution, DistributionInfo, Installer, ReleaseList, RuntimeSource, UpgradeOwner};
pub use failure::{Failure, FailureKind};
pub use kinds::{Kind, KindSet, Object, is_plural_of};
pub use marks::Mark;
pub use objects::*;
pub use quantity::Quantity;
pub use skew::{Skew, kubelet_window};
pub use snapshot::Snapshot;
pub use table::{Gap, ReadState, Reading, Table, TableStatus};
pub use text::Text;
pub use time::Timestamp;
pub use traffic::{PROBE_LABEL, ProbeOutcome, ProbeSpec, TrafficCheck, TrafficResult};
pub use version::{Target, Version, VersionSuffix};
