//! The ways past PDBs that the operator has agreed to. Each is in force during a drain, and at no other time.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::checks::{Id, Remedy};
use crate::model::{ObjectRef, Pod, Relief, relief};
use crate::plan::Loss;
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::Safe;
use crate::run::engine::request::RequestKey;
use crate::run::engine::trouble::HoldDraft;
use crate::run::engine::{Request, StepProgress, StepState};

/// A write that is refused for this long will not get through by itself.
const REFUSED_FOR: Duration = Duration::from_secs(20);

/// Makes those that the drain needs and that are not in force yet. Nothing is evicted meanwhile.
pub fn make(
    inputs: DecisionInputs,
    current: &StepProgress,
    pods: &[(&Pod, Vec<Loss>)],
    safe: Safe,
) -> Option<Decision> {
    let snapshot = inputs.world.snapshot;
    let is_needed = |it: &&Relief| {
        let pdb = snapshot.pdbs.get(&it.pdb).filter(|pdb| it.covers(snapshot, pdb, current.node_name()));
        pdb.is_some_and(|pdb| pods.iter().any(|(pod, _)| !pod.is_terminating() && pdb.covers(pod)))
    };
    let needed = || inputs.record.request.reliefs.iter().filter(is_needed);
    let useless = |relief: &Relief, why: &str| {
        let title = format!("PodDisruptionBudget {} is still in the way: {} {why}", relief.pdb, relief.object());
        HoldDraft::new(HoldCause::Drain, title).advice("Get past the PDB another way, or where its finding says.")
    };
    if let Some(relief) = needed().find(|it| it.is_undone(snapshot)) {
        return Some(Flow::Hold(useless(relief, "was changed for the drain, and someone has changed it back")).into());
    }
    let is_due = |it: &&Relief| {
        snapshot.pdbs.get(&it.pdb).is_some_and(|pdb| pdb.allows_none())
            && it.meta(snapshot).is_some_and(|meta| relief::claimant(meta).is_none())
    };
    let relief = needed().find(is_due)?.clone();
    if is_withdrawn(inputs, &relief) {
        let held = useless(&relief, "can no longer be changed as was agreed");
        return Some(Flow::Wait(held.within(REFUSED_FOR)).into());
    }
    let (object, request) = (relief.object(), Request::Ease { relief, safe });
    let what = format!("{} {object} to be changed for the drain", object.kind);
    let (what, limit) = match inputs.memory.requests.failure(&request.topic()) {
        Some(why) => (format!("{what}: {why}"), REFUSED_FOR),
        None => (what, inputs.world.policy.drain_timeout),
    };
    let held =
        HoldDraft::new(HoldCause::Drain, what).advice("See what refuses the write, or get past the PDB another way.");
    Some(Flow::Wait(held.within(limit)).with([Change::Ask(request)]))
}

/// An autoscaler or GitOps may have taken the object over since the operator agreed.
fn is_withdrawn(inputs: DecisionInputs, relief: &Relief) -> bool {
    let is_about_it = |object: &ObjectRef| object.kind == "PodDisruptionBudget" && object.key() == relief.pdb;
    let findings = inputs.world.diagnosis.findings.iter().filter(|finding| finding.id == Id::PdbNever);
    findings.filter(|finding| finding.objects.iter().any(is_about_it)).any(|finding| {
        let mut offered = finding.remedies.iter().filter_map(Remedy::relief);
        !offered.any(|it| (&it.pdb, &it.way) == (&relief.pdb, &relief.way))
    })
}

/// A hold may last for hours, and the PDB is to protect its pods meanwhile.
pub fn to_put_back(inputs: DecisionInputs) -> Vec<Request> {
    let record = inputs.record;
    let is_draining =
        record.current.as_ref().is_some_and(|current| matches!(current.at, StepState::Cordon | StepState::Drain))
            && record.held.is_none()
            && record.closing.is_none();
    let is_wanted = |object: &ObjectRef| is_draining && record.request.reliefs.iter().any(|it| it.object() == *object);
    let unseen = inputs.memory.may_be_set.iter().filter_map(|topic| match topic {
        RequestKey::Relief(object) => Some(object.clone()),
        _ => None,
    });
    let claimed = relief::claimed(inputs.world.snapshot).map(|(object, _)| object);
    let objects: BTreeSet<ObjectRef> = claimed.chain(unseen).filter(|object| !is_wanted(object)).collect();
    objects.into_iter().map(|object| Request::Unease { object }).collect()
}
