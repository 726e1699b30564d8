//! A run's events, folded into its record.

use std::collections::BTreeSet;

use serde::Serialize;

use super::timeline::{self, Entry, TimeSpent};
use crate::model::time::elapsed;
use crate::model::{ObjectRef, Text, Timestamp, Version};
use crate::plan::Loss;
use crate::run::{ClusterSummary, Ending, Event, EventKind, FixSummary, HoldCause, OperatorDecision, Phase, Terms};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub run: Text,
    pub context: Text,
    pub status: ReportStatus,
    /// The status as a sentence, with its reason.
    pub summary: String,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub time: TimeSpent,
    pub timeline: Vec<Entry>,
    pub hops: Vec<Arming>,
    pub steps: Vec<StepRecord>,
    pub losses: Vec<LossRecord>,
    /// The workloads whose last ready pod was evicted.
    pub taken_down: BTreeSet<ObjectRef>,
    /// The nodes whose step was forecast to take the control plane away.
    pub outages: BTreeSet<Text>,
    pub fixes: Vec<FixSummary>,
    pub holds: Vec<HoldRecord>,
    pub temporary: Vec<TemporaryRecord>,
    pub unchecked: Vec<Unchecked>,
    /// The nodes that kept the run's cordon when it last ended.
    pub left_cordoned: Vec<Text>,
    pub decisions: Vec<DecisionRecord>,
    pub waivers: Vec<WaiverRecord>,
    pub results: Vec<ResultRecord>,
    pub before: Option<ClusterSummary>,
    /// As of the last time that the run ended, paused or finished a hop.
    pub after: Option<ClusterSummary>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReportStatus {
    /// Still going, or cut off.
    #[default]
    Unfinished,
    Held,
    Paused,
    Stopped,
    TakenOver,
    Abandoned,
    Finished,
}

#[derive(Debug, Serialize)]
pub struct Arming {
    pub at: Timestamp,
    pub by: Text,
    pub to: Option<Version>,
    pub driver: Text,
    #[serde(flatten)]
    pub terms: Terms,
}

#[derive(Debug, Default, Serialize)]
pub struct StepRecord {
    pub id: Text,
    /// Counts from 1.
    pub hop: usize,
    pub node: Option<Text>,
    pub title: Text,
    pub approvals: Vec<Approval>,
    pub phases: Vec<PhaseRecord>,
    pub evicted: Vec<String>,
    /// `None` unless it is done.
    pub seconds: Option<u64>,
    pub planned_seconds: Option<u64>,
    /// Over all its turns, without holds and waits for approval.
    pub work_seconds: u64,
    #[serde(skip)]
    is_rolling_back: bool,
}

#[derive(Debug, Serialize)]
pub struct Approval {
    pub at: Timestamp,
    pub by: Text,
    pub ahead: bool,
    pub agreed: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct PhaseRecord {
    pub phase: Phase,
    /// An upgrade phase that puts the previous version back.
    pub is_rollback: bool,
    pub at: Timestamp,
    pub seconds: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct LossRecord {
    pub at: Timestamp,
    pub node: Option<Text>,
    /// Or for data that went with a machine, its claim or workload.
    pub pod: String,
    pub loss: Loss,
}

#[derive(Debug, Serialize)]
pub struct HoldRecord {
    pub at: Timestamp,
    pub node: Option<Text>,
    pub cause: Option<HoldCause>,
    pub title: String,
    pub details: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TemporaryRecord {
    pub at: Timestamp,
    pub node: Option<Text>,
    pub object: ObjectRef,
    pub what: String,
    pub is_put_back: bool,
}

#[derive(Debug, Serialize)]
pub struct Unchecked {
    pub at: Timestamp,
    pub node: Option<Text>,
    pub what: String,
}

#[derive(Debug, Serialize)]
pub struct DecisionRecord {
    pub at: Timestamp,
    pub by: Text,
    pub node: Option<Text>,
    pub what: String,
}

#[derive(Debug, Serialize)]
pub struct WaiverRecord {
    pub at: Timestamp,
    pub by: Text,
    pub what: String,
    pub reason: Text,
}

#[derive(Debug, Serialize)]
pub struct ResultRecord {
    pub at: Timestamp,
    pub node: Option<Text>,
    pub lines: Vec<Text>,
}

impl Report {
    pub fn of(run: Text, events: Vec<Event>) -> Self {
        let started = events.iter().find(|event| !matches!(event.what, EventKind::Fixed { .. })).map(|event| event.at);
        let (time, timeline) = (TimeSpent::of(&events), timeline::entries(&events));
        let mut report = Self { run, started, time, timeline, ..Self::default() };
        report.goes_on();
        let mut last: Option<(Text, Timestamp)> = None;
        for event in events {
            // A step that is put down has no event for it. It waits for its next turn, and that is no phase.
            if let Some(id) = &event.step
                && let Some((earlier, at)) = last.replace((id.clone(), event.at))
                && (earlier != *id || matches!(event.what, EventKind::Approved { .. }))
                && let Some(step) = report.steps.iter_mut().rfind(|step| step.id == earlier)
            {
                step.end_phase(at);
            }
            report.add(event);
        }
        for step in &mut report.steps {
            let hop = report.hops.get(step.hop - 1);
            step.planned_seconds = hop.and_then(|hop| hop.terms.planned_seconds.get(&step.id)).copied();
            step.work_seconds = report.time.by_step.get(&(step.hop, step.id.clone())).copied().unwrap_or(0);
        }
        report
    }

    fn add(&mut self, Event { at, step, node, what }: Event) {
        match what {
            EventKind::Armed { by, context, driver, to, cluster, terms } => {
                self.context = context;
                self.before.get_or_insert(cluster);
                self.hops.push(Arming { at, by, to, driver, terms });
                self.goes_on();
            }
            EventKind::Resumed { by, changes } => {
                let what = ["resume".to_owned()].into_iter().chain(changes).collect::<Vec<_>>().join("\n");
                self.decisions.push(DecisionRecord { at, by, node, what });
                // Resuming alone ends no hold.
                if self.status != ReportStatus::Held {
                    self.goes_on();
                }
            }
            EventKind::Approved { by, title, ahead, agreed, outage, .. } => {
                self.outages.extend(outage.and(node.clone()));
                self.update_step(step, node, |step| {
                    (step.title, step.is_rolling_back) = (title, false);
                    let agreed = agreed.iter().map(ToString::to_string).collect();
                    step.approvals.push(Approval { at, by, ahead, agreed });
                })
            }
            EventKind::Entered { phase } => self.update_step(step, node, |step| step.enter(phase, at)),
            EventKind::Evicted { pod, losses, takes_down } => {
                self.taken_down.extend(takes_down);
                let record = |loss| LossRecord { at, node: node.clone(), pod: pod.to_string(), loss };
                self.losses.extend(losses.into_iter().map(record));
                self.update_step(step, node, |step| step.evicted.push(pod.to_string()));
            }
            EventKind::Erased { object, loss } => {
                self.losses.push(LossRecord { at, node, pod: object.to_string(), loss })
            }
            EventKind::Fixed { fix } => self.fixes.push(fix),
            EventKind::Temporary { object, what, is_put_back } => {
                self.temporary.push(TemporaryRecord { at, node, object, what, is_put_back })
            }
            EventKind::StepDone { seconds } => self.update_step(step, node, |step| {
                step.end_phase(at);
                step.seconds = Some(seconds);
            }),
            EventKind::Held { hold } => {
                self.status = ReportStatus::Held;
                self.summary = format!("held: {}", hold.title);
                let details = hold.lines().collect();
                self.holds.push(HoldRecord {
                    at,
                    node: hold.node.or(node),
                    cause: hold.cause,
                    title: hold.title,
                    details,
                });
            }
            EventKind::Decided { by, decision } => {
                if decision == OperatorDecision::RollBack.to_string() {
                    self.update_step(step, node.clone(), |step| step.roll_back(at));
                }
                self.decisions.push(DecisionRecord { at, by, node, what: decision })
            }
            EventKind::Waived { by, what, reason } => self.waivers.push(WaiverRecord { at, by, what, reason }),
            EventKind::Result { lines } => self.results.push(ResultRecord { at, node, lines }),
            EventKind::Unchecked { what } => self.unchecked.push(Unchecked { at, node, what }),
            EventKind::Ended { ending, cluster, left_cordoned } => {
                self.left_cordoned = left_cordoned;
                self.status = match ending {
                    Ending::Finished => ReportStatus::Finished,
                    Ending::HopDone => ReportStatus::Unfinished,
                    Ending::Paused(_) => ReportStatus::Paused,
                    Ending::Stopped(_) => ReportStatus::Stopped,
                    Ending::Abandoned => ReportStatus::Abandoned,
                    Ending::TakenOver(_) => ReportStatus::TakenOver,
                };
                self.summary = ending.to_string();
                self.ended = Some(at);
                self.after = Some(cluster);
            }
            EventKind::Waiting { .. } | EventKind::Output { .. } | EventKind::Note { .. } => {}
        }
    }

    fn goes_on(&mut self) {
        self.status = ReportStatus::Unfinished;
        self.summary = "not finished".to_owned();
        self.ended = None;
    }

    /// A step's id comes again in each hop.
    fn update_step(&mut self, id: Option<Text>, node: Option<Text>, update: impl FnOnce(&mut StepRecord)) {
        self.goes_on();
        let (id, hop) = (id.unwrap_or_default(), self.hops.len().max(1));
        match self.steps.iter_mut().rfind(|step| step.id == id && step.hop == hop) {
            Some(step) => update(step),
            None => {
                let mut step = StepRecord { id, hop, node, ..StepRecord::default() };
                update(&mut step);
                self.steps.push(step);
            }
        }
    }
}

impl StepRecord {
    fn enter(&mut self, phase: Phase, at: Timestamp) {
        self.end_phase(at);
        let is_rollback = self.is_rolling_back && phase == Phase::Upgrade;
        self.phases.push(PhaseRecord { phase, is_rollback, at, seconds: None });
    }

    /// After a failed upgrade the run stays in that phase, and so does not announce it.
    fn roll_back(&mut self, at: Timestamp) {
        self.is_rolling_back = true;
        if self.phases.last().is_some_and(|it| it.phase == Phase::Upgrade) {
            self.enter(Phase::Upgrade, at);
        }
    }

    fn end_phase(&mut self, at: Timestamp) {
        if let Some(phase) = self.phases.last_mut() {
            phase.seconds.get_or_insert(elapsed(phase.at, at).as_secs());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Hold;

    fn report(happenings: Vec<EventKind>) -> Report {
        let event = |(what, tens): (EventKind, i64)| {
            let at = Timestamp::from_second(10 * tens).unwrap();
            Event { at, step: Some("w1/upgrade".into()), node: Some("w1".into()), what }
        };
        Report::of("run".into(), happenings.into_iter().zip(0_i64..).map(event).collect())
    }

    fn armed() -> EventKind {
        let (by, context, driver) = ("a@b".into(), "prod".into(), "command".into());
        EventKind::Armed { by, context, driver, to: None, cluster: ClusterSummary::default(), terms: Terms::default() }
    }

    #[test]
    fn a_node_has_a_step_in_each_hop_and_a_phase_lasts_until_the_next() {
        let entered = |phase| EventKind::Entered { phase };
        let hop_done =
            EventKind::Ended { ending: Ending::HopDone, cluster: ClusterSummary::default(), left_cordoned: Vec::new() };
        let done = EventKind::StepDone { seconds: 20 };
        let report = report(vec![
            armed(),
            entered(Phase::Drain),
            entered(Phase::Soak),
            done,
            hop_done,
            armed(),
            entered(Phase::Drain),
        ]);
        let times = |step: &StepRecord| (step.hop, step.phases.iter().map(|it| it.seconds).collect(), step.seconds);
        let steps: Vec<(usize, Vec<_>, _)> = report.steps.iter().map(times).collect();
        assert_eq!(steps, [(1, vec![Some(10), Some(10)], Some(20)), (2, vec![None], None)]);
        assert_eq!((report.status, report.ended), (ReportStatus::Unfinished, None));
    }

    #[test]
    fn a_loss_is_named_though_no_approval_asked_for_it() {
        let pod = crate::model::Key::new("shop", "etl-x2k");
        let report =
            report(vec![armed(), EventKind::Evicted { pod, losses: vec![Loss::JobLastTry], takes_down: None }]);
        let page = crate::cli::print::report_page::page(&report);
        assert!(page.contains("| w1 | loss | shop/etl-x2k is on its last try, so the Job fails for good |"), "{page}");
        assert_eq!(serde_json::json!(report)["losses"][0]["loss"], "job-last-try");
    }

    #[test]
    fn what_the_cluster_said_mentions_nobody() {
        let pod = crate::model::Key::new("shop", "@admins");
        let evicted = EventKind::Evicted { pod, losses: vec![Loss::JobLastTry], takes_down: None };
        let report = report(vec![armed(), evicted, EventKind::Note { text: "ask @on-call, see #1".into() }]);
        let page = crate::cli::print::report_page::page(&report);
        assert!(["@admins", "@on-call", "#1"].iter().all(|word| page.contains(word)), "{page}");
        assert!(!page.split('`').step_by(2).any(|outside| outside.contains('@') || outside.contains("#1")), "{page}");
    }

    #[test]
    fn the_time_that_a_rolled_back_node_waits_is_no_phase_of_it_and_nobodys_work() {
        let entered = |phase| EventKind::Entered { phase };
        let note = |text: &str| EventKind::Note { text: text.into() };
        let roll_back = EventKind::Decided { by: "a@b".into(), decision: OperatorDecision::RollBack.to_string() };
        let happenings = [
            (0, "w1", armed()),
            (0, "w1", entered(Phase::Upgrade)),
            (10, "w1", roll_back),
            (30, "w1", entered(Phase::Uncordon)),
            (31, "w1", note(crate::run::ROLLBACK_WORKED)),
            (100, "w2", note("it is asked again")),
            (200, "w2", entered(Phase::Upgrade)),
            (205, "w2", EventKind::StepDone { seconds: 5 }),
            (300, "w1", entered(Phase::Prepare)),
        ];
        let event = |(second, node, what): (i64, &str, EventKind)| {
            let (at, node) = (Timestamp::from_second(second).unwrap(), Some(Text::new(node)));
            Event { at, step: node.clone(), node, what }
        };
        let report = Report::of("run".into(), happenings.map(event).into());
        assert_eq!(Vec::from_iter(report.steps.iter().map(|step| step.work_seconds)), [31, 5]);
        let page = crate::cli::print::report_page::page(&report);
        assert!(page.contains("upgrade 10s, rollback 20s, uncordon 1s, prepare not finished"), "{page}");
    }

    #[test]
    fn a_run_is_held_until_it_moves_again() {
        let hold = Hold { title: "the step exited 1".into(), ..Hold::default() };
        let resumed = EventKind::Resumed { by: "a@b".into(), changes: Vec::new() };
        let mut happenings = vec![armed(), EventKind::Held { hold }, resumed];
        assert_eq!(report(happenings.clone()).summary, "held: the step exited 1");
        happenings.push(EventKind::Entered { phase: Phase::Upgrade });
        assert_eq!(report(happenings).status, ReportStatus::Unfinished);
    }
}
