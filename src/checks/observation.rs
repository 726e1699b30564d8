//! What a check says: one thing wrong with one workload or node. Findings and faults are both made from these.

use std::fmt::Display;

use super::{FailingPod, Fault, FaultKey, Fix, Id, Remedy, Severity};
use crate::model::{ObjectRef, Text};

#[derive(Clone, Debug)]
pub struct Observation {
    pub id: Id,
    pub severity: Severity,
    /// For a pod, its workload, so that it is the same for the pod's replacement.
    pub subject: ObjectRef,
    pub title: String,
    pub evidence: Vec<String>,
    /// Of several observations in one finding, each part is shown once.
    pub fix: Vec<Fix>,
    pub remedies: Vec<Remedy>,
    /// Others than the subject.
    pub objects: Vec<ObjectRef>,
    pub node: Option<Text>,
    /// Whether the same thing on another node is another fault, as for DaemonSet and static pods.
    pub per_node: bool,
    pub expected_during_upgrade: bool,
    /// The title, with `{n}` for their number, that it shares with others that are the same fault.
    pub shared_title: Option<String>,
    pub explains: Vec<(Id, SymptomScope)>,
    /// Whether it can be the cause of others of its own id, as a network plugin is of the pods on its node.
    pub is_root_cause: bool,
    pub failing_pod: Option<FailingPod>,
}

/// Which observations of an id a cause explains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SymptomScope {
    OnNode(Text),
    /// Those that name this object.
    Naming(ObjectRef),
}

impl Observation {
    pub fn new(id: Id, severity: Severity, subject: ObjectRef, title: impl Into<String>) -> Self {
        Self {
            id,
            severity,
            node: (subject.kind == "Node").then(|| subject.name.clone()),
            subject,
            title: title.into(),
            evidence: Vec::new(),
            fix: Vec::new(),
            remedies: Vec::new(),
            objects: Vec::new(),
            per_node: false,
            expected_during_upgrade: false,
            shared_title: None,
            explains: Vec::new(),
            is_root_cause: false,
            failing_pod: None,
        }
    }

    /// About the cluster as a whole. `topic` tells it from others of its id.
    pub fn general(id: Id, severity: Severity, topic: impl Display, title: impl Into<String>) -> Self {
        Self::new(id, severity, ObjectRef { name: topic.to_string().into(), ..ObjectRef::default() }, title)
    }

    pub fn evidence(self, line: impl Into<String>) -> Self {
        self.evidences([line.into()])
    }

    pub fn evidences(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub fn fix(mut self, part: Fix) -> Self {
        self.fix.push(part);
        self
    }

    pub fn remedies(mut self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        for mut remedy in remedies {
            remedy.targets.iter_mut().for_each(|target| target.subject = self.subject.clone());
            self.remedies.push(remedy);
        }
        self
    }

    pub fn objects(mut self, objects: impl IntoIterator<Item = ObjectRef>) -> Self {
        self.objects.extend(objects);
        self
    }

    pub fn on_node(mut self, node: Option<&Text>) -> Self {
        self.node = node.cloned();
        self
    }

    pub fn per_node(mut self, per_node: bool) -> Self {
        self.per_node = per_node;
        self
    }

    pub fn expected_during_upgrade(mut self, expected_during_upgrade: bool) -> Self {
        self.expected_during_upgrade = expected_during_upgrade;
        self
    }

    /// One finding with all others of its id and severity.
    pub fn together(self) -> Self {
        let title = self.id.many();
        self.shared(title)
    }

    pub fn shared(mut self, title: impl Into<String>) -> Self {
        self.shared_title = Some(title.into());
        self
    }

    pub fn explains(mut self, ids: &[Id], scope: &SymptomScope) -> Self {
        self.explains.extend(ids.iter().map(|id| (id.clone(), scope.clone())));
        self
    }

    /// Explains these on its own node.
    pub fn explains_here(self, ids: &[Id]) -> Self {
        match self.node.clone() {
            Some(node) => self.explains(ids, &SymptomScope::OnNode(node)),
            None => self,
        }
    }

    pub fn root_cause(mut self) -> Self {
        self.is_root_cause = true;
        self
    }

    /// The subject, if it is an object, and the others.
    pub fn named(&self) -> impl Iterator<Item = &ObjectRef> {
        std::iter::once(&self.subject).filter(|subject| !subject.kind.is_empty()).chain(&self.objects)
    }

    pub fn fault(&self) -> Option<Fault> {
        (self.severity >= Severity::Warning).then(|| Fault {
            key: FaultKey {
                id: self.id.clone(),
                subject: self.subject.clone(),
                node: self.node.clone().filter(|_| self.per_node),
            },
            severity: self.severity,
            summary: match self.failing_pod.as_ref().and_then(|pod| pod.error_line.as_ref()) {
                Some(line) => format!("{}: {line}", self.title),
                None => self.title.clone(),
            },
            on_node: self.node.clone(),
            expected_during_upgrade: self.expected_during_upgrade,
        })
    }
}
