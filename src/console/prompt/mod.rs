//! A question at the foot of the screen. It takes every key until it is answered or cancelled.

mod kind;
mod wording;

pub use kind::{MissingInput, PromptKind};

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use self::wording::wording;
use super::consent;
use super::effect::UiEffect;
use super::facts::Facts;
use super::key_guard::{KeyIsolation, KeyPress};
use super::keys::{Key, KeyAction};
use super::screen::Intent;
use super::theme::Tone;
use super::widgets::{Canvas, Field, Line, Page, take_bottom};
use crate::checks::Waiver;
use crate::model::text::count;
use crate::model::{Target, Text};
use crate::run::{Amendment, Answer, Command, Password};

pub struct Prompt {
    kind: PromptKind,
    field: Field,
    complaint: Option<String>,
}

/// What a key does to a prompt.
pub enum PromptOutcome {
    Closes(Vec<Intent>),
    Stays(Option<Intent>),
}

impl Prompt {
    pub fn new(kind: PromptKind) -> Self {
        let field = match &kind {
            PromptKind::Password(..) => Field::masked(),
            PromptKind::Filter(text) => Field::holding(text),
            _ => Field::default(),
        };
        Self { kind, field, complaint: None }
    }

    pub fn is_about_quitting(&self) -> bool {
        self.kind == PromptKind::Quit
    }

    fn filters(&self) -> bool {
        matches!(self.kind, PromptKind::Filter(_) | PromptKind::Search)
    }

    fn count(&self, most: u32) -> Option<u32> {
        let typed = self.field.text().trim();
        if typed.is_empty() { Some(most) } else { typed.parse().ok().filter(|n| *n > 0).map(|n: u32| n.min(most)) }
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Field)) -> Option<Intent> {
        change(&mut self.field);
        self.complaint = None;
        self.filters().then(|| Intent::Filter(self.field.text().into()))
    }

    pub fn isolation_needed(&self, facts: &Facts, key: Key) -> KeyIsolation {
        let approves = facts.is_bound(key, KeyAction::Approve);
        match self.kind {
            PromptKind::Answer(_, MissingInput::Count(_) | MissingInput::ApprovalToWaive(_)) if approves => {
                KeyIsolation::Around
            }
            PromptKind::Quit if approves || facts.is_bound(key, KeyAction::Quit) => KeyIsolation::After,
            _ => KeyIsolation::None,
        }
    }

    pub fn press(&mut self, facts: &Facts, key: Key, press: KeyPress) -> PromptOutcome {
        let approves = facts.is_bound(key, KeyAction::Approve);
        match self.kind.clone() {
            _ if key == Key::ESC => {
                PromptOutcome::Closes(Vec::from_iter(self.filters().then(|| Intent::Filter(String::new()))))
            }
            PromptKind::Quit if approves || (facts.is_bound(key, KeyAction::Quit) && press.after_quiet) => {
                PromptOutcome::Closes(vec![Intent::Perform(UiEffect::Quit { next_context: None })])
            }
            PromptKind::Quit if key.code == KeyCode::Char('n') => PromptOutcome::Closes(Vec::new()),
            PromptKind::Quit => PromptOutcome::Stays(None),
            PromptKind::Answer(question, MissingInput::Count(most)) if approves => match self.count(most) {
                Some(n) => self.consent(facts, question, Answer::ApproveNext(n), press),
                None => self.complain(format!("Type a number from 1 to {most}."), None),
            },
            PromptKind::Answer(question, MissingInput::ApprovalToWaive(reason)) if approves => {
                self.consent(facts, question, Answer::Waive { reason }, press)
            }
            _ if key == Key::ENTER => match submit(facts, &self.kind, self.field.text()) {
                Ok(intents) => PromptOutcome::Closes(intents),
                Err(complaint) => self.complain(complaint, None),
            },
            _ => PromptOutcome::Stays(self.edit(|field| field.key(key))),
        }
    }

    fn consent(&mut self, facts: &Facts, question: u64, answer: Answer, press: KeyPress) -> PromptOutcome {
        match consent::give(facts, question, answer, press) {
            Ok(intent) => PromptOutcome::Closes(vec![intent]),
            Err(why) => self.complain(why.message().into(), why.remedy()),
        }
    }

    fn complain(&mut self, complaint: String, remedy: Option<Intent>) -> PromptOutcome {
        self.complaint = Some(complaint);
        PromptOutcome::Stays(remedy)
    }

    /// The keys for the footer.
    pub fn hints(&self, facts: &Facts) -> Vec<(String, String)> {
        let approve = facts.key(KeyAction::Approve);
        let (confirm, cancel) = match &self.kind {
            PromptKind::Quit => ((approve, "quit".into()), "stay"),
            PromptKind::Answer(_, MissingInput::ApprovalToWaive(_)) => ((approve, "waive".into()), "cancel"),
            PromptKind::Answer(_, MissingInput::Count(most)) => {
                let workers = self.count(*most).map(|n| count(n as usize, "worker")).unwrap_or_default();
                ((approve, format!("approve {workers}")), "cancel")
            }
            kind => ((Key::ENTER.to_string(), wording(facts, kind).verb.into()), "cancel"),
        };
        vec![confirm, (Key::ESC.to_string(), cancel.into())]
    }

    /// Takes its room from the foot of `area`.
    pub fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: &mut Rect) {
        let wording = wording(facts, &self.kind);
        let mut page: Page = Page::new(Canvas::inside(*area).width);
        page.text(Tone::Plain, &wording.explanation);
        if let Some(complaint) = &self.complaint {
            page.text(Tone::Danger, complaint);
        }
        let has_field =
            !matches!(self.kind, PromptKind::Quit | PromptKind::Answer(_, MissingInput::ApprovalToWaive(_)));
        let place = take_bottom(area, page.height().min(8) + u16::from(has_field) + 2);
        let tone = if has_field { Tone::Accent } else { Tone::Warning };
        let mut inside = canvas.frame(place, tone, Line::of(Tone::Heading, &wording.title));
        if has_field {
            self.field.draw(canvas, take_bottom(&mut inside, 1), &wording.hint);
        }
        canvas.lines(inside, page.into_lines());
    }
}

/// What Enter does with the text, or what is wrong with it.
fn submit(facts: &Facts, kind: &PromptKind, raw: &str) -> Result<Vec<Intent>, String> {
    let text = raw.trim();
    let reason = || if text.is_empty() { Err("A waiver needs a reason.".to_owned()) } else { Ok(text.to_owned()) };
    let name =
        |wanted: &Text| if *wanted == text { Ok(text.to_owned()) } else { Err(format!("That is not {wanted}.")) };
    let context = &facts.view.identity.context;
    Ok(match kind {
        PromptKind::Target(Some(suggested)) if text.is_empty() => vec![Intent::Propose(Some(suggested.clone()))],
        PromptKind::Target(None) if text.is_empty() => return Err("Type a version, as v1.34.3, 1.34.3 or 1.34.".into()),
        PromptKind::Target(_) => {
            vec![Intent::Propose(Some(text.parse::<Target>().map_err(|error| error.to_string())?))]
        }
        PromptKind::Filter(_) | PromptKind::Search | PromptKind::Quit => Vec::new(),
        PromptKind::Password(_, again) => {
            let password = Intent::send(Command::Amend(Amendment::Password(Password(raw.into()))));
            [password].into_iter().chain(again.clone().map(Intent::ResumeOrAbandon)).collect()
        }
        PromptKind::WaiveFinding(finding) => {
            let reason = Text::new(reason()?);
            // It covers what was on the screen, and not another finding that has the same id.
            let objects = finding.objects.iter().map(|object| Some(Text::new(object.to_string())));
            let objects = objects.chain(finding.objects.is_empty().then_some(None));
            let waivers =
                objects.map(|object| Waiver { id: finding.id.clone(), object, reason: reason.clone(), until: None });
            vec![Intent::send(Command::Amend(Amendment::WaiveEach(waivers.collect())))]
        }
        PromptKind::Answer(question, wanted) => {
            let answer = match wanted {
                MissingInput::Count(_) | MissingInput::ApprovalToWaive(_) => {
                    return Err(format!("Enter approves nothing: press {}.", facts.key(KeyAction::Approve)));
                }
                MissingInput::Reason => {
                    return Ok(vec![Intent::Prompt(PromptKind::Answer(
                        *question,
                        MissingInput::ApprovalToWaive(reason()?),
                    ))]);
                }
                MissingInput::Selector(_) if text.is_empty() => return Err("Type a label selector.".into()),
                MissingInput::Selector(choice) => choice.answer(text)?,
                MissingInput::NodeName { choice, node, .. } => choice.answer(&name(node)?)?,
            };
            vec![Intent::Answer(*question, answer)]
        }
        PromptKind::TakeOver => vec![Intent::ResumeOrAbandon(Command::Resume { typed: name(context)? })],
        PromptKind::Abandon => vec![Intent::ResumeOrAbandon(Command::Abandon { typed: name(context)? })],
    })
}
