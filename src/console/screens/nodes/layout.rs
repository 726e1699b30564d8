//! Where the Nodes screen's panes go. Each takes the height that it needs, and what follows the cursor lies right
//! below the list.

use ratatui::layout::{Margin, Rect};

use super::lines::Lines;
use super::pods::FailingPods;
use super::rows::Row;
use crate::console::facts::Facts;
use crate::console::panes::subject::Subject;
use crate::console::panes::wording::{self, UNKNOWN};
use crate::console::panes::{finding, fleet_map, node, subject_page, versions};
use crate::console::screen::Drawn;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, cells, is_wide, take_box, take_top};
use crate::model::Kind;

/// On a lower screen the grid has no box, and on one lower than the second it has no room at all.
const ROOM_FOR_A_BOX: u16 = 30;
const ROOM_FOR_THE_GRID: u16 = 14;
/// What a long list leaves to the panes below it, on a wide screen.
const BELOW_THE_LIST: u16 = 18;

/// The header, the tabs, the footer and the list's own box.
const AROUND_THE_LIST: u16 = 5;

/// What the panes below the list need on a narrow screen, while the cursor is on no node.
fn below_the_list(pods: &FailingPods, inside: Rect) -> u16 {
    // A large fleet's map tells more than the few rows of the list that it costs.
    let map = if pods.facts.view.snapshot.nodes.len() > usize::from(pods.facts.size.height) { 3 } else { 0 };
    cells(pods.rows_needed(inside.width.into(), inside.height.into()) + 2 + map)
}

/// How many rows the list has room for. It does not depend on the cursor, so that no row moves as that does.
pub fn list_rows(facts: &Facts) -> usize {
    let (area, body) = (facts.area(), facts.size.height.saturating_sub(3));
    let others = if is_wide(area.width) && body >= ROOM_FOR_A_BOX {
        (body / 5).max(6) + BELOW_THE_LIST.min(body / 2)
    } else {
        let pods = facts.view.diagnosis.failing_pods.iter().take(body.into()).collect();
        let grid = if body >= ROOM_FOR_A_BOX { 6 } else { 4 };
        grid + below_the_list(&FailingPods { facts, pods, at: None }, Canvas::inside(area)).min(body / 2)
    };
    area.height.saturating_sub(AROUND_THE_LIST + others).into()
}

pub struct Panes<'a> {
    pub lines: Lines<'a>,
    pub title: Line,
    pub hints: Vec<Line>,
    pub nodes: &'a [Row<'a>],
    /// The cursor's place among them.
    pub at: Option<usize>,
    pub pods: FailingPods<'a>,
    pub preview: Option<Subject>,
    pub scroll: Scroll,
    pub pod_scroll: Scroll,
}

impl Panes<'_> {
    fn facts(&self) -> &Facts {
        self.lines.facts
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) -> Drawn {
        let (scroll, second_scroll) = if is_wide(area.width) && area.height >= ROOM_FOR_A_BOX {
            self.wide(canvas, area)
        } else {
            self.narrow(canvas, area)
        };
        Drawn { scroll, second_scroll, ..Drawn::default() }
    }

    fn grid(&self, canvas: &mut Canvas, area: &mut Rect) {
        let grid = versions::grid(self.facts(), Canvas::inside(*area).width);
        if area.height >= ROOM_FOR_A_BOX {
            canvas.panel(area, Line::of(Tone::Heading, "Versions, and the skew that they use"), &grid);
        } else if area.height >= ROOM_FOR_THE_GRID {
            canvas.lines(take_top(area, grid.height()).inner(Margin::new(2, 0)), grid.into_lines());
        }
    }

    fn map(&self, canvas: &mut Canvas, area: &mut Rect) {
        let inside = Canvas::inside(*area);
        let page = |rows: u16| fleet_map::page(self.facts(), self.lines.listing.grouping, inside.width, rows.into());
        // A legend that is too long for the title takes a row of its own.
        let (title, page) = Some(page(inside.height))
            .filter(|(_, page)| page.height() <= inside.height)
            .unwrap_or_else(|| page(inside.height.saturating_sub(1)));
        canvas.panel(area, title, &page);
    }

    /// It leaves `below` rows, or about half of all where that is less.
    fn list(&self, canvas: &mut Canvas, area: &mut Rect, below: u16) -> Scroll {
        let most = area.height - below.min(area.height * 3 / 5);
        let place = take_box(area, self.nodes.len().max(1).min(usize::from(most.saturating_sub(2)).max(1)));
        let inside = canvas.frame(place, Tone::Border, self.title.clone());
        canvas.edge_hints(place, self.hints.iter().cloned());
        if self.nodes.is_empty() {
            let mut page: Page = Page::new(inside.width);
            match wording::unread(&self.facts().view.snapshot, Kind::Node) {
                Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
                None if self.lines.listing.filter.is_on() => page.text(Tone::Muted, "No node matches the filter."),
                None => page.text(Tone::Muted, "This cluster has no nodes."),
            }
            canvas.excerpt(place, &page);
        }
        let line = |index: usize| self.nodes.get(index).map(|row| self.lines.of(*row)).unwrap_or_default();
        canvas.list(place, self.scroll, self.nodes.len(), self.at, line)
    }

    fn wide(&self, canvas: &mut Canvas, mut area: Rect) -> (Scroll, Scroll) {
        let mut left = Rect { width: (area.width / 2).min(86), ..area };
        let mut right =
            Rect { x: left.right(), width: area.width - left.width, height: (area.height / 5).max(6), ..area };
        self.grid(canvas, &mut left);
        self.map(canvas, &mut right);
        let band = left.y.max(right.y) - area.y;
        take_top(&mut area, band);

        let scroll = self.list(canvas, &mut area, BELOW_THE_LIST);
        let mut side = beside(&mut area).unwrap_or_default();
        match &self.preview {
            Some(subject) => subject_page::preview(self.facts(), subject, canvas, &mut area),
            None => finding::draw_all(self.facts(), canvas, &mut area),
        }
        let pod_scroll = self.pods.draw(canvas, &mut side, self.pod_scroll);
        if self.preview.is_some() {
            finding::draw_all(self.facts(), canvas, &mut side);
        }
        (scroll, pod_scroll)
    }

    fn narrow(&self, canvas: &mut Canvas, mut area: Rect) -> (Scroll, Scroll) {
        self.grid(canvas, &mut area);
        let inside = Canvas::inside(area);
        let pods_need = cells(self.pods.rows_needed(inside.width.into(), inside.height.into()) + 2);
        let node = match self.at.and_then(|at| self.nodes.get(at)) {
            Some(Row::Node(_, member)) => self.facts().view.snapshot.node(&member.name),
            _ => None,
        };
        let mut preview = Page::new(inside.width);
        node.inspect(|node| node::preview(self.facts(), node, &mut preview));
        let below = match node {
            Some(_) => preview.height().max(6) + 2,
            // Where the list would be cut all the same, the map must get its whole room or none.
            None => {
                Some(below_the_list(&self.pods, inside)).filter(|all| *all <= area.height * 3 / 5).unwrap_or(pods_need)
            }
        };
        let scroll = self.list(canvas, &mut area, below);

        let mut pod_scroll = self.pod_scroll;
        let has_room_for_pods = node.is_none() || preview.height() + 2 + pods_need.min(5) <= area.height;
        if let Some(node) = node {
            let top = area;
            canvas.panel(&mut area, node::title(self.facts(), node.name(), preview.width), &preview);
            let place = Rect { height: area.y - top.y, ..top };
            canvas.edge_hints(place, self.pods.reminder().filter(|_| !has_room_for_pods));
        }
        if has_room_for_pods {
            pod_scroll = self.pods.draw(canvas, &mut area, pod_scroll);
        }
        self.map(canvas, &mut area);
        (scroll, pod_scroll)
    }
}
