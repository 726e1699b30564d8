//! Before a hold that a node is to blame for is shown: cordon that node, and send new pods to the sound ones.
//!
//! `--yes` exits at a hold, so all of this comes first.

use std::time::Duration;

use super::{drain, marks};
use crate::model::{Node, Pod};
use crate::plan::Loss;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::{GuardedAction, JudgeInputs, Safe, Verdict, fails_on_upgraded_node, judge};
use crate::run::engine::trouble::{HoldDraft, Waiting};
use crate::run::engine::{Request, StepProgress, node_facts};
use crate::run::{Consent, HoldCause};

/// Long enough for a few writes through a slow webhook. The hold is shown then, whatever is left undone.
const WITHIN: Duration = Duration::from_secs(75);

pub fn decide(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    let case = inputs.for_judge();
    let node = current.subject().and_then(|name| case.snapshot.node(name)).filter(|_| current.step.drains);
    let mut changes = Vec::new();
    let mut awaited = None;
    match (node, judge(GuardedAction::Isolate, &case).verdict) {
        (Some(node), Verdict::Safe(safe)) if !node.is_cordoned() => {
            changes.push(Change::Ask(Request::Cordon { node: node.name().clone(), safe }));
            awaited = Some("the cordon");
        }
        _ if !matches!(marks::taken_off(inputs, ""), Flow::Next) => awaited = Some("the steering taints to come off"),
        (Some(node), Verdict::Safe(safe)) => {
            changes.extend(evictions(inputs, &case, current, node, safe).into_iter().map(Change::Ask));
            awaited = (!changes.is_empty()).then_some("the pods that fail on it to be evicted");
        }
        (Some(_), Verdict::Worse(HoldDraft { title, .. })) => changes.push(Change::Note(title)),
        _ => {}
    }
    let left = WITHIN.saturating_sub(inputs.memory.waited());
    let flow = match (awaited.filter(|_| !left.is_zero()), &inputs.memory.reason) {
        (Some(what), _) => {
            Flow::Wait(Waiting { countdown: Some(left), ..HoldDraft::new(HoldCause::Marks, what).within(2 * WITHIN) })
        }
        (None, Some(held)) => Flow::Hold(held.clone()),
        // The process that found the fault was killed. The node is judged afresh, unless the evidence has been evicted.
        (None, None) => unshown_hold(inputs, current).map_or(Flow::Next, Flow::Hold),
    };
    flow.with(changes)
}

fn unshown_hold(inputs: DecisionInputs, current: &StepProgress) -> Option<HoldDraft> {
    let suspicion = inputs.record.hop.suspicions.iter().find(|suspicion| current.is_about(&suspicion.node))?;
    Some(fails_on_upgraded_node(&suspicion.workload, &suspicion.node, None))
}

/// The replacements that have landed on the node and do not serve there. Each is asked for once.
fn evictions(
    inputs: DecisionInputs,
    case: &JudgeInputs,
    current: &StepProgress,
    node: &Node,
    safe: Safe,
) -> Vec<Request> {
    let is_suspect = |pod: &Pod| {
        let workload = case.snapshot.workload_of(pod);
        inputs.record.hop.suspicions.iter().any(|suspicion| suspicion.workload == workload)
    };
    let is_agreed = |pod: &Pod, loss: &Loss| {
        drain::is_agreed(inputs, &Consent { workload: case.snapshot.workload_of(pod), loss: *loss })
    };
    let was_asked = |pod: &Pod| {
        inputs.memory.evidence.step.evicted.contains_key(&pod.metadata.uid)
            || inputs.memory.state.refusals.contains_key(&pod.metadata.uid)
    };
    let can_stop_pods = node.is_ready() && !case.is_silent(node.name());
    let pods = case.evictable(current, node.name(), &Default::default()).into_iter().filter(|_| can_stop_pods);
    pods.filter(|(pod, losses)| {
        let is_failing = node_facts::should_serve(pod) && !case.pods.serves(pod) && case.was_born_upgraded(pod);
        is_failing && is_suspect(pod) && !was_asked(pod) && losses.iter().all(|loss| is_agreed(pod, loss))
    })
    .map(|(pod, losses)| drain::evict(case, pod, &losses, safe))
    .collect()
}
