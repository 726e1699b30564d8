//! The pane of failing system pods.

use ratatui::layout::Rect;

use crate::checks::FailingPod;
use crate::console::facts::Facts;
use crate::console::keys::KeyAction;
use crate::console::panes::wording::{self, DANGER, GOOD, UNKNOWN, hint, signed};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, flow, shorten, spaced, take_box};
use crate::model::text::count;

pub struct FailingPods<'a> {
    pub facts: &'a Facts,
    pub pods: Vec<&'a FailingPod>,
    /// The cursor's place among them.
    pub at: Option<usize>,
}

/// A pod's name and state, then its last exit and the line that tells why, in at most so many rows.
fn pod_lines(facts: &Facts, failing: &FailingPod, room: usize, most: usize) -> Vec<Line> {
    let room = room.saturating_sub(2);
    let exit = failing.failure.last_exit.as_ref().map(|exit| {
        let cause = Some(&exit.reason).filter(|reason| !reason.is_empty() && **reason != "Error");
        let cause = cause.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let when = exit.finished_at.map(|then| format!(", {}", wording::ago(then, facts.now))).unwrap_or_default();
        Line::of(Tone::Muted, format!("exit {}{cause}{when}", exit.exit_code))
    });
    let node = failing.node.as_ref().map_or("on no node".into(), |node| facts.node_name(node, room / 3));
    let mut pieces = [
        Some(Line::of(Tone::Heading, shorten(&failing.pod.to_string(), room))),
        Some(Line::of(Tone::Plain, node)),
        Some(Line::of(Tone::Danger, wording::failure(&failing.failure))),
        exit,
        failing.only_on.as_ref().map(|version| Line::of(Tone::Warning, format!("only on {version}"))),
    ];
    // Where a long node name would push the state off the first line, the state goes first.
    if pieces.iter().take(3).flatten().map(|piece| piece.width() + 2).sum::<usize>() > room + 2 {
        pieces.swap(1, 2);
    }
    let mut cause: Page = Page::new(room);
    cause.text(Tone::Plain, failing.error_line.as_ref().unwrap_or(&failing.failure.message));
    // The cause matters more than the exit status.
    let mut page: Page = Page::new(room);
    page.extend(flow(pieces.into_iter().flatten(), room).into_iter().take(most.saturating_sub(cause.len()).max(1)));
    if most > 1 {
        page.lines.append(&mut cause.lines);
        page.cut_to(most);
    }
    let leads = std::iter::once(signed(DANGER, "")).chain(std::iter::repeat(Line::default().pad(2)));
    leads.zip(page.into_lines()).map(|(lead, line)| lead.join(line)).collect()
}

impl FailingPods<'_> {
    /// The rows that would show all of them, if that is no more than `most`.
    pub fn rows_needed(&self, room: usize, most: usize) -> usize {
        let rows = self.pods.iter().take(most + 1).map(|pod| pod_lines(self.facts, pod, room, usize::MAX).len());
        rows.sum::<usize>().max(1)
    }

    /// For where a node's preview has their room.
    pub fn reminder(&self) -> Option<Line> {
        let pods = signed(DANGER, count(self.pods.len(), "failing system pod"));
        self.pods.first().map(|_| spaced([pods, hint(&self.facts.key(KeyAction::Switch), "to them")]))
    }

    /// Takes its room from the top of `area`, and returns where its list then stands.
    pub fn draw(&self, canvas: &mut Canvas, area: &mut Rect, mut scroll: Scroll) -> Scroll {
        let Self { facts, pods, at } = self;
        let (room, most) = (usize::from(Canvas::inside(*area).width), usize::from(Canvas::inside(*area).height));
        if most == 0 {
            return scroll;
        }
        let unread = wording::unchecked(&facts.view);
        let all_fit = self.rows_needed(room, most) <= most;
        // Where they do not all fit, each has its first line, and the cursor's has all of its own.
        let open = at.unwrap_or(0);
        let lines = |index: usize| {
            let rows = if all_fit || index == open { most } else { 1 };
            pods.get(index).map(|pod| pod_lines(facts, pod, room, rows)).unwrap_or_default()
        };
        let extra = if all_fit { 0 } else { lines(open).len().saturating_sub(1) };
        scroll = scroll.fitted(pods.len(), most - extra, Some(open));
        let window = scroll.rows();
        let mut blocks: Vec<Vec<Line>> = window.clone().map(lines).collect();
        if pods.is_empty() {
            blocks = vec![vec![match &unread {
                Some(why) => signed(UNKNOWN, format!("Unknown: {why}.")),
                None if facts.view.diagnosis.failing_pods.is_empty() => signed(GOOD, "None."),
                None => Line::of(Tone::Muted, "None matches the filter."),
            }]];
        }
        let place = take_box(area, blocks.iter().map(Vec::len).sum());
        let mut title = Line::of(Tone::Heading, "Failing system pods");
        if !pods.is_empty() {
            title = title.then(Tone::Danger, format!(" {}", facts.view.diagnosis.failing_pods.len()));
            title = title.muted(unread.map(|why| format!("  {why}")).unwrap_or_default());
        }
        let inside = canvas.frame(place, Tone::Border, title);
        let cursor = at.map(|at| blocks.iter().take(at.saturating_sub(window.start)).map(Vec::len).sum());
        canvas.lines(inside, blocks.into_iter().flatten());
        if let Some(row) = cursor.filter(|_| !pods.is_empty()) {
            canvas.select(place, row);
        }
        canvas.overflow(place, window.start, pods.len() - window.end);
        scroll
    }
}
