//! For clusters whose upgrade belongs to Rancher, Cluster API or a provider: say where to start it, and follow.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::steps::cluster_step;
use super::{About, Driver, DriverInputs, DriverKind, Progress, Proof, Step, Task, TaskState};
use crate::cluster::Cluster;
use crate::model::text::count;
use crate::model::{Distribution, Node, Role, Snapshot, Target, Text, UpgradeOwner, Version};
use crate::plan::Hop;

pub struct FollowDriver {
    cluster: Cluster,
}

impl FollowDriver {
    pub fn new(inputs: DriverInputs) -> Self {
        Self { cluster: inputs.cluster.clone() }
    }

    fn manager(&self) -> Option<UpgradeOwner> {
        UpgradeOwner::of(&self.cluster.snapshot())
    }

    fn owner(&self) -> String {
        self.manager().map_or("another program".into(), |manager| manager.to_string())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FollowPayload {
    /// The nodes that the run does not wait for.
    left_out: BTreeSet<Text>,
}

impl FollowPayload {
    fn of(step: &Step) -> anyhow::Result<Self> {
        // The first release stored a map, with the nodes' names as its keys.
        step.payload().or_else(|_| Ok(Self { left_out: step.payload::<BTreeMap<Text, Text>>()?.into_keys().collect() }))
    }
}

/// Where the operator starts the upgrade.
fn directions(manager: Option<UpgradeOwner>, to: &Version) -> Vec<String> {
    let minor = format!("{}.{}", to.major, to.minor);
    match manager {
        Some(UpgradeOwner::Rancher) => vec![
            format!("In Rancher, under Cluster Management, edit this cluster and set its Kubernetes version to {to}."),
            "Set both concurrencies to 1 in its upgrade strategy, and have it drain the nodes.".into(),
        ],
        Some(UpgradeOwner::ClusterApi) => vec![
            format!("On the management cluster, set the control plane's spec.version to {to},"),
            "then spec.template.spec.version of each MachineDeployment and MachinePool.".into(),
            "With a ClusterClass, set the Cluster's spec.topology.version instead.".into(),
        ],
        Some(UpgradeOwner::Provider(Distribution::Eks)) => {
            vec![format!("In EKS, update the cluster to {minor}, then each node group, then the add-ons.")]
        }
        Some(UpgradeOwner::Provider(Distribution::OpenShift)) => {
            vec![format!("In OpenShift, update the cluster to a release that has Kubernetes {minor}.")]
        }
        Some(UpgradeOwner::Provider(provider)) => {
            vec![format!("In {provider}, upgrade the control plane to {minor}, then each node pool.")]
        }
        None => vec![format!("Start the upgrade to {to} with the program that manages this cluster.")],
    }
}

/// What has not reached the target yet, if anything.
fn outstanding(snapshot: &Snapshot, left_out: &BTreeSet<Text>, to: &Version) -> Option<String> {
    let counts = |node: &&Node| !left_out.contains(node.name()) && !node.is_at(to);
    let behind: Vec<&Node> = snapshot.nodes.iter().filter(counts).collect();
    let api_is_behind = snapshot.api_range().is_none_or(|range| !range.oldest.reaches(to));
    if api_is_behind || behind.iter().any(|node| node.role() != Role::Worker) {
        Some("the control plane".into())
    } else {
        (!behind.is_empty()).then(|| count(behind.len(), "node"))
    }
}

#[async_trait::async_trait]
impl Driver for FollowDriver {
    fn about(&self, _snapshot: &Snapshot) -> About {
        let owner = self.owner();
        About {
            name: DriverKind::Follow.into(),
            why: format!("{owner} upgrades this cluster, so upkeel checks and follows"),
            caveats: vec![
                format!(
                    "{owner} rolls the nodes: upkeel cannot approve each, keep them to one at a time, or drain them"
                ),
                "upkeel takes no datastore snapshot".into(),
                "This driver has been run only against stand-ins, never a real Rancher, Cluster API or cloud".into(),
            ],
            permissions: Vec::new(),
            tasks_are_shared: true,
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let step = cluster_step("follow", &format!("follow the upgrade by {}", self.owner()), hop);
        let no_rollback = format!("upkeel has changed nothing. Any way back is through {}.", self.owner()).into();
        let planned: HashSet<&Text> = hop.nodes.iter().map(|node| &node.name).collect();
        let left_out = (snapshot.nodes.iter())
            .filter(|node| !planned.contains(node.name()) && hop.to.as_ref().is_some_and(|to| !node.is_at(to)));
        let payload = FollowPayload { left_out: left_out.map(Node::name).cloned().collect() };
        vec![Step { proof: Proof::EveryNode, no_rollback, ..step }.with_payload(&payload)]
    }

    fn commands(&self, step: &Step, _first: bool) -> Vec<String> {
        step.to.iter().flat_map(|to| directions(self.manager(), to)).map(|line| format!("# {line}")).collect()
    }

    /// A provider picks the patch, so any patch of a new minor has to do.
    async fn resolve(&self, snapshot: &Snapshot, target: &Target) -> Option<(Version, String)> {
        let (Target::Minor { major, minor }, Some(UpgradeOwner::Provider(provider))) = (target, self.manager()) else {
            return None;
        };
        let running = snapshot.api_range()?.oldest;
        let patch = if running.minor == *minor { running.patch } else { 0 };
        Some((
            Version::new(*major, *minor, patch),
            format!("{provider}, which picks the patch: a later one counts too"),
        ))
    }

    async fn start(&self, _task: &Task) -> anyhow::Result<()> {
        Ok(())
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        let Some(to) = &task.step.to else { anyhow::bail!("there is no version to follow the cluster to") };
        let state = match outstanding(&self.cluster.snapshot(), &FollowPayload::of(&task.step)?.left_out, to) {
            Some(what) => TaskState::WaitingFor(format!("{} to take {what} to {to}", self.owner()).into()),
            None => TaskState::Exited(0),
        };
        Ok(Progress::with_whole_output(state, directions(self.manager(), to), offset))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::drivers::testing::{cluster, hop, stored_with};

    #[test]
    fn the_nodes_left_out_are_read_from_either_releases_payload() {
        let step = cluster_step("follow", "", &hop(&cluster(&[]), Some("v1.34.3")));
        let left_out = |payload| Vec::from_iter(FollowPayload::of(&stored_with(&step, payload)).unwrap().left_out);
        assert_eq!(left_out(json!({"left-out": ["w1"]})), ["w1"]);
        assert_eq!(left_out(json!({"left-out": "left out", "w1": "left out"})), ["left-out", "w1"]);
        assert!(left_out(json!({})).is_empty());
    }
}
