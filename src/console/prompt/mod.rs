//! A question at the foot of the screen. It takes every key until it is answered or cancelled.

mod advance;
mod kind;
mod wording;

pub use kind::{MissingInput, PromptKind};

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use self::wording::wording;
use super::consent::{self, NoConsent};
use super::effect::UiEffect;
use super::facts::Facts;
use super::key_guard::{KeyIsolation, KeyPress, SeenQuestion};
use super::keys::{Key, KeyAction};
use super::lookups::Lookup;
use super::screen::{Drawn, Intent};
use super::theme::Tone;
use super::widgets::{Canvas, Field, Line, Page, Scroll, take_bottom};
use crate::checks::Waiver;
use crate::model::text::count;
use crate::model::{Target, Text};
use crate::run::{Amendment, Answer, Command, FixCommand, Password};

const LONGEST_EXPLANATION: usize = 8;

pub struct Prompt {
    kind: PromptKind,
    field: Field,
    complaint: Option<String>,
    scroll: Scroll,
    /// Whether the last of the losses that it lists has been in sight.
    losses_seen: bool,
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
        Self { kind, field, complaint: None, scroll: Scroll::default(), losses_seen: false }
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
        (self.complaint, self.scroll, self.losses_seen) = (None, Scroll::default(), false);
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
                Some(_) if facts.lookups.forecasts(&Lookup::RestOfRun(question)).is_none() => {
                    self.complain("Their drains are still being forecast. Press it again then.".into(), None)
                }
                Some(n) => {
                    let press = KeyPress { saw: press.saw.filter(|seen| seen.workers == n), ..press };
                    self.consent(facts, question, Answer::ApproveNext(n), press)
                }
                None => self.complain(format!("Type a number from 1 to {most}."), None),
            },
            PromptKind::Answer(question, MissingInput::ApprovalToWaive(reason)) if approves => {
                self.consent(facts, question, Answer::Waive { reason }, press)
            }
            _ if key == Key::ENTER => match submit(facts, &self.kind, self.field.text()) {
                Ok(intents) => PromptOutcome::Closes(intents),
                Err(complaint) => self.complain(complaint, None),
            },
            _ if key.edits() => PromptOutcome::Stays(self.edit(|field| field.key(key))),
            _ => {
                let moves = [KeyAction::Up, KeyAction::Down, KeyAction::PageUp, KeyAction::PageDown];
                moves.into_iter().filter(|it| facts.is_bound(key, *it)).for_each(|it| self.scroll.slide(it));
                PromptOutcome::Stays(None)
            }
        }
    }

    fn consent(&mut self, facts: &Facts, question: u64, answer: Answer, press: KeyPress) -> PromptOutcome {
        match consent::give(facts, question, answer, press) {
            Ok(intent) => PromptOutcome::Closes(vec![intent]),
            Err(NoConsent::LossesUnseen) if self.wants().is_some() => {
                self.scroll.slide(KeyAction::PageDown);
                self.complain("More is listed. Read on, then press it again.".into(), None)
            }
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

    pub fn wants(&self) -> Option<Lookup> {
        match self.kind {
            PromptKind::Answer(question, MissingInput::Count(_)) => Some(Lookup::RestOfRun(question)),
            _ => None,
        }
    }

    /// Takes its room from the foot of `area`. One that lists losses returns how much of them is in sight.
    pub fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: &mut Rect) -> Option<Drawn> {
        let wording = wording(facts, &self.kind);
        let width = Canvas::inside(*area).width;
        let (mut page, mut complaint): (Page, Page) = (Page::new(width), Page::new(width));
        page.text(Tone::Plain, &wording.explanation);
        page.cut_to(LONGEST_EXPLANATION);
        complaint.text(Tone::Danger, self.complaint.as_deref().unwrap_or_default());
        complaint.cut_to(usize::from(area.height / 4).max(1));
        let listed = match self.kind {
            PromptKind::Answer(question, MissingInput::Count(most)) => {
                let is_known = |workers: &u32| advance::list_costs(facts, question, *workers, &mut page);
                Some((question, self.count(most).filter(is_known)))
            }
            _ => None,
        };
        let has_field =
            !matches!(self.kind, PromptKind::Quit | PromptKind::Answer(_, MissingInput::ApprovalToWaive(_)));
        let foot = complaint.height() + u16::from(has_field);
        let place = take_bottom(area, page.height().saturating_add(foot + 2));
        let tone = if has_field { Tone::Accent } else { Tone::Warning };
        let mut inside = canvas.frame(place, tone, Line::of(Tone::Heading, &wording.title));
        if has_field {
            self.field.draw(canvas, take_bottom(&mut inside, 1), &wording.hint);
        }
        canvas.lines(take_bottom(&mut inside, complaint.height()), complaint.into_lines());
        let scroll = self.scroll.fitted(page.len(), inside.height.into(), None);
        canvas.lines(inside, scroll.rows().map(|row| page.get(row)));
        canvas.overflow(place, scroll.rows().start, page.len() - scroll.rows().end);

        let (question, workers) = listed?;
        let is_open = facts.question().is_some_and(|open| open.id == question) && !scroll.rows().is_empty();
        let question = workers.filter(|_| is_open).map(|workers| SeenQuestion {
            question,
            all_losses_seen: self.losses_seen || scroll.rows().end == page.len(),
            workers,
        });
        Some(Drawn { question, ..scroll.into() })
    }

    pub fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.prompt_scroll;
        self.losses_seen = drawn.question.is_some_and(|seen| seen.all_losses_seen);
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
        PromptKind::ApplyFix(_) => vec![Intent::send(Command::Fix(FixCommand::Apply { typed: name(context)? }))],
        PromptKind::TakeOver => vec![Intent::ResumeOrAbandon(Command::Resume { typed: name(context)? })],
        PromptKind::Abandon => vec![Intent::ResumeOrAbandon(Command::Abandon { typed: name(context)? })],
    })
}
