//! What an operator can ask of a session.

use super::Answer;
use crate::checks::{Id, Waiver};
use crate::model::{Key, Relief, Selector, Target, Text};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Plans an upgrade, or a roll for `None`. It changes nothing.
    Propose(Option<Target>),
    /// Changes the proposal, which is then made again.
    Amend(Amendment),
    /// Drops the proposal.
    Withdraw,
    /// Arms the proposal's first hop, if `typed` is the context's name.
    Arm {
        typed: String,
    },
    /// Answers the question with this id. An answer to an earlier one is dropped.
    Answer {
        question: u64,
        answer: Answer,
    },
    /// Changes the run's course, whatever is being asked.
    Steer(Steering),
    /// Stops at the next safe point.
    Stop,
    /// Takes up the unfinished run. Another operator's needs the context's name.
    Resume {
        typed: String,
    },
    /// Undoes what the unfinished run left on the cluster, and ends it. It needs the context's name.
    Abandon {
        typed: String,
    },
    Fix(FixCommand),
    /// Clears [`super::View::error`].
    Dismiss,
    /// Ends the session now. A running step goes on, and the run can be resumed.
    Quit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Steering {
    /// The current node goes on, and the next is asked about.
    WithdrawAdvanceApproval,
    /// Ends a drain exemption for every node that is not yet approved.
    StopKeeping(Selector),
    /// It goes on record, and withdraws an advance approval: no further node may begin behind a shell.
    OpenShell(Text),
    /// The session sends it, once the operator has seen its diff and typed the context's name.
    Ease(Relief),
}

#[derive(Clone, Debug, PartialEq)]
pub enum FixCommand {
    /// Has the API server try it. Nothing is stored.
    Preview(FixChoice),
    /// Applies what was previewed, if `typed` is the context's name.
    Apply { typed: String },
    /// Ends the wait for a change to take effect, and makes no further one.
    Stop,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FixChoice {
    Remedy {
        finding: Id,
        title: String,
    },
    /// By the applied fix's id.
    Undo(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Amendment {
    /// The order of the nodes. It holds within each role.
    Order(Vec<Text>),
    /// Leaves workers out of the run, or takes them back in.
    LeaveOut(Vec<Text>, bool),
    Waive(Waiver),
    /// Several at once, as for each object of one finding.
    WaiveEach(Vec<Waiver>),
    /// Takes back the relief for this PDB.
    NoRelief(Key),
    WorkersOnce(bool),
    HoldOffOthers(bool),
    Drain(crate::plan::DrainMode),
    /// Answers [`super::Proposal::asks`].
    Password(Password),
    /// Runs the preflight again.
    CheckAgain,
}

#[derive(Clone, PartialEq)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(crate::model::credentials::REDACTED)
    }
}
