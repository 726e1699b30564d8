//! Replicas grouped by what they have in common, so that a rule is worked out once for all of them.

use std::collections::HashMap;
use std::ops::Range;

use super::demand::Demand;
use crate::model::{Labels, List, Pod, Selector, Snapshot, Text};

pub type PodId = usize;
pub type TemplateId = usize;

/// Neighbouring pods that the scheduler cannot tell apart.
pub struct Template<'a> {
    pub sample: &'a Pod,
    pub pods: Range<PodId>,
    pub demand: Demand<'a>,
}

/// The pods that a PDB, an affinity term or a spread constraint is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query<'a> {
    pub namespaces: &'a [Text],
    pub namespace_selector: Option<&'a Selector>,
    /// `None` matches nothing.
    pub selector: Option<&'a Selector>,
    pub also: Vec<(&'a Text, &'a Text)>,
}

impl<'a> Query<'a> {
    pub fn within(namespace: &'a Text, selector: Option<&'a Selector>) -> Self {
        Self { namespaces: std::slice::from_ref(namespace), namespace_selector: None, selector, also: Vec::new() }
    }

    fn matches_labels(&self, labels: &Labels) -> bool {
        self.selector.is_some_and(|selector| selector.matches(labels))
            && self.also.iter().all(|(key, value)| labels.is(key, value))
    }
}

/// By a label's key, with its value and without.
type LabelIndex<'a> = HashMap<(&'a Text, Option<&'a Text>), Vec<TemplateId>>;

pub struct Templates<'a> {
    snapshot: &'a Snapshot,
    pub all: Vec<Template<'a>>,
    by_namespace: HashMap<&'a Text, Range<TemplateId>>,
    /// By namespace. Filled as selectors ask.
    by_label: HashMap<&'a Text, LabelIndex<'a>>,
}

impl<'a> Templates<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, all: Vec::new(), by_namespace: HashMap::new(), by_label: HashMap::new() }
    }

    /// Pods must come in the order of their namespaces.
    pub fn add(&mut self, id: PodId, pod: &'a Pod) -> TemplateId {
        let next = self.all.len();
        if let Some(last) = self.all.last_mut().filter(|last| alike(last.sample, pod)) {
            last.pods.end = id + 1;
            return next - 1;
        }
        self.all.push(Template { sample: pod, pods: id..id + 1, demand: Demand::of(&pod.spec) });
        self.by_namespace.entry(&pod.metadata.namespace).or_insert(next..next).end = next + 1;
        next
    }

    pub fn matches(&self, query: &Query, template: TemplateId) -> bool {
        let meta = &self.all[template].sample.metadata;
        self.covers_namespace(query, &meta.namespace) && query.matches_labels(&meta.labels)
    }

    pub fn matching(&mut self, query: &Query<'a>) -> Vec<TemplateId> {
        let Some(selector) = query.selector else { return Vec::new() };
        let mut namespaces: Vec<&Text> = match query.namespace_selector {
            None => query.namespaces.iter().collect(),
            Some(_) => self.by_namespace.keys().copied().filter(|name| self.covers_namespace(query, name)).collect(),
        };
        namespaces.sort();
        namespaces.dedup();
        let mut found: Vec<TemplateId> =
            namespaces.into_iter().flat_map(|name| self.candidates(name, selector)).collect();
        found.retain(|template| query.matches_labels(&self.all[*template].sample.metadata.labels));
        found.sort_unstable();
        found.dedup();
        found
    }

    fn covers_namespace(&self, query: &Query, name: &Text) -> bool {
        let by_labels = |selector: &Selector| match self.snapshot.namespaces.find("", name) {
            Some(namespace) => selector.matches(&namespace.metadata.labels),
            None => selector.matches(&[("kubernetes.io/metadata.name", name.clone())].into_iter().collect()),
        };
        query.namespaces.contains(name) || query.namespace_selector.is_some_and(by_labels)
    }

    /// The templates that have the selector's rarest required label.
    fn candidates(&mut self, namespace: &'a Text, selector: &'a Selector) -> Vec<TemplateId> {
        let range = self.by_namespace.get(namespace).cloned().unwrap_or_default();
        let index = self.by_label.entry(namespace).or_insert_with(|| {
            let mut index = LabelIndex::new();
            for template in range.clone() {
                for (key, value) in self.all[template].sample.metadata.labels.iter() {
                    [None, Some(value)]
                        .into_iter()
                        .for_each(|value| index.entry((key, value)).or_default().push(template));
                }
            }
            index
        });
        let having = |(key, values): (&'a Text, &'a [Text])| -> Vec<&Vec<TemplateId>> {
            let values = values.iter().map(Some).chain(values.is_empty().then_some(None));
            values.filter_map(|value| index.get(&(key, value))).collect()
        };
        match selector.required().map(having).min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>()) {
            Some(lists) => lists.into_iter().flatten().copied().collect(),
            None => range.collect(),
        }
    }
}

fn alike(a: &Pod, b: &Pod) -> bool {
    // The store makes replicas share these lists, so the first test nearly always settles it.
    fn same<T: PartialEq>(a: &List<T>, b: &List<T>) -> bool {
        std::ptr::eq(&**a, &**b) || a == b
    }
    let (x, y) = (&a.spec, &b.spec);
    a.metadata.namespace == b.metadata.namespace
        && a.metadata.controller().is_some()
        && !a.is_static()
        && same(&a.metadata.owner_references, &b.metadata.owner_references)
        && a.metadata.labels == b.metadata.labels
        && same(&x.containers, &y.containers)
        && same(&x.init_containers, &y.init_containers)
        && same(&x.volumes, &y.volumes)
        && same(&x.tolerations, &y.tolerations)
        && same(&x.topology_spread_constraints, &y.topology_spread_constraints)
        && (&x.affinity, &x.node_selector, &x.overhead) == (&y.affinity, &y.node_selector, &y.overhead)
        && (x.priority, x.host_network, &x.resources) == (y.priority, y.host_network, &y.resources)
}
