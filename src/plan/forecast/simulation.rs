//! A model of the cluster in which pods can be taken off nodes and put on others.
//!
//! Everything is held in arrays and named by its place, and those places never come from outside.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use super::eligible_nodes::{EligibilityCache, EligibleNodes};
use super::nodes::{NodeId, SimNodes};
use super::pod_templates::{PodId, Query, TemplateId, Templates};
use super::shortlists::Shortlists;
use super::topology_counts::{Counted, CounterId, SpreadScope, TopologyCounters, hard_spread};
use crate::model::{
    ObjectRef, Pod, PodAffinity, PodAffinityTerm, PodDisruptionBudget, Snapshot, Text, TopologySpreadConstraint, time,
};
use crate::plan::pdb::PdbCounts;

/// How long past its grace period a pod may linger before it counts as stuck.
const LINGERING: Duration = Duration::from_secs(300);

/// A pod, and in turn each of its replacements.
pub struct Replica<'a> {
    pub pod: &'a Pod,
    pub template: TemplateId,
    /// Where it takes up room.
    pub at: Option<NodeId>,
    /// A replacement is taken to be as healthy as the pod before it.
    pub ready: bool,
    /// In its StatefulSet.
    pub ordinal: Option<u32>,
}

/// What a template's pods count towards.
#[derive(Default)]
pub struct Links {
    pub workload: usize,
    pub counters: Vec<CounterId>,
    /// Other pods' anti-affinities to these.
    pub repelled_by: Vec<CounterId>,
    pub pdbs: Vec<usize>,
    rules: Option<Rc<Rules>>,
}

pub struct Rules {
    pub eligible: Rc<EligibleNodes>,
    pub affinity: Vec<CounterId>,
    /// Whether the pod matches its own affinity, and so may be the first of its kind.
    pub draws_itself: bool,
    pub anti_affinity: Vec<CounterId>,
    pub spread: Vec<SpreadRule>,
}

pub struct SpreadRule {
    pub counter: CounterId,
    /// How far above the emptiest domain another may be before it takes the pod.
    pub headroom: i32,
    pub min_domains: usize,
    pub leaves_out_cordoned: bool,
}

pub struct SimPdb<'a> {
    pub pdb: &'a PodDisruptionBudget,
    pub allowance: PdbCounts,
    /// How many pods it lets go before any has moved.
    pub at_rest: i32,
    pub templates: Vec<TemplateId>,
}

pub struct SimCluster<'a> {
    pub snapshot: &'a Snapshot,
    pub nodes: SimNodes<'a>,
    pub replicas: Vec<Replica<'a>>,
    pub templates: Templates<'a>,
    pub links: Vec<Links>,
    pub counters: TopologyCounters<'a>,
    pub pdbs: Vec<SimPdb<'a>>,
    /// Each with its number of ready pods.
    pub workloads: Vec<(ObjectRef, usize)>,
    /// The StatefulSets' pods that are not ready or have no node, by workload and ordinal.
    pub away: BTreeSet<(usize, u32, PodId)>,
    pub shortlists: Shortlists<'a>,
    pub lowest_priority: i32,
    /// The current node.
    pub draining: Option<NodeId>,
    eligibility: EligibilityCache<'a>,
}

pub fn is_stuck(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some_and(|due| time::elapsed(due, snapshot.now) > LINGERING)
}

impl<'a> SimCluster<'a> {
    /// The cluster as it is, with no PDBs. `newcomer` is on no node, and stands in for the pod of its name.
    pub fn new(snapshot: &'a Snapshot, reopens: bool, newcomer: Option<&'a Pod>) -> Self {
        let mut sim = Self {
            snapshot,
            nodes: SimNodes::new(snapshot, reopens),
            replicas: Vec::with_capacity(snapshot.pods.len() + 1),
            templates: Templates::new(snapshot),
            links: Vec::new(),
            counters: TopologyCounters::default(),
            pdbs: Vec::new(),
            workloads: Vec::new(),
            away: BTreeSet::new(),
            shortlists: Shortlists::default(),
            lowest_priority: i32::MAX,
            draining: None,
            eligibility: EligibilityCache::new(snapshot),
        };
        let mut numbers = HashMap::new();
        let key = |pod: &'a Pod| (&pod.metadata.namespace, &pod.metadata.name);
        let mut waiting = newcomer;
        for pod in snapshot.pods.iter() {
            if let Some(newcomer) = waiting.take_if(|newcomer| key(newcomer) <= key(pod)) {
                sim.admit(newcomer, &mut numbers);
                if key(newcomer) == key(pod) {
                    continue;
                }
            }
            let id = sim.admit(pod, &mut numbers);
            // One that is on its way out holds a replacement up for seconds at most.
            let takes_room = !pod.is_finished() && (!pod.is_terminating() || is_stuck(snapshot, pod));
            if let Some(node) = sim.nodes.named(&pod.spec.node_name).filter(|_| takes_room) {
                sim.put(id, node);
                sim.lowest_priority = sim.lowest_priority.min(pod.spec.priority);
            }
        }
        waiting.map(|newcomer| sim.admit(newcomer, &mut numbers));
        (0..sim.links.len()).for_each(|template| sim.note_anti_affinity(template));
        sim
    }

    fn admit(&mut self, pod: &'a Pod, workloads: &mut HashMap<ObjectRef, usize>) -> PodId {
        let id = self.replicas.len();
        let template = self.templates.add(id, pod);
        if template == self.links.len() {
            let workload = *workloads.entry(self.snapshot.workload_of(pod)).or_insert_with_key(|workload| {
                self.workloads.push((workload.clone(), 0));
                self.workloads.len() - 1
            });
            self.links.push(Links { workload, ..Links::default() });
        }
        let numbered = pod.metadata.name.rsplit_once('-').filter(|_| pod.is_controlled_by("StatefulSet"));
        let ordinal = numbered.and_then(|(_, ordinal)| ordinal.parse().ok());
        self.replicas.push(Replica { pod, template, at: None, ready: pod.is_serving(), ordinal });
        self.note_whether_away(id);
        id
    }

    fn note_whether_away(&mut self, id: PodId) {
        let replica = &self.replicas[id];
        let Some(ordinal) = replica.ordinal.filter(|_| !replica.pod.is_terminating()) else { return };
        let entry = (self.links_of(id).workload, ordinal, id);
        if replica.ready && replica.at.is_some() {
            self.away.remove(&entry);
        } else {
            self.away.insert(entry);
        }
    }

    pub fn find(&self, pod: &Pod) -> Option<PodId> {
        let key = (&pod.metadata.namespace, &pod.metadata.name);
        self.replicas.binary_search_by(|other| (&other.pod.metadata.namespace, &other.pod.metadata.name).cmp(&key)).ok()
    }

    /// Call it before any pod has moved.
    pub fn add_pdbs(&mut self, pdbs: impl Iterator<Item = &'a PodDisruptionBudget>) {
        for pdb in pdbs {
            let templates =
                self.templates.matching(&Query::within(&pdb.metadata.namespace, pdb.spec.selector.as_ref()));
            templates.iter().for_each(|template| self.links[*template].pdbs.push(self.pdbs.len()));
            let covered = || self.replicas_of(&templates).map(|replica| replica.pod);
            let allowance = PdbCounts::of(self.snapshot, pdb, covered);
            self.pdbs.push(SimPdb { pdb, at_rest: allowance.allowed(), allowance, templates });
        }
    }

    pub fn replicas_of(&self, templates: &[TemplateId]) -> impl Iterator<Item = &Replica<'a>> {
        templates.iter().flat_map(|template| &self.replicas[self.templates.all[*template].pods.clone()])
    }

    pub fn links_of(&self, id: PodId) -> &Links {
        &self.links[self.replicas[id].template]
    }

    pub fn put(&mut self, id: PodId, node: NodeId) {
        let demand = &self.templates.all[self.replicas[id].template].demand;
        self.nodes.change(node, |node| {
            node.free.take(&demand.amounts);
            node.ports.extend(&demand.ports);
            node.pods.push(id);
        });
        self.replicas[id].at = Some(node);
        self.count(id, node, 1);
    }

    pub fn lift(&mut self, id: PodId) {
        let Some(node) = self.replicas[id].at.take() else { return };
        let demand = &self.templates.all[self.replicas[id].template].demand;
        self.nodes.change(node, |node| {
            node.free.add(&demand.amounts);
            for port in &demand.ports {
                node.ports.iter().position(|used| used == port).map(|at| node.ports.swap_remove(at));
            }
            node.pods.retain(|other| *other != id);
        });
        self.count(id, node, -1);
    }

    fn count(&mut self, id: PodId, node: NodeId, change: i32) {
        self.note_whether_away(id);
        let links = &self.links[self.replicas[id].template];
        links.counters.iter().for_each(|counter| self.counters.all[*counter].add(node, change));
        if self.replicas[id].ready {
            let ready = &mut self.workloads[links.workload].1;
            *ready = ready.saturating_add_signed(change as isize);
            for guard in &links.pdbs {
                let healthy = &mut self.pdbs[*guard].allowance.healthy;
                *healthy = healthy.saturating_add(change);
            }
        }
    }

    fn enrol(&mut self, template: TemplateId, counter: CounterId) {
        self.links[template].counters.push(counter);
        let nodes = self.replicas[self.templates.all[template].pods.clone()].iter().filter_map(|replica| replica.at);
        nodes.for_each(|node| self.counters.all[counter].add(node, 1));
    }

    /// Anti-affinity binds both ways: a pod that is there keeps out those that it names.
    fn note_anti_affinity(&mut self, template: TemplateId) {
        let pod = self.templates.all[template].sample;
        for term in terms(pod.spec.affinity.as_ref().and_then(|all| all.pod_anti_affinity.as_ref())) {
            let query = query(pod, term);
            let counted = Counted::Repelling(query.clone());
            let (counter, new) = self.counters.open(
                (&self.nodes, &mut self.eligibility),
                counted,
                &term.topology_key,
                SpreadScope::default(),
                &pod.spec,
            );
            self.enrol(template, counter);
            if new {
                self.templates
                    .matching(&query)
                    .into_iter()
                    .for_each(|other| self.links[other].repelled_by.push(counter));
            }
        }
    }

    fn counter(&mut self, pod: &'a Pod, queries: Vec<Query<'a>>, key: &'a Text, scope: SpreadScope<'a>) -> CounterId {
        let (counter, new) = self.counters.open(
            (&self.nodes, &mut self.eligibility),
            Counted::Matching(queries.clone()),
            key,
            scope,
            &pod.spec,
        );
        if new && let Some((first, rest)) = queries.split_first() {
            for template in self.templates.matching(first) {
                if rest.iter().all(|query| self.templates.matches(query, template)) {
                    self.enrol(template, counter);
                }
            }
        }
        counter
    }

    pub fn rules(&mut self, template: TemplateId) -> Rc<Rules> {
        if let Some(rules) = &self.links[template].rules {
            return Rc::clone(rules);
        }
        let pod = self.templates.all[template].sample;
        let affinity = pod.spec.affinity.as_deref();
        let near = terms(affinity.and_then(|all| all.pod_affinity.as_ref()));
        let away = terms(affinity.and_then(|all| all.pod_anti_affinity.as_ref()));
        // Only a pod that matches every affinity term counts for any of them.
        let wanted: Vec<Query> = near.iter().map(|term| query(pod, term)).collect();
        let eligible = self.eligibility.of(self.snapshot, &mut self.nodes, pod, &self.templates.all[template].demand);
        let rules = Rc::new(Rules {
            draws_itself: wanted.iter().all(|query| self.templates.matches(query, template)),
            affinity: (near.iter())
                .map(|term| self.counter(pod, wanted.clone(), &term.topology_key, SpreadScope::default()))
                .collect(),
            anti_affinity: (away.iter())
                .map(|term| self.counter(pod, vec![query(pod, term)], &term.topology_key, SpreadScope::default()))
                .collect(),
            spread: hard_spread(&pod.spec)
                .map(|constraint| self.spread_rule(template, constraint, &eligible))
                .collect(),
            eligible,
        });
        self.links[template].rules = Some(Rc::clone(&rules));
        rules
    }

    fn spread_rule(
        &mut self,
        template: TemplateId,
        constraint: &'a TopologySpreadConstraint,
        eligible: &EligibleNodes,
    ) -> SpreadRule {
        let pod = self.templates.all[template].sample;
        let mut query = Query::within(&pod.metadata.namespace, constraint.label_selector.as_ref());
        let own_value = |key| Some((key, pod.metadata.labels.get(Text::as_str(key))?));
        query.also = constraint.match_label_keys.iter().filter_map(own_value).collect();
        let counts_itself = self.templates.matches(&query, template);
        // Unlike everywhere else, an empty selector counts no pod here.
        query.selector.take_if(|selector| selector.is_empty() && query.also.is_empty());
        SpreadRule {
            counter: self.counter(pod, vec![query], &constraint.topology_key, SpreadScope::of(&pod.spec, constraint)),
            headroom: constraint.max_skew.saturating_sub(counts_itself.into()),
            min_domains: constraint.min_domains.map_or(1, |least| least.unsigned_abs() as usize),
            leaves_out_cordoned: constraint.node_taints_policy == "Honor" && !eligible.tolerates_cordon,
        }
    }
}

fn terms(affinity: Option<&PodAffinity>) -> &[PodAffinityTerm] {
    affinity.map_or(&[], |affinity| &affinity.required)
}

fn query<'a>(pod: &'a Pod, term: &'a PodAffinityTerm) -> Query<'a> {
    let own = Query::within(&pod.metadata.namespace, term.label_selector.as_ref());
    if term.namespaces.is_empty() && term.namespace_selector.is_none() {
        return own;
    }
    Query { namespaces: &term.namespaces, namespace_selector: term.namespace_selector.as_ref(), ..own }
}
