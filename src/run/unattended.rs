//! What `--yes` may agree to. It approves what the armed plan showed, and leaves all else to a person.

use std::collections::BTreeSet;
use std::fmt;

use super::{Answer, Asked, Choice, Consent, Ownership, Proposal, Question, Unfinished};
use crate::model::{ObjectRef, Text};

/// Why a person must decide.
#[derive(Debug, PartialEq)]
pub enum Objection {
    /// With the hold's title.
    Held(String),
    Losses(Vec<Consent>),
    UnplannedOutages(Vec<ObjectRef>),
    /// With the approved plan's id.
    BeyondApproval(Text),
}

pub fn arm(proposal: &Proposal) -> Result<(), Objection> {
    match proposal.approved_plan.as_ref().filter(|changes| !changes.added.is_empty()) {
        Some(changes) => Err(Objection::BeyondApproval(changes.id.clone())),
        None => without_loss(&proposal.consents),
    }
}

/// `None` while it must wait, as for the API server.
pub fn answer(question: &Question) -> Result<Option<Answer>, Objection> {
    let approval = match &question.about {
        Asked::Hold(hold) => return Err(Objection::Held(hold.title.clone())),
        Asked::Approval(approval) => approval,
    };
    without_loss(&approval.consents)?;
    if !approval.unplanned_outages.is_empty() {
        return Err(Objection::UnplannedOutages(approval.unplanned_outages.clone()));
    }
    Ok(question.choices.contains(&Choice::Approve).then_some(Answer::Approve))
}

/// Another operator's run is taken over only on the context's typed name.
pub fn may_resume(run: &Unfinished) -> bool {
    run.ownership == Ownership::Ours
}

pub fn may_abandon(run: &Unfinished) -> bool {
    matches!(run.ownership, Ownership::Ours | Ownership::MarksOnly)
}

fn without_loss(consents: &[Consent]) -> Result<(), Objection> {
    if consents.is_empty() { Ok(()) } else { Err(Objection::Losses(consents.to_vec())) }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(title) => write!(f, "The run is held: {title}."),
            Self::BeyondApproval(plan) => {
                write!(
                    f,
                    "--yes does not accept what is new since plan {plan}. Have a new plan approved, or leave out --yes."
                )
            }
            Self::Losses(consents) => {
                f.write_str("--yes does not agree to these losses:")?;
                consents.iter().try_for_each(|consent| write!(f, "\n  {consent}"))?;
                let flags: BTreeSet<&str> = consents.iter().map(|consent| consent.loss.flag()).collect();
                write!(f, "\nAgree with {}, or leave out --yes.", Vec::from_iter(flags).join(" and "))
            }
            Self::UnplannedOutages(workloads) => {
                f.write_str("--yes does not accept downtime that was not in the armed plan:")?;
                workloads.iter().try_for_each(|it| write!(f, "\n  {it} loses every replica until the node is back"))?;
                f.write_str("\nMake room on another node, or leave out --yes.")
            }
        }
    }
}
