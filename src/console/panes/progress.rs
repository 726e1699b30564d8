//! Pictures of a run and of the fleet: the bar, a map with a cell for each node, and each step's phases in time.

use std::collections::BTreeMap;
use std::time::Duration;

use ratatui::layout::{Margin, Rect};

use super::wording::{DANGER, GOOD, Sign, WARNING, signed};
use crate::console::derived::urgency;
use crate::console::facts::Facts;
use crate::console::fleet::NodeHealth;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Scroll, cells, flow, shorten, spaced, take_top, width};
use crate::model::time::brief;
use crate::run::{Phase, RunView, StepStatus, StepView};

const BAR: usize = 20;

pub fn bar(done: usize, total: usize, width: usize) -> Line {
    let filled = (done * width).checked_div(total).unwrap_or(0).min(width);
    let bar = Line::of(Tone::Good, "█".repeat(filled)).then(Tone::Border, "░".repeat(width - filled));
    bar.then(Tone::Heading, format!("  {done}/{total} nodes"))
}

pub fn draw_bar(run: &RunView, canvas: &mut Canvas, area: Rect) {
    let area = area.inner(Margin::new(1, 0));
    let to = run.to.as_ref().map(|to| format!(" → {to}")).unwrap_or_default();
    // An estimate is not good to the second.
    let minutes =
        |left: Duration| if left.as_secs() < 120 { left } else { Duration::from_secs(left.as_secs() / 60 * 60) };
    let left =
        run.time_left.filter(|_| run.ending.is_none()).map(|left| format!(", about {} left", brief(minutes(left))));
    let times = format!("{} gone{}", brief(run.elapsed), left.unwrap_or_default());
    let width = usize::from(area.width).saturating_sub(to.len() + 46).clamp(BAR / 4, BAR * 3);
    canvas.line(area, 0, bar(run.nodes_done, run.nodes_total, width).plain(to));
    canvas.right(area, 0, Line::of(Tone::Muted, times));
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

/// A mark on a map. Where one stands for several nodes, it is that of the highest rank.
type StatusSymbol = (u8, Sign, &'static str);

fn mark(status: StepStatus) -> StatusSymbol {
    let (sign, word) = match status {
        StepStatus::Done => ((Tone::Good, "■"), "done"),
        StepStatus::OutOfScope => ((Tone::Muted, "-"), "not in this part"),
        StepStatus::Queued => ((Tone::Muted, "□"), "to do"),
        StepStatus::Deferred => ((Tone::Warning, "d"), "deferred"),
        StepStatus::Parked => ((Tone::Warning, "P"), "parked"),
        StepStatus::Asking | StepStatus::Active(_) => ((Tone::Accent, "●"), "in progress"),
        StepStatus::Held(_) => (DANGER, "held"),
    };
    (urgency(status), sign, word)
}

/// The marks in at most so many rows, and the legend of those that occur.
fn map(marks: &[StatusSymbol], width: usize, most_rows: usize) -> (Vec<Line>, Line) {
    let room = (width * most_rows).max(1);
    let gap = if marks.len() * 2 <= room { " " } else { "" };
    let each = marks.len().div_ceil(room).max(1);
    let shown: Vec<_> = marks.chunks(each).filter_map(|nodes| nodes.iter().max_by_key(|(rank, ..)| rank)).collect();
    let row = |marks: &[&StatusSymbol]| {
        let runs = marks.chunk_by(|a, b| a.0 == b.0).filter_map(|run| Some((run.first()?.1, run.len())));
        runs.fold(Line::default(), |line, ((tone, symbol), len)| line.then(tone, format!("{symbol}{gap}").repeat(len)))
    };
    let rows = shown.chunks((width / (1 + gap.len())).max(1)).map(row).collect();
    let mut kinds = BTreeMap::new();
    for run in marks.chunk_by(|a, b| a.0 == b.0) {
        run.iter().take(1).for_each(|(rank, sign, word)| kinds.entry(rank).or_insert((*sign, *word, 0)).2 += run.len());
    }
    let legend =
        kinds.into_values().map(|((tone, symbol), word, n)| Line::of(tone, symbol).muted(format!(" {n} {word}")));
    let scale = (each > 1).then(|| Line::of(Tone::Muted, format!("{each} to a cell")));
    (rows, spaced(legend.chain(scale)))
}

/// Takes its room from the top of `area`.
pub fn draw_health_map(facts: &Facts, canvas: &mut Canvas, area: &mut Rect) {
    let members = facts.derived.fleet.groups.iter().flat_map(|group| &group.members);
    let marks = Vec::from_iter(members.map(|member| match member.trouble {
        NodeHealth::None => (0, (Tone::Good, "■"), "well"),
        NodeHealth::Minor => (1, WARNING, "cordoned or under pressure"),
        NodeHealth::Severe => (2, DANGER, "in trouble"),
    }));
    let (rows, legend) = map(&marks, Canvas::inside(*area).width.into(), usize::from(area.height / 5).max(1));
    let place = take_top(area, cells(rows.len() + 2));
    let inside = canvas.frame(place, Tone::Border, Line::of(Tone::Heading, "Fleet  ").join(legend));
    canvas.lines(inside, rows);
}

/// The height that would show every step.
pub fn height(run: &RunView) -> u16 {
    cells(run.steps.len() + 3)
}

pub fn draw_fleet(facts: &Facts, run: &RunView, canvas: &mut Canvas, area: Rect) {
    if area.height < 3 {
        return;
    }
    let mut inside = Canvas::inside(area);
    let marks = Vec::from_iter(facts.derived.node_statuses.iter().copied().map(mark));
    let (rows, legend) = map(&marks, inside.width.into(), usize::from(inside.height / 4).max(1));
    canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "Fleet  ").join(legend));
    let place = take_top(&mut inside, cells(rows.len()));
    canvas.lines(place, rows);

    let at =
        run.steps.iter().rposition(|step| !step.phases.is_empty() || step.status == StepStatus::Asking).unwrap_or(0);
    let in_sight = (at + usize::from(inside.height / 4)).min(run.steps.len().saturating_sub(1));
    let window = Scroll::default().fitted(run.steps.len(), inside.height.into(), Some(in_sight)).rows();
    let steps = run.steps.get(window).unwrap_or_default();
    let longest = steps.iter().map(total).max().unwrap_or_default();
    let is_revisited = run.steps.iter().any(|step| Some(&step.title) != run.steps.first().map(|first| &first.title));
    let labels = Vec::from_iter(steps.iter().map(|step| match &step.node {
        Some(node) if is_revisited => format!("{}: {}", shorten(node, 24), step.title),
        Some(node) => node.to_string(),
        None => step.title.to_string(),
    }));
    let widest = labels.iter().map(|label| width(label)).max().unwrap_or(0).max(facts.derived.fleet.longest_name);
    let label_width = widest.min(usize::from(inside.width / 2));
    let room = usize::from(inside.width).saturating_sub(label_width + 12);
    let line = |(step, label): (&StepView, &String)| {
        let (_, (tone, symbol), word) = mark(step.status);
        let line = Line::of(tone, symbol).plain(format!(" {}", shorten(label, label_width))).pad(label_width + 3);
        match step.status {
            StepStatus::Queued => line,
            StepStatus::Asking => line.then(tone, " awaits your approval"),
            StepStatus::Deferred | StepStatus::Parked | StepStatus::OutOfScope => line.then(tone, format!(" {word}")),
            _ if step.phases.is_empty() => line,
            _ => line.muted(format!("{:>7} ", brief(total(step)))).join(timeline(step, longest, room)),
        }
    };
    canvas.lines(inside, steps.iter().zip(&labels).map(line));
    if !longest.is_zero() {
        let key = [Phase::Drain, Phase::Upgrade, Phase::Verify, Phase::Soak].map(|phase| {
            let (tone, symbol) = shade(phase);
            Line::of(tone, symbol).muted(format!(" {phase}"))
        });
        canvas.footnote(area, spaced(key));
    }
}

fn total(step: &StepView) -> Duration {
    step.phases.iter().map(|(_, time)| *time).sum()
}

fn shade(phase: Phase) -> Sign {
    match phase {
        Phase::Prepare | Phase::Cordon | Phase::Drain => (Tone::Warning, "▒"),
        Phase::Upgrade => (Tone::Accent, "█"),
        Phase::Verify | Phase::Uncordon | Phase::Recover => (Tone::Info, "▓"),
        Phase::Soak => (Tone::Good, "░"),
    }
}

/// To one scale with the other steps in sight, so that a slow one stands out.
fn timeline(step: &StepView, longest: Duration, room: usize) -> Line {
    let mut gone = Duration::ZERO;
    step.phases.iter().fold(Line::default(), |line, (phase, time)| {
        gone += *time;
        let end = (gone.as_millis() * room as u128).checked_div(longest.as_millis().max(10_000)).unwrap_or(0);
        let (tone, symbol) = shade(*phase);
        let length = usize::try_from(end).unwrap_or(room).min(room).saturating_sub(line.width());
        line.then(tone, symbol.repeat(length))
    })
}
