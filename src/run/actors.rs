//! The controllers that a run holds off.

use crate::model::{Snapshot, Workload};

fn runs(workload: &Workload, program: &str) -> bool {
    let images = workload.spec.template.spec.containers.iter().map(|container| container.image.as_str());
    images.filter_map(|image| image.rsplit('/').next()?.split([':', '@']).next()).any(|name| name == program)
}

pub fn kured(snapshot: &Snapshot) -> Vec<&Workload> {
    snapshot.daemon_sets.iter().filter(|set| set.metadata.name == "kured" || runs(set, "kured")).collect()
}

pub fn has_cluster_autoscaler(snapshot: &Snapshot) -> bool {
    snapshot
        .deployments
        .iter()
        .any(|set| set.metadata.name.contains("cluster-autoscaler") || runs(set, "cluster-autoscaler"))
}
