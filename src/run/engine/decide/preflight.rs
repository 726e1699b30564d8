//! The driver's preflight, once more: while a run is stopped, anything may happen to the nodes that it has still to do.

use std::collections::BTreeSet;

use crate::checks::{Finding, Waiver};
use crate::model::{ObjectRef, Text, Timestamp};
use crate::plan::{self, Hop};
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::request::RequestKey;
use crate::run::engine::trouble::{Blame, HoldDraft, WaitKind, Waiting, Waivable};
use crate::run::engine::volatile::Recheck;
use crate::run::engine::{Request, StepProgress};

/// The reason given, if each of the finding's objects is waived.
pub fn waiver_of<'a>(
    finding: &Finding,
    waivers: impl Iterator<Item = &'a Waiver> + Clone,
    now: Timestamp,
) -> Option<String> {
    let nothing = [ObjectRef::default()];
    let objects = if finding.objects.is_empty() { &nothing[..] } else { &finding.objects };
    let reasons = objects.iter().map(|object| waivers.clone().find(|waiver| waiver.covers(&finding.id, object, now)));
    reasons.collect::<Option<Vec<_>>>()?.first().map(|waiver| waiver.reason.to_string())
}

/// What comes before a step goes any further, if anything. A step that has acted is seen to its end first: a node that
/// is half upgraded would fail the preflight, which must not stand in the way of its fix.
pub fn first(inputs: DecisionInputs, current: &StepProgress) -> Option<Decision> {
    if current.acted || current.leaving.is_some() {
        return None;
    }
    match &inputs.memory.recheck {
        Recheck::NotNeeded => None,
        Recheck::Due => {
            let held = HoldDraft::new(HoldCause::Preflight, "the preflight of the nodes that are left")
                .blame(Blame::Elsewhere);
            let waiting = Waiting { kind: WaitKind::Evidence, ..held.within(inputs.world.policy.step_timeout) };
            let is_under_way = inputs.memory.requests.is_under_way(&RequestKey::Preflight);
            let ask = (!is_under_way).then(|| Change::Ask(Request::Preflight { hop: Box::new(what_is_left(inputs)) }));
            Some(Flow::Wait(waiting).with(ask))
        }
        Recheck::Troubles(findings) => hold(inputs, current, findings).map(|held| Flow::Hold(held).into()),
    }
}

fn what_is_left(inputs: DecisionInputs) -> Hop {
    let (snapshot, record) = (inputs.world.snapshot, inputs.record);
    let steps = super::queue::steps_left(record, inputs.world);
    let with_steps: BTreeSet<&Text> = steps.iter().filter_map(|step| Some(&step.node.as_ref()?.name)).collect();
    let mut hop = plan::rest_of_hop(snapshot, &record.request, record.hop.to.as_ref());
    // Where another program rolls the nodes, they have no steps of their own.
    hop.nodes.retain(|node| with_steps.is_empty() || with_steps.contains(&node.name));
    hop.nodes.retain(|node| snapshot.node(&node.name).is_some_and(|node| inputs.world.policy.scope.includes(node)));
    hop
}

fn hold(inputs: DecisionInputs, current: &StepProgress, findings: &[Finding]) -> Option<HoldDraft> {
    let waivers = inputs.record.waivers.iter().chain(&inputs.world.policy.waivers).chain(inputs.world.waivers);
    let stops = |finding: &&Finding| {
        (finding.blocks() || finding.is_unread())
            && waiver_of(finding, waivers.clone(), inputs.world.snapshot.now).is_none()
    };
    let standing: Vec<&Finding> = findings.iter().filter(stops).collect();
    let first = standing.first()?;
    let told = |finding: &&Finding| {
        let evidence = finding.evidence.iter().take(6).map(|line| format!("  {line}"));
        [format!("{} {}: {}", finding.severity, finding.id, finding.title)]
            .into_iter()
            .chain(evidence)
            .collect::<Vec<_>>()
    };
    let is_here = first.objects.iter().any(|object| Some(&object.name) == current.subject());
    let held = HoldDraft::new(HoldCause::Preflight, format!("the preflight fails: {}", first.title))
        .details(standing.iter().flat_map(told).chain(first.fix.lines().iter().map(ToString::to_string)))
        .advice("Put it right, then check again.")
        .blame(if is_here { Blame::Step } else { Blame::Elsewhere })
        .waivable(standing.iter().map(|finding| Waivable::Finding(finding.id.clone(), finding.objects.clone())));
    Some(held)
}
