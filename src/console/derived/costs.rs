//! What drains cost, summed up: by the fate of their pods, and by the kind of harm.

use std::collections::BTreeMap;

use crate::model::{ObjectRef, Text};
use crate::plan::{Loss, NodePlan, Outcome, PodForecast};
use crate::run::Consent;

/// What becomes of a pod, the worst first. It tells more than the forecast's outcome, by which a pod may simply move
/// though its workload is down meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Lost,
    Blocked,
    Down,
    Stranded,
    MovesWithLoss,
    Waits,
    Moves,
    Stays,
}

impl Fate {
    pub fn of(node: &NodePlan, pod: &PodForecast) -> Self {
        match pod.outcome {
            Outcome::Stays => Self::Stays,
            Outcome::Lost => Self::Lost,
            Outcome::Blocked => Self::Blocked,
            _ if node.has_downtime_of(&pod.workload) => Self::Down,
            Outcome::Stranded => Self::Stranded,
            _ if !pod.losses.is_empty() => Self::MovesWithLoss,
            Outcome::Waits => Self::Waits,
            Outcome::Moves => Self::Moves,
        }
    }
}

/// How many of the pods that leave meet each fate.
pub type Fates = BTreeMap<Fate, usize>;

pub fn fates(node: &NodePlan) -> Fates {
    let mut fates = Fates::new();
    for fate in node.pods.iter().map(|pod| Fate::of(node, pod)).filter(|fate| *fate != Fate::Stays) {
        *fates.entry(fate).or_default() += 1;
    }
    fates
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    /// With the reason.
    Downtime(String),
    Blocked,
    Loss {
        loss: Loss,
        is_agreed: bool,
    },
    /// As in `may take 1h to stop`.
    Slow(String),
}

/// For each cost, the workloads that bear it, and at which nodes.
pub type Costs = BTreeMap<Cost, BTreeMap<ObjectRef, Vec<Text>>>;

pub fn costs<'a>(
    nodes: impl IntoIterator<Item = &'a NodePlan>,
    is_agreed: impl Fn(&NodePlan, &Consent) -> bool,
) -> Costs {
    let mut costs = Costs::new();
    for node in nodes {
        let mut add = |cost, workload: &ObjectRef| {
            let nodes = costs.entry(cost).or_default().entry(workload.clone()).or_default();
            if nodes.last() != Some(&node.name) {
                nodes.push(node.name.clone());
            }
        };
        node.downtime.iter().for_each(|down| add(Cost::Downtime(down.reason.clone()), &down.workload));
        for consent in Consent::all([node]) {
            add(Cost::Loss { loss: consent.loss, is_agreed: is_agreed(node, &consent) }, &consent.workload);
        }
        for pod in &node.pods {
            let blocked = (pod.outcome == Outcome::Blocked).then_some(Cost::Blocked);
            blocked.into_iter().chain(pod.slow_stop().map(Cost::Slow)).for_each(|cost| add(cost, &pod.workload));
        }
    }
    costs
}
