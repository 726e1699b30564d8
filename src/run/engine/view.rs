//! The run as front ends show it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::decide::queue::{in_scope, time_needed, timings};
use super::{Parked, Record, RunState, StepProgress, StepState, Surroundings, work_times};
use crate::drivers::{Proof, Step, TaskKind};
use crate::model::text::some_of;
use crate::model::time::elapsed;
use crate::model::{Role, Snapshot, Text, relief};
use crate::run::{Phase, ProbeMode, ProbeStatus, RunView, StepDrain, StepStatus, StepView};

fn with_times(step: StepView, phases: &[(Phase, u64)], waits: &[(usize, u64)]) -> StepView {
    let phases = work_times(phases, waits);
    StepView {
        phases,
        waits: waits.iter().map(|(after, seconds)| (*after, Duration::from_secs(*seconds))).collect(),
        ..step
    }
}

fn bare_step(id: &Text, node: Option<&Text>, title: &Text, status: StepStatus) -> StepView {
    let (id, node, title) = (id.clone(), node.cloned(), title.clone());
    StepView { id, node, title, status, phases: Vec::new(), waits: Vec::new(), starts_in: None, drain: None }
}

fn step_view(step: &Step, status: StepStatus) -> StepView {
    let drain =
        step.drains.then(|| StepDrain { spare: step.spare.clone(), replaces_machine: step.replaced_node().is_some() });
    StepView { drain, ..bare_step(&step.id, step.node.as_ref().map(|node| &node.name), &step.title, status) }
}

pub fn run_view(state: &RunState, world: &Surroundings) -> RunView {
    let RunState { record, memory } = state;
    let queue = memory.queue.as_deref().unwrap_or_default();
    let within = in_scope(queue, &world.policy.scope, world.snapshot);

    let mut done: Vec<_> = record.hop.done.iter().filter(|(_, done)| !done.title.is_empty()).collect();
    done.sort_by_key(|(_, done)| done.order);
    let mut steps: Vec<StepView> = (done.iter())
        .map(|(id, done)| {
            with_times(bare_step(id, done.node.as_ref(), &done.title, StepStatus::Done), &done.phases, &done.waits)
        })
        .collect();
    let parked = record.parked.iter().filter(|(_, parked)| **parked == Parked::PassedOver);
    steps.extend(parked.map(|(node, _)| bare_step(node, Some(node), &"parked".into(), StepStatus::Parked)));
    let expected = estimator(record).filter(|_| record.ending.is_none());
    let mut time_left = expected.as_ref().map(|_| Duration::ZERO);
    if let Some(current) = &record.current {
        let phase = current.phase().unwrap_or(Phase::Prepare);
        let status = match current.at {
            _ if record.held.is_some() => StepStatus::Held(phase),
            StepState::Approval => StepStatus::Asking,
            _ => StepStatus::Active(phase),
        };
        let mut step = step_view(&current.step, status);
        step.drain.take_if(|_| !current.drains());
        let step = with_times(step, &current.phase_times(world.wall), &current.waits(world.wall));
        let spent = step.phases.iter().map(|(_, time)| *time).sum();
        time_left = expected.as_ref().map(|expected| expected(&current.step).saturating_sub(spent));
        steps.push(step);
    }
    let mut out_of_time_in = None;
    let mut needed = BTreeMap::new();
    for (step, within) in queue.iter().zip(within) {
        let status = if record.hop.deferred.contains(&step.id) { StepStatus::Deferred } else { StepStatus::Queued };
        if within {
            if let (None, Some(wait), Some(until)) = (out_of_time_in, time_left, world.policy.scope.until) {
                let role = step.node.as_ref().map(|node| node.role);
                let needed = *needed.entry(role).or_insert_with(|| time_needed(record, world.policy, role));
                out_of_time_in = (elapsed(world.wall, until) <= wait + needed).then_some(wait);
            }
            steps.push(StepView { starts_in: time_left, ..step_view(step, status) });
            time_left = time_left.zip(expected.as_ref()).map(|(left, expected)| left + expected(step));
        } else {
            steps.push(step_view(step, StepStatus::OutOfScope));
        }
    }

    let (nodes_done, nodes_total) = count_nodes(&steps, memory.queue.is_some(), record, world.snapshot);
    RunView {
        id: record.id.clone(),
        from: record.hop.from.clone(),
        to: record.hop.to.clone(),
        is_last_hop: record.hop.to == record.request.target,
        steps,
        nodes_done,
        nodes_total,
        now: world.wall,
        elapsed: elapsed(record.hop.armed, world.wall),
        time_left,
        out_of_time_in,
        question: memory.question.clone(),
        wait: memory.wait.clone(),
        output: memory.step.output.iter().cloned().collect(),
        approved_ahead: memory.approved_ahead,
        drain: record.request.drain.clone(),
        reliefs: record.request.reliefs.clone(),
        moved: record.current.as_ref().filter(|current| current.has_evicted()).map(|current| {
            (current.before.workloads.iter().map(|moved| moved.workload.clone()).collect(), current.before.approved)
        }),
        probe: probe_status(state, world),
        stopping: record.stopping,
        if_left: if_left(record, world.snapshot),
        ending: record.ending.clone(),
    }
}

fn probe_status(RunState { record, memory }: &RunState, world: &Surroundings) -> ProbeStatus {
    let evidence = &memory.evidence;
    let probes = || evidence.step.probes.iter();
    // A second opinion from a sound node must not hide what the current one said.
    let own = probes().find(|(node, _)| record.current.as_ref().is_some_and(|current| current.is_about(node)));
    match own.or_else(|| probes().max_by_key(|(_, probed)| probed.answered)) {
        _ if world.policy.probe == ProbeMode::Off => ProbeStatus::Off,
        _ if record.traffic.is_given_up() => ProbeStatus::GivenUp,
        Some((node, probed)) => {
            ProbeStatus::Latest(node.clone(), probed.outcome.clone(), evidence.age(probed.answered))
        }
        None => ProbeStatus::NoResultYet,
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

/// How long a step is expected to take, once any has been timed.
fn estimator(record: &Record) -> Option<impl Fn(&Step) -> Duration> {
    let mean = |role| {
        let timings = timings(record, Some(role));
        timings.iter().sum::<Duration>().checked_div(u32::try_from(timings.len()).ok()?)
    };
    let (etcd, server, worker) = (mean(Role::Etcd)?, mean(Role::ControlPlane)?, mean(Role::Worker)?);
    Some(move |step: &Step| match step.node.as_ref().map(|node| node.role) {
        Some(Role::Etcd) => etcd,
        Some(Role::ControlPlane) => server,
        Some(Role::Worker) => worker,
        None => Duration::ZERO,
    })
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
    let eased = some_of(relief::claimed(snapshot).map(|(object, _)| format!("{} {object}", object.kind)), 3);
    let eased = if eased.is_empty() { eased } else { format!("; {eased} stays changed for the drain") };
    Some(format!("{name} {place}, and {state}{eased}"))
}
