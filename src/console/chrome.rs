//! What surrounds every screen: the header, the tabs, what must not be missed, and the footer.

use std::time::Duration;

use ratatui::layout::{Margin, Rect};

use super::facts::Facts;
use super::keys::{Key, KeyAction, Tab};
use super::panes::wording::{self, DANGER, WARNING, hint, signed};
use super::prompt::Prompt;
use super::screens::{Screens, unfinished};
use super::theme::Tone;
use super::widgets::{Canvas, Line, Page, flow, shorten, spaced, take_bottom, take_top};
use crate::cluster::ConnectionState;
use crate::model::time::brief;

/// The server is probed more often than this, so an idle screen has no age to count and writes nothing.
const FRESH: Duration = Duration::from_secs(5);

/// What the foot of the frame tells or asks.
#[derive(Clone, Copy)]
pub struct Messages<'a> {
    pub notice: Option<&'a str>,
    pub error: Option<&'a str>,
    pub prompt: Option<&'a Prompt>,
}

/// Leaves in `area` the room for the screen itself.
pub fn draw(facts: &Facts, screens: &Screens, messages: Messages, canvas: &mut Canvas, area: &mut Rect) {
    header(facts, canvas, take_top(area, 1));
    tabs(facts, screens, canvas, take_top(area, 1).inner(Margin::new(1, 0)));
    let room = area.width - 2;
    let mut strip = |place: Rect, page: Page| {
        canvas.lines(place.inner(Margin::new(1, 0)), page.into_lines());
    };

    let mut banners = Page::new(room);
    if let ConnectionState::Stale { why, .. } = &facts.link {
        banners.item(WARNING, format!("What is shown is old: {why}"));
        banners.lines.truncate(2);
    }
    if screens.tab() != Tab::Run {
        unfinished::banner(facts, screens.is_typing(), &mut banners);
    }
    strip(take_top(area, banners.height()), banners);

    let mut foot = Page::new(room);
    if let Some(notice) = messages.notice {
        foot.text(Tone::Warning, notice);
    }
    foot.extend(footer(facts, screens, messages.prompt, room.into()));
    strip(take_bottom(area, foot.height()), foot);

    if let Some(error) = messages.error {
        let mut page: Page = Page::new(Canvas::inside(*area).width);
        page.text(Tone::Plain, error);
        let place = take_bottom(area, page.height().saturating_add(2).min(area.height * 2 / 3));
        canvas.frame(place, Tone::Danger, signed(DANGER, "Error"));
        canvas.excerpt(place, &page);
        canvas.footnote(place, hint(&facts.key(KeyAction::Back), "dismiss"));
    }
    if let Some(prompt) = messages.prompt {
        prompt.draw(facts, canvas, area);
    }
}

fn header(facts: &Facts, canvas: &mut Canvas, area: Rect) {
    let mode = match facts.live_run() {
        Some(_) => Line::of(Tone::Armed, " ARMED "),
        None if facts.view.read_only => Line::of(Tone::Muted, "read-only"),
        None => Line::of(Tone::Muted, "looking only"),
    };
    let link = match &facts.link {
        ConnectionState::Connecting => Line::of(Tone::Muted, "○ connecting"),
        ConnectionState::Live { age } if *age < FRESH => Line::of(Tone::Good, "● live"),
        ConnectionState::Live { age } => Line::of(Tone::Good, "● live").muted(format!(" {}", brief(*age))),
        ConnectionState::Stale { age, .. } => signed(DANGER, format!("stale {}", brief(*age))),
    };
    let right = mode.plain("  ").join(link).plain(" ");

    let server = facts.view.snapshot.server_version.as_ref();
    let api = match (&facts.derived.fleet.api, server) {
        (Some(api), _) if api.oldest.numbers() != api.newest.numbers() => {
            let plain = |(major, minor, patch)| format!("{major}.{minor}.{patch}");
            format!("v{}…v{}", plain(api.oldest.numbers()), plain(api.newest.numbers()))
        }
        (Some(api), _) => api.oldest.to_string(),
        (None, server) => server.map_or("?".into(), ToString::to_string),
    };
    let cluster = Line::of(Tone::Plain, format!("  {}  ", facts.derived.fleet.distribution)).muted("API ").plain(api);
    let room = usize::from(area.width).saturating_sub(right.width() + 1);
    let context = &facts.view.identity.context;
    // The context's name matters more than the program's.
    let brand = if 9 + context.len() + cluster.width() <= room { " upkeel  " } else { " " };
    let context = shorten(context, room.saturating_sub(brand.len() + cluster.width()).max(16));
    canvas.fill(area, Tone::Header);
    canvas.line(area, 0, Line::of(Tone::Accent, brand).then(Tone::Heading, context).join(cluster).clip(room));
    let is_production = facts.options.settings.production && !facts.view.rehearsal;
    if is_production {
        canvas.fill(Rect { width: room.try_into().unwrap_or_default(), ..area }, Tone::Production);
    }
    canvas.right(area, 0, right);
}

fn tabs(facts: &Facts, screens: &Screens, canvas: &mut Canvas, area: Rect) {
    let line = Tab::ALL.iter().fold(Line::default(), |line, &tab| {
        let is_shown = tab == screens.tab();
        let (tone, lead) = if is_shown { (Tone::Accent, "▸") } else { (Tone::Muted, " ") };
        let name = format!("{lead}{} {}", facts.key(tab.action()), tab.name());
        line.then(tone, name).join(screens.of_tab(tab).badge(facts, is_shown)).plain("  ")
    });
    let room = usize::from(area.width).saturating_sub(line.width());
    canvas.line(area, 0, line);
    let loading = wording::loading(&facts.view.snapshot).map(|what| Line::of(Tone::Unknown, what)).unwrap_or_default();
    let mark = if facts.view.rehearsal {
        let long = " REHEARSAL: nothing is real ";
        Line::of(Tone::Rehearsal, if long.len() + loading.width() <= room { long } else { " REHEARSAL " })
    } else {
        Line::of(Tone::Production, if facts.options.settings.production { " PRODUCTION " } else { "" })
    };
    let left = room.saturating_sub(mark.width() + 2);
    canvas.right(area, 0, spaced([if left < 8 { Line::default() } else { loading.clip(left) }, mark]));
}

fn footer(facts: &Facts, screens: &Screens, prompt: Option<&Prompt>, room: usize) -> Vec<Line> {
    if let Some(prompt) = prompt {
        return flow(prompt.hints(facts).iter().map(|(key, label)| hint(key, label)), room);
    }
    let mut hints = Vec::new();
    for offer in screens.offers(facts) {
        let Some(label) = &offer.label else { continue };
        let keys = facts.options.settings.keys.keys(offer.action);
        let is_typed = |key: &&Key| screens.takes_as_text(facts, **key);
        let key = match keys.iter().find(|key| !is_typed(key)).map(Key::to_string) {
            _ if screens.is_typing() && offer.action == KeyAction::Open => Key::ENTER.to_string(),
            Some(key) if offer.action == KeyAction::Up && key == "up" => "↑↓".into(),
            Some(key) if offer.action == KeyAction::Up => format!("{key}/{}", facts.key(KeyAction::Down)),
            Some(key) => key,
            None => continue,
        };
        hints.push((offer.action, hint(&key, label)));
    }
    // These go without saying where room is short. An answer to the run is never left out.
    for spare in [KeyAction::Up, if screens.has_overlay() { KeyAction::Help } else { KeyAction::Quit }] {
        if flow(hints.iter().map(|(_, hint)| hint.clone()), room).len() > 1 {
            hints.retain(|(action, _)| *action != spare);
        }
    }
    flow(hints.into_iter().map(|(_, hint)| hint), room)
}
