//! The log viewer: it follows, searches, wraps, and shows the container's previous run.

use ratatui::layout::Rect;

use super::reading;
use crate::cluster::LogRequest;
use crate::console::effect::{LogUpdate, UiEffect};
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::wording;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Tail};
use crate::model::{Key, Text};

const FIRST_LINES: u32 = 2000;

struct LogViewer {
    request: LogRequest,
    containers: Vec<Text>,
    stream: Stream,
    tail: Tail,
}

#[derive(PartialEq)]
enum Stream {
    Open,
    Ended,
    Failed(String),
}

pub fn open(facts: &Facts, key: &Key) -> Vec<Intent> {
    let Some(pod) = facts.view.snapshot.pods.get(key) else {
        return vec![Intent::Say(format!("{key} is no longer in the cluster."))];
    };
    let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let containers: Vec<Text> = containers.map(|container| container.name.clone()).collect();
    let failing = pod.failure(facts.now).map(|failure| failure.container).filter(|name| !name.is_empty());
    let container = failing.or(containers.first().cloned()).unwrap_or_default();
    let request = LogRequest { pod: key.clone(), container, previous: false, tail: FIRST_LINES };
    let follow = Intent::Perform(UiEffect::FollowLog(Some(request.clone())));
    vec![follow, Intent::open(LogViewer { request, containers, stream: Stream::Open, tail: Tail::default() })]
}

impl Screen for LogViewer {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Logs)
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        let mut offers = reading::offers(&self.tail, self.tail.follows() && self.stream == Stream::Open);
        offers.push(KeyAction::Previous.shown(if self.request.previous { "current" } else { "previous" }));
        offers.extend((self.containers.len() > 1).then(|| KeyAction::Switch.shown("container")));
        offers
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        match action {
            KeyAction::Follow if self.stream != Stream::Open => {}
            KeyAction::Previous => self.request.previous ^= true,
            KeyAction::Switch => {
                let mut after = self.containers.iter().skip_while(|name| **name != self.request.container).skip(1);
                self.request.container = after.next().or(self.containers.first()).cloned().unwrap_or_default();
            }
            _ => return reading::act(&mut self.tail, action),
        }
        self.tail.clear();
        self.stream = Stream::Open;
        vec![Intent::Perform(UiEffect::FollowLog(Some(self.request.clone())))]
    }

    fn draw(&self, _: &Facts, canvas: &mut Canvas, area: Rect) -> Drawn {
        let request = &self.request;
        // It comes first, as a long name would push it off the edge.
        let run = Line::of(Tone::Warning, if request.previous { "Previous run's " } else { "" });
        let title = run.muted(if request.previous { "log " } else { "Log " }).then(Tone::Heading, &request.pod);
        let inside = canvas.frame(area, Tone::Border, title.plain(format!("  {}", request.container)));
        let mut closing: Page = Page::new(inside.width);
        match &self.stream {
            Stream::Failed(why) => closing.item(wording::DANGER, format!("The log could not be read: {why}")),
            Stream::Ended if self.tail.is_empty() => closing.text(Tone::Muted, "The log is empty."),
            Stream::Open if self.tail.is_empty() => closing.text(Tone::Muted, "No line has come yet."),
            _ => {}
        }
        let at_end = if self.stream == Stream::Open { "following" } else { "the end" };
        self.tail.draw(canvas, area, closing.into_lines().collect(), at_end).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.tail.drawn(drawn.tail);
    }

    fn filter(&mut self, text: &str) {
        self.tail.search(text);
    }

    fn receive_log(&mut self, update: &LogUpdate) {
        match update {
            LogUpdate::Lines(lines) => {
                lines.iter().for_each(|line| self.tail.push(Text::default(), Tone::Plain, line.clone()));
            }
            LogUpdate::Failed(why) => self.stream = Stream::Failed(why.clone()),
            LogUpdate::Ended if self.stream == Stream::Open => self.stream = Stream::Ended,
            LogUpdate::Ended => {}
        }
    }

    fn on_close(&self) -> Option<UiEffect> {
        Some(UiEffect::FollowLog(None))
    }
}
