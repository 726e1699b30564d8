//! The log viewer: it follows, searches, wraps, and shows the container's previous run.

use ratatui::layout::Rect;

use super::{Offer, Overlay, words};
use crate::cluster::LogRequest;
use crate::console::app::{App, Effect, LogNews};
use crate::console::keys::Action;
use crate::console::prompt::Prompt;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Tail};
use crate::model::text::count;
use crate::model::{Key, Text};

const FIRST_LINES: u32 = 2000;
const LINES_COPIED: usize = 200;

pub struct State {
    request: LogRequest,
    containers: Vec<Text>,
    stream: Stream,
    pub tail: Tail,
}

#[derive(PartialEq)]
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
    app.overlays.push(Overlay::Logs(State { request, containers, stream: Stream::Open, tail: Tail::default() }));
}

pub fn take_in(app: &mut App, news: LogNews) {
    let viewer = app.overlays.iter_mut().find_map(|overlay| match overlay {
        Overlay::Logs(state) => Some(state),
        _ => None,
    });
    let Some(state) = viewer else { return };
    match news {
        LogNews::Lines(lines) => lines.into_iter().for_each(|line| state.tail.push(Text::default(), Tone::Plain, line)),
        LogNews::Failed(why) => state.stream = Stream::Failed(why),
        LogNews::Ended if state.stream == Stream::Open => state.stream = Stream::Ended,
        LogNews::Ended => {}
    }
}

impl State {
    fn read_again(&mut self) -> Effect {
        self.tail.clear();
        self.stream = Stream::Open;
        Effect::FollowLog(Some(self.request.clone()))
    }
}

/// What any [`Tail`] offers: a pod's log, or the run's.
pub fn reading_offers(tail: &Tail, is_following: bool) -> Vec<Offer> {
    let mut offers = vec![Action::Up.shown("scroll"), Action::Filter.shown("search")];
    if tail.is_searched() {
        offers.extend([Action::NextMatch.shown("next"), Action::PreviousMatch.hidden()]);
    }
    offers.push(Action::Follow.shown(if is_following { "pause" } else { "follow" }));
    offers.push(Action::Wrap.shown(if tail.wraps() { "unwrap" } else { "wrap" }));
    offers.extend([Action::Copy, Action::Fold, Action::Unfold].map(Action::hidden));
    offers
}

/// Acts on one of [`reading_offers`].
pub fn read(app: &mut App, action: Action) {
    let Some(tail) = super::tail(app) else { return };
    match action {
        Action::Filter => app.prompt = Some(Prompt::filter("")),
        Action::Copy => {
            let lines = tail.last_lines(LINES_COPIED);
            app.copy(&format!("the last {}", count(lines.len(), "line")), &lines.join("\n"));
        }
        _ => tail.act(action),
    }
}

pub fn offers(state: &State) -> Vec<Offer> {
    let mut offers = reading_offers(&state.tail, state.tail.follows() && state.stream == Stream::Open);
    offers.push(Action::Previous.shown(if state.request.previous { "current" } else { "previous" }));
    offers.extend((state.containers.len() > 1).then(|| Action::Switch.shown("container")));
    offers
}

pub fn act(app: &mut App, action: Action) {
    let Some(Overlay::Logs(state)) = app.overlays.last_mut() else { return };
    match action {
        Action::Follow if state.stream != Stream::Open => {}
        Action::Previous => state.request.previous ^= true,
        Action::Switch => {
            let mut after = state.containers.iter().skip_while(|name| **name != state.request.container).skip(1);
            state.request.container = after.next().or(state.containers.first()).cloned().unwrap_or_default();
        }
        _ => return read(app, action),
    }
    app.effects.push(state.read_again());
}

pub fn draw(state: &State, canvas: &mut Canvas, area: Rect) {
    let request = &state.request;
    // It comes first, as a long name would push it off the edge.
    let run = Line::of(Tone::Warning, if request.previous { "Previous run's " } else { "" });
    let title = run.muted(if request.previous { "log " } else { "Log " }).then(Tone::Heading, &request.pod);
    let inside = canvas.frame(area, Tone::Border, title.plain(format!("  {}", request.container)));
    let mut closing: Page = Page::new(inside.width);
    match &state.stream {
        Stream::Failed(why) => closing.item(words::DANGER, format!("The log could not be read: {why}")),
        Stream::Ended if state.tail.is_empty() => closing.text(Tone::Muted, "The log is empty."),
        Stream::Open if state.tail.is_empty() => closing.text(Tone::Muted, "No line has come yet."),
        _ => {}
    }
    let at_end = if state.stream == Stream::Open { "following" } else { "the end" };
    state.tail.draw(canvas, area, closing.into_lines().collect(), at_end);
}
