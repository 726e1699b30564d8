//! The ways past a PDB that allows no eviction. None is offered that someone else would undo.

use serde_json::{Value, json};

use crate::checks::context::CheckContext;
use crate::checks::{Edit, Remedy, keeper};
use crate::model::{ObjectRef, Pod, PodDisruptionBudget, Relief, ReliefWay};

/// A lasting patch that lets one pod go. `maxUnavailable` allows nothing unless a controller can count the pods.
pub fn loosening(cx: &CheckContext, pdb: &PodDisruptionBudget, pods: &[&Pod]) -> Value {
    let can_be_counted =
        |pod: &&Pod| matches!(cx.workload_of(pod).kind.as_str(), "Deployment" | "StatefulSet" | "ReplicaSet");
    match !pods.iter().all(can_be_counted) && pdb.spec.min_available.as_ref().is_some_and(Value::is_number) {
        true => json!({"spec": {"minAvailable": pdb.status.expected_pods - 1}}),
        false => json!({"spec": {"minAvailable": null, "maxUnavailable": 1}}),
    }
}

/// The gentlest first. `workload` is given if the PDB covers all of it, and would count a further replica.
pub fn all(cx: &CheckContext, pdb: &PodDisruptionBudget, workload: Option<&ObjectRef>, pods: &[&Pod]) -> Vec<Remedy> {
    let subject = ObjectRef::new("PodDisruptionBudget", &pdb.metadata);
    let relief = |way, uid| Edit::Ease(Relief { pdb: pdb.metadata.key(), way, uid, node: None });
    let (mut temporary, mut lasting) = (Vec::new(), Vec::new());

    // A volume, or the strategy Recreate, says that two must not run at once. A StatefulSet would keep its new claim.
    let deployment = workload.filter(|it| it.kind == "Deployment" && keeper::can_scale(cx, it));
    let deployment = deployment.and_then(|it| Some((it, cx.workload(it)?))).filter(|(_, it)| {
        it.spec.strategy.r#type != "Recreate" && pods.iter().all(|pod| pod.spec.claims().next().is_none())
    });
    if let Some((workload, deployment)) = deployment
        && let Some(replicas) =
            deployment.spec.replicas.filter(|it| i64::from(*it) == i64::from(pdb.status.desired_healthy))
    {
        let caution = "Be sure that it can run one replica more.";
        let way = ReliefWay::AddReplica { deployment: workload.name.clone() };
        let edit = relief(way, deployment.metadata.uid.clone());
        temporary.push(
            Remedy::new(cx, format!("Add a replica to {workload} for the drain"), workload, edit).caution(caution),
        );
        let edit = Edit::Patch(json!({"spec": {"replicas": replicas + 1}}));
        lasting.push(Remedy::new(cx, format!("Add a replica to {workload} for good"), workload, edit).caution(caution));
    }

    if !keeper::is_reconciled(cx, &subject) {
        let caution = match pdb.status.expected_pods {
            _ if pods.iter().any(|pod| pod.metadata.controller().is_none()) => {
                "A pod of it has no controller, so its eviction ends it for good.".into()
            }
            1 => "It has one pod, so it is down from the eviction until the replacement is ready.".into(),
            pods => format!("Its owner asked for all {pods} pods at all times, and a drain then leaves {}.", pods - 1),
        };
        let edit = relief(ReliefWay::Loosen, pdb.metadata.uid.clone());
        temporary
            .push(Remedy::new(cx, format!("Loosen PDB {subject} for the drain"), &subject, edit).caution(&caution));
        let edit = Edit::Patch(loosening(cx, pdb, pods));
        lasting.push(Remedy::new(cx, format!("Loosen PDB {subject} for good"), &subject, edit).caution(caution));
    }
    [temporary, lasting].concat()
}
