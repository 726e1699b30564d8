//! Replicas grouped by what they have in common, so that a rule is worked out once for all of them.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use super::demand::Demand;
use crate::model::{LabelIndex, Labels, List, Pod, Selector, Snapshot, Text};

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

/// For the terms that select their namespaces.
struct AcrossNamespaces<'a> {
    templates: LabelIndex<'a>,
    /// `None` unless each that has pods was read.
    namespaces: Option<(Vec<&'a Text>, LabelIndex<'a>)>,
}

pub struct Templates<'a> {
    snapshot: &'a Snapshot,
    pub all: Vec<Template<'a>>,
    by_namespace: HashMap<&'a Text, Range<TemplateId>>,
    /// By namespace. Filled as selectors ask.
    by_label: HashMap<&'a Text, LabelIndex<'a>>,
    across: OnceCell<AcrossNamespaces<'a>>,
}

impl<'a> Templates<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            all: Vec::new(),
            by_namespace: HashMap::new(),
            by_label: HashMap::new(),
            across: OnceCell::new(),
        }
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
        let (mut namespaces, mut found) = (Vec::from_iter(query.namespaces), Vec::new());
        if let Some(of_namespaces) = query.namespace_selector {
            let AcrossNamespaces { templates, namespaces: read } = self.across.get_or_init(|| self.index_all());
            let by_namespace =
                read.as_ref().and_then(|(names, index)| Some((names, index.candidates(of_namespaces.required())?)));
            let in_how_many = by_namespace.as_ref().map_or(self.by_namespace.len(), |(_, (count, _))| *count);
            match (templates.candidates(selector.required()).filter(|(count, _)| *count <= in_how_many), by_namespace) {
                (Some((_, anywhere)), _) => found.extend(anywhere),
                (None, Some((names, (_, places)))) => namespaces.extend(places.map(|place| names[place])),
                (None, None) => namespaces.extend(self.by_namespace.keys()),
            }
        }
        namespaces.retain(|name| self.covers_namespace(query, name));
        namespaces.into_iter().for_each(|name| found.extend(self.candidates(name, selector)));
        found.retain(|template| self.matches(query, *template));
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

    fn index_all(&self) -> AcrossNamespaces<'a> {
        let templates = LabelIndex::of(self.all.iter().map(|template| &template.sample.metadata.labels).enumerate());
        let read: Option<Vec<_>> =
            self.by_namespace.keys().map(|name| self.snapshot.namespaces.find("", name)).collect();
        let namespaces = read.map(|read| {
            let names = read.iter().map(|namespace| &namespace.metadata.name).collect();
            (names, LabelIndex::of(read.iter().map(|namespace| &namespace.metadata.labels).enumerate()))
        });
        AcrossNamespaces { templates, namespaces }
    }

    fn candidates(&mut self, namespace: &'a Text, selector: &'a Selector) -> Vec<TemplateId> {
        let range = self.by_namespace.get(namespace).cloned().unwrap_or_default();
        let labelled = range.clone().map(|template| (template, &self.all[template].sample.metadata.labels));
        let index = self.by_label.entry(namespace).or_insert_with(|| LabelIndex::of(labelled));
        index.candidates(selector.required()).map_or_else(|| range.collect(), |(_, templates)| templates.collect())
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
