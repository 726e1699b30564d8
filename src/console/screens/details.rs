//! A page about one thing, on top of a screen. Its lines can lead on to others.

use std::rc::Rc;

use ratatui::layout::Rect;

use super::{Offer, Overlay, card, findings, logs, node_page, run};
use crate::checks::Finding;
use crate::console::app::App;
use crate::console::keys::Action;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll};
use crate::model::{Key, Text};
use crate::plan::NodePlan;
use crate::run::Card;

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Node(Text),
    Pod(Key),
    Finding(Box<Finding>),
    /// What a node's drain will do.
    Forecast(Box<NodePlan>),
    Card(Box<Card>),
    /// All that has happened in the run.
    Record,
}

pub type Link = Rc<Subject>;

pub struct State {
    subject: Subject,
    line: usize,
    scroll: Scroll,
}

pub fn open(app: &mut App, subject: Subject) {
    let mut scroll = Scroll::default();
    let mut line = 0;
    if subject == Subject::Record {
        scroll.jump_to_end();
    } else {
        let (_, page) = page(app, &subject, app.size.width.saturating_sub(4));
        let mut in_sight = page.lines.iter().take(usize::from(app.size.height / 2));
        line = in_sight.position(|(_, link)| link.is_some()).unwrap_or(0);
    }
    app.overlays.push(Overlay::Details(State { subject, line, scroll }));
}

fn page(app: &App, subject: &Subject, width: u16) -> (Line, Page<Link>) {
    let mut page = Page::new(width);
    let named = |kind: &str, name: &dyn std::fmt::Display| Line::of(Tone::Muted, kind).then(Tone::Heading, name);
    let title = match subject {
        Subject::Node(name) => {
            node_page::node(app, name, &mut page);
            named("Node ", name)
        }
        Subject::Pod(key) => {
            node_page::pod(app, key, &mut page);
            named("Pod ", key)
        }
        Subject::Finding(finding) => {
            findings::describe(finding, &mut page);
            findings::heading(finding)
        }
        Subject::Forecast(forecast) => {
            card::forecast(forecast, &mut page);
            card::pods(forecast, &mut page);
            named("Forecast for ", &forecast.name)
        }
        Subject::Card(card) => {
            card::in_full(card, &mut page);
            named("", &card::verb(&card.step))
        }
        Subject::Record => {
            app.events.iter().for_each(|event| run::event(app, event, &mut page));
            named("", &"The run so far")
        }
    };
    (title, page)
}

/// The page as the overlay lays it out, and where the cursor's line leads.
fn current(app: &App, state: &State) -> (Page<Link>, Option<Link>) {
    if state.subject == Subject::Record {
        return (Page::new(0u16), None);
    }
    let (_, page) = page(app, &state.subject, app.size.width.saturating_sub(4));
    let link = page.lines.get(state.line).and_then(|(_, link)| link.clone());
    (page, link)
}

fn has_links(page: &Page<Link>) -> bool {
    page.lines.iter().any(|(_, link)| link.is_some())
}

fn pod(app: &App, state: &State, link: Option<&Subject>) -> Option<Key> {
    match (link, &state.subject) {
        (Some(Subject::Pod(key)), _) | (_, Subject::Pod(key)) => Some(key.clone()),
        (_, Subject::Node(name)) => node_page::failing_on(app, name),
        _ => None,
    }
}

fn to_copy(subject: &Subject) -> Option<(&'static str, String)> {
    match subject {
        Subject::Finding(finding) => Some(("the fix", finding.fix.clone())),
        Subject::Card(card) => Some(("the commands", card.commands.join("\n"))),
        Subject::Node(name) | Subject::Pod(Key { name, .. }) => Some(("the name", name.to_string())),
        Subject::Forecast(_) | Subject::Record => None,
    }
    .filter(|(_, text)| !text.is_empty())
}

pub fn offers(app: &App, state: &State) -> Vec<Offer> {
    let (page, link) = current(app, state);
    let mut offers = vec![Action::Up.shown(if has_links(&page) { "move" } else { "scroll" })];
    offers.extend(link.is_some().then(|| Action::Open.shown("details")));
    offers.extend(pod(app, state, link.as_deref()).map(|_| Action::Logs.shown("log")));
    offers.extend(to_copy(&state.subject).map(|(what, _)| Action::Copy.shown(format!("copy {what}"))));
    offers
}

pub fn act(app: &mut App, action: Action) {
    let Some(Overlay::Details(state)) = app.overlays.last() else { return };
    let (page, link) = current(app, state);
    let (pod, text) = (pod(app, state, link.as_deref()), to_copy(&state.subject));
    match (action, link, pod, text, app.overlays.last_mut()) {
        (Action::Open, Some(link), ..) => open(app, Rc::unwrap_or_clone(link)),
        (Action::Logs, _, Some(pod), ..) => logs::open(app, &pod),
        (Action::Copy, _, _, Some((what, text)), _) => app.copy(what, &text),
        (.., Some(Overlay::Details(state))) if has_links(&page) => {
            state.line = state.scroll.step(action, state.line, page.len().saturating_sub(1));
        }
        (.., Some(Overlay::Details(state))) => state.scroll.slide(action),
        _ => {}
    }
}

pub fn draw(app: &App, state: &State, canvas: &mut Canvas, area: Rect) {
    let (title, page) = page(app, &state.subject, Canvas::inside(area).width);
    canvas.frame(area, Tone::Border, title);
    let cursor = has_links(&page).then(|| state.line.min(page.len().saturating_sub(1)));
    canvas.list(area, &state.scroll, page.len(), cursor, |index| page.get(index));
}

/// The top of a page, beside a list.
pub fn preview(app: &App, subject: &Subject, canvas: &mut Canvas, area: Rect) {
    let (title, page) = page(app, subject, Canvas::inside(area).width);
    canvas.frame(area, Tone::Border, title);
    canvas.excerpt(area, &page);
}
