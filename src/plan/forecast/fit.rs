//! Whether a pod fits on a node, by the default scheduler's filters.

use std::collections::BTreeSet;
use std::fmt;

use super::demand::Demand;
use super::nodes::{NodeFilter, NodeId};
use super::pod_templates::PodId;
use super::simulation::{Rules, SimCluster, SpreadRule};
use super::topology_counts::{CounterId, TopologyCounter};

/// Why a node was passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
pub struct CountLimit<'w> {
    pub id: CounterId,
    pub counter: &'w TopologyCounter,
    pub obstacle: FilterFailure<'static>,
    pub least: i32,
    pub most: i32,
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
    pub fn closes_zone(&self, node: NodeId) -> bool {
        self.counter.topology.zonal && self.counter.topology.domain(node).is_some() && !self.allows(node)
    }
}

pub struct Fit<'w, 'a> {
    pub sim: &'w SimCluster<'a>,
    pub demand: &'w Demand<'a>,
    pub limits: Vec<CountLimit<'w>>,
    shunned: &'w [NodeId],
    pub obstacles: FilterFailures<'a>,
    /// How many nodes it has been asked about.
    pub tried: usize,
}

impl<'w, 'a> Fit<'w, 'a> {
    pub fn new(sim: &'w SimCluster<'a>, id: PodId, rules: &'w Rules) -> Self {
        let counters = &sim.counters.all;
        let limit = |counter: &CounterId, obstacle, least, most| CountLimit {
            id: *counter,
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
        Self {
            sim,
            demand,
            limits: limits.collect(),
            shunned: &rules.eligible.shunned,
            obstacles: FilterFailures::new(),
            tried: 0,
        }
    }

    pub fn obstacle(&self, node: NodeId) -> Option<FilterFailure<'a>> {
        let here = &self.sim.nodes[node];
        (self.limits.iter().find(|limit| !limit.allows(node)).map(|limit| limit.obstacle))
            .or_else(|| here.port_taken(self.demand).map(FilterFailure::Port))
            .or_else(|| here.free.lacks(&self.demand.amounts).map(FilterFailure::Short))
    }

    /// Those that tell the nodes of one zone apart.
    pub fn host_limits(&self) -> impl Iterator<Item = &CountLimit<'w>> {
        self.limits.iter().filter(|limit| !limit.counter.topology.zonal)
    }

    /// An obstacle that lasts until a pod comes or goes on this node or beside it.
    pub fn host_obstacle(&self, node: NodeId) -> Option<FilterFailure<'a>> {
        (self.host_limits().find(|limit| !limit.allows(node)).map(|limit| limit.obstacle))
            .or_else(|| self.sim.nodes[node].port_taken(self.demand).map(FilterFailure::Port))
    }
}

impl<'a> NodeFilter<'a> for Fit<'_, 'a> {
    fn accepts(&mut self, node: NodeId) -> bool {
        self.tried += 1;
        !self.shunned.contains(&node) && self.obstacle(node).map(|obstacle| self.obstacles.insert(obstacle)).is_none()
    }

    fn finds_short_of(&mut self, resource: &'a str) {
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
        let left = uncounted.filter(|_| vanished.is_none()).and_then(|(node, pods)| Some(counter.beside(node)? - pods));
        counter.lowest_but(thinned).into_iter().chain(left).min().unwrap_or(0)
    };
    CountLimit {
        id: rule.counter,
        counter,
        obstacle: FilterFailure::Spread,
        least: 0,
        most: emptiest.saturating_add(rule.headroom),
        uncounted,
    }
}
