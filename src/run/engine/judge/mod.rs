//! The one judgement that is asked before every act that does harm: safe, not yet, or worse.
//!
//! It is a pure function of the act, the evidence and the run's record. Each file here finds one kind of trouble, and
//! [`troubles`] says which of them bear on which act.

mod admission;
mod api_clients;
mod availability;
pub mod cron_jobs;
mod dependencies;
mod drain;
mod failed_pods;
mod faults;
pub mod healing;
mod inputs;
mod node_pods;
mod nodes;
pub mod probation;
pub mod proof;
pub mod scheduling_state;
mod traffic;
mod workloads;

pub use dependencies::EvictionOrder;
pub use inputs::JudgeInputs;
pub use nodes::{WatchedNode, watched_nodes};
pub use traffic::Probe;
pub use workloads::{fails_on_upgraded_node, stuck_replacement};

use std::time::Duration;

use super::trouble::{Blame, HoldDraft, WaitKind, Waiting};
use super::{ExitReason, StepProgress};
use crate::drivers::{HookPoint, Proof, TaskKind};
use crate::model::Key;

/// The judge's permission. Only this module can make one, and no harmful request can be built without it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Safe(());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GuardedAction {
    /// Putting an approval prompt before the operator.
    Offer,
    /// Preparing a node, and cordoning it.
    Cordon,
    Evict,
    Start(TaskKind),
    /// A start with the API unreachable, on the node's typed name.
    StartWithoutApi,
    /// Putting the node back in service after its step.
    Uncordon,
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
    /// The pods whose replacements it needs tried.
    pub dry_runs: Vec<Key>,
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
    dry_runs: Vec<Key>,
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

pub fn judge(act: GuardedAction, case: &JudgeInputs) -> Judgement {
    let Troubles { mut troubles, probes, dry_runs, remarks } = troubles(act, case);
    let is_worse = troubles.iter().any(|trouble| trouble.grace == Some(Duration::ZERO));
    troubles.sort_by_key(|trouble| trouble.waiting.kind);
    let mut troubles = troubles.into_iter().map(|trouble| trouble.waiting);
    let Some(mut first) = troubles.next() else {
        return Judgement { verdict: Verdict::Safe(Safe(())), probes, dry_runs, remarks };
    };
    // Two troubles with one excuse are one thing seen from two sides.
    let waivables = first.held.waivables.clone();
    let is_news = |other: &Waiting| {
        other.kind != WaitKind::Evidence && (waivables.is_empty() || other.held.waivables != waivables)
    };
    for other in troubles.filter(is_news) {
        let also = if other.kind == WaitKind::Wrong { "also" } else { "also waiting for" };
        first.held.details.push(format!("{also}: {}", other.held.title));
        first.held.details.extend(other.held.details.into_iter().take(3).map(|line| format!("  {line}")));
        first.countdown = first.countdown.into_iter().chain(other.countdown).min();
        // A waiver accepts what the hold lists, and never what it merely awaits.
        if other.kind == WaitKind::Wrong && !first.held.waivables.is_empty() {
            first.held.waivables.extend(other.held.waivables);
        }
    }
    let verdict = if is_worse { Verdict::Worse(first.held) } else { Verdict::NotYet(first) };
    Judgement { verdict, probes, dry_runs, remarks }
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
    nodes::check_watched_nodes(case, found);
    nodes::check_lost(case, found);
    nodes::check_reverted(case, found);
    scheduling_state::check_last(case, found);
    faults::check(case, scope, found);
}

fn applications(case: &JudgeInputs, found: &mut Troubles) {
    workloads::check_upgraded_nodes(case, found);
    failed_pods::check(case, found);
    cron_jobs::check(case, found);
    api_clients::check(case, found);
}

fn troubles(act: GuardedAction, case: &JudgeInputs) -> Troubles {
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
        GuardedAction::StartWithoutApi => {}
        GuardedAction::Start(stage) if !changes_the_machine(stage) => {}
        GuardedAction::Isolate => availability::check_last_worker(case, current, found),
        GuardedAction::Cordon if current.leaving == Some(ExitReason::Park) => {}
        GuardedAction::Cordon | GuardedAction::Evict | GuardedAction::Start(_) if current.acted => {
            repair(act, case, current, found)
        }
        // The verification of a node that was left out of service is its own judge.
        GuardedAction::Offer if current.acted => {}
        GuardedAction::Offer | GuardedAction::EndHop => cluster(case, faults::FaultScope::All, found),
        GuardedAction::Cordon => {
            nodes::check_view(case, false, found);
            cluster(case, faults::FaultScope::All, found);
            availability::check_order(case, current, found);
            availability::check_others(case, current, found);
            workloads::check_moved(case, found);
            workloads::check_suspicions(case, Some(current), found);
            drain::check(case, current, found);
            traffic::check_before(case, current, found);
            traffic::check_last(case, current, found);
            traffic::check_unreached(case, found);
            admission::check(case, current, found);
        }
        GuardedAction::Evict => {
            nodes::check_view(case, false, found);
            cluster(case, faults::FaultScope::MidDrain, found);
            availability::check_order(case, current, found);
            drain::check(case, current, found);
        }
        GuardedAction::Start(_) => {
            nodes::check_view(case, true, found);
            cluster(
                case,
                if current.step.drains { faults::FaultScope::MidDrain } else { faults::FaultScope::All },
                found,
            );
            availability::check_order(case, current, found);
            workloads::check_replacements(case, current, found);
            failed_pods::check_moved_jobs(case, current, found);
            workloads::check_suspicions(case, None, found);
            drain::check_returned(case, current, found);
            traffic::check_before(case, current, found);
            traffic::check_last(case, current, found);
            traffic::check_unreached(case, found);
        }
        GuardedAction::Done if current.step.proof == Proof::Itself => {}
        GuardedAction::Uncordon | GuardedAction::Soak | GuardedAction::Done => {
            after_the_step(act, case, current, found)
        }
    }
    all
}

fn changes_the_machine(stage: TaskKind) -> bool {
    match stage {
        TaskKind::Act | TaskKind::Rollback | TaskKind::Hook(HookPoint::AfterDrain) => true,
        TaskKind::Preview | TaskKind::FetchAhead | TaskKind::Prepare | TaskKind::Explain | TaskKind::CleanUp => false,
        // These run before the node is taken out, or as part of bringing it back.
        TaskKind::Hook(
            HookPoint::BeforeDrain
            | HookPoint::BeforeUncordon
            | HookPoint::Verify
            | HookPoint::AfterSoak
            | HookPoint::OnAbandon,
        ) => false,
    }
}

/// A retry or a rollback is never blocked by what it is there to resolve.
fn repair(act: GuardedAction, case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    nodes::check_view(case, matches!(act, GuardedAction::Start(_)), found);
    // A rollback goes back to what worked, and anything at all may be a control-plane node's doing.
    if current.leaving.is_none() && current.role() == Some(crate::model::Role::Worker) {
        cluster(case, faults::FaultScope::OnOtherNodes, found);
        let own = current.subject().cloned().map(Blame::Node);
        found.troubles.retain(|trouble| Some(&trouble.waiting.held.blame) != own.as_ref());
    }
    availability::check_order(case, current, found);
    if act == GuardedAction::Evict {
        drain::check(case, current, found);
    }
}

fn after_the_step(act: GuardedAction, case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    nodes::check_view(case, act != GuardedAction::Soak, found);
    if !nodes::check_own(act, case, current, found) {
        return;
    }
    scheduling_state::check(case, current, found);
    if act == GuardedAction::Uncordon {
        // Returning a sound node to service is never refused, whatever is wrong elsewhere.
        faults::check(case, faults::FaultScope::OnOwnNode, found);
        node_pods::check(act, case, current, found);
    } else {
        machines(case, faults::FaultScope::All, found);
        node_pods::check(act, case, current, found);
        applications(case, found);
        workloads::check_back(case, current, found);
    }
    if act != GuardedAction::Soak {
        traffic::check_after(act, case, current, found);
    }
    if act == GuardedAction::Done {
        traffic::check_unreached(case, found);
    }
}
