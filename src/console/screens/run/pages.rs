//! What the Run screen's box says of a hold, of the current step, and of the end.

use super::unfinished;
use crate::console::facts::Facts;
use crate::console::keys::KeyAction;
use crate::console::panes::progress;
use crate::console::panes::wording::{self, GOOD, WARNING, signed};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page};
use crate::model::text::count;
use crate::model::time::brief;
use crate::run::{Ending, Event, EventKind, Hold, RunView, time_to_go};

fn quoted<'a>(lines: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<Line> {
    let mut page: Page = Page::new(width);
    lines.into_iter().for_each(|line| page.hanging(Line::of(Tone::Border, "│ "), Tone::Plain, line));
    page.into_lines().collect()
}

pub fn held(facts: &Facts, run: &RunView, hold: &Hold, page: &mut Page, height: usize, is_unfolded: bool) {
    page.text(Tone::Danger, &hold.title);
    page.text(Tone::Plain, &hold.advice);
    for offer in facts.view.fix_offers().iter().filter(|offer| offer.is_for_the_hold).take(2) {
        page.item((Tone::Accent, &format!("[{}]", facts.key(KeyAction::Fix))), &offer.remedy.title);
    }
    if let Some(state) = &run.if_left {
        page.text(Tone::Muted, format!("If you stop here, {state}."));
    }
    if !hold.output.is_empty() || !hold.details.is_empty() {
        page.gap();
    }
    let mut output = quoted(hold.output.iter().map(|line| line.as_str()), page.width);
    let mut rest = quoted(hold.details.iter().map(String::as_str), page.width);

    // An error is at the end of a step's output and of a service's log, so each keeps its end in sight.
    let room = height.saturating_sub(page.len());
    if room >= 6 && !is_unfolded {
        let shorten = |lines: &mut Vec<Line>, room: usize, head: usize| {
            if lines.len() > room {
                let cut = head..lines.len() - (room - head - 1);
                let note = format!("… {} more lines: scroll to see them", cut.len());
                lines.splice(cut, [Line::of(Tone::Accent, note)]);
            }
        };
        shorten(&mut output, room.saturating_sub(rest.len()).max(room / 2), 0);
        let left = room - output.len();
        shorten(&mut rest, left, if output.is_empty() { left / 4 } else { 0 });
    }
    page.extend(output.into_iter().chain(rest));
}

pub fn working(run: &RunView, page: &mut Page) {
    if let Some(step) = run.current_step() {
        page.extend(progress::phases(step, page.width));
    }
    if let Some(wait) = &run.wait {
        let left = wait.left.map_or("no deadline".into(), |left| time_to_go(left, wait.is_timeout));
        page.hanging(Line::of(Tone::Accent, "Waiting "), Tone::Plain, format!("for {} ({left})", wait.what));
    }
    if run.stopping {
        page.item(WARNING, "Stopping at the next safe point.");
    } else if run.approved_ahead > 0 {
        page.text(Tone::Muted, format!("{} approved in advance.", count(run.approved_ahead as usize, "more worker")));
    }
}

/// Fills the page up to a height with the end of the step's output, or until there is some with what the step has done.
pub fn output(facts: &Facts, run: &RunView, page: &mut Page, height: usize) {
    page.gap();
    let room = height.saturating_sub(page.len());
    let mut lines = quoted(run.output.iter().rev().take(room).rev().map(|line| line.as_str()), page.width);
    if lines.is_empty() {
        let step = run.current_step().map(|step| &step.id);
        let wanted = |event: &Event| event.step.as_ref() == step && !matches!(event.what, EventKind::Entered { .. });
        lines = facts.history.latest(page.width, room, wanted);
    }
    page.extend(lines.split_off(lines.len().saturating_sub(room)));
    page.lines.pop_if(|(line, _)| line.width() == 0);
}

pub fn ended(facts: &Facts, run: &RunView, ending: &Ending, page: &mut Page) -> (Tone, Line) {
    let (sign, word) = match ending {
        Ending::Finished => (GOOD, "Finished"),
        Ending::HopDone => (GOOD, "Hop done"),
        Ending::Paused(_) => (wording::INFO, "Paused"),
        Ending::Abandoned => (wording::INFO, "Abandoned"),
        Ending::Stopped(_) => (WARNING, "Stopped"),
        Ending::TakenOver(_) => (WARNING, "Taken over"),
    };
    let reached = run.to.as_ref().map_or("rolled".into(), |to| format!("upgraded to {to}"));
    let done = format!("{} of {} {reached} in {}.", run.nodes_done, count(run.nodes_total, "node"), brief(run.elapsed));
    page.text(Tone::Heading, done);
    if *ending != Ending::Finished {
        page.text(Tone::Plain, ending);
    }
    for event in &facts.history.closing_notes {
        match &event.what {
            EventKind::Result { lines } if event.node.is_none() => {
                // A script announces each command so.
                let said = lines.iter().map(|line| line.as_str()).filter(|line| !line.starts_with("+ "));
                page.item(wording::INFO, Vec::from_iter(said).join("\n"));
            }
            _ => page.item(wording::INFO, event),
        }
    }
    if let Some(unfinished) = &facts.view.unfinished {
        unfinished::changes(unfinished, page);
    }
    if facts.view.rehearsal {
        page.text(Tone::Muted, "This was a rehearsal: no real cluster was touched.");
        if facts.options.incident.is_none() {
            page.text(Tone::Muted, "`upkeel --demo hold` rehearses a run that holds.");
        }
    } else {
        page.text(Tone::Muted, format!("`upkeel report {}` prints the record.", run.id));
    }
    (sign.0, signed(sign, word))
}
