//! The Findings screen: a list, and the evidence and fix of the one under the cursor.

use ratatui::layout::Rect;

use super::{details, fixes, logs};
use crate::checks::{Finding, Id, Severity};
use crate::console::facts::Facts;
use crate::console::filter::Filter;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup, Tab};
use crate::console::panes::subject::{FindingExcerpt, Subject};
use crate::console::panes::{finding, wording};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Page, Scroll, list_and_details};
use crate::model::{Key, ObjectRef};

#[derive(Default)]
pub struct FindingsScreen {
    filter: Filter,
    cursor: Cursor<(Id, Option<ObjectRef>)>,
    scroll: Scroll,
}

impl FindingsScreen {
    /// With the cursor's place among them.
    fn rows<'a>(&self, facts: &'a Facts) -> (Vec<&'a Finding>, usize) {
        let rows = Vec::from_iter(self.filter.apply(&facts.view.diagnosis.findings, &facts.derived.index.findings));
        let at = self.cursor.find(&rows, |row, (id, first)| row.id == *id && row.objects.first() == first.as_ref());
        (rows, at)
    }
}

impl Screen for FindingsScreen {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Findings)
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        let (rows, at) = self.rows(facts);
        let mut offers = Vec::new();
        if let Some(finding) = rows.get(at) {
            offers.extend([KeyAction::Up.shown("move"), KeyAction::Open.shown("read all")]);
            offers.extend(fixes::offer(finding));
            offers.extend((!finding.fix.is_empty()).then(|| KeyAction::Copy.shown("copy the fix")));
            offers.extend(first_pod(finding).map(|_| KeyAction::Logs.shown("log")));
        }
        offers.push(KeyAction::Filter.shown("filter"));
        offers.extend(self.filter.is_on().then(|| KeyAction::Back.shown("clear")));
        offers
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        let (rows, at) = self.rows(facts);
        match (action, rows.get(at)) {
            (KeyAction::Filter, _) => vec![Intent::Prompt(PromptKind::Filter(self.filter.typed().into()))],
            (KeyAction::Back, _) if self.filter.is_on() => vec![Intent::Filter(String::new())],
            (KeyAction::Back, _) => vec![Intent::Show(Tab::Nodes)],
            (KeyAction::Open, Some(finding)) => details::open(facts, Subject::finding(finding)),
            (KeyAction::Copy, Some(finding)) => {
                vec![Intent::Copy { what: "the fix".into(), text: finding::to_paste(facts, finding) }]
            }
            (KeyAction::Logs, Some(finding)) => {
                first_pod(finding).map(|pod| logs::open(facts, &pod)).unwrap_or_default()
            }
            _ => {
                let to = self.scroll.step(action, at, rows.len().saturating_sub(1));
                self.cursor.put(to, rows.get(to).map(|finding| (finding.id.clone(), finding.objects.first().cloned())));
                Vec::new()
            }
        }
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let (rows, at) = self.rows(facts);
        let title = Line::of(Tone::Heading, format!("Findings {}", facts.view.diagnosis.findings.len()));
        let title = wording::filtered(title, &self.filter);
        let Some(finding) = rows.get(at) else {
            let mut page = Page::new(Canvas::inside(area).width);
            if !self.filter.is_on() {
                finding::none_found(facts, &mut page);
            } else {
                page.text(Tone::Muted, "No finding matches the filter.");
            }
            canvas.panel(&mut area, title, &page);
            return self.scroll.into();
        };
        let (list, mut rest) = list_and_details(area, rows.len());
        let room = usize::from(canvas.frame(list, Tone::Border, title).width);
        let line = |index: usize| rows.get(index).map(|finding| summary(finding, room)).unwrap_or_default();
        let scroll = canvas.list(list, self.scroll, rows.len(), Some(at), line);

        let mut page = Page::new(Canvas::inside(rest).width);
        finding::describe_within(&FindingExcerpt::of(finding), &mut page, usize::from(Canvas::inside(rest).height));
        canvas.panel(&mut rest, finding::heading(finding), &page);
        scroll.into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn finding<'a>(&'a self, facts: &'a Facts) -> Option<&'a Finding> {
        let (rows, at) = self.rows(facts);
        rows.get(at).copied()
    }

    fn filter(&mut self, text: &str) {
        self.filter = Filter::new(text);
    }

    fn badge(&self, facts: &Facts, _: bool) -> Line {
        let mut tally = Line::default();
        for severity in [Severity::Blocker, Severity::Warning, Severity::Unknown] {
            let (tone, symbol) = wording::severity(severity);
            match facts.view.diagnosis.findings.iter().filter(|finding| finding.severity == severity).count() {
                0 => {}
                found => tally = tally.then(tone, format!(" {found}{symbol}")),
            }
        }
        tally
    }
}

fn first_pod(finding: &Finding) -> Option<Key> {
    finding.objects.iter().find(|object| object.kind == "Pod").map(ObjectRef::key)
}

fn summary(finding: &Finding, room: usize) -> Line {
    let note = match &finding.waived {
        Some(_) if !finding.resolved_by_upgrade => Some(Line::of(Tone::Info, "waived")),
        _ => wording::waived_or_resolved(finding),
    };
    let note = note.map(|note| Line::default().pad(2).join(note)).unwrap_or_default();
    let line = wording::signed(wording::severity(finding.severity), format!("{:<8}", finding.severity));
    line.plain(&finding.title).clip(room.saturating_sub(note.width())).join(note)
}
