//! All that takes a pass over every node, pod or object of a view. It is made off the drawing task.

pub mod costs;
pub mod fleet;
pub mod health;
pub mod loads;
pub mod names;
pub mod plan_summary;
pub mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use self::fleet::Fleet;
use self::health::RunHealth;
use self::loads::NodeLoads;
use self::names::NodeNames;
use self::plan_summary::PlanSummary;
use super::filter::SearchText;
use crate::checks::{Diagnosis, FailingPod, Finding};
use crate::model::{Kind, Text};
use crate::run::{Proposing, RunView, StepStatus, View};

pub struct Derived {
    pub fleet: Arc<Fleet>,
    pub names: Arc<NodeNames>,
    pub loads: Arc<NodeLoads>,
    pub index: Arc<SearchIndex>,
    /// Of the last proposal that was ready, or else of the armed one. It is kept while the next is made, as the screen
    /// still shows it.
    pub plan_summary: Option<Arc<PlanSummary>>,
    pub progress: NodeProgress,
    /// While a run is on.
    pub health: Option<RunHealth>,
}

/// What a filter searches, in the diagnosis's order.
pub struct SearchIndex {
    pub findings: Vec<SearchText>,
    pub failing_pods: Vec<SearchText>,
}

/// For each node of the run, the state of its most pressing step.
#[derive(Default)]
pub struct NodeProgress {
    pub in_order: Vec<StepStatus>,
    places: HashMap<Text, usize>,
}

impl Derived {
    /// It takes from what was derived of an earlier view whatever has not changed since.
    pub fn of(view: &View, earlier: Option<(&View, &Self)>) -> Self {
        let same_diagnosis = earlier.filter(|(before, _)| Arc::ptr_eq(&before.diagnosis, &view.diagnosis));
        let same_fleet = earlier.filter(|(before, _)| Fleet::is_same_for(before, view));
        let same = |kind| {
            earlier.filter(|(before, _)| before.snapshot.status(kind).revision == view.snapshot.status(kind).revision)
        };
        let names = || Arc::new(NodeNames::of(view.snapshot.nodes.keys().map(|key| key.name.as_str())));
        let loads = || Arc::new(NodeLoads::of(&view.snapshot, earlier.map(|(then, it)| (&then.snapshot, &*it.loads))));
        let plan_summary = earlier.and_then(|(_, derived)| derived.plan_summary.clone());
        let earlier_health = earlier.and_then(|(_, derived)| derived.health.as_ref());
        Self {
            fleet: same_fleet.map_or_else(|| Arc::new(Fleet::of(view)), |(_, derived)| derived.fleet.clone()),
            names: same(Kind::Node).map_or_else(names, |(_, derived)| derived.names.clone()),
            loads: same(Kind::Pod).and(same(Kind::Node)).map_or_else(loads, |(_, derived)| derived.loads.clone()),
            index: same_diagnosis
                .map_or_else(|| Arc::new(SearchIndex::of(&view.diagnosis)), |(_, it)| it.index.clone()),
            plan_summary: match view.proposal.as_ref().or(view.armed.as_ref()) {
                Some(Proposing::Ready(proposal)) => plan_summary
                    .filter(|plan_summary| Arc::ptr_eq(&plan_summary.proposal, proposal))
                    .or_else(|| Some(Arc::new(PlanSummary::of(view, proposal)))),
                Some(Proposing::Working(_)) => plan_summary,
                _ => None,
            },
            progress: view.run.as_ref().map(NodeProgress::of).unwrap_or_default(),
            health: view.live_run().map(|run| RunHealth::of(&view.snapshot, run, earlier_health)),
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

impl NodeProgress {
    fn of(run: &RunView) -> Self {
        let mut places = HashMap::with_capacity(run.steps.len());
        let mut in_order: Vec<StepStatus> = Vec::new();
        for (node, status) in run.steps.iter().filter_map(|step| Some((step.node.as_ref()?, step.status))) {
            let place = *places.entry(node.clone()).or_insert(in_order.len());
            match in_order.get_mut(place) {
                Some(known) => *known = std::cmp::max_by_key(*known, status, |status| urgency(*status)),
                None => in_order.push(status),
            }
        }
        Self { in_order, places }
    }

    pub fn of_node(&self, name: &Text) -> Option<StepStatus> {
        self.in_order.get(*self.places.get(name)?).copied()
    }
}
