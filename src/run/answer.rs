//! The answers to an approval prompt or a hold, described once for the engine and both front ends.

use std::fmt;

use crate::model::text::count;
use crate::model::{Relief, Selector, Text};

/// An answer that a question offers. They are shown in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Choice {
    Approve,
    ApproveNext,
    CheckAgain,
    Retry,
    /// A retry while the API server is unreachable, so that nothing can be checked first.
    RetryUnchecked,
    RollBack,
    Waive,
    Defer,
    SkipDrain,
    Keep,
    Park,
    Stop,
}

/// How a choice is shown, and what it takes to make it.
#[derive(Clone, Copy, Debug)]
pub struct ChoiceSpec {
    /// What is typed in line mode.
    pub word: &'static str,
    /// Whether the word's first letter is enough.
    pub has_initial: bool,
    /// In the console's footer.
    pub label: &'static str,
    pub needs: RequiredInput,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredInput {
    /// It does no harm.
    Nothing,
    /// It lets something happen to a node, so a stray key must not count.
    Consent,
    /// Consent, and a number of workers.
    Count,
    /// Consent, and a reason for the record.
    Reason,
    Selector,
    /// The node's name, which the engine checks.
    NodeName(Caution),
    /// More than one key: the whole word in line mode, and the node's name in the console.
    SpellingOut(Caution),
}

/// What the operator reads while typing a confirmation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caution {
    pub title: &'static str,
    pub consequence: &'static str,
    /// What Enter does.
    pub verb: &'static str,
}

impl Choice {
    pub fn spec(self) -> ChoiceSpec {
        let short = |word, label, needs| ChoiceSpec { word, has_initial: true, label, needs };
        let long = |word, label, needs| ChoiceSpec { word, has_initial: false, label, needs };
        let caution = |title, consequence, verb| Caution { title, consequence, verb };
        match self {
            Self::Approve => short("yes", "agree and go on", RequiredInput::Consent),
            Self::ApproveNext => short("ahead", "next N while healthy", RequiredInput::Count),
            Self::Defer => short("defer", "defer", RequiredInput::Nothing),
            Self::Stop => short("stop", "stop", RequiredInput::Nothing),
            Self::CheckAgain => short("check", "check again", RequiredInput::Nothing),
            Self::Retry => short("retry", "retry the step", RequiredInput::Consent),
            Self::RetryUnchecked => {
                let consequence = "The API server is unreachable, so nothing can be checked first.";
                short("retry", "retry the step", RequiredInput::NodeName(caution("Retry", consequence, "retry")))
            }
            Self::RollBack => {
                let consequence = "The node's previous version is put back.";
                long("rollback", "roll back", RequiredInput::NodeName(caution("Roll back", consequence, "roll back")))
            }
            // `w` is a shell command, and anything would pass for its reason.
            Self::Waive => long("waive", "waive", RequiredInput::Reason),
            Self::Park => {
                let consequence = "The node stays cordoned and the run goes on without it.";
                long("park", "park", RequiredInput::NodeName(caution("Park", consequence, "park")))
            }
            Self::SkipDrain => {
                let consequence = "Its pods stay on it through the step, whatever their PDBs say.";
                long(
                    "nodrain",
                    "no drain",
                    RequiredInput::SpellingOut(caution("No drain", consequence, "skip the drain")),
                )
            }
            Self::Keep => long("keep", "keep pods", RequiredInput::Selector),
        }
    }

    /// `typed` is what the choice [`RequiredInput`]. An error says what is wrong with it.
    pub fn answer(self, typed: &str) -> Result<Answer, String> {
        let typed = typed.trim().to_owned();
        Ok(match self {
            Self::Approve => Answer::Approve,
            Self::ApproveNext => Answer::ApproveNext(typed.parse().ok().filter(|count| *count > 0).ok_or(NO_COUNT)?),
            Self::Defer => Answer::Defer,
            Self::Stop => Answer::Stop,
            Self::CheckAgain => Answer::CheckAgain,
            Self::Retry | Self::RetryUnchecked => Answer::Retry { typed },
            Self::RollBack => Answer::RollBack { typed },
            Self::Waive => Answer::Waive { reason: typed },
            Self::Park => Answer::Park { typed },
            Self::SkipDrain => Answer::SkipDrain,
            Self::Keep if typed == "-" => Answer::KeepNone,
            Self::Keep => Answer::Keep(typed.parse().map_err(|bad| format!("{bad}"))?),
        })
    }
}

pub(super) const NO_COUNT: &str = "give a number of workers above zero";

/// A [`Choice`] with what it needs. `typed` is the node's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Also agrees to the losses that the question lists.
    Approve,
    /// This worker and those after it, so many in all, while everything stays healthy.
    ApproveNext(u32),
    Defer,
    Stop,
    CheckAgain,
    /// The name is needed only while the API server is unreachable.
    Retry {
        typed: String,
    },
    RollBack {
        typed: String,
    },
    Waive {
        reason: String,
    },
    Park {
        typed: String,
    },
    /// Leaves all pods running on this node.
    SkipDrain,
    /// Leaves these pods running, here and on the nodes to come.
    Keep(Selector),
    /// Takes back every [`Self::Keep`].
    KeepNone,
}

impl Answer {
    /// The choice that this makes, and the name that was typed for it.
    pub(super) fn choice(&self, is_api_live: bool) -> (Choice, &str) {
        match self {
            Self::Approve => (Choice::Approve, ""),
            Self::ApproveNext(_) => (Choice::ApproveNext, ""),
            Self::Defer => (Choice::Defer, ""),
            Self::Stop => (Choice::Stop, ""),
            Self::CheckAgain => (Choice::CheckAgain, ""),
            Self::Retry { .. } if is_api_live => (Choice::Retry, ""),
            Self::Retry { typed } => (Choice::RetryUnchecked, typed),
            Self::RollBack { typed } => (Choice::RollBack, typed),
            Self::Waive { .. } => (Choice::Waive, ""),
            Self::Park { typed } => (Choice::Park, typed),
            Self::SkipDrain => (Choice::SkipDrain, ""),
            Self::Keep(_) | Self::KeepNone => (Choice::Keep, ""),
        }
    }
}

/// What an answer came to. It prints as the words after "chose to", which the journal and the report keep.
#[derive(Clone, Debug, PartialEq)]
pub enum OperatorDecision {
    CheckAgain,
    Defer,
    Park,
    RollBack,
    /// Of the task that failed.
    RetryTask,
    /// Of a step that had ended.
    RetryStep,
    SkipDrain,
    Keep(Selector),
    KeepNone,
    StopKeeping(Selector),
    Ease(Relief),
    OpenShell(Text),
    /// Of so many workers.
    WithdrawAdvanceApproval(u32),
    Stop,
    Abandon,
}

impl fmt::Display for OperatorDecision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CheckAgain => "check again",
            Self::Defer => "defer the node",
            Self::Park => "park the node, cordoned",
            Self::RollBack => "roll the node back",
            Self::RetryTask => "retry",
            Self::RetryStep => "retry the step",
            Self::SkipDrain => "leave the node's pods running",
            Self::Keep(selector) => return write!(f, "leave pods running that have the labels {selector}"),
            Self::KeepNone => "keep no pod through the drains",
            Self::StopKeeping(selector) => return write!(f, "no longer keep the pods that have the labels {selector}"),
            Self::WithdrawAdvanceApproval(workers) => {
                return write!(f, "withdraw the advance approval of {}", count(*workers as usize, "worker"));
            }
            Self::Ease(relief) => return write!(f, "get past PDB {}: {relief}", relief.pdb),
            Self::OpenShell(node) => return write!(f, "open a shell on {node}. What is done there is not recorded"),
            Self::Stop => "stop",
            Self::Abandon => "abandon the run",
        })
    }
}
