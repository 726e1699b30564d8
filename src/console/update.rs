//! The one function that changes the console's state.

use std::time::Instant;

use super::app::{App, Effect, Input};
use super::consent::Stroke;
use super::keys::{Action, Key};
use super::prompt::{self, Prompt, Purpose};
use super::screens::{self, Overlay, Screen, help, picker, plan, run, unfinished};
use crate::run::{Command, Happened};

const EVENTS_KEPT: usize = 5000;

pub fn update(app: &mut App, input: Input) -> Vec<Effect> {
    match input {
        Input::Key(key, at) => press(app, key, at),
        Input::Paste(text, at) => paste(app, &text, at),
        Input::Resize(size) => app.size = size,
        Input::View(view, fleet) => {
            (app.link, app.now, app.fleet) = (view.link.clone(), view.snapshot.now, fleet);
            let before = std::mem::replace(&mut app.view, view);
            plan::view_changed(app, &before);
            run::view_changed(app, &before);
            unfinished::view_changed(app);
            super::attention::review(app);
        }
        Input::Event(event) if matches!(event.what, Happened::Waiting { .. }) => {}
        Input::Event(event) => {
            if app.events.len() == EVENTS_KEPT {
                app.events.pop_front();
            }
            app.events.push_back(event);
        }
        Input::Tick(link, now) => (app.link, app.now) = (link, now),
        Input::Drawn(question, at) => app.gate.drawn(question, at),
        Input::Log(news) => screens::logs::take_in(app, news),
        Input::Failed(error) => app.error = Some(error),
    }
    std::mem::take(&mut app.effects)
}

fn paste(app: &mut App, text: &str, at: Instant) {
    app.gate.strike(at);
    if app.prompt.is_some() {
        prompt::edit(app, |field| field.paste(text));
    } else if plan::is_typing(app) {
        plan::edit(app, |field| field.paste(text));
    } else {
        app.say("A paste is taken only where text is asked for.");
    }
}

fn press(app: &mut App, key: Key, at: Instant) {
    let stroke = app.gate.strike(at);
    app.notice = None;
    if key == Key::INTERRUPT {
        return quit(app);
    }
    if key == Key::SUSPEND {
        return suspend(app);
    }
    if app.prompt.is_some() {
        return prompt::press(app, key, stroke);
    }
    if plan::is_typing(app) && plan::type_key(app, key) {
        return;
    }
    let keys = &app.options.settings.keys;
    if let Some(offer) = screens::offers(app).iter().find(|offer| keys.keys(offer.action).contains(&key)) {
        act(app, offer.action, stroke);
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
        Action::Upgrade => plan::begin_upgrade(app),
        Action::Roll => plan::begin_roll(app),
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
        app.say("Not suspended: that would freeze the run with a node in hand.");
    } else {
        app.effects.push(Effect::Suspend);
    }
}
