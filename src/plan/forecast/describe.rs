//! A drain's result, in the operator's terms.

use super::drain::{Drained, DrainedPod, PodFate};
use super::fit::{FilterFailure, FilterFailures};
use super::nodes::NodeId;
use super::pod_templates::PodId;
use super::simulation::{SimCluster, SimPdb};
use crate::checks::disruptors;
use crate::model::text::{count, some_of};
use crate::model::time;
use crate::plan::{Downtime, Loss, Outcome, PodForecast};

pub fn pod(sim: &mut SimCluster, node: NodeId, result: &DrainedPod) -> PodForecast {
    let may_come_back = result.fate == PodFate::Moved && sim.tolerates_cordon(result.id);
    let (pod, links) = (sim.replicas[result.id].pod, sim.links_of(result.id));
    let pdbs = || links.pdbs.iter().map(|guard| &sim.pdbs[*guard]);
    let (outcome, mut reason) = match &result.fate {
        PodFate::Stays(why) => (Outcome::Stays, (*why).to_owned()),
        PodFate::Finished => (Outcome::Moves, "has finished: it is removed, and needs no replacement".into()),
        PodFate::Terminating => (Outcome::Moves, "is on its way out already".into()),
        PodFate::StuckTerminating => (Outcome::Blocked, stuck(sim, result.id)),
        PodFate::Preempted if result.losses.contains(&Loss::UnmanagedPod) => {
            (Outcome::Lost, "is preempted in an earlier drain, and has no controller".into())
        }
        PodFate::Preempted => (Outcome::Moves, "is preempted in an earlier drain".into()),
        PodFate::Held => pdbs().next().map_or((Outcome::Blocked, String::new()), |guard| held(sim, guard, result.id)),
        PodFate::Ambiguous => {
            let names = some_of(pdbs().map(|guard| &guard.pdb.metadata.name), 4);
            (Outcome::Blocked, format!("is under more than one PDB ({names}), which the eviction API refuses"))
        }
        PodFate::Lost if result.losses.contains(&Loss::JobLastTry) => (Outcome::Lost, Loss::JobLastTry.to_string()),
        PodFate::Lost if pod.is_daemon() => (Outcome::Lost, "its DaemonSet is gone, so nothing brings it back".into()),
        PodFate::Lost => (Outcome::Lost, "has no controller to bring it back".into()),
        PodFate::Moved if may_come_back => {
            (Outcome::Moves, "fits elsewhere, but tolerates the cordon and may come straight back".into())
        }
        PodFate::Moved if result.waited => (Outcome::Moves, "fits elsewhere, after its turn under the PDB".into()),
        PodFate::Moved => (Outcome::Moves, "fits elsewhere".into()),
        PodFate::MovedByPreempting(victims) => {
            let victims = some_of(victims.iter().map(|id| sim.replicas[*id].pod.metadata.key()), 3);
            (Outcome::Moves, format!("fits elsewhere only by preempting pods of lower priority, such as {victims}"))
        }
        PodFate::CameBack(obstacles) => (
            Outcome::Stranded,
            format!("{}; the cordon does not stop it, so it comes straight back", nowhere(obstacles)),
        ),
        PodFate::Stranded { obstacles, .. } if awaits_predecessor(&result.fate) => {
            (Outcome::Stranded, some_of(obstacles, 1))
        }
        PodFate::Stranded { obstacles, returns: true } => (Outcome::Stranded, nowhere(obstacles)),
        PodFate::Stranded { obstacles, returns: false } => {
            (Outcome::Stranded, format!("{}; {}", nowhere(obstacles), no_return(sim, node)))
        }
    };
    if outcome == Outcome::Moves && is_evicted(&result.fate) && pod.is_controlled_by("Job") {
        reason.push_str("; its Job starts it afresh if it has retries left");
    }
    if is_evicted(&result.fate) && !sim.nodes[node].object.is_ready() {
        reason.push_str("; its node is not Ready, and the drain waits until the kubelet has stopped it");
    }
    let paced = is_evicted(&result.fate) || matches!(result.fate, PodFate::Held | PodFate::Ambiguous);
    let is_slow = (paced || result.fate == PodFate::Terminating) && pod.has_long_grace_period();
    let mut forecast = PodForecast {
        namespace: pod.metadata.namespace.clone(),
        name: pod.metadata.name.clone(),
        outcome,
        reason: reason.into(),
        workload: sim.workloads[links.workload].0.clone(),
        pdb: pdbs().next().filter(|_| paced).map(|guard| guard.pdb.metadata.name.clone()),
        losses: result.losses.clone(),
        grace_period_seconds: is_slow.then(|| pod.grace_period().as_secs()),
    };
    if let Some(slow) = forecast.slow_stop() {
        forecast.reason = format!("{}; {slow}", forecast.reason).into();
    }
    forecast
}

/// Whether a running pod was made to leave.
pub fn is_evicted(fate: &PodFate) -> bool {
    matches!(
        fate,
        PodFate::Lost
            | PodFate::Moved
            | PodFate::MovedByPreempting(_)
            | PodFate::CameBack(_)
            | PodFate::Stranded { .. }
    )
}

fn awaits_predecessor(fate: &PodFate) -> bool {
    matches!(fate, PodFate::Stranded { obstacles, .. } if matches!(obstacles.first(), Some(FilterFailure::Predecessor(_))))
}

fn nowhere(obstacles: &FilterFailures) -> String {
    // A pod's anti-affinity to its siblings is also theirs to it.
    let told = |obstacle: &&FilterFailure| {
        **obstacle != FilterFailure::Repelled || !obstacles.contains(&FilterFailure::AntiAffinity)
    };
    format!("fits nowhere else: {}", some_of(obstacles.iter().filter(told), 3))
}

fn no_return(sim: &SimCluster, node: NodeId) -> &'static str {
    match &sim.nodes[node] {
        node if node.cordoned => "this node stays cordoned",
        node if !node.object.is_ready() => "this node is not Ready",
        _ => "it would not fit back on this node either",
    }
}

fn stuck(sim: &SimCluster, id: PodId) -> String {
    let meta = &sim.replicas[id].pod.metadata;
    let late = meta.deletion_timestamp.map(|due| time::elapsed(due, sim.snapshot.now)).unwrap_or_default();
    let cause = match &*meta.finalizers {
        [] => "its kubelet has not ended it".to_owned(),
        finalizers => format!("held by the finalizer {}", some_of(finalizers, 3)),
    };
    format!("has been terminating for {}: {cause}", time::brief(late))
}

fn held(sim: &SimCluster, guard: &SimPdb, id: PodId) -> (Outcome, String) {
    let (name, allowance) = (&guard.pdb.metadata.name, &guard.allowance);
    if let Some(operator) = disruptors::pdb_operator(guard.pdb) {
        return match operator.will_release(sim.snapshot, sim.replicas[id].pod) {
            true => (Outcome::Waits, format!("{} is expected to release PDB {name} after the cordon", operator.name)),
            false => (
                Outcome::Blocked,
                format!("{} has no ready replica to hand over to, so keeps PDB {name}", operator.name),
            ),
        };
    }
    if allowance.stuck {
        return (Outcome::Blocked, format!("PDB {name} allows nothing: its controller cannot count the pods"));
    }
    let wanted = count(allowance.desired.unsigned_abs() as usize, "ready pod");
    let unready = (sim.replicas_of(&guard.templates))
        .filter(|replica| !replica.ready && !replica.pod.is_finished() && !replica.pod.is_terminating());
    let cause = match some_of(unready.map(|replica| &replica.pod.metadata.name), 2) {
        _ if guard.at_rest > 0 => "it has none to spare once another of its pods has left and not come back".into(),
        names if names.is_empty() => "it has none to spare".into(),
        names => format!("it has none to spare, with {names} not ready"),
    };
    (Outcome::Blocked, format!("PDB {name} needs {wanted}, and {cause}"))
}

pub fn downtime(sim: &SimCluster, node: NodeId, drained: &Drained) -> Vec<Downtime> {
    let mut found = Vec::new();
    for (workload, exposed) in &drained.exposed {
        let fates: Vec<&PodFate> = (drained.results.iter())
            .filter(|result| sim.links_of(result.id).workload == *workload && sim.replicas[result.id].ready)
            .map(|result| &result.fate)
            .collect();
        let workload = &sim.workloads[*workload].0;
        let any = |test: fn(&PodFate) -> bool| fates.iter().any(|fate| test(fate));
        // A lost pod is listed as a loss, and a Job serves nobody.
        if exposed.can_take_turns || any(|fate| matches!(fate, PodFate::Held | PodFate::Lost)) || workload.kind == "Job"
        {
            continue;
        }
        let until = if any(|fate| matches!(fate, PodFate::Moved | PodFate::MovedByPreempting(_))) {
            if exposed.pods == 1 { "until it restarts elsewhere".into() } else { "until they restart elsewhere".into() }
        } else if any(|fate| matches!(fate, PodFate::CameBack(_))) {
            "while it restarts on this node".into()
        } else if any(|fate| matches!(fate, PodFate::Stranded { returns: true, .. })) {
            "until this node returns".into()
        } else if any(awaits_predecessor) {
            "until the StatefulSet's earlier pods are ready".into()
        } else {
            format!("with no end in sight: {}", no_return(sim, node))
        };
        let sole = sim.snapshot.workload(workload).and_then(|found| found.spec.replicas).is_none_or(|n| n <= 1);
        let who = match exposed.pods {
            1 if sole => "only replica".into(),
            1 => "only ready replica".into(),
            pods => format!("all {pods} replicas are here"),
        };
        found.push(Downtime { workload: workload.clone(), reason: format!("{who}: down {until}") });
    }
    for (victim, winner) in &drained.knocked_out {
        let workload = sim.workloads[sim.links_of(*victim).workload].0.clone();
        if found.iter().all(|down| down.workload != workload) {
            let winner = sim.replicas[*winner].pod.metadata.key();
            found.push(Downtime { workload, reason: format!("may be preempted to make room for {winner}") });
        }
    }
    found
}
