//! The log viewer, for a container or a service on a node: it follows, searches and wraps.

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
use crate::console::widgets::{Canvas, Line, Page, Tail, shorten, width};
use crate::drivers::NodeService;
use crate::model::{Key, Text};

const FIRST_LINES: u32 = 2000;

struct LogViewer {
    source: Source,
    stream: Stream,
    tail: Tail,
}

enum Source {
    /// With the names of all the pod's containers.
    Container(LogRequest, Vec<Text>),
    Service(Text, NodeService),
}

#[derive(PartialEq)]
enum Stream {
    Open,
    Ended,
    Failed(String),
}

/// The keys that lead to a pod's logs.
pub fn offers(facts: &Facts, key: &Key) -> [AvailableAction; 2] {
    let has_restarted = facts.view.snapshot.pods.get(key).is_some_and(|pod| pod.restarts() > 0);
    let previous =
        if has_restarted { KeyAction::PreviousLog.shown("previous") } else { KeyAction::PreviousLog.hidden() };
    [KeyAction::Logs.shown("log"), previous]
}

pub fn open(facts: &Facts, key: &Key) -> Vec<Intent> {
    open_container(facts, key, false)
}

pub fn open_previous(facts: &Facts, key: &Key) -> Vec<Intent> {
    open_container(facts, key, true)
}

pub fn open_journal(node: &Text, service: NodeService) -> Vec<Intent> {
    Source::Service(node.clone(), service).open()
}

fn open_container(facts: &Facts, key: &Key, previous: bool) -> Vec<Intent> {
    let Some(pod) = facts.view.snapshot.pods.get(key) else {
        return vec![Intent::Say(format!("{key} is no longer in the cluster."))];
    };
    let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let containers: Vec<Text> = containers.map(|container| container.name.clone()).collect();
    let failing = pod.failure(facts.now).map(|failure| failure.container).filter(|name| !name.is_empty());
    let container = failing.or(containers.first().cloned()).unwrap_or_default();
    Source::Container(LogRequest { pod: key.clone(), container, previous, tail: FIRST_LINES }, containers).open()
}

impl Source {
    fn open(self) -> Vec<Intent> {
        vec![self.follow(), Intent::open(LogViewer { source: self, stream: Stream::Open, tail: Tail::default() })]
    }

    fn follow(&self) -> Intent {
        Intent::Perform(match self {
            Self::Container(request, _) => UiEffect::FollowLog(Some(request.clone())),
            Self::Service(node, service) => UiEffect::FollowJournal(node.clone(), *service),
        })
    }

    fn title(&self, facts: &Facts, room: usize) -> Line {
        match self {
            Self::Container(request, _) => {
                let run = Line::of(Tone::Warning, if request.previous { "Previous run's " } else { "" });
                let lead = run.muted(if request.previous { "log " } else { "Log " });
                let left = room.saturating_sub(lead.width() + width(&request.container) + 2).max(16);
                lead.then(Tone::Heading, shorten(&request.pod.to_string(), left))
                    .plain(format!("  {}", request.container))
            }
            Self::Service(node, service) => {
                let lead = Line::of(Tone::Muted, format!("Journal of the {service} on "));
                let left = room.saturating_sub(lead.width());
                lead.then(Tone::Heading, facts.node_name(node, left))
            }
        }
    }
}

fn other(service: NodeService) -> NodeService {
    match service {
        NodeService::Kubelet => NodeService::Runtime,
        NodeService::Runtime => NodeService::Kubelet,
    }
}

impl Screen for LogViewer {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Logs)
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        let mut offers = reading::offers(&self.tail, self.tail.follows() && self.stream == Stream::Open);
        match &self.source {
            Source::Container(request, containers) => {
                offers.push(KeyAction::Previous.shown(if request.previous { "current" } else { "previous" }));
                offers.extend((containers.len() > 1).then(|| KeyAction::Switch.shown("container")));
            }
            Source::Service(_, service) => offers.push(KeyAction::Switch.shown(other(*service).to_string())),
        }
        offers
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        match (action, &mut self.source) {
            (KeyAction::Follow, _) if self.stream != Stream::Open => {}
            (KeyAction::Previous, Source::Container(request, _)) => request.previous ^= true,
            (KeyAction::Switch, Source::Container(request, containers)) => {
                let mut after = containers.iter().skip_while(|name| **name != request.container).skip(1);
                request.container = after.next().or(containers.first()).cloned().unwrap_or_default();
            }
            (KeyAction::Switch, Source::Service(_, service)) => *service = other(*service),
            _ => return reading::act(&mut self.tail, action),
        }
        self.tail.clear();
        self.stream = Stream::Open;
        vec![self.source.follow()]
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: Rect) -> Drawn {
        let mut closing: Page = Page::new(Canvas::inside(area).width);
        canvas.frame(area, Tone::Border, self.source.title(facts, closing.width));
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
