//! Forecasting drains for which the operator has agreed to a way past a PDB.

use serde_json::json;

use super::{NodePlan, Outcome};
use crate::model::{Object, ObjectRef, PdbStatus, Relief, ReliefWay, Snapshot, Text};

pub struct Eased {
    /// With each of those PDBs letting one pod go.
    pub snapshot: Snapshot,
    /// The workloads that keep a ready pod, since one is added first.
    scaled: Vec<ObjectRef>,
}

impl Eased {
    /// For one node's drain, or with `None` for all of them.
    pub fn new(snapshot: &Snapshot, reliefs: &[Relief], node: Option<&Text>) -> Self {
        let mut eased = Self { snapshot: snapshot.clone(), scaled: Vec::new() };
        for relief in reliefs {
            let pdb =
                snapshot.pdbs.get(&relief.pdb).filter(|pdb| pdb.allows_none() && relief.covers(snapshot, pdb, node));
            let Some(mut pdb) = pdb.cloned() else { continue };
            let desired_healthy = pdb.status.expected_pods - 1;
            let disruptions_allowed = (pdb.status.current_healthy - desired_healthy).max(0);
            (pdb.spec.min_available, pdb.spec.max_unavailable) = (Some(json!(desired_healthy)), None);
            pdb.status = PdbStatus { desired_healthy, disruptions_allowed, ..pdb.status };
            eased.snapshot.apply(Object::PodDisruptionBudget(pdb));
            eased.scaled.extend(matches!(relief.way, ReliefWay::AddReplica { .. }).then(|| relief.object()));
        }
        eased
    }

    /// For a forecast that was made from [`Self::snapshot`].
    pub fn correct(&self, node: &mut NodePlan) {
        node.downtime.retain(|downtime| !self.scaled.contains(&downtime.workload));
        for pod in node.pods.iter_mut().filter(|pod| self.scaled.contains(&pod.workload)) {
            match pod.outcome {
                Outcome::Moves => pod.reason = "after a replica that is added for this drain is ready".into(),
                Outcome::Stranded => {
                    pod.outcome = Outcome::Blocked;
                    pod.reason = "no other node has room for the replica that is to be added".into();
                }
                _ => {}
            }
        }
    }
}
