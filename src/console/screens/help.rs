//! Every key, from the table, with those of the present screen first.

use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{Key, KeyAction, KeyGroup, TABLE};
use crate::console::panes::wording::{DANGER, GOOD, INFO, UNKNOWN, WARNING, signed};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, flow};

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
        let side = beside(&mut area).filter(|side| side.height >= 50);
        if side.is_none() {
            area.width = canvas.buffer.area.width;
        }
        let mut page = Page::new(canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "Help: keys")).width);
        section(facts, self.first, &mut page);
        section(facts, KeyGroup::Everywhere, &mut page);
        signs(&mut page);
        match side {
            Some(side) => {
                let mut rest = Page::new(canvas.frame(side, Tone::Border, Line::of(Tone::Heading, "Elsewhere")).width);
                for group in others {
                    section(
                        facts,
                        group,
                        if rest.len() + 14 < usize::from(side.height) { &mut rest } else { &mut page },
                    );
                }
                canvas.excerpt(side, &rest);
            }
            None => others.for_each(|group| section(facts, group, &mut page)),
        }
        canvas.page(area, self.scroll, &page).into()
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
