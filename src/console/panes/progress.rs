//! How far a run has come, and when it will end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::wording::{GOOD, WARNING, signed};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, flow, fullest, gauge, spaced};
use crate::model::time::brief;
use crate::run::{Phase, RunView, StepStatus, StepView};

const SHORTEST_BAR: usize = 5;
const LONGEST_BAR: usize = 60;

pub fn bar(done: usize, total: usize, width: usize) -> Line {
    gauge(Tone::Good, done as u128, total as u128, width).then(Tone::Heading, format!("  {done}/{total} nodes"))
}

/// When the hop will end, and how that stands to `--until`: in full, and then ever shorter.
fn end(facts: &Facts, run: &RunView) -> [Line; 3] {
    let clock = |time| facts.history.clock(time, run.now);
    let until = facts.view.scope.until;
    if run.stopping {
        return [(); 3].map(|()| signed(WARNING, "Stopping"));
    }
    let after = |wait: Option<Duration>| run.now.checked_add(wait?).ok().map(clock);
    let Some(end) = after(run.time_left) else {
        let until = Line::of(Tone::Plain, until.map(|until| format!("until {}", clock(until))).unwrap_or_default());
        let unknown = |words| spaced([Line::of(Tone::Muted, words), until.clone()]);
        return [unknown("the end is estimated once a node is done"), unknown("no estimate yet"), until];
    };
    let verb = match run.steps.iter().any(|step| step.status == StepStatus::OutOfScope) {
        true => "Scope ends",
        false if run.is_last_hop => "Ends",
        false => "Hop ends",
    };
    let is_held = run.current_step().is_some_and(|step| matches!(step.status, StepStatus::Held(_)));
    let ends = match is_held || run.wait.as_ref().is_some_and(|wait| wait.is_for_trouble) {
        true => format!("{verb} {end} at the earliest"),
        false => format!("{verb} about {end}"),
    };
    let with = |more: &str| Line::of(Tone::Heading, &ends).plain(more);
    match (until.map(clock), after(run.out_of_time_in)) {
        (Some(until), Some(pause)) => [
            signed(WARNING, format!("Pauses about {pause} for --until {until}; would end about {end}")),
            signed(WARNING, format!("Pauses about {pause}; would end {end}")),
            signed(WARNING, format!("Pauses {pause}")),
        ],
        (Some(until), None) => [with(&format!(" (--until {until})")), with(&format!(" (until {until})")), with("")],
        (None, _) => [with(""), with(""), with("")],
    }
}

/// The bar with the count and the version, and the times at the right. What does not fit is left out whole.
pub fn line(facts: &Facts, run: &RunView, room: usize) -> Line {
    let [long, short, shortest] = if run.ending.is_none() { end(facts, run) } else { Default::default() };
    let so_far = || Line::of(Tone::Muted, format!("{} so far", brief(run.elapsed)));
    let to = run.to.as_ref().map(|to| format!(" → {to}")).unwrap_or_default();
    let forms = [
        (&*to, spaced([so_far(), long])),
        (&*to, spaced([so_far(), short.clone()])),
        (&*to, short.clone()),
        ("", short),
        ("", shortest),
        ("", Line::default()),
    ];
    let form = |(to, times): (&str, Line)| {
        let left = |width| bar(run.nodes_done, run.nodes_total, width).plain(to).plain("  ");
        let width = room.saturating_sub(left(0).width() + times.width()).clamp(SHORTEST_BAR, LONGEST_BAR);
        left(width).pad(room.saturating_sub(times.width())).join(times)
    };
    fullest(forms.map(form), room)
}

/// The phases behind a step with their times, the present one, and those ahead.
pub fn phases(step: &StepView, room: usize) -> Vec<Line> {
    let present = match step.status {
        StepStatus::Active(phase) | StepStatus::Held(phase) => Some(phase),
        _ => None,
    };
    let mut times: BTreeMap<Phase, Duration> = present.map(|phase| (phase, Duration::ZERO)).into_iter().collect();
    for (phase, time) in &step.phases {
        *times.entry(*phase).or_default() += *time;
    }
    let is_cordoned = times.contains_key(&Phase::Cordon);
    times.retain(|phase, _| *phase != Phase::Prepare || present == Some(Phase::Prepare));
    let so_far = times.iter().filter(|(phase, _)| Some(**phase) <= present).map(|(phase, time)| match present {
        Some(present) if present == *phase => Line::of(Tone::Accent, format!("● {phase} {}", brief(*time))),
        _ => signed(GOOD, phase),
    });
    let ahead = [Phase::Drain, Phase::Upgrade, Phase::Verify, Phase::Uncordon, Phase::Recover, Phase::Soak];
    let ahead = (ahead.into_iter().filter(|phase| present.is_some_and(|present| *phase > present)))
        .filter(|phase| step.node.is_some() && (is_cordoned || !matches!(phase, Phase::Drain | Phase::Uncordon)))
        .map(|phase| Line::of(Tone::Muted, phase));
    flow(so_far.chain(ahead), room)
}
