//! A page about one thing, on top of a screen. Its lines can lead on to others.

use std::rc::Rc;

use ratatui::layout::Rect;

use super::{fixes, logs};
use crate::checks::Finding;
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::lookups::Lookup;
use crate::console::panes::subject::{Subject, SubjectLink};
use crate::console::panes::{finding, node, subject_page};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, take_box};
use crate::model::Key;

struct Details {
    subject: Subject,
    title: Line,
    page: Page<SubjectLink>,
    line: usize,
    scroll: Scroll,
}

pub fn open(facts: &Facts, subject: Subject) -> Vec<Intent> {
    let (title, page) = page(facts, &subject);
    let mut in_sight = page.lines.iter().take(usize::from(facts.size.height / 2));
    let line = in_sight.position(|(_, link)| link.is_some()).unwrap_or(0);
    vec![Intent::open(Details { subject, title, page, line, scroll: Scroll::default() })]
}

fn page(facts: &Facts, subject: &Subject) -> (Line, Page<SubjectLink>) {
    subject_page::page(facts, subject, Canvas::inside(facts.area()).width)
}

impl Details {
    /// Where the cursor's line leads.
    fn link(&self) -> Option<&SubjectLink> {
        self.page.lines.get(self.line)?.1.as_ref()
    }

    fn has_links(&self) -> bool {
        self.page.lines.iter().any(|(_, link)| link.is_some())
    }

    /// The one whose log can be opened.
    fn pod(&self, facts: &Facts) -> Option<Key> {
        match (self.link().map(Rc::as_ref), &self.subject) {
            (Some(Subject::Pod(key)), _) | (_, Subject::Pod(key)) => Some(key.clone()),
            (_, Subject::Node(name)) => node::failing_on(facts, name),
            _ => None,
        }
    }
}

fn to_copy(facts: &Facts, subject: &Subject) -> Option<(&'static str, String)> {
    match subject {
        Subject::Finding(excerpt) => Some(("the fix", finding::to_paste(facts, &excerpt.finding))),
        Subject::ApprovalPrompt(approval) => Some(("the commands", approval.commands.join("\n"))),
        Subject::Node(name) | Subject::Pod(Key { name, .. }) => Some(("the name", name.to_string())),
        Subject::Forecast(_) => None,
    }
    .filter(|(_, text)| !text.is_empty())
}

impl Screen for Details {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Details)
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        let mut offers = vec![KeyAction::Up.shown(if self.has_links() { "move" } else { "scroll" })];
        offers.extend(self.link().map(|_| KeyAction::Open.shown("details")));
        offers.extend(self.pod(facts).into_iter().flat_map(|pod| logs::offers(facts, &pod)));
        offers.extend(self.finding(facts).and_then(fixes::offer));
        offers.extend(to_copy(facts, &self.subject).map(|(what, _)| KeyAction::Copy.shown(format!("copy {what}"))));
        offers
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        match (action, self.link(), self.pod(facts), to_copy(facts, &self.subject)) {
            (KeyAction::Open, Some(link), ..) => return open(facts, Subject::clone(link)),
            (KeyAction::Logs, _, Some(pod), _) => return logs::open(facts, &pod),
            (KeyAction::PreviousLog, _, Some(pod), _) => return logs::open_previous(facts, &pod),
            (KeyAction::Copy, .., Some((what, text))) => return vec![Intent::Copy { what: what.into(), text }],
            _ if self.has_links() => self.line = self.scroll.step(action, self.line, self.page.len().saturating_sub(1)),
            _ => self.scroll.slide(action),
        }
        Vec::new()
    }

    fn draw(&self, _: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let area = take_box(&mut area, self.page.len());
        canvas.frame(area, Tone::Border, self.title.clone());
        let cursor = self.has_links().then_some(self.line);
        canvas.list(area, self.scroll, self.page.len(), cursor, |index| self.page.get(index)).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn finding<'a>(&'a self, facts: &'a Facts) -> Option<&'a Finding> {
        let Subject::Finding(excerpt) = &self.subject else { return None };
        let is_it =
            |it: &&Finding| it.id == excerpt.finding.id && it.objects.first() == excerpt.finding.objects.first();
        facts.view.diagnosis.findings.iter().find(is_it)
    }

    fn wants(&self, _: &Facts) -> Vec<Lookup> {
        subject_page::wants(&self.subject)
    }

    fn lay_out(&mut self, facts: &Facts) {
        let (title, page) = page(facts, &self.subject);
        // A node's pods are sorted by their state, so during a drain they move.
        let leads = |(_, link): &(Line, Option<SubjectLink>)| link.is_some() && link.as_ref() == self.link();
        if !page.lines.get(self.line).is_some_and(leads) {
            let places = page.lines.iter().enumerate().filter(|(_, line)| leads(line)).map(|(at, _)| at);
            let nearest = places.min_by_key(|at| at.abs_diff(self.line));
            self.line = nearest.unwrap_or(self.line.min(page.len().saturating_sub(1)));
        }
        self.title = title;
        self.page = page;
    }
}
