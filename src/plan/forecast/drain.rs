//! One node's drain and return, played out in the model.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::fit::FilterFailures;
use super::nodes::NodeId;
use super::pod_templates::PodId;
use super::simulation::{SimCluster, is_stuck};
use super::unplaced::Unplaced;
use crate::plan::pdb::bypasses_pdbs;
use crate::plan::{DrainOptions, DrainVerdict, Loss, verdict};

/// What became of a pod.
#[derive(Debug, PartialEq)]
pub enum PodFate<'a> {
    Stays(&'static str),
    Finished,
    Terminating,
    StuckTerminating,
    /// It left in an earlier drain, to make room for a pod of higher priority.
    Preempted,
    /// Its PDB refuses it.
    Held,
    /// More than one PDB covers it.
    Ambiguous,
    Lost,
    Moved,
    MovedByPreempting(Vec<PodId>),
    /// It fits nowhere else and tolerates the cordon.
    CameBack(FilterFailures<'a>),
    /// It waits for this node, and may not fit on it even then.
    Stranded {
        obstacles: FilterFailures<'a>,
        returns: bool,
    },
}

pub struct DrainedPod<'a> {
    pub id: PodId,
    pub fate: PodFate<'a>,
    pub losses: Vec<Loss>,
    /// Whether its PDB refused it until another pod's replacement was ready.
    pub waited: bool,
}

/// A workload whose ready pods are all on the node.
pub struct SingleNodeWorkload {
    pub pods: usize,
    /// Whether one can move while the others stay.
    pub can_take_turns: bool,
}

pub struct Drained<'a> {
    /// By pod, in the order of their names.
    pub results: Vec<DrainedPod<'a>>,
    /// By workload.
    pub exposed: BTreeMap<usize, SingleNodeWorkload>,
    /// Victims of preemption that were their workload's last ready pod, each with the pod that took its place.
    pub knocked_out: Vec<(PodId, PodId)>,
}

struct Drain<'w, 'a> {
    sim: &'w mut SimCluster<'a>,
    node: NodeId,
    drained: Drained<'a>,
    /// Replacements with no node yet. A victim of preemption has no entry among the results.
    homeless: Vec<(PodId, Option<usize>)>,
}

/// Drains the node and puts it back in service. `listed` are the pods that were there when the hop began, and
/// `unplaced` the replacements that earlier drains left with no node.
pub fn drain<'a>(
    sim: &mut SimCluster<'a>,
    node: NodeId,
    listed: &[PodId],
    options: &DrainOptions,
    unplaced: &mut Unplaced,
) -> Drained<'a> {
    sim.draining = Some(node);
    sim.nodes.change(node, |node| node.closed = true);
    let mut ids = [listed, &sim.nodes[node].pods].concat();
    ids.sort_unstable();
    ids.dedup();
    let results = ids.into_iter().map(|id| first_result(sim, node, id, options)).collect();
    let drained = Drained { results, exposed: BTreeMap::new(), knocked_out: Vec::new() };
    let mut drain = Drain { sim, node, drained, homeless: Vec::new() };
    drain.note_exposed();
    // A replacement that becomes ready frees its PDB for the next pod, or gives another the neighbour it needs.
    while drain.evict() | drain.replace() {}
    drain.reopen(unplaced);
    drain.drained
}

fn first_result<'a>(sim: &SimCluster<'a>, node: NodeId, id: PodId, options: &DrainOptions) -> DrainedPod<'a> {
    let pod = sim.replicas[id].pod;
    let (fate, losses) = match verdict(sim.snapshot, pod, options) {
        DrainVerdict::Stays(why) => (PodFate::Stays(why), Vec::new()),
        DrainVerdict::Evict(losses) if is_stuck(sim.snapshot, pod) => (PodFate::StuckTerminating, losses),
        DrainVerdict::Evict(losses) if pod.is_finished() => (PodFate::Finished, losses),
        DrainVerdict::Evict(losses) if pod.is_terminating() => (PodFate::Terminating, losses),
        DrainVerdict::Evict(losses) if sim.replicas[id].at != Some(node) => (PodFate::Preempted, losses),
        DrainVerdict::Evict(losses) if !bypasses_pdbs(pod) && sim.links_of(id).pdbs.len() > 1 => {
            (PodFate::Ambiguous, losses)
        }
        DrainVerdict::Evict(losses) => (PodFate::Held, losses),
    };
    DrainedPod { id, fate, losses, waited: false }
}

impl<'a> Drain<'_, 'a> {
    fn note_exposed(&mut self) {
        let mut here: BTreeMap<usize, Vec<PodId>> = BTreeMap::new();
        for result in &self.drained.results {
            if result.fate == PodFate::Held && self.sim.replicas[result.id].ready {
                here.entry(self.sim.links_of(result.id).workload).or_default().push(result.id);
            }
        }
        for (workload, pods) in here {
            if pods.len() == self.sim.workloads[workload].1 {
                let can_take_turns = pods.len() > 1 && pods.iter().any(|id| self.fits_elsewhere(*id));
                self.drained.exposed.insert(workload, SingleNodeWorkload { pods: pods.len(), can_take_turns });
            }
        }
    }

    fn fits_elsewhere(&mut self, id: PodId) -> bool {
        self.sim.lift(id);
        let fits = self.sim.choose(id).is_ok();
        self.sim.put(id, self.node);
        fits
    }

    /// Evicts what the PDBs let go. Pods that are not ready go first, while that costs their PDB nothing.
    fn evict(&mut self) -> bool {
        let mut any = false;
        for ready in [false, true] {
            for (place, result) in self.drained.results.iter_mut().enumerate() {
                let replica = &self.sim.replicas[result.id];
                if result.fate != PodFate::Held || replica.ready != ready {
                    continue;
                }
                let guard = self.sim.links_of(result.id).pdbs.first().filter(|_| !bypasses_pdbs(replica.pod));
                if guard.is_some_and(|guard| !self.sim.pdbs[*guard].allowance.lets_go(ready)) {
                    result.waited = true;
                    continue;
                }
                self.sim.lift(result.id);
                any = true;
                if result.losses.iter().any(|loss| loss.ends_the_pod()) {
                    result.fate = PodFate::Lost;
                } else {
                    result.fate = PodFate::Stranded { obstacles: FilterFailures::new(), returns: false };
                    self.homeless.push((result.id, Some(place)));
                }
            }
        }
        any
    }

    fn replace(&mut self) -> bool {
        let mut queue = std::mem::take(&mut self.homeless);
        queue.sort_by_key(|(id, _)| (Reverse(self.sim.replicas[*id].pod.spec.priority), *id));
        let mut any = false;
        for (id, result) in queue {
            let fate = self.schedule(id);
            match fate {
                PodFate::Stranded { .. } => self.homeless.push((id, result)),
                _ => any = true,
            }
            if let Some(result) = result {
                self.drained.results[result].fate = fate;
            }
        }
        any
    }

    fn schedule(&mut self, id: PodId) -> PodFate<'a> {
        let obstacles = match self.sim.choose(id) {
            Ok(node) => {
                self.sim.put(id, node);
                return PodFate::Moved;
            }
            Err(obstacles) => obstacles,
        };
        if self.sim.tolerates_cordon(id) && self.sim.fits_on(id, self.node) {
            self.sim.put(id, self.node);
            return PodFate::CameBack(obstacles);
        }
        let Some((node, victims)) = self.sim.preempt(id) else {
            return PodFate::Stranded { obstacles, returns: false };
        };
        self.sim.put(id, node);
        for victim in &victims {
            let replica = &self.sim.replicas[*victim];
            if replica.ready && self.sim.workloads[self.sim.links_of(*victim).workload].1 == 0 {
                self.drained.knocked_out.push((*victim, id));
            }
            if replica.pod.metadata.controller().is_some() && !replica.pod.is_terminating() {
                self.homeless.push((*victim, None));
            }
        }
        PodFate::MovedByPreempting(victims)
    }

    fn reopen(&mut self, unplaced: &mut Unplaced) {
        let (sim, node) = (&mut *self.sim, self.node);
        sim.draining = None;
        sim.nodes.change(node, |node| (node.closed, node.avoided) = (false, false));
        let mut queue = std::mem::take(&mut self.homeless);
        // One may need another to be back first.
        let mut before = usize::MAX;
        while queue.len() < before {
            before = queue.len();
            queue.retain(|(id, result)| {
                let Some(to) = sim.fits_on(*id, node).then_some(node).or_else(|| sim.choose(*id).ok()) else {
                    return true;
                };
                sim.put(*id, to);
                if let Some(PodFate::Stranded { returns, .. }) =
                    result.map(|result| &mut self.drained.results[result].fate)
                {
                    *returns = true;
                }
                false
            });
        }
        unplaced.try_on(sim, node);
        queue.into_iter().for_each(|(id, _)| unplaced.add(sim, id));
    }
}
