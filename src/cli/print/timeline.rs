//! A run's events as one account: who did what and when, and where the time went.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::markdown::time;
use crate::checks::error_line;
use crate::model::time::{brief, elapsed};
use crate::model::{Text, Timestamp};
use crate::run::{Ending, Event, EventKind, HoldCause, OperatorDecision, ROLLBACK_WORKED};

#[derive(Debug, Serialize)]
pub struct Entry {
    pub at: Timestamp,
    /// For a loss, whoever approved its step. `None` for what upkeel did or saw by itself.
    pub by: Option<Text>,
    pub node: Option<Text>,
    pub kind: EntryKind,
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EntryKind {
    Armed,
    Approved,
    Done,
    Loss,
    Downtime,
    Waiver,
    Fix,
    Temporary,
    Hold,
    FailedAttempt,
    Retry,
    Rollback,
    Decision,
    Resumed,
    Note,
    Ended,
}

pub fn entries(events: &[Event]) -> Vec<Entry> {
    let (mut entries, mut approver, mut last) = (Vec::new(), None, None::<&Event>);
    for event in events {
        let mut add = |kind, by: Option<&Text>, what: String| {
            entries.push(Entry { at: event.at, by: by.cloned(), node: event.node.clone(), kind, what })
        };
        let own_words = || Event { node: None, ..event.clone() }.to_string();
        match &event.what {
            EventKind::Armed { by, driver, to, terms, .. } => {
                let goal = to.as_ref().map_or("a roll".into(), |to| format!("the hop to {to}"));
                let mut lines = vec![format!("{goal}, with the {driver} driver")];
                if let Some(changes) = &terms.approved_plan {
                    lines.push(format!("under the approved plan {}", changes.id));
                    lines.extend(changes.lines());
                }
                add(EntryKind::Armed, Some(by), lines.join("\n"));
            }
            EventKind::Resumed { by, changes } => {
                let was_cut_off = last.filter(|last| !matches!(last.what, EventKind::Ended { .. }));
                let gap = was_cut_off
                    .map(|last| format!("upkeel had been quit or cut off, some time after {}", time(last.at)));
                let lines =
                    ["the run was taken up again".to_owned()].into_iter().chain(gap).chain(changes.iter().cloned());
                add(EntryKind::Resumed, Some(by), Vec::from_iter(lines).join("\n"));
            }
            EventKind::Approved { by, title, ahead, agreed, downtime, outage } => {
                approver = Some(by);
                let lines = [format!("{title}{}", if *ahead { ", in advance" } else { "" })].into_iter();
                let lines = lines.chain(agreed.iter().map(|consent| format!("agreed: {consent}")));
                let lines = lines.chain(downtime.iter().map(|what| format!("warned of downtime of {what}")));
                add(EntryKind::Approved, Some(by), Vec::from_iter(lines).join("\n"));
                outage.iter().for_each(|why| add(EntryKind::Downtime, Some(by), format!("accepted: {why}")));
            }
            EventKind::Evicted { pod, losses, takes_down } => {
                losses.iter().for_each(|loss| add(EntryKind::Loss, approver, format!("{pod} {loss}")));
                if let Some(workload) = takes_down {
                    let what = format!("{workload} went down: its last ready pod, {}, was evicted", pod.name);
                    add(EntryKind::Downtime, approver, what);
                }
            }
            EventKind::Erased { .. } => add(EntryKind::Loss, approver, own_words()),
            EventKind::Temporary { what, .. } => add(EntryKind::Temporary, None, what.clone()),
            EventKind::Fixed { fix } => {
                let when = match last {
                    None => Some("before the run:"),
                    Some(_) if is_after_the_run(events, event.at) => Some("after the run:"),
                    Some(_) => None,
                };
                let lines = when.into_iter().chain(std::iter::once(&fix.title).chain(&fix.outcome).map(Text::as_str));
                add(EntryKind::Fix, Some(&fix.by), Vec::from_iter(lines).join("\n"));
            }
            EventKind::Held { hold } => {
                let cause = hold.cause.map(|cause| format!("\ncause: {cause}")).unwrap_or_default();
                let has_failed = matches!(hold.cause, Some(HoldCause::TaskFailed | HoldCause::Unproven));
                let said = Vec::from_iter(hold.output.iter().cloned().chain(hold.details.iter().map(Text::new)));
                let error = error_line(&said).filter(|_| hold.cause == Some(HoldCause::TaskFailed));
                let error = error.map(|line| format!("\nit said: {line}")).unwrap_or_default();
                add(
                    if has_failed { EntryKind::FailedAttempt } else { EntryKind::Hold },
                    None,
                    format!("{}{cause}{error}", hold.title),
                );
            }
            EventKind::Decided { by, decision } => {
                let is = |known: OperatorDecision| *decision == known.to_string();
                let kind = if is(OperatorDecision::RollBack) {
                    EntryKind::Rollback
                } else if is(OperatorDecision::RetryTask) || is(OperatorDecision::RetryStep) {
                    EntryKind::Retry
                } else {
                    EntryKind::Decision
                };
                add(kind, Some(by), format!("chose to {decision}"));
            }
            EventKind::Waived { by, what, reason } => {
                add(EntryKind::Waiver, Some(by), format!("{what}\nreason: {reason}"))
            }
            EventKind::Note { text } if text.starts_with(ROLLBACK_WORKED) => {
                add(EntryKind::Rollback, None, text.clone())
            }
            EventKind::Note { text } => add(EntryKind::Note, None, text.clone()),
            EventKind::StepDone { seconds } => {
                let since = brief(Duration::from_secs(*seconds));
                add(EntryKind::Done, None, format!("done, {since} after its last approval"))
            }
            EventKind::Ended { .. } => add(EntryKind::Ended, None, own_words()),
            EventKind::Entered { .. }
            | EventKind::Waiting { .. }
            | EventKind::Output { .. }
            | EventKind::Unchecked { .. }
            | EventKind::Result { .. } => {}
        }
        if !matches!(event.what, EventKind::Fixed { .. }) {
            last = Some(event);
        }
    }
    entries
}

fn is_after_the_run(events: &[Event], at: Timestamp) -> bool {
    let last = events.iter().rfind(|event| !matches!(event.what, EventKind::Fixed { .. }));
    last.is_some_and(|last| last.at < at && matches!(last.what, EventKind::Ended { .. }))
}

/// In seconds, from the first arming to the last event.
#[derive(Debug, Default, Serialize)]
pub struct TimeSpent {
    /// For the steps of the hops that were armed. `None` in a run of format 1.
    pub planned: Option<u64>,
    pub actual: u64,
    pub working: u64,
    pub awaiting_approval: u64,
    pub held: u64,
    /// Paused, quit or cut off. A step may have gone on meanwhile.
    pub not_driven: u64,
    /// Work alone, by hop and step id.
    #[serde(skip)]
    pub by_step: BTreeMap<(usize, Text), u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Working,
    AwaitingApproval,
    Held,
    NotDriven,
}

/// Those that may be followed by no new phase.
fn ends_a_hold(decision: &str) -> bool {
    use OperatorDecision::{CheckAgain, RetryStep, RetryTask, RollBack};
    [CheckAgain, RetryTask, RetryStep, RollBack].iter().any(|known| known.to_string() == decision)
}

impl TimeSpent {
    pub fn of(events: &[Event]) -> Self {
        let events = Vec::from_iter(events.iter().filter(|event| !matches!(event.what, EventKind::Fixed { .. })));
        let Some(first) = events.first() else { return Self::default() };
        let (mut spent, mut activity, mut hop) = (Self::default(), Activity::AwaitingApproval, 0);
        for (event, next) in events.iter().zip(events.iter().skip(1).chain(events.last())) {
            activity = match &event.what {
                EventKind::Armed { terms, .. } => {
                    hop += 1;
                    spent.planned = spent
                        .planned
                        .into_iter()
                        .chain(terms.planned_seconds.values().copied())
                        .reduce(u64::saturating_add);
                    Activity::AwaitingApproval
                }
                EventKind::StepDone { .. } | EventKind::Ended { ending: Ending::HopDone, .. } => {
                    Activity::AwaitingApproval
                }
                EventKind::Note { text } if text.starts_with(ROLLBACK_WORKED) => Activity::AwaitingApproval,
                EventKind::Ended { .. } => Activity::NotDriven,
                EventKind::Held { .. } => Activity::Held,
                EventKind::Approved { .. }
                | EventKind::Entered { .. }
                | EventKind::Evicted { .. }
                | EventKind::Temporary { is_put_back: false, .. }
                | EventKind::Resumed { .. } => Activity::Working,
                EventKind::Decided { decision, .. } if ends_a_hold(decision) => Activity::Working,
                EventKind::Waived { .. } if activity == Activity::Held => Activity::Working,
                _ => activity,
            };
            let seconds = elapsed(first.at, next.at).as_secs().saturating_sub(spent.actual);
            spent.actual += seconds;
            *match (activity, &next.what) {
                (Activity::Held, _) => &mut spent.held,
                (Activity::NotDriven, _) | (_, EventKind::Resumed { .. }) => &mut spent.not_driven,
                (Activity::AwaitingApproval, _) | (_, EventKind::Approved { .. }) => &mut spent.awaiting_approval,
                // A node that was deferred or parked has no event for its end.
                (Activity::Working, _) if event.step.is_some() && next.step.is_some() && next.step != event.step => {
                    activity = Activity::AwaitingApproval;
                    &mut spent.awaiting_approval
                }
                (Activity::Working, _) => {
                    *spent.by_step.entry((hop, next.step.clone().unwrap_or_default())).or_default() += seconds;
                    &mut spent.working
                }
            } += seconds;
        }
        spent
    }
}
