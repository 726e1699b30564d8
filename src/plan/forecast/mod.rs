//! The forecast: each drain is played out on a model of the cluster, and the next starts from its result.

mod demand;
mod drain;
mod limits;
mod pools;
mod schedule;
mod shapes;
mod sites;
mod tallies;
mod words;
mod world;

use std::collections::BTreeSet;

use self::drain::Fate;
use self::shapes::PodId;
use self::sites::SiteId;
use self::world::World;
use super::standing::Standings;
use super::{DrainOptions, NodePlan, Outcome, Plan, Request, list_erased, route, rule};
use crate::checks::Finding;
use crate::model::{Distribution, Node, Pod, Snapshot, Text};

/// [`route`] with every drain forecast, each carried into the next.
pub fn make(snapshot: &Snapshot, request: &Request) -> Result<Plan, Box<Finding>> {
    let mut plan = route(snapshot, request)?;
    if plan.hops.is_empty() {
        return Ok(plan);
    }
    let mut run = Run::new(World::new(snapshot, true, None), &request.drain);
    run.world.guard(snapshot.pdbs.iter());
    for hop in &mut plan.hops {
        let sites: Vec<_> = hop.nodes.iter().map(|node| run.world.sites.named(&node.name)).collect();
        sites.iter().flatten().for_each(|site| run.world.sites.change(*site, |site| site.avoided = true));
        let listed: Vec<_> = sites.into_iter().map(|site| site.map(|site| (site, run.list(site)))).collect();
        for (node, (site, pods)) in hop.nodes.iter_mut().zip(listed).filter_map(|(node, list)| Some((node, list?))) {
            run.visit(site, &pods, node);
        }
    }
    // Where there is a driver to ask, its steps have the last word.
    if Distribution::of(snapshot) == Distribution::Kops {
        list_erased(snapshot, &mut plan, |hop| hop.nodes.iter().map(|node| node.name.clone()).collect());
    }
    Ok(Plan { limits: limits::of(snapshot), moves: run.moves, ..plan })
}

/// What draining this node now would do.
pub fn forecast_node(snapshot: &Snapshot, node: &Node, drain: &DrainOptions) -> NodePlan {
    let mut plan = NodePlan::new(node);
    let now = Standings::of(snapshot);
    plan.outage = now.get(node.name()).and_then(|standing| rule::outage(&now, &snapshot.etcd(), standing));
    let mut run = Run::new(World::new(snapshot, true, None), drain);
    let namespaces: BTreeSet<&Text> = snapshot.pods_on(node.name()).map(|pod| &pod.metadata.namespace).collect();
    run.world.guard(namespaces.into_iter().flat_map(|namespace| snapshot.pdbs.in_namespace(namespace)));
    if let Some(site) = run.world.sites.named(node.name()) {
        let listed = run.list(site);
        run.visit(site, &listed, &mut plan);
    }
    plan
}

/// Whether the scheduler could put a replacement of the pod on a node other than `except`.
pub fn fits_elsewhere(snapshot: &Snapshot, pod: &Pod, except: &Text) -> bool {
    let mut world = World::new(snapshot, false, Some(pod));
    world.draining = world.sites.named(except);
    if let Some(site) = world.draining {
        world.sites.change(site, |site| site.closed = true);
    }
    world.find(pod).is_some_and(|id| world.choose(id).is_ok() || world.preempt(id).is_some())
}

/// The node that the scheduler might pick for a new pod. If the snapshot has a pod of that name, it is taken to be
/// gone.
pub fn place(snapshot: &Snapshot, pod: &Pod) -> Option<Text> {
    let mut world = World::new(snapshot, false, Some(pod));
    let site = world.choose(world.find(pod)?).ok()?;
    Some(world.sites[site].node.name().clone())
}

struct Run<'a> {
    world: World<'a>,
    options: &'a DrainOptions,
    /// By node, the pods that are there but take no room: finished, or nearly gone.
    idle: Vec<Vec<PodId>>,
    unplaced: Vec<PodId>,
    moves: usize,
}

impl<'a> Run<'a> {
    fn new(world: World<'a>, options: &'a DrainOptions) -> Self {
        let mut idle = vec![Vec::new(); world.sites.all().len()];
        for (id, replica) in world.replicas.iter().enumerate().filter(|(_, replica)| replica.at.is_none()) {
            if let Some(site) = world.sites.named(&replica.pod.spec.node_name) {
                idle[site].push(id);
            }
        }
        Self { world, options, idle, unplaced: Vec::new(), moves: 0 }
    }

    fn list(&mut self, site: SiteId) -> Vec<PodId> {
        [&std::mem::take(&mut self.idle[site])[..], &self.world.sites[site].pods].concat()
    }

    fn visit(&mut self, site: SiteId, listed: &[PodId], plan: &mut NodePlan) {
        let drained = drain::drain(&mut self.world, site, listed, self.options, &mut self.unplaced);
        plan.downtime = words::downtime(&self.world, site, &drained);
        for case in &drained.cases {
            self.moves += usize::from(words::is_evicted(&case.fate));
            // Whether an earlier drain sends a pod here is the scheduler's choice, so it is listed only if it matters.
            let arrived = !listed.contains(&case.id);
            if arrived && case.fate == Fate::Moved {
                continue;
            }
            let mut pod = words::pod(&mut self.world, site, case);
            if arrived {
                pod.reason = format!("if an earlier drain sends it here: {}", pod.reason).into();
            }
            if !arrived || pod.outcome != Outcome::Stays {
                plan.pods.push(pod);
            }
        }
    }
}
