//! The line of a group and of a node.

use std::collections::BTreeSet;

use super::rows::{Listing, Row, troubled};
use crate::console::derived::fleet::{FleetNode, Group, Grouping, NodeHealth, descriptions, pressures};
use crate::console::facts::Facts;
use crate::console::panes::node;
use crate::console::panes::wording::{self, DANGER, UNKNOWN, WARNING, signed};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, fullest, shorten, spaced, width};
use crate::model::text::{count, some_of};
use crate::model::{Kind, Node, Text};

const SELECTED: &str = "●";
/// What a node's line needs beside its name, to say that a pod fails.
const BESIDE_THE_NAME: usize = 47;
const WIDEST_CELL: usize = 32;
/// From this width on, a node's line has bars for its requests.
const ROOM_FOR_BARS: usize = 130;

pub struct Lines<'a> {
    pub facts: &'a Facts,
    pub listing: &'a Listing,
    pub selected: &'a BTreeSet<Text>,
    pub room: usize,
}

impl Lines<'_> {
    pub fn of(&self, row: Row) -> Line {
        match row {
            Row::Group(group, shown) => self.group(group, shown),
            Row::Node(_, member) => self.node(member),
            Row::Rest(group, hidden) => match (troubled(group) + hidden).saturating_sub(group.members.len()) {
                0 => Line::of(Tone::Muted, format!("    and {}", count(hidden, "healthy node"))),
                unwell => Line::of(Tone::Muted, format!("    and {hidden} more, "))
                    .then(Tone::Danger, format!("{unwell} of them unwell")),
            },
            Row::Pod(_) => Line::default(),
        }
    }

    fn group(&self, group: &Group, shown: usize) -> Line {
        let groups = self.facts.derived.fleet.groups(self.listing.grouping);
        let widest = |text: fn(&Group) -> &Text| groups.iter().map(|group| width(text(group))).max().unwrap_or(0);
        let mut line = Line::of(Tone::Muted, if shown > 0 { "▾ " } else { "▸ " });
        if self.listing.grouping != Grouping::Role {
            let room = widest(|group| &group.id.place).min(self.room / 4).max(6);
            let place = if group.id.place.is_empty() { "(none)".into() } else { shorten(&group.id.place, room) };
            line = line.then(Tone::Accent, place).pad(room + 4);
        }
        let (ready, all, version_width) = (group.ready, group.members.len(), widest(|group| &group.id.reported));
        let digits = self.facts.view.snapshot.nodes.len().to_string().len();
        let line = line.then(Tone::Heading, format!("{:<13}  {:<version_width$}  ", group.id.role, group.id.reported));
        let end = line.width() + 2 * digits + 7;
        let line =
            line.then(if ready == all { Tone::Good } else { Tone::Danger }, format!("{ready:>digits$}/{all} ready"));
        let skew = match (group.skew, &group.version) {
            (Some(skew), _) => wording::skew(skew),
            (None, None) => signed(UNKNOWN, "not a version"),
            (None, Some(_)) => signed(UNKNOWN, "skew unknown"),
        };
        let selected = match group.members.iter().filter(|member| self.selected.contains(&member.name)).count() {
            0 => Line::default(),
            nodes => Line::of(Tone::Accent, format!("{SELECTED} {nodes} selected")),
        };
        let about = match self.listing.grouping {
            _ if self.listing.filter.is_on() => format!("{shown} shown"),
            Grouping::Role => some_of(&group.pools, 4),
            _ => String::new(),
        };
        spaced([line.pad(end), selected, skew, Line::of(Tone::Muted, about)])
    }

    fn node(&self, member: &FleetNode) -> Line {
        let (facts, snapshot) = (self.facts, &self.facts.view.snapshot);
        let Some(node) = snapshot.node(&member.name) else { return Line::default() };
        let name_width = facts.derived.names.column(self.room.saturating_sub(BESIDE_THE_NAME).clamp(12, WIDEST_CELL));
        let pods = match wording::unread(snapshot, Kind::Pod).is_none() {
            true => facts.derived.loads.on(&member.name).pods.to_string(),
            false => "?".into(),
        };
        let (tone, mark) = match member.trouble {
            _ if self.selected.contains(&member.name) => (Tone::Accent, SELECTED),
            NodeHealth::Severe => DANGER,
            NodeHealth::Minor => WARNING,
            NodeHealth::None => (Tone::Plain, ""),
        };
        let mut line = (Line::default().pad(2).then(tone, mark).pad(4))
            .plain(facts.node_name(&member.name, name_width))
            .pad(name_width + 6)
            .join(wording::readiness(node))
            .pad(name_width + 14)
            .muted(format!("{pods:>4} {}", if pods == "1" { "pod " } else { "pods" }));
        // Trouble takes the room of the last columns.
        let trouble = self.trouble(node, member, self.room.saturating_sub(line.width() + 2));
        let room = self.room.saturating_sub(if trouble.width() > 0 { trouble.width() + 2 } else { 0 });
        for cell in self.cells(node) {
            if line.width() + 2 + cell.width() > room {
                break;
            }
            line = line.plain("  ").join(cell);
        }
        spaced([line, trouble])
    }

    fn cells(&self, node: &Node) -> Vec<Line> {
        let bars = (self.room >= ROOM_FOR_BARS).then(|| node::requests(self.facts, node)).flatten();
        let bar = |(name, amounts)| Line::of(Tone::Muted, name).join(node::fullness(amounts, 6));
        let bars = bars.into_iter().flat_map(|amounts| ["CPU ", "memory "].into_iter().zip(amounts).map(bar));
        let columns = descriptions(node).into_iter().zip(self.facts.derived.fleet.description_widths);
        let columns = columns.filter(|(_, widest)| *widest > 0).map(|(text, widest)| {
            let room = widest.min(WIDEST_CELL);
            Line::of(Tone::Muted, text.replace("://", " ")).clip(room).pad(room)
        });
        bars.chain(columns).collect()
    }

    fn trouble(&self, node: &Node, member: &FleetNode, room: usize) -> Line {
        let notes = spaced(node::cordon(node).into_iter().chain(pressures(node).map(|it| signed(WARNING, it))));
        let failing = member.failing_pod.and_then(|at| self.facts.view.diagnosis.failing_pods.get(at));
        let failing = failing.map(|failing| {
            let failure = wording::failure(&failing.failure);
            let used = if notes.width() > 0 { notes.width() + 2 } else { 0 };
            let snapshot = &self.facts.view.snapshot;
            let workload = snapshot.pods.get(&failing.pod).map(|pod| snapshot.workload_of(pod).name);
            let names = [Some(&failing.pod.name), workload.as_ref()].into_iter().flatten();
            let named = names.map(|name| signed(DANGER, format!("{name} {failure}")));
            fullest(named.chain([signed(DANGER, &failure)]), room.saturating_sub(used))
        });
        spaced([notes].into_iter().chain(failing))
    }
}
