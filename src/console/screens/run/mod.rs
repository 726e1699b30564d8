//! The Run screen: the approval prompt or hold that awaits an answer, or the current step, beside the cluster's health.

mod answers;
mod exemptions;
mod looking;
mod pages;
mod pods;
pub mod unfinished;

use ratatui::layout::{Margin, Rect};

use super::{details, logs};
use crate::console::alerts;
use crate::console::facts::Facts;
use crate::console::key_guard::{KeyPress, SeenQuestion};
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::subject::Subject;
use crate::console::panes::wording::{DANGER, WARNING, signed};
use crate::console::panes::{approval, forecast, health, node, progress, timeline};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, is_wide, take_box, take_top};
use crate::model::Text;
use crate::run::{Asked, Choice, Command, Question, RunView, View};

const LEFT_FOR_THE_TIMELINE: usize = 5;

#[derive(Default)]
pub struct RunScreen {
    scroll: Scroll,
    /// Whether a frame has shown the last loss that the question asks agreement to.
    losses_seen: bool,
    /// Whether the operator has asked for all of a hold that does not fit.
    is_unfolded: bool,
    /// Those of a plan that was armed before it was shown. Approval prompts repeat them until one is approved.
    unseen_caveats: Vec<String>,
}

impl RunScreen {
    pub fn view_changed(&mut self, facts: &Facts, before: &View) {
        let question = |view: &View| view.run.as_ref()?.question.as_ref().map(|question| question.id);
        if question(before) != question(&facts.view) {
            *self = Self { unseen_caveats: std::mem::take(&mut self.unseen_caveats), ..Self::default() };
        }
    }

    pub fn set_unseen_caveats(&mut self, caveats: Vec<String>) {
        self.unseen_caveats = caveats;
    }

    pub fn page_down(&mut self) {
        self.scroll.slide(KeyAction::PageDown);
    }

    /// The box of the question, the step or the ending. It takes its room from the top of `area`.
    fn draw_step(&self, facts: &Facts, run: &RunView, canvas: &mut Canvas, area: &mut Rect) -> Drawn {
        let inside = Canvas::inside(*area);
        let (mut page, height) = (Page::new(inside.width), usize::from(inside.height));
        let title = |node: Option<&Text>| match node {
            Some(name) => node::title(facts, name, usize::from(inside.width).saturating_sub(8)),
            None => Line::of(Tone::Heading, "The cluster"),
        };
        let mut losses_end = 0;
        let question = facts.question();
        let (tone, title) = match (&run.ending, question.map(|question| &question.about)) {
            (Some(ending), _) => pages::ended(facts, run, ending, &mut page),
            (_, Some(Asked::Approval(approval))) => {
                if question.is_some_and(|question| !question.choices.contains(&Choice::Approve)) {
                    page.item(WARNING, "No node can be approved until the data is current.");
                }
                self.unseen_caveats.iter().for_each(|caveat| page.item(WARNING, caveat));
                losses_end = approval::summary(approval, &mut page);
                (Tone::Accent, title(approval.step.node.as_ref().map(|node| &node.name)))
            }
            (_, Some(Asked::Hold(hold))) => {
                pages::held(facts, run, hold, &mut page, height, self.is_unfolded);
                (Tone::Danger, signed(DANGER, "HELD  ").join(title(hold.node.as_ref())))
            }
            (None, None) => {
                pages::working(run, &mut page);
                // The timeline keeps a few rows, and on a wide screen the workloads have a box of their own.
                let height =
                    if is_wide(facts.size.width) { height / 2 } else { height.saturating_sub(LEFT_FOR_THE_TIMELINE) };
                if let Some(state) = facts.derived.health.as_ref().filter(|_| !is_wide(facts.size.width)) {
                    let rows = height.saturating_sub(page.len());
                    health::workloads(facts, state, if run.output.is_empty() { rows } else { rows / 2 }, &mut page);
                }
                pages::output(facts, run, &mut page, height);
                (Tone::Border, title(run.current_step().and_then(|step| step.node.as_ref())))
            }
        };
        let place = take_box(area, page.len().max(1));
        canvas.frame(place, tone, title);
        canvas.edge_hints(place, looking::hints(facts));
        let scroll = canvas.page(place, self.scroll, &page);
        let question = question.filter(|_| !scroll.rows().is_empty()).map(|question| SeenQuestion {
            question: question.id,
            all_losses_seen: self.losses_seen || scroll.rows().end >= losses_end,
            workers: 1,
        });
        Drawn { question, ..scroll.into() }
    }
}

impl Screen for RunScreen {
    fn key_group(&self, facts: &Facts) -> Option<KeyGroup> {
        Some(if facts.hold().is_some() { KeyGroup::Hold } else { KeyGroup::Approval })
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        answers::offers(facts)
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, press: KeyPress) -> Vec<Intent> {
        if let Some(intents) = answers::answer(facts, action, press).or_else(|| looking::act(facts, action)) {
            return intents;
        }
        match (action, facts.question()) {
            (KeyAction::Approve, _) => vec![Intent::say("No node can be approved until the data is current.")],
            (KeyAction::Stop, _) => vec![Intent::send(Command::Stop)],
            (KeyAction::Commands, Some(Question { about: Asked::Approval(approval), .. })) => {
                details::open(facts, Subject::ApprovalPrompt(approval.clone()))
            }
            (KeyAction::Logs, Some(_)) => {
                looking::failing_pod(facts).map(|pod| logs::open(facts, &pod)).unwrap_or_default()
            }
            // Enter, pressed out of habit, must not hide an approval prompt.
            (KeyAction::Open, Some(Question { about: Asked::Approval(_), .. })) => {
                vec![Intent::Say(format!("That approves nothing: only {} does.", facts.key(KeyAction::Approve)))]
            }
            (KeyAction::Open, _) if facts.view.run.is_some() => vec![Intent::OpenEventLog],
            _ => {
                self.is_unfolded = action != KeyAction::Back;
                self.scroll.slide(action);
                Vec::new()
            }
        }
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let run = facts.view.run.as_ref().filter(|run| run.ending.is_none() || !unfinished::is_another(facts, run));
        let Some(run) = run else { return unfinished::draw(facts, self.scroll, canvas, area).into() };
        let top = take_top(&mut area, 1).inner(Margin::new(1, 0));
        canvas.line(top, 0, progress::line(facts, run, top.width.into()));
        let Some(mut side) = beside(&mut area) else {
            let mut strip = Page::new(top.width);
            facts.derived.health.iter().for_each(|it| health::strip(facts, run, it, &mut strip));
            strip.cut_to(usize::from(area.height / 6));
            canvas.lines(take_top(&mut area, strip.height()).inner(Margin::new(1, 0)), strip.into_lines());
            let drawn = self.draw_step(facts, run, canvas, &mut area);
            timeline::draw(facts, run, canvas, &mut area);
            return drawn;
        };

        let drawn = self.draw_step(facts, run, canvas, &mut area);
        if let Some(Question { about: Asked::Approval(approval), .. }) = facts.question()
            && let Some(node) = &approval.forecast
        {
            let mut pods = Page::new(Canvas::inside(area).width);
            forecast::pods(node, &mut pods);
            pods.cut_to(usize::from(area.height / 2));
            canvas.panel(&mut area, Line::of(Tone::Heading, "On the node"), &pods);
        }
        let inside = Canvas::inside(area);
        let mut history: Page = Page::new(inside.width);
        history.extend(facts.history.latest(history.width, inside.height.into(), |_| true));
        canvas.panel(&mut area, Line::of(Tone::Heading, "What has happened"), &history);
        if let Some(state) = &facts.derived.health {
            let [mut page, mut workloads] = [(); 2].map(|()| Page::new(Canvas::inside(side).width));
            health::in_full(facts, run, state, &mut page);
            health::workloads(facts, state, usize::from(side.height / 3), &mut workloads);
            canvas.panel(&mut side, Line::of(Tone::Heading, "Health"), &page);
            canvas.panel(&mut side, Line::of(Tone::Heading, "Drained workloads, and where they landed"), &workloads);
        }
        timeline::draw(facts, run, canvas, &mut side);
        drawn
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
        self.losses_seen |= drawn.question.is_some_and(|seen| seen.all_losses_seen);
    }

    fn badge(&self, facts: &Facts, is_shown: bool) -> Line {
        match facts.live_run().filter(|_| !is_shown) {
            Some(_) if alerts::current(facts).is_some() => Line::of(Tone::Warning, " needs you"),
            Some(run) => Line::of(Tone::Muted, format!(" {}/{}", run.nodes_done, run.nodes_total)),
            None => Line::default(),
        }
    }
}
