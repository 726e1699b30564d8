//! The Run screen: the approval prompt or hold that awaits an answer, or the current step with its wait and output.

mod answers;
mod pages;
pub mod unfinished;

use ratatui::layout::Rect;

use super::{details, logs};
use crate::console::alerts;
use crate::console::facts::Facts;
use crate::console::key_guard::{KeyPress, SeenQuestion};
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::subject::Subject;
use crate::console::panes::wording::{DANGER, WARNING, hint, signed};
use crate::console::panes::{approval, progress};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, take_top};
use crate::model::Text;
use crate::run::{Asked, Choice, Command, Question, View};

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
}

impl Screen for RunScreen {
    fn key_group(&self, facts: &Facts) -> Option<KeyGroup> {
        let is_held = facts.question().is_some_and(|open| matches!(open.about, Asked::Hold(_)));
        Some(if is_held { KeyGroup::Hold } else { KeyGroup::Approval })
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        answers::offers(facts)
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, press: KeyPress) -> Vec<Intent> {
        if let Some(intents) = answers::answer(facts, action, press) {
            return intents;
        }
        match (action, facts.question()) {
            (KeyAction::Approve, _) => vec![Intent::say("No node can be approved until the data is current.")],
            (KeyAction::Stop, _) => vec![Intent::send(Command::Stop)],
            (KeyAction::Commands, Some(Question { about: Asked::Approval(approval), .. })) => {
                details::open(facts, Subject::ApprovalPrompt(approval.clone()))
            }
            (KeyAction::Logs, Some(question)) => {
                answers::failing_pod(facts, question).map(|pod| logs::open(facts, &pod)).unwrap_or_default()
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
        progress::draw_bar(run, canvas, take_top(&mut area, 1));
        let side = beside(&mut area);
        let mut page = Page::new(Canvas::inside(area).width);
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
                (Tone::Accent, title(facts, approval.step.node.as_ref().map(|node| &node.name)))
            }
            (_, Some(Asked::Hold(hold))) => {
                pages::held(run, hold, &mut page, Canvas::inside(area).height.into(), self.is_unfolded);
                (Tone::Danger, signed(DANGER, "HELD  ").join(title(facts, hold.node.as_ref())))
            }
            (None, None) => {
                pages::working(run, &mut page);
                (Tone::Border, title(facts, run.current_step().and_then(|step| step.node.as_ref())))
            }
        };

        // What awaits an answer gets the room it needs. Live output gets most, and the fleet keeps the rest.
        let is_working = question.is_none() && run.ending.is_none();
        let least =
            if is_working && side.is_none() { area.height.saturating_sub(progress::height(run).min(7)) } else { 0 };
        let mut height = page.height().saturating_add(2).max(if is_working { least.max(area.height / 2) } else { 0 });
        if area.height.saturating_sub(height) < 3 {
            height = area.height;
        }
        let place = take_top(&mut area, height);
        let inside = canvas.frame(place, tone, title);
        if is_working {
            pages::output(facts, run, &mut page, inside.height.into());
        }
        if matches!(question, Some(Question { about: Asked::Approval(_), .. })) {
            canvas.footnote(place, hint(&facts.key(KeyAction::Commands), "show all"));
        }
        let scroll = canvas.page(place, self.scroll, &page);
        progress::draw_fleet(facts, run, canvas, side.unwrap_or(area));
        if side.is_some() && area.height > 2 {
            let inside = canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "What has happened"));
            canvas.lines(inside, facts.history.latest(inside.width.into(), inside.height.into(), |_| true));
        }
        let question = question.filter(|_| !scroll.rows().is_empty()).map(|question| SeenQuestion {
            question: question.id,
            all_losses_seen: self.losses_seen || scroll.rows().end >= losses_end,
        });
        Drawn { question, ..scroll.into() }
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

fn title(facts: &Facts, node: Option<&Text>) -> Line {
    let Some(name) = node else { return Line::of(Tone::Heading, "The cluster") };
    let about = facts.view.snapshot.node(name).map(|node| match node.zone() {
        Some(zone) => format!("  {}  {zone}", node.role()),
        None => format!("  {}", node.role()),
    });
    Line::of(Tone::Heading, name).muted(about.unwrap_or_default())
}
