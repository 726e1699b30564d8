//! The drain: which pods to evict now, and what the rest are waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::if_safe;
use crate::cluster::Eviction;
use crate::model::text::{count, some_of};
use crate::model::time::{brief, elapsed};
use crate::model::{Budget, ObjectRef, Pod, Taint, Text};
use crate::plan::Loss;
use crate::run::engine::flow::{Change, Decision, Flow, Scene};
use crate::run::engine::judge::{Act, Case, Safe, stuck_replacement};
use crate::run::engine::memory::Refusal;
use crate::run::engine::request::Topic;
use crate::run::engine::trouble::{Excuse, Held, Waiting};
use crate::run::engine::{Carried, Current, Request, work};
use crate::run::{Consent, HoldCause};

/// A PDB is asked again when its status changes. This is for the refusals that no watch explains.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// Operators overlap their PDBs briefly; for longer, it will not right itself.
const HOPELESS_AFTER: Duration = Duration::from_secs(15);
/// How long a single replica waits for another workload's replacement to be made and placed.
const PLACED_WITHIN: Duration = Duration::from_secs(5);
/// The scheduler may choose otherwise next time, but a pod is not chased for ever.
const MOST_SECOND_TRIES: usize = 3;

/// Why a pod is still on the node. The first kinds are the ones most worth naming.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Delay {
    Refused(String),
    Turn {
        workload: ObjectRef,
        what: String,
    },
    /// With what is left of a long grace period.
    Stopping(std::cmp::Reverse<Option<Duration>>, String),
    Evicting(String),
}

impl Delay {
    fn words(&self) -> &str {
        match self {
            Self::Refused(what) | Self::Turn { what, .. } | Self::Stopping(_, what) | Self::Evicting(what) => what,
        }
    }
}

pub fn evict(case: &Case, pod: &Pod, losses: &[Loss], safe: Safe) -> Request {
    Request::Evict {
        pod: pod.metadata.key(),
        uid: pod.metadata.uid.clone(),
        workload: case.snapshot.workload_of(pod),
        losses: losses.to_vec(),
        safe,
    }
}

pub fn is_agreed(scene: Scene, consent: &Consent) -> bool {
    scene.record.consents.contains(consent) || scene.world.policy.agrees_to(consent.loss)
}

/// The pods that the drain has yet to see gone. Of replicas that have all come back, one is tried again.
pub fn pods_left<'a>(case: &Case<'a>, current: &Current) -> Vec<(&'a Pod, Vec<Loss>)> {
    if current.acted && case.cannot_stop_pods(current) {
        return Vec::new();
    }
    let evicted = &case.evidence.step.evicted;
    let mut tried = BTreeSet::new();
    let mut is_worth_another_try = |pod: &Pod| {
        let workload = case.snapshot.workload_of(pod);
        let tries = evicted.iter().filter(|(uid, of)| **of == workload && !current.before.pods.contains(*uid)).count();
        let replicas = work::replicas(case.snapshot, &workload);
        let is_settled = replicas.iter().all(|other| {
            other.node() == pod.node()
                && case.has_come_back(current, other)
                && !evicted.contains_key(&other.metadata.uid)
        });
        let is_crowded = current.before.carried(&workload).is_some_and(|carried| case.is_crowded(current, carried));
        is_crowded && is_settled && tries < MOST_SECOND_TRIES && tried.insert(workload)
    };
    let mut pods = case.pods_to_evict(current);
    pods.retain(|(pod, _)| {
        !case.has_come_back(current, pod) || evicted.contains_key(&pod.metadata.uid) || is_worth_another_try(pod)
    });
    pods
}

pub fn returns(case: &Case, current: &Current) -> Vec<String> {
    let pods = case.pods_to_evict(current).into_iter().map(|(pod, _)| pod);
    // The Job of a system-upgrade-controller Plan is the step itself.
    let back =
        pods.filter(|pod| case.has_come_back(current, pod) && !pod.metadata.labels.has("upgrade.cattle.io/plan"));
    back.map(|pod| {
        let why = if pod.spec.tolerates(&Taint::cordon()) { "it tolerates the cordon" } else { "it names this node" };
        format!("{} came back onto the cordoned node: {why}", pod.metadata.key())
    })
    .collect()
}

fn uncordoned_hold(scene: Scene, current: &Current) -> Option<Flow> {
    current.own_node(scene.world.snapshot).filter(|node| !node.is_cordoned())?;
    let held = Held::new(HoldCause::Uncordoned, "someone uncordoned the node during its drain");
    Some(Flow::Hold(held.advice("Checking again cordons it again and goes on with the drain.")))
}

pub fn decide(scene: Scene, current: &Current) -> Decision {
    if let Some(hold) = uncordoned_hold(scene, current) {
        return hold.into();
    }
    let case = scene.case();
    let notes = returns(&case, current).into_iter().map(Change::Note);
    let pods = pods_left(&case, current);
    if pods.is_empty() {
        let is_skipped = !case.pods_to_evict(current).is_empty() && case.cannot_stop_pods(current);
        let note = is_skipped.then(|| Change::Note("it is not drained again, since its pods cannot stop".into()));
        return Flow::Next.with(notes.chain(note));
    }
    let go_on = |safe| match unagreed_losses(scene, &pods).or_else(|| hopeless(scene, &pods)) {
        Some(held) => Flow::Hold(held).into(),
        None => {
            Drain { scene, case: &case, current, safe, busy: BTreeSet::new(), changes: Vec::new() }.run(pods.clone())
        }
    };
    if_safe(scene, Act::Evict, go_on).after(notes)
}

fn unagreed_losses(scene: Scene, pods: &[(&Pod, Vec<Loss>)]) -> Option<Held> {
    let consents: BTreeSet<Consent> = (pods.iter())
        .filter(|(pod, _)| !pod.is_terminating())
        .flat_map(|(pod, losses)| {
            losses.iter().map(|loss| Consent { workload: scene.world.snapshot.workload_of(pod), loss: *loss })
        })
        .filter(|consent| !is_agreed(scene, consent))
        .collect();
    let first = consents.first()?;
    let held = Held::new(HoldCause::Drain, format!("not on the card: {first}"))
        .details(consents.iter().skip(1).map(Consent::to_string))
        .advice(format!("Waive this to agree to the loss, or resume with {}.", first.loss.flag()));
    Some(held.waivable(consents.into_iter().map(Excuse::Loss)))
}

fn hopeless(scene: Scene, pods: &[(&Pod, Vec<Loss>)]) -> Option<Held> {
    pods.iter().find_map(|(pod, _)| {
        let refusal = scene.memory.point.refusals.get(&pod.metadata.uid)?;
        let Eviction::Never(why) = &refusal.answer else { return None };
        let budgets = scene.world.snapshot.budgets_of(pod).map(|budget| format!("budget {}", budget.metadata.key()));
        (refusal.last.saturating_sub(refusal.first) >= HOPELESS_AFTER).then(|| {
            Held::new(HoldCause::Drain, format!("{} cannot be evicted: {why}", pod.metadata.key()))
                .details(budgets)
                .advice("The step has not run. Fix the cause, then check again.")
        })
    })
}

/// One round of evictions.
struct Drain<'a> {
    scene: Scene<'a>,
    case: &'a Case<'a>,
    current: &'a Current,
    safe: Safe,
    /// One eviction at a time under each PDB, and for each workload that has none.
    busy: BTreeSet<ObjectRef>,
    changes: Vec<Change>,
}

impl Drain<'_> {
    fn run(mut self, mut pods: Vec<(&Pod, Vec<Loss>)>) -> Decision {
        // Until the pods that a PDB's operator has to release are out, the drain may never finish.
        let blocked = self.case.evidence.step.blocked.iter().flat_map(|blocked| &blocked.pods);
        let is_managed = |pod: &Pod| self.case.snapshot.budgets_of(pod).any(|budget| self.case.is_managed(budget));
        let is_blocked = |(pod, _): &(&Pod, _)| {
            is_managed(pod)
                && blocked.clone().any(|it| it.namespace == pod.metadata.namespace && it.name == pod.metadata.name)
        };
        if pods.iter().any(is_blocked) {
            pods.retain(is_blocked);
        }
        pods.sort_by_key(|(pod, _)| (!self.is_under_way(pod), pod.is_serving(), self.is_only_replica(pod)));
        let mut delays: Vec<Delay> = pods.iter().map(|(pod, losses)| self.move_out(pod, losses)).collect();
        delays.sort();
        let Some(first) = delays.first() else { return Flow::Next.into() };

        let what = match delays.len() {
            1 => first.words().to_owned(),
            left => format!("{} ({} left)", first.words(), count(left, "pod")),
        };
        let last_replicas = delays.iter().filter_map(|delay| match delay {
            Delay::Turn { workload, .. } => Some(Excuse::Pods(workload.clone(), None)),
            _ => None,
        });
        let refusals = pods.iter().filter_map(|(pod, _)| match &self.refusal(pod)?.answer {
            Eviction::Budget(why) | Eviction::Never(why) => Some(format!("{}: {why}", pod.metadata.key())),
            _ => None,
        });
        let (countdown, advice) = match first {
            Delay::Stopping(std::cmp::Reverse(left @ Some(_)), _) => {
                (*left, "The step has not run. Check again to go on waiting, or give a longer --drain-timeout.")
            }
            _ => (None, "The step has not run. Give the budget or the pod what it needs, then check again."),
        };
        let held = Held::new(HoldCause::Drain, what)
            .details(refusals.chain(delays.iter().skip(1).map(|delay| format!("also waiting for {}", delay.words()))))
            .advice(advice)
            .waivable(last_replicas);
        // A PDB or a turn that waits for a replacement is not the cause, and going on with no drain is no answer to it.
        let carried = pods.iter().filter(|(pod, _)| !self.is_leaving(pod) && !self.current.acted);
        let mut carried = carried.filter_map(|(pod, _)| {
            let awaited = self.test_to_await(pod).cloned();
            self.current.before.carried(&awaited.unwrap_or_else(|| self.case.snapshot.workload_of(pod)))
        });
        let stuck = carried.find_map(|carried| stuck_replacement(self.case, self.current, carried));
        let held = stuck.filter(|_| matches!(first, Delay::Refused(_) | Delay::Turn { .. })).unwrap_or(held);
        Flow::Wait(Waiting { countdown, ..held.within(self.scene.world.policy.drain_timeout) }).with(self.changes)
    }

    fn is_under_way(&self, pod: &Pod) -> bool {
        self.scene.memory.requests.is_under_way(&Topic::Removal(pod.metadata.uid.clone()))
    }

    fn refusal(&self, pod: &Pod) -> Option<&Refusal> {
        self.scene.memory.point.refusals.get(&pod.metadata.uid)
    }

    fn is_leaving(&self, pod: &Pod) -> bool {
        pod.is_terminating() || self.case.evidence.step.evicted.contains_key(&pod.metadata.uid)
    }

    fn stopping(&self, pod: &Pod) -> Delay {
        let (key, limit) = (pod.metadata.key(), self.scene.world.policy.drain_timeout);
        let due = pod.metadata.deletion_timestamp.filter(|_| pod.has_long_grace_period());
        let left = due.map(|due| elapsed(self.case.snapshot.now, due)).filter(|left| !left.is_zero());
        let what = match &*pod.metadata.finalizers {
            _ if left.is_some() && pod.grace_period() > limit => format!(
                "{key} to stop: its grace period is {}, and the drain may take {}",
                brief(pod.grace_period()),
                brief(limit)
            ),
            _ if left.is_some() => format!("{key} to stop: its grace period is {}", brief(pod.grace_period())),
            [] => format!("{key} to stop"),
            finalizers => format!("{key} to stop and lose its finalizer {}", some_of(finalizers, 2)),
        };
        Delay::Stopping(std::cmp::Reverse(left), what)
    }

    /// Evicts the pod if it may go now, and says why it is still here.
    fn move_out(&mut self, pod: &Pod, losses: &[Loss]) -> Delay {
        let (snapshot, key) = (self.case.snapshot, pod.metadata.key());
        if self.is_leaving(pod) {
            return self.stopping(pod);
        }
        let budget = snapshot.budgets_of(pod).next();
        let workload = snapshot.workload_of(pod);
        let is_replica = pod.is_serving() && !work::is_batch(pod);
        let group = match budget {
            Some(budget) => Some(ObjectRef::new("PodDisruptionBudget", &budget.metadata)),
            None => Some(workload.clone()).filter(|_| is_replica),
        };
        let by_budget = |budget: &Budget| Delay::Refused(format!("budget {} to let {key} go", budget.metadata.key()));
        if is_replica && !self.is_under_way(pod) && self.awaits_turn(pod, &workload, budget.is_some()) {
            let what = format!("another replica of {workload} to be ready before {} goes", key.name);
            let spent = budget.filter(|budget| budget.status.disruptions_allowed <= 0);
            return spent.map_or(Delay::Turn { workload, what }, by_budget);
        }
        if let Some(other) = self.test_to_await(pod) {
            let what = format!("{other} to serve on an upgraded node before {key} goes down");
            return Delay::Turn { workload: other.clone(), what };
        }
        let refusal = self.refusal(pod);
        let delay = match (refusal.map(|refusal| &refusal.answer), budget) {
            (Some(Eviction::Budget(_)), Some(budget)) => by_budget(budget),
            (Some(Eviction::Budget(why) | Eviction::Never(why)), _) => {
                Delay::Refused(format!("{key} to be let go: {why}"))
            }
            (Some(Eviction::Failed(why)), _) => Delay::Refused(format!("the eviction of {key} to get through: {why}")),
            _ => Delay::Evicting(format!("{key} to be evicted")),
        };
        let due = refusal.is_none_or(|refusal| self.is_worth_asking_again(refusal, pod, budget));
        // A pod with no PDB keeps its workload's turn while it waits: its last eviction may have gone through.
        let takes_the_turn = due || budget.is_none() || self.is_under_way(pod);
        if takes_the_turn && group.is_none_or(|group| self.busy.insert(group)) && due {
            self.changes.push(Change::Ask(evict(self.case, pod, losses, self.safe)));
        }
        delay
    }

    fn is_only_replica(&self, pod: &Pod) -> bool {
        let carried = self.current.before.carried(&self.case.snapshot.workload_of(pod));
        pod.is_serving() && carried.is_some_and(|carried| carried.serving == 1)
    }

    /// A replacement that needs a single replica to start would fail for lack of it, and its node would be blamed.
    fn test_to_await(&self, pod: &Pod) -> Option<&ObjectRef> {
        let (case, before) = (self.case, &self.current.before);
        if self.current.acted || self.is_under_way(pod) || !self.is_only_replica(pod) || !case.is_drain_a_test() {
            return None;
        }
        let is_being_replaced = |carried: &Carried| {
            let is_its_eviction = |change: &Change| matches!(change, Change::Ask(Request::Evict { workload, .. }) if *workload == carried.workload);
            let mut pods = work::replicas(case.snapshot, &carried.workload);
            let is_asked = self.changes.iter().any(is_its_eviction) || pods.iter().any(|pod| self.is_under_way(pod));
            pods.retain(|pod| !self.is_leaving(pod) && (pod.node().is_some() || work::is_unschedulable(pod)));
            let is_recent = case.evidence.age(case.evidence.step.last_move) < PLACED_WITHIN;
            is_asked || (is_recent && pods.len() < case.wanted(carried))
        };
        let mut others = before.workloads.iter().filter(|it| it.serving > 1 && !before.excused.contains(&it.workload));
        let other = others
            .find(|it| !case.is_proven(&it.workload) && (case.on_trial(it).is_some() || is_being_replaced(it)))?;
        Some(&other.workload)
    }

    fn is_worth_asking_again(&self, refusal: &Refusal, pod: &Pod, budget: Option<&Budget>) -> bool {
        let relented = budget.is_some_and(|budget| {
            budget.metadata.resource_version != refusal.budget_version
                && (budget.status.disruptions_allowed > 0 || !pod.is_ready())
        });
        let is_overdue = self.scene.memory.clocks.live >= refusal.last + ASK_AGAIN;
        relented || matches!(refusal.answer, Eviction::Failed(_)) || is_overdue
    }

    /// Replicas with no PDB leave in turn, so that one stays ready. A PDB sets the pace itself, but however lax it is,
    /// the last ready replica waits, and so does any while the first replacement is on trial.
    fn awaits_turn(&self, pod: &Pod, workload: &ObjectRef, has_budget: bool) -> bool {
        let (case, before) = (self.case, &self.current.before);
        let Some(carried) = before.carried(workload).filter(|_| !before.excused.contains(workload)) else {
            return false;
        };
        let mut siblings = work::replicas(case.snapshot, workload);
        siblings.retain(|other| other.metadata.uid != pod.metadata.uid && !self.is_leaving(other));
        let is_ailing = |other: &Pod| case.pods.ailing_since(other).is_some();
        let others_ready = siblings.iter().filter(|other| other.is_ready() && !is_ailing(other)).count();
        // Replacements that need this node back cannot be waited for. One that fitted nowhere before is none of them.
        let unschedulable = siblings.iter().filter(|other| work::is_unschedulable(other)).count();
        let stranded = unschedulable.saturating_sub(carried.unschedulable as usize);
        // What ails on this very node is why it is being drained again.
        let stuck_here = siblings.iter().filter(|other| other.node() == pod.node() && !other.is_ready());
        let stuck_here = if self.current.acted { stuck_here.count() } else { 0 };
        let wanted = case.wanted(carried);
        let unreplaced = others_ready + stranded + stuck_here + 1 < wanted;
        let is_starting = |other: &&Pod| !work::is_unschedulable(other) && !is_ailing(other);
        let is_downtime_agreed = self.scene.record.accepted_downtime.contains(workload);
        let last_ready = others_ready == 0 && (siblings.iter().any(is_starting) || (wanted > 1 && !is_downtime_agreed));
        (unreplaced && !has_budget) || last_ready || (!self.current.acted && case.on_trial(carried).is_some())
    }
}

/// A machine that goes down with a volume attached keeps it from its pod for six minutes.
pub fn await_detach(scene: Scene, current: &Current) -> Flow {
    if let Some(hold) = uncordoned_hold(scene, current) {
        return hold;
    }
    let (snapshot, Some(node)) = (scene.world.snapshot, current.node_name()) else { return Flow::Next };
    let in_use = |volume: &Text| {
        let users = snapshot.pods_on(node).filter(|pod| !pod.is_finished());
        users.flat_map(|pod| snapshot.volumes_of(pod)).any(|used| used.metadata.name == *volume)
    };
    let attached: Vec<&Text> = (snapshot.attachments.iter())
        .filter(|attachment| attachment.spec.node_name == *node && attachment.status.attached)
        .map(|attachment| &attachment.spec.source.persistent_volume_name)
        .filter(|volume| current.before.volumes.contains(*volume) && !in_use(volume))
        .collect();
    if attached.is_empty() {
        return Flow::Next;
    }
    let held = Held::new(HoldCause::Detach, format!("volume {} to detach", some_of(attached, 3)))
        .advice("The step has not run. Look at the volume's CSI driver, or waive this to go on with it attached.")
        .waivable([Excuse::AttachedVolumes]);
    Flow::Wait(held.within(scene.world.policy.drain_timeout))
}
