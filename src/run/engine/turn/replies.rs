//! Taking in the answers to requests.

use std::collections::VecDeque;

use super::Turn;
use crate::cluster::Eviction;
use crate::drivers::{Stage, Task, TaskState};
use crate::model::{Key, Text};
use crate::run::Happened;
use crate::run::engine::decide::tasks;
use crate::run::engine::memory::Refusal;
use crate::run::engine::{Point, Reply, Request};

const KEPT_LINES: usize = 200;

fn keep(lines: &mut VecDeque<Text>, line: Text) {
    if lines.len() >= KEPT_LINES {
        lines.pop_front();
    }
    lines.push_back(line);
}

impl Turn<'_> {
    pub(super) fn take_reply(&mut self, request: Request, reply: Reply) {
        self.memory.requests.finish(&request, &reply, self.world.clock);
        match (request, reply) {
            (Request::Evict { pod, uid, losses }, Reply::Eviction(result)) => {
                self.eviction_answered(pod, uid, losses, result)
            }
            (Request::Heartbeat { node }, Reply::Heartbeat(value)) => self.memory.point.heartbeat.see(&node, value),
            (Request::Start { task, .. }, reply) => self.task_answered(&task, reply, false),
            (Request::Poll { task, .. }, reply) => self.task_answered(&task, reply, true),
            (request, Reply::Done) if request.sets() == Some(false) => {
                self.memory.may_be_set.remove(&request.topic());
            }
            _ => {}
        }
    }

    fn eviction_answered(&mut self, pod: Key, uid: Text, losses: Vec<crate::plan::Loss>, answer: Eviction) {
        if matches!(answer, Eviction::Accepted | Eviction::Gone) {
            self.memory.point.refusals.remove(&uid);
            if self.memory.step.evicted.insert(uid) && answer == Eviction::Accepted {
                self.emit(Happened::Evicted { pod, losses });
            }
            return;
        }
        let snapshot = self.world.snapshot;
        let budget = snapshot.pods.get(&pod).and_then(|pod| snapshot.budgets_of(pod).next());
        let budget_version = budget.map(|budget| budget.metadata.resource_version.clone()).unwrap_or_default();
        let last = self.memory.clocks.live;
        let earlier = self.memory.point.refusals.get(&uid).filter(|earlier| earlier.answer == answer);
        let first = earlier.map_or(last, |earlier| earlier.first);
        self.memory.point.refusals.insert(uid, Refusal { answer, first, last, budget_version });
    }

    fn task_answered(&mut self, task: &Task, reply: Reply, polled: bool) {
        let explaining = self.memory.held.as_ref().is_some_and(|held| held.is_explaining());
        let expected = self.record.current.as_ref().and_then(|current| match current.at {
            _ if explaining => Some(tasks::task(self.record, current, Stage::Explain)),
            Point::Task(stage) => Some(tasks::task(self.record, current, stage)),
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
                        self.emit(Happened::Output { line });
                    }
                }
            }
            _ => {}
        }
    }
}
