//! The nodes that a selector allows, without trying each. A cluster may have a local volume on every node.

use std::collections::{BTreeSet, HashMap};

use super::{Node, NodeSelector, NodeSelectorTerm, Requirement, Table};

const NAME_FIELD: &str = "metadata.name";

pub struct NodeIndex<'a> {
    nodes: Vec<&'a Node>,
    /// Their places, by each label's key and value, and by name.
    places: HashMap<(&'a str, &'a str), Vec<usize>>,
}

impl<'a> NodeIndex<'a> {
    pub fn of(nodes: &'a Table<Node>) -> Self {
        let mut places: HashMap<_, Vec<_>> = HashMap::new();
        for (place, node) in nodes.iter().enumerate() {
            let labels = node.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            for label in labels.chain([(NAME_FIELD, node.name().as_str())]) {
                places.entry(label).or_default().push(place);
            }
        }
        Self { nodes: nodes.iter().collect(), places }
    }

    /// In the order of their names.
    pub fn matching(&self, selector: &NodeSelector) -> Vec<&'a Node> {
        let places: BTreeSet<usize> =
            selector.node_selector_terms.iter().flat_map(|term| self.possible(term)).collect();
        places
            .into_iter()
            .filter_map(|place| self.nodes.get(place).copied())
            .filter(|it| selector.matches(it))
            .collect()
    }

    /// By the rule that leaves the fewest.
    fn possible<'t>(&'t self, term: &'t NodeSelectorTerm) -> Vec<usize> {
        let with_its_values = |rule: &'t Requirement| -> Vec<&'t [usize]> {
            let places = rule.values.iter().filter_map(|value| self.places.get(&(rule.key.as_str(), value.as_str())));
            places.map(Vec::as_slice).collect()
        };
        let rules = term.match_expressions.iter().chain(&term.match_fields).filter(|rule| rule.operator == "In");
        let fewest = rules.map(with_its_values).min_by_key(|lists| lists.iter().map(|it| it.len()).sum::<usize>());
        fewest.map_or_else(|| (0..self.nodes.len()).collect(), |lists| lists.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Snapshot};
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #[test]
        fn the_index_gives_the_nodes_that_trying_each_would(
            labels in prop::collection::vec(prop::collection::btree_map("[ab]", "[012]", 0..3), 0..4),
            terms in prop::collection::vec(
                prop::collection::vec(("a|b|metadata\\.name", "In|NotIn|Exists", prop::collection::vec("[012]", 0..3)), 0..3),
                0..3,
            ),
        ) {
            let mut snapshot = Snapshot::default();
            for (name, labels) in labels.iter().enumerate() {
                snapshot.apply(Kind::Node.decode_value(&json!({"metadata": {"name": name, "labels": labels}})).unwrap());
            }
            let terms = Vec::from_iter(terms.iter().map(|rules| {
                let rules = rules.iter().map(|it| json!({"key": it.0, "operator": it.1, "values": it.2}));
                let (fields, labels): (Vec<_>, Vec<_>) = rules.partition(|rule| rule["key"] == NAME_FIELD);
                json!({"matchFields": fields, "matchExpressions": labels})
            }));
            let selector: NodeSelector = serde_json::from_value(json!({"nodeSelectorTerms": terms})).unwrap();
            let tried = Vec::from_iter(snapshot.nodes.iter().filter(|node| selector.matches(node)));
            prop_assert_eq!(NodeIndex::of(&snapshot.nodes).matching(&selector), tried);
        }
    }
}
