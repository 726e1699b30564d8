//! A page about one thing, on top of a screen. Its lines can lead on to others.

use std::rc::Rc;

use ratatui::layout::Rect;

use super::{Offer, Overlay, approval, findings, logs, node_page};
use crate::console::app::App;
use crate::console::keys::Action;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll};
use crate::model::{Key, Text};
use crate::plan::NodePlan;
use crate::run::ApprovalPrompt;

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Node(Text),
    Pod(Key),
    Finding(Box<findings::Excerpt>),
    /// What a node's drain will do.
    Forecast(Box<NodePlan>),
    ApprovalPrompt(Box<ApprovalPrompt>),
}

pub type Link = Rc<Subject>;

pub struct State {
    subject: Subject,
    title: Line,
    page: Page<Link>,
    line: usize,
    scroll: Scroll,
}

impl State {
    /// Where the cursor's line leads.
    fn link(&self) -> Option<&Link> {
        self.page.lines.get(self.line)?.1.as_ref()
    }

    fn has_links(&self) -> bool {
        self.page.lines.iter().any(|(_, link)| link.is_some())
    }
}

fn width(app: &App) -> u16 {
    Canvas::inside(app.area()).width
}

pub fn open(app: &mut App, subject: Subject) {
    let (title, page) = page(app, &subject, width(app));
    let mut in_sight = page.lines.iter().take(usize::from(app.size.height / 2));
    let line = in_sight.position(|(_, link)| link.is_some()).unwrap_or(0);
    app.overlays.push(Overlay::Details(State { subject, title, page, line, scroll: Scroll::default() }));
}

pub fn lay_out(app: &mut App) {
    let Some(Overlay::Details(state)) = app.overlays.last() else { return };
    let (title, page) = page(app, &state.subject, width(app));
    let Some(Overlay::Details(state)) = app.overlays.last_mut() else { return };
    // A node's pods are sorted by their state, so during a drain they move.
    let leads = |(_, link): &(Line, Option<Link>)| link.is_some() && link.as_ref() == state.link();
    if !page.lines.get(state.line).is_some_and(leads) {
        state.line = page.lines.iter().position(leads).unwrap_or(state.line.min(page.len().saturating_sub(1)));
    }
    (state.title, state.page) = (title, page);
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
        Subject::Finding(excerpt) => {
            findings::describe(excerpt, &mut page);
            findings::heading(&excerpt.finding)
        }
        Subject::Forecast(forecast) => {
            approval::forecast(forecast, &mut page);
            approval::pods(forecast, &mut page);
            named("Forecast for ", &forecast.name)
        }
        Subject::ApprovalPrompt(approval) => {
            approval::in_full(approval, &mut page);
            named("", &approval::verb(&approval.step))
        }
    };
    (title, page)
}

fn pod(app: &App, state: &State) -> Option<Key> {
    match (state.link().map(Rc::as_ref), &state.subject) {
        (Some(Subject::Pod(key)), _) | (_, Subject::Pod(key)) => Some(key.clone()),
        (_, Subject::Node(name)) => node_page::failing_on(app, name),
        _ => None,
    }
}

fn to_copy(subject: &Subject) -> Option<(&'static str, String)> {
    match subject {
        Subject::Finding(excerpt) => Some(("the fix", excerpt.finding.fix.to_string())),
        Subject::ApprovalPrompt(approval) => Some(("the commands", approval.commands.join("\n"))),
        Subject::Node(name) | Subject::Pod(Key { name, .. }) => Some(("the name", name.to_string())),
        Subject::Forecast(_) => None,
    }
    .filter(|(_, text)| !text.is_empty())
}

pub fn offers(app: &App, state: &State) -> Vec<Offer> {
    let mut offers = vec![Action::Up.shown(if state.has_links() { "move" } else { "scroll" })];
    offers.extend(state.link().map(|_| Action::Open.shown("details")));
    offers.extend(pod(app, state).map(|_| Action::Logs.shown("log")));
    offers.extend(to_copy(&state.subject).map(|(what, _)| Action::Copy.shown(format!("copy {what}"))));
    offers
}

pub fn act(app: &mut App, action: Action) {
    let Some(Overlay::Details(state)) = app.overlays.last() else { return };
    let (link, pod, text) = (state.link().cloned(), pod(app, state), to_copy(&state.subject));
    match (action, link, pod, text, app.overlays.last_mut()) {
        (Action::Open, Some(link), ..) => open(app, Rc::unwrap_or_clone(link)),
        (Action::Logs, _, Some(pod), ..) => logs::open(app, &pod),
        (Action::Copy, _, _, Some((what, text)), _) => app.copy(what, &text),
        (.., Some(Overlay::Details(state))) if state.has_links() => {
            state.line = state.scroll.step(action, state.line, state.page.len().saturating_sub(1));
        }
        (.., Some(Overlay::Details(state))) => state.scroll.slide(action),
        _ => {}
    }
}

pub fn draw(state: &State, canvas: &mut Canvas, area: Rect) {
    canvas.frame(area, Tone::Border, state.title.clone());
    let cursor = state.has_links().then_some(state.line);
    canvas.list(area, &state.scroll, state.page.len(), cursor, |index| state.page.get(index));
}

/// The top of a page, beside a list.
pub fn preview(app: &App, subject: &Subject, canvas: &mut Canvas, area: Rect) {
    let (title, page) = page(app, subject, Canvas::inside(area).width);
    canvas.frame(area, Tone::Border, title);
    canvas.excerpt(area, &page);
}
