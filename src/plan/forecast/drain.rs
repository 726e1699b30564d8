//! One node's drain and return, played out in the model.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::schedule::Obstacles;
use super::shapes::PodId;
use super::sites::SiteId;
use super::world::{World, is_stuck};
use crate::plan::pdb::bypasses_pdbs;
use crate::plan::{DrainOptions, Loss, Verdict, verdict};

/// What became of a pod.
#[derive(Debug, PartialEq)]
pub enum Fate<'a> {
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
    CameBack(Obstacles<'a>),
    /// It waits for this node, and may not fit on it even then.
    Stranded {
        obstacles: Obstacles<'a>,
        returns: bool,
    },
}

pub struct Case<'a> {
    pub id: PodId,
    pub fate: Fate<'a>,
    pub losses: Vec<Loss>,
    /// Whether its PDB refused it until another pod's replacement was ready.
    pub waited: bool,
}

/// A workload whose ready pods are all on the node.
pub struct Exposed {
    pub pods: usize,
    /// Whether one can move while the others stay.
    pub can_take_turns: bool,
}

pub struct Drained<'a> {
    /// By pod, in the order of their names.
    pub cases: Vec<Case<'a>>,
    /// By workload.
    pub exposed: BTreeMap<usize, Exposed>,
    /// Victims of preemption that were their workload's last ready pod, each with the pod that took its place.
    pub knocked_out: Vec<(PodId, PodId)>,
}

struct Drain<'w, 'a> {
    world: &'w mut World<'a>,
    site: SiteId,
    drained: Drained<'a>,
    /// Replacements with no node yet. A victim of preemption has no case.
    homeless: Vec<(PodId, Option<usize>)>,
}

/// Drains the node and puts it back in service. `listed` are the pods that were there when the hop began, and
/// `unplaced` the replacements that earlier drains left with no node.
pub fn drain<'a>(
    world: &mut World<'a>,
    site: SiteId,
    listed: &[PodId],
    options: &DrainOptions,
    unplaced: &mut Vec<PodId>,
) -> Drained<'a> {
    world.draining = Some(site);
    world.sites.change(site, |site| site.closed = true);
    let mut ids = [listed, &world.sites[site].pods].concat();
    ids.sort_unstable();
    ids.dedup();
    let cases = ids.into_iter().map(|id| open_case(world, site, id, options)).collect();
    let drained = Drained { cases, exposed: BTreeMap::new(), knocked_out: Vec::new() };
    let mut drain = Drain { world, site, drained, homeless: Vec::new() };
    drain.note_exposed();
    // A replacement that becomes ready frees its PDB for the next pod, or gives another the neighbour it needs.
    while drain.evict() | drain.replace() {}
    drain.reopen(unplaced);
    drain.drained
}

fn open_case<'a>(world: &World<'a>, site: SiteId, id: PodId, options: &DrainOptions) -> Case<'a> {
    let pod = world.replicas[id].pod;
    let (fate, losses) = match verdict(world.snapshot, pod, options) {
        Verdict::Stays(why) => (Fate::Stays(why), Vec::new()),
        Verdict::Evict(losses) if is_stuck(world.snapshot, pod) => (Fate::StuckTerminating, losses),
        Verdict::Evict(losses) if pod.is_finished() => (Fate::Finished, losses),
        Verdict::Evict(losses) if pod.is_terminating() => (Fate::Terminating, losses),
        Verdict::Evict(losses) if world.replicas[id].at != Some(site) => (Fate::Preempted, losses),
        Verdict::Evict(losses) if !bypasses_pdbs(pod) && world.links_of(id).pdbs.len() > 1 => (Fate::Ambiguous, losses),
        Verdict::Evict(losses) => (Fate::Held, losses),
    };
    Case { id, fate, losses, waited: false }
}

impl<'a> Drain<'_, 'a> {
    fn note_exposed(&mut self) {
        let mut here: BTreeMap<usize, Vec<PodId>> = BTreeMap::new();
        for case in &self.drained.cases {
            if case.fate == Fate::Held && self.world.replicas[case.id].ready {
                here.entry(self.world.links_of(case.id).workload).or_default().push(case.id);
            }
        }
        for (workload, pods) in here {
            if pods.len() == self.world.workloads[workload].1 {
                let can_take_turns = pods.len() > 1 && pods.iter().any(|id| self.fits_elsewhere(*id));
                self.drained.exposed.insert(workload, Exposed { pods: pods.len(), can_take_turns });
            }
        }
    }

    fn fits_elsewhere(&mut self, id: PodId) -> bool {
        self.world.lift(id);
        let fits = self.world.choose(id).is_ok();
        self.world.put(id, self.site);
        fits
    }

    /// Evicts what the PDBs let go. Pods that are not ready go first, while that costs their PDB nothing.
    fn evict(&mut self) -> bool {
        let mut any = false;
        for ready in [false, true] {
            for (place, case) in self.drained.cases.iter_mut().enumerate() {
                let replica = &self.world.replicas[case.id];
                if case.fate != Fate::Held || replica.ready != ready {
                    continue;
                }
                let guard = self.world.links_of(case.id).pdbs.first().filter(|_| !bypasses_pdbs(replica.pod));
                if guard.is_some_and(|guard| !self.world.guards[*guard].allowance.lets_go(ready)) {
                    case.waited = true;
                    continue;
                }
                self.world.lift(case.id);
                any = true;
                if case.losses.iter().any(|loss| loss.ends_the_pod()) {
                    case.fate = Fate::Lost;
                } else {
                    case.fate = Fate::Stranded { obstacles: Obstacles::new(), returns: false };
                    self.homeless.push((case.id, Some(place)));
                }
            }
        }
        any
    }

    fn replace(&mut self) -> bool {
        let mut queue = std::mem::take(&mut self.homeless);
        queue.sort_by_key(|(id, _)| (Reverse(self.world.replicas[*id].pod.spec.priority), *id));
        let mut any = false;
        for (id, case) in queue {
            let fate = self.schedule(id);
            match fate {
                Fate::Stranded { .. } => self.homeless.push((id, case)),
                _ => any = true,
            }
            if let Some(case) = case {
                self.drained.cases[case].fate = fate;
            }
        }
        any
    }

    fn schedule(&mut self, id: PodId) -> Fate<'a> {
        let obstacles = match self.world.choose(id) {
            Ok(site) => {
                self.world.put(id, site);
                return Fate::Moved;
            }
            Err(obstacles) => obstacles,
        };
        if self.world.tolerates_cordon(id) && self.world.fits_on(id, self.site) {
            self.world.put(id, self.site);
            return Fate::CameBack(obstacles);
        }
        let Some((site, victims)) = self.world.preempt(id) else {
            return Fate::Stranded { obstacles, returns: false };
        };
        self.world.put(id, site);
        for victim in &victims {
            let replica = &self.world.replicas[*victim];
            if replica.ready && self.world.workloads[self.world.links_of(*victim).workload].1 == 0 {
                self.drained.knocked_out.push((*victim, id));
            }
            if replica.pod.metadata.controller().is_some() && !replica.pod.is_terminating() {
                self.homeless.push((*victim, None));
            }
        }
        Fate::MovedByPreempting(victims)
    }

    fn reopen(&mut self, unplaced: &mut Vec<PodId>) {
        let (world, site) = (&mut *self.world, self.site);
        world.draining = None;
        world.sites.change(site, |site| (site.closed, site.avoided) = (false, false));
        let mut queue = std::mem::take(&mut self.homeless);
        // One may need another to be back first.
        let mut before = usize::MAX;
        while queue.len() < before {
            before = queue.len();
            queue.retain(|(id, case)| {
                let Some(to) = world.fits_on(*id, site).then_some(site).or_else(|| world.choose(*id).ok()) else {
                    return true;
                };
                world.put(*id, to);
                if let Some(Fate::Stranded { returns, .. }) = case.map(|case| &mut self.drained.cases[case].fate) {
                    *returns = true;
                }
                false
            });
        }
        unplaced.retain(|id| {
            let fits = world.fits_on(*id, site);
            if fits {
                world.put(*id, site);
            }
            !fits
        });
        unplaced.extend(queue.into_iter().map(|(id, _)| id));
    }
}
