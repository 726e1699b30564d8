//! A pod's node selector and required node affinity, as one rule.

use std::borrow::Cow;

use super::{Labels, Node, NodeSelector, PodSpec};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NodeSelection<'a> {
    pub labels: &'a Labels,
    pub affinity: Option<Cow<'a, NodeSelector>>,
}

impl<'a> NodeSelection<'a> {
    pub fn of(spec: &'a PodSpec) -> Self {
        let affinity = spec.affinity.as_ref().and_then(|all| all.node_affinity.as_ref()?.required.as_ref());
        Self { labels: &spec.node_selector, affinity: affinity.map(Cow::Borrowed) }
    }

    pub fn allows(&self, node: &Node) -> bool {
        node.metadata.labels.include(self.labels) && self.affinity.as_ref().is_none_or(|it| it.matches(node))
    }
}
