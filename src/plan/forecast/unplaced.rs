//! The replacements that earlier drains have left with no node. Each node that reopens takes them in their turn.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::nodes::NodeId;
use super::pod_templates::{PodId, TemplateId};
use super::shortlists::FEW;
use super::simulation::SimCluster;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    turn: usize,
    id: PodId,
}

/// They are filed by what they wait for. Thousands would else be tried on each of thousands of nodes.
#[derive(Default)]
pub struct Unplaced {
    /// An entry below that has another turn is of an earlier wait.
    turn_of: HashMap<PodId, usize>,
    turns: usize,
    /// Under the pod of their StatefulSet that must come first.
    behind: HashMap<PodId, Vec<Waiting>>,
    /// Those that are bound to a few nodes, under each.
    by_node: HashMap<NodeId, BTreeSet<Waiting>>,
    /// The others. Where the first of a template does not fit, none does.
    by_template: BTreeMap<TemplateId, BTreeSet<Waiting>>,
}

impl Unplaced {
    pub fn add(&mut self, sim: &mut SimCluster, id: PodId) {
        self.turns += 1;
        self.turn_of.insert(id, self.turns);
        self.file(sim, Waiting { turn: self.turns, id });
    }

    fn file(&mut self, sim: &mut SimCluster, waiting: Waiting) {
        let template = sim.replicas[waiting.id].template;
        let (nodes, nearest) = (sim.rules(template).eligible.members.clone(), sim.predecessors(waiting.id).next_back());
        match nearest {
            Some(predecessor) => self.behind.entry(predecessor).or_default().push(waiting),
            None if nodes.len() > FEW => self.by_template.entry(template).or_default().extend([waiting]),
            None => nodes.iter().for_each(|node| self.by_node.entry(*node).or_default().extend([waiting])),
        }
    }

    pub fn try_on(&mut self, sim: &mut SimCluster, node: NodeId) {
        let has_room =
            |template: TemplateId| sim.nodes[node].free.lacks(&sim.templates.all[template].demand.amounts).is_none();
        let firsts =
            self.by_template.iter().filter(|(template, _)| has_room(**template)).filter_map(|(_, all)| all.first());
        let mut hopeful: BTreeSet<Waiting> =
            firsts.chain(self.by_node.get(&node).into_iter().flatten()).copied().collect();
        while let Some(waiting @ Waiting { turn, id }) = hopeful.pop_first() {
            if self.turn_of.get(&id) != Some(&turn) {
                continue;
            }
            let (template, fits) = (sim.replicas[id].template, sim.fits_on(id, node));
            if !fits && sim.predecessors(id).next().is_none() {
                continue;
            }
            let was_by_template = self.unfile(template, waiting);
            let mut to_file = Vec::from_iter((!fits && was_by_template).then_some(waiting));
            if fits {
                sim.put(id, node);
                self.turn_of.remove(&id);
                to_file = self.behind.remove(&id).unwrap_or_default();
            }
            to_file.iter().for_each(|other| self.file(sim, *other));
            let next = self.by_template.get(&template).and_then(BTreeSet::first);
            hopeful.extend(to_file.iter().chain(next).filter(|other| **other > waiting));
        }
    }

    fn unfile(&mut self, template: TemplateId, waiting: Waiting) -> bool {
        let Some(all) = self.by_template.get_mut(&template) else { return false };
        let was_there = all.remove(&waiting);
        if all.is_empty() {
            self.by_template.remove(&template);
        }
        was_there
    }
}
