//! Running a stage of a step exactly once: ask whether it has begun, start it if not, and follow it to its end.

use std::collections::VecDeque;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::holds::{Cause, Held, Waiting};
use super::points::own_node;
use super::{Current, Flow, Leaving, Point, Reply, Request, TaskStatus, Turn};
use crate::drivers::{HookPoint, Proof, Stage, Task, TaskState};
use crate::model::Text;
use crate::run::Happened;

const KEPT_LINES: usize = 200;
const LINES_IN_A_HOLD: usize = 12;
/// How long a task that cannot be started, or that is only being waited out, is tried for.
const BRIEF_PATIENCE: Duration = Duration::from_secs(30);

fn name(current: &Current, stage: Stage) -> String {
    match stage {
        Stage::Act if current.step.node.is_none() => format!("the step ({})", current.step.title),
        Stage::Act => "the step".into(),
        Stage::Preview => "the dry run".into(),
        Stage::Prepare => "the preparation".into(),
        Stage::Rollback => "the rollback".into(),
        Stage::Explain => "the service's log".into(),
        Stage::CleanUp => "the clean-up".into(),
        Stage::Hook(point) => format!("the {point} hook"),
    }
}

fn keep(lines: &mut VecDeque<Text>, line: Text) {
    if lines.len() >= KEPT_LINES {
        lines.pop_front();
    }
    lines.push_back(line);
}

fn last(lines: &VecDeque<Text>) -> impl Iterator<Item = &Text> {
    lines.iter().skip(lines.len().saturating_sub(LINES_IN_A_HOLD))
}

/// The end of a task's output, as a hold shows it.
pub(super) fn quoted(lines: &VecDeque<Text>) -> Vec<String> {
    last(lines).map(|line| format!("| {line}")).collect()
}

impl Turn<'_> {
    /// The same attempt always has the same id, which is what makes starting it again harmless.
    fn task(&self, current: &Current, stage: Stage) -> Box<Task> {
        let attempt = if stage == Stage::Explain { self.record.attempts } else { current.attempt };
        let stage_name = serde_json::to_string(&stage).unwrap_or_default();
        let digest = Sha256::digest(format!("{} {stage_name}", current.step.id));
        let digest: String = digest.iter().take(5).map(|byte| format!("{byte:02x}")).collect();
        let id = format!("{}-{attempt}-{digest}", self.record.id).into();
        Box::new(Task { id, step: current.step.clone(), stage, first: self.is_first_server(current) })
    }

    pub(super) fn run_task(&mut self, current: &mut Current, stage: Stage) -> Flow {
        if current.task == TaskStatus::Waived {
            return Flow::Next;
        }
        self.memory.step.saw_outage |= !self.live();
        let (task, name) = (self.task(current, stage), name(current, stage));
        // A step that is being put down only waits for what is already running.
        let waiting_out = current.leaving.is_some() && !current.route().contains(&current.at);
        if !matches!(self.memory.point.task.state, None | Some(TaskState::Unclaimed)) {
            current.acted |= stage == Stage::Act;
            if current.task == TaskStatus::Due {
                current.task = TaskStatus::Started;
            }
        }
        let trouble = self.memory.point.task.trouble.clone();
        let given_up = trouble.as_ref().is_some_and(|(since, _)| self.world.clock >= *since + BRIEF_PATIENCE);
        let why = trouble.map(|(_, why)| why).unwrap_or_default();
        let mut limit = Some(self.world.policy.step_timeout);
        let mut what = format!("{name} to end");
        match self.memory.point.task.state.clone() {
            Some(TaskState::Running) if !(waiting_out && given_up) => {}
            None if !(given_up && self.memory.point.task.poll_failed)
                || (current.task != TaskStatus::Due && !waiting_out) => {}
            Some(TaskState::Unclaimed)
                if self.memory.requests.is_under_way(&Request::Poll { task: task.clone(), offset: 0 }) => {}
            _ if waiting_out => return Flow::Next,
            Some(TaskState::Exited(0)) => return self.task_succeeded(current, stage),
            Some(TaskState::Exited(status)) => {
                return self.task_failed(current, format!("{name} exited with status {status}"));
            }
            Some(TaskState::Vanished(why)) => return self.fate_unknown(current, &name, &why),
            Some(TaskState::Unclaimed) if current.task != TaskStatus::Due => {
                return self.fate_unknown(current, &name, "it was started elsewhere, or its files are gone");
            }
            None => {
                return self
                    .task_failed(current, format!("{name} is out of reach, and may or may not have begun: {why}"));
            }
            Some(TaskState::Unclaimed) if given_up => {
                return self.task_failed(current, format!("{name} cannot be started: {why}"));
            }
            Some(TaskState::Unclaimed) => {
                if let Some(not_now) = self.reason_not_to_start(current, stage) {
                    return not_now;
                }
                self.ask(Request::Start { task, blind: self.memory.point.blind && !self.live() });
                return Flow::Wait(Waiting::new(Cause::TaskRunning, what, self.world.policy.step_timeout));
            }
            Some(TaskState::WaitingFor(person)) => {
                self.memory.point.since = self.memory.clocks.live;
                (what, limit) = (person.to_string(), None);
            }
            Some(TaskState::Running) => {}
        }
        if stage == Stage::Act && self.live() {
            self.watch_during_step(current);
        }
        if current.step.proof == Proof::EveryNode {
            limit = limit.map(|limit| limit * u32::try_from(self.world.snapshot.nodes.len().max(1)).unwrap_or(1));
        }
        if !why.is_empty() {
            what = format!("{name} to be within reach: {why}");
        }
        self.ask(Request::Poll { task, offset: self.memory.point.task.offset });
        let advice = "It may still be running, and is never started twice. Check again to go on waiting.".into();
        Flow::Wait(Waiting {
            cause: Cause::TaskRunning,
            what,
            limit,
            details: quoted(&self.memory.point.task.lines),
            advice,
        })
    }

    /// The last look before something is changed on a machine.
    fn reason_not_to_start(&mut self, current: &mut Current, stage: Stage) -> Option<Flow> {
        if !self.live() {
            return (!self.memory.point.blind).then(|| self.await_api());
        }
        if let Some(flow) = self.leave_if_gone(current) {
            return Some(flow);
        }
        if stage != Stage::Act {
            return None;
        }
        if !current.acted && self.is_proven_by_version(current) {
            self.note(Some(current), "someone else has upgraded the node meanwhile, so its step is not run".into());
            current.acted = true;
            return Some(Flow::Next);
        }
        if current.step.drains && own_node(current, self.world.snapshot).is_some_and(|node| !node.is_cordoned()) {
            return Some(Flow::GoTo(Point::Cordon));
        }
        let latecomer = self.pods_to_evict(current).iter().any(|(pod, _)| !self.has_come_back(current, pod));
        if latecomer && !current.acted && current.route().contains(&Point::Drain) {
            return Some(Flow::GoTo(Point::Drain));
        }
        self.out_of_order(current).map(Flow::Hold)
    }

    fn watch_during_step(&mut self, current: &Current) {
        if current.route().contains(&Point::Drain) {
            self.note_returns(current);
        }
        if current.step.proof == Proof::EveryNode {
            self.follow_every_node(current);
        }
    }

    fn task_succeeded(&mut self, current: &Current, stage: Stage) -> Flow {
        if stage == Stage::Act && current.step.proof == Proof::Itself {
            let lines = last(&self.memory.point.task.lines).cloned().collect();
            self.emit(Some(current), Happened::Result { lines });
        }
        Flow::Next
    }

    fn fate_unknown(&mut self, current: &mut Current, name: &str, why: &str) -> Flow {
        current.task = TaskStatus::FailureSeen;
        self.task_failed(current, format!("what became of {name} cannot be known: {why}"))
    }

    fn task_failed(&mut self, current: &mut Current, title: String) -> Flow {
        let tidying = matches!(current.at, Point::Task(Stage::CleanUp | Stage::Hook(HookPoint::OnAbandon)));
        if tidying && current.leaving == Some(Leaving::Abandon) {
            self.note(Some(current), title);
            return Flow::Next;
        }
        if current.task == TaskStatus::FailureSeen && current.at == Point::ACT && self.live() && self.is_proven(current)
        {
            self.note(Some(current), format!("{title}, but the cluster shows its result, so it is verified as usual"));
            current.acted = true;
            return Flow::Next;
        }
        if current.task == TaskStatus::Started {
            current.task = TaskStatus::FailureSeen;
        }
        let details = quoted(&self.memory.point.task.lines).into_iter().chain(self.news_of_faults()).collect();
        Flow::Hold(Held::new(
            Cause::TaskFailed,
            title,
            details,
            "Mend the cause, then retry. Nothing is run again unasked.",
        ))
    }

    /// Asks for the service's log, and says whether it is still to come.
    pub(super) fn fetch_explanation(&mut self) -> bool {
        let Some(task) = self.record.current.as_ref().map(|current| self.task(current, Stage::Explain)) else {
            return false;
        };
        let memory = &self.memory.point.task;
        match memory.state {
            _ if memory.trouble.is_some() => return false,
            None => self.ask(Request::Start { task, blind: true }),
            Some(TaskState::Running) => self.ask(Request::Poll { task, offset: memory.offset }),
            Some(_) => return false,
        }
        true
    }

    pub(super) fn task_answered(&mut self, task: &Task, reply: Reply, polled: bool) {
        let explaining = self.memory.held.as_ref().is_some_and(|held| held.pending_since.is_some() && held.explains);
        let expected = self.record.current.as_ref().and_then(|current| match current.at {
            _ if explaining => Some(self.task(current, Stage::Explain)),
            Point::Task(stage) => Some(self.task(current, stage)),
            _ => None,
        });
        if expected.is_none_or(|expected| expected.id != task.id) {
            return;
        }
        let memory = &mut self.memory.point.task;
        memory.poll_failed = polled && matches!(reply, Reply::Failed(_));
        match reply {
            Reply::Done => (memory.state, memory.trouble) = (Some(TaskState::Running), None),
            Reply::Failed(why) => {
                // A start whose answer was lost may have happened, so the next thing is to ask.
                memory.state.take_if(|state| *state == TaskState::Unclaimed);
                let since = memory.trouble.as_ref().map_or(self.world.clock, |(since, _)| *since);
                memory.trouble = Some((since, why));
            }
            Reply::Progress(progress) => {
                memory.trouble.take_if(|_| progress.state != TaskState::Unclaimed);
                (memory.state, memory.offset) = (Some(progress.state), progress.offset);
                for line in progress.lines {
                    keep(&mut self.memory.point.task.lines, line.clone());
                    if !explaining {
                        keep(&mut self.memory.step.output, line.clone());
                        self.emit(None, Happened::Output { line });
                    }
                }
            }
            Reply::Eviction(_) | Reply::Heartbeat(_) => {}
        }
    }
}
