//! A question at the foot of the screen. It takes every key until it is answered or cancelled.

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::app::{App, Effect};
use super::consent::{Quiet, Stroke};
use super::keys::{Action, Key};
use super::screens::plan::target;
use super::screens::run::answers;
use super::screens::{self, Overlay, unfinished};
use super::theme::Tone;
use super::widgets::{Canvas, Field, Line, Page, take_bottom};
use crate::checks::{Finding, Waiver};
use crate::model::text::count;
use crate::model::{Target, Text};
use crate::run::{Amendment, Answer, Command, Password};

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// With the version that an empty answer stands for.
    Target(Option<Target>),
    Filter,
    /// With the question, and the command to send again once it is answered.
    Password(String, Option<Command>),
    WaiveFinding(Box<Finding>),
    /// For the question with this id.
    Answer(u64, Wanted),
    TakeOver,
    Abandon,
    Quit,
}

/// What an answer to the run still lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    /// How many workers to approve, up to this many.
    Count(u32),
    Reason,
    /// `w` and Enter are in many a shell command, so the waiver with this reason takes an approval too.
    LeaveToWaive(String),
    Selector,
    NameToSkipDrain(Text),
    NameToPark(Text),
    NameToRetry(Text),
    NameToRollBack(Text),
}

pub struct Prompt {
    pub purpose: Purpose,
    field: Field,
    complaint: Option<String>,
}

impl Prompt {
    pub fn new(purpose: Purpose) -> Self {
        let field = if matches!(purpose, Purpose::Password(..)) { Field::masked() } else { Field::default() };
        Self { purpose, field, complaint: None }
    }

    pub fn filter(text: &str) -> Self {
        Self { field: Field::holding(text), ..Self::new(Purpose::Filter) }
    }

    fn count(&self, most: u32) -> Option<u32> {
        let typed = self.field.text().trim();
        if typed.is_empty() { Some(most) } else { typed.parse().ok().filter(|n| *n > 0).map(|n: u32| n.min(most)) }
    }
}

pub fn edit(app: &mut App, change: impl FnOnce(&mut Field)) {
    let Some(prompt) = &mut app.prompt else { return };
    change(&mut prompt.field);
    prompt.complaint = None;
    if prompt.purpose == Purpose::Filter {
        let text = prompt.field.text().to_owned();
        screens::filter(app, &text);
    }
}

pub fn quiet_needed(app: &App, key: Key) -> Quiet {
    let is = |action| app.options.settings.keys.keys(action).contains(&key);
    match app.prompt.as_ref().map(|prompt| &prompt.purpose) {
        Some(Purpose::Answer(_, Wanted::Count(_) | Wanted::LeaveToWaive(_))) if is(Action::Approve) => Quiet::Around,
        Some(Purpose::Quit) if is(Action::Approve) || is(Action::Quit) => Quiet::After,
        _ => Quiet::None,
    }
}

pub fn press(app: &mut App, key: Key, stroke: Stroke) {
    let Some(mut prompt) = app.prompt.take() else { return };
    let is = |action| app.options.settings.keys.keys(action).contains(&key);
    let (approves, quits) = (is(Action::Approve), is(Action::Quit));
    let outcome = match &prompt.purpose {
        Purpose::Filter if key == Key::ESC => return screens::filter(app, ""),
        _ if key == Key::ESC => return,
        Purpose::Quit if approves || (quits && stroke.after_quiet) => {
            return app.effects.push(Effect::Quit { next_context: None });
        }
        Purpose::Quit if key.code == KeyCode::Char('n') => return,
        Purpose::Quit => Err(None),
        Purpose::Answer(question, Wanted::Count(most)) if approves => match prompt.count(*most) {
            Some(n) => answers::consent(app, *question, Answer::ApproveNext(n), stroke).map_err(Some),
            None => Err(Some(format!("Type a number from 1 to {most}."))),
        },
        Purpose::Answer(question, Wanted::LeaveToWaive(reason)) if approves => {
            answers::consent(app, *question, Answer::Waive { reason: reason.clone() }, stroke).map_err(Some)
        }
        purpose if key == Key::ENTER => submit(app, purpose, prompt.field.text()).map_err(Some),
        _ => {
            app.prompt = Some(prompt);
            return edit(app, |field| field.key(key));
        }
    };
    if let Err(complaint) = outcome {
        prompt.complaint = complaint;
        app.prompt = Some(prompt);
    }
}

fn submit(app: &mut App, purpose: &Purpose, raw: &str) -> Result<(), String> {
    let text = raw.trim();
    let reason = || if text.is_empty() { Err("A waiver needs a reason.".to_owned()) } else { Ok(text.to_owned()) };
    let name =
        |wanted: &Text| if *wanted == text { Ok(text.to_owned()) } else { Err(format!("That is not {wanted}.")) };
    match purpose {
        Purpose::Target(Some(suggested)) if text.is_empty() => target::propose(app, Some(suggested.clone())),
        Purpose::Target(None) if text.is_empty() => return Err("Type a version, as v1.34.3, 1.34.3 or 1.34.".into()),
        Purpose::Target(_) => target::propose(app, Some(text.parse::<Target>().map_err(|error| error.to_string())?)),
        Purpose::Filter | Purpose::Quit => {}
        Purpose::Password(_, again) => {
            app.send(Command::Amend(Amendment::Password(Password(raw.into()))));
            again.iter().for_each(|command| unfinished::take_up(app, command.clone()));
        }
        Purpose::WaiveFinding(finding) => {
            let reason = Text::new(reason()?);
            // It covers what was on the screen, and not another finding that has the same id.
            let objects = finding.objects.iter().map(|object| Some(Text::new(object.to_string())));
            let objects = objects.chain(finding.objects.is_empty().then_some(None));
            let waivers =
                objects.map(|object| Waiver { id: finding.id.clone(), object, reason: reason.clone(), until: None });
            app.send(Command::Amend(Amendment::WaiveEach(waivers.collect())));
        }
        Purpose::Answer(question, wanted) => {
            let answer = match wanted {
                Wanted::Count(_) | Wanted::LeaveToWaive(_) => {
                    return Err(format!("Enter approves nothing: press {}.", app.key(Action::Approve)));
                }
                Wanted::Reason => {
                    app.prompt = Some(Prompt::new(Purpose::Answer(*question, Wanted::LeaveToWaive(reason()?))));
                    return Ok(());
                }
                Wanted::Selector if text.is_empty() => return Err("Type a label selector.".into()),
                Wanted::Selector => crate::run::Choice::Keep.answer(text)?,
                Wanted::NameToSkipDrain(node) => name(node).map(|_| Answer::SkipDrain)?,
                Wanted::NameToPark(node) => Answer::Park { typed: name(node)? },
                Wanted::NameToRetry(node) => Answer::Retry { typed: name(node)? },
                Wanted::NameToRollBack(node) => Answer::RollBack { typed: name(node)? },
            };
            app.answer(*question, answer);
        }
        Purpose::TakeOver => unfinished::take_up(app, Command::Resume { typed: name(&app.view.identity.context)? }),
        Purpose::Abandon => unfinished::take_up(app, Command::Abandon { typed: name(&app.view.identity.context)? }),
    }
    Ok(())
}

struct Wording {
    title: String,
    explanation: String,
    hint: String,
    /// What Enter does.
    verb: &'static str,
}

fn wording(app: &App, purpose: &Purpose) -> Wording {
    let words = |title: &str, explanation: &str, hint: &str, verb| Wording {
        title: title.into(),
        explanation: explanation.into(),
        hint: hint.into(),
        verb,
    };
    let by_name = |title: &str, explanation: &str, name: &Text, verb| {
        words(title, &format!("{explanation}\nType {name} to confirm."), "", verb)
    };
    let context = &app.view.identity.context;
    match purpose {
        Purpose::Target(suggested) => words(
            "Upgrade to which version?",
            "Write it as v1.34.3, or as 1.34 for that minor's latest patch.",
            &suggested.as_ref().map(|version| format!("Enter alone plans {version}")).unwrap_or_default(),
            "show the plan",
        ),
        Purpose::Filter if matches!(app.overlays.last(), Some(Overlay::Logs(_) | Overlay::Record)) => {
            words("Search", "", "", "keep")
        }
        Purpose::Filter => words("Filter", "", "", "keep"),
        Purpose::Password(asked, _) => words("Password", &format!("{asked}\nIt is kept only in memory."), "", "send"),
        Purpose::WaiveFinding(finding) => {
            words(&format!("Waive {}", finding.id), &finding.title, "the reason, for the record", "waive")
        }
        Purpose::Answer(_, Wanted::Count(most)) => words(
            "Approve how many workers?",
            "One at a time, from this one. It ends at a hold or a new decision.",
            &format!("all {most}, or type a number"),
            "",
        ),
        Purpose::Answer(_, Wanted::Reason) => {
            words("Waive", "The run goes on in spite of what holds it.", "the reason, for the record", "next")
        }
        Purpose::Answer(_, Wanted::LeaveToWaive(reason)) => {
            words("Waive, and let the run go on?", &format!("The reason: {}", Text::new(reason)), "", "")
        }
        Purpose::Answer(_, Wanted::Selector) => words(
            "Exempt pods from the drain",
            "Pods with these labels stay running, here and on the nodes to come.\nA lone - ends every exemption.",
            "app=cache,tier!=web",
            "exempt them",
        ),
        Purpose::Answer(_, Wanted::NameToSkipDrain(node)) => by_name(
            "No drain",
            "Its pods stay on it through the step, whatever their PDBs say.",
            node,
            "skip the drain",
        ),
        Purpose::Answer(_, Wanted::NameToPark(node)) => {
            by_name("Park", "The node stays cordoned and the run goes on without it.", node, "park")
        }
        Purpose::Answer(_, Wanted::NameToRetry(node)) => {
            by_name("Retry", "The API server is unreachable, so nothing can be checked first.", node, "retry")
        }
        Purpose::Answer(_, Wanted::NameToRollBack(node)) => {
            by_name("Roll back", "The node's previous version is put back.", node, "roll back")
        }
        Purpose::TakeOver => by_name("Take over", "This is another operator's run.", context, "take over"),
        Purpose::Abandon => by_name(
            "Abandon",
            "The run's own cordons and marks are undone. No version is put back.",
            context,
            "abandon",
        ),
        Purpose::Quit => {
            let state = app.live_run().and_then(|run| run.if_left.as_deref()).unwrap_or("a step may have begun");
            let after = if app.view.rehearsal { "A rehearsal is not kept." } else { "The run can be resumed." };
            words("Quit now?", &format!("If you quit, {state}. {after}"), "", "")
        }
    }
}

/// The keys for the footer.
pub fn hints(app: &App, prompt: &Prompt) -> Vec<(String, String)> {
    let approve = app.key(Action::Approve);
    let (confirm, cancel) = match &prompt.purpose {
        Purpose::Quit => ((approve, "quit".into()), "stay"),
        Purpose::Answer(_, Wanted::LeaveToWaive(_)) => ((approve, "waive".into()), "cancel"),
        Purpose::Answer(_, Wanted::Count(most)) => {
            let workers = prompt.count(*most).map(|n| count(n as usize, "worker")).unwrap_or_default();
            ((approve, format!("approve {workers}")), "cancel")
        }
        purpose => ((Key::ENTER.to_string(), wording(app, purpose).verb.into()), "cancel"),
    };
    vec![confirm, (Key::ESC.to_string(), cancel.into())]
}

/// Takes its room from the foot of `area`.
pub fn draw(app: &App, prompt: &Prompt, canvas: &mut Canvas, area: &mut Rect) {
    let wording = wording(app, &prompt.purpose);
    let mut page: Page = Page::new(Canvas::inside(*area).width);
    page.text(Tone::Plain, &wording.explanation);
    if let Some(complaint) = &prompt.complaint {
        page.text(Tone::Danger, complaint);
    }
    let has_field = !matches!(prompt.purpose, Purpose::Quit | Purpose::Answer(_, Wanted::LeaveToWaive(_)));
    let place = take_bottom(area, page.height().min(8) + u16::from(has_field) + 2);
    let tone = if has_field { Tone::Accent } else { Tone::Warning };
    let mut inside = canvas.frame(place, tone, Line::of(Tone::Heading, &wording.title));
    if has_field {
        prompt.field.draw(canvas, take_bottom(&mut inside, 1), &wording.hint);
    }
    canvas.lines(inside, page.into_lines());
}
