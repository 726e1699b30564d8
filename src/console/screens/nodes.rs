//! The Nodes screen: nodes by role and version, and the system pods that fail.

use std::collections::BTreeMap;

use ratatui::layout::Rect;

use super::details::{self, Subject};
use super::words::{self, DANGER, GOOD, UNKNOWN, WARNING, signed};
use super::{Offer, logs, node_page, progress};
use crate::checks::FailingPod;
use crate::console::app::App;
use crate::console::fleet::{Group, Member, Trouble, pressures};
use crate::console::keys::Action;
use crate::console::prompt::Prompt;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Page, Scroll, beside, flow, shorten, take_bottom};
use crate::model::text::count;
use crate::model::{Key, Kind, Role, Text};

/// A larger group starts with only its troubled nodes in sight.
const SMALL_GROUP: usize = 5;

#[derive(Default)]
pub struct State {
    pub filter: String,
    /// The groups that the operator has opened or closed.
    unfolded: BTreeMap<(Role, Text), bool>,
    cursor: Cursor<Object>,
    scroll: Scroll,
    pod_scroll: Scroll,
}

#[derive(PartialEq)]
enum Object {
    Group(Role, Text),
    Rest(Role, Text),
    Node(Text),
    Pod(Key),
}

#[derive(Clone, Copy)]
enum Row<'a> {
    /// With whether any of its nodes are in sight.
    Group(&'a Group, bool),
    Node(&'a Group, &'a Member),
    /// Stands for this many healthy nodes.
    Rest(&'a Group, usize),
    Pod(&'a FailingPod),
}

impl Row<'_> {
    fn object(&self) -> Object {
        match self {
            Self::Group(group, _) => Object::Group(group.role, group.reported.clone()),
            Self::Rest(group, _) => Object::Rest(group.role, group.reported.clone()),
            Self::Node(_, member) => Object::Node(member.name.clone()),
            Self::Pod(failing) => Object::Pod(failing.pod.clone()),
        }
    }
}

fn passes(app: &App, group: &Group, member: &Member) -> bool {
    let Some(node) = app.view.snapshot.node(&member.name) else { return false };
    let (role, zone) = (group.role.to_string(), node.zone().map_or("", Text::as_str));
    let (ready, cordon) =
        (if node.is_ready() { "" } else { "notready" }, if node.is_cordoned() { "cordoned" } else { "" });
    words::matches(&app.nodes.filter, &[&member.name, &role, &group.reported, zone, ready, cordon])
}

/// The nodes' rows and then the pods', and the cursor's place among them.
fn rows(app: &App) -> (Vec<Row<'_>>, usize) {
    let state = &app.nodes;
    let mut rows = Vec::new();
    for group in &app.fleet.groups {
        let choice = state.unfolded.get(&(group.role, group.reported.clone()));
        let members = group.members.iter();
        let shown: Vec<&Member> = match choice {
            _ if !state.filter.is_empty() => members.filter(|member| passes(app, group, member)).collect(),
            Some(false) => Vec::new(),
            None if group.members.len() > SMALL_GROUP => members.take_while(|m| m.trouble != Trouble::None).collect(),
            _ => members.collect(),
        };
        if shown.is_empty() && !state.filter.is_empty() {
            continue;
        }
        rows.push(Row::Group(group, !shown.is_empty()));
        rows.extend(shown.iter().map(|member| Row::Node(group, member)));
        if state.filter.is_empty() && (1..group.members.len()).contains(&shown.len()) {
            rows.push(Row::Rest(group, group.members.len() - shown.len()));
        }
    }
    let pods = app.view.diagnosis.failing_pods.iter().filter(|failing| {
        let node = failing.node.as_deref().unwrap_or_default();
        words::matches(&state.filter, &[&failing.pod.namespace, &failing.pod.name, node, &failing.failure.reason])
    });
    rows.extend(pods.map(Row::Pod));
    let at = state.cursor.find(&rows, |row, object| row.object() == *object);
    (rows, at)
}

fn first_pod(rows: &[Row]) -> usize {
    rows.partition_point(|row| !matches!(row, Row::Pod(_)))
}

/// The pod whose log tells most about a row.
fn failing_pod<'a>(app: &'a App, row: Row<'a>) -> Option<&'a FailingPod> {
    let pods = &app.view.diagnosis.failing_pods;
    match row {
        Row::Pod(failing) => Some(failing),
        Row::Node(_, member) => pods.get(member.failing_pod?),
        Row::Group(group, _) | Row::Rest(group, _) => {
            group.members.iter().find_map(|member| pods.get(member.failing_pod?)).or(pods.first())
        }
    }
}

pub fn offers(app: &App) -> Vec<Offer> {
    let (rows, at) = rows(app);
    let row = rows.get(at).copied();
    let open = match row {
        Some(Row::Group(_, true)) => "fold",
        Some(Row::Group(..) | Row::Rest(..)) => "unfold",
        _ => "details",
    };
    let mut offers = vec![Action::Up.shown("move"), Action::Open.shown(open)];
    let has_log = row.and_then(|row| failing_pod(app, row)).is_some();
    offers.push(if has_log { Action::Logs.shown("log") } else { Action::Logs.hidden() });
    offers.push(Action::Filter.shown("filter"));
    if !app.nodes.filter.is_empty() {
        offers.push(Action::Back.shown("clear"));
    }
    offers.push(if app.live_run().is_some() { Action::Run.shown("the run") } else { Action::Upgrade.shown("upgrade") });
    offers.extend([Action::Switch, Action::Fold, Action::Unfold].map(Action::hidden));
    offers
}

pub fn act(app: &mut App, action: Action) {
    let (rows, at) = rows(app);
    let row = rows.get(at).copied();
    let fold = match (action, row) {
        (Action::Open, Some(Row::Group(group, is_open))) => Some((group, !is_open)),
        (Action::Open | Action::Unfold, Some(Row::Group(group, _) | Row::Rest(group, _))) => Some((group, true)),
        (Action::Fold, Some(Row::Group(group, _) | Row::Rest(group, _) | Row::Node(group, _))) => Some((group, false)),
        _ => None,
    };
    if let Some((group, open)) = fold {
        let key = (group.role, group.reported.clone());
        app.nodes.cursor.put(at, (!open).then(|| Object::Group(key.0, key.1.clone())));
        app.nodes.unfolded.insert(key, open);
        return;
    }
    let to = match (action, row) {
        (Action::Filter, _) => return app.prompt = Some(Prompt::filter(&app.nodes.filter)),
        (Action::Back, _) => return app.nodes.filter.clear(),
        (Action::Open | Action::Unfold, Some(Row::Node(_, member))) => {
            return details::open(app, Subject::Node(member.name.clone()));
        }
        (Action::Open | Action::Unfold, Some(Row::Pod(failing))) => {
            return details::open(app, Subject::Pod(failing.pod.clone()));
        }
        (Action::Logs, Some(row)) => {
            return match failing_pod(app, row).map(|failing| failing.pod.clone()) {
                Some(pod) => logs::open(app, &pod),
                None => app.say("No system pod fails here. A node's details lead to the log of each of its pods."),
            };
        }
        (Action::Switch, _) if at < first_pod(&rows) && first_pod(&rows) < rows.len() => first_pod(&rows),
        (Action::Switch, _) => 0,
        _ => app.nodes.scroll.step(action, at, rows.len().saturating_sub(1)),
    };
    let object = rows.get(to).map(Row::object);
    app.nodes.cursor.put(to, object);
}

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    let (rows, at) = rows(app);
    let (nodes, pods) = rows.split_at(first_pod(&rows));
    if let Some(mut side) = beside(&mut area) {
        progress::draw_health_map(app, canvas, &mut side);
        match rows.get(at) {
            Some(Row::Node(_, member)) => details::preview(app, &Subject::Node(member.name.clone()), canvas, side),
            Some(Row::Pod(failing)) => details::preview(app, &Subject::Pod(failing.pod.clone()), canvas, side),
            _ => super::findings::draw_digest(app, canvas, side),
        }
    }
    let pods: Vec<&FailingPod> = pods.iter().filter_map(|row| failing_pod(app, *row)).collect();
    let spare = area.height.saturating_sub(u16::try_from(nodes.len() + 2).unwrap_or(u16::MAX));
    let most = spare.max(area.height / 2);
    draw_pods(app, canvas, &mut area, most, &pods, at.checked_sub(nodes.len()));

    let snapshot = &app.view.snapshot;
    let title = Line::of(Tone::Heading, format!("Nodes {}", snapshot.nodes.len()));
    let inside = canvas.frame(area, Tone::Border, words::filtered(title, &app.nodes.filter));
    let versions = app.fleet.groups.iter().map(|group| group.reported.len()).max().unwrap_or(0);
    let line = |index: usize| match nodes.get(index) {
        Some(Row::Group(group, is_open)) => group_line(app, group, *is_open, versions),
        Some(Row::Node(_, member)) => node_line(app, member, inside.width.into()),
        Some(Row::Rest(_, hidden)) => Line::of(Tone::Muted, format!("    and {}", count(*hidden, "healthy node"))),
        _ => Line::default(),
    };
    canvas.list(area, &app.nodes.scroll, nodes.len(), Some(at).filter(|at| *at < nodes.len()), line);
    if nodes.is_empty() {
        let mut page: Page = Page::new(inside.width);
        match words::unread(snapshot, Kind::Node) {
            Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
            None if app.nodes.filter.is_empty() => page.text(Tone::Muted, "This cluster has no nodes."),
            None => page.text(Tone::Muted, "No node matches the filter."),
        }
        canvas.excerpt(area, &page);
    }
}

fn group_line(app: &App, group: &Group, is_open: bool, version_width: usize) -> Line {
    let (ready, all) = (group.ready, group.members.len());
    let digits = app.view.snapshot.nodes.len().to_string().len();
    let line = Line::of(Tone::Muted, if is_open { "▾ " } else { "▸ " })
        .then(Tone::Heading, format!("{:<13}  {:<version_width$}  ", group.role, group.reported))
        .then(if ready == all { Tone::Good } else { Tone::Danger }, format!("{ready:>digits$}/{all} ready"))
        .pad(version_width + 2 * digits + 28);
    let skew = match (group.skew, &group.version) {
        (Some(skew), _) => words::skew(skew),
        (None, None) => signed(UNKNOWN, "not a version"),
        (None, Some(_)) => signed(UNKNOWN, "skew unknown"),
    };
    let etcd = &app.fleet.etcd;
    let holds_etcd = || etcd.members.iter().any(|etcd| group.members.iter().any(|member| member.name == etcd.node));
    line.join(match etcd.tolerates() {
        _ if skew.width() > 0 || group.role == Role::Worker || !holds_etcd() => skew,
        _ if etcd.healthy() < etcd.quorum() => signed(DANGER, "etcd has no quorum"),
        0 if etcd.members.len() == 1 => Line::of(Tone::Muted, "etcd has one member"),
        0 => signed(WARNING, "etcd tolerates no loss"),
        1 => Line::of(Tone::Muted, "etcd tolerates 1 loss"),
        losses => Line::of(Tone::Muted, format!("etcd tolerates {losses} losses")),
    })
}

fn node_line(app: &App, member: &Member, room: usize) -> Line {
    let snapshot = &app.view.snapshot;
    let Some(node) = snapshot.node(&member.name) else { return Line::default() };
    let name_width = app.fleet.longest_name.min(room.saturating_sub(47).max(12));
    let pods = match snapshot.pods.is_complete() {
        true => snapshot.pods_on(&member.name).filter(|pod| !pod.is_finished()).count().to_string(),
        false => "?".into(),
    };
    let line = Line::of(Tone::Plain, format!("    {}", shorten(&member.name, name_width)))
        .pad(name_width + 6)
        .join(words::readiness(node))
        .pad(name_width + 14)
        .muted(format!("{pods:>4} {}", if pods == "1" { "pod " } else { "pods" }));
    let mut notes: Vec<Line> = node_page::cordon(node).into_iter().collect();
    notes.extend(pressures(node).map(|pressure| signed(WARNING, pressure)));
    if let Some(failing) = member.failing_pod.and_then(|at| app.view.diagnosis.failing_pods.get(at)) {
        let (failure, used) = (words::failure(failing), notes.iter().map(|note| note.width() + 2).sum::<usize>());
        notes.push(match room.saturating_sub(line.width() + used + failure.chars().count() + 5) {
            ..10 => signed(DANGER, failure),
            left => signed(DANGER, format!("{} {failure}", shorten(&failing.pod.name, left))),
        });
    }
    if notes.is_empty() {
        let zone = node.zone().filter(|zone| line.width() + 2 + zone.len() <= room);
        notes.extend(zone.map(|zone| Line::of(Tone::Muted, zone)));
    }
    notes.into_iter().fold(line, |line, note| line.plain("  ").join(note))
}

/// A pod's name and state, then its last exit and the line that tells why.
fn pod_lines(app: &App, failing: &FailingPod, room: usize) -> Vec<Line> {
    let room = room.saturating_sub(2);
    let exit = failing.failure.last_exit.as_ref().map(|exit| {
        let cause = Some(&exit.reason).filter(|reason| !reason.is_empty() && **reason != "Error");
        let cause = cause.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let when = exit.finished_at.map(|then| format!(", {}", words::ago(then, app.now))).unwrap_or_default();
        Line::of(Tone::Muted, format!("exit {}{cause}{when}", exit.exit_code))
    });
    let mut facts = [
        Some(Line::of(Tone::Heading, shorten(&failing.pod.to_string(), room))),
        Some(Line::of(Tone::Plain, failing.node.as_deref().unwrap_or("on no node"))),
        Some(Line::of(Tone::Danger, words::failure(failing))),
        exit,
        failing.only_on.as_ref().map(|version| Line::of(Tone::Warning, format!("only on {version}"))),
    ];
    // Where a long node name would push the state off the first line, the state goes first.
    if facts.iter().take(3).flatten().map(|fact| fact.width() + 2).sum::<usize>() > room + 2 {
        facts.swap(1, 2);
    }
    let mut page: Page = Page::new(room);
    page.extend(flow(facts.into_iter().flatten(), room));
    let most = page.len() + 2;
    page.text(Tone::Plain, failing.telling_line.as_ref().unwrap_or(&failing.failure.message));
    let leads = std::iter::once(signed(DANGER, "")).chain(std::iter::repeat(Line::default().pad(2)));
    leads.zip(page.lines).take(most).map(|(lead, (line, _))| lead.join(line)).collect()
}

fn draw_pods(app: &App, canvas: &mut Canvas, area: &mut Rect, most: u16, pods: &[&FailingPod], at: Option<usize>) {
    let (room, most) = (usize::from(Canvas::inside(*area).width), usize::from(most.saturating_sub(2)).max(1));
    let unread = words::unchecked(&app.view);
    let whole = |pod: &&FailingPod| pod_lines(app, pod, room);
    let mut blocks: Vec<Vec<Line>> = pods.iter().take(most + 1).map(whole).collect();
    let mut window = 0..pods.len();
    // Where they do not all fit, each has its first line, and the cursor's has all of its own.
    if blocks.iter().map(Vec::len).sum::<usize>() > most {
        let open = at.unwrap_or(0);
        let extra = pods.get(open).map_or(0, |pod| whole(pod).len() - 1);
        window = app.nodes.pod_scroll.window(pods.len(), most.saturating_sub(extra).max(1), Some(open));
        let block = |index| {
            whole(pods.get(index)?).into_iter().take(if index == open { most } else { 1 }).collect::<Vec<_>>().into()
        };
        blocks = window.clone().filter_map(block).collect();
    }
    if pods.is_empty() {
        blocks = vec![vec![match &unread {
            Some(why) => signed(UNKNOWN, format!("Unknown: {why}.")),
            None if app.view.diagnosis.failing_pods.is_empty() => signed(GOOD, "None."),
            None => Line::of(Tone::Muted, "None matches the filter."),
        }]];
    }
    let height = blocks.iter().map(Vec::len).sum::<usize>().min(most);
    let place = take_bottom(area, u16::try_from(height + 2).unwrap_or(u16::MAX));
    let mut title = Line::of(Tone::Heading, "Failing system pods");
    if !pods.is_empty() {
        title = title.then(Tone::Danger, format!(" {}", app.view.diagnosis.failing_pods.len()));
        title = title.muted(unread.map(|why| format!("  {why}")).unwrap_or_default());
    }
    let inside = canvas.frame(place, Tone::Border, title);
    let cursor = at.map(|at| blocks.iter().take(at.saturating_sub(window.start)).map(Vec::len).sum());
    canvas.lines(inside, blocks.into_iter().flatten());
    if let Some(row) = cursor.filter(|_| !pods.is_empty()) {
        canvas.select(place, row);
    }
    canvas.overflow(place, window.start, pods.len() - window.end);
}
