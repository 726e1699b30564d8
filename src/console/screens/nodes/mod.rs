//! The Nodes screen: nodes by role and version, and the system pods that fail.

mod lines;
mod pods;

use std::collections::BTreeMap;

use ratatui::layout::Rect;

use super::{details, logs};
use crate::checks::FailingPod;
use crate::console::facts::Facts;
use crate::console::filter::Filter;
use crate::console::fleet::{FleetNode, Group, NodeHealth};
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::subject::Subject;
use crate::console::panes::wording::{self, UNKNOWN};
use crate::console::panes::{finding, progress, subject_page};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Page, Scroll, beside, cells};
use crate::model::text::count;
use crate::model::{Key, Kind, Role, Text};

/// A larger group starts with only its troubled nodes in sight, unless the screen has room for every node.
const SMALL_GROUP: usize = 5;
/// For the header, the footer, the borders and a few failing pods.
const OTHER_ROWS: usize = 14;
const NO_FAILING_POD: &str = "No system pod fails here. A node's details lead to the log of each of its pods.";

#[derive(Default)]
pub struct NodesScreen {
    filter: Filter,
    /// The groups that the operator has opened or closed.
    unfolded: BTreeMap<(Role, Text), bool>,
    cursor: Cursor<RowId>,
    scroll: Scroll,
    pod_scroll: Scroll,
}

#[derive(PartialEq)]
enum RowId {
    Group(Role, Text),
    Rest(Role, Text),
    Node(Text),
    Pod(Key),
}

#[derive(Clone, Copy)]
enum Row<'a> {
    /// With whether any of its nodes are in sight.
    Group(&'a Group, bool),
    Node(&'a Group, &'a FleetNode),
    /// Stands for this many healthy nodes.
    Rest(&'a Group, usize),
    Pod(&'a FailingPod),
}

impl Row<'_> {
    fn is(&self, object: &RowId) -> bool {
        match (self, object) {
            (Self::Node(_, member), RowId::Node(name)) => member.name == *name,
            (Self::Pod(failing), RowId::Pod(key)) => failing.pod == *key,
            (Self::Group(..) | Self::Rest(..), _) => self.object() == *object,
            _ => false,
        }
    }

    fn object(&self) -> RowId {
        match self {
            Self::Group(group, _) => RowId::Group(group.role, group.reported.clone()),
            Self::Rest(group, _) => RowId::Rest(group.role, group.reported.clone()),
            Self::Node(_, member) => RowId::Node(member.name.clone()),
            Self::Pod(failing) => RowId::Pod(failing.pod.clone()),
        }
    }
}

impl NodesScreen {
    /// The nodes' rows and then the pods', and the cursor's place among them.
    fn rows<'a>(&self, facts: &'a Facts) -> (Vec<Row<'a>>, usize) {
        let groups = &facts.derived.fleet.groups;
        let mut rows = Vec::new();
        let all_fit = facts.view.snapshot.nodes.len() + groups.len() + OTHER_ROWS <= usize::from(facts.size.height);
        for group in groups {
            let choice = self.unfolded.get(&(group.role, group.reported.clone()));
            let members = group.members.iter();
            let shown: Vec<&FleetNode> = match choice {
                _ if self.filter.is_on() => members.filter(|member| self.filter.passes(&member.text)).collect(),
                Some(false) => Vec::new(),
                None if group.members.len() > SMALL_GROUP && !all_fit => {
                    members.take_while(|m| m.trouble != NodeHealth::None).collect()
                }
                _ => members.collect(),
            };
            if shown.is_empty() && self.filter.is_on() {
                continue;
            }
            rows.push(Row::Group(group, !shown.is_empty()));
            rows.extend(shown.iter().map(|member| Row::Node(group, member)));
            if !self.filter.is_on() && (1..group.members.len()).contains(&shown.len()) {
                rows.push(Row::Rest(group, group.members.len() - shown.len()));
            }
        }
        let pods = self.filter.apply(&facts.view.diagnosis.failing_pods, &facts.derived.index.failing_pods);
        rows.extend(pods.map(Row::Pod));
        let at = self.cursor.find(&rows, |row, object| row.is(object));
        (rows, at)
    }
}

fn first_pod(rows: &[Row]) -> usize {
    rows.partition_point(|row| !matches!(row, Row::Pod(_)))
}

/// The pod whose log tells most about a row.
fn failing_pod<'a>(facts: &'a Facts, row: Row<'a>) -> Option<&'a FailingPod> {
    let pods = &facts.view.diagnosis.failing_pods;
    match row {
        Row::Pod(failing) => Some(failing),
        Row::Node(_, member) => pods.get(member.failing_pod?),
        Row::Group(group, _) | Row::Rest(group, _) => {
            group.members.iter().find_map(|member| pods.get(member.failing_pod?)).or(pods.first())
        }
    }
}

impl Screen for NodesScreen {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Nodes)
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        let (rows, at) = self.rows(facts);
        let row = rows.get(at).copied();
        let open = match row {
            Some(Row::Group(_, true)) => "fold",
            Some(Row::Group(..) | Row::Rest(..)) => "unfold",
            _ => "details",
        };
        let mut offers = vec![KeyAction::Up.shown("move"), KeyAction::Open.shown(open)];
        let has_log = row.and_then(|row| failing_pod(facts, row)).is_some();
        offers.push(if has_log { KeyAction::Logs.shown("log") } else { KeyAction::Logs.hidden() });
        offers.push(KeyAction::Filter.shown("filter"));
        if self.filter.is_on() {
            offers.push(KeyAction::Back.shown("clear"));
        }
        offers.push(if facts.live_run().is_some() {
            KeyAction::Run.shown("the run")
        } else {
            KeyAction::Upgrade.shown("upgrade")
        });
        offers.extend([KeyAction::Switch, KeyAction::Fold, KeyAction::Unfold].map(KeyAction::hidden));
        offers
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        let (rows, at) = self.rows(facts);
        let row = rows.get(at).copied();
        let fold = match (action, row) {
            (KeyAction::Open, Some(Row::Group(group, is_open))) => Some((group, !is_open)),
            (KeyAction::Open | KeyAction::Unfold, Some(Row::Group(group, _) | Row::Rest(group, _))) => {
                Some((group, true))
            }
            (KeyAction::Fold, Some(Row::Group(group, _) | Row::Rest(group, _) | Row::Node(group, _))) => {
                Some((group, false))
            }
            _ => None,
        };
        if let Some((group, open)) = fold {
            let key = (group.role, group.reported.clone());
            self.cursor.put(at, (!open).then(|| RowId::Group(key.0, key.1.clone())));
            self.unfolded.insert(key, open);
            return Vec::new();
        }
        let to = match (action, row) {
            (KeyAction::Filter, _) => return vec![Intent::Prompt(PromptKind::Filter(self.filter.typed().into()))],
            (KeyAction::Back, _) => return vec![Intent::Filter(String::new())],
            (KeyAction::Open | KeyAction::Unfold, Some(Row::Node(_, member))) => {
                return details::open(facts, Subject::Node(member.name.clone()));
            }
            (KeyAction::Open | KeyAction::Unfold, Some(Row::Pod(failing))) => {
                return details::open(facts, Subject::Pod(failing.pod.clone()));
            }
            (KeyAction::Logs, Some(row)) => {
                return match failing_pod(facts, row).map(|failing| failing.pod.clone()) {
                    Some(pod) => logs::open(facts, &pod),
                    None => vec![Intent::say(NO_FAILING_POD)],
                };
            }
            (KeyAction::Switch, _) if at < first_pod(&rows) && first_pod(&rows) < rows.len() => first_pod(&rows),
            (KeyAction::Switch, _) => 0,
            _ => self.scroll.step(action, at, rows.len().saturating_sub(1)),
        };
        let object = rows.get(to).map(Row::object);
        self.cursor.put(to, object);
        Vec::new()
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let (rows, at) = self.rows(facts);
        let (nodes, pods) = rows.split_at(first_pod(&rows));
        if let Some(mut side) = beside(&mut area) {
            progress::draw_health_map(facts, canvas, &mut side);
            match rows.get(at) {
                Some(Row::Node(_, member)) => {
                    subject_page::preview(facts, &Subject::Node(member.name.clone()), canvas, side)
                }
                Some(Row::Pod(failing)) => {
                    subject_page::preview(facts, &Subject::Pod(failing.pod.clone()), canvas, side)
                }
                _ => finding::draw_all(facts, canvas, side),
            }
        }
        let pods: Vec<&FailingPod> = pods.iter().filter_map(|row| failing_pod(facts, *row)).collect();
        let spare = area.height.saturating_sub(cells(nodes.len() + 2));
        let most = spare.max(area.height / 2);
        let second_scroll =
            pods::draw(facts, canvas, &mut area, most, &pods, at.checked_sub(nodes.len()), self.pod_scroll);

        let snapshot = &facts.view.snapshot;
        let title = Line::of(Tone::Heading, format!("Nodes {}", snapshot.nodes.len()));
        let inside = canvas.frame(area, Tone::Border, wording::filtered(title, &self.filter));
        let versions = facts.derived.fleet.groups.iter().map(|group| group.reported.len()).max().unwrap_or(0);
        let line = |index: usize| match nodes.get(index) {
            Some(Row::Group(group, is_open)) => lines::group(facts, group, *is_open, versions),
            Some(Row::Node(_, member)) => lines::node(facts, member, inside.width.into()),
            Some(Row::Rest(_, hidden)) => Line::of(Tone::Muted, format!("    and {}", count(*hidden, "healthy node"))),
            _ => Line::default(),
        };
        let scroll = canvas.list(area, self.scroll, nodes.len(), Some(at).filter(|at| *at < nodes.len()), line);
        if nodes.is_empty() {
            let mut page: Page = Page::new(inside.width);
            match wording::unread(snapshot, Kind::Node) {
                Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
                None if !self.filter.is_on() => page.text(Tone::Muted, "This cluster has no nodes."),
                None => page.text(Tone::Muted, "No node matches the filter."),
            }
            canvas.excerpt(area, &page);
        }
        Drawn { scroll, second_scroll, ..Drawn::default() }
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
        self.pod_scroll = drawn.second_scroll;
    }

    fn filter(&mut self, text: &str) {
        self.filter = Filter::new(text);
    }
}
