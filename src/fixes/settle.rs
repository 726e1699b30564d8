//! Waiting for what a write set going. A crashlooping pod's finding goes with the pod, whether or not that helped.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::model::time::brief;
use crate::model::{FailureKind, ObjectRef, Pod, Snapshot};

const PACE: Duration = Duration::from_millis(250);
const WITHIN: Duration = Duration::from_secs(3 * 60);
/// A pod that crashes is Ready for a moment too.
const STEADY_FOR: Duration = Duration::from_secs(5);

/// What one look shows.
enum Seen {
    Well,
    NotYet,
    /// With what is wrong.
    Bad(String),
}

async fn watch(cluster: &Cluster, awaited: String, look: impl Fn(&Snapshot) -> Seen) -> Result<()> {
    let (began, mut well_since) = (Instant::now(), None);
    loop {
        match if cluster.link().is_live() { look(&cluster.snapshot()) } else { Seen::NotYet } {
            Seen::Bad(what) => bail!(what),
            Seen::Well if well_since.get_or_insert_with(Instant::now).elapsed() >= STEADY_FOR => return Ok(()),
            Seen::Well => {}
            Seen::NotYet if began.elapsed() >= WITHIN => bail!("waited {} for {awaited}", brief(WITHIN)),
            Seen::NotYet => well_since = None,
        }
        sleep(PACE).await;
    }
}

fn crash(snapshot: &Snapshot, pod: &Pod) -> Option<Seen> {
    let failure =
        pod.failure(snapshot.now).filter(|it| !matches!(it.kind, FailureKind::Unready | FailureKind::StuckPending))?;
    Some(Seen::Bad(format!("the new pod {} fails: {}", pod.metadata.key(), failure.reason)))
}

/// `before` is the cluster from before the pod was deleted.
pub async fn replacement(cluster: &Cluster, before: &Snapshot, pod: &ObjectRef) -> Result<()> {
    let Some(old) = before.pods.get(&pod.key()) else { return Ok(()) };
    let workload = before.workload_of(old);
    let is_new = |pod: &&Pod| {
        before.pods.get(&pod.metadata.key()).is_none_or(|known| known.metadata.uid != pod.metadata.uid)
            && (!old.is_daemon() || pod.node() == old.node())
    };
    let look = |now: &Snapshot| match now.pods_of(&workload).into_iter().find(is_new) {
        Some(new) if let Some(bad) = crash(now, new) => bad,
        Some(new) if new.is_serving() => Seen::Well,
        _ => Seen::NotYet,
    };
    watch(cluster, format!("a new pod in place of {pod}"), look).await
}

pub fn is_workload(object: &ObjectRef) -> bool {
    matches!(object.kind.as_str(), "Deployment" | "StatefulSet" | "DaemonSet")
}

pub async fn rollout(cluster: &Cluster, workload: &ObjectRef, generation: i64) -> Result<()> {
    let look = |now: &Snapshot| {
        let Some(it) = now.workload(workload).filter(|it| it.status.observed_generation >= generation) else {
            return Seen::NotYet;
        };
        let (wanted, updated, ready) = match workload.kind.as_str() {
            "DaemonSet" => {
                (it.status.desired_number_scheduled, it.status.updated_number_scheduled, it.status.number_ready)
            }
            _ => (it.spec.replicas.unwrap_or(1), it.status.updated_replicas, it.status.ready_replicas),
        };
        let is_left_to_people = it.spec.update_strategy.r#type == "OnDelete";
        let has_old_pods = it.status.replicas > wanted;
        if is_left_to_people || (updated >= wanted && ready >= wanted && !has_old_pods) {
            Seen::Well
        } else {
            Seen::NotYet
        }
    };
    watch(cluster, format!("{workload} to roll out"), look).await
}
