//! The forecast against the real eviction API and scheduler: `upkeel plan`, then real drains, compared pod by pod.

mod constraints;
mod drain;
mod island;
mod random;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::drain::{AppKey, app_of, node_of};
use self::island::Island;
use crate::support::{Cluster, NEW, OLD, items, key_of, objects, text};

#[test]
fn every_constraint_and_random_clusters_drain_as_forecast() {
    let islands = constraints::islands().into_iter().chain((1..=8).map(random::island)).collect();
    let mut score = Score::default();
    compare(islands, &mut score);
    score.judge();
}

#[test]
#[ignore = "tests/run-more long"]
fn many_random_clusters_drain_as_forecast() {
    let mut score = Score::default();
    for batch in 0..4 {
        compare((101..=110).map(|seed| random::island(seed + 10 * batch)).collect(), &mut score);
    }
    score.judge();
}

/// Pods that agreed, and all that were compared.
#[derive(Default, Debug)]
struct Share(usize, usize);

#[derive(Default)]
struct Score {
    laid_out: Share,
    /// By the forecast made just before the pod's drain.
    fresh: Share,
    /// The same, for pods that compete with another app's in one drain.
    fresh_contested: Share,
    /// By the forecast made before the first drain.
    ahead: Share,
    /// The same, for pods whose fit depends on where the scheduler has put others since.
    ahead_relative: Share,
    seen: BTreeMap<&'static str, usize>,
    moves_forecast: u64,
    moves_made: usize,
    faults: Vec<String>,
}

impl Share {
    /// Counts one app's pods on one node, and tells whether all agree.
    fn add(&mut self, forecast: &[&str], real: &[&str]) -> bool {
        let mut left = real.to_vec();
        self.1 += forecast.len();
        self.0 +=
            forecast.iter().filter_map(|it| left.iter().position(|real| real == it).map(|at| left.remove(at))).count();
        left.len() + forecast.len() == real.len()
    }
}

impl Score {
    fn judge(&self) {
        println!("laid out for one constraint: {:?}", self.laid_out);
        println!("random, forecast before each drain: {:?}, and contested {:?}", self.fresh, self.fresh_contested);
        println!("random, forecast before the run: {:?}, and relative {:?}", self.ahead, self.ahead_relative);
        println!("random outcomes: {:?}", self.seen);
        println!("evictions: {} forecast, {} made", self.moves_forecast, self.moves_made);
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n"));
        assert!(self.fresh.1 >= 200, "too few pods were compared");
        for outcome in ["moves", "stranded", "blocked"] {
            assert!(self.seen.get(outcome).is_some_and(|pods| *pods >= 10), "too few pods were {outcome}");
        }
    }
}

/// The first hop of `upkeel plan`.
struct Forecast {
    nodes: Vec<Value>,
    moves: u64,
}

impl Forecast {
    fn of(cluster: &Cluster) -> Self {
        let plan = cluster.operator().run(&["plan", "--to", NEW, "-o", "json"]).json();
        Self { nodes: items(&plan["hops"][0]["nodes"]).to_vec(), moves: plan["moves"].as_u64().unwrap() }
    }

    fn next_node(&self, island: &Island) -> Option<String> {
        let own: Vec<String> = island.nodes.iter().map(key_of).collect();
        self.nodes.iter().map(|node| text(&node["name"]).to_owned()).find(|name| own.contains(name))
    }

    /// What it says of those of `pods` that it lists on the node, and why.
    fn says(&self, node: &str, pods: &[&Value]) -> (Vec<&str>, Vec<&str>) {
        let listed = self.nodes.iter().filter(|it| it["name"] == node).flat_map(|it| items(&it["pods"]));
        let ours = listed.filter(|it| pods.iter().any(|pod| pod["metadata"]["name"] == it["name"]));
        ours.map(|it| (text(&it["outcome"]), text(&it["reason"]))).unzip()
    }
}

fn compare(islands: Vec<Island>, score: &mut Score) {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.kubelets.rest_leases();
    // With no zone, this one is the canary, which leaves each island's nodes in the order of their zones and names.
    cluster.kubelets.join(objects::worker(drain::IDLE_NODE, OLD));
    island::classes().iter().for_each(|class| drop(cluster.api.create(class)));
    islands.iter().for_each(|island| island.create(&cluster));
    drain::catch_up(&cluster);
    islands.iter().for_each(|island| island.start_apps(&cluster));
    drain::drop_unplaced(&cluster);
    drain::settle(&cluster);

    let ahead = Forecast::of(&cluster);
    // The idle node's pods are in the forecast, and are never drained.
    score.moves_forecast += ahead.moves - cluster.api.list("/api/v1/namespaces/probes/pods").len() as u64;
    for node in islands.iter().flat_map(|island| &island.nodes) {
        drain::mark(&cluster, &key_of(node), node["spec"]["unschedulable"] == true, true);
    }
    loop {
        let before = drain::settle(&cluster);
        let fresh = Forecast::of(&cluster);
        let turn: Vec<_> = islands.iter().filter_map(|island| Some((island, fresh.next_node(island)?))).collect();
        if turn.is_empty() {
            return;
        }
        let real = drain::drain(&cluster, &turn.iter().map(|(_, node)| node.clone()).collect::<Vec<_>>(), &before);
        score.moves_made += real.values().flatten().filter(|it| !matches!(**it, "stays" | "blocked")).count();
        for (island, node) in turn {
            Visit { island, node: &node, before: &before, real: &real }.score(&ahead, &fresh, score);
        }
    }
}

/// One node's drain.
struct Visit<'a> {
    island: &'a Island,
    node: &'a str,
    before: &'a [Value],
    real: &'a BTreeMap<AppKey, Vec<&'static str>>,
}

impl Visit<'_> {
    fn score(&self, ahead: &Forecast, fresh: &Forecast, score: &mut Score) {
        let ours = || self.before.iter().filter(|pod| app_of(pod).0 == self.island.name);
        // Pods with no node yet compete too.
        let astir = ours().filter(|pod| [self.node, ""].contains(&node_of(pod)));
        let astir: BTreeSet<String> = astir.map(|pod| app_of(pod).1).collect();
        for ((_, name), real) in self.real.iter().filter(|((namespace, _), _)| *namespace == self.island.name) {
            let of_app = || ours().filter(|pod| app_of(pod).1 == *name);
            let pods: Vec<&Value> = of_app().filter(|pod| node_of(pod) == self.node).collect();
            let mut check = |share: &mut Share, forecast: &Forecast, must_agree: bool, when: &str| {
                let (outcomes, reasons) = forecast.says(self.node, &pods);
                let complete = when == "ahead" || outcomes.len() == pods.len();
                if !(share.add(&outcomes, real) && complete) {
                    let fault =
                        format!("{} {name} ({when}): was {real:?}, forecast {outcomes:?} {reasons:?}", self.node);
                    if must_agree { score.faults.push(fault) } else { println!("by the scheduler's choice: {fault}") }
                }
            };
            let Some(app) = self.island.apps.iter().find(|app| app.name == *name && app.scheduled > 0) else {
                check(&mut score.laid_out, ahead, true, "ahead");
                check(&mut Share::default(), fresh, true, "fresh");
                self.expect_as_laid_out(name, ahead, &mut score.faults);
                continue;
            };
            let mut rivals = self.island.apps.iter().filter(|other| other.name != *name && astir.contains(&other.name));
            let contested = of_app().any(|pod| node_of(pod).is_empty())
                || rivals.any(|other| other.rivalries.iter().any(|it| app.rivalries.contains(it)));
            check(if contested { &mut score.fresh_contested } else { &mut score.fresh }, fresh, !contested, "fresh");
            check(
                if app.relative { &mut score.ahead_relative } else { &mut score.ahead },
                ahead,
                !app.relative,
                "ahead",
            );
            real.iter().for_each(|outcome| *score.seen.entry(outcome).or_default() += 1);
        }
    }

    /// Agreement alone would also hold of an island that does not test what it was laid out for.
    fn expect_as_laid_out(&self, name: &str, ahead: &Forecast, faults: &mut Vec<String>) {
        let Some(app) = self.island.apps.iter().find(|app| app.name == name) else { return };
        let here = || app.pods.iter().enumerate().filter(|(_, (node, _))| self.island.node_name(*node) == self.node);
        let pods: Vec<Value> = here().map(|(number, _)| objects::pod("", &format!("{name}-{number}"), "")).collect();
        let (outcomes, _) = ahead.says(self.node, &pods.iter().collect::<Vec<_>>());
        let expected: Vec<&str> = here().map(|(_, (_, outcome))| *outcome).collect();
        if !expected.iter().zip(&outcomes).all(|(expected, forecast)| expected == forecast)
            || outcomes.len() < expected.len()
        {
            faults.push(format!("{} {name}: laid out for {expected:?}, forecast {outcomes:?}", self.node));
        }
    }
}
