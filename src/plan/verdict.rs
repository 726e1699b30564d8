//! What a drain does with each pod, as `kubectl drain --ignore-daemonsets` decides it.

use super::{DrainMode, DrainOptions, DrainVerdict, Loss, jobs};
use crate::model::{Pod, Snapshot};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// kubectl's verdict on a pod, with two more losses than kubectl asks about.
pub fn verdict(snapshot: &Snapshot, pod: &Pod, drain: &DrainOptions) -> DrainVerdict {
    let daemon_set = daemon_set_exists(snapshot, pod).filter(|_| !pod.is_finished());
    if daemon_set == Some(true) {
        return DrainVerdict::Stays("belongs to a DaemonSet");
    }
    if pod.is_static() {
        return DrainVerdict::Stays("is a static pod");
    }
    if drain.mode == DrainMode::None {
        return DrainVerdict::Stays("keeps running: the node is not drained");
    }
    if drain.keeps(pod) {
        return DrainVerdict::Stays("keeps running, as asked");
    }
    // Whatever these had is gone already, or going with no help from us.
    if pod.is_finished() || pod.is_terminating() {
        return DrainVerdict::Evict(Vec::new());
    }
    let unmanaged = pod.metadata.controller().is_none() || daemon_set == Some(false);
    let losses = [
        (pod.spec.has_empty_dir(), Loss::EmptyDirData),
        (unmanaged, Loss::UnmanagedPod),
        (jobs::is_on_last_try(snapshot, pod), Loss::JobLastTry),
        (pod.metadata.annotations.is(SAFE_TO_EVICT, "false"), Loss::NotSafeToEvict),
    ];
    DrainVerdict::Evict(losses.into_iter().filter_map(|(applies, loss)| applies.then_some(loss)).collect())
}

/// `None` for a pod that no DaemonSet owns. One that we could not list is taken to exist.
fn daemon_set_exists(snapshot: &Snapshot, pod: &Pod) -> Option<bool> {
    let owner = pod.metadata.controller().filter(|owner| owner.kind == "DaemonSet")?;
    // Other projects have kinds of this name, and kubectl evicts their pods.
    let group = owner.api_version.split_once('/').map_or("apps", |(group, _)| group);
    let sets = &snapshot.daemon_sets;
    matches!(group, "apps" | "extensions").then(|| {
        sets.find(&pod.metadata.namespace, &owner.name).is_some()
            || !sets.is_complete()
            || sets.status.undecodable.contains_key(&crate::model::Key::new(&*pod.metadata.namespace, &*owner.name))
    })
}
