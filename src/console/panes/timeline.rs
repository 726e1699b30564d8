//! A run's nodes as a map, and each step in time: its phases, and its waits for the operator.

use std::time::Duration;

use ratatui::layout::Rect;

use super::map::{Mark, Scale, legend};
use super::wording::{self, Sign};
use crate::console::derived::urgency;
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Scroll, fullest, spaced, take_box, width};
use crate::model::time::brief;
use crate::run::{Phase, RunView, StepStatus, StepView};

const WAITING: Sign = (Tone::Plain, "·");
/// Less than this is not stretched over the whole width.
const SHORTEST_SCALE: Duration = Duration::from_secs(10);

fn mark(status: StepStatus) -> Mark {
    let (sign, word) = wording::status(status);
    Mark { rank: urgency(status), sign, word }
}

fn shade(phase: Phase) -> Sign {
    match phase {
        Phase::Prepare => (Tone::Muted, "─"),
        Phase::Cordon | Phase::Drain => (Tone::Warning, "▒"),
        Phase::Upgrade => (Tone::Accent, "█"),
        Phase::Verify | Phase::Uncordon | Phase::Recover => (Tone::Info, "▓"),
        Phase::Soak => (Tone::Good, "░"),
    }
}

fn work(step: &StepView) -> Duration {
    step.phases.iter().map(|(_, time)| *time).sum()
}

/// An hour's wait would flatten every phase, so no wait is drawn longer than `longest_wait`.
fn spans(step: &StepView, longest_wait: Duration) -> Vec<(Sign, Duration)> {
    let waits = |begun| {
        let waited: Duration = step.waits.iter().filter(|(after, _)| *after == begun).map(|(_, time)| *time).sum();
        (WAITING, waited.min(longest_wait))
    };
    let phases = step.phases.iter().zip(1..).flat_map(|((phase, time), begun)| [(shade(*phase), *time), waits(begun)]);
    [waits(0)].into_iter().chain(phases).collect()
}

/// To one scale with the other steps in sight, so that a slow one stands out.
fn band(spans: &[(Sign, Duration)], longest: Duration, room: usize) -> Line {
    let mut gone = Duration::ZERO;
    spans.iter().fold(Line::default(), |line, ((tone, symbol), time)| {
        gone += *time;
        let end = gone.as_millis() * room as u128 / longest.max(SHORTEST_SCALE).as_millis();
        let length = usize::try_from(end).unwrap_or(room).min(room).saturating_sub(line.width());
        line.then(*tone, symbol.repeat(length))
    })
}

fn times(step: &StepView) -> Line {
    let waited: Duration = step.waits.iter().map(|(_, time)| *time).sum();
    let work = if step.phases.is_empty() { String::new() } else { brief(work(step)) };
    let waited = if waited.is_zero() { String::new() } else { format!(" +{}", brief(waited)) };
    Line::of(Tone::Plain, format!("{work:>6}")).muted(waited)
}

/// When a step to come is expected to begin.
fn start(facts: &Facts, run: &RunView, step: &StepView) -> Line {
    match step.starts_in.and_then(|wait| run.now.checked_add(wait).ok()) {
        _ if run.stopping => Line::default(),
        _ if run.out_of_time_in.is_some() && step.starts_in >= run.out_of_time_in => {
            Line::of(Tone::Warning, "too late for --until")
        }
        Some(start) => Line::of(Tone::Muted, format!("at about {}", facts.history.clock(start, run.now))),
        None => Line::default(),
    }
}

fn step_lines(facts: &Facts, run: &RunView, steps: &[StepView], room: usize) -> Vec<Line> {
    let is_revisited = run.steps.iter().any(|step| Some(&step.title) != run.steps.first().map(|first| &first.title));
    let name_width = facts.derived.names.column(if is_revisited { room / 4 } else { room / 3 });
    let labels = Vec::from_iter(steps.iter().map(|step| match &step.node {
        Some(node) if is_revisited => format!("{}: {}", facts.node_name(node, name_width), step.title),
        Some(node) => facts.node_name(node, name_width),
        None => step.title.to_string(),
    }));
    let label_width = labels.iter().map(|label| width(label)).max().unwrap_or(0).max(name_width).min(room / 2);
    let indent = label_width + 4 + steps.iter().map(|step| times(step).width()).max().unwrap_or(0);
    let longest_wait = steps.iter().map(work).max().unwrap_or_default().max(SHORTEST_SCALE) / 2;
    let total = |step| spans(step, longest_wait).iter().map(|(_, time)| *time).sum::<Duration>();
    let longest = steps.iter().map(total).max().unwrap_or_default();
    let line = |(step, label): (&StepView, String)| {
        let ((tone, symbol), word) = wording::status(step.status);
        let line =
            Line::of(tone, symbol).plain(" ").join(Line::of(Tone::Plain, label).clip(label_width)).pad(label_width + 3);
        match step.status {
            StepStatus::Queued => line.pad(indent).join(start(facts, run, step)),
            StepStatus::Asking => line.join(times(step)).pad(indent).then(tone, "awaits your approval"),
            StepStatus::Deferred | StepStatus::Parked | StepStatus::OutOfScope => line.pad(indent).then(tone, word),
            _ => line.join(times(step)).pad(indent).join(band(
                &spans(step, longest_wait),
                longest,
                room.saturating_sub(indent),
            )),
        }
    };
    steps.iter().zip(labels).map(line).collect()
}

/// Takes the room that it needs from the top of `area`.
pub fn draw(facts: &Facts, run: &RunView, canvas: &mut Canvas, area: &mut Rect) {
    let inside = Canvas::inside(*area);
    let (room, height) = (usize::from(inside.width), usize::from(inside.height));
    if height == 0 {
        return;
    }
    let marks = Vec::from_iter(facts.derived.progress.in_order.iter().copied().map(mark));
    let scale = Scale::fitting(&[marks.len()], room, height / 4);
    // Where every step has its row, or there is room for little else, the map adds nothing.
    let mut lines = if run.steps.len() <= height || height < 4 { Vec::new() } else { scale.rows(&marks) };
    let note = Some(scale.note()).filter(|_| !lines.is_empty());

    let height = height.saturating_sub(lines.len());
    let at =
        run.steps.iter().rposition(|step| !step.phases.is_empty() || step.status == StepStatus::Asking).unwrap_or(0);
    let in_sight = (at + height / 4).min(run.steps.len().saturating_sub(1));
    let window = Scroll::default().fitted(run.steps.len(), height, Some(in_sight)).rows();
    let steps = run.steps.get(window).unwrap_or_default();
    lines.extend(step_lines(facts, run, steps, room));

    let place = take_box(area, lines.len());
    let title = spaced([Line::of(Tone::Heading, "Fleet")].into_iter().chain(legend(marks)).chain(note));
    let inside = canvas.frame(place, Tone::Border, title);
    canvas.lines(inside, lines);
    if steps.iter().any(|step| !step.phases.is_empty()) {
        let key = |((tone, symbol), word): (Sign, String)| Line::of(tone, symbol).muted(format!(" {word}"));
        let phases = [Phase::Prepare, Phase::Drain, Phase::Upgrade, Phase::Verify, Phase::Soak]
            .map(|it| key((shade(it), it.to_string())));
        let waiting = key((WAITING, "waits for you".into()));
        canvas.footnote(place, fullest([spaced(phases.into_iter().chain([waiting])), Line::default()], room));
    }
}
