//! A drain's result, in the operator's terms.

use super::drain::{Case, Drained, Fate};
use super::schedule::{Obstacle, Obstacles};
use super::shapes::PodId;
use super::sites::SiteId;
use super::world::{Guard, World};
use crate::checks::actors;
use crate::model::text::{count, some_of};
use crate::model::time;
use crate::plan::{Downtime, Loss, Outcome, PodForecast};

pub fn pod(world: &mut World, site: SiteId, case: &Case) -> PodForecast {
    let may_come_back = case.fate == Fate::Moved && world.tolerates_cordon(case.id);
    let (pod, links) = (world.replicas[case.id].pod, world.links_of(case.id));
    let guards = || links.pdbs.iter().map(|guard| &world.guards[*guard]);
    let (outcome, mut reason) = match &case.fate {
        Fate::Stays(why) => (Outcome::Stays, (*why).to_owned()),
        Fate::Finished => (Outcome::Moves, "has finished: it is removed, and needs no replacement".into()),
        Fate::Terminating => (Outcome::Moves, "is on its way out already".into()),
        Fate::StuckTerminating => (Outcome::Blocked, stuck(world, case.id)),
        Fate::Preempted if case.losses.contains(&Loss::UnmanagedPod) => {
            (Outcome::Lost, "is preempted in an earlier drain, and has no controller".into())
        }
        Fate::Preempted => (Outcome::Moves, "is preempted in an earlier drain".into()),
        Fate::Held => guards().next().map_or((Outcome::Blocked, String::new()), |guard| held(world, guard, case.id)),
        Fate::Ambiguous => {
            let names = some_of(guards().map(|guard| &guard.pdb.metadata.name), 4);
            (Outcome::Blocked, format!("is under more than one PDB ({names}), which the eviction API refuses"))
        }
        Fate::Lost if case.losses.contains(&Loss::JobLastTry) => (Outcome::Lost, Loss::JobLastTry.to_string()),
        Fate::Lost if pod.is_daemon() => (Outcome::Lost, "its DaemonSet is gone, so nothing brings it back".into()),
        Fate::Lost => (Outcome::Lost, "has no controller to bring it back".into()),
        Fate::Moved if may_come_back => {
            (Outcome::Moves, "fits elsewhere, but tolerates the cordon and may come straight back".into())
        }
        Fate::Moved if case.waited => (Outcome::Moves, "fits elsewhere, after its turn under the PDB".into()),
        Fate::Moved => (Outcome::Moves, "fits elsewhere".into()),
        Fate::MovedByPreempting(victims) => {
            let victims = some_of(victims.iter().map(|id| world.replicas[*id].pod.metadata.key()), 3);
            (Outcome::Moves, format!("fits elsewhere only by preempting pods of lower priority, such as {victims}"))
        }
        Fate::CameBack(obstacles) => (
            Outcome::Stranded,
            format!("{}; the cordon does not stop it, so it comes straight back", nowhere(obstacles)),
        ),
        Fate::Stranded { obstacles, .. } if awaits_predecessor(&case.fate) => {
            (Outcome::Stranded, some_of(obstacles, 1))
        }
        Fate::Stranded { obstacles, returns: true } => (Outcome::Stranded, nowhere(obstacles)),
        Fate::Stranded { obstacles, returns: false } => {
            (Outcome::Stranded, format!("{}; {}", nowhere(obstacles), no_return(world, site)))
        }
    };
    if outcome == Outcome::Moves && is_evicted(&case.fate) && pod.is_controlled_by("Job") {
        reason.push_str("; its Job starts it afresh if it has retries left");
    }
    if is_evicted(&case.fate) && !world.sites[site].node.is_ready() {
        reason.push_str("; its node is not Ready, and the drain waits until the kubelet has stopped it");
    }
    let paced = is_evicted(&case.fate) || matches!(case.fate, Fate::Held | Fate::Ambiguous);
    let is_slow = (paced || case.fate == Fate::Terminating) && pod.has_long_grace_period();
    let mut forecast = PodForecast {
        namespace: pod.metadata.namespace.clone(),
        name: pod.metadata.name.clone(),
        outcome,
        reason: reason.into(),
        workload: world.workloads[links.workload].0.clone(),
        pdb: guards().next().filter(|_| paced).map(|guard| guard.pdb.metadata.name.clone()),
        losses: case.losses.clone(),
        grace_period_seconds: is_slow.then(|| pod.grace_period().as_secs()),
    };
    if let Some(slow) = forecast.slow_stop() {
        forecast.reason = format!("{}; {slow}", forecast.reason).into();
    }
    forecast
}

/// Whether a running pod was made to leave.
pub fn is_evicted(fate: &Fate) -> bool {
    matches!(fate, Fate::Lost | Fate::Moved | Fate::MovedByPreempting(_) | Fate::CameBack(_) | Fate::Stranded { .. })
}

fn awaits_predecessor(fate: &Fate) -> bool {
    matches!(fate, Fate::Stranded { obstacles, .. } if matches!(obstacles.first(), Some(Obstacle::Predecessor(_))))
}

fn nowhere(obstacles: &Obstacles) -> String {
    // A pod's anti-affinity to its siblings is also theirs to it.
    let told = |obstacle: &&Obstacle| **obstacle != Obstacle::Repelled || !obstacles.contains(&Obstacle::AntiAffinity);
    format!("fits nowhere else: {}", some_of(obstacles.iter().filter(told), 3))
}

fn no_return(world: &World, site: SiteId) -> &'static str {
    match &world.sites[site] {
        site if site.cordoned => "this node stays cordoned",
        site if !site.node.is_ready() => "this node is not Ready",
        _ => "it would not fit back on this node either",
    }
}

fn stuck(world: &World, id: PodId) -> String {
    let meta = &world.replicas[id].pod.metadata;
    let late = meta.deletion_timestamp.map(|due| time::elapsed(due, world.snapshot.now)).unwrap_or_default();
    let cause = match &*meta.finalizers {
        [] => "its kubelet has not ended it".to_owned(),
        finalizers => format!("held by the finalizer {}", some_of(finalizers, 3)),
    };
    format!("has been terminating for {}: {cause}", time::brief(late))
}

fn held(world: &World, guard: &Guard, id: PodId) -> (Outcome, String) {
    let (name, allowance) = (&guard.pdb.metadata.name, &guard.allowance);
    if let Some(operator) = actors::pdb_operator(guard.pdb) {
        return match operator.will_release(world.snapshot, world.replicas[id].pod) {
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
    let unready = (world.replicas_of(&guard.shapes))
        .filter(|replica| !replica.ready && !replica.pod.is_finished() && !replica.pod.is_terminating());
    let cause = match some_of(unready.map(|replica| &replica.pod.metadata.name), 2) {
        _ if guard.at_rest > 0 => "it has none to spare once another of its pods has left and not come back".into(),
        names if names.is_empty() => "it has none to spare".into(),
        names => format!("it has none to spare, with {names} not ready"),
    };
    (Outcome::Blocked, format!("PDB {name} needs {wanted}, and {cause}"))
}

pub fn downtime(world: &World, site: SiteId, drained: &Drained) -> Vec<Downtime> {
    let mut found = Vec::new();
    for (workload, exposed) in &drained.exposed {
        let fates: Vec<&Fate> = (drained.cases.iter())
            .filter(|case| world.links_of(case.id).workload == *workload && world.replicas[case.id].ready)
            .map(|case| &case.fate)
            .collect();
        let workload = &world.workloads[*workload].0;
        let any = |test: fn(&Fate) -> bool| fates.iter().any(|fate| test(fate));
        // A lost pod is listed as a loss, and a Job serves nobody.
        if exposed.can_take_turns || any(|fate| matches!(fate, Fate::Held | Fate::Lost)) || workload.kind == "Job" {
            continue;
        }
        let until = if any(|fate| matches!(fate, Fate::Moved | Fate::MovedByPreempting(_))) {
            if exposed.pods == 1 { "until it restarts elsewhere".into() } else { "until they restart elsewhere".into() }
        } else if any(|fate| matches!(fate, Fate::CameBack(_))) {
            "while it restarts on this node".into()
        } else if any(|fate| matches!(fate, Fate::Stranded { returns: true, .. })) {
            "until this node returns".into()
        } else if any(awaits_predecessor) {
            "until the StatefulSet's earlier pods are ready".into()
        } else {
            format!("with no end in sight: {}", no_return(world, site))
        };
        let sole = world.snapshot.workload(workload).and_then(|found| found.spec.replicas).is_none_or(|n| n <= 1);
        let who = match exposed.pods {
            1 if sole => "only replica".into(),
            1 => "only ready replica".into(),
            pods => format!("all {pods} replicas are here"),
        };
        found.push(Downtime { workload: workload.clone(), reason: format!("{who}: down {until}") });
    }
    for (victim, winner) in &drained.knocked_out {
        let workload = world.workloads[world.links_of(*victim).workload].0.clone();
        if found.iter().all(|down| down.workload != workload) {
            let winner = world.replicas[*winner].pod.metadata.key();
            found.push(Downtime { workload, reason: format!("may be preempted to make room for {winner}") });
        }
    }
    found
}
