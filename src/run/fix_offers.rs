//! The fixes that can be applied now, and where the one that was chosen stands.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Asked, FixChoice, Hold, View};
use crate::checks::{Finding, Remedy};
use crate::fixes::{FixResult, Preview};
use crate::model::{ObjectRef, Text};

#[derive(Clone, Debug)]
pub enum FixStage {
    /// The dry run is under way.
    Trying,
    /// Nothing was changed, for this reason.
    Refused(Text),
    Ready(Arc<Preview>),
    /// With what is awaited.
    Applying(Text),
    Done(FixResult, Vec<Text>),
}

#[derive(Clone, Copy)]
pub struct FixOffer<'a> {
    pub finding: &'a Finding,
    pub remedy: &'a Remedy,
    /// Whether it bears on what holds the run.
    pub is_for_the_hold: bool,
}

impl FixOffer<'_> {
    pub fn choice(&self) -> FixChoice {
        FixChoice::Remedy { finding: self.finding.id.clone(), title: self.remedy.title.clone() }
    }
}

impl View {
    /// Those for the hold first, then by severity. A relief needs a plan or a run to make it.
    pub fn fix_offers(&self) -> Vec<FixOffer<'_>> {
        let has_drains = self.proposal.is_some() || self.live_run().is_some();
        let hold = self.live_run().and_then(|run| match &run.question.as_ref()?.about {
            Asked::Hold(hold) => Some(hold),
            Asked::Approval(_) => None,
        });
        let (mut offers, mut listed) = (Vec::new(), HashSet::new());
        for finding in self.diagnosis.findings.iter().filter(|finding| !finding.remedies.is_empty()) {
            let remedies = finding.remedies.iter().filter(|remedy| {
                (has_drains || remedy.relief().is_none()) && listed.insert((&finding.id, &remedy.title))
            });
            offers.extend(remedies.map(|remedy| FixOffer {
                finding,
                remedy,
                is_for_the_hold: hold.is_some_and(|hold| bears_on(remedy, hold)),
            }));
        }
        offers.sort_by_key(|offer| !offer.is_for_the_hold);
        offers
    }
}

/// A hold names its workloads, and in words whatever else it is about.
fn bears_on(remedy: &Remedy, hold: &Hold) -> bool {
    let is_named = |object: &ObjectRef| {
        let name = object.to_string();
        let mut words = std::iter::once(&hold.title).chain(&hold.details).flat_map(|line| line.split([' ', ',', ':']));
        hold.workloads.contains(object) || (object.kind != "Node" && words.any(|word| word == name))
    };
    remedy.targets.iter().take(1).any(|target| is_named(&target.subject))
}
