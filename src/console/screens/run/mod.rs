//! The Run screen: the approval prompt or hold that awaits an answer, or the current step with its wait and its output.

pub mod answers;
mod pages;

use std::cell::Cell;

use ratatui::layout::Rect;

use super::words::{DANGER, WARNING, signed};
use super::{Screen, approval, progress, record, unfinished};
use crate::console::app::App;
use crate::console::consent::Sight;
use crate::console::keys::Action;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, take_top};
use crate::model::Text;
use crate::run::{Asked, Choice, Question, RunView, StepStatus, StepView, View};

#[derive(Default)]
pub struct State {
    pub scroll: Scroll,
    /// Whether the last loss that the approval prompt asks agreement to has been in sight.
    losses_seen: Cell<bool>,
    /// Whether the operator has asked for all of a hold that does not fit.
    is_unfolded: bool,
    /// Those of a plan that was armed before it was shown. Approval prompts repeat them until one is approved.
    unseen_caveats: Vec<String>,
}

impl State {
    pub fn sight_of(&self, question: u64) -> Sight {
        Sight { question, is_whole: self.losses_seen.get() }
    }
}

pub fn current_step(run: &RunView) -> Option<&StepView> {
    run.steps
        .iter()
        .find(|step| matches!(step.status, StepStatus::Asking | StepStatus::Active(_) | StepStatus::Held(_)))
}

pub fn view_changed(app: &mut App, before: &View) {
    let question = |view: &View| view.run.as_ref()?.question.as_ref().map(|question| question.id);
    if question(before) != question(&app.view) {
        let unseen_caveats = std::mem::take(&mut app.run.unseen_caveats);
        app.run = State { unseen_caveats, ..State::default() };
    }
    let was_on = before.run.as_ref().is_some_and(|run| run.ending.is_none());
    if app.live_run().is_some() && !was_on {
        app.run.unseen_caveats = std::mem::take(&mut app.plan).unseen_caveats;
        app.show(Screen::Run);
    }
}

/// It returns the id of the question, if that is in sight.
pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) -> Option<u64> {
    let Some(run) = app.view.run.as_ref().filter(|run| run.ending.is_none() || !unfinished::is_another(app, run))
    else {
        unfinished::draw(app, canvas, area);
        return None;
    };
    progress::draw_bar(run, canvas, take_top(&mut area, 1));
    let side = beside(&mut area);
    let mut page = Page::new(Canvas::inside(area).width);
    let mut agreed = 0;
    let question = app.question();
    let (tone, title) = match (&run.ending, question.map(|question| &question.about)) {
        (Some(ending), _) => pages::ended(app, run, ending, &mut page),
        (_, Some(Asked::Approval(approval))) => {
            if question.is_some_and(|question| !question.choices.contains(&Choice::Approve)) {
                page.item(WARNING, "No node can be approved until the data is current.");
            }
            app.run.unseen_caveats.iter().for_each(|caveat| page.item(WARNING, caveat));
            agreed = approval::summary(approval, &mut page);
            (Tone::Accent, title(app, approval.step.node.as_ref().map(|node| &node.name)))
        }
        (_, Some(Asked::Hold(hold))) => {
            pages::held(app, run, hold, &mut page, Canvas::inside(area).height.into());
            (Tone::Danger, signed(DANGER, "HELD  ").join(title(app, hold.node.as_ref())))
        }
        (None, None) => {
            pages::working(run, &mut page);
            (Tone::Border, title(app, current_step(run).and_then(|step| step.node.as_ref())))
        }
    };

    // What awaits an answer gets the room it needs. Live output gets most, and the fleet keeps the rest.
    let is_working = question.is_none() && run.ending.is_none();
    let least = if is_working && side.is_none() { area.height.saturating_sub(progress::height(run).min(7)) } else { 0 };
    let mut height = page.height().saturating_add(2).max(if is_working { least.max(area.height / 2) } else { 0 });
    if area.height.saturating_sub(height) < 3 {
        height = area.height;
    }
    let place = take_top(&mut area, height);
    let inside = canvas.frame(place, tone, title);
    if is_working {
        pages::output(app, run, &mut page, inside.height.into());
    }
    if matches!(question, Some(Question { about: Asked::Approval(_), .. })) {
        canvas.footnote(place, super::chrome::hint(&app.key(Action::Commands), "show all"));
    }
    let window = canvas.page(place, &app.run.scroll, &page);
    if window.end >= agreed {
        app.run.losses_seen.set(true);
    }
    progress::draw_fleet(app, run, canvas, side.unwrap_or(area));
    if side.is_some() && area.height > 2 {
        record::draw_latest(app, canvas, area);
    }
    question.filter(|_| !window.is_empty()).map(|question| question.id)
}

fn title(app: &App, node: Option<&Text>) -> Line {
    let Some(name) = node else { return Line::of(Tone::Heading, "The cluster") };
    let facts = app.view.snapshot.node(name).map(|node| match node.zone() {
        Some(zone) => format!("  {}  {zone}", node.role()),
        None => format!("  {}", node.role()),
    });
    Line::of(Tone::Heading, name).muted(facts.unwrap_or_default())
}
