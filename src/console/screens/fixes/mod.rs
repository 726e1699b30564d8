//! The fixes that upkeel can apply, and those that it can undo.

mod page;

use ratatui::layout::Rect;

use self::page::FixPage;
use crate::checks::Finding;
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::wording::{self, INFO, signed};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Page, Scroll, take_box};
use crate::fixes::AppliedFix;
use crate::run::{Command, FixChoice, FixCommand, FixStage};

/// Rows for the box below the list, and for the list's own frame.
const DETAILS_NEED: u16 = 11;

#[derive(Default)]
struct FixList {
    cursor: Cursor<FixChoice>,
    scroll: Scroll,
}

struct Row {
    choice: FixChoice,
    line: Line,
    /// What the box below the list says.
    about: Vec<String>,
}

pub fn offer(finding: &Finding) -> Option<AvailableAction> {
    (!finding.remedies.is_empty()).then(|| KeyAction::Fix.shown("apply a fix"))
}

/// With the cursor on this finding's first fix.
pub fn open(facts: &Facts, finding: Option<&Finding>) -> Vec<Intent> {
    if matches!(facts.view.fix, Some(FixStage::Applying(_))) {
        return vec![Intent::open(FixList::default()), Intent::open(FixPage::default())];
    }
    let (rows, mut list) = (rows(facts), FixList::default());
    let is_its = |row: &Row| {
        matches!((&row.choice, finding), (FixChoice::Remedy { finding: id, title }, Some(finding))
            if finding.id == *id && finding.remedies.iter().any(|remedy| remedy.title == *title))
    };
    let at = rows.iter().position(is_its);
    list.cursor.put(at.unwrap_or(0), rows.get(at.unwrap_or(0)).map(|row| row.choice.clone()));
    match finding {
        _ if rows.is_empty() => vec![Intent::say("No finding has a fix that upkeel can apply. Each gives its steps.")],
        Some(finding) if at.is_none() => {
            vec![
                Intent::open(list),
                Intent::Say(format!("upkeel cannot apply the fix of {}. These are for other findings.", finding.id)),
            ]
        }
        _ => vec![Intent::open(list)],
    }
}

fn rows(facts: &Facts) -> Vec<Row> {
    let offers = facts.view.fix_offers().into_iter().map(|offer| {
        let line = signed(wording::severity(offer.finding.severity), "").plain(&offer.remedy.title);
        let reverted =
            offer.remedy.targets.first().and_then(|it| it.reverted.clone()).filter(|_| offer.remedy.relief().is_none());
        Row {
            choice: offer.choice(),
            line: line.muted(if offer.is_for_the_hold { "  for this hold" } else { "" }),
            about: [format!("For: {}", offer.finding.title), offer.remedy.caution.clone()]
                .into_iter()
                .chain(reverted)
                .collect(),
        }
    });
    let undos = AppliedFix::undoable(&facts.view.applied_fixes).map(|fix| {
        let applied =
            format!("Applied by {} at {}.", fix.by, fix.at.to_zoned(facts.history.zone.clone()).strftime("%F %H:%M"));
        Row {
            choice: FixChoice::Undo(fix.id.clone()),
            line: signed(INFO, "").plain(format!("Undo: {}", fix.title)),
            about: [applied].into_iter().chain(fix.outcome.iter().map(ToString::to_string)).collect(),
        }
    });
    offers.chain(undos).collect()
}

impl FixList {
    fn at(&self, rows: &[Row]) -> usize {
        self.cursor.find(rows, |row, choice| row.choice == *choice)
    }
}

impl Screen for FixList {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        None
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        vec![KeyAction::Up.shown("move"), KeyAction::Open.shown("show the diff")]
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        let rows = rows(facts);
        match rows.get(self.at(&rows)).filter(|_| action == KeyAction::Open) {
            Some(_) if matches!(facts.view.fix, Some(FixStage::Applying(_))) => vec![Intent::open(FixPage::default())],
            Some(row) => vec![
                Intent::send(Command::Fix(FixCommand::Preview(row.choice.clone()))),
                Intent::open(FixPage::default()),
            ],
            None => {
                let to = self.scroll.step(action, self.at(&rows), rows.len().saturating_sub(1));
                self.cursor.put(to, rows.get(to).map(|row| row.choice.clone()));
                Vec::new()
            }
        }
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: Rect) -> Drawn {
        let rows = rows(facts);
        let (at, mut rest) = (self.at(&rows), area);
        let list = take_box(&mut rest, rows.len().min(area.height.saturating_sub(DETAILS_NEED).into()).max(1));
        let inside = canvas.frame(list, Tone::Border, Line::of(Tone::Heading, format!("Fixes {}", rows.len())));
        let line =
            |index: usize| rows.get(index).map(|row| row.line.clone().clip(inside.width.into())).unwrap_or_default();
        let scroll = canvas.list(list, self.scroll, rows.len(), Some(at), line);
        let mut page: Page = Page::new(Canvas::inside(rest).width);
        rows.get(at).iter().flat_map(|row| &row.about).for_each(|text| page.text(Tone::Plain, text));
        page.gap();
        page.text(Tone::Muted, "Nothing changes until you have seen the diff and typed the context's name.");
        canvas.panel(&mut rest, Line::of(Tone::Heading, "This one"), &page);
        scroll.into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }
}
