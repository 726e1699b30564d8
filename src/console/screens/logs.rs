//! The log viewer: it follows, searches, wraps, and shows the container's previous run.

use std::cell::Cell;
use std::collections::VecDeque;

use ratatui::layout::Rect;

use super::{Offer, Overlay, words};
use crate::cluster::LogRequest;
use crate::console::app::{App, Effect, LogNews};
use crate::console::keys::Action;
use crate::console::prompt::Prompt;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page};
use crate::model::text::count;
use crate::model::{Key, Text};

const FIRST_LINES: u32 = 2000;
const LINES_KEPT: usize = 10_000;
const LINES_COPIED: usize = 200;
const SIDEWAYS: usize = 20;

pub struct State {
    request: LogRequest,
    containers: Vec<Text>,
    lines: VecDeque<Text>,
    stream: Stream,
    /// The first line in sight, or `None` while following the end.
    top: Option<usize>,
    /// The first line in sight when the end is, and the number of lines in sight, as last drawn.
    last_top: Cell<usize>,
    in_sight: Cell<usize>,
    column: usize,
    wraps: bool,
    sought: String,
}

enum Stream {
    Open,
    Ended,
    Failed(String),
}

pub fn open(app: &mut App, key: &Key) {
    let Some(pod) = app.view.snapshot.pods.get(key) else {
        return app.say(format!("{key} is no longer in the cluster."));
    };
    let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let containers: Vec<Text> = containers.map(|container| container.name.clone()).collect();
    let failing = pod.failure(app.now).map(|failure| failure.container).filter(|name| !name.is_empty());
    let container = failing.or(containers.first().cloned()).unwrap_or_default();
    let request = LogRequest { pod: key.clone(), container, previous: false, tail: FIRST_LINES };
    app.effects.push(Effect::FollowLog(Some(request.clone())));
    let (lines, last_top, in_sight, sought) = Default::default();
    let stream = Stream::Open;
    let state =
        State { request, containers, lines, stream, top: None, last_top, in_sight, column: 0, wraps: true, sought };
    app.overlays.push(Overlay::Logs(state));
}

pub fn take_in(app: &mut App, news: LogNews) {
    let viewer = app.overlays.iter_mut().find_map(|overlay| match overlay {
        Overlay::Logs(state) => Some(state),
        _ => None,
    });
    let Some(state) = viewer else { return };
    match news {
        LogNews::Lines(lines) => {
            state.lines.extend(lines);
            let excess = state.lines.len().saturating_sub(LINES_KEPT);
            state.lines.drain(..excess);
            state.top = state.top.map(|top| top.saturating_sub(excess));
        }
        LogNews::Failed(why) => state.stream = Stream::Failed(why),
        LogNews::Ended if matches!(state.stream, Stream::Open) => state.stream = Stream::Ended,
        LogNews::Ended => {}
    }
}

impl State {
    fn found(&self) -> impl DoubleEndedIterator<Item = usize> {
        let has = |line: &Text| !self.sought.is_empty() && line.to_ascii_lowercase().contains(&self.sought);
        self.lines.iter().enumerate().filter(move |(_, line)| has(line)).map(|(index, _)| index)
    }

    /// Goes to the newest line that has the text.
    pub fn search(&mut self, text: &str) {
        self.sought = text.into();
        let newest = self.found().next_back();
        self.top = newest.or(self.top);
    }

    fn read_again(&mut self) -> Effect {
        (self.lines, self.stream, self.top) = (VecDeque::new(), Stream::Open, None);
        Effect::FollowLog(Some(self.request.clone()))
    }

    fn rows(&self, line: &Text, room: usize) -> Vec<String> {
        if !self.wraps {
            return vec![line.chars().skip(self.column).collect()];
        }
        let options = textwrap::Options::new(room.max(8)).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(line, options.subsequent_indent("  ")).into_iter().map(String::from).collect()
    }

    fn marked(&self, row: &str) -> Line {
        let (mut line, mut done) = (Line::default(), 0);
        if !self.sought.is_empty() {
            for (start, found) in row.to_ascii_lowercase().match_indices(&self.sought) {
                let part = |range| row.get(range).unwrap_or_default();
                line = line.plain(part(done..start)).then(Tone::Found, part(start..start + found.len()));
                done = start + found.len();
            }
        }
        line.plain(row.get(done..).unwrap_or_default())
    }
}

pub fn offers(state: &State) -> Vec<Offer> {
    let mut offers = vec![Action::Up.shown("scroll"), Action::Filter.shown("search")];
    if !state.sought.is_empty() {
        offers.extend([Action::NextMatch.shown("next"), Action::PreviousMatch.hidden()]);
    }
    let is_following = state.top.is_none() && matches!(state.stream, Stream::Open);
    offers.extend([
        Action::Follow.shown(if is_following { "pause" } else { "follow" }),
        Action::Wrap.shown(if state.wraps { "unwrap" } else { "wrap" }),
        Action::Previous.shown(if state.request.previous { "current" } else { "previous" }),
    ]);
    offers.extend((state.containers.len() > 1).then(|| Action::Switch.shown("container")));
    offers.extend([Action::Copy, Action::Fold, Action::Unfold].map(Action::hidden));
    offers
}

pub fn act(app: &mut App, action: Action) {
    let Some(Overlay::Logs(state)) = app.overlays.last_mut() else { return };
    let (last_top, page) = (state.last_top.get(), state.in_sight.get().saturating_sub(1).max(1));
    let top = state.top.unwrap_or(last_top);
    let down = |by: usize| Some(top + by).filter(|top| *top < last_top);
    match action {
        Action::Up => state.top = Some(top.min(last_top).saturating_sub(1)),
        Action::PageUp => state.top = Some(top.min(last_top).saturating_sub(page)),
        Action::Down => state.top = down(1),
        Action::PageDown => state.top = down(page),
        Action::Top => state.top = Some(0),
        Action::Bottom => state.top = None,
        Action::Fold => state.column = state.column.saturating_sub(SIDEWAYS),
        Action::Unfold if !state.wraps => state.column += SIDEWAYS,
        Action::Follow if !matches!(state.stream, Stream::Open) => app.effects.push(state.read_again()),
        Action::Follow => state.top = state.top.xor(Some(last_top)),
        Action::Wrap => (state.wraps, state.column) = (!state.wraps, 0),
        Action::Previous => {
            state.request.previous ^= true;
            app.effects.push(state.read_again());
        }
        Action::Switch => {
            let mut after = state.containers.iter().skip_while(|name| **name != state.request.container).skip(1);
            state.request.container = after.next().or(state.containers.first()).cloned().unwrap_or_default();
            app.effects.push(state.read_again());
        }
        Action::Filter => app.prompt = Some(Prompt::filter("")),
        Action::NextMatch => {
            let next = state.found().find(|at| *at > top).or_else(|| state.found().next());
            state.top = next.or(state.top);
        }
        Action::PreviousMatch => {
            let before = state.found().rfind(|at| *at < top).or_else(|| state.found().next_back());
            state.top = before.or(state.top);
        }
        Action::Copy => {
            let lines = state.lines.iter().skip(state.lines.len().saturating_sub(LINES_COPIED));
            let lines: Vec<&str> = lines.map(Text::as_str).collect();
            let (what, text) = (format!("the last {}", count(lines.len(), "line")), lines.join("\n"));
            app.copy(&what, &text);
        }
        _ => {}
    }
}

pub fn draw(state: &State, canvas: &mut Canvas, area: Rect) {
    let request = &state.request;
    let title =
        Line::of(Tone::Muted, "Log ").then(Tone::Heading, &request.pod).plain(format!("  {}", request.container));
    let inside = canvas.frame(area, Tone::Border, title);
    let (room, height) = (usize::from(inside.width), usize::from(inside.height));

    let mut tail: Page = Page::new(room);
    match &state.stream {
        Stream::Failed(why) => tail.item(words::DANGER, format!("The log could not be read: {why}")),
        Stream::Ended if state.lines.is_empty() => tail.text(Tone::Muted, "The log is empty."),
        Stream::Open if state.lines.is_empty() => tail.text(Tone::Muted, "No line has come yet."),
        _ => {}
    }
    let mut used = tail.len();
    let fitting = state.lines.iter().rev().take_while(|line| {
        used += state.rows(line, room).len();
        used <= height
    });
    let last_top = state.lines.len().saturating_sub(fitting.count().max(1));
    let top = state.top.map_or(last_top, |top| top.min(last_top));
    let mut rows = Vec::new();
    let mut in_sight = 0;
    for line in state.lines.iter().skip(top) {
        if rows.len() >= height {
            break;
        }
        rows.extend(state.rows(line, room).iter().map(|row| state.marked(row)));
        in_sight += 1;
    }
    state.last_top.set(last_top);
    state.in_sight.set(in_sight);
    canvas.lines(inside, rows.into_iter().chain(tail.lines.into_iter().map(|(line, _)| line)));

    let mut status = Line::of(Tone::Warning, if request.previous { "previous run  " } else { "" });
    if !state.sought.is_empty() {
        status = status.then(Tone::Found, format!("/{}", state.sought));
        status = status.muted(format!(" in {}  ", count(state.found().count(), "line")));
    }
    canvas.footnote(
        area,
        status.muted(match (&state.stream, state.top) {
            (_, Some(_)) => format!("line {} of {}", (top + 1).min(state.lines.len()), state.lines.len()),
            (Stream::Open, None) => "following".into(),
            (_, None) => "the end".into(),
        }),
    );
}
