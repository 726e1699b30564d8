//! The processes that turn the engine. The journal and the Lease are modelled as the executor keeps them.

use std::rc::Rc;
use std::time::Duration;

use super::cluster::{ARMED, Cluster};
use super::machines::Thorough;
use super::night::Night;
use super::operator::Operator;
use super::oracle::{Harm, Moment, Oracle};
use super::view::View;
use crate::cluster::{ApiError, ConnectionState, Eviction};
use crate::drivers::{HookPoint, TaskKind};
use crate::model::{Mark, Text};
use crate::plan;
use crate::run::engine::*;
use crate::run::{EventKind, RunPolicy};
use crate::scenario_tests::operator::{NEW, seconds};

const LEASE: u64 = 8;
const LONGEST_RUN: u64 = 6000;

struct Process {
    operator: usize,
    state: RunState,
    /// The record as it was last journalled.
    written: Rc<Record>,
    view: View,
    /// Each with when it was made, and the second before which it is not answered.
    under_way: Vec<(Request, Moment, u64)>,
    inputs: Vec<Input>,
    frozen_until: u64,
}

pub struct Simulation {
    cluster: Cluster,
    oracle: Oracle,
    operator: Operator,
    policy: RunPolicy,
    /// Each operator's.
    journals: [Option<Rc<Record>>; 2],
    /// Its holder, its record, and the second of its renewal.
    lease: (usize, Rc<Record>, u64),
    boundaries: u32,
    crashes: u32,
    is_traced: bool,
}

fn no_answer(request: &Request) -> Reply {
    match request {
        Request::Evict { .. } => Reply::Eviction(Eviction::Failed(ApiError::NoAnswer("lost".into()))),
        _ => Reply::Failed("lost".into()),
    }
}

fn world<'a>(cluster: &Cluster, view: &'a View, policy: &'a RunPolicy, name: &'a Text) -> Surroundings<'a> {
    Surroundings {
        snapshot: &view.snapshot,
        link: &view.link,
        diagnosis: &view.diagnosis,
        storage: &[],
        system_namespaces: &[],
        waivers: &[],
        policy,
        driver: &Thorough,
        operator: name,
        clock: seconds(cluster.second),
        wall: cluster.state.now,
    }
}

impl Simulation {
    pub fn new(seed: u64, night: Night, is_traced: bool) -> Self {
        let mut cluster = Cluster::new(seed, night);
        let mut record = Record { id: "run".into(), hold_off_others: true, ..Record::default() };
        record.request.target = NEW.parse().ok();
        record.hop.to = NEW.parse().ok();
        record.hop.armed = cluster.state.now;
        record.hop.armed_in_cluster = cluster.state.now;
        record.baseline = Baseline::take(&cluster.state, &View::new(&cluster).diagnosis, &[]);
        let record = Rc::new(record);
        Self {
            operator: Operator::new(&mut cluster.rng),
            cluster,
            oracle: Oracle::default(),
            policy: RunPolicy { load_balancer_wait: Duration::from_secs(1), ..RunPolicy::default() },
            journals: [Some(record.clone()), None],
            lease: (0, record, ARMED),
            boundaries: 0,
            crashes: 0,
            is_traced,
        }
    }

    /// Whether a misfortune strikes that is so many times rarer than a lost answer.
    fn strikes(&mut self, rarity: f32) -> bool {
        self.cluster.rng.f32() * rarity < self.cluster.night.rate
    }

    /// `None` if the process dies at this boundary between two effects.
    fn boundary(&mut self) -> Option<()> {
        self.boundaries += 1;
        let crash = self.cluster.night.crash_at == Some(self.boundaries) || self.strikes(6.0);
        self.crashes += u32::from(crash);
        (!crash).then_some(())
    }

    fn trace(&self, operator: usize, what: &dyn std::fmt::Display) {
        if self.is_traced {
            println!("{} [{operator}] {what}", self.cluster.second);
        }
    }

    /// The holder resumes at will. The other takes over once the Lease has lapsed.
    fn open(&mut self, operator: usize) -> Option<Process> {
        let (holder, published, renewed) = &self.lease;
        let ours = *holder == operator;
        let may_take_over = self.cluster.api_is_up() && self.cluster.second > renewed + LEASE;
        if !ours && !may_take_over {
            return None;
        }
        let journalled = self.journals[operator].as_ref().filter(|it| ours && it.takeovers == published.takeovers);
        let stored = serde_json::to_string(&**journalled.unwrap_or(published)).unwrap();
        let mut record: Record = serde_json::from_str(&stored).unwrap();
        record.takeovers += u32::from(!ours);
        let state = RunState::resume(record, !ours);
        let written = Rc::new(state.record.clone());
        if !ours {
            self.lease = (operator, written.clone(), self.cluster.second);
        }
        self.trace(operator, &"opens the run");
        self.oracle.see_a_new_process(operator);
        let inputs = if self.cluster.night.abandon && self.crashes > 0 { vec![Input::Abandon] } else { Vec::new() };
        let view = View::new(&self.cluster);
        Some(Process { operator, state, written, view, under_way: Vec::new(), inputs, frozen_until: 0 })
    }

    fn holds_the_lease(&self, process: &Process) -> bool {
        self.lease.0 == process.operator && self.lease.1.takeovers == process.written.takeovers
    }

    /// Renews the Lease with the latest record, and says whether it is still this process's.
    fn confirm(&mut self, process: &Process) -> bool {
        let ours = self.holds_the_lease(process);
        if ours {
            self.lease = (process.operator, process.written.clone(), self.cluster.second);
        }
        ours
    }

    /// One turn of the engine, as the executor takes it. `None` if the process dies.
    fn turn(&mut self, process: &mut Process, input: Input) -> Option<()> {
        let (operator, name) = (process.operator, Text::default());
        let effects = advance(&mut process.state, &world(&self.cluster, &process.view, &self.policy, &name), input);
        if process.state.record != *process.written {
            self.boundary()?;
            process.written = Rc::new(process.state.record.clone());
            self.journals[operator] = Some(process.written.clone());
        }
        let now = Moment { operator, second: self.cluster.second, seen_to: process.view.seen_to };
        for effect in effects {
            match effect {
                Effect::Ask(request) => {
                    let takes = if let Request::Probe(spec) = &request { self.cluster.probe_takes(spec) } else { 0 };
                    process.under_way.push((request, now, now.second + takes));
                }
                // What a process tells itself after it was taken over reaches no record. Its writes are checked.
                Effect::Emit(event) if self.holds_the_lease(process) => {
                    self.trace(operator, &event);
                    self.oracle.check_event(&self.cluster, &event.what, event.node.as_ref(), now);
                    match &event.what {
                        EventKind::Approved { title, .. } if *title != "verify" => {
                            self.cluster.follow_an_approval(event.node.as_ref().unwrap())
                        }
                        EventKind::Decided { decision, .. }
                            if decision.starts_with("defer") || decision.starts_with("roll") =>
                        {
                            event.node.iter().for_each(|node| self.cluster.follow_a_deferral(node));
                        }
                        _ => {}
                    }
                }
                Effect::Emit(_) | Effect::Refuse(_) => {}
            }
        }
        Some(())
    }

    fn perform(&mut self, process: &Process, request: &Request, at: Moment) -> Reply {
        let (cluster, oracle) = (&mut self.cluster, &mut self.oracle);
        match request {
            Request::Cordon { node, .. } => {
                if cluster.state.node(node).is_some_and(|node| !node.is_cordoned()) {
                    oracle.check_harm(cluster, Harm::Cordon, node, at);
                }
                cluster.mark(node, Mark::Cordon, true);
            }
            Request::SetMark { node, mark } => cluster.mark(node, mark.mark(), true),
            Request::Unmark { node, mark } => {
                if *mark == Mark::Cordon && cluster.state.node(node).is_some_and(|node| mark.is_ours(node)) {
                    oracle.check_uncordon(cluster, node);
                }
                cluster.mark(node, *mark, false);
            }
            Request::Ease { .. } | Request::Unease { .. } => panic!("nobody agreed to {request:?}"),
            Request::KuredLock { daemon_set, on } => cluster.set_kured_lock(daemon_set, *on),
            Request::Evict { pod: key, uid, .. } => {
                let Some(pod) = cluster.state.pods.get(key).filter(|pod| pod.metadata.uid == *uid) else {
                    return Reply::Eviction(Eviction::Gone);
                };
                if plan::eviction(&cluster.state, pod) != plan::EvictionAnswer::Allowed {
                    return Reply::Eviction(Eviction::RefusedByPdb("not now".into()));
                }
                if !pod.is_terminating() {
                    oracle.check_harm(cluster, Harm::Eviction, &pod.spec.node_name, at);
                    cluster.evict(key);
                }
                return Reply::Eviction(Eviction::Accepted);
            }
            Request::Start { task, .. } if cluster.tasks.contains_key(&(at.operator, task.id.clone())) => {}
            Request::Start { task, .. } => {
                let node = &task.step.node.as_ref().unwrap().name;
                match task.stage {
                    TaskKind::Act => oracle.check_harm(cluster, Harm::Step, node, at),
                    TaskKind::Hook(HookPoint::AfterSoak) => oracle.note_soak_ends(node, at.second),
                    _ => {}
                }
                cluster.start_task(at.operator, task);
            }
            Request::Poll { task, .. } => return Reply::Progress(cluster.poll(at.operator, task)),
            Request::Heartbeat { node } => return Reply::Heartbeat(cluster.heartbeat(node)),
            Request::CheckView { nodes } => {
                return Reply::View {
                    agrees: process.view.is_current(cluster) || cluster.agrees_with(&process.view.snapshot, nodes),
                };
            }
            Request::Probe(spec) => return Reply::Probe(cluster.probe(spec)),
            Request::DryRun { pods } => {
                return Reply::DryRun(
                    pods.iter().map(|pod| (pod.clone(), crate::cluster::Admission::Admitted)).collect(),
                );
            }
            Request::Preflight { .. } => return Reply::Preflight(Vec::new()),
            Request::RemoveProbe { .. } | Request::FetchAhead { .. } => {}
        }
        Reply::Done
    }

    /// Carries out the requests that are due, in any order. `None` if the process dies.
    fn carry_out(&mut self, process: &mut Process) -> Option<()> {
        let mut requests = std::mem::take(&mut process.under_way);
        self.cluster.rng.shuffle(&mut requests);
        for (request, at, due) in requests {
            if due > self.cluster.second || self.strikes(1.0) {
                process.under_way.push((request, at, due));
                continue;
            }
            let is_local = matches!(request, Request::Poll { .. } | Request::Start { blind: true, .. });
            let (writes, api_is_up) = (request.changes_something(), self.cluster.api_is_up());
            let is_fenced = writes && api_is_up && !self.confirm(process);
            let mut reply = no_answer(&request);
            if !is_fenced && (is_local || api_is_up) && !self.strikes(1.0) {
                if writes {
                    self.boundary()?;
                }
                let answer = self.perform(process, &request, at);
                if writes {
                    self.oracle.check(&self.cluster);
                    self.boundary()?;
                }
                if !self.strikes(1.0) {
                    reply = answer;
                }
            }
            match (&request, &reply) {
                (Request::Heartbeat { node }, Reply::Heartbeat(_)) => {
                    self.oracle.hear(&self.cluster, process.operator, node)
                }
                (Request::Probe(spec), Reply::Probe(outcome)) => {
                    self.oracle.see_probe(&self.cluster, process.operator, spec, outcome)
                }
                _ => {}
            }
            process.inputs.push(Input::Reply(request, reply));
        }
        Some(())
    }

    /// One second in the life of a process. `None` if it ends.
    fn live(&mut self, process: &mut Process) -> Option<()> {
        if self.strikes(15.0) {
            process.frozen_until = self.cluster.second + self.cluster.rng.u64(1..3 * LEASE);
            self.trace(process.operator, &format_args!("is frozen until {}", process.frozen_until));
        }
        if self.cluster.second < process.frozen_until {
            return Some(());
        }
        if self.strikes(30.0) {
            self.crashes += 1;
            return None;
        }
        for round in 0..4 {
            let lags = self.strikes(0.5);
            process.view.look(&self.cluster, lags);
            self.carry_out(process)?;
            let mut inputs = std::mem::take(&mut process.inputs);
            if inputs.is_empty() && round == 0 {
                inputs.push(Input::Look);
            }
            inputs.into_iter().try_for_each(|input| self.turn(process, input))?;
            if process.under_way.iter().all(|(_, _, due)| *due > self.cluster.second) {
                break;
            }
        }
        let shown = run_view(&process.state, &world(&self.cluster, &process.view, &self.policy, &Text::default()));
        let has_deadline = shown.wait.is_some_and(|wait| wait.left.is_some());
        assert!(shown.ending.is_some() || shown.question.is_some() || has_deadline, "rule 10: a silent wait");
        if let Some(question) = shown.question {
            let answer = self.operator.decide(&mut self.cluster, &question.about, &question.choices);
            process.inputs.extend(answer.map(|answer| Input::Answer { question: question.id, answer }));
        }
        let is_live = matches!(process.view.link, ConnectionState::Live { .. });
        (!is_live || self.confirm(process)).then_some(())
    }

    fn let_misfortune_strike(&mut self) {
        let second = self.cluster.second;
        if self.strikes(12.0) {
            self.cluster.api_back_at = second + self.cluster.rng.u64(1..15);
            self.trace(0, &format_args!("the API is unreachable until {}", self.cluster.api_back_at));
        }
        if self.strikes(4.0) {
            self.cluster.taint_by_hand("worker-2");
        }
        if self.cluster.night.stalls && second > ARMED + 10 && self.cluster.one_in(150) {
            self.cluster.watches_back_at = second + self.cluster.rng.u64(3..40);
            self.trace(0, &format_args!("the watches stall until {}", self.cluster.watches_back_at));
        }
    }

    /// Returns how many boundaries the run has passed.
    pub fn run(mut self) -> u32 {
        let mut processes: [Option<Process>; 2] = [None, None];
        while self.lease.1.ending.is_none() {
            assert!(self.cluster.second < ARMED + LONGEST_RUN, "the run never ends");
            let (serial, course) = (self.cluster.serial, (self.cluster.course.struck, self.cluster.course.is_repaired));
            self.cluster.tick();
            self.operator.look_around(&mut self.cluster);
            self.let_misfortune_strike();
            if serial != self.cluster.serial || course.0 != self.cluster.course.struck {
                self.oracle.check(&self.cluster);
            }
            for (operator, slot) in processes.iter_mut().enumerate() {
                if slot.is_none() && (self.cluster.night.rate == 0.0 || self.cluster.one_in(4)) {
                    *slot = self.open(operator);
                }
                slot.take_if(|process| self.live(process).is_none());
            }
            if course != (self.cluster.course.struck, self.cluster.course.is_repaired) {
                self.trace(
                    0,
                    &if self.cluster.course.is_repaired { "the fault is repaired" } else { "the fault strikes" },
                );
            }
        }
        self.oracle.check_the_end(&mut self.cluster, self.lease.1.ending.as_ref().unwrap());
        self.boundaries
    }
}
