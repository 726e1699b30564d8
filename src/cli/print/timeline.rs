//! A run's events as one account: who did what and when, and where the time went.

use std::collections::BTreeMap;

use serde::Serialize;

use super::markdown::time;
use crate::model::time::elapsed;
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
            EventKind::Approved { by, title, ahead, agreed, downtime } => {
                approver = Some(by);
                let agreed: String = agreed.iter().map(|consent| format!("\nagreed: {consent}")).collect();
                add(
                    EntryKind::Approved,
                    Some(by),
                    format!("{title}{}{agreed}", if *ahead { ", in advance" } else { "" }),
                );
                downtime
                    .iter()
                    .for_each(|what| add(EntryKind::Downtime, Some(by), format!("accepted, as forecast: {what}")));
            }
            EventKind::Evicted { pod, losses } => {
                losses.iter().for_each(|loss| add(EntryKind::Loss, approver, format!("{pod} {loss}")))
            }
            EventKind::Erased { .. } => add(EntryKind::Loss, approver, own_words()),
            EventKind::Temporary { what, .. } => add(EntryKind::Temporary, None, what.clone()),
            EventKind::Fixed { fix } => {
                let lines = std::iter::once(&fix.title).chain(&fix.outcome).map(Text::as_str);
                add(EntryKind::Fix, Some(&fix.by), Vec::from_iter(lines).join("\n"));
            }
            EventKind::Held { hold } => {
                let cause = hold.cause.map(|cause| format!("\ncause: {cause}")).unwrap_or_default();
                let has_failed = matches!(hold.cause, Some(HoldCause::TaskFailed | HoldCause::Unproven));
                add(
                    if has_failed { EntryKind::FailedAttempt } else { EntryKind::Hold },
                    None,
                    format!("{}{cause}", hold.title),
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
            EventKind::StepDone { .. } => add(EntryKind::Done, None, own_words()),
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
                EventKind::Ended { .. } => Activity::NotDriven,
                EventKind::Held { .. } => Activity::Held,
                EventKind::Approved { .. }
                | EventKind::Entered { .. }
                | EventKind::Evicted { .. }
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
                (Activity::Working, _) => {
                    *spent.by_step.entry((hop, next.step.clone().unwrap_or_default())).or_default() += seconds;
                    &mut spent.working
                }
            } += seconds;
        }
        spent
    }
}
