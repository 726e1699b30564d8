//! One fix: its diff, then its progress, then what came of it.

use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::wording::{DANGER, GOOD, INFO, UNKNOWN, WARNING, signed};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, take_box};
use crate::fixes::{AppliedFix, FixResult, Preview};
use crate::model::text::count;
use crate::run::{Command, FixChoice, FixCommand, FixStage};

#[derive(Default)]
pub struct FixPage {
    scroll: Scroll,
}

/// Until the session has taken our command in, its stage is of the fix before.
fn stage(facts: &Facts) -> &FixStage {
    facts.view.fix.as_ref().filter(|_| facts.is_settled()).unwrap_or(&FixStage::Trying)
}

/// The fix whose outcome is shown, if it can be undone.
fn undoable(facts: &Facts) -> Option<&AppliedFix> {
    let (FixStage::Done(_, outcome), all) = (stage(facts), &facts.view.applied_fixes) else { return None };
    AppliedFix::undoable(all).next().filter(|fix| all.last() == Some(fix) && fix.outcome == *outcome)
}

fn diff(preview: &Preview, page: &mut Page) {
    page.text(Tone::Heading, &preview.title);
    preview.cautions.iter().for_each(|caution| page.item(WARNING, caution));
    page.item(INFO, preview.undoing());
    for change in &preview.changes {
        page.heading(change.what());
        for line in &change.diff {
            let tone = match line.chars().next() {
                Some('+') => Tone::Good,
                Some('-') => Tone::Danger,
                _ => Tone::Muted,
            };
            // The sign and the indent stay, and the rest wraps behind them.
            let text = line.get(1..).unwrap_or_default().trim_start();
            let lead = line.get(..line.len() - text.len()).unwrap_or_default();
            page.hanging(Line::of(tone, lead).clip(page.width / 2), tone, text);
        }
    }
}

impl Screen for FixPage {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        None
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        match stage(facts) {
            FixStage::Ready(_) => vec![KeyAction::Up.shown("scroll"), KeyAction::Open.shown("go on to confirm")],
            FixStage::Applying(_) => vec![KeyAction::Stop.shown("stop waiting")],
            FixStage::Done(..) => {
                let undo = undoable(facts).map(|_| KeyAction::RollBack.shown("undo it"));
                [KeyAction::Open.shown("done")].into_iter().chain(undo).collect()
            }
            FixStage::Trying | FixStage::Refused(_) => Vec::new(),
        }
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        match (action, stage(facts)) {
            (KeyAction::Open, FixStage::Ready(preview)) => {
                vec![Intent::Prompt(PromptKind::ApplyFix(preview.title.clone()))]
            }
            (KeyAction::Open, FixStage::Done(..)) => vec![Intent::Close, Intent::Close],
            (KeyAction::RollBack, _) if let Some(fix) = undoable(facts) => {
                vec![Intent::send(Command::Fix(FixCommand::Preview(FixChoice::Undo(fix.id.clone()))))]
            }
            (KeyAction::Stop, _) => vec![Intent::send(Command::Fix(FixCommand::Stop))],
            _ => {
                self.scroll.slide(action);
                Vec::new()
            }
        }
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let mut page: Page = Page::new(Canvas::inside(area).width);
        let title = match stage(facts) {
            FixStage::Trying => {
                page.text(Tone::Muted, "Asking the API server…");
                Line::of(Tone::Heading, "Fix")
            }
            FixStage::Refused(why) => {
                page.text(Tone::Plain, format!("Nothing was changed: {why}."));
                signed(DANGER, "Refused")
            }
            FixStage::Ready(preview) => {
                diff(preview, &mut page);
                Line::of(Tone::Heading, "Fix")
                    .muted(format!("  {}, accepted in a dry run", count(preview.changes.len(), "change")))
            }
            FixStage::Applying(what) => {
                page.text(Tone::Plain, format!("Waiting for {what}…"));
                page.text(Tone::Muted, "Each change gets 3 minutes. It goes on if you leave this page.");
                Line::of(Tone::Heading, "Applying")
            }
            FixStage::Done(result, outcome) => {
                outcome.iter().for_each(|line| page.text(Tone::Plain, line));
                if facts.hold().is_some() {
                    page.text(
                        Tone::Muted,
                        format!(
                            "The run is still held. At the hold, {} checks again.",
                            facts.key(KeyAction::CheckAgain)
                        ),
                    );
                }
                match result {
                    FixResult::Worked => signed(GOOD, "Done"),
                    FixResult::NotEnough => signed(WARNING, "Applied, and not enough"),
                    FixResult::Failed => signed(DANGER, "Failed"),
                    FixResult::Unchecked => signed(UNKNOWN, "Not checked"),
                }
            }
        };
        let place = take_box(&mut area, page.len());
        canvas.frame(place, Tone::Border, title);
        canvas.page(place, self.scroll, &page).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }
}
