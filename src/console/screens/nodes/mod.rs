//! The Nodes screen: nodes by role and version, and the system pods that fail.

mod lines;
mod pods;

use std::collections::BTreeMap;

use ratatui::layout::Rect;

use super::details::{self, Subject};
use super::words::{self, UNKNOWN};
use super::{Offer, logs, progress};
use crate::checks::FailingPod;
use crate::console::app::App;
use crate::console::fleet::{Group, Member, Trouble};
use crate::console::keys::Action;
use crate::console::prompt::Prompt;
use crate::console::sieve::Sieve;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Page, Scroll, beside, cells};
use crate::model::text::count;
use crate::model::{Key, Kind, Role, Text};

/// A larger group starts with only its troubled nodes in sight, unless the screen has room for every node.
const SMALL_GROUP: usize = 5;
/// For the header, the footer, the borders and a few failing pods.
const OTHER_ROWS: usize = 14;

#[derive(Default)]
pub struct State {
    pub filter: Sieve,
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
    fn is(&self, object: &Object) -> bool {
        match (self, object) {
            (Self::Node(_, member), Object::Node(name)) => member.name == *name,
            (Self::Pod(failing), Object::Pod(key)) => failing.pod == *key,
            (Self::Group(..) | Self::Rest(..), _) => self.object() == *object,
            _ => false,
        }
    }

    fn object(&self) -> Object {
        match self {
            Self::Group(group, _) => Object::Group(group.role, group.reported.clone()),
            Self::Rest(group, _) => Object::Rest(group.role, group.reported.clone()),
            Self::Node(_, member) => Object::Node(member.name.clone()),
            Self::Pod(failing) => Object::Pod(failing.pod.clone()),
        }
    }
}

/// The nodes' rows and then the pods', and the cursor's place among them.
fn rows(app: &App) -> (Vec<Row<'_>>, usize) {
    let state = &app.nodes;
    let (groups, mut rows) = (&app.digest.fleet.groups, Vec::new());
    let all_fit = app.view.snapshot.nodes.len() + groups.len() + OTHER_ROWS <= usize::from(app.size.height);
    for group in groups {
        let choice = state.unfolded.get(&(group.role, group.reported.clone()));
        let members = group.members.iter();
        let shown: Vec<&Member> = match choice {
            _ if state.filter.is_on() => members.filter(|member| state.filter.passes(&member.text)).collect(),
            Some(false) => Vec::new(),
            None if group.members.len() > SMALL_GROUP && !all_fit => {
                members.take_while(|m| m.trouble != Trouble::None).collect()
            }
            _ => members.collect(),
        };
        if shown.is_empty() && state.filter.is_on() {
            continue;
        }
        rows.push(Row::Group(group, !shown.is_empty()));
        rows.extend(shown.iter().map(|member| Row::Node(group, member)));
        if !state.filter.is_on() && (1..group.members.len()).contains(&shown.len()) {
            rows.push(Row::Rest(group, group.members.len() - shown.len()));
        }
    }
    let pods = state.filter.sift(&app.view.diagnosis.failing_pods, &app.digest.index.failing_pods);
    rows.extend(pods.map(Row::Pod));
    let at = state.cursor.find(&rows, |row, object| row.is(object));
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
    if app.nodes.filter.is_on() {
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
        (Action::Filter, _) => return app.prompt = Some(Prompt::filter(app.nodes.filter.typed())),
        (Action::Back, _) => return app.nodes.filter = Sieve::default(),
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
    let spare = area.height.saturating_sub(cells(nodes.len() + 2));
    let most = spare.max(area.height / 2);
    pods::draw(app, canvas, &mut area, most, &pods, at.checked_sub(nodes.len()));

    let snapshot = &app.view.snapshot;
    let title = Line::of(Tone::Heading, format!("Nodes {}", snapshot.nodes.len()));
    let inside = canvas.frame(area, Tone::Border, words::filtered(title, &app.nodes.filter));
    let versions = app.digest.fleet.groups.iter().map(|group| group.reported.len()).max().unwrap_or(0);
    let line = |index: usize| match nodes.get(index) {
        Some(Row::Group(group, is_open)) => lines::group(app, group, *is_open, versions),
        Some(Row::Node(_, member)) => lines::node(app, member, inside.width.into()),
        Some(Row::Rest(_, hidden)) => Line::of(Tone::Muted, format!("    and {}", count(*hidden, "healthy node"))),
        _ => Line::default(),
    };
    canvas.list(area, &app.nodes.scroll, nodes.len(), Some(at).filter(|at| *at < nodes.len()), line);
    if nodes.is_empty() {
        let mut page: Page = Page::new(inside.width);
        match words::unread(snapshot, Kind::Node) {
            Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
            None if !app.nodes.filter.is_on() => page.text(Tone::Muted, "This cluster has no nodes."),
            None => page.text(Tone::Muted, "No node matches the filter."),
        }
        canvas.excerpt(area, &page);
    }
}
