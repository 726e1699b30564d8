//! The nodes that a selector allows, without trying each. A cluster may have a local volume on every node.

use std::cell::OnceCell;

use super::{LabelIndex, Labels, Node, NodeSelector, NodeSelectorTerm, Table, Text};

/// A node's place is its position in the table, which is in the order of their names.
pub struct NodeIndex<'a> {
    nodes: Vec<&'a Node>,
    by_label: OnceCell<LabelIndex<'a>>,
}

impl<'a> NodeIndex<'a> {
    pub fn of(nodes: &'a Table<Node>) -> Self {
        Self { nodes: nodes.iter().collect(), by_label: OnceCell::new() }
    }

    pub fn matching(&self, selector: &NodeSelector) -> Vec<&'a Node> {
        let places = self.shortlist([selector], None).unwrap_or_else(|| (0..self.nodes.len()).collect());
        places.into_iter().filter_map(|at| self.nodes.get(at).copied()).filter(|it| selector.matches(it)).collect()
    }

    pub fn named(&self, name: &Text) -> Option<usize> {
        self.nodes.binary_search_by(|node| node.name().cmp(name)).ok()
    }

    pub fn labelled<'s>(&'s self, key: &'s Text, value: &'s Text) -> &'s [usize] {
        self.by_label().having(key, Some(value))
    }

    /// The only places that all of these may allow, in order, by the rule that leaves the fewest. `None` if no rule
    /// requires a label or a name.
    pub fn shortlist<'s>(
        &self,
        selectors: impl IntoIterator<Item = &'s NodeSelector>,
        labels: Option<&Labels>,
    ) -> Option<Vec<usize>> {
        let by_selector = selectors.into_iter().filter_map(|selector| {
            let terms = selector.node_selector_terms.iter().map(|term| self.possible(term));
            Some(terms.collect::<Option<Vec<_>>>()?.concat())
        });
        let by_labels = labels.and_then(|labels| self.with_the_rarest(labels.required()));
        let mut shortest = by_selector.chain(by_labels).min_by_key(Vec::len)?;
        shortest.sort_unstable();
        shortest.dedup();
        Some(shortest)
    }

    /// A node's name is the only field that can be selected.
    fn possible(&self, term: &NodeSelectorTerm) -> Option<Vec<usize>> {
        if let Some(names) = term.match_fields.iter().find(|rule| rule.operator == "In") {
            return Some(names.values.iter().filter_map(|name| self.named(name)).collect());
        }
        let rules = term.match_expressions.iter().filter(|rule| rule.operator == "In");
        self.with_the_rarest(rules.map(|rule| (&rule.key, &*rule.values)))
    }

    fn with_the_rarest<'s>(&'s self, required: impl Iterator<Item = (&'s Text, &'s [Text])>) -> Option<Vec<usize>> {
        let mut required = required.peekable();
        // Most pods require nothing, and so need no index.
        required.peek()?;
        Some(self.by_label().candidates(required)?.1.collect())
    }

    fn by_label(&self) -> &LabelIndex<'a> {
        self.by_label.get_or_init(|| LabelIndex::of(self.nodes.iter().map(|node| &node.metadata.labels).enumerate()))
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
                let (fields, labels): (Vec<_>, Vec<_>) = rules.partition(|rule| rule["key"] == "metadata.name");
                json!({"matchFields": fields, "matchExpressions": labels})
            }));
            let selector: NodeSelector = serde_json::from_value(json!({"nodeSelectorTerms": terms})).unwrap();
            let tried = Vec::from_iter(snapshot.nodes.iter().filter(|node| selector.matches(node)));
            prop_assert_eq!(NodeIndex::of(&snapshot.nodes).matching(&selector), tried);
        }
    }
}
