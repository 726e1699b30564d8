//! The one function that changes the console's state.

use std::time::Instant;

use crossterm::event::KeyCode;

use super::app::{App, Effect, Input};
use super::attention;
use super::consent::{Quiet, Stroke, Verdict};
use super::keys::{Action, Key};
use super::prompt::{self, Prompt, Purpose};
use super::screens::plan::{arming, target};
use super::screens::{self, Overlay, Screen, help, picker, plan, run, unfinished};
use crate::run::Command;

pub fn update(app: &mut App, input: Input) -> Vec<Effect> {
    let changes_pages = matches!(input, Input::Key(..) | Input::Quiet(_) | Input::Resize(_) | Input::View(..));
    match input {
        Input::Key(key, at) => strike(app, key, at),
        Input::Quiet(at) => take_waiting_key(app, at),
        Input::Receipt => app.gate.received(),
        Input::Paste(text, at) => paste(app, &text, at),
        Input::Resize(size) => app.size = size,
        Input::View(view, digest) => {
            (app.link, app.now, app.digest) = (view.link.clone(), view.snapshot.now, digest);
            let before = std::mem::replace(&mut app.view, view);
            plan::view_changed(app, &before);
            run::view_changed(app, &before);
            unfinished::view_changed(app);
            attention::review(app);
        }
        Input::Event(event) => app.record.take_in(event),
        Input::Tick(link, now) => (app.link, app.now) = (link, now),
        Input::Drawn(question, at) => {
            let asks = app.gate.drawn(question.map(|question| app.run.sight_of(question)), at);
            app.effects.extend(asks.then_some(Effect::AskForReceipt));
        }
        Input::Log(news) => screens::logs::take_in(app, news),
        Input::LoginExpired => attention::login_expired(app),
        Input::Failed(error) => app.error = Some(error),
    }
    if changes_pages {
        screens::lay_out(app);
    }
    std::mem::take(&mut app.effects)
}

fn paste(app: &mut App, text: &str, at: Instant) {
    take_waiting_key(app, at);
    app.gate.pasted(at);
    if app.prompt.is_some() {
        prompt::edit(app, |field| field.paste(text));
    } else if arming::is_typing(app) {
        arming::edit(app, |field| field.paste(text));
    } else {
        app.say("A paste is taken only where text is asked for.");
    }
}

fn strike(app: &mut App, key: Key, at: Instant) {
    take_waiting_key(app, at);
    let needs = quiet_needed(app, key);
    match app.gate.strike(key, needs, at) {
        _ if key == Key::INTERRUPT => quit(app),
        Verdict::Take(stroke) => press(app, key, stroke),
        Verdict::Wait => app.notice = None,
        Verdict::TooSoon => app.say("That came too soon to count. Pause for a moment, then press it again."),
        Verdict::Interrupts(first) => app.say(format!("{first} did not count: other keys came right after it.")),
        Verdict::RestOfBurst => {}
    }
}

fn take_waiting_key(app: &mut App, now: Instant) {
    if let Some((key, stroke)) = app.gate.take_if_due(now) {
        press(app, key, stroke);
    }
}

/// Text that was meant for a shell arrives as keys, and must not pass for an answer.
fn quiet_needed(app: &App, key: Key) -> Quiet {
    if app.prompt.is_some() {
        return prompt::quiet_needed(app, key);
    }
    match action_of(app, key).filter(|_| !(arming::is_typing(app) && arming::takes(app, key))) {
        Some(Action::Approve | Action::ApproveNext | Action::Retry | Action::Defer | Action::Stop) => Quiet::Around,
        Some(Action::Resume) if app.live_run().is_none() => Quiet::Around,
        Some(Action::CheckAgain) if app.screen == Screen::Run => Quiet::Around,
        Some(Action::Waive | Action::Keep) => Quiet::After,
        Some(Action::Quit) if app.overlays.is_empty() && app.live_run().is_some() => Quiet::Around,
        _ => Quiet::None,
    }
}

fn action_of(app: &App, key: Key) -> Option<Action> {
    let mut actions = screens::offers(app).into_iter().map(|offer| offer.action);
    actions.find(|action| app.options.settings.keys.keys(*action).contains(&key))
}

fn press(app: &mut App, key: Key, stroke: Stroke) {
    app.notice = None;
    if key == Key::SUSPEND {
        return suspend(app);
    }
    if app.prompt.is_some() {
        return prompt::press(app, key, stroke);
    }
    if arming::is_typing(app) && arming::type_key(app, key) {
        return;
    }
    if let Some(action) = action_of(app, key) {
        act(app, action, stroke);
    } else if key.code == KeyCode::Char(':') {
        app.say(format!("There is no command line here: {} lists the keys.", app.key(Action::Help)));
    }
}

fn act(app: &mut App, action: Action, stroke: Stroke) {
    match action {
        Action::Back if app.error.is_some() => app.error = None,
        Action::Back if app.view.error.is_some() => app.send(Command::Dismiss),
        Action::Back if !app.overlays.is_empty() => app.close_overlay(),
        Action::Nodes => app.show(Screen::Nodes),
        Action::Findings => app.show(Screen::Findings),
        Action::Plan => plan::look(app),
        Action::Run => app.show(Screen::Run),
        Action::Upgrade => target::begin_upgrade(app),
        Action::Roll => target::begin_roll(app),
        Action::Resume => unfinished::resume(app),
        Action::Abandon => unfinished::abandon(app),
        Action::Theme => picker::open_themes(app),
        Action::Context => picker::open_contexts(app),
        Action::Story => screens::story::open(app),
        Action::Redraw => app.effects.push(Effect::Redraw),
        Action::Help if matches!(app.overlays.last(), Some(Overlay::Help(_))) => app.close_overlay(),
        Action::Help => help::open(app),
        // As in a pager, it closes what was opened.
        Action::Quit if !app.overlays.is_empty() => app.close_overlay(),
        Action::Quit => quit(app),
        _ => screens::act(app, action, stroke),
    }
}

fn is_mid_node(app: &App) -> bool {
    // An approval that the session has not taken in yet may be about to cordon a node.
    app.live_run().is_some_and(|run| run.if_left.is_some() || (run.question.is_some() && app.question().is_none()))
}

fn quit(app: &mut App) {
    let was_asked = app.prompt.as_ref().is_some_and(|prompt| prompt.purpose == Purpose::Quit);
    if is_mid_node(app) && !was_asked {
        app.prompt = Some(Prompt::new(Purpose::Quit));
    } else {
        app.effects.push(Effect::Quit { next_context: None });
    }
}

fn suspend(app: &mut App) {
    if is_mid_node(app) {
        app.say("Not suspended: that would freeze the run with a node in progress.");
    } else {
        app.effects.push(Effect::Suspend);
    }
}
