//! What surrounds every screen: the header, the tabs, what must not be missed, and the footer.

use std::time::Duration;

use ratatui::layout::{Margin, Rect};

use super::plan::arming;
use super::words::{self, DANGER, WARNING, signed};
use super::{Screen, unfinished};
use crate::checks::Severity;
use crate::cluster::Link;
use crate::console::app::App;
use crate::console::keys::{Action, Key};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, flow, shorten, spaced, take_bottom, take_top};
use crate::console::{attention, prompt};
use crate::model::time::brief;

/// The server is probed more often than this, so an idle screen has no age to count and writes nothing.
const FRESH: Duration = Duration::from_secs(5);

/// Leaves in `area` the room for the screen itself.
pub fn draw(app: &App, canvas: &mut Canvas, area: &mut Rect) {
    header(app, canvas, take_top(area, 1));
    tabs(app, canvas, take_top(area, 1).inner(Margin::new(1, 0)));
    let room = area.width - 2;
    let mut strip = |place: Rect, page: Page| {
        canvas.lines(place.inner(Margin::new(1, 0)), page.into_lines());
    };

    let mut banners = Page::new(room);
    if let Link::Stale { why, .. } = &app.link {
        banners.item(WARNING, format!("What is shown is old: {why}"));
        banners.lines.truncate(2);
    }
    if app.screen != Screen::Run {
        unfinished::banner(app, &mut banners);
    }
    strip(take_top(area, banners.height()), banners);

    let mut foot = Page::new(room);
    if let Some(notice) = &app.notice {
        foot.text(Tone::Warning, notice);
    }
    foot.extend(footer(app, room.into()));
    strip(take_bottom(area, foot.height()), foot);

    if let Some(error) = app.shown_error() {
        let mut page: Page = Page::new(Canvas::inside(*area).width);
        page.text(Tone::Plain, error);
        let place = take_bottom(area, page.height().saturating_add(2).min(area.height * 2 / 3));
        canvas.frame(place, Tone::Danger, signed(DANGER, "Error"));
        canvas.excerpt(place, &page);
        canvas.footnote(place, hint(&app.key(Action::Back), "dismiss"));
    }
}

fn header(app: &App, canvas: &mut Canvas, area: Rect) {
    let mode = match app.live_run() {
        Some(_) => Line::of(Tone::Armed, " ARMED "),
        None if app.view.read_only => Line::of(Tone::Muted, "read-only"),
        None => Line::of(Tone::Muted, "looking only"),
    };
    let link = match &app.link {
        Link::Connecting => Line::of(Tone::Muted, "○ connecting"),
        Link::Live { age } if *age < FRESH => Line::of(Tone::Good, "● live"),
        Link::Live { age } => Line::of(Tone::Good, "● live").muted(format!(" {}", brief(*age))),
        Link::Stale { age, .. } => signed(DANGER, format!("stale {}", brief(*age))),
    };
    let right = mode.plain("  ").join(link).plain(" ");

    let server = app.view.snapshot.server_version.as_ref();
    let api = match (&app.digest.fleet.api, server) {
        (Some(api), _) if api.oldest.numbers() != api.newest.numbers() => {
            let plain = |(major, minor, patch)| format!("{major}.{minor}.{patch}");
            format!("v{}…v{}", plain(api.oldest.numbers()), plain(api.newest.numbers()))
        }
        (Some(api), _) => api.oldest.to_string(),
        (None, server) => server.map_or("?".into(), ToString::to_string),
    };
    let facts = Line::of(Tone::Plain, format!("  {}  ", app.digest.fleet.distribution)).muted("API ").plain(api);
    let room = usize::from(area.width).saturating_sub(right.width() + 1);
    let context = &app.view.identity.context;
    // The context's name matters more than the program's.
    let brand = if 9 + context.len() + facts.width() <= room { " upkeel  " } else { " " };
    let context = shorten(context, room.saturating_sub(brand.len() + facts.width()).max(16));
    canvas.fill(area, Tone::Header);
    canvas.line(area, 0, Line::of(Tone::Accent, brand).then(Tone::Heading, context).join(facts).clip(room));
    let is_production = app.options.settings.production && !app.view.rehearsal;
    if is_production {
        canvas.fill(Rect { width: room.try_into().unwrap_or_default(), ..area }, Tone::Production);
    }
    canvas.right(area, 0, right);
}

fn tabs(app: &App, canvas: &mut Canvas, area: Rect) {
    let mut tally = Line::default();
    for severity in [Severity::Blocker, Severity::Warning, Severity::Unknown] {
        let (tone, symbol) = words::severity(severity);
        match app.view.diagnosis.findings.iter().filter(|finding| finding.severity == severity).count() {
            0 => {}
            found => tally = tally.then(tone, format!(" {found}{symbol}")),
        }
    }
    let progress = match app.live_run() {
        Some(_) if attention::call(app).is_some() && app.screen != Screen::Run => Line::of(Tone::Warning, " needs you"),
        Some(run) if app.screen != Screen::Run => {
            Line::of(Tone::Muted, format!(" {}/{}", run.nodes_done, run.nodes_total))
        }
        _ => Line::default(),
    };
    let tabs = [
        (Screen::Nodes, Action::Nodes, "Nodes", Line::default()),
        (Screen::Findings, Action::Findings, "Findings", tally),
        (Screen::Plan, Action::Plan, "Plan", Line::default()),
        (Screen::Run, Action::Run, "Run", progress),
    ];
    let line = tabs.into_iter().fold(Line::default(), |line, (screen, action, name, extra)| {
        let (tone, lead) = if screen == app.screen { (Tone::Accent, "▸") } else { (Tone::Muted, " ") };
        line.then(tone, format!("{lead}{} {name}", app.key(action))).join(extra).plain("  ")
    });
    let room = usize::from(area.width).saturating_sub(line.width());
    canvas.line(area, 0, line);
    let loading = words::loading(&app.view.snapshot).map(|what| Line::of(Tone::Unknown, what)).unwrap_or_default();
    let mark = if app.view.rehearsal {
        let long = " REHEARSAL: nothing is real ";
        Line::of(Tone::Rehearsal, if long.len() + loading.width() <= room { long } else { " REHEARSAL " })
    } else {
        Line::of(Tone::Production, if app.options.settings.production { " PRODUCTION " } else { "" })
    };
    let left = room.saturating_sub(mark.width() + 2);
    canvas.right(area, 0, spaced([if left < 8 { Line::default() } else { loading.clip(left) }, mark]));
}

pub fn hint(key: &str, label: &str) -> Line {
    Line::of(Tone::Accent, format!("[{key}]")).plain(format!(" {label}"))
}

fn footer(app: &App, room: usize) -> Vec<Line> {
    if let Some(prompt) = &app.prompt {
        return flow(prompt::hints(app, prompt).iter().map(|(key, label)| hint(key, label)), room);
    }
    let mut hints = Vec::new();
    for offer in super::offers(app) {
        let Some(label) = &offer.label else { continue };
        let keys = app.options.settings.keys.keys(offer.action);
        let is_typed = |key: &&Key| arming::is_typing(app) && arming::takes(app, **key);
        let key = match keys.iter().find(|key| !is_typed(key)).map(Key::to_string) {
            _ if arming::is_typing(app) && offer.action == Action::Open => Key::ENTER.to_string(),
            Some(key) if offer.action == Action::Up && key == "up" => "↑↓".into(),
            Some(key) if offer.action == Action::Up => format!("{key}/{}", app.key(Action::Down)),
            Some(key) => key,
            None => continue,
        };
        hints.push((offer.action, hint(&key, label)));
    }
    // These go without saying where room is short. An answer to the run is never left out.
    for spare in [Action::Up, if app.overlays.is_empty() { Action::Quit } else { Action::Help }] {
        if flow(hints.iter().map(|(_, hint)| hint.clone()), room).len() > 1 {
            hints.retain(|(action, _)| *action != spare);
        }
    }
    flow(hints.into_iter().map(|(_, hint)| hint), room)
}
