//! Finding a node for a replacement, by the default scheduler's filters.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use super::demand::Demand;
use super::shapes::PodId;
use super::sites::{Seeker, SiteId};
use super::tallies::{Tally, TallyId};
use super::world::{Rules, SpreadRule, World};
use crate::model::Pod;

/// Preemption has to look at each pod of a node, so in a large pool it tries only this many nodes.
const PREEMPTION_TRIES: usize = 100;

/// Why a node was passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle<'a> {
    /// The replacement is not even made until this pod is ready.
    Predecessor(&'a str),
    Pool(&'static str),
    Affinity,
    AntiAffinity,
    Repelled,
    Spread,
    Port(u16),
    Short(&'a str),
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Predecessor(name) => write!(f, "its StatefulSet makes no replacement until {name} is ready"),
            Self::Pool(why) => f.write_str(why),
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

pub type Obstacles<'a> = BTreeSet<Obstacle<'a>>;

/// A rule about other pods, as it stands at one moment.
struct Bound<'w> {
    tally: &'w Tally,
    obstacle: Obstacle<'static>,
    least: i32,
    most: i32,
    /// Pods on the cordoned node that a spread constraint does not count, by that node.
    uncounted: Option<(SiteId, i32)>,
}

impl Bound<'_> {
    fn allows(&self, site: SiteId) -> bool {
        let topology = &self.tally.topology;
        let Some(count) = self.tally.beside(site) else {
            return matches!(self.obstacle, Obstacle::AntiAffinity | Obstacle::Repelled);
        };
        let uncounted = self.uncounted.filter(|(cordoned, _)| topology.domain(*cordoned) == topology.domain(site));
        (self.least..=self.most).contains(&(count - uncounted.map_or(0, |(_, pods)| pods)))
    }

    /// Whether it rules out the node's whole zone.
    fn closes_zone(&self, site: SiteId) -> bool {
        self.tally.topology.zonal && self.tally.topology.domain(site).is_some() && !self.allows(site)
    }
}

struct Fit<'w, 'a> {
    world: &'w World<'a>,
    demand: &'w Demand<'a>,
    bounds: Vec<Bound<'w>>,
    obstacles: Obstacles<'a>,
}

impl<'w, 'a> Fit<'w, 'a> {
    fn new(world: &'w World<'a>, id: PodId, rules: &Rules) -> Self {
        let tallies = &world.tallies.all;
        let bound = |tally: &TallyId, obstacle, least, most| Bound {
            tally: &tallies[*tally],
            obstacle,
            least,
            most,
            uncounted: None,
        };
        let first = rules.draws_itself && rules.affinity.iter().all(|tally| tallies[*tally].counts.is_empty());
        let bounds = (rules.affinity.iter().map(|tally| bound(tally, Obstacle::Affinity, (!first).into(), i32::MAX)))
            .chain(rules.anti_affinity.iter().map(|tally| bound(tally, Obstacle::AntiAffinity, 0, 0)))
            .chain(world.links_of(id).repelled_by.iter().map(|tally| bound(tally, Obstacle::Repelled, 0, 0)))
            .chain(rules.spread.iter().map(|rule| spread_bound(world, rule)));
        let demand = &world.shapes.all[world.replicas[id].shape].demand;
        Self { world, demand, bounds: bounds.collect(), obstacles: Obstacles::new() }
    }

    fn obstacle(&self, site: SiteId) -> Option<Obstacle<'a>> {
        let here = &self.world.sites[site];
        (self.bounds.iter().find(|bound| !bound.allows(site)).map(|bound| bound.obstacle))
            .or_else(|| here.port_taken(self.demand).map(Obstacle::Port))
            .or_else(|| here.free.lacks(&self.demand.amounts).map(Obstacle::Short))
    }

    /// The few nodes that an affinity to other pods leaves, where that is narrower than a zone.
    fn beside_wanted_pods(&self) -> Option<Vec<SiteId>> {
        let tally = self.bounds.iter().find(|bound| bound.least > 0 && !bound.tally.topology.zonal)?.tally;
        Some(tally.counts.keys().flat_map(|domain| &tally.topology.members[*domain]).copied().collect())
    }
}

impl Seeker for Fit<'_, '_> {
    fn accepts(&mut self, site: SiteId) -> bool {
        self.obstacle(site).map(|obstacle| self.obstacles.insert(obstacle)).is_none()
    }

    fn finds_short_of(&mut self, resource: &'static str) {
        self.obstacles.insert(Obstacle::Short(resource));
    }
}

fn spread_bound<'w>(world: &'w World, rule: &SpreadRule) -> Bound<'w> {
    let tally = &world.tallies.all[rule.tally];
    let topology = &tally.topology;
    let cordoned = world.draining.filter(|site| rule.leaves_out_cordoned && topology.domain(*site).is_some());
    let uncounted = cordoned.map(|site| {
        let counted = world.sites[site].pods.iter().filter(|id| world.links_of(**id).tallies.contains(&rule.tally));
        (site, i32::try_from(counted.count()).unwrap_or(i32::MAX))
    });
    let thinned = cordoned.and_then(|site| topology.domain(site));
    let vanished = thinned.filter(|domain| topology.members[*domain].len() == 1);
    let domains = topology.members.len() - usize::from(vanished.is_some());
    let occupied = tally.counts.len() - usize::from(vanished.is_some_and(|domain| tally.counts.contains_key(&domain)));
    let emptiest = if occupied < domains || domains < rule.min_domains {
        0
    } else {
        let less = |domain| uncounted.filter(|_| thinned == Some(domain)).map_or(0, |(_, pods)| pods);
        let counts = tally.counts.iter().filter(|(domain, _)| vanished != Some(**domain));
        counts.map(|(domain, count)| count - less(*domain)).min().unwrap_or(0)
    };
    Bound { tally, obstacle: Obstacle::Spread, least: 0, most: emptiest.saturating_add(rule.headroom), uncounted }
}

impl<'a> World<'a> {
    fn rules_of(&mut self, id: PodId) -> Rc<Rules> {
        self.rules(self.replicas[id].shape)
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
    pub fn choose(&mut self, id: PodId) -> Result<SiteId, Obstacles<'a>> {
        if let Some(name) = self.awaited_predecessor(id) {
            return Err([Obstacle::Predecessor(name)].into());
        }
        let rules = self.rules_of(id);
        let (mut fit, mut best) = (Fit::new(self, id, &rules), None);
        if let Some(mut sites) = fit.beside_wanted_pods() {
            sites.retain(|site| !self.sites[*site].closed && rules.pool.has(*site));
            fit.obstacles.extend(sites.is_empty().then_some(Obstacle::Affinity));
            best = sites.into_iter().filter(|site| fit.accepts(*site)).map(|site| self.sites.rank(site)).min();
        } else {
            for (cell, sample) in &rules.pool.cells {
                match fit.bounds.iter().find(|bound| bound.closes_zone(*sample)) {
                    Some(bound) => drop(fit.obstacles.insert(bound.obstacle)),
                    None => self.sites.search(*cell, &fit.demand.amounts.main, &mut fit, &mut best),
                }
            }
        }
        best.map(|rank| rank.site).ok_or_else(|| {
            let no_other = rules.pool.members.iter().all(|site| self.sites[*site].closed);
            match no_other {
                true => [Obstacle::Pool(rules.pool.narrowed_by.unwrap_or("the other nodes are cordoned"))].into(),
                false => fit.obstacles,
            }
        })
    }

    /// Whether the pod could go to this node, were it open.
    pub fn fits_on(&mut self, id: PodId, site: SiteId) -> bool {
        let rules = self.rules_of(id);
        rules.pool.has(site)
            && Fit::new(self, id, &rules).obstacle(site).is_none()
            && self.awaited_predecessor(id).is_none()
    }

    pub fn tolerates_cordon(&mut self, id: PodId) -> bool {
        self.rules_of(id).pool.tolerates_cordon
    }

    /// Takes pods of lower priority off a node so that this one fits there, and tells which node and which pods.
    pub fn preempt(&mut self, id: PodId) -> Option<(SiteId, Vec<PodId>)> {
        let spec = &self.replicas[id].pod.spec;
        if spec.priority <= self.lowest_priority || spec.preemption_policy == "Never" {
            return None;
        }
        let rules = self.rules_of(id);
        let members = &rules.pool.members;
        let (before, after) = members.split_at(id % members.len().max(1));
        for site in after.iter().chain(before).copied().take(PREEMPTION_TRIES) {
            let weaker = |other: &PodId| {
                let pod = self.replicas[*other].pod;
                pod.spec.priority < spec.priority && !pod.is_static()
            };
            let mut victims: Vec<PodId> = self.sites[site].pods.iter().copied().filter(weaker).collect();
            if self.sites[site].closed || victims.is_empty() || !self.would_free_enough(id, site, &victims) {
                continue;
            }
            victims.sort_by_key(|victim| (std::cmp::Reverse(self.replicas[*victim].pod.spec.priority), *victim));
            victims.iter().for_each(|victim| self.lift(*victim));
            let fits = self.fits_on(id, site);
            // As many as can be are spared, the most important first.
            victims.retain(|victim| {
                self.put(*victim, site);
                let in_the_way = fits && !self.fits_on(id, site);
                if in_the_way {
                    self.lift(*victim);
                }
                in_the_way
            });
            if fits {
                return Some((site, victims));
            }
        }
        None
    }

    fn would_free_enough(&self, id: PodId, site: SiteId, victims: &[PodId]) -> bool {
        let amounts = |id: PodId| &self.shapes.all[self.replicas[id].shape].demand.amounts;
        let mut free = self.sites[site].free.clone();
        victims.iter().for_each(|victim| free.add(amounts(*victim)));
        free.lacks(amounts(id)).is_none()
    }
}
