//! What a page of details can be about.

use std::rc::Rc;

use crate::checks::Finding;
use crate::model::{Key, Text};
use crate::plan::NodePlan;
use crate::run::ApprovalPrompt;

/// Of a finding's objects, and of its evidence.
pub const LISTED: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Node(Text),
    Pod(Key),
    Finding(Box<FindingExcerpt>),
    /// What a node's drain will do.
    Forecast(Box<NodePlan>),
    ApprovalPrompt(Box<ApprovalPrompt>),
}

/// Where a line of a page leads.
pub type SubjectLink = Rc<Subject>;

impl Subject {
    pub fn finding(finding: &Finding) -> Self {
        Self::Finding(Box::new(FindingExcerpt::of(finding)))
    }
}

/// As much of a finding as a page lists. The whole may name every pod of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct FindingExcerpt {
    pub finding: Finding,
    /// How many the whole has.
    pub objects: usize,
}

impl FindingExcerpt {
    pub fn of(whole: &Finding) -> Self {
        let mut evidence: Vec<String> = whole.evidence.iter().take(LISTED).cloned().collect();
        evidence.extend((whole.evidence.len() > LISTED).then(|| format!("and {} more", whole.evidence.len() - LISTED)));
        let finding = Finding {
            evidence,
            fix: whole.fix.clone(),
            objects: whole.objects.iter().take(LISTED).cloned().collect(),
            resolved_by_upgrade: whole.resolved_by_upgrade,
            waived: whole.waived.clone(),
            ..Finding::new(whole.id.clone(), whole.severity, &whole.title)
        };
        Self { finding, objects: whole.objects.len() }
    }
}
