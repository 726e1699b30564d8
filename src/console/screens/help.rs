//! Every key, from the table, with those of the present screen first.

use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{Key, KeyAction, KeyGroup, TABLE};
use crate::console::panes::wording::{DANGER, GOOD, INFO, UNKNOWN, WARNING, signed};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, flow, take_box};

const KEYS_WIDTH: usize = 25;

pub struct Help {
    first: KeyGroup,
    scroll: Scroll,
}

impl Help {
    pub fn new(first: KeyGroup) -> Self {
        Self { first, scroll: Scroll::default() }
    }
}

impl Screen for Help {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        None
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        vec![KeyAction::Up.shown("scroll")]
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        self.scroll.slide(action);
        Vec::new()
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let others = KeyGroup::ALL.iter().copied().filter(|group| ![self.first, KeyGroup::Everywhere].contains(group));
        let side = beside(&mut area);
        let (mut page, mut rest) =
            (Page::new(Canvas::inside(area).width), Page::new(Canvas::inside(side.unwrap_or(area)).width));
        if let Some(input) = &facts.view.snapshot.input {
            page.heading("Input");
            input.lines().for_each(|line| page.hanging(Line::default().pad(2), Tone::Plain, line));
        }
        section(facts, self.first, &mut page);
        section(facts, KeyGroup::Everywhere, &mut page);
        signs(&mut page);
        for group in others {
            let is_beside = side.is_some() && rest.len() <= page.len();
            section(facts, group, if is_beside { &mut rest } else { &mut page });
        }
        // The columns scroll as one.
        let rows = page.len().max(rest.len());
        let mut column = |mut area: Rect, title, page: &Page| {
            let place = take_box(&mut area, rows);
            canvas.frame(place, Tone::Border, Line::of(Tone::Heading, title));
            canvas.list(place, self.scroll, rows, None, |index| page.get(index))
        };
        let _ = side.map(|side| column(side, "Elsewhere", &rest));
        column(area, "Help: keys", &page).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }
}

fn section(facts: &Facts, group: KeyGroup, page: &mut Page) {
    page.heading(group.title());
    for entry in TABLE.iter().filter(|entry| entry.groups.contains(&group)) {
        let keys = Vec::from_iter(facts.options.settings.keys.keys(entry.action).iter().map(Key::to_string)).join(" ");
        page.hanging(Line::of(Tone::Accent, format!("  {keys} ")).pad(KEYS_WIDTH), Tone::Plain, entry.help);
    }
}

fn signs(page: &mut Page) {
    page.heading("Signs");
    let signs = [(DANGER, "blocker"), (WARNING, "warning"), (UNKNOWN, "unknown"), (INFO, "info"), (GOOD, "well")];
    let signs = signs.map(|(sign, word)| signed(sign, word)).into_iter().chain([Line::of(Tone::Plain, "×8 restarts")]);
    page.extend(flow(signs, page.width.saturating_sub(2)).into_iter().map(|line| Line::default().pad(2).join(line)));
}
