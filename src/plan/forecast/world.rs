//! A model of the cluster in which pods can be taken off nodes and put on others.
//!
//! Everything is held in arrays and named by its place, and those places never come from outside.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::pools::{Pool, Pools};
use super::shapes::{PodId, Query, ShapeId, Shapes};
use super::sites::{SiteId, Sites};
use super::tallies::{Counted, Scope, Tallies, TallyId, hard_spread};
use crate::model::{ObjectRef, Pod, PodAffinity, PodAffinityTerm, PodDisruptionBudget, Snapshot, Spread, Text, time};
use crate::plan::pdb::Allowance;

/// How long past its grace period a pod may linger before it counts as stuck.
const LINGERING: Duration = Duration::from_secs(300);

/// A pod, and in turn each of its replacements.
pub struct Replica<'a> {
    pub pod: &'a Pod,
    pub shape: ShapeId,
    /// Where it takes up room.
    pub at: Option<SiteId>,
    /// A replacement is taken to be as healthy as the pod before it.
    pub ready: bool,
}

/// What a shape's pods count towards.
#[derive(Default)]
pub struct Links {
    pub workload: usize,
    pub tallies: Vec<TallyId>,
    /// Other pods' anti-affinities to these.
    pub repelled_by: Vec<TallyId>,
    pub pdbs: Vec<usize>,
    rules: Option<Rc<Rules>>,
}

pub struct Rules {
    pub pool: Rc<Pool>,
    pub affinity: Vec<TallyId>,
    /// Whether the pod matches its own affinity, and so may be the first of its kind.
    pub draws_itself: bool,
    pub anti_affinity: Vec<TallyId>,
    pub spread: Vec<SpreadRule>,
}

pub struct SpreadRule {
    pub tally: TallyId,
    /// How far above the emptiest domain another may be before it takes the pod.
    pub headroom: i32,
    pub min_domains: usize,
    pub leaves_out_cordoned: bool,
}

pub struct Guard<'a> {
    pub pdb: &'a PodDisruptionBudget,
    pub allowance: Allowance,
    /// How many pods it lets go before any has moved.
    pub at_rest: i32,
    pub shapes: Vec<ShapeId>,
}

pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub sites: Sites<'a>,
    pub replicas: Vec<Replica<'a>>,
    pub shapes: Shapes<'a>,
    pub links: Vec<Links>,
    pub tallies: Tallies<'a>,
    pub guards: Vec<Guard<'a>>,
    /// Each with its number of ready pods.
    pub workloads: Vec<(ObjectRef, usize)>,
    pub lowest_priority: i32,
    /// The current node.
    pub draining: Option<SiteId>,
    pools: Pools<'a>,
}

pub fn is_stuck(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some_and(|due| time::elapsed(due, snapshot.now) > LINGERING)
}

impl<'a> World<'a> {
    /// The cluster as it is, with no PDBs. `newcomer` is on no node, and stands in for the pod of its name.
    pub fn new(snapshot: &'a Snapshot, reopens: bool, newcomer: Option<&'a Pod>) -> Self {
        let mut world = Self {
            snapshot,
            sites: Sites::new(snapshot, reopens),
            replicas: Vec::with_capacity(snapshot.pods.len() + 1),
            shapes: Shapes::new(snapshot),
            links: Vec::new(),
            tallies: Tallies::default(),
            guards: Vec::new(),
            workloads: Vec::new(),
            lowest_priority: i32::MAX,
            draining: None,
            pools: Pools::default(),
        };
        let mut numbers = HashMap::new();
        let key = |pod: &'a Pod| (&pod.metadata.namespace, &pod.metadata.name);
        let mut waiting = newcomer;
        for pod in snapshot.pods.iter() {
            if let Some(newcomer) = waiting.take_if(|newcomer| key(newcomer) <= key(pod)) {
                world.admit(newcomer, &mut numbers);
                if key(newcomer) == key(pod) {
                    continue;
                }
            }
            let id = world.admit(pod, &mut numbers);
            // One that is on its way out holds a replacement up for seconds at most.
            let takes_room = !pod.is_finished() && (!pod.is_terminating() || is_stuck(snapshot, pod));
            if let Some(site) = world.sites.named(&pod.spec.node_name).filter(|_| takes_room) {
                world.put(id, site);
                world.lowest_priority = world.lowest_priority.min(pod.spec.priority);
            }
        }
        waiting.map(|newcomer| world.admit(newcomer, &mut numbers));
        (0..world.links.len()).for_each(|shape| world.note_anti_affinity(shape));
        world
    }

    fn admit(&mut self, pod: &'a Pod, workloads: &mut HashMap<ObjectRef, usize>) -> PodId {
        let id = self.replicas.len();
        let shape = self.shapes.add(id, pod);
        if shape == self.links.len() {
            let workload = *workloads.entry(self.snapshot.workload_of(pod)).or_insert_with_key(|workload| {
                self.workloads.push((workload.clone(), 0));
                self.workloads.len() - 1
            });
            self.links.push(Links { workload, ..Links::default() });
        }
        self.replicas.push(Replica { pod, shape, at: None, ready: pod.is_serving() });
        id
    }

    pub fn find(&self, pod: &Pod) -> Option<PodId> {
        let key = (&pod.metadata.namespace, &pod.metadata.name);
        self.replicas.binary_search_by(|other| (&other.pod.metadata.namespace, &other.pod.metadata.name).cmp(&key)).ok()
    }

    /// Call it before any pod has moved.
    pub fn guard(&mut self, pdbs: impl Iterator<Item = &'a PodDisruptionBudget>) {
        for pdb in pdbs {
            let shapes = self.shapes.matching(&Query::within(&pdb.metadata.namespace, pdb.spec.selector.as_ref()));
            shapes.iter().for_each(|shape| self.links[*shape].pdbs.push(self.guards.len()));
            let covered = || self.replicas_of(&shapes).map(|replica| replica.pod);
            let allowance = Allowance::of(self.snapshot, pdb, covered);
            self.guards.push(Guard { pdb, at_rest: allowance.allowed(), allowance, shapes });
        }
    }

    pub fn replicas_of(&self, shapes: &[ShapeId]) -> impl Iterator<Item = &Replica<'a>> {
        shapes.iter().flat_map(|shape| &self.replicas[self.shapes.all[*shape].pods.clone()])
    }

    pub fn links_of(&self, id: PodId) -> &Links {
        &self.links[self.replicas[id].shape]
    }

    pub fn put(&mut self, id: PodId, site: SiteId) {
        let demand = &self.shapes.all[self.replicas[id].shape].demand;
        self.sites.change(site, |site| {
            site.free.take(&demand.amounts);
            site.ports.extend(&demand.ports);
            site.pods.push(id);
        });
        self.replicas[id].at = Some(site);
        self.count(id, site, 1);
    }

    pub fn lift(&mut self, id: PodId) {
        let Some(site) = self.replicas[id].at.take() else { return };
        let demand = &self.shapes.all[self.replicas[id].shape].demand;
        self.sites.change(site, |site| {
            site.free.add(&demand.amounts);
            for port in &demand.ports {
                site.ports.iter().position(|used| used == port).map(|at| site.ports.swap_remove(at));
            }
            site.pods.retain(|other| *other != id);
        });
        self.count(id, site, -1);
    }

    fn count(&mut self, id: PodId, site: SiteId, change: i32) {
        let links = &self.links[self.replicas[id].shape];
        links.tallies.iter().for_each(|tally| self.tallies.all[*tally].add(site, change));
        if self.replicas[id].ready {
            let ready = &mut self.workloads[links.workload].1;
            *ready = ready.saturating_add_signed(change as isize);
            for guard in &links.pdbs {
                let healthy = &mut self.guards[*guard].allowance.healthy;
                *healthy = healthy.saturating_add(change);
            }
        }
    }

    fn enrol(&mut self, shape: ShapeId, tally: TallyId) {
        self.links[shape].tallies.push(tally);
        let sites = self.replicas[self.shapes.all[shape].pods.clone()].iter().filter_map(|replica| replica.at);
        sites.for_each(|site| self.tallies.all[tally].add(site, 1));
    }

    /// Anti-affinity binds both ways: a pod that is there keeps out those that it names.
    fn note_anti_affinity(&mut self, shape: ShapeId) {
        let pod = self.shapes.all[shape].sample;
        for term in terms(pod.spec.affinity.as_ref().and_then(|all| all.pod_anti_affinity.as_ref())) {
            let query = query(pod, term);
            let counted = Counted::Repelling(query.clone());
            let (tally, new) = self.tallies.open(&self.sites, counted, &term.topology_key, Scope::default(), &pod.spec);
            self.enrol(shape, tally);
            if new {
                self.shapes.matching(&query).into_iter().for_each(|other| self.links[other].repelled_by.push(tally));
            }
        }
    }

    fn tally(&mut self, pod: &'a Pod, queries: Vec<Query<'a>>, key: &'a Text, scope: Scope<'a>) -> TallyId {
        let (tally, new) = self.tallies.open(&self.sites, Counted::Matching(queries.clone()), key, scope, &pod.spec);
        if new && let Some((first, rest)) = queries.split_first() {
            for shape in self.shapes.matching(first) {
                if rest.iter().all(|query| self.shapes.matches(query, shape)) {
                    self.enrol(shape, tally);
                }
            }
        }
        tally
    }

    pub fn rules(&mut self, shape: ShapeId) -> Rc<Rules> {
        if let Some(rules) = &self.links[shape].rules {
            return Rc::clone(rules);
        }
        let pod = self.shapes.all[shape].sample;
        let affinity = pod.spec.affinity.as_deref();
        let near = terms(affinity.and_then(|all| all.pod_affinity.as_ref()));
        let away = terms(affinity.and_then(|all| all.pod_anti_affinity.as_ref()));
        // Only a pod that matches every affinity term counts for any of them.
        let wanted: Vec<Query> = near.iter().map(|term| query(pod, term)).collect();
        let pool = self.pools.of(self.snapshot, &mut self.sites, pod, &self.shapes.all[shape].demand);
        let rules = Rc::new(Rules {
            draws_itself: wanted.iter().all(|query| self.shapes.matches(query, shape)),
            affinity: (near.iter())
                .map(|term| self.tally(pod, wanted.clone(), &term.topology_key, Scope::default()))
                .collect(),
            anti_affinity: (away.iter())
                .map(|term| self.tally(pod, vec![query(pod, term)], &term.topology_key, Scope::default()))
                .collect(),
            spread: hard_spread(&pod.spec).map(|constraint| self.spread_rule(shape, constraint, &pool)).collect(),
            pool,
        });
        self.links[shape].rules = Some(Rc::clone(&rules));
        rules
    }

    fn spread_rule(&mut self, shape: ShapeId, constraint: &'a Spread, pool: &Pool) -> SpreadRule {
        let pod = self.shapes.all[shape].sample;
        let mut query = Query::within(&pod.metadata.namespace, constraint.label_selector.as_ref());
        let own_value = |key| Some((key, pod.metadata.labels.get(Text::as_str(key))?));
        query.also = constraint.match_label_keys.iter().filter_map(own_value).collect();
        let counts_itself = self.shapes.matches(&query, shape);
        // Unlike everywhere else, an empty selector counts no pod here.
        query.selector.take_if(|selector| selector.is_empty() && query.also.is_empty());
        SpreadRule {
            tally: self.tally(pod, vec![query], &constraint.topology_key, Scope::of(&pod.spec, constraint)),
            headroom: constraint.max_skew.saturating_sub(counts_itself.into()),
            min_domains: constraint.min_domains.map_or(1, |least| least.unsigned_abs() as usize),
            leaves_out_cordoned: constraint.node_taints_policy == "Honor" && !pool.tolerates_cordon,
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
