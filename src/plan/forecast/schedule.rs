//! Finding a node for a replacement.

use std::rc::Rc;

use super::fit::{FilterFailure, FilterFailures, Fit};
use super::nodes::{NodeFilter, NodeId};
use super::pod_templates::PodId;
use super::shortlists::is_few;
use super::simulation::{Rules, SimCluster};

/// Preemption has to look at each pod of a node, so of many eligible nodes it tries only this many.
const PREEMPTION_TRIES: usize = 100;

/// The nodes that an affinity to other pods leaves, where those are few.
fn beside_wanted_pods(fit: &mut Fit, rules: &Rules) -> Option<Vec<NodeId>> {
    let (counter, all) = (fit.host_limits().find(|limit| limit.least > 0)?.counter, &fit.sim.nodes);
    if !is_few(counter.counts.len(), all.all().len()) {
        return None;
    }
    let beside = counter.counts.keys().flat_map(|domain| &counter.topology.members[*domain]).copied();
    let nodes = Vec::from_iter(beside.filter(|node| !all[*node].closed && rules.eligible.has(*node)));
    fit.obstacles.extend(nodes.is_empty().then_some(FilterFailure::Affinity));
    Some(nodes)
}

impl<'a> SimCluster<'a> {
    fn rules_of(&mut self, id: PodId) -> Rc<Rules> {
        self.rules(self.replicas[id].template)
    }

    /// Unless its policy is `Parallel`, a StatefulSet makes a pod only once all those before it are ready. These are
    /// not, the first first.
    pub fn predecessors(&self, id: PodId) -> impl DoubleEndedIterator<Item = PodId> {
        let number = self.links_of(id).workload;
        let (workload, ready) = &self.workloads[number];
        let is_ordered = || {
            let spec = self.snapshot.workload(workload).map(|set| &set.spec);
            spec.is_some_and(|it| {
                it.pod_management_policy != "Parallel" && ready + 1 < it.replicas.unwrap_or(1) as usize
            })
        };
        let own = self.replicas[id].ordinal.filter(|_| is_ordered()).unwrap_or(0);
        self.away.range((number, 0, 0)..(number, own, 0)).map(|(.., id)| *id)
    }

    /// The open node that the pod would go to, or what keeps it off each.
    pub fn choose(&mut self, id: PodId) -> Result<NodeId, FilterFailures<'a>> {
        if let Some(first) = self.predecessors(id).next() {
            return Err([FilterFailure::Predecessor(&self.replicas[first].pod.metadata.name)].into());
        }
        let (rules, mut shortlists) = (self.rules_of(id), std::mem::take(&mut self.shortlists));
        let (mut fit, mut best) = (Fit::new(self, id, &rules), None);
        if let Some(nodes) =
            beside_wanted_pods(&mut fit, &rules).or_else(|| shortlists.nodes_for(&mut fit, &rules.eligible))
        {
            let open = nodes.into_iter().filter(|node| !self.nodes[*node].closed);
            best = open.filter(|node| fit.accepts(*node)).map(|node| self.nodes.rank(node)).min();
        } else {
            for (zone_tree, sample) in &rules.eligible.zone_trees {
                match fit.limits.iter().find(|limit| limit.closes_zone(*sample)) {
                    Some(limit) => drop(fit.obstacles.insert(limit.obstacle)),
                    None => self.nodes.search(*zone_tree, &fit.demand.amounts, &mut fit, &mut best),
                }
            }
            shortlists.learn(&fit, &rules.eligible);
        }
        let obstacles = fit.obstacles;
        self.shortlists = shortlists;
        best.map(|rank| rank.node).ok_or_else(|| {
            let no_other = rules.eligible.members.iter().all(|node| self.nodes[*node].closed);
            match no_other {
                true => {
                    [FilterFailure::EligibleNodes(rules.eligible.narrowed_by.unwrap_or("the other nodes are cordoned"))]
                        .into()
                }
                false => obstacles,
            }
        })
    }

    /// Whether the pod could go to this node, were it open.
    pub fn fits_on(&mut self, id: PodId, node: NodeId) -> bool {
        let rules = self.rules_of(id);
        rules.eligible.has(node)
            && Fit::new(self, id, &rules).obstacle(node).is_none()
            && self.predecessors(id).next().is_none()
    }

    pub fn tolerates_cordon(&mut self, id: PodId) -> bool {
        self.rules_of(id).eligible.tolerates_cordon
    }

    /// Takes pods of lower priority off a node so that this one fits there, and tells which node and which pods.
    pub fn preempt(&mut self, id: PodId) -> Option<(NodeId, Vec<PodId>)> {
        let spec = &self.replicas[id].pod.spec;
        if spec.priority <= self.lowest_priority || spec.preemption_policy == "Never" {
            return None;
        }
        let rules = self.rules_of(id);
        for node in rules.eligible.round_from(id).take(PREEMPTION_TRIES) {
            let weaker = |other: &PodId| {
                let pod = self.replicas[*other].pod;
                pod.spec.priority < spec.priority && !pod.is_static()
            };
            let mut victims: Vec<PodId> = self.nodes[node].pods.iter().copied().filter(weaker).collect();
            if self.nodes[node].closed || victims.is_empty() || !self.would_free_enough(id, node, &victims) {
                continue;
            }
            victims.sort_by_key(|victim| (std::cmp::Reverse(self.replicas[*victim].pod.spec.priority), *victim));
            victims.iter().for_each(|victim| self.lift(*victim));
            let fits = self.fits_on(id, node);
            // As many as can be are spared, the most important first.
            victims.retain(|victim| {
                self.put(*victim, node);
                let in_the_way = fits && !self.fits_on(id, node);
                if in_the_way {
                    self.lift(*victim);
                }
                in_the_way
            });
            if fits {
                return Some((node, victims));
            }
        }
        None
    }

    fn would_free_enough(&self, id: PodId, node: NodeId, victims: &[PodId]) -> bool {
        let amounts = |id: PodId| &self.templates.all[self.replicas[id].template].demand.amounts;
        let mut free = self.nodes[node].free.clone();
        victims.iter().for_each(|victim| free.add(amounts(*victim)));
        free.lacks(amounts(id)).is_none()
    }
}
