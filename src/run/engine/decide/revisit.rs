//! Nodes whose step has run, and that are taken up again to be verified.

use crate::drivers::{HookPoint, Proof, Step, TaskKind, node_steps};
use crate::model::{Node, Text};
use crate::plan::{Components, Hop, NodePlan};
use crate::run::engine::flow::DecisionInputs;
use crate::run::engine::judge::proof;
use crate::run::engine::{StepMode, StepProgress, Surroundings};

fn inspection_id(node: &Text) -> Text {
    format!("{node}/verify").into()
}

/// The step for a node of which the run has no step of its own on record. It has the `verify` hook of its peers.
pub fn inspection(world: &Surroundings, node: &Node, others: &[Step]) -> Option<Step> {
    let hop = Hop { to: None, note: None, nodes: vec![NodePlan::new(node)] };
    let hook = TaskKind::Hook(HookPoint::Verify);
    let is_peer = |step: &&Step| step.node.as_ref().is_some_and(|other| other.role == node.role());
    let has_hook = others.iter().filter(is_peer).any(|step| step.stages.contains(&hook));
    Some(Step {
        id: inspection_id(node.name()),
        title: "verify".into(),
        touches: Components::default(),
        proof: Proof::Kubelet,
        stages: has_hook.then_some(hook).into_iter().collect(),
        no_rollback: "this run has no record of what the node ran before".into(),
        ..node_steps(world.snapshot, &hop).pop()?
    })
}

/// The step as it begins, with all that an earlier turn at it has left.
pub fn next_current(inputs: DecisionInputs, step: Step, attempt: u32) -> StepProgress {
    let earlier = inputs.record.hop.unverified.iter().find(|earlier| earlier.step.id == step.id);
    if let Some(earlier) = earlier.filter(|earlier| proof::is_shown(&inputs.for_judge(), earlier)) {
        return earlier.reopened(attempt);
    }
    let mut current = StepProgress::new(step, attempt);
    if let Some(earlier) = earlier {
        current.before.residents.clone_from(&earlier.before.residents);
        current.before.shape.clone_from(&earlier.before.shape);
    }
    if current.node_name().is_some_and(|node| current.step.id == inspection_id(node)) {
        current.course = StepMode::Inspect;
        current.acted = true;
    }
    current
}

/// The step under which a node is verified out of turn.
pub fn reopen(inputs: DecisionInputs, name: &Text, attempt: u32) -> Option<StepProgress> {
    let (record, node) = (inputs.record, inputs.world.snapshot.node(name)?);
    let last = record.last.iter().filter(|last| last.step.to == record.hop.to);
    let known = record.hop.unverified.iter().chain(last).find(|step| step.subject() == Some(name));
    let inspect = || {
        Some(next_current(
            inputs,
            inspection(inputs.world, node, inputs.memory.queue.as_deref().unwrap_or_default())?,
            attempt,
        ))
    };
    known.map(|step| step.reopened(attempt)).or_else(inspect)
}
