//! A run that this console is not driving: the offer to take it up, or another operator's to watch.

use ratatui::layout::Rect;

use super::words::{self, INFO, WARNING};
use super::{Offer, Screen, chrome, progress};
use crate::console::app::App;
use crate::console::keys::Action;
use crate::console::prompt::{Prompt, Purpose};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, flow};
use crate::run::{Command, Ownership, RunView, Unfinished};

fn open(app: &App) -> Option<&Unfinished> {
    app.view.unfinished.as_ref().filter(|_| app.live_run().is_none())
}

/// Whether the unfinished run is more than what is left of `ended`.
pub fn is_another(app: &App, ended: &RunView) -> bool {
    open(app).is_some_and(|run| run.id != ended.id || run.ownership != Ownership::Ours)
}

pub fn offers(app: &App) -> Vec<Offer> {
    match open(app).filter(|_| !app.view.read_only).map(|run| run.ownership) {
        Some(Ownership::Ours) => vec![Action::Resume.shown("resume"), Action::Abandon.shown("abandon")],
        Some(Ownership::Lapsed) => vec![Action::Resume.shown("take over and resume"), Action::Abandon.shown("abandon")],
        Some(Ownership::MarksOnly) => vec![Action::Abandon.shown("abandon")],
        Some(Ownership::Held) | None => Vec::new(),
    }
}

/// The run, if this console may act on it. It is brought into sight.
fn claim(app: &mut App) -> Option<Unfinished> {
    let run = open(app).cloned();
    match &run {
        None => app.say("There is no unfinished run."),
        Some(run) if run.ownership == Ownership::Held => app.say(format!("{} is driving this run.", run.operator)),
        Some(_) if app.view.read_only => app.say("This console is read-only."),
        Some(_) => {
            app.show(Screen::Run);
            return run;
        }
    }
    None
}

pub fn resume(app: &mut App) {
    let was_in_sight = app.screen == Screen::Run && app.overlays.is_empty();
    let Some(run) = claim(app) else { return };
    if run.ownership == Ownership::MarksOnly {
        app.say("The run's record is gone. Abandon it, or arm a new run.");
    } else if run.ownership == Ownership::Lapsed {
        app.prompt = Some(Prompt::new(Purpose::TakeOver));
    } else if was_in_sight || run.changes.is_empty() {
        take_up(app, Command::Resume { typed: String::new() });
    } else {
        app.say(format!("The cluster has changed meanwhile. Read how, then press {} again.", app.key(Action::Resume)));
    }
}

/// Sends the command that resumes or abandons the run. It may turn out to need a password first.
pub fn take_up(app: &mut App, command: Command) {
    // With a plan open, a password would go to that.
    if app.view.proposal.is_some() {
        app.send(Command::Withdraw);
    }
    app.send(command.clone());
    app.taking_up = Some(command);
}

pub fn view_changed(app: &mut App) {
    if app.is_settled()
        && let Some(command) = app.taking_up.take()
        && let Some(asked) = open(app).and_then(|run| run.asks.clone())
    {
        app.prompt = Some(Prompt::new(Purpose::Password(asked, Some(command))));
    }
}

pub fn abandon(app: &mut App) {
    if claim(app).is_some() {
        app.prompt = Some(Prompt::new(Purpose::Abandon));
    }
}

fn goal(run: &Unfinished) -> String {
    match &run.target {
        Some(target) => format!("an upgrade to {target}"),
        None if run.id.is_empty() || run.ownership == Ownership::MarksOnly => "an upgrade or a roll".into(),
        None => "a roll".into(),
    }
}

fn state(run: &Unfinished) -> String {
    run.node.as_ref().map_or(run.doing.to_string(), |node| format!("{node}: {}", run.doing))
}

/// The offer, on the other screens.
pub fn banner(app: &App, page: &mut Page) {
    // Between two hops the plan itself is the way on.
    let Some(run) = open(app).filter(|run| app.view.proposal.is_none() || run.ownership != Ownership::Ours) else {
        return;
    };
    let progress = format!("{}/{} nodes; {}", run.nodes_done, run.nodes_total, state(run));
    page.line(match run.ownership {
        Ownership::Held => words::signed(INFO, format!("{} is running {}: ", run.operator, goal(run))).plain(progress),
        Ownership::MarksOnly => words::signed(WARNING, "Unfinished run: ").plain(state(run)),
        _ => words::signed(WARNING, format!("Unfinished: {}, ", goal(run))).plain(progress),
    });
    let offers = offers(app).into_iter().chain([Action::Run.shown("look at it")]);
    let hints = offers.map(|offer| chrome::hint(&app.key(offer.action), &offer.label.unwrap_or_default()));
    if !super::plan::arming::is_typing(app) {
        page.extend(
            flow(hints, page.width.saturating_sub(2)).into_iter().map(|line| Line::default().pad(2).join(line)),
        );
    }
}

/// What resuming agrees to.
pub fn terms(run: &Unfinished, page: &mut Page) {
    if !run.changes.is_empty() {
        page.heading("Changed since the record was made");
        run.changes.iter().for_each(|change| page.item(WARNING, change.to_string()));
    }
}

pub fn draw(app: &App, canvas: &mut Canvas, area: Rect) {
    let mut page = Page::new(Canvas::inside(area).width);
    let (tone, title) = match open(app) {
        None => {
            page.text(Tone::Muted, "No run is on. One starts when a plan is armed.");
            (Tone::Border, "Run")
        }
        Some(run) => {
            let is_recorded = run.ownership != Ownership::MarksOnly && !run.id.is_empty();
            if is_recorded {
                page.line(progress::bar(run.nodes_done, run.nodes_total, page.width / 2));
                page.gap();
            }
            page.labelled("Run", Tone::Plain, format!("{}, {}", run.id, goal(run)));
            if is_recorded {
                page.labelled(
                    "Started",
                    Tone::Plain,
                    format!("{} by {}", words::ago(run.started, app.now), run.operator),
                );
            }
            page.labelled("State", Tone::Heading, state(run));
            page.labelled("Scope", Tone::Plain, app.view.scope.to_string());
            terms(run, &mut page);
            page.gap();
            page.text(Tone::Muted, match run.ownership {
                Ownership::Ours => "Resuming goes on from there, and starts no step twice. Abandoning undoes only what the run itself set on the cluster.",
                Ownership::Held => "It can be taken over only once its holder has let it go, or has fallen silent.",
                Ownership::Lapsed => "Its holder has let it go, or has fallen silent. It goes on with this console's driver and flags.",
                Ownership::MarksOnly => "It cannot be resumed. Abandoning takes its marks off, and a new run takes its place. Neither uncordons a node that is not sound.",
            });
            match run.ownership {
                Ownership::Held => (Tone::Info, "Another operator's run, read-only"),
                _ => (Tone::Warning, "Unfinished run"),
            }
        }
    };
    canvas.frame(area, tone, Line::of(Tone::Heading, title));
    canvas.page(area, &app.run.scroll, &page);
}
