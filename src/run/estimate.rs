//! How long a step is expected to take, before this run has timed any.

use std::collections::BTreeMap;
use std::time::Duration;

use super::engine::{Record, work_times};
use super::{Phase, RunPolicy};
use crate::drivers::{Proof, Step};
use crate::model::{Role, Text};
use crate::plan::{DrainMode, Hop, NodePlan, Outcome};

/// Round figures for a cluster that has never been timed, in seconds.
const ON_THE_CLUSTER: u64 = 60;
const CONTROL_PLANE: u64 = 180;
const KUBELET: u64 = 60;
const REPLACEMENT: u64 = 480;
/// Probes, fresh reads and a renewal of the Lease.
const VERIFICATION: u64 = 30;
/// For a pod to stop and its replacement to serve.
const EVICTION: u64 = 20;

/// What an earlier run on the same cluster took.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pace {
    pub run: Text,
    /// By a step's role and title, without the soak and the waits for people.
    times: BTreeMap<(Option<Role>, Text), Vec<Duration>>,
}

impl Pace {
    pub fn of(record: &Record) -> Option<Self> {
        let mut pace = Self { run: record.id.clone(), times: BTreeMap::new() };
        for done in record.hop.done.values().filter(|done| !done.title.is_empty()) {
            let phases = work_times(&done.phases, &done.waits).into_iter().filter(|(phase, _)| *phase != Phase::Soak);
            pace.times.entry((done.role, done.title.clone())).or_default().push(phases.map(|(_, time)| time).sum());
        }
        (!pace.times.is_empty()).then_some(pace)
    }

    /// The mean of the steps like this one.
    pub fn measured(&self, step: &Step) -> Option<Duration> {
        let times = self.times.get(&(step.node.as_ref().map(|node| node.role), step.title.clone()))?;
        times.iter().sum::<Duration>().checked_div(u32::try_from(times.len()).ok()?)
    }
}

/// The method, for whoever must judge the figure.
pub fn method() -> String {
    format!(
        "{CONTROL_PLANE} s for a node's control plane, {KUBELET} s for its kubelet, {REPLACEMENT} s for a machine that is \
         replaced, and {ON_THE_CLUSTER} s for a step on the whole cluster; {VERIFICATION} s to verify each; and for a drain \
         {EVICTION} s for each pod of the workload that has the most there, plus the longest grace period over 2 minutes"
    )
}

/// One for each of the hop's steps.
pub fn step_times(hop: &Hop, steps: &[Step], policy: &RunPolicy, pace: &Pace) -> Vec<Duration> {
    let nodes: BTreeMap<&Text, &NodePlan> = hop.nodes.iter().map(|node| (&node.name, node)).collect();
    // kubeadm takes a node's control plane in a step of its own.
    let is_split = steps.iter().any(|step| step.proof == Proof::ApiServer);
    let time = |step: &Step| {
        let node = step.node.as_ref().and_then(|node| nodes.get(&node.name));
        let drain = node.filter(|_| step.drains && policy.drain.mode == DrainMode::Full).map_or(0, |node| drain(node));
        let work = match step.proof {
            Proof::Itself => return pace.measured(step).unwrap_or(Duration::from_secs(ON_THE_CLUSTER)),
            Proof::EveryNode => REPLACEMENT * hop.nodes.len() as u64,
            Proof::Replacement { .. } => REPLACEMENT,
            Proof::ApiServer => CONTROL_PLANE,
            Proof::Kubelet | Proof::Restart if !is_split && (step.touches.api_server || step.touches.etcd) => {
                CONTROL_PLANE + KUBELET
            }
            Proof::Kubelet | Proof::Restart => KUBELET,
        };
        pace.measured(step).unwrap_or(Duration::from_secs(drain + work + VERIFICATION)) + policy.soak
    };
    steps.iter().map(time).collect()
}

/// Workloads leave side by side, and the replicas of each in turn.
fn drain(node: &NodePlan) -> u64 {
    let mut replicas = BTreeMap::<_, u64>::new();
    let leaving = || node.pods.iter().filter(|pod| pod.outcome != Outcome::Stays);
    leaving().for_each(|pod| *replicas.entry(&pod.workload).or_default() += 1);
    let slowest = leaving().filter_map(|pod| pod.grace_period_seconds).max().unwrap_or(0);
    (replicas.into_values().max().unwrap_or(0) * EVICTION).saturating_add(slowest.min(86_400))
}
