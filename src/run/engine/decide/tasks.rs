//! Running a stage of a step exactly once: ask whether it has begun, start it if not, and follow it to its end.

use std::collections::VecDeque;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{approval, await_api, drain, if_safe, leave_if_gone, preflight, queue};
use crate::drivers::{HookPoint, NodeGroup, Proof, Step, Task, TaskKind, TaskState};
use crate::model::text::hex;
use crate::model::{Node, Role, Text};
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::{self, GuardedAction, JudgeInputs, Verdict, healing, judge, proof};
use crate::run::engine::request::RequestKey;
use crate::run::engine::trouble::{HoldDraft, Waiting, Waivable};
use crate::run::engine::{ExitReason, Record, Request, StepProgress, StepState, TaskStatus};

const LINES_IN_A_HOLD: usize = 12;
/// How long a task that cannot be started, or that is only being waited out, is tried for.
const BRIEF_PATIENCE: Duration = Duration::from_secs(30);

fn name(current: &StepProgress, stage: TaskKind) -> String {
    match stage {
        TaskKind::Act if current.step.node.is_none() => format!("the step ({})", current.step.title),
        TaskKind::Act => "the step".into(),
        TaskKind::Preview => "the dry run".into(),
        TaskKind::FetchAhead => "the download".into(),
        TaskKind::Prepare => "the preparation".into(),
        TaskKind::Rollback => "the rollback".into(),
        TaskKind::Explain => "the service's log".into(),
        TaskKind::CleanUp => "the clean-up".into(),
        TaskKind::Hook(point) => format!("the {point} hook"),
    }
}

/// The end of a task's output, as a hold shows it.
pub fn last_lines(lines: &VecDeque<Text>) -> Vec<Text> {
    lines.iter().skip(lines.len().saturating_sub(LINES_IN_A_HOLD)).cloned().collect()
}

/// The same attempt always has the same id, which is what makes starting it again harmless.
pub fn task(record: &Record, current: &StepProgress, stage: TaskKind) -> Box<Task> {
    let attempt = match stage {
        TaskKind::Explain => record.attempts,
        TaskKind::Hook(HookPoint::Verify) => current.attempt.max(current.verification),
        _ => current.attempt,
    };
    Box::new(Task {
        id: task_id(record, &current.step, stage, attempt),
        step: current.step.clone(),
        stage,
        first: approval::is_first_control_plane_node(record, current),
    })
}

fn task_id(record: &Record, step: &Step, stage: TaskKind, attempt: u32) -> Text {
    let stage_name = serde_json::to_string(&stage).unwrap_or_default();
    let digest = Sha256::digest(format!("{} {stage_name}", step.id));
    format!("{}-{attempt}-{}", record.id, hex(&digest[..5])).into()
}

/// The downloads of the next step, once this one's machine is at work and the run is to go on after it.
pub fn fetch_ahead(inputs: DecisionInputs) -> Option<Box<Task>> {
    let (record, memory) = (inputs.record, inputs.memory);
    let is_at_work = |current: &&StepProgress| {
        current.at == StepState::DRIVER_STEP && current.task == TaskStatus::Started && current.leaving.is_none()
    };
    record.current.as_ref().filter(is_at_work).filter(|_| memory.held.is_none() && !record.stopping)?;
    let queue = memory.queue.as_deref().filter(|_| !memory.step.has_fetched_ahead)?;
    let within = queue::in_scope(queue, &inputs.world.policy.scope, inputs.world.snapshot);
    let (step, _) = queue.iter().zip(within).find(|(_, within)| *within)?;
    let stage = TaskKind::FetchAhead;
    let id = task_id(record, step, stage, record.attempts);
    step.stages.contains(&stage).then(|| Box::new(Task { id, step: step.clone(), stage, first: false }))
}

/// What is known of a task.
enum TaskKnowledge {
    /// It is running, or the next poll will tell.
    Open,
    WaitingFor(Text),
    NotBegun,
    Succeeded,
    Failed(String),
    /// It began, and its result cannot be had.
    Unknown(String),
}

fn what_is_known(inputs: DecisionInputs, current: &StepProgress, task: &Task) -> TaskKnowledge {
    let (memory, name) = (&inputs.memory.state.task, name(current, task.stage));
    let lasting_trouble = memory.trouble.as_ref().filter(|(since, _)| inputs.world.clock >= *since + BRIEF_PATIENCE);
    // One that is only being waited out is not followed for ever.
    let may_give_up = current.task == TaskStatus::Due || current.is_waiting_out();
    let unknown = |why: &str| TaskKnowledge::Unknown(format!("what became of {name} cannot be known: {why}"));
    match (&memory.state, lasting_trouble) {
        (None, Some((_, why))) if memory.poll_failed && may_give_up => {
            TaskKnowledge::Failed(format!("{name} is out of reach, and may or may not have begun: {why}"))
        }
        (Some(TaskState::Running), Some((_, why))) if current.is_waiting_out() => unknown(why),
        (None | Some(TaskState::Running), _) => TaskKnowledge::Open,
        (Some(TaskState::WaitingFor(person)), _) => TaskKnowledge::WaitingFor(person.clone()),
        (Some(TaskState::Exited(0)), _) => TaskKnowledge::Succeeded,
        (Some(TaskState::Exited(status)), _) => TaskKnowledge::Failed(format!("{name} exited with status {status}")),
        (Some(TaskState::Vanished(why)), _) => unknown(why),
        (Some(TaskState::Unclaimed), _) if current.task != TaskStatus::Due => {
            unknown("it was started elsewhere, or its files are gone")
        }
        (Some(TaskState::Unclaimed), _) if inputs.memory.requests.is_under_way(&RequestKey::Task(task.id.clone())) => {
            TaskKnowledge::Open
        }
        (Some(TaskState::Unclaimed), _)
            if task.stage == TaskKind::Act && current.has_deleted_its_node(inputs.world.snapshot) =>
        {
            unknown("its node has gone meanwhile")
        }
        (Some(TaskState::Unclaimed), Some((_, why))) => {
            TaskKnowledge::Failed(format!("{name} cannot be started: {why}"))
        }
        (Some(TaskState::Unclaimed), None) => TaskKnowledge::NotBegun,
    }
}

pub fn run(inputs: DecisionInputs, current: &StepProgress, stage: TaskKind) -> Decision {
    if current.task == TaskStatus::Waived {
        return Flow::Next.into();
    }
    let has_begun = !matches!(inputs.memory.state.task.state, None | Some(TaskState::Unclaimed));
    let is_news = has_begun && current.task == TaskStatus::Due;
    let acted = (has_begun && stage == TaskKind::Act).then_some(Change::Acted);
    let group = inputs.memory.state.task.group.as_ref();
    let told = group.filter(|_| current.step.group.is_none()).map(|group| Change::Group(group.name.clone()));
    let begun = acted.into_iter().chain(is_news.then_some(Change::Task(TaskStatus::Started))).chain(told);
    let task = task(inputs.record, current, stage);
    let decision = match what_is_known(inputs, current, &task) {
        TaskKnowledge::Open => follow(inputs, current, task, None),
        _ if current.is_waiting_out() => Flow::Next.into(),
        TaskKnowledge::WaitingFor(person) => follow(inputs, current, task, Some(person)),
        TaskKnowledge::NotBegun => start(inputs, current, task),
        TaskKnowledge::Succeeded if stage == TaskKind::Act && current.step.proof == Proof::Itself => {
            Flow::Next.with([Change::Result(last_lines(&inputs.memory.state.task.lines))])
        }
        TaskKnowledge::Succeeded => match group {
            Some(group) => await_node_in(inputs, current, group, None),
            None => Flow::Next.into(),
        },
        TaskKnowledge::Failed(title) => {
            let seen =
                (has_begun || current.task == TaskStatus::Started).then_some(Change::Task(TaskStatus::FailureSeen));
            failed(inputs, current, title, current.task == TaskStatus::FailureSeen).after(seen)
        }
        TaskKnowledge::Unknown(title) => {
            failed(inputs, current, title, true).after([Change::Task(TaskStatus::FailureSeen)])
        }
    };
    decision.after(begun)
}

pub fn replaced_by(new: Text) -> [Change; 2] {
    [Change::Note(format!("its replacement is {new}")), Change::Successor(new)]
}

/// `doubt` is why the deletion is not known to have ended well. A listing that fails says so in the task's output.
fn await_node_in(inputs: DecisionInputs, current: &StepProgress, group: &NodeGroup, doubt: Option<String>) -> Decision {
    let may_be = |node: &Node| group.members.contains(node.name()) && proof::is_at(node, current.step.to.as_ref());
    if let Some(new) = proof::find_successor_among(&inputs.for_judge(), current, may_be) {
        let note = doubt.map(|doubt| Change::Note(verified_despite(&doubt)));
        return Flow::Next.with(note.into_iter().chain([Change::Acted]).chain(replaced_by(new.name().clone())));
    }
    let memory = &inputs.memory.state.task;
    let held = HoldDraft::new(HoldCause::TaskRunning, format!("a new node at the target in {}", group.name))
        .output(last_lines(&memory.lines))
        .details(doubt)
        .advice("See why the group starts none, or why it does not join. Check again to go on waiting.")
        .waivable(is_deleted_worker(inputs, current).then_some(Waivable::Gone));
    let poll = Change::Ask(Request::Poll { task: task(inputs.record, current, TaskKind::Act), offset: memory.offset });
    Flow::Wait(held.within(inputs.world.policy.step_timeout)).with([poll])
}

fn verified_despite(doubt: &str) -> String {
    format!("{doubt}, but the cluster shows its result, so it is verified as usual")
}

fn follow(inputs: DecisionInputs, current: &StepProgress, task: Box<Task>, person: Option<Text>) -> Decision {
    let (memory, name) = (&inputs.memory.state.task, name(current, task.stage));
    let what = match (&memory.trouble, &person) {
        (Some((_, why)), _) => format!("{name} to be within reach: {why}"),
        (None, Some(person)) => person.to_string(),
        (None, None) => format!("{name} to end"),
    };
    let nodes = if current.step.proof == Proof::EveryNode { inputs.world.snapshot.nodes.len().max(1) } else { 1 };
    let limit = inputs.world.policy.step_timeout * u32::try_from(nodes).unwrap_or(1);
    let mut changes = if task.stage == TaskKind::Act && inputs.live() { remarks(inputs, current) } else { Vec::new() };
    changes.extend(person.is_some().then_some(Change::DeadlineFrom(inputs.memory.clocks.live)));
    changes.push(Change::Ask(Request::Poll { task, offset: memory.offset }));
    let held = HoldDraft::new(HoldCause::TaskRunning, what)
        .output(last_lines(&memory.lines))
        .advice("It may still be running, and is never started twice. Check again to go on waiting.");
    Flow::Wait(Waiting { limit: person.is_none().then_some(limit), ..held.within(limit) }).with(changes)
}

/// What is worth saying while the step runs, and of followed nodes until it is done.
pub fn remarks(inputs: DecisionInputs, current: &StepProgress) -> Vec<Change> {
    let case = inputs.for_judge();
    let mut notes = if current.drains() { drain::returns(&case, current) } else { Vec::new() };
    if current.step.proof == Proof::EveryNode {
        notes.extend(follow_every_node(&case, current));
    }
    notes.into_iter().map(Change::Note).collect()
}

/// Says at once what happens to each node while another program rolls them.
fn follow_every_node(case: &JudgeInputs, current: &StepProgress) -> Vec<String> {
    let mut notes: Vec<String> = judge::report(case).into_iter().take(20).collect();
    for key in healing::worse_faults(case).into_iter().take(20) {
        let findings = case.world.diagnosis.findings.iter().filter(|it| it.objects.contains(&key.subject));
        notes.extend(findings.flat_map(|it| it.quotes()).take(3).cloned());
    }
    for node in proof::nodes_in_run(case) {
        let version = &node.status.node_info.kubelet_version;
        if node.is_cordoned() || !node.is_ready() {
            notes.push(format!("{} is out of service at {version}", node.name()));
        } else if current.step.to.as_ref().is_none_or(|to| node.is_at(to)) {
            notes.push(format!("{} is Ready at {version}", node.name()));
        }
    }
    notes
}

fn start(inputs: DecisionInputs, current: &StepProgress, task: Box<Task>) -> Decision {
    let blind = !inputs.live();
    if blind && !inputs.memory.state.blind {
        return await_api(inputs).into();
    }
    if let Some(first) = something_first(inputs, current, task.stage).filter(|_| !blind) {
        return first;
    }
    if_safe(inputs, if blind { GuardedAction::StartWithoutApi } else { GuardedAction::Start(task.stage) }, |safe| {
        let held = HoldDraft::new(HoldCause::TaskRunning, format!("{} to end", name(current, task.stage)));
        let from_now =
            inputs.memory.state.task.trouble.is_none().then_some(Change::DeadlineFrom(inputs.memory.clocks.live));
        let start = Change::Ask(Request::Start { task, blind, safe });
        Flow::Wait(held.within(inputs.world.policy.step_timeout)).with(from_now.into_iter().chain([start]))
    })
}

/// What has to happen before, or in place of, a change on the machine.
fn something_first(inputs: DecisionInputs, current: &StepProgress, stage: TaskKind) -> Option<Decision> {
    if let Some(decision) = leave_if_gone(inputs, current) {
        return Some(decision);
    }
    if let Some(decision) = preflight::first(inputs, current) {
        return Some(decision);
    }
    if !matches!(stage, TaskKind::Act | TaskKind::Rollback) {
        return None;
    }
    let case = inputs.for_judge();
    if !current.acted && proof::is_shown_by_version(&case, current) {
        let note = Change::Note("someone else has upgraded the node meanwhile, so its step is not run".into());
        return Some(Flow::Next.with([note, Change::Acted]));
    }
    if current.step.drains && current.own_node(case.snapshot).is_some_and(|node| !node.is_cordoned()) {
        return Some(Flow::GoTo(StepState::Cordon).into());
    }
    let has_pods = current.drains() && !drain::pods_left(&case, current).is_empty();
    has_pods.then(|| Flow::GoTo(StepState::Drain).into())
}

fn is_deleted_worker(inputs: DecisionInputs, current: &StepProgress) -> bool {
    let snapshot = inputs.world.snapshot;
    let is_gone = current.subject().is_some_and(|name| snapshot.node(name).is_none());
    let is_unreplaced = current.successor.is_none() && current.has_deleted_its_node(snapshot);
    current.role() == Some(Role::Worker) && inputs.live() && (is_gone || is_unreplaced)
}

/// `was_seen` says that the operator knows of the failure, or that there is none to know of.
fn failed(inputs: DecisionInputs, current: &StepProgress, title: String, was_seen: bool) -> Decision {
    let tidying = matches!(current.at, StepState::Task(TaskKind::CleanUp | TaskKind::Hook(HookPoint::OnAbandon)));
    if tidying && current.leaving == Some(ExitReason::Abandon) {
        return Flow::Next.with([Change::Note(title)]);
    }
    if was_seen
        && current.at == StepState::DRIVER_STEP
        && inputs.live()
        && proof::is_shown(&inputs.for_judge(), current)
    {
        return Flow::Next.with([Change::Note(verified_despite(&title)), Change::Acted]);
    }
    let awaits_a_node = current.at == StepState::DRIVER_STEP && current.has_deleted_its_node(inputs.world.snapshot);
    if let Some(group) = inputs.memory.state.task.group.as_ref().filter(|_| awaits_a_node && was_seen) {
        return await_node_in(inputs, current, group, Some(title));
    }
    // A step that changes a node is never waived: only the cluster can say that it is done.
    let can_waive = match current.at {
        StepState::Task(TaskKind::Hook(_) | TaskKind::CleanUp) => true,
        at => at == StepState::DRIVER_STEP && current.step.proof == Proof::Itself,
    };
    let is_gone = (current.step.proof == Proof::Kubelet || current.step.has_ambiguous_proof)
        && is_deleted_worker(inputs, current);
    let title = if is_gone { format!("the node has been deleted, and {title}") } else { title };
    let advice = if awaits_a_node {
        "See that the old machine is gone too, then check again for its replacement."
    } else {
        "Fix the cause, then retry. Nothing is run again unasked."
    };
    let held = HoldDraft::new(HoldCause::TaskFailed, title)
        .output(last_lines(&inputs.memory.state.task.lines))
        .details(judge::report(&inputs.for_judge()).into_iter().take(3))
        .advice(advice)
        .waivable(can_waive.then_some(Waivable::Task).or(is_gone.then_some(Waivable::Gone)));
    Flow::Hold(held).into()
}

/// The next request for the service's log, while that is still to come.
pub fn explanation(inputs: DecisionInputs) -> Option<Request> {
    let task = task(inputs.record, inputs.record.current.as_ref()?, TaskKind::Explain);
    let memory = &inputs.memory.state.task;
    match memory.state {
        _ if memory.trouble.is_some() => None,
        None => match judge(GuardedAction::Start(TaskKind::Explain), &inputs.for_judge()).verdict {
            Verdict::Safe(safe) => Some(Request::Start { task, blind: true, safe }),
            _ => None,
        },
        Some(TaskState::Running) => Some(Request::Poll { task, offset: memory.offset }),
        Some(_) => None,
    }
}
