//! The run as front ends show it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::decide::queue::{in_scope, timings};
use super::{Parked, Record, RunState, StepProgress, StepState, Surroundings};
use crate::drivers::{Proof, Step, TaskKind};
use crate::model::time::elapsed;
use crate::model::{Role, Snapshot, Text};
use crate::run::{Phase, RunView, StepStatus, StepView};

fn durations(phases: &[(Phase, u64)]) -> Vec<(Phase, Duration)> {
    phases.iter().map(|(phase, seconds)| (*phase, Duration::from_secs(*seconds))).collect()
}

fn step_view(step: &Step, status: StepStatus) -> StepView {
    let node = step.node.as_ref().map(|node| node.name.clone());
    StepView { id: step.id.clone(), node, title: step.title.clone(), status, phases: Vec::new() }
}

pub fn run_view(state: &RunState, world: &Surroundings) -> RunView {
    let RunState { record, memory } = state;
    let queue = memory.queue.as_deref().unwrap_or_default();
    let within = in_scope(queue, &world.policy.scope, world.snapshot);

    let mut done: Vec<_> = record.hop.done.iter().filter(|(_, done)| !done.title.is_empty()).collect();
    done.sort_by_key(|(_, done)| done.order);
    let mut steps: Vec<StepView> = (done.iter())
        .map(|(id, done)| StepView {
            id: (*id).clone(),
            node: done.node.clone(),
            title: done.title.clone(),
            status: StepStatus::Done,
            phases: durations(&done.phases),
        })
        .collect();
    let parked = record.parked.iter().filter(|(_, parked)| **parked == Parked::PassedOver);
    steps.extend(parked.map(|(node, _)| StepView {
        id: node.clone(),
        node: Some(node.clone()),
        title: "parked".into(),
        status: StepStatus::Parked,
        phases: Vec::new(),
    }));
    if let Some(current) = &record.current {
        let phase = current.phase().unwrap_or(Phase::Prepare);
        let status = match current.at {
            _ if record.held.is_some() => StepStatus::Held(phase),
            StepState::Approval => StepStatus::Asking,
            _ => StepStatus::Active(phase),
        };
        steps
            .push(StepView { phases: durations(&current.phase_times(world.wall)), ..step_view(&current.step, status) });
    }
    steps.extend(queue.iter().zip(&within).map(|(step, within)| {
        let status = if record.hop.deferred.contains(&step.id) { StepStatus::Deferred } else { StepStatus::Queued };
        step_view(step, if *within { status } else { StepStatus::OutOfScope })
    }));

    let (nodes_done, nodes_total) = count_nodes(&steps, memory.queue.is_some(), record, world.snapshot);
    let to_come = queue.iter().zip(&within).filter(|(_, within)| **within).map(|(step, _)| step);
    RunView {
        id: record.id.clone(),
        from: record.hop.from.clone(),
        to: record.hop.to.clone(),
        steps,
        nodes_done,
        nodes_total,
        elapsed: elapsed(record.hop.armed, world.wall),
        time_left: time_left(record, to_come, world).filter(|_| record.ending.is_none()),
        question: memory.question.clone(),
        wait: memory.wait.clone(),
        output: memory.step.output.iter().cloned().collect(),
        approved_ahead: memory.approved_ahead,
        stopping: record.stopping,
        if_left: if_left(record, world.snapshot),
        ending: record.ending.clone(),
    }
}

/// A node is done when its last step is. Where another program rolls the nodes, their versions tell.
fn count_nodes(steps: &[StepView], is_queue_known: bool, record: &Record, snapshot: &Snapshot) -> (usize, usize) {
    let nodes = |wanted: fn(&StepView) -> bool| -> BTreeSet<&Text> {
        steps.iter().filter(|s| wanted(s)).filter_map(|s| s.node.as_ref()).collect()
    };
    let (all, open) = (nodes(|_| true).len(), nodes(|step| step.status != StepStatus::Done).len());
    match &record.hop.to {
        // The steps to come are worked out at the first turn with the API live.
        _ if !is_queue_known => (all - open, all.max(record.hop.nodes)),
        Some(to) if all == 0 => (snapshot.nodes.iter().filter(|node| node.is_at(to)).count(), snapshot.nodes.len()),
        _ => (all - open, all),
    }
}

fn time_left<'a>(
    record: &'a Record,
    to_come: impl Iterator<Item = &'a Step>,
    world: &Surroundings,
) -> Option<Duration> {
    let mean = |role| {
        let timings = timings(record, Some(role));
        timings.iter().sum::<Duration>().checked_div(u32::try_from(timings.len()).ok()?)
    };
    let (etcd, server, worker) = (mean(Role::Etcd)?, mean(Role::ControlPlane)?, mean(Role::Worker)?);
    let expected = |step: &Step| match step.node.as_ref().map(|node| node.role) {
        Some(Role::Etcd) => etcd,
        Some(Role::ControlPlane) => server,
        Some(Role::Worker) => worker,
        None => Duration::ZERO,
    };
    let in_progress = record.current.as_ref().map(|current| {
        let spent = current.entered.first().map(|(_, at)| elapsed(*at, world.wall)).unwrap_or_default();
        expected(&current.step).saturating_sub(spent)
    });
    Some(to_come.map(expected).chain(in_progress).sum())
}

/// The state in which the current node stays if the run is left now.
pub(super) fn if_left(record: &Record, snapshot: &Snapshot) -> Option<String> {
    let current: &StepProgress = record.current.as_ref().filter(|current| current.is_approved())?;
    let running = matches!(current.at, StepState::Task(TaskKind::Act | TaskKind::Rollback)) && record.held.is_none();
    let Some(name) = current.subject() else {
        let state = if running {
            "goes on running"
        } else if current.step.proof == Proof::Itself {
            "is unfinished"
        } else {
            "is not verified"
        };
        return Some(format!("the step ({}) {state}", current.step.title));
    };
    let Some(node) = snapshot.node(name) else {
        return Some(format!("{name} has been deleted{}", if running { ", and its step goes on running" } else { "" }));
    };
    let place = match current.at {
        _ if node.is_cordoned() => "stays cordoned",
        StepState::Cordon | StepState::Isolate if record.held.is_none() => "may be cordoned by now",
        _ => "stays in service",
    };
    let state = match current.at {
        _ if running => "its step goes on running",
        StepState::Drain if !current.acted => "its drain is unfinished and it is not upgraded",
        StepState::Recover | StepState::Soak | StepState::FinalCheck if record.held.is_none() => {
            "it is upgraded, but its soak is unfinished"
        }
        _ if current.acted => "its step has run and is not verified",
        _ => "it is not upgraded",
    };
    Some(format!("{name} {place}, and {state}"))
}
