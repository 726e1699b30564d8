//! What surrounds every screen: the header, the tabs, what must not be missed, and the footer.

use std::time::Duration;

use ratatui::layout::{Margin, Rect};

use super::facts::Facts;
use super::keys::{Key, KeyAction, Tab};
use super::panes::quorum;
use super::panes::wording::{self, DANGER, WARNING, hint, signed};
use super::prompt::Prompt;
use super::screens::{Screens, unfinished};
use super::theme::Tone;
use super::widgets::{Canvas, Line, Page, flow, fullest, shorten, spaced, take_bottom, take_top, width};
use crate::cluster::ConnectionState;
use crate::model::time::brief;

/// The server is probed more often than this, so an idle screen has no age to count and writes nothing.
const FRESH: Duration = Duration::from_secs(5);
/// A context's name may be cut to this before anything else gives way.
const LONG_CONTEXT: usize = 27;

/// What the foot of the frame tells or asks.
#[derive(Clone, Copy)]
pub struct Messages<'a> {
    pub notice: Option<&'a str>,
    pub error: Option<&'a str>,
    pub prompt: Option<&'a Prompt>,
}

/// Leaves in `area` the room for a prompt and the screen itself.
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
        banners.cut_to(2);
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

    let room = usize::from(area.width).saturating_sub(right.width() + 1);
    canvas.fill(area, Tone::Header);
    canvas.line(area, 0, identity(facts, room));
    let is_production = facts.options.settings.production && !facts.view.rehearsal;
    if is_production {
        canvas.fill(Rect { width: room.try_into().unwrap_or_default(), ..area }, Tone::Production);
    }
    canvas.right(area, 0, right);
}

/// The context and etcd's quorum are always there. The rest gives way, the program's name first.
fn identity(facts: &Facts, room: usize) -> Line {
    let (fleet, context) = (&facts.derived.fleet, &facts.view.identity.context);
    let api = Line::of(Tone::Muted, "API ").plain(match &fleet.api {
        Some(api) if api.oldest.numbers() != api.newest.numbers() => {
            let plain = |(major, minor, patch)| format!("{major}.{minor}.{patch}");
            format!("v{}…v{}", plain(api.oldest.numbers()), plain(api.newest.numbers()))
        }
        Some(api) => api.oldest.to_string(),
        None => facts.view.snapshot.server_version.as_ref().map_or("?".into(), ToString::to_string),
    });
    let distribution = Line::of(Tone::Plain, fleet.distribution);
    let (quorum, members) = (quorum::with_margin(facts), quorum::members(facts));
    let forms = [
        (" upkeel  ", spaced([distribution.clone(), api.clone(), quorum.clone()])),
        (" ", spaced([distribution, api.clone(), quorum.clone()])),
        (" ", spaced([api.clone(), quorum])),
        (" ", spaced([api, members.clone()])),
    ];
    let fits = |(brand, rest): &(&str, Line)| brand.len() + width(context).min(LONG_CONTEXT) + 2 + rest.width() <= room;
    let (brand, rest) = forms.into_iter().find(fits).unwrap_or((" ", members));
    let context = shorten(context, room.saturating_sub(brand.len() + 2 + rest.width()).max(6));
    spaced([Line::of(Tone::Accent, brand).then(Tone::Heading, context), rest]).clip(room)
}

fn tabs(facts: &Facts, screens: &Screens, canvas: &mut Canvas, area: Rect) {
    let is_marked = facts.view.rehearsal || facts.options.settings.production;
    let tabs = |names_all: bool| {
        Tab::ALL.iter().fold(Line::default(), |line, &tab| {
            let is_shown = tab == screens.tab();
            let (tone, lead) = if is_shown { (Tone::Accent, "▸") } else { (Tone::Muted, " ") };
            let name = if is_shown || names_all { format!(" {}", tab.name()) } else { String::new() };
            let line = line.then(tone, format!("{lead}{}{name}", facts.key(tab.action())));
            line.join(screens.of_tab(tab).badge(facts, is_shown)).plain(if names_all { "  " } else { " " })
        })
    };
    let room = usize::from(area.width).saturating_sub(if is_marked { " PRODUCTION ".len() } else { 0 });
    let line = fullest([tabs(true), tabs(false)], room);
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
