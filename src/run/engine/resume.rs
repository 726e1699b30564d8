//! Taking up a run again: what has changed meanwhile, and where it goes on from.

use super::volatile::Recheck;
use super::{Memory, Parked, Record, RunState, StepState, TaskStatus};
use crate::checks::Diagnosis;
use crate::model::Snapshot;
use crate::run::{ClusterChange, Ending};

const MOST_CHANGES: usize = 20;

impl RunState {
    /// `tasks_out_of_sight` says that the run was another operator's, on a machine whose tasks cannot be seen from
    /// here.
    pub fn resume(mut record: Record, tasks_out_of_sight: bool) -> Self {
        if record.is_at_rest() {
            record.request.leave_out.retain(|node| !record.parked.contains_key(node));
            record.parked.values_mut().for_each(|parked| *parked = Parked::Due);
        }
        // An end that was recorded, and whose Lease was not given up, is gone through once more.
        let ending = record
            .ending
            .take()
            .filter(|ending| matches!(ending, Ending::Finished | Ending::Abandoned | Ending::HopDone));
        record.closing =
            ending.or(record.closing.filter(|closing| !matches!(closing, Ending::Stopped(_) | Ending::Paused(_))));
        record.stopping = false;
        record.is_out_of_time = false;
        let held_before = record.held.take().is_some();
        if let Some(current) = &mut record.current {
            match current.at {
                StepState::Task(_) if tasks_out_of_sight && current.is_approved() => current.task = TaskStatus::Started,
                // Someone may have uncordoned the node.
                StepState::Drain | StepState::Detach => current.at = StepState::Cordon,
                // That the node was sound has expired.
                StepState::Uncordon => current.at = StepState::Verify,
                StepState::Isolate if held_before => current.at = StepState::Verify,
                StepState::PutBack if current.route().contains(&StepState::Return) => current.at = StepState::Return,
                StepState::FinalCheck if current.route().contains(&StepState::Soak) && held_before => {
                    current.at = StepState::Soak
                }
                _ => {}
            }
        }
        // An approval prompt's dry run is not kept, so the step is taken up afresh.
        record.current.take_if(|current| !current.is_approved());
        Self { record, memory: Memory { held_before, recheck: Recheck::Due, ..Memory::default() } }
    }
}

/// How the cluster differs from what the record expects.
pub fn changes(record: &Record, snapshot: &Snapshot, diagnosis: &Diagnosis) -> Vec<ClusterChange> {
    let mut changes = Vec::new();
    if let Some((current, name)) =
        record.current.as_ref().and_then(|current| Some((current, current.step.node.as_ref()?)))
    {
        match current.own_node(snapshot) {
            None if current.successor.is_none() => changes.push(ClusterChange::NodeDeleted(name.name.clone())),
            None => {}
            Some(node) => {
                let should_be_out =
                    current.step.drains && current.at != StepState::Cordon && current.has_reached(StepState::Cordon);
                if should_be_out && !current.has_reached(StepState::Uncordon) && !node.is_cordoned() {
                    changes.push(ClusterChange::NodeUncordoned(name.name.clone()));
                }
                let version = &node.status.node_info.kubelet_version;
                if *version != name.from {
                    changes.push(ClusterChange::VersionChanged {
                        node: name.name.clone(),
                        from: name.from.clone(),
                        to: version.clone(),
                    });
                }
            }
        }
    }
    let joined =
        snapshot.nodes.iter().filter(|node| node.metadata.creation_timestamp > Some(record.hop.armed_in_cluster));
    changes.extend(joined.map(|node| ClusterChange::NodeJoined(node.name().clone())));
    let worse = diagnosis.faults.iter().filter(|fault| record.baseline.is_worse(fault));
    changes.extend(
        worse.map(|fault| ClusterChange::NewFault { severity: fault.severity, summary: fault.summary.to_string() }),
    );
    if changes.len() > MOST_CHANGES {
        let more = changes.drain(MOST_CHANGES..).count();
        changes.push(ClusterChange::More(more));
    }
    changes
}
