//! Arming a plan on the context's typed name.

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::keys::{Key, KeyAction};
use crate::console::prompt::PromptKind;
use crate::console::screen::Intent;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Field, Line, Page, take_bottom, width};
use crate::run::{Command, PlanChanges, Proposal, Proposing};

/// The box below the plan, where the name is typed.
#[derive(Default)]
pub struct ArmingBox {
    /// While it has, every letter is part of the name.
    has_focus: bool,
    name: Field,
    stage: ArmingStage,
    /// What arming accepted, if the plan was armed before it was shown.
    unseen_caveats: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ArmingStage {
    #[default]
    NotAsked,
    WrongName,
    /// The name is in, and the plan is still being made.
    Waiting,
    Sent,
}

/// Whether a key belongs to the name while that is being typed.
pub fn takes(facts: &Facts, key: Key) -> bool {
    let asks_for_help = key.code == KeyCode::Char('?') && !facts.view.identity.context.contains('?');
    key == Key::ENTER || (key.edits() && !asks_for_help && key != Key::control('l'))
}

pub fn ask_password(facts: &Facts) -> Option<Intent> {
    let asked = facts.proposal()?.asks.clone()?;
    Some(Intent::Prompt(PromptKind::Password(asked, None)))
}

impl ArmingBox {
    pub fn has_focus(&self) -> bool {
        self.has_focus
    }

    pub fn set_focus(&mut self, has_focus: bool) {
        self.has_focus = has_focus;
    }

    pub fn is_sent(&self) -> bool {
        self.stage == ArmingStage::Sent
    }

    pub fn into_unseen_caveats(self) -> Vec<String> {
        self.unseen_caveats
    }

    pub fn clear(&mut self) {
        self.stage = ArmingStage::NotAsked;
        self.name = Field::default();
    }

    /// Takes back a name that waits for its plan.
    pub fn cancel(&mut self) {
        if self.stage == ArmingStage::Waiting {
            self.clear();
        }
    }

    /// For a key that it [`takes`].
    pub fn type_key(&mut self, facts: &Facts, key: Key) -> Option<Intent> {
        match key {
            Key::ENTER if facts.is_settled() && facts.proposal().is_some_and(|proposal| proposal.asks.is_some()) => {
                self.clear();
                return ask_password(facts);
            }
            Key::ENTER if self.is_sent() || self.name.text().is_empty() => {}
            Key::ENTER if facts.view.identity.context == self.name.text().trim() => {
                self.stage = ArmingStage::Waiting;
                return self.arm_when_ready(facts, true);
            }
            Key::ENTER => {
                self.clear();
                self.stage = ArmingStage::WrongName;
            }
            _ => self.edit(|field| field.key(key)),
        }
        None
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Field)) {
        if !self.is_sent() {
            change(&mut self.name);
            self.stage = ArmingStage::NotAsked;
        }
    }

    fn arm_when_ready(&mut self, facts: &Facts, is_in_front: bool) -> Option<Intent> {
        if self.stage != ArmingStage::Waiting || !facts.is_settled() {
            return None;
        }
        match &facts.view.proposal {
            Some(Proposing::Working(_)) => {}
            // Whoever has turned to something else is no longer asking for it.
            Some(Proposing::Ready(_)) if !(is_in_front && self.has_focus) => self.clear(),
            Some(Proposing::Ready(proposal)) if proposal.asks.is_some() => {
                self.clear();
                return ask_password(facts);
            }
            Some(Proposing::Ready(_)) => {
                self.stage = ArmingStage::Sent;
                return Some(Intent::send(Command::Arm { typed: self.name.text().trim().into() }));
            }
            Some(Proposing::Refused(_) | Proposing::Failed(_)) | None => self.clear(),
        }
        None
    }

    pub fn view_changed(&mut self, facts: &Facts, is_in_front: bool) -> Option<Intent> {
        if self.is_sent() && facts.is_settled() {
            self.clear();
        }
        let has_news = |changes: &PlanChanges| changes.lines().next().is_some();
        // What has changed since the plan was approved must be in sight before the name counts.
        if facts.is_settled() && facts.proposal().is_some_and(|it| it.approved_plan.as_ref().is_some_and(has_news)) {
            self.cancel();
        }
        let was_waiting = self.stage == ArmingStage::Waiting;
        let intent = self.arm_when_ready(facts, is_in_front);
        if was_waiting && self.is_sent() {
            self.unseen_caveats = facts.proposal().map(|proposal| proposal.driver.caveats.clone()).unwrap_or_default();
        }
        intent
    }

    /// Takes its room from the foot of `area`. `proposal` is the one in sight.
    pub fn draw(&self, facts: &Facts, proposal: Option<&Proposal>, canvas: &mut Canvas, area: &mut Rect) {
        if canvas.has_prompt {
            return;
        }
        let context = &facts.view.identity.context;
        let is_void =
            matches!(facts.view.proposal, Some(Proposing::Refused(_) | Proposing::Failed(_))) && facts.is_settled();
        let mut page: Page = Page::new(Canvas::inside(*area).width);
        let (tone, title) = match proposal {
            _ if facts.view.read_only => (Tone::Warning, "Read-only: this console cannot arm".into()),
            _ if is_void || proposal.is_some_and(|it| it.plan.hops.is_empty()) => {
                (Tone::Muted, "Nothing to arm".into())
            }
            Some(Proposal { asks: Some(asked), .. }) => {
                page.text(Tone::Plain, asked);
                (Tone::Warning, "The nodes need a password before arming: press Enter to give it".into())
            }
            Some(proposal) if !proposal.obstacles.is_empty() => {
                (Tone::Danger, "This plan cannot be armed yet: its first lines say why".into())
            }
            _ => {
                let hop = proposal.and_then(|proposal| proposal.plan.hops.first());
                let goal =
                    hop.map_or("it".into(), |hop| hop.to.as_ref().map_or("the roll".into(), ToString::to_string));
                let mut title = format!("To arm {goal}, type the context's name: {context}");
                if width(&title) > page.width {
                    title.truncate(title.len() - context.len() - 1);
                    page.text(Tone::Heading, context);
                }
                (Tone::Accent, title)
            }
        };
        match self.stage {
            ArmingStage::NotAsked => {}
            ArmingStage::WrongName => page.text(Tone::Danger, "That was not the context's name."),
            ArmingStage::Waiting => {
                page.text(Tone::Warning, "It will be armed as soon as the plan is made. Esc cancels.")
            }
            ArmingStage::Sent => page.text(Tone::Plain, "Arming…"),
        }
        let place = take_bottom(area, page.height() + 3);
        let border = if self.has_focus { tone } else { Tone::Border };
        let mut inside = canvas.frame(place, border, Line::of(tone, title));
        let field = take_bottom(&mut inside, 1);
        if self.has_focus {
            self.name.draw(canvas, field, "");
        } else {
            canvas.line(
                field,
                0,
                Line::of(Tone::Muted, format!("Press {} to type here.", facts.key(KeyAction::Switch))),
            );
        }
        canvas.lines(inside, page.into_lines());
    }
}
