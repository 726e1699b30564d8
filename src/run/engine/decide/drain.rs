//! The drain: which pods to evict now, and what the rest are waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::approval::{drain_options, is_agreed};
use super::verify::{is_unschedulable, runs_to_completion, wanted};
use crate::cluster::Eviction;
use crate::model::text::{count, some_of};
use crate::model::{Budget, ObjectRef, Pod, Taint, Text};
use crate::plan::{self, Loss, Verdict};
use crate::run::engine::flow::{Change, Decision, Excuse, Flow, Held, Scene};
use crate::run::engine::memory::Refusal;
use crate::run::engine::{Before, Current, Request};
use crate::run::{Consent, HoldCause};

/// A budget is asked again when its status changes. This is for the refusals that no watch explains.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// Operators overlap their budgets briefly; for longer, it will not mend itself.
const HOPELESS_AFTER: Duration = Duration::from_secs(15);

/// Why a pod is still on the node. The first kinds are the ones most worth naming.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Delay {
    Refused(String),
    Turn { workload: ObjectRef, what: String },
    Stopping(String),
    Evicting(String),
}

impl Delay {
    fn words(&self) -> &str {
        match self {
            Self::Refused(what) | Self::Turn { what, .. } | Self::Stopping(what) | Self::Evicting(what) => what,
        }
    }
}

/// The pods that must leave, each with what its eviction loses.
pub fn pods_to_evict<'a>(scene: Scene<'a>, current: &Current) -> Vec<(&'a Pod, Vec<Loss>)> {
    let (snapshot, options) = (scene.world.snapshot, drain_options(scene.record, current));
    let pods = current.node_name().into_iter().flat_map(|node| snapshot.pods_on(node));
    pods.filter(|pod| !current.step.spare.contains(&pod.metadata.key()))
        .filter_map(|pod| match plan::verdict(snapshot, pod, &options) {
            Verdict::Evict(losses) => Some((pod, losses)),
            Verdict::Stays(_) => None,
        })
        .collect()
}

pub fn note_pods(scene: Scene, current: &Current, before: &mut Before) {
    for (pod, _) in pods_to_evict(scene, current) {
        before.pods.insert(pod.metadata.uid.clone());
        before.volumes.extend(scene.world.snapshot.volumes_of(pod).map(|volume| volume.metadata.name.clone()));
    }
}

/// A pod that arrived after the drain began and would only arrive again. One that merely beat the cordon is evicted.
pub fn has_come_back(scene: Scene, current: &Current, pod: &Pod) -> bool {
    let workload = scene.world.snapshot.workload_of(pod);
    let bypasses_scheduler = match scene.world.snapshot.workload(&workload) {
        Some(known) => !known.spec.template.spec.template_node_name.is_empty(),
        None => current.before.ready.iter().any(|(evicted, _)| *evicted == workload),
    };
    !current.before.pods.contains(&pod.metadata.uid) && (pod.spec.tolerates(&Taint::cordon()) || bypasses_scheduler)
}

pub fn returns(scene: Scene, current: &Current) -> Vec<String> {
    let pods = pods_to_evict(scene, current).into_iter().map(|(pod, _)| pod);
    // The Job of a system-upgrade-controller Plan is the step itself.
    let back =
        pods.filter(|pod| has_come_back(scene, current, pod) && !pod.metadata.labels.has("upgrade.cattle.io/plan"));
    back.map(|pod| {
        let why = if pod.spec.tolerates(&Taint::cordon()) { "it tolerates the cordon" } else { "it names this node" };
        format!("{} came back onto the cordoned node and stays: {why}", pod.metadata.key())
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
    let mut changes: Vec<Change> = returns(scene, current).into_iter().map(Change::Note).collect();
    let mut pods = pods_to_evict(scene, current);
    pods.retain(|(pod, _)| !has_come_back(scene, current, pod));
    if let Some(held) = unagreed_losses(scene, &pods).or_else(|| hopeless(scene, &pods)) {
        return Flow::Hold(held).with(changes);
    }

    // One eviction at a time under each budget and for each workload that has none.
    let mut busy: BTreeSet<ObjectRef> = BTreeSet::new();
    let under_way = |pod: &Pod| scene.memory.requests.is_under_way(&evict(scene, pod).topic());
    pods.sort_by_key(|(pod, _)| (!under_way(pod), pod.is_serving()));
    let mut delays: Vec<Delay> =
        pods.iter().map(|(pod, _)| move_out(scene, current, pod, &mut busy, &mut changes)).collect();
    delays.sort();
    let Some(first) = delays.first() else { return Flow::Next.with(changes) };

    let what = match delays.len() {
        1 => first.words().to_owned(),
        left => format!("{} ({} left)", first.words(), count(left, "pod")),
    };
    let last_replicas = delays.iter().filter_map(|delay| match delay {
        Delay::Turn { workload, .. } => Some(Excuse::Workload(workload.clone())),
        _ => None,
    });
    let refusals = pods.iter().filter_map(|(pod, _)| refusal_message(scene, pod));
    let details = refusals.chain(delays.iter().skip(1).map(|delay| format!("also waiting for {}", delay.words())));
    let advice = "The step has not run. Give the budget or the pod what it needs, then check again.";
    let held = Held::new(HoldCause::Drain, what).details(details).advice(advice).waivable(last_replicas);
    Flow::Wait(held.within(scene.world.policy.drain_timeout)).with(changes)
}

fn unagreed_losses(scene: Scene, pods: &[(&Pod, Vec<Loss>)]) -> Option<Held> {
    let consents: BTreeSet<Consent> = (pods.iter())
        .filter(|(pod, _)| !pod.is_terminating())
        .flat_map(|(pod, losses)| {
            losses.iter().map(|loss| Consent { workload: scene.world.snapshot.workload_of(pod), loss: *loss })
        })
        .filter(|consent| !is_agreed(consent, scene.world.policy, &scene.record.consents))
        .collect();
    let title = format!("not on the card: {}", consents.first()?);
    let details = consents.iter().skip(1).map(Consent::to_string);
    let advice = "Waive this to agree to the loss, or resume with --delete-emptydir-data or --evict-unmanaged.";
    Some(
        Held::new(HoldCause::Drain, title)
            .details(details)
            .advice(advice)
            .waivable(consents.iter().cloned().map(Excuse::Loss)),
    )
}

fn hopeless(scene: Scene, pods: &[(&Pod, Vec<Loss>)]) -> Option<Held> {
    pods.iter().find_map(|(pod, _)| {
        let refusal = scene.memory.point.refusals.get(&pod.metadata.uid)?;
        let Eviction::Never(why) = &refusal.answer else { return None };
        let budgets = scene.world.snapshot.budgets_of(pod).map(|budget| format!("budget {}", budget.metadata.key()));
        (refusal.last.saturating_sub(refusal.first) >= HOPELESS_AFTER).then(|| {
            let title = format!("{} cannot be evicted: {why}", pod.metadata.key());
            Held::new(HoldCause::Drain, title)
                .details(budgets)
                .advice("The step has not run. Mend the cause, then check again.")
        })
    })
}

/// Evicts the pod if it may go now, and says why it is still here.
fn move_out(
    scene: Scene,
    current: &Current,
    pod: &Pod,
    busy: &mut BTreeSet<ObjectRef>,
    changes: &mut Vec<Change>,
) -> Delay {
    let (snapshot, key) = (scene.world.snapshot, pod.metadata.key());
    if is_leaving(scene, pod) {
        let node_down = current.own_node(snapshot).is_some_and(|node| !node.is_ready());
        return Delay::Stopping(match &*pod.metadata.finalizers {
            _ if node_down => format!("{key} to stop, which it cannot while the kubelet is down"),
            [] => format!("{key} to stop"),
            finalizers => format!("{key} to stop and lose its finalizer {}", some_of(finalizers, 2)),
        });
    }
    let budget = snapshot.budgets_of(pod).next();
    let workload = snapshot.workload_of(pod);
    let group = match budget {
        Some(budget) => Some(ObjectRef::new("PodDisruptionBudget", &budget.metadata)),
        None => Some(workload.clone()).filter(|_| pod.is_serving() && !runs_to_completion(pod)),
    };
    let by_budget = |budget: &Budget| Delay::Refused(format!("budget {} to let {key} go", budget.metadata.key()));
    if pod.is_serving()
        && !runs_to_completion(pod)
        && !scene.memory.requests.is_under_way(&evict(scene, pod).topic())
        && awaits_turn(scene, current, pod, &workload, budget.is_some())
    {
        let what = format!("another replica of {workload} to be ready before {} goes", key.name);
        return budget
            .filter(|budget| budget.status.disruptions_allowed <= 0)
            .map_or(Delay::Turn { workload, what }, by_budget);
    }
    let refusal = scene.memory.point.refusals.get(&pod.metadata.uid);
    let delay = match (refusal.map(|refusal| &refusal.answer), budget) {
        (Some(Eviction::Budget(_)), Some(budget)) => by_budget(budget),
        (Some(Eviction::Budget(why) | Eviction::Never(why)), _) => Delay::Refused(format!("{key} to be let go: {why}")),
        (Some(Eviction::Failed(why)), _) => Delay::Refused(format!("the eviction of {key} to get through: {why}")),
        _ => Delay::Evicting(format!("{key} to be evicted")),
    };
    let due = refusal.is_none_or(|refusal| is_worth_asking_again(scene, refusal, pod, budget));
    // A pod with no budget keeps its workload's turn while it waits: its last eviction may have gone through.
    let takes_the_turn = due || budget.is_none() || scene.memory.requests.is_under_way(&evict(scene, pod).topic());
    if takes_the_turn && group.is_none_or(|group| busy.insert(group)) && due {
        changes.push(Change::Ask(evict(scene, pod)));
    }
    delay
}

fn is_leaving(scene: Scene, pod: &Pod) -> bool {
    pod.is_terminating() || scene.memory.step.evicted.contains(&pod.metadata.uid)
}

fn is_worth_asking_again(scene: Scene, refusal: &Refusal, pod: &Pod, budget: Option<&Budget>) -> bool {
    let relented = budget.is_some_and(|budget| {
        budget.metadata.resource_version != refusal.budget_version
            && (budget.status.disruptions_allowed > 0 || !pod.is_ready())
    });
    relented || matches!(refusal.answer, Eviction::Failed(_)) || scene.memory.clocks.live >= refusal.last + ASK_AGAIN
}

/// Replicas with no budget leave in turn, so that one stays ready. A budget sets the pace itself, but
/// however lax it is, the last ready replica waits.
fn awaits_turn(scene: Scene, current: &Current, pod: &Pod, workload: &ObjectRef, has_budget: bool) -> bool {
    if current.before.excused.contains(workload) {
        return false;
    }
    let snapshot = scene.world.snapshot;
    let siblings: Vec<&Pod> = (snapshot.pods_of(workload).into_iter())
        .filter(|other| other.metadata.uid != pod.metadata.uid && !is_leaving(scene, other) && !other.is_finished())
        .collect();
    let others_ready = siblings.iter().filter(|other| other.is_ready()).count();
    let wanted = wanted(current, snapshot, workload);
    let stranded = siblings.iter().any(|other| is_unschedulable(other));
    let was_failing = current.node_name().is_some_and(|node| scene.record.baseline.was_failing(workload, node));
    let unreplaced = others_ready + 1 < wanted && !stranded && !(was_failing && others_ready > 0);
    let starting = |other: &&Pod| !is_unschedulable(other) && other.failure(snapshot.now).is_none();
    let last_ready = others_ready == 0
        && (siblings.iter().any(starting) || (wanted > 1 && !scene.record.accepted_downtime.contains(workload)));
    (unreplaced && !has_budget) || last_ready
}

fn refusal_message(scene: Scene, pod: &Pod) -> Option<String> {
    match &scene.memory.point.refusals.get(&pod.metadata.uid)?.answer {
        Eviction::Budget(why) | Eviction::Never(why) => Some(format!("{}: {why}", pod.metadata.key())),
        _ => None,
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
    let what = format!("volume {} to detach", some_of(attached, 3));
    let advice = "The step has not run. Look at the volume's CSI driver, or waive this to go on with it attached.";
    Flow::Wait(
        Held::new(HoldCause::Detach, what)
            .advice(advice)
            .waivable([Excuse::AttachedVolumes])
            .within(scene.world.policy.drain_timeout),
    )
}

fn evict(scene: Scene, pod: &Pod) -> Request {
    let losses = match plan::verdict(scene.world.snapshot, pod, &Default::default()) {
        Verdict::Evict(losses) => losses,
        Verdict::Stays(_) => Vec::new(),
    };
    Request::Evict { pod: pod.metadata.key(), uid: pod.metadata.uid.clone(), losses }
}
