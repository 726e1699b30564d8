//! Arming a plan on the context's typed name.

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::Focus;
use crate::console::app::App;
use crate::console::keys::{Action, Key};
use crate::console::prompt::{Prompt, Purpose};
use crate::console::screens::Screen;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Field, Line, Page, take_bottom, width};
use crate::run::{Command, Proposal, Proposing};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Arming {
    #[default]
    NotAsked,
    WrongName,
    /// The name is in, and the plan is still being made.
    Waiting,
    Sent,
}

pub fn is_typing(app: &App) -> bool {
    app.screen == Screen::Plan && app.overlays.is_empty() && app.plan.focus == Focus::Name
}

/// Whether a key belongs to the name while that is being typed.
pub fn takes(app: &App, key: Key) -> bool {
    let asks_for_help = key.code == KeyCode::Char('?') && !app.view.identity.context.contains('?');
    key == Key::ENTER || (key.edits() && !asks_for_help && key != Key::control('l'))
}

pub fn type_key(app: &mut App, key: Key) -> bool {
    match key {
        // Whatever else this key does, such as dismiss an error, it takes the name back.
        Key::ESC if app.plan.arming == Arming::Waiting => {
            clear_name(app);
            return false;
        }
        _ if !takes(app, key) => return false,
        Key::ENTER if app.is_settled() && app.proposal().is_some_and(|proposal| proposal.asks.is_some()) => {
            clear_name(app);
            ask_password(app);
        }
        Key::ENTER if app.plan.arming == Arming::Sent || app.plan.name.text().is_empty() => {}
        Key::ENTER if app.view.identity.context == app.plan.name.text().trim() => {
            app.plan.arming = Arming::Waiting;
            arm_when_ready(app);
        }
        Key::ENTER => (app.plan.arming, app.plan.name) = (Arming::WrongName, Field::default()),
        _ => edit(app, |field| field.key(key)),
    }
    true
}

pub fn edit(app: &mut App, change: impl FnOnce(&mut Field)) {
    if app.plan.arming != Arming::Sent {
        change(&mut app.plan.name);
        app.plan.arming = Arming::NotAsked;
    }
}

pub fn clear_name(app: &mut App) {
    (app.plan.arming, app.plan.name) = (Arming::NotAsked, Field::default());
}

fn arm_when_ready(app: &mut App) {
    if app.plan.arming != Arming::Waiting || !app.is_settled() {
        return;
    }
    match app.view.proposal.clone() {
        Some(Proposing::Working(_)) => {}
        // Whoever has turned to something else is no longer asking for it.
        Some(Proposing::Ready(_)) if !is_typing(app) => clear_name(app),
        Some(Proposing::Ready(proposal)) if proposal.asks.is_some() => {
            clear_name(app);
            ask_password(app);
        }
        Some(Proposing::Ready(_)) => {
            app.plan.arming = Arming::Sent;
            app.send(Command::Arm { typed: app.plan.name.text().trim().into() });
        }
        Some(Proposing::Refused(_) | Proposing::Failed(_)) | None => clear_name(app),
    }
}

pub fn ask_password(app: &mut App) {
    app.prompt = app
        .proposal()
        .and_then(|proposal| proposal.asks.clone())
        .map(|asked| Prompt::new(Purpose::Password(asked, None)));
}

pub fn view_changed(app: &mut App) {
    if app.plan.arming == Arming::Sent && app.is_settled() {
        clear_name(app);
    }
    let was_waiting = app.plan.arming == Arming::Waiting;
    arm_when_ready(app);
    if was_waiting && app.plan.arming == Arming::Sent {
        app.plan.unseen_caveats = app.proposal().map(|proposal| proposal.driver.caveats.clone()).unwrap_or_default();
    }
}

/// Takes its room from the foot of `area`.
pub fn draw(app: &App, canvas: &mut Canvas, area: &mut Rect) {
    if app.prompt.is_some() {
        return;
    }
    let (state, context) = (&app.plan, &app.view.identity.context);
    let proposal = state.proposal();
    let is_void = matches!(app.view.proposal, Some(Proposing::Refused(_) | Proposing::Failed(_))) && app.is_settled();
    let mut page: Page = Page::new(Canvas::inside(*area).width);
    let (tone, title) = match proposal {
        _ if app.view.read_only => (Tone::Warning, "Read-only: this console cannot arm".into()),
        _ if is_void || proposal.is_some_and(|it| it.plan.hops.is_empty()) => (Tone::Muted, "Nothing to arm".into()),
        Some(Proposal { asks: Some(asked), .. }) => {
            page.text(Tone::Plain, asked);
            (Tone::Warning, "The nodes need a password before arming: press Enter to give it".into())
        }
        Some(proposal) if !proposal.obstacles.is_empty() => {
            (Tone::Danger, "This plan cannot be armed yet: its first lines say why".into())
        }
        _ => {
            let hop = proposal.and_then(|proposal| proposal.plan.hops.first());
            let goal = hop.map_or("it".into(), |hop| hop.to.as_ref().map_or("the roll".into(), ToString::to_string));
            let mut title = format!("To arm {goal}, type the context's name: {context}");
            if width(&title) > page.width {
                title.truncate(title.len() - context.len() - 1);
                page.text(Tone::Heading, context);
            }
            (Tone::Accent, title)
        }
    };
    match state.arming {
        Arming::NotAsked => {}
        Arming::WrongName => page.text(Tone::Danger, "That was not the context's name."),
        Arming::Waiting => page.text(Tone::Warning, "It will be armed as soon as the plan is made. Esc cancels."),
        Arming::Sent => page.text(Tone::Plain, "Arming…"),
    }
    let place = take_bottom(area, page.height() + 3);
    let border = if state.focus == Focus::Name { tone } else { Tone::Border };
    let mut inside = canvas.frame(place, border, Line::of(tone, title));
    let field = take_bottom(&mut inside, 1);
    match state.focus {
        Focus::Name => state.name.draw(canvas, field, ""),
        Focus::List => {
            canvas.line(field, 0, Line::of(Tone::Muted, format!("Press {} to type here.", app.key(Action::Switch))))
        }
    }
    canvas.lines(inside, page.into_lines());
}
