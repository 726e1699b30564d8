//! What a plan is made from, and what it says.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::time::brief;
use crate::model::{Key, Node, ObjectRef, Pod, Role, Selector, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// `None` rolls every node with no change of version.
    pub target: Option<Version>,
    /// The operator's order. It applies within a role; nodes not named follow in our own order.
    pub order: Vec<Text>,
    /// Nodes that this run does not touch.
    pub leave_out: Vec<Text>,
    /// The host of the API server's address, so that the node that upkeel comes in by can go last.
    #[serde(rename = "way_in")]
    pub endpoint_host: Option<Text>,
    /// Take the control plane through as many hops as skew allows before the workers move.
    pub workers_once: bool,
    pub drain: DrainOptions,
    /// The operator's ways past PDBs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reliefs: Vec<crate::model::Relief>,
}

impl Request {
    /// It takes the place of any other for its PDB.
    pub fn ease(&mut self, relief: crate::model::Relief) {
        self.reliefs.retain(|other| other.pdb != relief.pdb);
        self.reliefs.push(relief);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DrainOptions {
    pub mode: DrainMode,
    /// Pods that stay running through an in-place step.
    #[serde(with = "crate::model::typed_selectors")]
    pub keep: Vec<Selector>,
}

impl DrainOptions {
    /// Whether an exemption leaves the pod running.
    pub fn keeps(&self, pod: &Pod) -> bool {
        self.keep.iter().any(|selector| selector.matches(&pod.metadata.labels))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DrainMode {
    #[default]
    Full,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Plan {
    /// Empty when there is nothing left to do.
    pub hops: Vec<Hop>,
    /// What the forecast cannot model here, such as another scheduler or an autoscaler.
    pub limits: Vec<String>,
    /// How many evictions the whole run is expected to make. A pod that lands on a node still to do counts again.
    pub moves: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hop {
    /// `None` in a roll.
    pub to: Option<Version>,
    /// Why this hop is there, if it is a required stepping stone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// In run order, without those already at `to`.
    pub nodes: Vec<NodePlan>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodePlan {
    pub name: Text,
    pub role: Role,
    /// The kubelet's version before the hop, as it reports it.
    pub from: Text,
    pub pods: Vec<PodForecast>,
    /// The workloads that will have no ready pod for a while.
    pub downtime: Vec<Downtime>,
    /// The data that is deleted with the machine, if its step replaces it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erased: Vec<Erased>,
    /// What stops while this control-plane node restarts, as with the only API server or one of two etcd members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<String>,
    /// Why it has this place in the order, as in `canary`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Erased {
    /// A volume's claim, or the workload that wrote to the host.
    pub object: ObjectRef,
    pub loss: Loss,
}

impl NodePlan {
    /// Takes the pods that a step needs, and that its drain therefore leaves, out of the forecast's evictions.
    pub fn spare(&mut self, needed: &[Key]) {
        let is_needed =
            |pod: &PodForecast| needed.iter().any(|key| key.namespace == pod.namespace && key.name == pod.name);
        for pod in self.pods.iter_mut().filter(|pod| is_needed(pod)) {
            pod.outcome = Outcome::Stays;
            pod.reason = "the step needs it".into();
            pod.losses.clear();
            pod.grace_period_seconds = None;
            self.downtime.retain(|downtime| downtime.workload != pod.workload);
        }
    }

    pub fn has_downtime_of(&self, workload: &ObjectRef) -> bool {
        self.downtime.iter().any(|downtime| downtime.workload == *workload)
    }

    /// The workloads that will have no ready pod, and no other node to run one on.
    pub fn down_until_back(&self) -> impl Iterator<Item = &ObjectRef> {
        self.downtime.iter().map(|downtime| &downtime.workload).filter(|workload| {
            let outcomes = || self.pods.iter().filter(|pod| pod.workload == **workload).map(|pod| pod.outcome);
            outcomes().any(|it| it == Outcome::Stranded) && !outcomes().any(|it| it == Outcome::Moves)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PodForecast {
    pub namespace: Text,
    pub name: Text,
    pub outcome: Outcome,
    pub reason: Text,
    pub workload: ObjectRef,
    /// The PDB that paces or blocks its eviction.
    #[serde(rename = "budget", skip_serializing_if = "Option::is_none")]
    pub pdb: Option<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// Only a long one, of a pod that the drain waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<u64>,
}

impl PodForecast {
    /// As in `may take 1h to stop (its grace period)`.
    pub fn slow_stop(&self) -> Option<String> {
        let grace_period = Duration::from_secs(self.grace_period_seconds?);
        Some(format!("may take {} to stop (its grace period)", brief(grace_period)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Stays,
    Moves,
    Waits,
    Stranded,
    Blocked,
    Lost,
}

/// What an eviction or a step destroys. The operator agrees to each, once per workload or claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    EmptyDirData,
    UnmanagedPod,
    JobLastTry,
    NotSafeToEvict,
    LocalVolume,
    HostPathData,
}

impl Loss {
    /// The flag that agrees to it in advance.
    pub fn flag(self) -> &'static str {
        match self {
            Self::EmptyDirData => "--delete-emptydir-data",
            Self::UnmanagedPod => "--evict-unmanaged",
            Self::JobLastTry | Self::NotSafeToEvict => "--evict-protected",
            Self::LocalVolume | Self::HostPathData => "--delete-local-volumes",
        }
    }

    /// Whether no pod takes the evicted one's place.
    pub fn ends_the_pod(self) -> bool {
        match self {
            Self::UnmanagedPod | Self::JobLastTry => true,
            Self::EmptyDirData | Self::NotSafeToEvict | Self::LocalVolume | Self::HostPathData => false,
        }
    }
}

/// What follows the name of the pod or its workload.
impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EmptyDirData => "loses its emptyDir data",
            Self::UnmanagedPod => "has no controller and will not come back",
            Self::JobLastTry => "is on its last try, so the Job fails for good",
            Self::NotSafeToEvict => "is evicted despite safe-to-evict: \"false\"",
            Self::LocalVolume => "is a local volume, and its data is deleted with the machine",
            Self::HostPathData => "loses its hostPath data, which is deleted with the machine",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Downtime {
    pub workload: ObjectRef,
    /// As in `only replica: down until it restarts elsewhere`.
    pub reason: String,
}

/// What a drain does with one pod.
#[derive(Clone, Debug, PartialEq)]
pub enum DrainVerdict {
    Stays(&'static str),
    Evict(Vec<Loss>),
}

/// What a step takes to the hop's version, or restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Components {
    pub etcd: bool,
    pub api_server: bool,
    pub kubelet: bool,
}

impl Components {
    pub const EVERYTHING: Self = Self { etcd: true, api_server: true, kubelet: true };
}

impl NodePlan {
    /// With nothing forecast.
    pub fn new(node: &Node) -> Self {
        Self {
            name: node.name().clone(),
            role: node.role(),
            from: node.status.node_info.kubelet_version.clone(),
            pods: Vec::new(),
            downtime: Vec::new(),
            erased: Vec::new(),
            outage: None,
            note: None,
        }
    }
}
