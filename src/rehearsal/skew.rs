//! Heals what version skew broke, once the skew is gone.

use std::collections::BTreeSet;

use super::simulator::Simulator;
use crate::model::{Key, Node, Skew, Snapshot, Text};

/// What was failing, at the start, on nodes outside the skew policy. The rehearsal takes the skew for the cause.
#[derive(Default)]
pub struct SkewVictims {
    nodes: BTreeSet<Text>,
    pub pods: BTreeSet<Key>,
}

fn violators(state: &Snapshot) -> BTreeSet<Text> {
    let Some(api) = state.api_range() else { return BTreeSet::new() };
    let violates = |node: &&Node| node.version().is_some_and(|version| Skew::of(&version, &api).is_violation());
    state.nodes.iter().filter(violates).map(|node| node.name().clone()).collect()
}

impl SkewVictims {
    pub fn of(state: &Snapshot) -> Self {
        let nodes = violators(state);
        let pods = nodes.iter().flat_map(|node| state.pods_on(node));
        let failing = pods.filter(|pod| !pod.is_ready() && !pod.is_finished() || pod.failure(state.now).is_some());
        Self { pods: failing.map(|pod| pod.metadata.key()).collect(), nodes }
    }
}

impl Simulator {
    pub fn heal_victims(&mut self) {
        let (state, still) = (self.state.clone(), violators(&self.state));
        for node in self.victims.nodes.clone().difference(&still) {
            self.victims.nodes.remove(node);
            self.set_ready(node, true);
            for key in state.pods_on(node).map(|pod| pod.metadata.key()) {
                if self.victims.pods.remove(&key) {
                    self.heal(&key);
                }
            }
        }
    }
}
