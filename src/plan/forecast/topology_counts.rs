//! Running counts of pods by zone, host or other domain, for the rules that depend on where other pods are.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::eligible_nodes::EligibilityCache;
use super::nodes::{NodeId, SimNodes};
use super::pod_templates::Query;
use crate::model::{NodeSelection, PodSpec, Text, Toleration, TopologySpreadConstraint};

pub type CounterId = usize;
type Domain = usize;

/// How a topology key divides the nodes that count.
pub struct Topology {
    /// In order, where only some nodes were looked at. A cluster may have hundreds of pools, each with its own.
    among: Option<Vec<NodeId>>,
    domain_of: Vec<Option<Domain>>,
    pub members: Vec<Vec<NodeId>>,
    /// Whether one node can answer for its whole zone.
    pub zonal: bool,
}

fn is_zonal(nodes: &SimNodes, key: &Text) -> bool {
    let mut by_zone = HashMap::new();
    nodes.all().iter().all(|node| {
        let value = node.object.metadata.labels.get(key);
        *by_zone.entry(node.object.zone()).or_insert(value) == value
    })
}

impl Topology {
    fn new(
        nodes: &SimNodes,
        key: &Text,
        zonal: bool,
        among: Option<Vec<NodeId>>,
        counts: impl Fn(NodeId) -> bool,
    ) -> Self {
        let (mut numbers, mut members) = (HashMap::new(), Vec::<Vec<NodeId>>::new());
        let place = |id: NodeId| {
            let (value, next) = (nodes[id].object.metadata.labels.get(key).filter(|_| counts(id))?, numbers.len());
            let domain = *numbers.entry(value).or_insert(next);
            members.resize(numbers.len(), Vec::new());
            members[domain].push(id);
            Some(domain)
        };
        let ids = among.clone().unwrap_or_else(|| (0..nodes.all().len()).collect());
        let domain_of = ids.into_iter().map(place).collect();
        Self { among, domain_of, members, zonal }
    }

    pub fn domain(&self, node: NodeId) -> Option<Domain> {
        self.domain_of[self.among.as_ref().map_or(Ok(node), |among| among.binary_search(&node)).ok()?]
    }

    /// The nodes of this one's domain.
    pub fn beside(&self, node: NodeId) -> &[NodeId] {
        self.domain(node).map_or(&[], |domain| &self.members[domain])
    }
}

/// The nodes that count towards a spread constraint. The default is every node, as for affinity.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct SpreadScope<'a> {
    keys: Vec<&'a Text>,
    selection: Option<NodeSelection<'a>>,
    tolerations: Option<&'a [Toleration]>,
}

impl<'a> SpreadScope<'a> {
    pub fn of(spec: &'a PodSpec, constraint: &TopologySpreadConstraint) -> Self {
        Self {
            keys: hard_spread(spec).map(|other| &other.topology_key).collect(),
            selection: (constraint.node_affinity_policy != "Ignore").then(|| NodeSelection::of(spec)),
            tolerations: (constraint.node_taints_policy == "Honor").then_some(&*spec.tolerations),
        }
    }
}

pub fn hard_spread(spec: &PodSpec) -> impl Iterator<Item = &TopologySpreadConstraint> {
    spec.topology_spread_constraints.iter().filter(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway")
}

/// Which pods a counter counts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counted<'a> {
    /// Those that match every query.
    Matching(Vec<Query<'a>>),
    /// Those that have an anti-affinity to the query's pods.
    Repelling(Query<'a>),
}

pub struct TopologyCounter {
    pub topology: Rc<Topology>,
    /// With no zeros.
    pub counts: HashMap<Domain, i32>,
    /// How many domains have each of those counts.
    levels: BTreeMap<i32, usize>,
}

impl TopologyCounter {
    pub fn add(&mut self, node: NodeId, change: i32) {
        let Some(domain) = self.topology.domain(node) else { return };
        let count = self.counts.entry(domain).or_default();
        if let Some(domains) = self.levels.get_mut(count) {
            *domains -= 1;
            if *domains == 0 {
                self.levels.remove(count);
            }
        }
        *count += change;
        if *count == 0 {
            self.counts.remove(&domain);
        } else {
            *self.levels.entry(*count).or_default() += 1;
        }
    }

    /// The lowest count of the other domains that have any.
    pub fn lowest_but(&self, domain: Option<Domain>) -> Option<i32> {
        let own = domain.and_then(|domain| self.counts.get(&domain));
        self.levels
            .iter()
            .find(|(count, domains)| **domains > usize::from(own == Some(*count)))
            .map(|(count, _)| *count)
    }

    /// How many are in this node's domain, if it is in one.
    pub fn beside(&self, node: NodeId) -> Option<i32> {
        self.topology.domain(node).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }
}

#[derive(Default)]
pub struct TopologyCounters<'a> {
    pub all: Vec<TopologyCounter>,
    known: HashMap<(Counted<'a>, usize), CounterId>,
    topologies: HashMap<(&'a Text, SpreadScope<'a>), (usize, Rc<Topology>)>,
    zonal: HashMap<&'a Text, bool>,
}

impl<'a> TopologyCounters<'a> {
    /// Finds the counter or starts an empty one, and says whether it is new. `spec` is what `scope` was made from.
    pub fn open(
        &mut self,
        (nodes, index): (&SimNodes<'a>, &mut EligibilityCache<'a>),
        counted: Counted<'a>,
        key: &'a Text,
        scope: SpreadScope<'a>,
        spec: &PodSpec,
    ) -> (CounterId, bool) {
        let next = self.topologies.len();
        let (number, topology) = self.topologies.entry((key, scope)).or_insert_with_key(|(_, scope)| {
            let tolerates_cordon = spec.tolerates(&crate::model::Taint::cordon());
            let counts = |id: NodeId| {
                let node = &nodes[id];
                let tolerated =
                    || (tolerates_cordon || !node.cordoned) && node.lasting_taints().all(|taint| spec.tolerates(taint));
                scope.keys.iter().all(|key| node.object.metadata.labels.has(key))
                    && scope.selection.as_ref().is_none_or(|selection| selection.allows(node.object))
                    && (scope.tolerations.is_none() || tolerated())
            };
            let among = scope.selection.as_ref().and_then(|selection| index.selectable(selection));
            let zonal = *self.zonal.entry(key).or_insert_with(|| is_zonal(nodes, key));
            (next, Rc::new(Topology::new(nodes, key, zonal, among, counts)))
        });
        let next = self.all.len();
        let id = *self.known.entry((counted, *number)).or_insert(next);
        if id == next {
            self.all.push(TopologyCounter {
                topology: Rc::clone(topology),
                counts: HashMap::new(),
                levels: BTreeMap::new(),
            });
        }
        (id, id == next)
    }
}
