//! The pods that drains leave running, by selector. Each can be ended.

use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, take_box};
use crate::model::text::count;
use crate::model::{Key, Selector, Text};
use crate::plan::DrainMode;
use crate::run::{Command, Steering};

#[derive(Default)]
pub struct Exemptions {
    /// Each with the pods that it keeps, and their nodes.
    kept: Vec<(Selector, Vec<(Key, Text)>)>,
    at: usize,
    scroll: Scroll,
}

impl Screen for Exemptions {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Exemptions)
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        let offers = [KeyAction::Up.shown("move"), KeyAction::Remove.shown("end this exemption")];
        offers.into_iter().filter(|_| !self.kept.is_empty()).collect()
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        match (action, self.kept.get(self.at)) {
            (KeyAction::Remove, Some((selector, _))) => vec![
                Intent::send(Command::Steer(Steering::StopKeeping(selector.clone()))),
                Intent::say("It ends for the nodes that are not yet approved. The next is asked about."),
            ],
            _ => {
                self.at = self.scroll.step(action, self.at, self.kept.len().saturating_sub(1));
                Vec::new()
            }
        }
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let title = Line::of(Tone::Heading, format!("Drain exemptions {}", self.kept.len()));
        let mut page: Page = Page::new(Canvas::inside(area).width);
        let Some((_, pods)) = self.kept.get(self.at) else {
            match facts.live_run().map(|run| run.drain.mode) {
                Some(DrainMode::None) => page.text(Tone::Plain, "This run drains no node: every pod stays."),
                _ => page.text(
                    Tone::Muted,
                    format!("None. At an approval prompt, {} adds one.", facts.key(KeyAction::Keep)),
                ),
            }
            canvas.panel(&mut area, title, &page);
            return self.scroll.into();
        };
        let rows = self.kept.len().min(usize::from(area.height / 3).max(1));
        let place = take_box(&mut area, rows);
        canvas.frame(place, Tone::Border, title);
        let line = |(selector, pods): &(Selector, Vec<_>)| {
            Line::of(Tone::Plain, selector).muted(format!("  keeps {}", count(pods.len(), "pod")))
        };
        let line = |index: usize| self.kept.get(index).map(line).unwrap_or_default();
        let scroll = canvas.list(place, self.scroll, self.kept.len(), Some(self.at), line);
        let in_sight = pods.iter().take(area.height.into());
        page.extend(
            in_sight.map(|(pod, node)| Line::of(Tone::Plain, pod).muted(format!("  {}", facts.node_name(node, 24)))),
        );
        page.cut_to(Canvas::inside(area).height.into());
        canvas.panel(&mut area, Line::of(Tone::Heading, "The pods that it keeps"), &page);
        scroll.into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn lay_out(&mut self, facts: &Facts) {
        let pods = |selector: &Selector| {
            let kept = facts.view.snapshot.pods.iter().filter(|pod| selector.matches(&pod.metadata.labels));
            kept.filter_map(|pod| Some((pod.metadata.key(), pod.node()?.clone()))).collect()
        };
        let selectors = facts.live_run().into_iter().flat_map(|run| &run.drain.keep);
        self.kept = selectors.map(|selector| (selector.clone(), pods(selector))).collect();
        self.at = self.at.min(self.kept.len().saturating_sub(1));
    }
}
