//! The pane of failing system pods.

use ratatui::layout::Rect;

use crate::checks::FailingPod;
use crate::console::facts::Facts;
use crate::console::panes::wording::{self, DANGER, GOOD, UNKNOWN, signed};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, cells, flow, shorten, take_bottom};

/// A pod's name and state, then its last exit and the line that tells why.
fn pod_lines(facts: &Facts, failing: &FailingPod, room: usize) -> Vec<Line> {
    let room = room.saturating_sub(2);
    let exit = failing.failure.last_exit.as_ref().map(|exit| {
        let cause = Some(&exit.reason).filter(|reason| !reason.is_empty() && **reason != "Error");
        let cause = cause.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let when = exit.finished_at.map(|then| format!(", {}", wording::ago(then, facts.now))).unwrap_or_default();
        Line::of(Tone::Muted, format!("exit {}{cause}{when}", exit.exit_code))
    });
    let mut pieces = [
        Some(Line::of(Tone::Heading, shorten(&failing.pod.to_string(), room))),
        Some(Line::of(Tone::Plain, failing.node.as_deref().unwrap_or("on no node"))),
        Some(Line::of(Tone::Danger, wording::failure(failing))),
        exit,
        failing.only_on.as_ref().map(|version| Line::of(Tone::Warning, format!("only on {version}"))),
    ];
    // Where a long node name would push the state off the first line, the state goes first.
    if pieces.iter().take(3).flatten().map(|piece| piece.width() + 2).sum::<usize>() > room + 2 {
        pieces.swap(1, 2);
    }
    let mut page: Page = Page::new(room);
    page.extend(flow(pieces.into_iter().flatten(), room));
    let most = page.len() + 2;
    page.text(Tone::Plain, failing.error_line.as_ref().unwrap_or(&failing.failure.message));
    let leads = std::iter::once(signed(DANGER, "")).chain(std::iter::repeat(Line::default().pad(2)));
    leads.zip(page.into_lines()).take(most).map(|(lead, line)| lead.join(line)).collect()
}

/// Takes at most so many rows from the foot of `area`, and returns where its list then stands.
pub fn draw(
    facts: &Facts,
    canvas: &mut Canvas,
    area: &mut Rect,
    most: u16,
    pods: &[&FailingPod],
    at: Option<usize>,
    mut scroll: Scroll,
) -> Scroll {
    let room = usize::from(Canvas::inside(*area).width);
    let most = usize::from(most.saturating_sub(2)).max(1);
    let unread = wording::unchecked(&facts.view);
    let whole = |pod: &&FailingPod| pod_lines(facts, pod, room);
    let mut blocks: Vec<Vec<Line>> = pods.iter().take(most + 1).map(whole).collect();
    let mut window = 0..pods.len();
    // Where they do not all fit, each has its first line, and the cursor's has all of its own.
    if blocks.iter().map(Vec::len).sum::<usize>() > most {
        let open = at.unwrap_or(0);
        let extra = pods.get(open).map_or(0, |pod| whole(pod).len() - 1);
        scroll = scroll.fitted(pods.len(), most.saturating_sub(extra).max(1), Some(open));
        window = scroll.rows();
        let block = |index| {
            whole(pods.get(index)?).into_iter().take(if index == open { most } else { 1 }).collect::<Vec<_>>().into()
        };
        blocks = window.clone().filter_map(block).collect();
    }
    if pods.is_empty() {
        blocks = vec![vec![match &unread {
            Some(why) => signed(UNKNOWN, format!("Unknown: {why}.")),
            None if facts.view.diagnosis.failing_pods.is_empty() => signed(GOOD, "None."),
            None => Line::of(Tone::Muted, "None matches the filter."),
        }]];
    }
    let height = blocks.iter().map(Vec::len).sum::<usize>().min(most);
    let place = take_bottom(area, cells(height + 2));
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
