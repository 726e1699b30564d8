//! Finding a node for a replacement, by the default scheduler's filters.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use super::demand::Demand;
use super::nodes::{NodeFilter, NodeId};
use super::pod_templates::PodId;
use super::simulation::{Rules, SimCluster, SpreadRule};
use super::topology_counts::{CounterId, TopologyCounter};
use crate::model::Pod;

/// Preemption has to look at each pod of a node, so of many eligible nodes it tries only this many.
const PREEMPTION_TRIES: usize = 100;

/// Why a node was passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FilterFailure<'a> {
    /// The replacement is not even made until this pod is ready.
    Predecessor(&'a str),
    EligibleNodes(&'static str),
    Affinity,
    AntiAffinity,
    Repelled,
    Spread,
    Port(u16),
    Short(&'a str),
}

impl fmt::Display for FilterFailure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Predecessor(name) => write!(f, "its StatefulSet makes no replacement until {name} is ready"),
            Self::EligibleNodes(why) => f.write_str(why),
            Self::Affinity => f.write_str("its pod affinity is not met"),
            Self::AntiAffinity => f.write_str("its anti-affinity keeps it off"),
            Self::Repelled => f.write_str("another pod's anti-affinity keeps it off"),
            Self::Spread => f.write_str("its topology spread would be broken"),
            Self::Port(port) => write!(f, "host port {port} is taken"),
            Self::Short("pods") => f.write_str("no room for more pods"),
            Self::Short(resource) => write!(f, "not enough {resource}"),
        }
    }
}

pub type FilterFailures<'a> = BTreeSet<FilterFailure<'a>>;

/// A rule about other pods, as it stands at one moment.
struct CountLimit<'w> {
    counter: &'w TopologyCounter,
    obstacle: FilterFailure<'static>,
    least: i32,
    most: i32,
    /// Pods on the cordoned node that a spread constraint does not count, by that node.
    uncounted: Option<(NodeId, i32)>,
}

impl CountLimit<'_> {
    fn allows(&self, node: NodeId) -> bool {
        let topology = &self.counter.topology;
        let Some(count) = self.counter.beside(node) else {
            return matches!(self.obstacle, FilterFailure::AntiAffinity | FilterFailure::Repelled);
        };
        let uncounted = self.uncounted.filter(|(cordoned, _)| topology.domain(*cordoned) == topology.domain(node));
        (self.least..=self.most).contains(&(count - uncounted.map_or(0, |(_, pods)| pods)))
    }

    /// Whether it rules out the node's whole zone.
    fn closes_zone(&self, node: NodeId) -> bool {
        self.counter.topology.zonal && self.counter.topology.domain(node).is_some() && !self.allows(node)
    }
}

struct Fit<'w, 'a> {
    sim: &'w SimCluster<'a>,
    demand: &'w Demand<'a>,
    limits: Vec<CountLimit<'w>>,
    obstacles: FilterFailures<'a>,
}

impl<'w, 'a> Fit<'w, 'a> {
    fn new(sim: &'w SimCluster<'a>, id: PodId, rules: &Rules) -> Self {
        let counters = &sim.counters.all;
        let limit = |counter: &CounterId, obstacle, least, most| CountLimit {
            counter: &counters[*counter],
            obstacle,
            least,
            most,
            uncounted: None,
        };
        let first = rules.draws_itself && rules.affinity.iter().all(|counter| counters[*counter].counts.is_empty());
        let limits =
            (rules.affinity.iter().map(|counter| limit(counter, FilterFailure::Affinity, (!first).into(), i32::MAX)))
                .chain(rules.anti_affinity.iter().map(|counter| limit(counter, FilterFailure::AntiAffinity, 0, 0)))
                .chain(sim.links_of(id).repelled_by.iter().map(|counter| limit(counter, FilterFailure::Repelled, 0, 0)))
                .chain(rules.spread.iter().map(|rule| spread_bound(sim, rule)));
        let demand = &sim.templates.all[sim.replicas[id].template].demand;
        Self { sim, demand, limits: limits.collect(), obstacles: FilterFailures::new() }
    }

    fn obstacle(&self, node: NodeId) -> Option<FilterFailure<'a>> {
        let here = &self.sim.nodes[node];
        (self.limits.iter().find(|limit| !limit.allows(node)).map(|limit| limit.obstacle))
            .or_else(|| here.port_taken(self.demand).map(FilterFailure::Port))
            .or_else(|| here.free.lacks(&self.demand.amounts).map(FilterFailure::Short))
    }

    /// The few nodes that an affinity to other pods leaves, where that is narrower than a zone.
    fn beside_wanted_pods(&self) -> Option<Vec<NodeId>> {
        let counter = self.limits.iter().find(|limit| limit.least > 0 && !limit.counter.topology.zonal)?.counter;
        Some(counter.counts.keys().flat_map(|domain| &counter.topology.members[*domain]).copied().collect())
    }
}

impl NodeFilter for Fit<'_, '_> {
    fn accepts(&mut self, node: NodeId) -> bool {
        self.obstacle(node).map(|obstacle| self.obstacles.insert(obstacle)).is_none()
    }

    fn finds_short_of(&mut self, resource: &'static str) {
        self.obstacles.insert(FilterFailure::Short(resource));
    }
}

fn spread_bound<'w>(sim: &'w SimCluster, rule: &SpreadRule) -> CountLimit<'w> {
    let counter = &sim.counters.all[rule.counter];
    let topology = &counter.topology;
    let cordoned = sim.draining.filter(|node| rule.leaves_out_cordoned && topology.domain(*node).is_some());
    let uncounted = cordoned.map(|node| {
        let counted = sim.nodes[node].pods.iter().filter(|id| sim.links_of(**id).counters.contains(&rule.counter));
        (node, i32::try_from(counted.count()).unwrap_or(i32::MAX))
    });
    let thinned = cordoned.and_then(|node| topology.domain(node));
    let vanished = thinned.filter(|domain| topology.members[*domain].len() == 1);
    let domains = topology.members.len() - usize::from(vanished.is_some());
    let occupied =
        counter.counts.len() - usize::from(vanished.is_some_and(|domain| counter.counts.contains_key(&domain)));
    let emptiest = if occupied < domains || domains < rule.min_domains {
        0
    } else {
        let less = |domain| uncounted.filter(|_| thinned == Some(domain)).map_or(0, |(_, pods)| pods);
        let counts = counter.counts.iter().filter(|(domain, _)| vanished != Some(**domain));
        counts.map(|(domain, count)| count - less(*domain)).min().unwrap_or(0)
    };
    CountLimit {
        counter,
        obstacle: FilterFailure::Spread,
        least: 0,
        most: emptiest.saturating_add(rule.headroom),
        uncounted,
    }
}

impl<'a> SimCluster<'a> {
    fn rules_of(&mut self, id: PodId) -> Rc<Rules> {
        self.rules(self.replicas[id].template)
    }

    /// Unless its policy is `Parallel`, a StatefulSet makes a pod only once all those before it are ready.
    fn awaited_predecessor(&self, id: PodId) -> Option<&'a str> {
        let (workload, ready) = &self.workloads[self.links_of(id).workload];
        let set = Some(workload).filter(|it| it.kind == "StatefulSet").and_then(|it| self.snapshot.workload(it))?;
        if set.spec.pod_management_policy == "Parallel" || ready + 1 >= set.spec.replicas.unwrap_or(1) as usize {
            return None;
        }
        let ordinal = |pod: &Pod| pod.metadata.name.rsplit_once('-')?.1.parse::<u32>().ok();
        let own = ordinal(self.replicas[id].pod)?;
        let is_away = |pod: &Pod| {
            self.find(pod).is_some_and(|other| !self.replicas[other].ready || self.replicas[other].at.is_none())
        };
        let before = |pod: &&Pod| ordinal(pod).is_some_and(|other| other < own) && !pod.is_terminating();
        let awaited = self.snapshot.pods_of(workload).into_iter().filter(before).find(|pod| is_away(pod))?;
        Some(awaited.metadata.name.as_str())
    }

    /// The open node that the pod would go to, or what keeps it off each.
    pub fn choose(&mut self, id: PodId) -> Result<NodeId, FilterFailures<'a>> {
        if let Some(name) = self.awaited_predecessor(id) {
            return Err([FilterFailure::Predecessor(name)].into());
        }
        let rules = self.rules_of(id);
        let (mut fit, mut best) = (Fit::new(self, id, &rules), None);
        if let Some(mut nodes) = fit.beside_wanted_pods() {
            nodes.retain(|node| !self.nodes[*node].closed && rules.eligible.has(*node));
            fit.obstacles.extend(nodes.is_empty().then_some(FilterFailure::Affinity));
            best = nodes.into_iter().filter(|node| fit.accepts(*node)).map(|node| self.nodes.rank(node)).min();
        } else {
            for (zone_tree, sample) in &rules.eligible.zone_trees {
                match fit.limits.iter().find(|limit| limit.closes_zone(*sample)) {
                    Some(limit) => drop(fit.obstacles.insert(limit.obstacle)),
                    None => self.nodes.search(*zone_tree, &fit.demand.amounts.main, &mut fit, &mut best),
                }
            }
        }
        best.map(|rank| rank.node).ok_or_else(|| {
            let no_other = rules.eligible.members.iter().all(|node| self.nodes[*node].closed);
            match no_other {
                true => {
                    [FilterFailure::EligibleNodes(rules.eligible.narrowed_by.unwrap_or("the other nodes are cordoned"))]
                        .into()
                }
                false => fit.obstacles,
            }
        })
    }

    /// Whether the pod could go to this node, were it open.
    pub fn fits_on(&mut self, id: PodId, node: NodeId) -> bool {
        let rules = self.rules_of(id);
        rules.eligible.has(node)
            && Fit::new(self, id, &rules).obstacle(node).is_none()
            && self.awaited_predecessor(id).is_none()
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
        let members = &rules.eligible.members;
        let (before, after) = members.split_at(id % members.len().max(1));
        for node in after.iter().chain(before).copied().take(PREEMPTION_TRIES) {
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
