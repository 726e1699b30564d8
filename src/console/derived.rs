//! All that takes a pass over every node, pod or object of a view. It is made off the drawing task.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::filter::SearchText;
use super::fleet::Fleet;
use crate::checks::{Diagnosis, FailingPod, Finding};
use crate::model::text::some_of;
use crate::plan::Outcome;
use crate::run::{Consent, Proposal, Proposing, RunView, StepStatus, View};

pub struct Derived {
    pub fleet: Arc<Fleet>,
    pub index: Arc<SearchIndex>,
    /// Of the last proposal that was ready. It is kept while the next is made, as the screen still shows it.
    pub plan_summary: Option<Arc<PlanSummary>>,
    /// For each node of the run, the state of its most pressing step.
    pub node_statuses: Vec<StepStatus>,
}

/// What a filter searches, in the diagnosis's order.
pub struct SearchIndex {
    pub findings: Vec<SearchText>,
    pub failing_pods: Vec<SearchText>,
}

pub struct PlanSummary {
    pub proposal: Arc<Proposal>,
    /// Names the first hop's nodes whose drain cannot finish.
    pub blocked: String,
    /// The first hop's losses that need no more asking.
    pub agreed: Vec<Consent>,
    /// A sentence for each of its workloads that has a long grace period.
    pub slow: BTreeSet<String>,
}

impl Derived {
    /// It takes from what was derived of an earlier view whatever has not changed since.
    pub fn of(view: &View, earlier: Option<(&View, &Self)>) -> Self {
        let same_diagnosis = earlier.filter(|(before, _)| Arc::ptr_eq(&before.diagnosis, &view.diagnosis));
        let same_fleet = same_diagnosis.filter(|(before, _)| Fleet::is_same_for(&before.snapshot, &view.snapshot));
        let plan_summary = earlier.and_then(|(_, derived)| derived.plan_summary.clone());
        Self {
            fleet: same_fleet.map_or_else(|| Arc::new(Fleet::of(view)), |(_, derived)| derived.fleet.clone()),
            index: same_diagnosis
                .map_or_else(|| Arc::new(SearchIndex::of(&view.diagnosis)), |(_, it)| it.index.clone()),
            plan_summary: match &view.proposal {
                Some(Proposing::Ready(proposal)) => plan_summary
                    .filter(|plan_summary| Arc::ptr_eq(&plan_summary.proposal, proposal))
                    .or_else(|| Some(Arc::new(PlanSummary::of(proposal)))),
                Some(Proposing::Working(_)) => plan_summary,
                _ => None,
            },
            node_statuses: view.run.as_ref().map(node_statuses).unwrap_or_default(),
        }
    }
}

impl SearchIndex {
    fn of(diagnosis: &Diagnosis) -> Self {
        let finding = |finding: &Finding| {
            let severity = finding.severity.to_string();
            let names = finding.objects.iter().flat_map(|object| [" ", &object.namespace, "/", &object.name]);
            SearchText::of([finding.id.as_str(), " ", &finding.title, " ", &severity].into_iter().chain(names))
        };
        let pod = |failing: &FailingPod| {
            let node = failing.node.as_deref().unwrap_or_default();
            SearchText::of([&failing.pod.namespace, "/", &failing.pod.name, " ", node, " ", &failing.failure.reason])
        };
        Self {
            findings: diagnosis.findings.iter().map(finding).collect(),
            failing_pods: diagnosis.failing_pods.iter().map(pod).collect(),
        }
    }
}

impl PlanSummary {
    fn of(proposal: &Arc<Proposal>) -> Self {
        let nodes = proposal.plan.hops.iter().take(1).flat_map(|hop| &hop.nodes);
        let mut agreed = Consent::all(nodes.clone());
        for asked in &proposal.consents {
            agreed.remove(asked);
        }
        let pods = nodes.clone().flat_map(|node| &node.pods);
        let slow = pods.filter_map(|pod| pod.slow_stop().map(|slow| format!("{} {slow}", pod.workload))).collect();
        let blocked = nodes.filter(|node| node.pods.iter().any(|pod| pod.outcome == Outcome::Blocked));
        let blocked = some_of(blocked.map(|node| &node.name), 4);
        Self { proposal: proposal.clone(), blocked, agreed: Vec::from_iter(agreed), slow }
    }
}

/// Where one mark stands for several steps or nodes, it is that of the most urgent.
pub fn urgency(status: StepStatus) -> u8 {
    match status {
        StepStatus::Done => 0,
        StepStatus::OutOfScope => 1,
        StepStatus::Queued => 2,
        StepStatus::Deferred => 3,
        StepStatus::Parked => 4,
        StepStatus::Asking | StepStatus::Active(_) => 5,
        StepStatus::Held(_) => 6,
    }
}

fn node_statuses(run: &RunView) -> Vec<StepStatus> {
    let mut places = HashMap::with_capacity(run.steps.len());
    let mut node_statuses: Vec<StepStatus> = Vec::new();
    for (node, status) in run.steps.iter().filter_map(|step| Some((step.node.as_ref()?, step.status))) {
        let place = *places.entry(node).or_insert(node_statuses.len());
        match node_statuses.get_mut(place) {
            Some(known) => *known = std::cmp::max_by_key(*known, status, |status| urgency(*status)),
            None => node_statuses.push(status),
        }
    }
    node_statuses
}
