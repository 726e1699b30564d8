//! The nodes that a pod may ever use: what no drain changes.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::demand::Demand;
use super::nodes::{Extras, NodeId, SimNode, SimNodes, TreeId};
use super::shortlists::FEW;
use crate::model::{
    Labels, Node, NodeIndex, NodeSelection, NodeSelector, NodeSelectorTerm, Pod, PodSpec, Snapshot, Taint, Text,
    Toleration,
};

/// Volumes from before node affinity carry their place as labels. Each key has an older spelling.
const PLACE_LABELS: [[&str; 2]; 2] = [
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
];

/// Everything that decides which nodes are eligible.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NodeRequirements<'a> {
    selection: NodeSelection<'a>,
    /// Only those of a taint that some node has.
    tolerations: Vec<&'a Toleration>,
    volumes: Vec<&'a NodeSelector>,
    volume_places: Vec<([&'static str; 2], &'a Text)>,
    devices: Vec<&'a str>,
    extras: Extras<'a>,
    /// A template that names its node passes the scheduler by.
    named_node: Option<&'a Text>,
}

#[derive(Clone)]
pub struct EligibleNodes {
    /// Sorted.
    pub members: Rc<[NodeId]>,
    /// The few among many members that the pod may not use after all. Sorted.
    pub shunned: Vec<NodeId>,
    /// One for each zone, with any one of its nodes.
    pub zone_trees: Vec<(TreeId, NodeId)>,
    /// Why it has no node, or only one.
    pub narrowed_by: Option<&'static str>,
    pub tolerates_cordon: bool,
}

impl EligibleNodes {
    /// Each once, from the one that this number picks.
    pub fn round_from(&self, number: usize) -> impl Iterator<Item = NodeId> {
        let mut start = number % (self.members.len() - self.shunned.len()).max(1);
        for shunned in &self.shunned {
            start += usize::from(self.members.get(start).is_some_and(|member| shunned <= member));
        }
        let (before, after) = self.members.split_at(start);
        after.iter().chain(before).copied().filter(|node| !self.shunned.contains(node))
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.members.binary_search(&node).is_ok() && !self.shunned.contains(&node)
    }
}

pub struct EligibilityCache<'a> {
    known: HashMap<NodeRequirements<'a>, Rc<EligibleNodes>>,
    index: NodeIndex<'a>,
    /// The keys of the nodes' taints, with their values and without.
    taints: HashSet<(&'a Text, Option<&'a Text>)>,
}

impl<'a> EligibilityCache<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let taints = snapshot.nodes.iter().flat_map(|node| &node.spec.taints);
        let taints = taints.flat_map(|taint| [(&taint.key, None), (&taint.key, Some(&taint.value))]).collect();
        Self { known: HashMap::new(), index: NodeIndex::of(&snapshot.nodes), taints }
    }

    pub fn of(
        &mut self,
        snapshot: &'a Snapshot,
        nodes: &mut SimNodes<'a>,
        pod: &'a Pod,
        demand: &Demand<'a>,
    ) -> Rc<EligibleNodes> {
        let mut needs = NodeRequirements::of(snapshot, pod, demand);
        needs.tolerations.retain(|it| {
            let value = Some(&it.value).filter(|_| it.operator != "Exists");
            it.key.is_empty() || self.taints.contains(&(&it.key, value)) || it.tolerates(&Taint::cordon())
        });
        self.for_needs(nodes, &pod.spec, needs)
    }

    fn for_needs(
        &mut self,
        nodes: &mut SimNodes<'a>,
        spec: &PodSpec,
        needs: NodeRequirements<'a>,
    ) -> Rc<EligibleNodes> {
        if let Some(eligible) = self.known.get(&needs) {
            return Rc::clone(eligible);
        }
        let eligible =
            Rc::new(self.all_but_a_few(nodes, spec, &needs).unwrap_or_else(|| self.build(nodes, spec, &needs)));
        self.known.insert(needs, Rc::clone(&eligible));
        eligible
    }

    /// Workloads that each keep off a node or two share the list of the rest.
    fn all_but_a_few(
        &mut self,
        nodes: &mut SimNodes<'a>,
        spec: &PodSpec,
        needs: &NodeRequirements<'a>,
    ) -> Option<EligibleNodes> {
        let affinity = needs.selection.affinity.as_ref().filter(|_| needs.named_node.is_none())?;
        let [term] = &*affinity.node_selector_terms else { return None };
        let (mut shunned, mut rest) = (Vec::new(), Vec::new());
        for rule in &term.match_expressions {
            let labelled = || rule.values.iter().flat_map(|value| self.index.labelled(&rule.key, value));
            if rule.operator == "NotIn" && labelled().nth(FEW).is_none() {
                shunned.extend(labelled().copied());
            } else {
                rest.push(rule.clone());
            }
        }
        if rest.len() == term.match_expressions.len() {
            return None;
        }
        let term = NodeSelectorTerm { match_expressions: rest.into(), ..term.clone() };
        let affinity =
            (term != NodeSelectorTerm::default()).then(|| NodeSelector { node_selector_terms: vec![term].into() });
        let selection = NodeSelection { labels: needs.selection.labels, affinity: affinity.map(Cow::Owned) };
        let wider = self.for_needs(nodes, spec, NodeRequirements { selection, ..needs.clone() });
        shunned.retain(|node| wider.has(*node));
        shunned.sort_unstable();
        shunned.dedup();
        (wider.members.len() > shunned.len() + FEW).then(|| EligibleNodes { shunned, ..(*wider).clone() })
    }

    /// The only nodes that the selection may allow, in order, if an index can tell.
    pub fn selectable(&self, selection: &NodeSelection) -> Option<Vec<NodeId>> {
        self.index.shortlist(selection.affinity.as_deref(), Some(selection.labels))
    }

    fn build(&self, nodes: &mut SimNodes<'a>, spec: &PodSpec, needs: &NodeRequirements<'a>) -> EligibleNodes {
        let tolerates_cordon = needs.named_node.is_some() || spec.tolerates(&Taint::cordon());
        let has_volumes = !needs.volumes.is_empty() || !needs.volume_places.is_empty();
        let first = match needs.named_node {
            Some(name) => Some(Vec::from_iter(nodes.named(name))),
            None if has_volumes => self.index.shortlist(needs.volumes.iter().copied(), None),
            None => self.selectable(&needs.selection),
        };
        let mut members = first.unwrap_or_else(|| (0..nodes.all().len()).collect());
        let mut narrowed_by = (nodes.all().len() <= 1).then_some("there is no other node");
        let mut keep = |members: &mut Vec<NodeId>, why, test: &dyn Fn(&SimNode) -> bool| {
            members.retain(|id| test(&nodes[*id]));
            narrowed_by = narrowed_by.or((members.len() <= 1).then_some(why));
        };
        if let Some(name) = needs.named_node {
            keep(&mut members, "its template names this node", &|node| node.object.name() == name);
        } else {
            if has_volumes {
                keep(&mut members, "its volume is on this node", &|node| needs.volumes_reach(node.object));
                if let Some(mut selected) = (members.len() > 1).then(|| self.selectable(&needs.selection)).flatten() {
                    selected.retain(|id| members.binary_search(id).is_ok());
                    members = selected;
                }
            }
            keep(&mut members, "its node selector or affinity allows no other node", &|node| {
                needs.selection.allows(node.object)
            });
            keep(&mut members, "no other node that it may use has the devices that it requests", &|node| {
                let has = |name: &&str| node.object.status.allocatable.get(name).is_some_and(|amount| amount.0 > 0);
                needs.devices.iter().all(has)
            });
            keep(&mut members, "the other nodes that it may use are cordoned or not Ready", &|node| {
                let ready = node.object.status.conditions.of_type("Ready").is_none_or(|ready| ready.status == "True");
                ready && (tolerates_cordon || !node.cordoned)
            });
            keep(&mut members, "it does not tolerate the other nodes' taints", &|node| {
                node.lasting_taints().all(|taint| spec.tolerates(taint))
            });
        }
        let mut zones: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
        members.iter().for_each(|id| zones.entry(nodes[*id].object.zone()).or_default().push(*id));
        let zone_trees =
            zones.values().filter_map(|zone| Some((nodes.zone_tree(zone, needs.extras), *zone.first()?))).collect();
        EligibleNodes { members: members.into(), shunned: Vec::new(), zone_trees, narrowed_by, tolerates_cordon }
    }
}

impl<'a> NodeRequirements<'a> {
    fn of(snapshot: &'a Snapshot, pod: &'a Pod, demand: &Demand<'a>) -> Self {
        let (mut volumes, mut volume_places) = (Vec::new(), Vec::new());
        for volume in snapshot.volumes_of(pod) {
            volumes.extend(volume.spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref()));
            let labels = &volume.metadata.labels;
            volume_places.extend(PLACE_LABELS.into_iter().filter_map(|keys| Some((keys, place(labels, keys)?))));
        }
        let template = pod.metadata.controller().and_then(|owner| {
            let (kind, namespace, name) = (owner.kind.clone(), pod.metadata.namespace.clone(), owner.name.clone());
            snapshot.workload(&crate::model::ObjectRef { kind, namespace, name })
        });
        let others = demand.amounts.other.iter().filter(|(_, amount)| *amount > 0).map(|(name, _)| *name);
        let (devices, of_every_node): (Vec<&str>, Vec<&str>) = others.partition(|name| name.contains('/'));
        let mut scarcest = devices.iter().chain(&of_every_node).copied();
        Self {
            selection: NodeSelection::of(&pod.spec),
            tolerations: pod.spec.tolerations.iter().collect(),
            volumes,
            volume_places,
            extras: [(); 2].map(|()| scarcest.next().unwrap_or_default()),
            devices,
            named_node: template
                .map(|owner| &owner.spec.template.spec.template_node_name)
                .filter(|name| !name.is_empty()),
        }
    }

    fn volumes_reach(&self, node: &Node) -> bool {
        let labels = &node.metadata.labels;
        let unplaced = || PLACE_LABELS.into_iter().all(|keys| place(labels, keys).is_none());
        self.volumes.iter().all(|selector| selector.matches(node))
            && self.volume_places.iter().all(|(keys, places)| match place(labels, *keys) {
                Some(here) => places.split("__").any(|place| *here == place),
                None => unplaced(),
            })
    }
}

fn place<'a>(labels: &'a Labels, keys: [&str; 2]) -> Option<&'a Text> {
    keys.into_iter().find_map(|key| labels.get(key))
}
