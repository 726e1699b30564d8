//! Taking in the answers to requests.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Turn;
use crate::cluster::{Admission, Eviction};
use crate::drivers::{Task, TaskKind, TaskState};
use crate::model::{Key, Mark, ProbeOutcome, ProbeSpec, Text};
use crate::run::EventKind;
use crate::run::engine::decide::tasks;
use crate::run::engine::evidence::{DryRun, ViewCheck};
use crate::run::engine::request::RequestKey;
use crate::run::engine::volatile::{Recheck, Refusal};
use crate::run::engine::{Reply, Request, StepMode, StepProgress, StepState};

const KEPT_LINES: usize = 200;

fn keep(lines: &mut VecDeque<Text>, line: Text) {
    if lines.len() >= KEPT_LINES {
        lines.pop_front();
    }
    lines.push_back(line);
}

/// After so many, something keeps putting back what the driver removes.
const MOST_POSTPONEMENTS: u32 = 15;

impl Turn<'_> {
    pub(super) fn take_reply(&mut self, request: Request, reply: Reply) {
        let now = self.world.clock;
        let asked = self.memory.requests.finish(&request, &reply, now);
        let is_evidence = self.live() && asked >= self.memory.evidence.valid_from;
        let evidence = &mut self.memory.evidence;
        match (request, reply) {
            (
                Request::Evict { pod, uid, workload, losses, is_last, .. },
                Reply::Eviction(answer @ (Eviction::Accepted | Eviction::Gone)),
            ) => {
                evidence.step.last_move = now;
                let takes_down = is_last.then(|| workload.clone());
                let is_news = evidence.step.evicted.insert(uid.clone(), workload).is_none();
                self.memory.state.refusals.remove(&uid);
                if is_news && answer == Eviction::Accepted {
                    self.emit(EventKind::Evicted { pod, losses, takes_down });
                }
            }
            (Request::Evict { pod, uid, .. }, Reply::Eviction(answer)) => self.eviction_refused(pod, uid, answer),
            (Request::Heartbeat { node }, Reply::Heartbeat(renewed)) if is_evidence => {
                evidence.heartbeats.see(node, renewed, asked, now);
            }
            (Request::CheckView { .. }, Reply::View { agrees }) if is_evidence => {
                evidence.step.view = Some(ViewCheck { asked, answered: now, agrees });
            }
            (Request::Probe(spec), Reply::Probe(outcome)) if is_evidence => self.probe_answered(*spec, outcome, asked),
            (Request::DryRun { .. }, Reply::DryRun(answers)) if is_evidence => self.dry_run_answered(answers),
            (Request::Preflight { .. }, Reply::Preflight(findings)) if is_evidence => {
                self.memory.recheck = Recheck::Troubles(findings);
            }
            (Request::Start { task, .. }, reply) => self.task_answered(&task, reply, false),
            (Request::Poll { task, .. }, reply) => self.task_answered(&task, reply, true),
            (Request::SetMark { node, mark }, Reply::Refused(why)) if mark.mark() != Mark::NoLoadBalancer => {
                self.memory.may_be_set.remove(&RequestKey::Mark(node, mark.mark()));
                if self.memory.refused.insert(mark.mark()) {
                    let what = if mark.mark() == Mark::Avoid { "steering pods" } else { "holding off the autoscaler" };
                    self.note(format!("the run goes on without {what}: {why}"));
                }
            }
            (request, Reply::Changed(what)) => {
                let is_put_back = request.sets() == Some(false);
                if is_put_back {
                    self.memory.may_be_set.remove(&request.topic());
                }
                if let RequestKey::Relief(object) = request.topic() {
                    self.emit(EventKind::Temporary { object, what, is_put_back });
                }
            }
            (request, Reply::Done) if request.sets() == Some(false) => {
                self.memory.may_be_set.remove(&request.topic());
            }
            _ => {}
        }
    }

    fn dry_run_answered(&mut self, answers: BTreeMap<Key, Admission>) {
        if answers.values().any(|answer| *answer == Admission::NotPermitted)
            && !std::mem::replace(&mut self.memory.told_of_no_dry_run, true)
        {
            self.unchecked("replacement pods are not tried by a dry run where you may not create pods".into());
        }
        let unknown =
            answers.iter().find_map(|(pod, it)| if let Admission::Unknown(why) = it { Some((pod, why)) } else { None });
        if let Some((pod, why)) = unknown {
            self.unchecked(format!("the dry run of a replacement for {pod} gave no answer: {why}"));
        }
        self.memory.evidence.step.dry_run = Some(DryRun { answered: self.world.clock, answers });
    }

    fn probe_answered(
        &mut self,
        ProbeSpec { node, peer, patience, .. }: ProbeSpec,
        outcome: ProbeOutcome,
        asked: Duration,
    ) {
        let stepping = self.record.current.as_ref().filter(|current| current.acted && current.is_about(&node));
        let traffic = &mut self.record.traffic;
        let known_as = stepping.and_then(StepProgress::node_name).unwrap_or(&node);
        let is_first =
            !traffic.passed.contains_key(known_as) && stepping.is_none_or(|it| it.course != StepMode::Inspect);
        match &outcome {
            ProbeOutcome::Ran(_) if stepping.is_some() => {}
            ProbeOutcome::Ran(result) => {
                traffic.passed.entry(node.clone()).or_default().extend(&result.passed);
                let mut failed =
                    result.failed.iter().filter(|check| !traffic.passed.values().any(|it| it.contains(check)));
                if let Some(check) = failed.next() {
                    self.unchecked(format!(
                        "pods on {node} could not reach {check} before the step, so that is not judged"
                    ));
                }
            }
            // A connection that was cut says nothing of whether the probe can run.
            ProbeOutcome::Interrupted(_) if self.world.clock < asked + patience / 2 => return,
            ProbeOutcome::Refused(why) | ProbeOutcome::NotStarted(why) | ProbeOutcome::Interrupted(why) if is_first => {
                traffic.misses += 1;
                traffic.is_refused |= matches!(outcome, ProbeOutcome::Refused(_));
                let scope = if traffic.is_given_up() { "on any node".into() } else { format!("on {node}") };
                self.unchecked(format!("the traffic probe was not run {scope}: {why}"));
            }
            _ => {}
        }
        self.memory.evidence.see_probe(node, peer, outcome, asked);
    }

    fn eviction_refused(&mut self, pod: Key, uid: Text, answer: Eviction) {
        let snapshot = self.world.snapshot;
        let pdb = snapshot.pods.get(&pod).and_then(|pod| snapshot.pdbs_of(pod).next());
        let pdb_version = pdb.map(|pdb| pdb.metadata.resource_version.clone()).unwrap_or_default();
        let last = self.memory.clocks.live;
        let earlier = self.memory.state.refusals.get(&uid).filter(|earlier| earlier.answer == answer);
        let first = earlier.map_or(last, |earlier| earlier.first);
        self.memory.state.refusals.insert(uid, Refusal { answer, first, last, pdb_version });
    }

    fn task_answered(&mut self, task: &Task, reply: Reply, polled: bool) {
        let explaining = self.memory.held.as_ref().is_some_and(|held| held.is_explaining());
        let expected = self.record.current.as_ref().and_then(|current| match current.at {
            _ if explaining => Some(tasks::task(self.record, current, TaskKind::Explain)),
            StepState::Task(stage) => Some(tasks::task(self.record, current, stage)),
            _ => None,
        });
        if expected.is_none_or(|expected| expected.id != task.id) {
            return;
        }
        let memory = &mut self.memory.state.task;
        memory.poll_failed = polled && matches!(reply, Reply::Failed(_));
        match reply {
            Reply::Done => (memory.state, memory.trouble) = (Some(TaskState::Running), None),
            Reply::Postponed(_) if memory.postponements < MOST_POSTPONEMENTS => {
                memory.postponements += 1;
                memory.trouble = None;
            }
            Reply::Failed(why) | Reply::Postponed(why) => {
                // A start whose answer was lost may have happened, so the next thing is to ask.
                memory.state.take_if(|state| *state == TaskState::Unclaimed);
                let since = memory.trouble.as_ref().map_or(self.world.clock, |(since, _)| *since);
                memory.trouble = Some((since, why));
            }
            Reply::Progress(progress) => {
                memory.trouble.take_if(|_| progress.state != TaskState::Unclaimed);
                memory.state = Some(progress.state);
                memory.group = progress.group;
                memory.offset = progress.offset;
                for line in progress.lines {
                    keep(&mut self.memory.state.task.lines, line.clone());
                    if !explaining {
                        keep(&mut self.memory.step.output, line.clone());
                        self.emit(EventKind::Output { line });
                    }
                }
            }
            _ => {}
        }
    }
}
