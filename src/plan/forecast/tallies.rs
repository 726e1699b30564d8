//! Running counts of pods by zone, host or other domain, for the rules that depend on where other pods are.

use std::collections::HashMap;
use std::rc::Rc;

use super::pools::Choice;
use super::shapes::Query;
use super::sites::{SiteId, Sites};
use crate::model::{PodSpec, Spread, Text, Toleration};

pub type TallyId = usize;
type Domain = usize;

/// How a topology key divides the nodes that count.
pub struct Topology {
    domain_of: Vec<Option<Domain>>,
    pub members: Vec<Vec<SiteId>>,
    /// Whether one node can answer for its whole zone.
    pub zonal: bool,
}

impl Topology {
    fn new(sites: &Sites, key: &Text, counts: impl Fn(SiteId) -> bool) -> Self {
        let (mut numbers, mut by_zone) = (HashMap::new(), HashMap::new());
        let mut topology = Self { domain_of: Vec::new(), members: Vec::new(), zonal: true };
        for (id, site) in sites.all().iter().enumerate() {
            let value = site.node.metadata.labels.get(key).filter(|_| counts(id));
            let domain = value.map(|value| {
                let next = numbers.len();
                *numbers.entry(value).or_insert(next)
            });
            if let Some(domain) = domain {
                topology.members.resize(numbers.len(), Vec::new());
                topology.members[domain].push(id);
            }
            let value = site.node.metadata.labels.get(key);
            topology.zonal &= *by_zone.entry(site.node.zone()).or_insert(value) == value;
            topology.domain_of.push(domain);
        }
        topology
    }

    pub fn domain(&self, site: SiteId) -> Option<Domain> {
        self.domain_of[site]
    }
}

/// The nodes that count towards a spread constraint. The default is every node, as for affinity.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Scope<'a> {
    keys: Vec<&'a Text>,
    choice: Option<Choice<'a>>,
    tolerations: Option<&'a [Toleration]>,
}

impl<'a> Scope<'a> {
    pub fn of(spec: &'a PodSpec, constraint: &Spread) -> Self {
        Self {
            keys: hard_spread(spec).map(|other| &other.topology_key).collect(),
            choice: (constraint.node_affinity_policy != "Ignore").then(|| Choice::of(spec)),
            tolerations: (constraint.node_taints_policy == "Honor").then_some(&*spec.tolerations),
        }
    }
}

pub fn hard_spread(spec: &PodSpec) -> impl Iterator<Item = &Spread> {
    spec.topology_spread_constraints.iter().filter(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway")
}

/// Which pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counted<'a> {
    /// Those that match every query.
    Matching(Vec<Query<'a>>),
    /// Those that have an anti-affinity to the query's pods.
    Repelling(Query<'a>),
}

pub struct Tally {
    pub topology: Rc<Topology>,
    /// With no zeros.
    pub counts: HashMap<Domain, i32>,
}

impl Tally {
    pub fn add(&mut self, site: SiteId, change: i32) {
        let Some(domain) = self.topology.domain(site) else { return };
        let count = self.counts.entry(domain).or_default();
        *count += change;
        if *count == 0 {
            self.counts.remove(&domain);
        }
    }

    /// How many are in this node's domain, if it is in one.
    pub fn beside(&self, site: SiteId) -> Option<i32> {
        self.topology.domain(site).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }
}

#[derive(Default)]
pub struct Tallies<'a> {
    pub all: Vec<Tally>,
    known: HashMap<(Counted<'a>, usize), TallyId>,
    topologies: HashMap<(&'a Text, Scope<'a>), (usize, Rc<Topology>)>,
}

impl<'a> Tallies<'a> {
    /// Finds the tally or starts an empty one, and says whether it is new. `spec` is what `scope` was made from.
    pub fn open(
        &mut self,
        sites: &Sites,
        counted: Counted<'a>,
        key: &'a Text,
        scope: Scope<'a>,
        spec: &PodSpec,
    ) -> (TallyId, bool) {
        let next = self.topologies.len();
        let (number, topology) = self.topologies.entry((key, scope)).or_insert_with_key(|(_, scope)| {
            let tolerates_cordon = spec.tolerates(&crate::model::Taint::cordon());
            let counts = |id: SiteId| {
                let site = &sites[id];
                let tolerated =
                    || (tolerates_cordon || !site.cordoned) && site.lasting_taints().all(|taint| spec.tolerates(taint));
                scope.keys.iter().all(|key| site.node.metadata.labels.has(key))
                    && (scope.choice.is_none() || spec.selects(site.node))
                    && (scope.tolerations.is_none() || tolerated())
            };
            (next, Rc::new(Topology::new(sites, key, counts)))
        });
        let next = self.all.len();
        let id = *self.known.entry((counted, *number)).or_insert(next);
        if id == next {
            self.all.push(Tally { topology: Rc::clone(topology), counts: HashMap::new() });
        }
        (id, id == next)
    }
}
