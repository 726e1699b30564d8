//! What is known of the traffic probe before a run: what it would create, or why it will not.

use std::fmt;

use super::{ProbeMode, RunPolicy};
use crate::cluster::{Cluster, Permission};
use crate::drivers::{Proof, Step};
use crate::model::text::some_of;
use crate::model::{Node, Snapshot, Text};

/// It prints as one sentence for the plan.
#[derive(Clone, Debug, PartialEq)]
pub enum ProbePlan {
    Runs {
        namespace: &'static str,
        image: Text,
    },
    Off,
    /// With the reason.
    NotRun(String),
}

/// A run needs none of these to arm, so a review that fails counts for nothing: the probe itself will find out.
pub async fn missing_probe_permissions(cluster: &Cluster) -> Vec<Permission> {
    let namespace = Some(cluster.snapshot().probe_namespace());
    let permissions =
        ["create", "get", "delete"].map(|verb| Permission { verb, group: "", resource: "pods", namespace, name: None });
    cluster.missing_permissions(&permissions).await.unwrap_or_default()
}

impl ProbePlan {
    pub fn of(policy: &RunPolicy, snapshot: &Snapshot, steps: &[Step], missing_permissions: &[Permission]) -> Self {
        let namespace = snapshot.probe_namespace();
        if policy.probe == ProbeMode::Off {
            Self::Off
        } else if steps.iter().any(|step| step.proof == Proof::EveryNode) {
            Self::NotRun("another program rolls the nodes".into())
        } else if !snapshot.nodes.iter().any(Node::can_run_probe) {
            Self::NotRun("no node runs Linux".into())
        } else if !missing_permissions.is_empty() {
            let verbs = some_of(missing_permissions.iter().map(|permission| permission.verb), 3);
            Self::NotRun(format!("this user may not {verbs} pods in {namespace} (see assets/rbac/probe.yaml)"))
        } else {
            Self::Runs { namespace, image: policy.probe_image.clone() }
        }
    }
}

impl fmt::Display for ProbePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runs { namespace, image } => write!(
                f,
                "The traffic probe creates short-lived pods upkeel-probe-* on each node, in namespace {namespace}, \
                 from image {image}."
            ),
            Self::Off => f.write_str("The traffic probe is off."),
            Self::NotRun(why) => write!(f, "The traffic probe will not be run: {why}."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::WatchOptions;
    use crate::rehearsal::testing::{Sample, TestCluster};

    #[tokio::test(start_paused = true)]
    async fn the_plan_says_what_is_created_or_why_nothing_is() {
        let rehearsal = TestCluster::start(Sample::kubeadm(1, 1, "v1.33.4").build().unwrap());
        let cluster = rehearsal.connect(WatchOptions::default());
        cluster.loaded().await.unwrap();
        let said = async |policy: &RunPolicy, steps: &[Step]| {
            ProbePlan::of(policy, &cluster.snapshot(), steps, &missing_probe_permissions(&cluster).await).to_string()
        };
        let policy = RunPolicy::default();
        assert!(said(&policy, &[]).await.ends_with("in namespace default, from image busybox:1.37.0."));
        let off = RunPolicy { probe: ProbeMode::Off, ..RunPolicy::default() };
        assert_eq!(said(&off, &[]).await, "The traffic probe is off.");
        let hop = crate::plan::make(&cluster.snapshot(), &Default::default()).unwrap().hops.remove(0);
        let mut steps = rehearsal.driver().steps(&cluster.snapshot(), &hop);
        assert_eq!(said(&policy, &steps).await, said(&policy, &[]).await);
        steps[0].proof = Proof::EveryNode;
        assert!(said(&policy, &steps).await.ends_with("will not be run: another program rolls the nodes."));
        rehearsal.deny("delete", "pods");
        assert!(said(&policy, &[]).await.contains("will not be run: this user may not delete pods in default"));
    }
}
