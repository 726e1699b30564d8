//! The Nodes screen: the versions, the nodes by role, pool or zone, and the system pods that fail.

mod layout;
mod lines;
mod pods;
mod rows;

use std::collections::BTreeSet;

use ratatui::layout::Rect;

use self::layout::Panes;
use self::lines::Lines;
use self::pods::FailingPods;
use self::rows::{Listing, Row, RowId};
use super::{details, logs};
use crate::console::derived::fleet::{Group, Grouping};
use crate::console::facts::Facts;
use crate::console::filter::Filter;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::lookups::Lookup;
use crate::console::panes::subject::Subject;
use crate::console::panes::{node, wording};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Scroll};
use crate::model::{Key, Role, Text};
use crate::run::{Amendment, Command};

const NO_FAILING_POD: &str = "No pod fails here. A node's details lead to the log of each of its pods.";

#[derive(Default)]
pub struct NodesScreen {
    listing: Listing,
    /// The workers that the next plan is to be for. With none, it is for all.
    selected: BTreeSet<Text>,
    cursor: Cursor<RowId>,
    scroll: Scroll,
    pod_scroll: Scroll,
}

fn workers(facts: &Facts) -> impl Iterator<Item = &Text> {
    facts.view.snapshot.nodes.iter().filter(|node| node.role() == Role::Worker).map(|node| node.name())
}

impl NodesScreen {
    /// With the cursor's place among them.
    fn rows<'a>(&self, facts: &'a Facts) -> (Vec<Row<'a>>, usize) {
        let rows = self.listing.rows(facts, layout::list_rows(facts));
        let at = self.cursor.find(&rows, |row, object| row.is(object));
        (rows, at)
    }

    fn row<'a>(&self, facts: &'a Facts) -> Option<Row<'a>> {
        let (rows, at) = self.rows(facts);
        rows.get(at).copied()
    }

    pub fn unselected_workers(&self, facts: &Facts) -> Vec<Text> {
        workers(facts).filter(|name| !self.selected.is_empty() && !self.selected.contains(*name)).cloned().collect()
    }

    pub fn clear_selection(&mut self) {
        self.selected.clear();
    }

    /// A group's row stands for its whole pool or zone, as far as the filter lets it through.
    fn toggle_selection(&mut self, facts: &Facts, row: Row) -> Vec<Intent> {
        let is_meant = |group: &&Group| {
            let is_same = |own: &Group| {
                own.id == group.id || (self.listing.grouping != Grouping::Role && own.id.place == group.id.place)
            };
            group.id.role == Role::Worker && row.group().is_some_and(is_same)
        };
        let groups = facts.derived.fleet.groups(self.listing.grouping).iter().filter(is_meant);
        let mut names = Vec::from_iter(groups.flat_map(|group| self.listing.matching(group)).map(|it| it.name.clone()));
        if let Row::Node(_, member) = row {
            names.retain(|name| *name == member.name);
        }
        if names.is_empty() {
            return vec![Intent::say("Only workers are selected. The control plane is part of every plan.")];
        }
        if names.iter().all(|name| self.selected.contains(name)) {
            names.iter().for_each(|name| _ = self.selected.remove(name));
        } else {
            self.selected.extend(names);
        }
        self.amend_open_plan(facts)
    }

    /// A plan that is open follows the selection, so that it arms no more than is shown as selected.
    fn amend_open_plan(&self, facts: &Facts) -> Vec<Intent> {
        if facts.view.proposal.is_none() {
            return Vec::new();
        }
        let out = self.unselected_workers(facts);
        let taken = workers(facts).filter(|name| self.selected.is_empty() || self.selected.contains(*name));
        let amendments = [Amendment::LeaveOut(out, true), Amendment::LeaveOut(taken.cloned().collect(), false)];
        amendments.map(|amendment| Intent::send(Command::Amend(amendment))).into()
    }

    fn title(&self, facts: &Facts) -> Line {
        let by = match self.listing.grouping {
            Grouping::Role => "",
            Grouping::Pool => " by pool",
            Grouping::Zone => " by zone",
        };
        let title = Line::of(Tone::Heading, format!("Nodes {}{by}", facts.view.snapshot.nodes.len()));
        let selected =
            if self.selected.is_empty() { String::new() } else { format!("  {} selected", self.selected.len()) };
        wording::filtered(title.then(Tone::Accent, selected), &self.listing.filter)
    }
}

fn next_grouping(grouping: Grouping) -> (Grouping, &'static str) {
    match grouping {
        Grouping::Role => (Grouping::Pool, "by pool"),
        Grouping::Pool => (Grouping::Zone, "by zone"),
        Grouping::Zone => (Grouping::Role, "by role"),
    }
}

fn first_pod(rows: &[Row]) -> usize {
    rows.partition_point(|row| !matches!(row, Row::Pod(_)))
}

/// The pod whose log tells most about a row.
fn failing_pod(facts: &Facts, row: Row) -> Option<Key> {
    let pods = &facts.view.diagnosis.failing_pods;
    match row {
        Row::Pod(failing) => Some(failing.pod.clone()),
        Row::Node(_, member) => node::failing_on(facts, &member.name),
        Row::Group(group, _) | Row::Rest(group, _) => {
            let own = group.members.iter().find_map(|member| pods.get(member.failing_pod?));
            own.or(pods.first()).map(|failing| failing.pod.clone())
        }
    }
}

/// A group is previewed by its first node, which is the one in most trouble.
fn subject(row: Row) -> Option<Subject> {
    match row {
        Row::Pod(failing) => Some(Subject::Pod(failing.pod.clone())),
        Row::Node(_, member) => Some(Subject::Node(member.name.clone())),
        Row::Group(group, _) => Some(Subject::Node(group.members.first()?.name.clone())),
        Row::Rest(..) => None,
    }
}

impl Screen for NodesScreen {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Nodes)
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        let row = self.row(facts);
        let open = match row {
            Some(Row::Group(_, 1..)) => "fold",
            Some(Row::Group(..) | Row::Rest(..)) => "unfold",
            _ => "details",
        };
        let mut offers = vec![KeyAction::Up.shown("move"), KeyAction::Open.shown(open)];
        let has_log = row.and_then(|row| failing_pod(facts, row)).is_some();
        offers.push(if has_log { KeyAction::Logs.shown("log") } else { KeyAction::Logs.hidden() });
        offers.push(KeyAction::Filter.shown("filter"));
        if self.listing.filter.is_on() || !self.selected.is_empty() {
            offers.push(KeyAction::Back.shown("clear"));
        }
        offers.push(match self.selected.len() {
            _ if facts.live_run().is_some() => KeyAction::Run.shown("the run"),
            0 => KeyAction::Upgrade.shown("upgrade"),
            workers => KeyAction::Upgrade.shown(format!("upgrade the {workers} selected")),
        });
        let hidden = [KeyAction::GroupBy, KeyAction::Select, KeyAction::Switch, KeyAction::Fold, KeyAction::Unfold];
        offers.extend(hidden.map(KeyAction::hidden));
        offers
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        let (rows, at) = self.rows(facts);
        let row = rows.get(at).copied();
        let fold = match (action, row) {
            (KeyAction::Open, Some(Row::Group(group, shown))) => Some((group, shown == 0)),
            (KeyAction::Open | KeyAction::Unfold, Some(Row::Group(group, _) | Row::Rest(group, _))) => {
                Some((group, true))
            }
            (KeyAction::Fold, Some(row)) => row.group().map(|group| (group, false)),
            _ => None,
        };
        if let Some((group, open)) = fold {
            self.cursor.put(at, (!open).then(|| RowId::Group(group.id.clone())));
            self.listing.unfolded.insert(group.id.clone(), open);
            return Vec::new();
        }
        let to = match (action, row) {
            (KeyAction::Filter, _) => {
                return vec![Intent::Prompt(PromptKind::Filter(self.listing.filter.typed().into()))];
            }
            (KeyAction::Back, _) if self.listing.filter.is_on() => return vec![Intent::Filter(String::new())],
            (KeyAction::Back, _) if !self.selected.is_empty() => {
                self.selected.clear();
                return self.amend_open_plan(facts);
            }
            (KeyAction::GroupBy, _) => {
                (self.listing.grouping, _) = next_grouping(self.listing.grouping);
                self.cursor = Cursor::default();
                return Vec::new();
            }
            (KeyAction::Select, Some(row)) => return self.toggle_selection(facts, row),
            (KeyAction::Open | KeyAction::Unfold, Some(row)) => {
                return subject(row).map(|subject| details::open(facts, subject)).unwrap_or_default();
            }
            (KeyAction::Logs, Some(row)) => {
                return failing_pod(facts, row)
                    .map_or_else(|| vec![Intent::say(NO_FAILING_POD)], |pod| logs::open(facts, &pod));
            }
            (KeyAction::Switch, _) if at < first_pod(&rows) && first_pod(&rows) < rows.len() => first_pod(&rows),
            (KeyAction::Switch, _) => 0,
            _ => self.scroll.step(action, at, rows.len().saturating_sub(1)),
        };
        self.cursor.put(to, rows.get(to).map(Row::id));
        Vec::new()
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: Rect) -> Drawn {
        let (rows, at) = self.rows(facts);
        let (nodes, pods) = rows.split_at(first_pod(&rows));
        let pods = pods.iter().filter_map(|row| if let Row::Pod(failing) = row { Some(*failing) } else { None });
        let room = Canvas::inside(area).width.into();
        let panes = Panes {
            lines: Lines { facts, listing: &self.listing, selected: &self.selected, room },
            title: self.title(facts),
            hints: wording::hints(
                facts,
                [(KeyAction::GroupBy, next_grouping(self.listing.grouping).1), (KeyAction::Select, "select")],
            ),
            nodes,
            at: Some(at).filter(|at| *at < nodes.len()),
            pods: FailingPods { facts, pods: pods.collect(), at: at.checked_sub(nodes.len()) },
            preview: rows.get(at).copied().and_then(subject),
            scroll: self.scroll,
            pod_scroll: self.pod_scroll,
        };
        panes.draw(canvas, area)
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
        self.pod_scroll = drawn.second_scroll;
    }

    /// A console that is only left open asks the server for nothing, and makes no forecast of the whole cluster.
    fn wants(&self, facts: &Facts) -> Vec<Lookup> {
        match self.row(facts).filter(|row| matches!(row, Row::Node(..))).and_then(subject) {
            Some(Subject::Node(name)) if facts.view.snapshot.pods.is_complete() => vec![Lookup::Drain(name)],
            _ => Vec::new(),
        }
    }

    fn filter(&mut self, text: &str) {
        self.listing.filter = Filter::new(text);
    }
}
