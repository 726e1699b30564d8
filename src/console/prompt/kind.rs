//! What a prompt can ask for.

use crate::checks::Finding;
use crate::model::{Target, Text};
use crate::run::{Caution, Choice, Command};

#[derive(Clone, Debug, PartialEq)]
pub enum PromptKind {
    /// With the version that an empty answer stands for.
    Target(Option<Target>),
    /// With the text that it starts from.
    Filter(String),
    Search,
    /// With the question, and the command to send again once it is answered.
    Password(String, Option<Command>),
    WaiveFinding(Box<Finding>),
    /// For the question with this id.
    Answer(u64, MissingInput),
    /// With its title.
    ApplyFix(Text),
    TakeOver,
    Abandon,
    Quit,
}

/// What an answer to the run still lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum MissingInput {
    /// How many workers to approve, up to this many.
    Count(u32),
    Reason,
    /// `w` and Enter are in many a shell command, so the waiver with this reason takes an approval too.
    ApprovalToWaive(String),
    Selector(Choice),
    NodeName {
        choice: Choice,
        node: Text,
        caution: Caution,
    },
}
