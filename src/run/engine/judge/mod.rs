//! The one judgement that is asked before every act that does harm: safe, not yet, or worse.
//!
//! It is a pure function of the act, the evidence and the run's record. Each file here finds one kind of trouble, and
//! [`troubles`] says which of them bear on which act.

mod clients;
pub mod cron_jobs;
mod dependencies;
mod drain;
mod failed_pods;
mod faults;
pub mod healing;
mod inputs;
mod nodes;
pub mod probation;
pub mod proof;
mod residents;
mod room;
pub mod shape;
mod traffic;
mod workloads;

pub use dependencies::Tier;
pub use inputs::JudgeInputs;
pub use nodes::{Witness, witnesses};
pub use traffic::Probe;
pub use workloads::{fails_on_upgraded_node, stuck_replacement};

use std::time::Duration;

use super::trouble::{Blame, HoldDraft, WaitKind, Waiting};
use super::{Current, Leaving};
use crate::drivers::{HookPoint, Proof, Stage};

/// The judge's leave. Only this module can make one, and no harmful request can be built without it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Safe(());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// Putting an approval prompt before the operator.
    Offer,
    /// Preparing a node, and cordoning it.
    TakeOut,
    Evict,
    Start(Stage),
    /// A start with the API unreachable, on the node's typed name.
    StartBlind,
    /// Putting the node back in service after its step.
    Return,
    /// Counting a moment towards the soak.
    Soak,
    Done,
    /// Cordoning a node that is to blame for a hold, and evicting the pods that fail on it.
    Isolate,
    EndHop,
}

pub enum Verdict {
    Safe(Safe),
    NotYet(Waiting),
    Worse(HoldDraft),
}

pub struct Judgement {
    pub verdict: Verdict,
    /// The probes that it needs.
    pub probes: Vec<Probe>,
    pub remarks: Vec<String>,
}

/// One reason why an act is not safe.
struct Trouble {
    waiting: Waiting,
    /// How much longer it may last before it is worse. Without one, only the wait's deadline ends it.
    grace: Option<Duration>,
}

/// What the parts of the judge have found, with causes before their symptoms.
#[derive(Default)]
struct Troubles {
    troubles: Vec<Trouble>,
    probes: Vec<Probe>,
    remarks: Vec<String>,
}

impl Troubles {
    fn add(&mut self, kind: WaitKind, waiting: Waiting, grace: Option<Duration>) {
        self.troubles.push(Trouble { waiting: Waiting { kind, countdown: grace, ..waiting }, grace });
    }

    fn wrong(&mut self, case: &JudgeInputs, held: HoldDraft, grace: Option<Duration>) {
        self.add(WaitKind::Wrong, held.within(case.world.policy.verify_timeout), grace);
    }

    fn awaited(&mut self, case: &JudgeInputs, held: HoldDraft) {
        self.add(WaitKind::Awaited, held.within(case.world.policy.verify_timeout), None);
    }

    fn unseen(&mut self, case: &JudgeInputs, held: HoldDraft) {
        self.add(WaitKind::Evidence, held.within(case.world.policy.verify_timeout), None);
    }

    /// Whether all that is lacking so far is evidence.
    fn is_quiet(&self) -> bool {
        self.troubles.iter().all(|trouble| trouble.waiting.kind == WaitKind::Evidence)
    }
}

pub fn judge(act: Act, case: &JudgeInputs) -> Judgement {
    let Troubles { mut troubles, probes, remarks } = troubles(act, case);
    let is_worse = troubles.iter().any(|trouble| trouble.grace == Some(Duration::ZERO));
    troubles.sort_by_key(|trouble| trouble.waiting.kind);
    let mut troubles = troubles.into_iter().map(|trouble| trouble.waiting);
    let Some(mut first) = troubles.next() else {
        return Judgement { verdict: Verdict::Safe(Safe(())), probes, remarks };
    };
    // Two troubles with one excuse are one thing seen from two sides.
    let excuses = first.held.excuses.clone();
    let is_news =
        |other: &Waiting| other.kind != WaitKind::Evidence && (excuses.is_empty() || other.held.excuses != excuses);
    for other in troubles.filter(is_news) {
        let also = if other.kind == WaitKind::Wrong { "also" } else { "also waiting for" };
        first.held.details.push(format!("{also}: {}", other.held.title));
        first.held.details.extend(other.held.details.into_iter().take(3).map(|line| format!("  {line}")));
        first.countdown = first.countdown.into_iter().chain(other.countdown).min();
        // A waiver accepts what the hold lists, and never what it merely awaits.
        if other.kind == WaitKind::Wrong && !first.held.excuses.is_empty() {
            first.held.excuses.extend(other.held.excuses);
        }
    }
    let verdict = if is_worse { Verdict::Worse(first.held) } else { Verdict::NotYet(first) };
    Judgement { verdict, probes, remarks }
}

/// All that is wrong with the cluster now, a line each.
pub fn report(case: &JudgeInputs) -> Vec<String> {
    let mut found = Troubles::default();
    cluster(case, faults::FaultScope::All, &mut found);
    let wrong = found.troubles.into_iter().filter(|trouble| trouble.waiting.kind == WaitKind::Wrong);
    wrong.map(|trouble| trouble.waiting.held.title).collect()
}

/// What the run may have done to the cluster so far.
fn cluster(case: &JudgeInputs, scope: faults::FaultScope, found: &mut Troubles) {
    machines(case, scope, found);
    applications(case, found);
}

fn machines(case: &JudgeInputs, scope: faults::FaultScope, found: &mut Troubles) {
    nodes::check_witnesses(case, found);
    nodes::check_lost(case, found);
    nodes::check_reverted(case, found);
    shape::check_last(case, found);
    faults::check(case, scope, found);
}

fn applications(case: &JudgeInputs, found: &mut Troubles) {
    workloads::check_upgraded_nodes(case, found);
    failed_pods::check(case, found);
    cron_jobs::check(case, found);
    clients::check(case, found);
}

fn troubles(act: Act, case: &JudgeInputs) -> Troubles {
    let mut all = Troubles::default();
    let found = &mut all;
    let Some(current) = &case.record.current else {
        nodes::check_view(case, true, found);
        cluster(case, faults::FaultScope::All, found);
        workloads::check_moved(case, found);
        workloads::check_suspicions(case, None, found);
        return all;
    };
    match act {
        Act::StartBlind => {}
        Act::Start(stage) if !changes_the_machine(stage) => {}
        Act::Isolate => room::check_last_worker(case, current, found),
        Act::TakeOut if current.leaving == Some(Leaving::Park) => {}
        Act::TakeOut | Act::Evict | Act::Start(_) if current.acted => repair(act, case, current, found),
        // The verification of a node that was left out of service is its own judge.
        Act::Offer if current.acted => {}
        Act::Offer | Act::EndHop => cluster(case, faults::FaultScope::All, found),
        Act::TakeOut => {
            nodes::check_view(case, false, found);
            cluster(case, faults::FaultScope::All, found);
            room::check_order(case, current, found);
            room::check_others(case, current, found);
            workloads::check_moved(case, found);
            workloads::check_suspicions(case, Some(current), found);
            drain::check(case, current, found);
            traffic::check_before(case, current, found);
            traffic::check_last(case, current, found);
            traffic::check_unreached(case, found);
        }
        Act::Evict => {
            nodes::check_view(case, false, found);
            cluster(case, faults::FaultScope::MidDrain, found);
            room::check_order(case, current, found);
            drain::check(case, current, found);
        }
        Act::Start(_) => {
            nodes::check_view(case, true, found);
            cluster(
                case,
                if current.step.drains { faults::FaultScope::MidDrain } else { faults::FaultScope::All },
                found,
            );
            room::check_order(case, current, found);
            workloads::check_replacements(case, current, found);
            failed_pods::check_moved_jobs(case, current, found);
            workloads::check_suspicions(case, None, found);
            drain::check_returned(case, current, found);
            traffic::check_before(case, current, found);
            traffic::check_last(case, current, found);
            traffic::check_unreached(case, found);
        }
        Act::Done if current.step.proof == Proof::Itself => {}
        Act::Return | Act::Soak | Act::Done => after_the_step(act, case, current, found),
    }
    all
}

fn changes_the_machine(stage: Stage) -> bool {
    matches!(stage, Stage::Act | Stage::Rollback | Stage::Hook(HookPoint::AfterDrain))
}

/// A retry or a rollback is never blocked by what it is there to resolve.
fn repair(act: Act, case: &JudgeInputs, current: &Current, found: &mut Troubles) {
    nodes::check_view(case, matches!(act, Act::Start(_)), found);
    // A rollback goes back to what worked, and anything at all may be a control-plane node's doing.
    if current.leaving.is_none() && current.role() == Some(crate::model::Role::Worker) {
        cluster(case, faults::FaultScope::OnOtherNodes, found);
        let own = current.subject().cloned().map(Blame::Node);
        found.troubles.retain(|trouble| Some(&trouble.waiting.held.blame) != own.as_ref());
    }
    room::check_order(case, current, found);
    if act == Act::Evict {
        drain::check(case, current, found);
    }
}

fn after_the_step(act: Act, case: &JudgeInputs, current: &Current, found: &mut Troubles) {
    nodes::check_view(case, act != Act::Soak, found);
    if !nodes::check_own(act, case, current, found) {
        return;
    }
    shape::check(case, current, found);
    if act == Act::Return {
        // Returning a sound node to service is never refused, whatever is wrong elsewhere.
        faults::check(case, faults::FaultScope::OnOwnNode, found);
        residents::check(act, case, current, found);
    } else {
        machines(case, faults::FaultScope::All, found);
        residents::check(act, case, current, found);
        applications(case, found);
        workloads::check_back(case, current, found);
    }
    if act != Act::Soak {
        traffic::check_after(act, case, current, found);
    }
    if act == Act::Done {
        traffic::check_unreached(case, found);
    }
}
