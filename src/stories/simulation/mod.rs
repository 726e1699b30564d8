//! The pure engine under seeded misfortune: crashes, lost and late answers, a lagging watch, outages and a rival.
//!
//! The journal and the Lease are modelled as the executor keeps them. The real ones are tried in the stories.

mod cluster;

use std::time::Duration;

use self::cluster::{Cluster, Thorough};
use super::operator::{NEW, seconds};
use crate::checks::Diagnosis;
use crate::cluster::{ApiError, Eviction, Link};
use crate::model::{Snapshot, Text};
use crate::run::engine::*;
use crate::run::{Answer, Asked, Choice, Ending, Happened, Policy};

#[derive(Clone, Copy, Default)]
struct Misfortune {
    /// The chance at each boundary between two effects, or for each answer or second.
    rate: f32,
    /// One certain crash, at this boundary.
    crash_at: Option<u32>,
    /// Whether the run is abandoned after a crash instead of resumed.
    abandon: bool,
}

struct Process {
    operator: usize,
    state: RunState,
    takeovers: u32,
    /// What its watches have shown.
    seen: Snapshot,
    under_way: Vec<Request>,
    answers: Vec<Input>,
    frozen_until: u64,
}

struct Simulation {
    rng: fastrand::Rng,
    misfortune: Misfortune,
    cluster: Cluster,
    policy: Policy,
    /// Each operator's, as it was written.
    journals: [Option<String>; 2],
    /// Its holder, its record, and the second of its renewal.
    lease: (usize, Record, u64),
    processes: [Option<Process>; 2],
    api_back_at: u64,
    boundaries: u32,
    crashes: u32,
}

const LEASE: u64 = 8;

fn no_answer(request: &Request) -> Reply {
    match request {
        Request::Evict { .. } => Reply::Eviction(Eviction::Failed(ApiError::NoAnswer("lost".into()))),
        _ => Reply::Failed("lost".into()),
    }
}

impl Simulation {
    fn new(seed: u64, misfortune: Misfortune) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::new(&mut rng);
        cluster.failure_rate = misfortune.rate * 2.0;
        let mut record = Record { id: "run".into(), hold_off_others: true, ..Record::default() };
        (record.request.target, record.hop.to) = (NEW.parse().ok(), NEW.parse().ok());
        record.baseline = Baseline::take(&cluster.state, &Diagnosis::default(), &[]);
        let policy = Policy { soak: seconds(1), load_balancer_wait: seconds(1), ..Policy::default() };
        let journals = [Some(serde_json::to_string(&record).unwrap()), None];
        let (processes, api_back_at, boundaries, crashes) = Default::default();
        Self {
            rng,
            misfortune,
            cluster,
            policy,
            journals,
            lease: (0, record, 0),
            processes,
            api_back_at,
            boundaries,
            crashes,
        }
    }

    fn strikes(&mut self) -> bool {
        self.rng.f32() < self.misfortune.rate
    }

    fn api_is_up(&self) -> bool {
        self.cluster.second >= self.api_back_at
    }

    /// Whether the process lives past this boundary.
    fn survives(&mut self) -> bool {
        self.boundaries += 1;
        let crash = self.misfortune.crash_at == Some(self.boundaries) || self.rng.f32() < self.misfortune.rate / 4.0;
        self.crashes += u32::from(crash);
        !crash
    }

    /// The holder resumes at will. The other takes over once the Lease has lapsed.
    fn open(&mut self, operator: usize) -> Option<Process> {
        let (holder, published, renewed) = &self.lease;
        let ours = *holder == operator;
        let journalled = self.journals[operator].as_ref().map(|json| serde_json::from_str::<Record>(json).unwrap());
        let record = if ours {
            journalled.filter(|record| record.takeovers == published.takeovers).unwrap_or(published.clone())
        } else if self.api_is_up() && self.cluster.second > renewed + LEASE {
            let record = Record { takeovers: published.takeovers + 1, ..published.clone() };
            self.lease = (operator, record.clone(), self.cluster.second);
            record
        } else {
            return None;
        };
        let takeovers = record.takeovers;
        let state = RunState::resume(record, !ours);
        self.lease.1 = if ours { self.lease.1.clone() } else { state.record.clone() };
        let answers = if self.misfortune.abandon && self.crashes > 0 { vec![Input::Abandon] } else { Vec::new() };
        Some(Process {
            operator,
            state,
            takeovers,
            seen: self.cluster.state.clone(),
            under_way: Vec::new(),
            answers,
            frozen_until: 0,
        })
    }

    /// One turn of the engine, as the executor takes it. `None` if the process dies.
    fn turn(&mut self, process: &mut Process, input: Input) -> Option<()> {
        let link = if self.api_is_up() {
            Link::Live { age: Duration::ZERO }
        } else {
            Link::Stale { age: seconds(9), why: "away".into() }
        };
        let (policy, operator) = (self.policy.clone(), Text::new("operator"));
        let world = World {
            snapshot: &process.seen,
            link: &link,
            diagnosis: &Diagnosis::default(),
            storage: &[],
            system_namespaces: &[],
            policy: &policy,
            driver: &Thorough,
            operator: &operator,
            clock: seconds(self.cluster.second),
            wall: self.cluster.state.now,
        };
        let before = process.state.record.clone();
        let effects = advance(&mut process.state, &world, input);
        if process.state.record != before || !effects.is_empty() {
            self.survives().then_some(())?;
            self.journals[process.operator] = Some(serde_json::to_string(&process.state.record).unwrap());
        }
        for effect in effects {
            match effect {
                Effect::Ask(request) => process.under_way.push(request),
                // What a process tells itself after it was taken over reaches no record. Its writes are checked.
                Effect::Emit(_) if self.lease.0 != process.operator || self.lease.1.takeovers != process.takeovers => {}
                Effect::Emit(event) => self.check_event(&event.what, event.node.as_ref(), &link),
                Effect::Refuse(_) => {}
            }
        }
        let view = present(&process.state, &world);
        let has_deadline = view.wait.is_some_and(|wait| wait.left.is_some());
        assert!(view.ending.is_some() || view.question.is_some() || has_deadline, "rule 10: a silent wait");
        if let Some(question) = view.question.filter(|_| process.answers.is_empty()) {
            let answer = self.decide(&question.about, &question.choices);
            process.answers.extend(answer.map(|answer| Input::Answer { question: question.id, answer }));
        }
        Some(())
    }

    fn check_event(&mut self, what: &Happened, node: Option<&Text>, link: &Link) {
        let Some(node) = node else { return };
        match what {
            Happened::Approved { .. } => {
                assert!(link.is_live(), "rule 9: approved on stale data");
                self.cluster.approved.insert(node.clone());
                self.cluster.allowance.insert(node.clone(), 1);
            }
            Happened::Decided { decision, .. } if decision.starts_with("retry") => {
                _ = self.cluster.allowance.insert(node.clone(), 1)
            }
            Happened::StepDone { .. } => assert!(self.cluster.is_upgraded(node), "rule 6: {node} counted as done"),
            _ => {}
        }
    }

    /// A careful operator, who looks whether a step is running anywhere before answering a hold.
    fn decide(&mut self, asked: &Asked, choices: &[Choice]) -> Option<Answer> {
        let node = match asked {
            Asked::Card(_) if choices.contains(&Choice::Defer) && self.strikes() => return Some(Answer::Defer),
            Asked::Card(_) => return Some(Answer::Approve),
            Asked::Hold(_) if self.cluster.steps_running() > 0 || !self.api_is_up() => return None,
            Asked::Hold(hold) => hold.node.as_ref().map(Text::to_string).unwrap_or_default(),
        };
        let ways = [
            (Choice::CheckAgain, Answer::CheckAgain),
            (Choice::Retry, Answer::Retry { typed: node.clone() }),
            (Choice::Defer, Answer::Defer),
            (Choice::RollBack, Answer::RollBack { typed: node }),
        ];
        self.rng
            .choice(ways.into_iter().filter(|(choice, _)| choices.contains(choice)).collect::<Vec<_>>())
            .map(|(_, answer)| answer)
    }

    /// Renews the Lease with the latest record, and says whether it is still this process's.
    fn confirm(&mut self, process: &Process) -> bool {
        let ours = self.lease.0 == process.operator && self.lease.1.takeovers == process.takeovers;
        if ours {
            self.lease = (process.operator, process.state.record.clone(), self.cluster.second);
        }
        ours
    }

    /// One second in the life of a process. `None` if it ends.
    fn live(&mut self, process: &mut Process) -> Option<()> {
        if self.strikes() && self.rng.u8(..4) == 0 {
            process.frozen_until = self.cluster.second + self.rng.u64(1..3 * LEASE);
        }
        if self.cluster.second < process.frozen_until {
            return Some(());
        }
        for _ in 0..4 {
            if self.api_is_up() && !(self.strikes() || self.strikes()) {
                process.seen = self.cluster.state.clone();
            }
            let mut requests = std::mem::take(&mut process.under_way);
            self.rng.shuffle(&mut requests);
            for request in requests {
                let is_local = matches!(request, Request::Poll { .. } | Request::Start { blind: true, .. });
                let fenced = request.changes_something() && self.api_is_up() && !self.confirm(process);
                let reply = if fenced || !(is_local || self.api_is_up()) || self.strikes() {
                    no_answer(&request)
                } else if self.strikes() {
                    process.under_way.push(request);
                    continue;
                } else {
                    self.survives().then_some(())?;
                    let reply = self.cluster.perform(process.operator, &request, &mut self.rng);
                    self.cluster.check();
                    if self.strikes() { no_answer(&request) } else { reply }
                };
                self.survives().then_some(())?;
                process.answers.push(Input::Reply(request, reply));
            }
            let inputs = std::mem::take(&mut process.answers);
            let inputs = if inputs.is_empty() { vec![Input::Look] } else { inputs };
            inputs.into_iter().try_for_each(|input| self.turn(process, input))?;
            if process.under_way.is_empty() && process.answers.is_empty() {
                break;
            }
        }
        (!self.api_is_up() || self.confirm(process)).then_some(())
    }

    fn run(mut self) -> (Ending, u32) {
        while !self.lease.1.is_over() {
            assert!(self.cluster.second < 3000, "the run never ends: {:#?}", self.lease.1.current);
            self.cluster.tick();
            self.cluster.check();
            if self.strikes() && self.rng.bool() {
                self.api_back_at = self.cluster.second + self.rng.u64(1..15);
            }
            if self.strikes() {
                self.cluster.taint_by_hand("worker-2");
            }
            for operator in [0, 1] {
                let eager = self.misfortune.rate == 0.0 || self.rng.u8(..4) == 0;
                let mut process = self.processes[operator].take().or_else(|| eager.then(|| self.open(operator))?);
                process.take_if(|process| self.live(process).is_none());
                self.processes[operator] = process;
            }
        }
        self.cluster.check_no_trace();
        let ending = self.lease.1.ending.unwrap();
        if ending == Ending::Finished {
            assert!(self.cluster.state.nodes.iter().all(|node| self.cluster.is_upgraded(node.name())));
        }
        (ending, self.boundaries)
    }
}

fn simulate(seed: u64, misfortune: Misfortune) -> (Ending, u32) {
    let outcome = std::panic::catch_unwind(|| Simulation::new(seed, misfortune).run());
    outcome
        .unwrap_or_else(|_| panic!("seed {seed}, crash at {:?}, abandon {}", misfortune.crash_at, misfortune.abandon))
}

/// `UPKEEL_SEEDS=FIRST..END` widens the set.
fn seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("UPKEEL_SEEDS") else { return default };
    let (first, end) = range.split_once("..").expect("UPKEEL_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn crash_at_every_boundary(abandon: bool) {
    for seed in seeds(0..1) {
        let (_, boundaries) = simulate(seed, Misfortune::default());
        assert!(boundaries > 100);
        for boundary in 1..=boundaries {
            let (ending, _) = simulate(seed, Misfortune { crash_at: Some(boundary), abandon, rate: 0.0 });
            assert!(ending == Ending::Finished || abandon);
        }
    }
}

#[test]
fn crashed_at_every_boundary_and_resumed_the_run_finishes() {
    crash_at_every_boundary(false);
}

#[test]
fn crashed_at_every_boundary_and_abandoned_the_run_leaves_no_trace() {
    crash_at_every_boundary(true);
}

#[test]
fn the_rules_hold_under_mixed_misfortune() {
    // The last two once had a node counted as done that was no longer at the target.
    for seed in seeds(0..60).chain([548, 5852]) {
        let misfortune =
            Misfortune { rate: [0.01, 0.03, 0.06][(seed % 3) as usize], crash_at: None, abandon: seed % 5 == 4 };
        let (ending, _) = simulate(seed, misfortune);
        assert!(ending == Ending::Finished || misfortune.abandon, "seed {seed}: {ending}");
    }
}
