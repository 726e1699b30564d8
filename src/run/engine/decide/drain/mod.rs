//! The drain: which pods must leave, and whether it may go on.

mod order;
mod round;

use std::collections::BTreeSet;
use std::time::Duration;

use self::round::Round;
use super::{if_safe, reliefs};
use crate::cluster::Eviction;
use crate::model::PLAN_LABEL;
use crate::model::text::some_of;
use crate::model::{Pod, Taint, Text};
use crate::plan::Loss;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::{GuardedAction, JudgeInputs, Safe};
use crate::run::engine::trouble::{HoldDraft, Waivable};
use crate::run::engine::{Request, StepProgress, node_facts};
use crate::run::{Consent, HoldCause};

/// Operators overlap their PDBs briefly; for longer, it will not right itself.
const HOPELESS_AFTER: Duration = Duration::from_secs(15);
/// The scheduler may choose otherwise next time, but a pod is not chased for ever.
const MOST_SECOND_TRIES: usize = 3;

pub fn evict(case: &JudgeInputs, pod: &Pod, losses: &[Loss], safe: Safe) -> Request {
    let workload = case.snapshot.workload_of(pod);
    let replicas = node_facts::replicas(case.snapshot, &workload);
    let mut ready = replicas.iter().filter(|it| it.is_ready() && !it.is_terminating());
    let is_last = pod.is_ready() && ready.all(|it| it.metadata.uid == pod.metadata.uid);
    Request::Evict {
        pod: pod.metadata.key(),
        uid: pod.metadata.uid.clone(),
        is_last: is_last && !matches!(workload.kind.as_str(), "Pod" | "Job") && !case.is_down_already(&workload),
        workload,
        losses: losses.to_vec(),
        safe,
    }
}

pub fn is_agreed(inputs: DecisionInputs, consent: &Consent) -> bool {
    inputs.record.consents.contains(consent) || inputs.world.policy.agrees_to(consent.loss)
}

/// The pods that the drain has yet to see gone. Of replicas that have all come back, one is tried again.
pub fn pods_left<'a>(case: &JudgeInputs<'a>, current: &StepProgress) -> Vec<(&'a Pod, Vec<Loss>)> {
    if current.acted && case.cannot_stop_pods(current) {
        return Vec::new();
    }
    let evicted = &case.evidence.step.evicted;
    let mut tried = BTreeSet::new();
    let mut is_worth_another_try = |pod: &Pod| {
        let workload = case.snapshot.workload_of(pod);
        let tries = evicted.iter().filter(|(uid, of)| **of == workload && !current.before.pods.contains(*uid)).count();
        let replicas = node_facts::replicas(case.snapshot, &workload);
        let is_settled = replicas.iter().all(|other| {
            other.node() == pod.node()
                && case.has_come_back(current, other)
                && !evicted.contains_key(&other.metadata.uid)
        });
        let is_crowded = current.before.carried(&workload).is_some_and(|carried| case.is_crowded(current, carried));
        is_crowded && is_settled && tries < MOST_SECOND_TRIES && tried.insert(workload)
    };
    let mut pods = case.pods_to_evict(current);
    pods.retain(|(pod, _)| {
        !case.has_come_back(current, pod) || evicted.contains_key(&pod.metadata.uid) || is_worth_another_try(pod)
    });
    pods
}

pub fn returns(case: &JudgeInputs, current: &StepProgress) -> Vec<String> {
    let pods = case.pods_to_evict(current).into_iter().map(|(pod, _)| pod);
    // The Job of a system-upgrade-controller Plan is the step itself.
    let back = pods.filter(|pod| case.has_come_back(current, pod) && !pod.metadata.labels.has(PLAN_LABEL));
    back.map(|pod| {
        let why = if pod.spec.tolerates(&Taint::cordon()) { "it tolerates the cordon" } else { "it names this node" };
        format!("{} came back onto the cordoned node: {why}", pod.metadata.key())
    })
    .collect()
}

fn uncordoned_hold(inputs: DecisionInputs, current: &StepProgress) -> Option<Flow> {
    current.own_node(inputs.world.snapshot).filter(|node| !node.is_cordoned())?;
    let held = HoldDraft::new(HoldCause::Uncordoned, "someone uncordoned the node during its drain");
    Some(Flow::Hold(held.advice("Checking again cordons it again and goes on with the drain.")))
}

pub fn decide(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    if let Some(hold) = uncordoned_hold(inputs, current) {
        return hold.into();
    }
    let case = inputs.for_judge();
    let notes = returns(&case, current).into_iter().map(Change::Note);
    let pods = pods_left(&case, current);
    if pods.is_empty() {
        let is_skipped = !case.pods_to_evict(current).is_empty() && case.cannot_stop_pods(current);
        let note = is_skipped.then(|| Change::Note("it is not drained again, since its pods cannot stop".into()));
        return Flow::Next.with(notes.chain(note));
    }
    let go_on = |safe| match unagreed_losses(inputs, &pods).or_else(|| hopeless(inputs, &pods)) {
        Some(held) => Flow::Hold(held).into(),
        None if let Some(easing) = reliefs::make(inputs, current, &pods, safe) => easing,
        None => {
            Round { inputs, case: &case, current, safe, busy: BTreeSet::new(), changes: Vec::new() }.run(pods.clone())
        }
    };
    if_safe(inputs, GuardedAction::Evict, go_on).after(notes)
}

fn unagreed_losses(inputs: DecisionInputs, pods: &[(&Pod, Vec<Loss>)]) -> Option<HoldDraft> {
    let consents: BTreeSet<Consent> = (pods.iter())
        .filter(|(pod, _)| !pod.is_terminating())
        .flat_map(|(pod, losses)| {
            losses.iter().map(|loss| Consent { workload: inputs.world.snapshot.workload_of(pod), loss: *loss })
        })
        .filter(|consent| !is_agreed(inputs, consent))
        .collect();
    let first = consents.first()?;
    let held = HoldDraft::new(HoldCause::Drain, format!("not on the approval prompt: {first}"))
        .details(consents.iter().skip(1).map(Consent::to_string))
        .advice(format!("Waive this to agree to the loss, or resume with {}.", first.loss.flag()));
    Some(held.waivable(consents.into_iter().map(Waivable::Loss)))
}

fn hopeless(inputs: DecisionInputs, pods: &[(&Pod, Vec<Loss>)]) -> Option<HoldDraft> {
    pods.iter().find_map(|(pod, _)| {
        let refusal = inputs.memory.state.refusals.get(&pod.metadata.uid)?;
        let Eviction::Never(why) = &refusal.answer else { return None };
        let pdbs = inputs.world.snapshot.pdbs_of(pod).map(|pdb| format!("PDB {}", pdb.metadata.key()));
        (refusal.last.saturating_sub(refusal.first) >= HOPELESS_AFTER).then(|| {
            HoldDraft::new(HoldCause::Drain, format!("{} cannot be evicted: {why}", pod.metadata.key()))
                .details(pdbs)
                .advice("The step has not run. Fix the cause, then check again.")
        })
    })
}

/// A machine that goes down with a volume attached keeps it from its pod for six minutes.
pub fn await_detach(inputs: DecisionInputs, current: &StepProgress) -> Flow {
    if let Some(hold) = uncordoned_hold(inputs, current) {
        return hold;
    }
    let (snapshot, Some(node)) = (inputs.world.snapshot, current.node_name()) else { return Flow::Next };
    let in_use = |volume: &Text| {
        let users = snapshot.pods_on(node).filter(|pod| !pod.is_finished());
        users.flat_map(|pod| snapshot.volumes_of(pod)).any(|used| used.metadata.name == *volume)
    };
    let attached: Vec<&Text> = (snapshot.attachments.iter())
        .filter(|attachment| attachment.spec.node_name == *node && attachment.status.attached)
        .map(|attachment| &attachment.spec.source.persistent_volume_name)
        .filter(|volume| current.before.volumes.contains(*volume) && !in_use(volume))
        .collect();
    if attached.is_empty() {
        return Flow::Next;
    }
    let held = HoldDraft::new(HoldCause::Detach, format!("volume {} to detach", some_of(attached, 3)))
        .advice("The step has not run. Look at the volume's CSI driver, or waive this to go on with it attached.")
        .waivable([Waivable::AttachedVolumes]);
    Flow::Wait(held.within(inputs.world.policy.drain_timeout))
}
