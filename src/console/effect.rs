//! The IO that the console asks its runner for.

use crate::cluster::LogRequest;
use crate::model::Text;
use crate::run::Alert;
use crate::run::Command;

#[derive(Debug, PartialEq)]
pub enum UiEffect {
    Send(Command),
    /// In place of any that is being followed.
    FollowLog(Option<LogRequest>),
    Copy(String),
    Title(String),
    Bell,
    AskForReceipt,
    Notify(Alert),
    FixDemoIncident,
    Redraw,
    Suspend,
    Quit {
        next_context: Option<Text>,
    },
}

/// What comes of [`UiEffect::FollowLog`].
#[derive(Debug)]
pub enum LogUpdate {
    Lines(Vec<Text>),
    Ended,
    Failed(String),
}
