//! Whether the cluster can spare a node: the rule of order, etcd's quorum, other nodes that are out, and storage.

use std::time::Duration;

use super::inputs::patience;
use super::nodes::renewal_of;
use super::{JudgeInputs, Troubles};
use crate::checks;
use crate::model::text::{count, some_of};
use crate::model::{Role, Text};
use crate::plan;
use crate::run::HoldCause;
use crate::run::engine::evidence::Liveness;
use crate::run::engine::trouble::{Blame, HoldDraft, WaitKind, Waivable};
use crate::run::engine::{ExitReason, StepProgress, node_facts};

pub(super) fn check_order(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let Some(node) = current.node_name().and_then(|name| case.snapshot.node(name)) else { return };
    let step = &current.step;
    let to = step.to.as_ref().filter(|_| current.leaving != Some(ExitReason::RollBack));
    let refusal = plan::permits(case.snapshot, node, step.touches, to).err();
    if let Some(why) = refusal.or_else(|| silent_quorum(case, current, found)) {
        let held =
            HoldDraft::new(HoldCause::Order, why).advice("This cannot be waived. Fix the cause, then check again.");
        // A control-plane node that has just restarted takes a moment to count as healthy again.
        found.wrong(case, held.blame(Blame::Elsewhere), Some(case.grace(patience::BLOCKER, Duration::ZERO)));
    }
}

/// The quorum by the members' Leases, whatever has been waived. Their status is stale for a minute after a death.
fn silent_quorum(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) -> Option<String> {
    let (etcd, own) = (case.snapshot.etcd(), current.node_name()?);
    let healthy = || etcd.members.iter().filter(|member| member.healthy).map(|member| &member.node);
    // A member that is down already costs nothing to restart.
    if current.step.touches == plan::Components::default() || !healthy().any(|name| name == own) || case.is_silent(own)
    {
        return None;
    }
    let others = || healthy().filter(|name| *name != own);
    for name in others().filter(|name| case.liveness(name) == Liveness::Unknown) {
        found.unseen(case, renewal_of(name).blame(Blame::Elsewhere));
    }
    let silent: Vec<&Text> = others().filter(|name| case.is_silent(name)).collect();
    (!silent.is_empty() && others().count() - silent.len() < etcd.quorum()).then(|| {
        format!("the kubelet on {} is silent, so restarting {own} may cost etcd its quorum", some_of(silent, 3))
    })
}

pub(super) fn check_others(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    if !current.step.drains {
        return;
    }
    let (baseline, policy) = (&case.record.baseline, case.world.policy);
    let out: Vec<&Text> = (case.snapshot.nodes.iter())
        .filter(|node| node_facts::is_taken_out(node) && Some(node.name()) != current.node_name())
        .map(|node| node.name())
        .filter(|name| !baseline.out_of_service.contains(*name) && !case.record.parked.contains_key(*name))
        .collect();
    if !out.is_empty() {
        let held = HoldDraft::new(HoldCause::OthersOut, format!("{} to be back in service", some_of(&out, 3)))
            .advice("Someone else took it out. Uncordon it, or waive this to go on with that much less room.")
            .waivable(out.into_iter().cloned().map(Waivable::OutOfService));
        found.awaited(case, held.blame(Blame::Elsewhere));
    }
    let sick: Vec<_> = case.world.storage.iter().filter(|sick| !baseline.excuses_storage(sick)).collect();
    if let Some(first) = sick.first() {
        let what = format!("storage to heal, {} to go: {}", count(sick.len(), "object"), first.summary);
        let held = HoldDraft::new(HoldCause::Storage, what)
            .details(sick.iter().map(|sick| sick.summary.clone()))
            .advice("Another drain now could take away the last good copy. Look at the storage system first.")
            .waivable(sick.iter().map(|sick| Waivable::Storage(sick.object.clone(), sick.state.clone())));
        found.add(WaitKind::Awaited, held.blame(Blame::Elsewhere).within(policy.storage_timeout), None);
    }
}

/// A node on which some pods fail still runs the others, and is better than none.
pub(super) fn check_last_worker(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let Some(own) = current.subject().and_then(|name| case.snapshot.node(name)) else { return };
    let mut others = case.snapshot.nodes.iter().filter(|node| node.role() == Role::Worker && node.name() != own.name());
    let is_last =
        own.role() == Role::Worker && !others.any(|node| case.is_sound(node) && !node_facts::is_taken_out(node));
    let cause = case.record.failed_nodes.iter().find(|failed| failed.node == *own.name()).map(|failed| failed.cause);
    if is_last && !own.is_cordoned() && cause == Some(HoldCause::PodsFailing) {
        let title = format!("{} is not cordoned, since it is the last sound worker", own.name());
        found.wrong(case, HoldDraft::new(HoldCause::PodsFailing, title), Some(Duration::ZERO));
    }
}

/// Rook looks at Ceph once a minute, so its `HEALTH_OK` can be from before the last node went down.
pub(super) fn await_storage_status(case: &JudgeInputs, found: &mut Troubles) {
    let is_before_a_drain = case.current().is_some_and(|current| current.step.drains && !current.acted);
    let last = case.record.last.as_ref().filter(|_| is_before_a_drain).and_then(|last| last.changed_by());
    if let Some(object) = last.and_then(|last| checks::storage_unchecked_since(case.snapshot, last)) {
        let held = HoldDraft::new(HoldCause::Storage, format!("a status of {object} from after the last step"))
            .advice("See that the storage system's operator runs, then check again.");
        found.add(WaitKind::Awaited, held.blame(Blame::Elsewhere).within(case.world.policy.storage_timeout), None);
    }
}
