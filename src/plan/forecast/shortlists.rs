//! What a long search has learnt. Where a rule keeps a pod off nearly every node, each replica would look at them all.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::demand::HostPort;
use super::eligible_nodes::EligibleNodes;
use super::fit::{FilterFailure, FilterFailures, Fit};
use super::nodes::NodeId;
use super::topology_counts::CounterId;

/// Up to this many nodes are looked at one by one without a second thought.
pub const FEW: usize = 32;

/// The rules that tell the nodes of one zone apart by their pods. Pods that have the same share a shortlist.
#[derive(PartialEq, Eq, Hash)]
struct HostRules<'a> {
    eligible: *const EligibleNodes,
    limits: Vec<(CounterId, FilterFailure<'a>, i32, i32)>,
    ports: Vec<HostPort<'a>>,
}

impl<'a> HostRules<'a> {
    fn of(fit: &Fit<'_, 'a>, eligible: &Rc<EligibleNodes>) -> Self {
        let limits = fit.host_limits().map(|limit| (limit.id, limit.obstacle, limit.least, limit.most));
        Self { eligible: Rc::as_ptr(eligible), limits: limits.collect(), ports: fit.demand.ports.clone() }
    }
}

#[derive(Default)]
struct Shortlist<'a> {
    /// The rules keep the pod off every other node, until a pod comes or goes there.
    nodes: BTreeSet<NodeId>,
    obstacles: FilterFailures<'a>,
    changes_seen: usize,
}

impl<'a> Shortlist<'a> {
    /// Says whether it is still short enough to be worth having.
    fn sift(&mut self, fit: &Fit<'_, 'a>, eligible: &EligibleNodes) -> bool {
        self.changes_seen = fit.sim.nodes.changes().len();
        self.nodes.retain(|node| {
            let obstacle = fit.host_obstacle(*node).filter(|_| !fit.sim.nodes[*node].closed);
            self.obstacles.extend(obstacle);
            obstacle.is_none()
        });
        is_few(self.nodes.len(), eligible.members.len())
    }
}

/// With more than that among `of`, a search soon meets one.
pub fn is_few(nodes: usize, of: usize) -> bool {
    nodes <= FEW.max(of.isqrt())
}

#[derive(Default)]
pub struct Shortlists<'a>(HashMap<HostRules<'a>, Shortlist<'a>>);

impl<'a> Shortlists<'a> {
    /// The only nodes that may do, if that is known. `fit` hears what is wrong with the others.
    pub fn nodes_for(&mut self, fit: &mut Fit<'_, 'a>, eligible: &Rc<EligibleNodes>) -> Option<Vec<NodeId>> {
        if self.0.is_empty() {
            return None;
        }
        let (rules, mut list) = self.0.remove_entry(&HostRules::of(fit, eligible))?;
        let changed =
            fit.sim.nodes.changes().get(list.changes_seen..).filter(|it| it.len() < 4 * eligible.members.len())?;
        for node in changed {
            let neighbours = fit.host_limits().flat_map(|limit| limit.counter.topology.beside(*node));
            list.nodes.extend(neighbours.chain([node]).filter(|node| eligible.has(**node)));
        }
        if !list.sift(fit, eligible) {
            return None;
        }
        fit.obstacles.extend(&list.obstacles);
        let nodes = list.nodes.iter().copied().collect();
        self.0.insert(rules, list);
        Some(nodes)
    }

    /// After a search. The look at every node costs no more than sixteen such searches.
    pub fn learn(&mut self, fit: &Fit<'_, 'a>, eligible: &Rc<EligibleNodes>) {
        if fit.tried > FEW.max(eligible.members.len() / 16) {
            let mut list = Shortlist { nodes: eligible.members.iter().copied().collect(), ..Shortlist::default() };
            if list.sift(fit, eligible) {
                self.0.insert(HostRules::of(fit, eligible), list);
            }
        }
    }
}
