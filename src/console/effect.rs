//! The IO that the console asks its runner for.

use super::lookups::Lookup;
use crate::cluster::LogRequest;
use crate::drivers::NodeService;
use crate::model::Text;
use crate::run::Alert;
use crate::run::Command;

#[derive(Debug, PartialEq)]
pub enum UiEffect {
    Send(Command),
    /// In place of any that is being followed.
    FollowLog(Option<LogRequest>),
    /// The same for a service on this node.
    FollowJournal(Text, NodeService),
    LookUp(Lookup),
    /// On this node.
    Shell(Text),
    Copy(String),
    Title(String),
    Bell,
    AskForReceipt,
    Notify(Alert),
    Redraw,
    Suspend,
    Quit {
        next_context: Option<Text>,
    },
}

/// What comes of [`UiEffect::FollowLog`] and [`UiEffect::FollowJournal`].
#[derive(Debug)]
pub enum LogUpdate {
    Lines(Vec<Text>),
    Ended,
    Failed(String),
}
